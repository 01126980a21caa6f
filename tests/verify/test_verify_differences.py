"""Planted differences of each kind are found, named and repaired."""

from collections import Counter

import pytest

from shardferry.model.flow import Scope
from shardferry.verify import unverified, verify
from support.oracle import shard_of
from support.scenarios import SCENARIOS, read_scenario
from support.verifying import assert_repairs, found, run_verify

ITEMS = "CREATE TABLE items (id BIGINT PRIMARY KEY, name VARCHAR(20), UNIQUE KEY (name))"


def items(c, count=60):
    c.each_source(ITEMS)
    c.insert("items", [(i, f"n{i}") for i in range(1, count + 1)])
    c.sync()


def holder(c, id):
    return c.targets[shard_of(c.targets, c.target_rule[0], id)]


@pytest.mark.parametrize(
    ("sources", "targets", "options"),
    [(2, 4, {}), (4, 2, {}), (2, 3, {"target_rule": ("xxhash", "id")}), (1, 2, {"mode": "snapshot"})],
    ids=["split", "merge", "new vindex", "snapshot mode"],
)
def test_each_kind_is_found_and_repaired(cluster, sources, targets, options):
    c = cluster(sources, targets, **options)
    items(c)
    assert sum(verdict.rows for verdict in run_verify(c, passes=True)) == 60
    holder(c, 1).run("DELETE FROM items WHERE id = 1")
    holder(c, 2).run("UPDATE items SET name = 'N2' WHERE id = 2")
    holder(c, 900).run("INSERT INTO items VALUES (900, 'n900')")
    next(t for t in c.targets.values() if t is not holder(c, 3)).run("INSERT INTO items VALUES (3, 'n3')")
    assert_repairs(c, [("missing", "1"), ("changed", "2", "name"), ("extra", "900"), ("misplaced", "3")])


def test_values_that_sql_or_a_plain_read_would_call_equal(cluster):
    plants = {
        "f": ("FLOAT", "1", "1.00000012"),
        "d": ("DOUBLE", "0.1", "0.10000000000000002"),
        "zero": ("DOUBLE", "0", "-0e0"),
        "longest": ("DOUBLE", "-2.2250738585072014e-308", "-2.225073858507202e-308"),
        "blank": ("VARCHAR(9)", "NULL", "''"),
        "word": ("VARCHAR(9)", "NULL", "'NULL'"),
        "cased": ("VARCHAR(9) COLLATE utf8mb4_general_ci", "'a'", "'A'"),
        "padded": ("VARCHAR(9) COLLATE utf8mb4_general_ci", "'a'", "'a '"),
        "accent": ("VARCHAR(9) CHARACTER SET latin1", "'e'", "'é'"),
        "tail": ("LONGTEXT", "REPEAT('é', 9000)", "CONCAT(REPEAT('é', 8999), 'É')"),
        "bytes": ("BLOB", "X'61'", "X'6100'"),
        "moment": ("TIMESTAMP(6) NULL", "'2020-01-01 00:00:00.000001'", "'2020-01-01'"),
        "bits": ("BIT(64)", "18446744073709551615", "18446744073709551614"),
        "place": ("GEOMETRY", "POINT(1, 2)", "POINT(1, 2.0000000000000004)"),
        "doc": ("JSON", "'null'", "NULL"),
        "number": ("JSON", "'[1]'", "'[1.0]'"),
        "near": ("JSON", "'[0.5]'", "'[0.50000000000001]'"),
        "text": ("JSON", """'["a"]'""", """'["A"]'"""),
    }
    c = cluster()
    c.source.run(f"CREATE TABLE t (id INT PRIMARY KEY, {', '.join(f'`{n}` {p[0]}' for n, p in plants.items())})")
    row = ", ".join(plant[1] for plant in plants.values())
    c.source.run(*(f"INSERT INTO t VALUES ({id}, {row})" for id in range(len(plants) + 1)))
    c.sync()
    for id, (name, plant) in enumerate(plants.items()):
        # An UPDATE to an equal value may be skipped.
        c.target.run(*(f"UPDATE t SET `{name}` = {value} WHERE id = {id}" for value in ("NULL", plant[2])))
    assert_repairs(c, [("changed", str(id), name) for id, name in enumerate(plants)])


def test_a_key_in_another_case_or_with_a_trailing_space(cluster):
    c = cluster()
    c.source.run(
        "CREATE TABLE t (a VARCHAR(9) COLLATE utf8mb4_general_ci, b VARBINARY(2), v INT, PRIMARY KEY (a, b))",
        "INSERT INTO t VALUES ('a', X'ff', 1), ('B', X'ff', 2), ('c', X'ff', 3)",
    )
    c.sync()
    c.target.run("UPDATE t SET a = 'A' WHERE v = 1", "UPDATE t SET a = 'c ' WHERE v = 3")
    expected = [("missing", "a"), ("extra", "A"), ("missing", "c"), ("extra", "c ")]
    assert_repairs(c, [(kind, a, "0xff") for kind, a in expected])


