"""The memory of a follower that starts with a backlog on every one of many source shards."""

import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable

from benchmarks.rig import Rig, checksum, keyspace, shardferry, sql
from benchmarks.sheet import Sheet, WrongResult, require_equal
from benchmarks.tables import NARROW

_SHARDS = 16
_TRANSACTION_ROWS = 5_000
_POLL_SECONDS, _TIMEOUT_SECONDS = 1.0, 3600.0
_OLD = [f"old{number}" for number in range(_SHARDS)]


def backlogs(rig: Rig, sheet: Sheet) -> None:
    each = rig.sized(10_000_000) // _SHARDS
    rows = each * _SHARDS
    sheet.work = f"`run --follow` through a backlog of {rows:,} new narrow rows on {_SHARDS} shards"
    seed = rig.seed(NARROW, rows)
    for name in _OLD:
        rig.fill(name, NARROW, 0)
        # Keeping it up would add to the servers' work, and none to ours.
        sql(rig.source, f"ALTER TABLE {name}.orders DROP KEY customer_id")
    # The rows are dealt by id, so the source has no sharding rule.
    source = {"shards": keyspace(rig.source, _OLD)["shards"]}
    copies = {
        name: rig.config(name, source, keyspace(rig.target, [name])) for name in map("copy{}".format, range(rig.runs))
    }
    lakes = [rig.config(f"lake-{name}", source, {"lake": "./lake"}) for name in copies]
    for config in (*copies.values(), *lakes):
        rig.measure(shardferry("run", config))
    _write_backlog(rig, seed, each)
    expected, last_ids = checksum(rig.source, NARROW, seed), ", ".join(map(str, range(each, rows + 1, each)))
    for name, config in copies.items():
        arrived = f"SELECT COUNT(*) = {_SHARDS} FROM {name}.orders WHERE id IN ({last_ids})"
        _follow(sheet, "into MySQL", config, lambda arrived=arrived: sql(rig.target, arrived) == [(1,)])
        require_equal("the copy", checksum(rig.target, NARROW, name), expected)
        sql(rig.target, f"DROP DATABASE {name}", "RESET BINARY LOGS AND GTIDS")
    for config in lakes:
        _follow(sheet, "into a lake", config, partial(_holds, config.parent / "lake/orders", rows))
        require_equal("the copy", NARROW.lake_checksum(config.parent / "lake/orders"), expected)
    for name in ("into MySQL", "into a lake"):
        sheet.at_most(f"{name}, highest peak, MB", max(sheet.samples[f"{name}, peak MB"]), 600)


def _write_backlog(rig: Rig, seed: str, each: int) -> None:
    """The shards share a binlog here. They write by turns, so that every follower meets its rows from the start."""
    inserts = (
        f"INSERT INTO {name}.orders SELECT * FROM {seed}.orders"
        f" WHERE id > {number * each + start} AND id <= {number * each + min(each, start + _TRANSACTION_ROWS)}"
        for start in range(0, each, _TRANSACTION_ROWS)
        for number, name in enumerate(_OLD)
    )
    sql(rig.source, *inserts)


def _holds(folder: Path, rows: int) -> bool:
    return bool(pc.sum(pa.table(DeltaTable(folder).get_add_actions())["num_records"]).as_py() == rows)


def _follow(sheet: Sheet, name: str, config: Path, has_caught_up: Callable[[], bool]) -> None:
    began = time.monotonic()
    with subprocess.Popen(shardferry("run", config, "--follow"), stdout=subprocess.DEVNULL) as follower:
        try:
            while not has_caught_up():
                if follower.poll() is not None or time.monotonic() - began > _TIMEOUT_SECONDS:
                    raise WrongResult(f"the follower {name} did not catch up")
                time.sleep(_POLL_SECONDS)
            sheet.record(f"{name}, s", time.monotonic() - began)
            kibibytes = Path(f"/proc/{follower.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
            sheet.record(f"{name}, peak MB", int(kibibytes) * 1024 / 1e6)
        finally:
            follower.terminate()
