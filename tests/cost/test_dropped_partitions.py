"""DROP PARTITION and TRUNCATE PARTITION remove their rows from the target, and write no others."""

import pytest

from support.counters import rows_read, rows_written
from support.engine import sync

BOUNDS = ", ".join(f"PARTITION p{n} VALUES LESS THAN ({20 * n + 20})" for n in range(3))
RANGE = f"RANGE (id) ({BOUNDS}, PARTITION rest VALUES LESS THAN MAXVALUE)"
LIST = f"LIST (id % 4) ({', '.join(f'PARTITION p{n} VALUES IN ({n})' for n in range(4))})"
SPLIT_REST = (
    "REORGANIZE PARTITION rest INTO (PARTITION p9 VALUES LESS THAN (990), PARTITION rest VALUES LESS THAN MAXVALUE)"
)
# The target repeats these.
REPEATED = {
    "first": (RANGE, ["DROP PARTITION p0"]),
    "two": (RANGE, ["DROP PARTITION P2, `p0`"]),
    "rotated": (RANGE, [SPLIT_REST, "DROP PARTITION p0", "DROP PARTITION p1"]),
    "truncated": (RANGE, ["TRUNCATE PARTITION p1, p2"]),
    "listed": (LIST, ["DROP PARTITION p1", "ADD PARTITION (PARTITION again VALUES IN (1))"]),
    "hashed": ("HASH (id) (PARTITION a, PARTITION b)", ["TRUNCATE PARTITION b"]),
    "subpartitioned": (RANGE.replace("(id)", "(id) SUBPARTITION BY HASH (id) SUBPARTITIONS 2"), ["DROP PARTITION p0"]),
}
# The target's partitions do not tell which rows these removed.
COMPARED = {
    "split_then_dropped": (RANGE, [SPLIT_REST, "TRUNCATE PARTITION rest"]),
    "rehashed": ("HASH (id) (PARTITION a, PARTITION b)", ["ADD PARTITION (PARTITION c)", "TRUNCATE PARTITION b"]),
    "repartitioned": (LIST, [f"PARTITION BY {RANGE}", "DROP PARTITION p1"]),
    "value_left_out": (LIST, ["REORGANIZE PARTITION p2, p3 INTO (PARTITION q VALUES IN (3))"]),
    "everything": (RANGE.replace("p0", "`all`"), ["TRUNCATE PARTITION ALL"]),
}
CASES = REPEATED | COMPARED


def make_tables(c, names):
    for name in names:
        c.each_source(f"CREATE TABLE {name} (id int PRIMARY KEY, v int) PARTITION BY {CASES[name][0]}")
        c.insert(name, [(n, 0) for n in range(1000)])
    c.sync()


def alter(c, names):
    """A row comes back to a removed partition after the statements, and must stay."""
    for name in names:
        c.each_source(f"UPDATE {name} SET v = 1 WHERE id IN (5, 25, 995)")
        c.each_source(*(f"ALTER TABLE {name} {clause}" for clause in CASES[name][1]))
        for key in (1, 21):
            c.source_of(key).run(f"REPLACE INTO {name} VALUES ({key}, 2)")


@pytest.mark.slow
def test_the_target_repeats_the_statement_and_no_row_is_read(cluster):
    c = cluster(1, 2)
    make_tables(c, REPEATED)
    copies = {name: c.copies(name) for name in REPEATED}
    alter(c, REPEATED)
    before = {name: rows_read(c.source, name) for name in REPEATED}
    c.sync()
    assert {name for name in REPEATED if rows_read(c.source, name) - before[name] > 10} == set()
    c.assert_equal()
    assert {name: c.copies(name) for name in REPEATED} == copies
    assert [c.target.definition(name) for name in REPEATED] == [c.source.definition(name) for name in REPEATED]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["mysql", "merge", "lake"])
def test_otherwise_the_keys_are_compared_and_nothing_is_copied_again(cluster, lake, target):
    c = lake() if target == "lake" else cluster(2 if target == "merge" else 1, 1)
    names = COMPARED if target == "mysql" else ["first", "rotated", "listed", "rehashed"]
    make_tables(c, names)
    copies = {name: c.copies(name) for name in names}
    alter(c, names)
    c.sync()
    c.assert_equal()
    assert {name: c.copies(name) for name in names} == copies
    assert {(view.state, view.note) for view in c.views().values()} == {("live", "")}


