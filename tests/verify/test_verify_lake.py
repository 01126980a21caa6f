"""Verification of a lake. Differences are planted with `deltalake` alone, or by writes that the binlog never shows."""

from random import Random

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from shardferry.verify import unverified, verify
from support.background import in_thread
from support.cluster import wait_for
from support.engine import follow
from support.generated import LENIENT, RandomTable, charsets_of, kinds
from support.lake import (
    lake,  # noqa: F401
    soak_with_vectors,
)
from support.verifying import assert_repairs, found, run_verify, writing

# ruff: noqa: F811
ITEMS = "CREATE TABLE items (id BIGINT PRIMARY KEY, n INT, name VARCHAR(20))"


def items(c, count):
    c.each_source(ITEMS)
    c.insert("items", [(i, 0, f"n{i}") for i in range(1, count + 1)])
    c.sync()


def append(c, *rows):
    schema = pa.schema(c.delta("items").schema().to_arrow())
    write_deltalake(c.delta("items"), pa.table([*map(list, zip(*rows))], schema=schema), mode="append")


@pytest.mark.parametrize("mode", ["stream", "snapshot"])
@soak_with_vectors
def test_each_kind_is_found_and_repaired(lake, mode):
    c = lake(["eu", "us"], source_rule=None, mode=mode, spans=[{"chunk_bytes": 400}])
    c.each_source(ITEMS)
    for source in c.sources.values():
        source.insert("items", [(i, 0, f"n{i}") for i in range(1, 61)])
    c.sync()
    assert [verdict.rows for verdict in run_verify(c, passes=True)] == [60, 60]
    c.sources["eu"].run("SET sql_log_bin = 0", "INSERT INTO items VALUES (0, 0, 'n0')")
    c.sources["us"].run("SET sql_log_bin = 0", "UPDATE items SET name = 'N2' WHERE id = 2")
    append(c, (900, 0, "x", "us"), (50, 0, "n50", "eu"), (0, 0, "n0", "nowhere"), (901, 0, "x", "nowhere"))
    extra = [("extra", id) for id in ("900", "50", "0", "901")]
    assert_repairs(c, [("missing", "0"), ("changed", "2", "name"), *extra])
    with c.move() as move:
        assert unverified(move) == []


@soak_with_vectors
def test_a_row_that_another_delta_writer_changed(lake):
    c = lake()
    items(c, 5)
    c.delta("items").delete("id = 1")
    c.delta("items").update({"name": "'N2'"}, predicate="id = 2")
    assert_repairs(c, [("missing", "1"), ("changed", "2", "name")])


@soak_with_vectors
def test_the_least_change_of_each_type(lake):
    plants = {
        "f": ("FLOAT", "1", "1.00000012"),
        "zero": ("DOUBLE", "0", "-0e0"),
        "longest": ("DOUBLE", "-2.2250738585072014e-308", "-2.225073858507202e-308"),
        "big": ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551614"),
        "tiny": ("DECIMAL(30,25)", "0", "-0.0000000000000000000000001"),
        "wide": ("DECIMAL(65,30)", "1", "1.000000000000000000000000000001"),
        "blank": ("VARCHAR(9)", "NULL", "''"),
        "padded": ("VARCHAR(9) CHARACTER SET latin1", "'é'", "'é '"),
        "moment": ("TIMESTAMP(6) NULL", "'2020-01-01 00:00:00.000001'", "'2020-01-01'"),
        "day": ("DATE", "'2021-02-30'", "'2021-03-02'"),
        "old": ("DATETIME(6)", "'0001-01-01'", "'0000-00-00'"),
        "span": ("TIME(6)", "'-00:00:00.000001'", "'00:00:00.000001'"),
        "label": ("ENUM('b', 'a')", "'a'", "'b'"),
        "doc": ("JSON", "JSON_ARRAY(1.50)", "JSON_ARRAY(1.5)"),
    }
    c = lake()
    c.source.run(LENIENT, f"CREATE TABLE t (id INT PRIMARY KEY, {', '.join(f'{n} {p[0]}' for n, p in plants.items())})")
    row = ", ".join(plant[1] for plant in plants.values())
    c.source.run(*(f"INSERT INTO t VALUES ({id}, {row})" for id in range(len(plants) + 1)))
    c.sync()
    c.source.run("SET sql_log_bin = 0")
    for id, (name, plant) in enumerate(plants.items()):
        c.source.run(*(f"UPDATE t SET {name} = {value} WHERE id = {id}" for value in ("NULL", plant[2])))
    assert_repairs(c, [("changed", str(id), name) for id, name in enumerate(plants)])


