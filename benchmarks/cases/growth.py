"""Time and peak memory at two sizes, the larger ten times the smaller."""

from benchmarks.rig import Rig, Usage, checksum, keyspace, shardferry, sql
from benchmarks.sheet import Sheet, require_equal
from benchmarks.tables import NARROW

_SMALL = 1_000_000
_TRANSACTION_ROWS = 50_000


def into_lake(rig: Rig, sheet: Sheet) -> None:
    sheet.work = "Snapshot of narrow rows into a Delta table"
    for rows in _sizes(rig):
        seed = rig.seed(NARROW, rows)
        expected = checksum(rig.source, NARROW, seed)
        for _ in range(rig.runs):
            config = rig.config("copy", keyspace(rig.source, [seed]), {"lake": "./lake"})
            _record(sheet, rows, rig.measure(shardferry("run", config)))
            require_equal("the copy", NARROW.lake_checksum(config.parent / "lake/orders"), expected)
    _judge(rig, sheet)
    sheet.at_most("ten times the rows, times the memory", _ratio(rig, sheet, "peak MB"), 1.3)


def into_mysql(rig: Rig, sheet: Sheet) -> None:
    sheet.work = "Snapshot of narrow rows into MySQL"
    for rows in _sizes(rig):
        seed = rig.seed(NARROW, rows)
        expected = checksum(rig.source, NARROW, seed)
        for _ in range(rig.runs):
            config = rig.config("copy", keyspace(rig.source, [seed]), keyspace(rig.target, ["copy"]))
            _record(sheet, rows, rig.measure(shardferry("run", config)))
            require_equal("the copy", checksum(rig.target, NARROW, "copy"), expected)
            rig.clear_target()
    _judge(rig, sheet)


def backlog(rig: Rig, sheet: Sheet) -> None:
    sheet.work = f"Catch-up of a backlog of new narrow rows, {_TRANSACTION_ROWS:,} to a transaction"
    for rows in _sizes(rig):
        seed = rig.seed(NARROW, rows)
        rig.fill("busy", NARROW, 0)
        # Keeping it up would add to the servers' work, and none to ours.
        sql(rig.source, "ALTER TABLE busy.orders DROP KEY customer_id")
        configs = {
            name: rig.config(name, keyspace(rig.source, ["busy"]), keyspace(rig.target, [name]))
            for name in (f"copy{run}" for run in range(rig.runs))
        }
        lakes = [rig.config(f"lake-{name}", keyspace(rig.source, ["busy"]), {"lake": "./lake"}) for name in configs]
        for config in (*configs.values(), *lakes):
            rig.measure(shardferry("run", config))
        copy = (
            f"INSERT INTO busy.orders SELECT * FROM {seed}.orders WHERE id > {{}} ORDER BY id LIMIT {_TRANSACTION_ROWS}"
        )
        sql(rig.source, *map(copy.format, range(0, rows, _TRANSACTION_ROWS)))
        expected = checksum(rig.source, NARROW, "busy")
        for name, config in configs.items():
            _record(sheet, rows, rig.measure(shardferry("run", config)), "into MySQL, ")
            require_equal("the copy", checksum(rig.target, NARROW, name), expected)
            sql(rig.target, f"DROP DATABASE {name}", "RESET BINARY LOGS AND GTIDS")
        for config in lakes:
            _record(sheet, rows, rig.measure(shardferry("run", config)), "into a lake, ")
            require_equal("the copy", NARROW.lake_checksum(config.parent / "lake/orders"), expected)
        rig.clear()
    for prefix in ("into MySQL, ", "into a lake, "):
        _judge(rig, sheet, prefix)


def bulk_inserts(rig: Rig, sheet: Sheet) -> None:
    """The same rows reach one target by the binlog, and another by a first copy."""
    sheet.work = f"Catch-up of new narrow rows, {_TRANSACTION_ROWS:,} to a transaction, beside a copy of them"
    for rows in (rig.sized(200_000), rig.sized(1_000_000), rig.sized(2_000_000)):
        rig.fill("busy", NARROW, 0)
        source = keyspace(rig.source, ["busy"])
        configs = {
            (kind, work, name): rig.config(f"{kind}-{name}", source, target)
            for run in range(rig.runs)
            for work, name in (("copy", f"copy{run}"), ("catch-up", f"caught{run}"))
            for kind, target in (("MySQL", keyspace(rig.target, [name])), ("lake", {"lake": "./lake"}))
        }
        for (_, work, _), config in configs.items():
            if work == "catch-up":
                rig.measure(shardferry("run", config))
        rig.insert("busy", NARROW, rows, logged=True)
        sql(rig.source, "ANALYZE TABLE busy.orders")
        expected = checksum(rig.source, NARROW, "busy")
        for (kind, work, name), config in configs.items():
            _record(sheet, rows, rig.measure(shardferry("run", config)), f"{kind}, {work} of ")
            if kind == "lake":
                require_equal("the copy", NARROW.lake_checksum(config.parent / "lake/orders"), expected)
            else:
                require_equal("the copy", checksum(rig.target, NARROW, name), expected)
                sql(rig.target, f"DROP DATABASE {name}", "RESET BINARY LOGS AND GTIDS")
        for kind in ("MySQL", "lake"):
            caught_up, copied = (sheet.median(f"{kind}, {work} of {rows:,} rows, s") for work in ("catch-up", "copy"))
            sheet.at_most(f"{kind}, {rows:,} rows, times as long as the copy", caught_up / copied, 1.5)
        rig.clear()
    sheet.at_most("highest peak, MB", max(max(runs) for name, runs in sheet.samples.items() if "peak" in name), 600)


def _sizes(rig: Rig) -> tuple[int, int]:
    return rig.sized(_SMALL), 10 * rig.sized(_SMALL)


def _record(sheet: Sheet, rows: int, usage: Usage, prefix: str = "") -> None:
    sheet.record(f"{prefix}{rows:,} rows, s", usage.seconds)
    sheet.record(f"{prefix}{rows:,} rows, peak MB", usage.peak_megabytes)


def _ratio(rig: Rig, sheet: Sheet, unit: str, prefix: str = "") -> float:
    small, large = (sheet.median(f"{prefix}{rows:,} rows, {unit}") for rows in _sizes(rig))
    return large / small


def _judge(rig: Rig, sheet: Sheet, prefix: str = "") -> None:
    sheet.at_most(f"{prefix}highest peak, MB", max(sheet.samples[f"{prefix}{_sizes(rig)[1]:,} rows, peak MB"]), 600)
    sheet.at_most(f"{prefix}ten times the rows, times as long", _ratio(rig, sheet, "s", prefix), 12)
