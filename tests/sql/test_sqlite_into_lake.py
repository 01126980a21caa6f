"""SQLite as a source for a lake, whose columns have one type each."""

from contextlib import closing

import pytest

from shardferry.connectors.sqlalchemy.connection import SqliteFile
from shardferry.connectors.sqlalchemy.reading import Reader, own_fields
from shardferry.connectors.sqlalchemy.sqlite_catalog import describe
from support.sqlite import Files
from support.verifying import found, run_verify

INF = float("inf")
# Declared type: the lake's type, and each value as it is written and as it should arrive.
TYPES = {
    "BIGINT": ("int64", {"-9223372036854775808": -(2**63), "'7'": 7}),
    "DOUBLE": ("double", {"0.1 + 0.2": 0.1 + 0.2, "9e999": INF, "-9e999": -INF, "5e-324": 5e-324, "3": 3.0}),
    "DECIMAL(9,2)": ("double", {"1.005": 1.005, "2": 2.0, "9007199254740992": 2.0**53}),
    "VARCHAR(2)": ("string", {"'longer 🚢'": "longer 🚢", "'a' || char(0) || 'b'": "a\0b", "''": "", "7": "7"}),
    "BLOB": ("binary", {"x'ff00'": b"\xff\0", "x''": b""}),
    "BINARY(16)": ("binary", {"x'00'": b"\0"}),
    "BOOLEAN": ("bool", {"0": False, "1": True}),
    "DATETIME": ("string", {"'2026-02-30 1:2'": "2026-02-30 1:2", "1700000000": "1700000000", "2.5": "2.5"}),
    "": ("string", {"1": "1", "2.0": "2.0", "'1'": '"1"', "x'31'": '{"hex": "31"}', "-9e999": "-9e999"}),
}


def test_values_arrive_unchanged_as_columns_and_as_keys(tmp_path):
    c = Files(tmp_path)
    for index, (kind, (_, values)) in enumerate(TYPES.items()):
        c.source.run(f"CREATE TABLE t{index} (id {kind} PRIMARY KEY, v {kind}, nothing_ {kind})")
        c.source.run(";".join(f"INSERT INTO t{index} VALUES ({value}, {value}, NULL)" for value in values))
    c.sync()
    for index, (kind, values) in enumerate(TYPES.values()):
        rows = c.read(f"t{index}")
        assert str(rows["v"].type).removesuffix("_view") == kind
        assert rows["id"].to_pylist() == rows["v"].to_pylist() and rows["nothing_"].null_count == len(values)
        assert sorted(rows["v"].to_pylist()) == sorted(values.values())
    run_verify(c, passes=True)


@pytest.mark.parametrize(
    ("kind", "value", "said"),
    [
        ("INT", "''", "text, '',"),
        ("INT", "'0x10'", "text, '0x10',"),
        ("INT", "1.5", "a real, 1.5,"),
        ("REAL", "'nan'", "text"),
        ("NUMERIC", "9007199254740993", "an integer"),
        ("BOOLEAN", "2", "an integer"),
        ("TEXT", "x'61'", "a blob"),
        ("TEXT", "CAST(x'e9' AS TEXT)", "text that is not UTF-8"),
        ("BLOB", "'a'", "text"),
    ],
)
def test_a_value_that_does_not_fit_blocks_its_table_by_key(tmp_path, kind, value, said):
    c = Files(tmp_path)
    c.source.run(f"CREATE TABLE t (id INTEGER PRIMARY KEY, v {kind}); INSERT INTO t VALUES (1, NULL), (2, {value})")
    reason = c.try_sync()["t"]
    assert f"the row with id=2 has {said}" in reason and "in column v" in reason


def test_verify_sees_a_null_turn_into_a_value_that_does_not_fit(tmp_path):
    c = Files(tmp_path)
    c.source.run("CREATE TABLE t (id INTEGER PRIMARY KEY, v INT); INSERT INTO t VALUES (1, NULL)")
    c.sync()
    c.source.run("UPDATE t SET v = 'n/a'")
    assert found(run_verify(c, passes=False)) == [("changed", "1", "v")]


def test_null_in_a_primary_key_blocks_until_it_is_filtered_out(tmp_path):
    c = Files(tmp_path, spans=[{"chunk_bytes": 1}])
    c.source.run("CREATE TABLE t (a TEXT, b INT, PRIMARY KEY (a, b))")
    c.source.insert("t", [("x", 1), ("y", None), ("y", None), ("y", 2), ("z", 3)])
    assert "a row has NULL in its primary key (a, b)" in c.try_sync()["t"]
    c.workflow["row_filters"] = {"t": "b IS NOT NULL"}
    c.sync()
    assert sorted(c.read("t")["b"].to_pylist()) == [1, 2, 3]


def test_only_real_tables_are_copied_and_the_file_is_not_touched(tmp_path):
    c = Files(tmp_path, exclude_columns={"t": ["secret"]})
    c.source.run(
        "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, secret, hint AS (secret), next INT AS (id + 1));"
        "INSERT INTO t VALUES (1, 'x'); CREATE VIEW v AS SELECT 1; CREATE VIRTUAL TABLE words USING fts5(body); ANALYZE"
    )
    before = c.source.path.read_bytes()
    c.sync()
    assert [path.name for path in c.lake.iterdir()] == ["t"] and c.source.path.read_bytes() == before
    assert c.read("t").to_pylist() == [{"id": 1, "next": 2, "_source_shard": "-"}]


@pytest.mark.parametrize(
    ("condition", "said"),
    [
        ("n = 1) OR (1", "closes a bracket"),
        ("n = 1; DELETE FROM t", "semicolon"),
        ("n = 1 /* open", "comment open"),
        ("\"m\" <> 'void'", "no such column: m"),
        ("n > :least", "refuses its filter"),
        ("n > unixepoch()", "depends on time"),
        ("date(n) > date('now', '-1 day')", "depends on time"),
        ("n IN (SELECT 1)", "depends on another table"),
        ("random() > n", "depends on chance"),
    ],
)
def test_a_bad_filter_blocks_its_table(tmp_path, condition, said):
    c = Files(tmp_path, row_filters={"t": condition})
    c.source.run("CREATE TABLE t (id INTEGER PRIMARY KEY, n); INSERT INTO t VALUES (1, 1)")
    assert said in c.try_sync()["t"] and c.count("t") == 0


@pytest.mark.parametrize("key", ["a, b", "b", "a, b COLLATE NOCASE", "id"])
def test_a_page_costs_the_same_anywhere_in_the_table(tmp_path, key):
    c = Files(tmp_path)
    c.source.run(f"CREATE TABLE t (id INTEGER NOT NULL, a INT NOT NULL, b TEXT NOT NULL, PRIMARY KEY ({key}))")
    c.source.insert("t", [(id, 1, f"{id:05}") for id in range(5000)])
    with c.move() as move, closing(SqliteFile(move.workflow.source.shards[0].reader, "ro")) as file:
        statements, steps = describe(file, "t"), []
        reader = Reader(file, statements, own_fields(statements, statements.table.columns))
        cursor = reader.page(None, None, 2500).cursor
        file.driver.set_progress_handler(lambda: steps.append(1), 1)
        rows = reader.page(cursor, None, 10).rows
        assert reader.lookup(rows).num_rows == 10
    assert rows["id"].to_pylist() == [b"%d" % id for id in range(2500, 2510)] and len(steps) < 2500