@soak_with_vectors
def test_filters_excluded_columns_and_a_table_with_no_key(lake):
    c = lake(
        row_filters={"*": "id <> 9"}, initial_snapshot_filters={"items": "id > 3"}, exclude_columns={"*": ["name"]}
    )
    c.source.run("CREATE TABLE bag (id INT, name TEXT)", "INSERT INTO bag VALUES (1, 'a'), (1, 'b'), (9, 'c')")
    items(c, 10)
    c.source.run("SET sql_log_bin = 0", "UPDATE items SET name = ''", "INSERT INTO bag VALUES (1, 'd')")
    append(c, (9, 0, "-"))
    bag, keyed = run_verify(c, repair=True, passes=True)
    assert (found([bag]), found([keyed]), keyed.left_out) == ([("missing", "1")], [("extra", "9")], 3)
    c.assert_equal("bag", where="id <> 9", without=["name"])
    c.assert_equal("items", where="id <> 9 AND id > 3", without=["name"])


@pytest.mark.soak
@soak_with_vectors
def test_rows_in_flight_and_a_repair_beside_a_follower(lake):
    c = lake()
    items(c, 30)
    with writing(c, lambda chance: [(1, f"UPDATE items SET n = n + 1 WHERE id IN (1, {chance.randrange(9)})")]):
        assert found(run_verify(c, passes=True)) == []
    c.source.run("SET sql_log_bin = 0", "DELETE FROM items WHERE id = 20", "SET sql_log_bin = 1")
    c.source.run("INSERT INTO items VALUES (31, 0, '')")
    with c.engine() as engine, in_thread(lambda: follow(engine), engine.stop):
        wait_for(lambda: c.count("items") == 31)
        assert found(run_verify(c, repair=True, passes=True)) == [("extra", "20")]
        c.source.run("INSERT INTO items VALUES (32, 0, '')")
        wait_for(lambda: c.count("items") == 31)
    c.assert_equal()


@soak_with_vectors
def test_it_goes_on_after_a_stop_and_still_finds_extra_rows_behind_it(lake, tune):
    tune(verify_save_seconds=0)
    c = lake()
    items(c, 1500)
    c.source.run(
        "SET sql_log_bin = 0", "DELETE FROM items WHERE id = 2", "UPDATE items SET n = 1 WHERE id IN (3, 1400)"
    )
    with c.engine() as engine:
        [verdict] = verify(engine, observer=lambda _: engine.stop.set())
    assert "stopped" in verdict.error
    [verdict] = run_verify(c, passes=False)
    assert (verdict.resumed, verdict.rows) == (True, 1499)
    assert found([verdict]) == [("changed", "1400", "n"), ("changed", "3", "n"), ("extra", "2")]


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.03, pytest.param(1, marks=pytest.mark.soak)])
def test_generated_tables(lake, share):
    c, random = lake(), Random(5)
    every_kind = kinds(charsets_of(c.source.server))
    tables = [RandomTable(random, f"t{i}", k, every_kind) for i, k in enumerate(every_kind) if random.random() < share]
    c.source.run(LENIENT, *(statement for table in tables for statement in (table.create, table.insert(12))))
    c.sync()
    assert [(v.table, v.failure, v.samples) for v in run_verify(c) if not v.passed] == []
    c.source.run("SET sql_log_bin = 0", *(f"DELETE FROM {table.name} LIMIT 1" for table in tables))
    verdicts = run_verify(c, repair=True)
    assert [(v.table, v.failure, v.samples) for v in verdicts if not v.passed or v.differences != 1] == []
    assert [c.count(table.name) for table in tables] == [c.source.count(table.name) for table in tables]


def test_the_values_of_every_type_raise_no_alarm(lake):
    c, random = lake(), Random(6)
    every_kind = kinds(charsets_of(c.source.server))
    for start in range(0, len(every_kind), 40):
        some = every_kind[start : start + 40]
        columns = ", ".join(f"c{i} {kind.type} NULL" for i, kind in enumerate(some))
        rows = (f"({id}, {', '.join(kind.value(random) for kind in some)})" for id in range(30))
        c.source.run(
            LENIENT,
            f"CREATE TABLE t{start} (id INT PRIMARY KEY, {columns})",
            f"INSERT IGNORE INTO t{start} VALUES {', '.join(rows)}",
        )
    c.sync()
    assert [(v.table, v.failure, v.samples) for v in run_verify(c) if not v.passed or v.rows != 30] == []
