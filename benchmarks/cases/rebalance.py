"""A tenant's move beside few and many other rows, and what its fence costs the other tenants' writers."""

import multiprocessing
import time
from pathlib import Path

import pymysql

from benchmarks.rig import Rig, shardferry, sql
from benchmarks.sheet import Sheet, require_equal
from shardferry.local.mysqld import LocalMySQL
from shardferry.routes import Routes

_TENANT, _FENCED = 7, 1644
_TABLES = (
    "CREATE TABLE orders (id BIGINT PRIMARY KEY, tenant INT NOT NULL, n INT NOT NULL, note CHAR(60), KEY (tenant))",
    "CREATE TABLE items (id BIGINT PRIMARY KEY, order_id BIGINT NOT NULL, n INT NOT NULL, note CHAR(60),"
    " FOREIGN KEY (order_id) REFERENCES orders (id))",
)
_RULES = {"*": {"vindex": "identity", "column": "tenant"}, "items": {"parent": "orders"}}
# The target's resident rows have ids from here on.
_TARGET_IDS = 10**9
_STEP, _SWITCHES = 50_000, 10


def _seed(server: LocalMySQL, others: int, own: int, first: int) -> None:
    """Half of each count are orders, and half their items. The tenant's are spread evenly among the others'."""
    orders = (others + own) // 2
    tenant = f"IF(MOD(i, {orders // (own // 2)}) = 0, {_TENANT}, 100 + MOD(i, 997))" if own else "100 + MOD(i, 997)"
    sql(server, "DROP DATABASE IF EXISTS pod", "CREATE DATABASE pod", "USE pod", *_TABLES)
    for start in range(1, orders + 1, _STEP):
        last = min(orders, start + _STEP - 1)
        numbers = f"WITH RECURSIVE n (i) AS (SELECT {start} UNION ALL SELECT i + 1 FROM n WHERE i < {last})"
        sql(
            server,
            f"SET sql_log_bin = 0, cte_max_recursion_depth = {_STEP}",
            f"INSERT INTO pod.orders {numbers} SELECT {first} + i, {tenant}, 0, MD5(i) FROM n",
            f"INSERT INTO pod.items {numbers} SELECT {first} + i, {first} + i, 0, MD5(i) FROM n",
        )
    sql(server, "ANALYZE TABLE pod.orders, pod.items")


def _prepare(rig: Rig, others: int, own: int) -> Path:
    _seed(rig.source, others, own, 0)
    _seed(rig.target, others, 0, _TARGET_IDS)
    source = {"url": rig.source.url("pod"), "sharding": _RULES}
    return rig.config("tenant", source, {"url": rig.target.url("pod")}, tenants=[_TENANT])


def _rows_read(rig: Rig) -> int:
    return sum(int(sql(each, "SHOW GLOBAL STATUS LIKE 'Innodb_rows_read'")[0][1]) for each in (rig.source, rig.target))


def _tenants_rows(server: LocalMySQL) -> list[tuple[object, ...]]:
    joined = f"pod.orders o JOIN pod.items i ON i.order_id = o.id WHERE tenant = {_TENANT}"
    return sql(server, f"SELECT COUNT(*), BIT_XOR(CRC32(CONCAT(o.id, o.note, i.id, i.note))) FROM {joined}")