def test_in_a_merge_one_shards_drop_leaves_the_other_shards_rows(cluster):
    c = cluster(2, 1)
    make_tables(c, ["first"])
    c.source.run("ALTER TABLE first DROP PARTITION p0")
    c.sync()
    c.assert_equal()
    assert 0 < c.target.value("SELECT COUNT(*) FROM first WHERE id < 20") < 20


def test_a_table_of_the_users_keeps_its_own_partitions_and_loses_only_those_rows(cluster, mysql):
    c = cluster()
    c.source.run(f"CREATE DATABASE {c.target.name}")
    c.target.run(f"CREATE TABLE first (id int PRIMARY KEY, v int) PARTITION BY {LIST}")
    make_tables(c, ["first"])
    definition, before = c.target.definition("first"), rows_written(c.target, "first")
    c.source.run("ALTER TABLE first DROP PARTITION p0")
    c.sync()
    c.assert_equal()
    assert (c.target.definition("first"), rows_written(c.target, "first") - before) == (definition, 20)


def test_a_table_without_a_key(cluster, lake):
    for c in (cluster(), lake()):
        c.source.run(f"CREATE TABLE log (id int) PARTITION BY {RANGE}")
        c.insert("log", [(n // 2,) for n in range(200)])
        c.sync()
        c.source.run("ALTER TABLE log DROP PARTITION p0")
        c.sync()
        c.assert_equal()


@pytest.mark.slow
def test_a_verified_table_can_be_switched_after_it_lost_a_partition(cluster, cli):
    c = cluster()
    make_tables(c, ["first"])
    assert cli(c, "verify", "move").code == 0
    c.source.run("ALTER TABLE first DROP PARTITION p0")
    c.sync()
    assert cli(c, "switch", "move", "--yes").code == 0
    c.assert_equal()


BY_KEY = "KEY (id) (PARTITION a, PARTITION b, PARTITION c)"
BY_TEXT = "RANGE COLUMNS (id) (PARTITION a VALUES LESS THAN ('m'), PARTITION b VALUES LESS THAN (MAXVALUE))"


@pytest.mark.parametrize(
    ("scheme", "column", "on_target", "widened"),
    [
        (BY_KEY, "smallint PRIMARY KEY", "int PRIMARY KEY", None),
        (BY_KEY, "smallint PRIMARY KEY", None, "int NOT NULL"),
        (BY_TEXT, "varchar(9) COLLATE utf8mb4_bin", "varchar(9) COLLATE utf8mb4_general_ci", None),
    ],
)
def test_partitions_of_one_name_can_hold_other_rows_on_the_target(cluster, scheme, column, on_target, widened):
    c = cluster()
    if on_target:
        c.source.run(f"CREATE DATABASE {c.target.name}")
        c.target.run(f"CREATE TABLE t (id {on_target}) PARTITION BY {scheme}")
    c.source.run(f"CREATE TABLE t (id {column}) PARTITION BY {scheme}")
    c.source.insert("t", [(value,) for value in ("aZz" if scheme == BY_TEXT else range(1000))])
    c.sync()
    c.source.run(f"ALTER TABLE t MODIFY id {widened}" if widened else "DO 0", "ALTER TABLE t TRUNCATE PARTITION b")
    c.sync()
    c.assert_equal()


@pytest.mark.parametrize("meanwhile", ["rename", "compact"])
def test_a_lake_goes_on_comparing_keys_after_its_files_were_replaced(lake, cli, meanwhile):
    c = lake(lake_retention_hours=0)
    make_tables(c, ["listed"])
    c.workflow["spans"] = [{"chunk_bytes": 20_000}]
    c.source.run("ALTER TABLE listed TRUNCATE PARTITION p1")
    with c.engine(lambda _: c.count("listed") < 1000 and engine.stop.set()) as engine:
        sync(engine)
    assert 750 < c.count("listed") < 1000
    if meanwhile == "compact":
        assert cli(c, "compact", "move").code == 0
    else:
        c.source.run("ALTER TABLE listed REMOVE PARTITIONING", "ALTER TABLE listed RENAME COLUMN id TO number")
    c.sync()
    c.assert_equal()


def test_run_does_not_call_it_a_copy(lake, cli, caplog):
    c = lake()
    make_tables(c, ["first"])
    c.source.run("ALTER TABLE first DROP PARTITION p0")
    result = cli(c, "run")
    said = result.out + result.err + caplog.text
    assert "move/first: up to date, with no row copied" in said and "20 deletes applied" in said
