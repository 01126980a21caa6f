"""One small change to a table, and the same to one ten times as large. The servers count the rows and bytes."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable

from benchmarks.rig import Rig, keyspace, shardferry, sql
from benchmarks.sheet import Sheet, require_equal
from shardferry.local.mysqld import LocalMySQL

_ROWS = 100_000


def cascade(rig: Rig, sheet: Sheet) -> None:
    sheet.work = "Delete a customer with 5 orders of 10 items each, which go by ON DELETE CASCADE"
    for rows in _sizes(rig):
        _fill(rig, "customers", "id INT PRIMARY KEY", "i", rows // 50)
        _fill(rig, "orders", _child_of("customers", "INT"), "i, i DIV 5", rows // 10)
        _fill(rig, "items", _child_of("orders", "INT"), "i, i DIV 10", rows)
        configs = {"MySQL": _copied(rig, keyspace(rig.target, ["copy"])), "a lake": _copied(rig, {"lake": "./lake"})}
        sql(rig.source, "DELETE FROM busy.customers WHERE id = 1")
        for target, config in configs.items():
            read = _rows_read_by_run(rig, sheet, config, f"{rows:,} items, into {target}")
            sheet.at_most(f"{rows:,} items, into {target}, source rows read", read, 500)
        require_equal("the items in MySQL", _totals(rig.target, "copy.items"), _totals(rig.source, "busy.items"))
        require_equal("the items in the lake", _lake_totals(configs["a lake"]), _totals(rig.source, "busy.items"))


def text_cascade(rig: Rig, sheet: Sheet) -> None:
    sheet.work = "Delete an order with a CHAR(36) key and 10 items, into a lake"
    uuid = "BIN_TO_UUID(UNHEX(MD5({})))"
    for rows in _sizes(rig):
        _fill(rig, "orders", "id CHAR(36) PRIMARY KEY", uuid.format("i"), rows // 10)
        _fill(rig, "items", _child_of("orders", "CHAR(36)"), f"i, {uuid.format('i DIV 10')}", rows)
        config = _copied(rig, {"lake": "./lake"})
        sql(rig.source, f"DELETE FROM busy.orders WHERE id = {uuid.format(1)}")
        read = _rows_read_by_run(rig, sheet, config, f"{rows:,} items")
        sheet.at_most(f"{rows:,} items, source rows read", read, 500)
        require_equal("the items", _lake_totals(config), _totals(rig.source, "busy.items"))


def drop_partition(rig: Rig, sheet: Sheet) -> None:
    sheet.work = "DROP PARTITION of 100 rows"
    partitions = "PARTITION old VALUES LESS THAN (100), PARTITION new VALUES LESS THAN MAXVALUE"
    columns = "id INT PRIMARY KEY, note VARCHAR(64)"
    for rows in _sizes(rig):
        _fill(rig, "items", columns, "i, SHA2(i, 256)", rows, f"PARTITION BY RANGE (id) ({partitions})")
        sql(rig.target, "CREATE DATABASE plain", f"CREATE TABLE plain.items ({columns})")
        targets = {"copy": "same partitions", "plain": "no partitions"}
        configs = {database: _copied(rig, keyspace(rig.target, [database])) for database in targets}
        sql(rig.source, "ALTER TABLE busy.items DROP PARTITION old")
        for database, config in configs.items():
            name, before = f"{rows:,} rows, {targets[database]}", _binlog_bytes(rig.target)
            sheet.record(f"{name}, source rows read", _rows_read_by_run(rig, sheet, config, name))
            sheet.at_most(f"{name}, target's binlog kB", (_binlog_bytes(rig.target) - before) / 1000, 100)
            require_equal("the rows", _totals(rig.target, f"{database}.items"), _totals(rig.source, "busy.items"))


def _sizes(rig: Rig) -> Iterator[int]:
    """Each with an empty source database `busy`."""
    for rows in (rig.sized(_ROWS), 10 * rig.sized(_ROWS)):
        rig.clear()
        sql(rig.source, "CREATE DATABASE busy")
        yield rows


def _child_of(parent: str, kind: str) -> str:
    return f"id INT PRIMARY KEY, parent {kind}, FOREIGN KEY (parent) REFERENCES {parent} (id) ON DELETE CASCADE"


def _fill(rig: Rig, table: str, columns: str, values: str, rows: int, options: str = "") -> None:
    numbers = f"WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < {rows - 1})"
    sql(
        rig.source,
        "USE busy",
        f"SET sql_log_bin = 0, foreign_key_checks = 0, cte_max_recursion_depth = {rows}",
        f"CREATE TABLE {table} ({columns}) {options}",
        f"INSERT INTO {table} {numbers} SELECT {values} FROM n",
        f"ANALYZE TABLE {table}",
    )


def _copied(rig: Rig, target: dict[str, str]) -> Path:
    name = next(iter(target.values())).rpartition("/")[2]
    config = rig.config(name, keyspace(rig.source, ["busy"]), target)
    rig.measure(shardferry("run", config))
    return config


def _rows_read_by_run(rig: Rig, sheet: Sheet, config: Path, name: str) -> int:
    count = "SHOW GLOBAL STATUS LIKE 'Innodb_rows_read'"
    before = int(sql(rig.source, count)[0][1])
    usage = rig.measure(shardferry("run", config))
    sheet.record(f"{name}, s", usage.seconds)
    sheet.at_most(f"{name}, peak MB", usage.peak_megabytes, 600)
    return int(sql(rig.source, count)[0][1]) - before


def _binlog_bytes(server: LocalMySQL) -> int:
    return sum(size for _, size, *_ in sql(server, "SHOW BINARY LOGS"))


def _totals(server: LocalMySQL, table: str) -> tuple[int, int]:
    [(count, total)] = sql(server, f"SELECT COUNT(*), SUM(id) FROM {table}")
    return count, int(total)


def _lake_totals(config: Path) -> tuple[int, int]:
    ids = pa.table(DeltaTable(config.parent / "lake/items").scan(["id"]))["id"].to_pylist()
    return len(ids), sum(ids)