def test_an_enum_with_other_labels_and_a_generated_column_with_another_formula(cluster):
    c = cluster()
    c.source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, e ENUM('a', 'b'), g INT AS (id * 2))",
        "INSERT INTO t (id, e) VALUES (0, 'b'), (1, 'a')",
    )
    c.sync()
    c.target.run(
        "ALTER TABLE t MODIFY e ENUM('a', 'b', 'x'), MODIFY g INT AS (id * 3)",
        "UPDATE t SET e = 'x' WHERE id = 0",
        "ALTER TABLE t MODIFY e ENUM('a', 'x')",
    )
    assert c.target.value("SELECT e + 0 FROM t WHERE id = 0") == 2
    [verdict] = run_verify(c, repair=True, passes=False)
    assert found([verdict]) == [("changed", "0", "e"), ("changed", "1", "g")]
    assert verdict.repaired == 0


def test_filters_and_excluded_columns(cluster):
    c = cluster(
        row_filters={"t": "id % 10 <> 0 -- not these"},
        initial_snapshot_filters={"t": "at > NOW(6)"},
        exclude_columns={"t": ["secret"]},
        spans=[{"chunk_bytes": 300}],
    )
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY, at DATETIME(6), secret TEXT, hint INT AS (LENGTH(secret)))")
    c.source.run(
        *(
            f"INSERT INTO t VALUES ({i}, '{2000 + i}-01-01' + INTERVAL {i // 21 * 900} YEAR, 's', DEFAULT)"
            for i in range(1, 41)
        )
    )
    c.source.run("UPDATE t SET at = '2001-01-01' WHERE id <= 20")
    c.sync()
    c.source.run("UPDATE t SET at = '2002-02-02' WHERE id = 5")
    c.sync()
    c.target.run(
        "DELETE FROM t WHERE id = 25", "INSERT INTO t VALUES (30, NOW())", "UPDATE t SET at = NOW() WHERE id = 5"
    )
    c.source.run("SET GLOBAL log_output = 'TABLE'", "SET GLOBAL general_log = 1")
    try:
        [verdict] = run_verify(c, repair=True, passes=True)
    finally:
        c.source.run("SET GLOBAL general_log = 0")
    assert found([verdict]) == [("changed", "5", "at"), ("extra", "30"), ("missing", "25")]
    assert (verdict.rows, verdict.left_out) == (36, 17)
    c.assert_equal(where="id % 10 <> 0 AND (id > 20 OR id = 5)", without=["secret", "hint"])
    reads = [bytes(sql) for (sql,) in c.source.run("SELECT argument FROM mysql.general_log") if b"FROM `t`" in sql]
    assert reads and not [sql for sql in reads if b"secret" in sql or b"hint" in sql]


def test_the_initial_filter_keeps_the_time_of_the_copy(cluster):
    c = cluster(initial_snapshot_filters={"t": "at < NOW(6)"})
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY, at DATETIME(6))")
    c.sync()
    c.source.run("SET time_zone = '+00:00'", "SET sql_log_bin = 0", "INSERT INTO t VALUES (1, NOW(6))")
    [verdict] = run_verify(c, passes=True)
    assert verdict.left_out == 1


def test_rows_that_no_source_owns_or_that_carry_the_wrong_mark(cluster):
    c = cluster(["eu", "us"], 1, source_rule=None)
    c.each_source(ITEMS)
    c.sources["eu"].insert("items", [(i, f"n{i}") for i in range(1, 5)])
    c.sources["us"].insert("items", [(i, f"n{i}") for i in range(5, 9)])
    c.sync()
    c.target.run(
        "DELETE FROM items WHERE id = 6",
        "INSERT INTO items VALUES (99, 'n6')",
        "UPDATE items SET _source_shard = 'us' WHERE id = 2",
        "UPDATE items SET _source_shard = '' WHERE id = 3",
    )
    remarked = [(kind, id) for kind in ("missing", "extra") for id in "23"]
    assert_repairs(c, [("missing", "6"), ("extra", "99"), *remarked])


def test_reference_tables(cluster):
    c = cluster(2, 2)
    for keyspace in c.config["keyspaces"].values():
        keyspace["sharding"] = {"*": "reference"}
    c.each_source(ITEMS, "INSERT INTO items VALUES (1, 'a'), (2, 'b')")
    c.sync()
    c.targets["80-"].run("UPDATE items SET name = 'x' WHERE id = 2")
    assert_repairs(c, [("changed", "2", "name")], reference=True)


def test_a_table_with_no_key_counts_its_duplicates(cluster):
    c = cluster(2, 1)
    c.each_source("CREATE TABLE t (id INT, v VARCHAR(5))")
    c.insert("t", [(1, "a"), (1, "a"), (4, None), (4, "")])
    c.sync()
    c.target.run("DELETE FROM t WHERE id = 1 LIMIT 1", "UPDATE t SET v = '' WHERE id = 4", "INSERT t VALUES (7, 'z')")
    assert_repairs(c, [("missing", "1", "a"), ("missing", "4", None), ("extra", "4", ""), ("extra", "7", "z")])


