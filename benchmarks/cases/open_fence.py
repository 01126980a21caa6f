"""What a move costs bulk writes on the side that takes them: after a switch, and after a reverse."""

import time

from benchmarks.rig import Rig, cpu_seconds, shardferry, sql
from benchmarks.sheet import Sheet, require_equal
from shardferry.local.mysqld import LocalMySQL

_TABLE = "CREATE TABLE orders (id BIGINT PRIMARY KEY, n INT NOT NULL, note CHAR(32))"
_MOVED_ROWS, _STEP = 1000, 50_000
_CHECKSUM = "SELECT COUNT(*), BIT_XOR(CRC32(CONCAT(id, n, note))) FROM shop.orders"
# The server's CPU time is counted in hundredths of a second.
_TICK_SECONDS = 0.01


def _create(server: LocalMySQL, database: str) -> None:
    sql(server, f"DROP DATABASE IF EXISTS {database}", f"CREATE DATABASE {database}", f"USE {database}", _TABLE)
    sql(server, f"USE {database}", *_inserts(1, _MOVED_ROWS))


def _inserts(first: int, last: int) -> list[str]:
    return [
        f"INSERT INTO orders WITH RECURSIVE n (i) AS (SELECT {start} UNION ALL SELECT i + 1 FROM n"
        f" WHERE i < {min(last, start + _STEP - 1)}) SELECT i, 0, MD5(i) FROM n"
        for start in range(first, last + 1, _STEP)
    ]


def _bulk_writes(server: LocalMySQL, database: str, rows: int) -> float:
    """The server's CPU seconds to insert, update and delete so many rows.

    They are not logged, which leaves a trigger's cost undiluted, and the streams nothing to carry.
    """
    before = cpu_seconds(server)
    sql(
        server,
        f"USE {database}",
        f"SET sql_log_bin = 0, cte_max_recursion_depth = {_STEP}",
        *_inserts(_MOVED_ROWS + 1, _MOVED_ROWS + rows),
        f"UPDATE orders SET n = n + 1 WHERE id > {_MOVED_ROWS}",
        f"DELETE FROM orders WHERE id > {_MOVED_ROWS}",
    )
    _await_purge(server)
    return max(cpu_seconds(server) - before, _TICK_SECONDS)


def _await_purge(server: LocalMySQL) -> None:
    """The server removes deleted rows in the background, which would be charged to the next measurement."""
    before = -1.0
    while (now := cpu_seconds(server)) - before > 2 * _TICK_SECONDS:
        before = now
        time.sleep(0.25)


def _fence_triggers(server: LocalMySQL) -> int:
    return sum(name.startswith("_shardferry_") for name, *_ in sql(server, "SHOW TRIGGERS FROM shop"))


def bulk_writes(rig: Rig, sheet: Sheet) -> None:
    sizes = rig.sized(20_000), rig.sized(200_000)
    sheet.work = f"inserts, updates and deletes of {sizes[0]:,} and {sizes[1]:,} rows, where a move leaves the writes"
    _create(rig.source, "shop")
    sql(rig.target, "DROP DATABASE IF EXISTS shop")
    config = rig.config("open-fence", {"url": rig.source.url("shop")}, {"url": rig.target.url("shop")})
    expected = sql(rig.source, _CHECKSUM)
    for command in ("run", "verify"):
        rig.measure(shardferry(command, config))
    for command, taking, fenced in (("switch", rig.target, rig.source), ("reverse", rig.source, rig.target)):
        rig.measure(shardferry(command, config, "--yes"))
        require_equal(f"triggers on the fenced side after `{command}`", _fence_triggers(fenced), 3)
        sheet.at_most(f"fence triggers where writes go after `{command}`", _fence_triggers(taking), 0)
        _create(taking, "unmoved")
        for rows in sizes:
            plain, moved = (f"{rows:,} rows, {how} `{command}`, CPU s" for how in ("no move, beside", "after"))
            for _ in range(rig.runs):
                sheet.record(plain, _bulk_writes(taking, "unmoved", rows))
                sheet.record(moved, _bulk_writes(taking, "shop", rows))
            ratio = sheet.median(moved) / sheet.median(plain)
            sheet.at_most(f"{rows:,} rows after `{command}`, times the CPU", ratio, 1.25)
        require_equal(f"the rows after `{command}`", sql(taking, _CHECKSUM), expected)