def tenant(rig: Rig, sheet: Sheet) -> None:
    own, sizes = rig.sized(10_000), (rig.sized(100_000), rig.sized(1_000_000))
    sheet.work = f"check, run, verify, switch and complete for a tenant of {own:,} rows, with other rows on both sides"
    for _ in range(rig.runs):
        for others in sizes:
            config, seconds = _prepare(rig, others, own), 0.0
            expected, before = _tenants_rows(rig.source), _rows_read(rig)
            for command, *flags in (["check"], ["run"], ["verify"], ["switch", "--yes"], ["complete", "--yes"]):
                seconds += rig.measure(shardferry(command, config, *flags)).seconds
            sheet.record(f"beside {others:,} rows, s", seconds)
            sheet.record(f"beside {others:,} rows, rows read", _rows_read(rig) - before)
            require_equal("the tenant's rows on the target", _tenants_rows(rig.target), expected)
            require_equal(
                "the source's other orders", sql(rig.source, "SELECT COUNT(*) FROM pod.orders"), [(others // 2,)]
            )
    for unit in ("s", "rows read"):
        few, many = (sheet.median(f"beside {others:,} rows, {unit}") for others in sizes)
        sheet.at_most(f"ten times the other rows, times the {unit}", many / few, 1.25)


def _write(ports: dict[str, int], config: Path | None, order: int, stop, results) -> None:
    """Updates an order and its item, 100 times a second. With a config it follows the routes, and may be refused."""
    connections = {
        name: pymysql.connect(host="127.0.0.1", port=port, user="root", database="pod") for name, port in ports.items()
    }
    routes, side, waits = config and Routes.open("move", config), next(iter(ports)), []
    while not stop.is_set():
        began = time.time()
        while True:
            try:
                for table in ("orders", "items"):
                    assert connections[side].cursor().execute(f"UPDATE {table} SET n = n + 1 WHERE id = {order}") == 1
                connections[side].commit()
                break
            except pymysql.OperationalError as error:
                connections[side].rollback()
                if error.args[0] != _FENCED or not routes:
                    raise
                time.sleep(0.01)
                side = routes.shard_for("orders", _TENANT).keyspace
        waits.append((began, time.time() - began))
        time.sleep(0.01)
    results.put((config is not None, waits))


def pauses(rig: Rig, sheet: Sheet) -> None:
    sheet.work = f"{_SWITCHES} moves of a tenant, each switched, reversed and cancelled, beside three writers"
    ports, context = {"old": rig.source.port, "new": rig.target.port}, multiprocessing.get_context("spawn")
    config = _prepare(rig, 10_000, 1000)
    [(moving,)] = sql(rig.source, f"SELECT MIN(id) FROM pod.orders WHERE tenant = {_TENANT}")
    rig.measure(shardferry("plan", config))
    stop, results, periods = context.Event(), context.Queue(), []
    writers = [
        (ports, config, moving),
        ({"old": ports["old"]}, None, 1),
        ({"new": ports["new"]}, None, _TARGET_IDS + 1),
    ]
    processes = [context.Process(target=_write, args=(*each, stop, results), daemon=True) for each in writers]
    for process in processes:
        process.start()
    try:
        for _ in range(_SWITCHES):
            for command, *flags in (
                ["run"],
                ["verify"],
                ["switch", "--yes"],
                ["reverse", "--yes"],
                ["cancel", "--yes"],
            ):
                began = time.time()
                rig.measure(shardferry(command, config, *flags))
                periods.append((command, began, time.time()))
    finally:
        stop.set()
    found = [results.get(timeout=30) for _ in processes]
    for command, began, ended in (period for period in periods if period[0] != "verify"):
        for is_moving, who in ((True, "the tenant"), (False, "other tenants")):
            waits = (wait for moves, each in found if moves == is_moving for at, wait in each if began <= at <= ended)
            sheet.record(f"longest wait of {who} in `{command}`, ms", 1000 * max(waits))
    for who, bound in (("the tenant", 1000), ("other tenants", 100)):
        longest = max(max(sheet.samples[f"longest wait of {who} in `{each}`, ms"]) for each in ("switch", "reverse"))
        sheet.at_most(f"longest wait of {who}, ms", longest, bound)


def fence_cost(rig: Rig, sheet: Sheet) -> None:
    rows, singles = rig.sized(200_000), rig.sized(3000)
    sheet.work = f"other tenants' writes on the source: one UPDATE of {rows // 2:,} rows, and {singles:,} of one row"
    config = _prepare(rig, rows, 1000)
    stages = {
        "no fence": [],
        "fence": [["run"], ["verify"], ["switch", "--yes"]],
        "after complete": [["complete", "--yes"]],
    }
    ids = [id for (id,) in sql(rig.source, f"SELECT id FROM pod.orders WHERE tenant <> {_TENANT} LIMIT {singles}")]
    residents = {"orders": f"tenant <> {_TENANT}", "items": f"MOD(id, {(rows + 1000) // 1000}) <> 0"}
    for stage, commands in stages.items():
        for command, *flags in commands:
            rig.measure(shardferry(command, config, *flags))
        for _ in range(rig.runs):
            for table, where in residents.items():
                update, began = f"UPDATE pod.{table} SET n = n + 1 WHERE", time.monotonic()
                sql(rig.source, f"{update} {where}")
                sheet.record(f"{stage}, {table}, in bulk, µs a row", (time.monotonic() - began) / (rows // 2) * 1e6)
                began = time.monotonic()
                sql(rig.source, "BEGIN", *(f"{update} id = {id}" for id in ids), "COMMIT")
                sheet.record(f"{stage}, {table}, one by one, µs a row", (time.monotonic() - began) / len(ids) * 1e6)