def test_a_wider_table_that_the_user_made(cluster):
    c = cluster()
    c.source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(400), d DECIMAL(5,2), e ENUM('a'), g INT AS (id + 1))",
        "INSERT INTO t (id, s, d, e) VALUES (1, REPEAT('é', 300), 1.5, 'a'), (2, 'b', 2, NULL)",
        f"CREATE DATABASE {c.target.name}",
    )
    c.target.run("CREATE TABLE t (mine INT, e ENUM('a', 'b'), d DECIMAL(9,2), s MEDIUMTEXT, id BIGINT PRIMARY KEY)")
    c.sync()
    c.target.run("UPDATE t SET mine = 5", "UPDATE t SET d = 2.01 WHERE id = 2")
    assert found(run_verify(c, repair=True, passes=True)) == [("changed", "2", "d")]
    assert c.target.value("SELECT mine FROM t WHERE id = 1") == 5, "the repair touched a row that was right"


@pytest.mark.slow
def test_many_differences_over_many_chunks_on_shards_of_uneven_density(cluster):
    c = cluster(["eu", "us"], 2, source_rule=None, spans=[{"chunk_bytes": 2000}])
    c.each_source(ITEMS)
    c.sources["eu"].insert("items", [(i, f"n{i}") for i in range(1, 3000, 100)])
    c.sources["us"].insert("items", [(i, f"n{i}") for i in range(5000, 8000)])
    c.sync()
    extra = [i for i in range(9000, 11000) if holder(c, i) is c.target]
    c.target.run(f"INSERT INTO items VALUES {','.join(f'({i}, NULL)' for i in extra)}")
    for target in c.targets.values():
        target.run("DELETE FROM items WHERE id BETWEEN 6000 AND 6999")
    verdicts = assert_repairs(
        c, [*(("extra", str(i)) for i in extra), *(("missing", str(i)) for i in range(6000, 7000))]
    )
    assert sum(verdict.rows for verdict in verdicts) == 3030
    assert max(max(Counter(s.kind for s in verdict.samples).values(), default=0) for verdict in verdicts) == 5


QUICK = ("case_and_pad_space_keys", "foreign_key_cascade")


@pytest.mark.parametrize(
    "path", [pytest.param(p, id=p.stem, marks=[] if p.stem in QUICK else pytest.mark.soak) for p in SCENARIOS]
)
def test_a_scenario_that_is_all_in_flight_raises_no_alarm(cluster, path):
    setup, changes = read_scenario(path)
    c = cluster(spans=[{"chunk_bytes": 1}])
    c.source.run(*setup)
    c.sync()
    c.source.run(*changes)
    assert not found(run_verify(c))
    # Some changes need a new copy, which only a run makes.
    c.sync()
    run_verify(c, passes=True)


@pytest.mark.slow
def test_only_a_pass_of_the_present_copy_counts(cluster):
    c = cluster(1, 2)
    items(c)

    def lacking():
        with c.move() as move:
            return {stream.target: reason for _, stream, reason in unverified(move)}

    assert lacking() == dict.fromkeys(c.targets, "it has not been verified")
    with c.engine() as engine:
        first, second = engine.move.catalog().streams
        assert [verdict.stream for verdict in verify(engine, Scope(streams=[first]))] == [first]
        assert unverified(engine.move, [first]) == []
    assert lacking().keys() == {second.target}
    c.target.run("DELETE FROM items LIMIT 2")
    run_verify(c, passes=False)
    assert lacking() == {first.target: "its last verification did not pass: rows differ: 2 missing"}
    run_verify(c, repair=True, passes=True)
    assert lacking() == {}
    c.workflow["row_filters"] = {"items": "id > 1"}
    assert len(lacking()) == 2
    assert all("Run the workflow first" in verdict.error for verdict in run_verify(c, passes=False))
    c.sync()
    assert lacking() == dict.fromkeys(c.targets, "it has been copied again since it was verified")
    run_verify(c, passes=True)
    c.target.run("DROP TABLE items")
    c.sync()
    assert lacking().keys() == {first.target}


@pytest.mark.slow
def test_the_command(cluster, cli):
    c = cluster()
    items(c)
    c.target.run("UPDATE items SET name = NULL WHERE id = 7")
    process = c.start("verify")
    output, _ = process.communicate()
    assert process.returncode == 1
    assert output.splitlines()[1].split() == ["items", "differs", "60", "0", "0", "1", "0"]
    assert "changed id=7 in name" in output
    repair = cli(c, "verify", "move", "--repair", "--json")
    report = repair.json
    assert (repair.code, report["passed"], report["tables"]["items"]["repaired"]) == (0, True, 1)
    [stream] = report["tables"]["items"]["streams"]
    assert stream["samples"] == [{"kind": "changed", "key": "id=7", "columns": ["name"]}]
    assert stream["keys_file"] in output
    c.assert_equal()
