"""What a split costs its source, what pruning saves, and the memory that several shards take."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, modes

from benchmarks.rig import Rig, checksum, keyspace, shardferry, sql
from benchmarks.sheet import Sheet, require_equal
from benchmarks.tables import NARROW

_SHARDS = 8
_CUSTOMERS = 100_000
_UPDATE_IDS = 200_000
_OLD, _NEW = ([f"{side}{number}" for number in range(_SHARDS)] for side in ("old", "new"))


def split(rig: Rig, sheet: Sheet) -> None:
    rows = rig.sized(1_000_000)
    sheet.work = f"Split {rows:,} narrow rows from 1 shard to {_SHARDS}"
    seed = rig.seed(NARROW, rows)
    _deal(rig, seed, _OLD)
    for _ in range(rig.runs):
        _move(rig, sheet, "1 to 8", rig.config("split", keyspace(rig.source, [seed]), keyspace(rig.target, _NEW)))
    sheet.at_most("rows read, times the table's", sheet.median("1 to 8, rows read") / rows, 1.05)


def pruning(rig: Rig, sheet: Sheet) -> None:
    """A source without a sharding rule is never pruned. Each target then takes 8 sources, and marks their rows."""
    rows = rig.sized(1_000_000)
    sheet.work = f"Move {rows:,} narrow rows from {_SHARDS} shards to {_SHARDS}"
    _deal(rig, rig.seed(NARROW, rows), _OLD)
    source = keyspace(rig.source, _OLD)
    for _ in range(rig.runs):
        for name, old in (("pruned", source), ("not pruned", {"shards": source["shards"]})):
            _move(rig, sheet, name, rig.config("move", old, keyspace(rig.target, _NEW)))


def into_lake(rig: Rig, sheet: Sheet) -> None:
    rows, old = rig.sized(2_000_000), _OLD[:4]
    sheet.work = f"{rows:,} narrow rows from 4 shards into a lake: copy, catch up on a change to each row, and verify"
    _deal(rig, rig.seed(NARROW, rows), old)
    configs = [rig.config(f"copy{run}", keyspace(rig.source, old), {"lake": "./lake"}) for run in range(rig.runs)]
    for step, command in (("copy", "run"), ("backlog", "run"), ("verify", "verify")):
        if step == "backlog":
            change = "UPDATE {}.orders SET items = items + 1 WHERE id > {} AND id <= {}"
            starts = range(0, rows, _UPDATE_IDS)
            sql(rig.source, *(change.format(name, start, start + _UPDATE_IDS) for name in old for start in starts))
        expected = checksum(rig.source, NARROW, *old)
        for config in configs:
            usage = rig.measure(shardferry(command, config))
            sheet.record(f"{step}, s", usage.seconds)
            sheet.record(f"{step}, peak MB", usage.peak_megabytes)
            if command == "run":
                require_equal(f"the {step}", NARROW.lake_checksum(config.parent / "lake/orders"), expected)
        sheet.at_most(f"{step}, highest peak, MB", max(sheet.samples[f"{step}, peak MB"]), 600)


def _deal(rig: Rig, seed: str, databases: Sequence[str]) -> None:
    """Put each row on its shard, by Vitess's `hash` as worked out here and not by shardferry."""
    des = Cipher(TripleDES(bytes(24)), modes.ECB()).encryptor()
    homes = [des.update(customer.to_bytes(8, "big"))[0] * len(databases) // 256 for customer in range(_CUSTOMERS)]
    home = f"SUBSTRING(_binary'{''.join(map(str, homes))}', customer_id + 1, 1)"
    for number, database in enumerate(databases):
        rig.fill(database, NARROW, 0)
        copy = f"INSERT INTO {database}.orders SELECT * FROM {seed}.orders WHERE {home} = '{number}'"
        sql(rig.source, "SET sql_log_bin = 0", copy, f"ANALYZE TABLE {database}.orders")


def _move(rig: Rig, sheet: Sheet, name: str, config: Path) -> None:
    for server in (rig.source, rig.target):
        sql(server, "FLUSH STATUS")
    before = _counters(rig)
    usage = rig.measure(shardferry("run", config))
    sheet.record(f"{name}, s", usage.seconds)
    sheet.record(f"{name}, peak MB", usage.peak_megabytes)
    for counter, value in _counters(rig).items():
        sheet.record(f"{name}, {counter}", value - before[counter])
    for side, server in (("source", rig.source), ("target", rig.target)):
        [(_, most)] = sql(server, "SHOW GLOBAL STATUS LIKE 'Max_used_connections'")
        sheet.record(f"{name}, most {side} connections at once", int(most))
    _check(rig, _NEW)
    rig.clear_target()


def _counters(rig: Rig) -> Counter[str]:
    fetched = "SELECT IFNULL(SUM(COUNT_FETCH), 0) FROM performance_schema.table_io_waits_summary_by_table"
    [(rows,)] = sql(rig.source, f"{fetched} WHERE OBJECT_NAME = 'orders'")
    opened = sum(int(sql(s, "SHOW GLOBAL STATUS LIKE 'Connections'")[0][1]) for s in (rig.source, rig.target))
    return Counter({"rows read": int(rows), "connections opened": opened})


def _check(rig: Rig, databases: Sequence[str]) -> None:
    for old, new in zip(_OLD, databases):
        require_equal(f"shard {new}", checksum(rig.target, NARROW, new), checksum(rig.source, NARROW, old))
