"""What a small batch of changes costs in a lake, as the table grows and as its Delta log does."""

import json
import statistics
import sys
import time
import uuid
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable

from benchmarks.rig import PROGRAMS, Rig, keyspace, shardferry, sql
from benchmarks.sheet import Sheet, require_equal
from benchmarks.tables import NARROW, Checksum, Shape, total

_SMALL_ROWS, _BATCH_ROWS = 400_000, 20
# Enough for several Delta checkpoints and merges. Without vectors each batch rewrites most of the table.
_BATCHES, _REWRITING_BATCHES = 100, 2
# A commit every 5 seconds, for a week.
_WEEK_COMMITS = 120_960
# More than lie between two Delta checkpoints of the longest log.
_TIMED_BATCHES = 500


@dataclass(frozen=True)
class Key:
    """A type of primary key, with SQL for the key of the row numbered `{}`."""

    name: str
    type: str
    value: str

    @property
    def shape(self) -> Shape:
        definition = NARROW.definition.replace("id BIGINT PRIMARY", f"id {self.type} PRIMARY")
        return replace(NARROW, definition=definition, values=self.value.format("i") + NARROW.values.removeprefix("i"))


INTEGER = Key("integer", "BIGINT", "{}")
TEXT_UUID = Key("CHAR(36)", "CHAR(36)", "BIN_TO_UUID(UNHEX(MD5(-{})))")
BINARY_UUID = Key("BINARY(16)", "BINARY(16)", "UNHEX(MD5(-{}))")


def updates(rig: Rig, sheet: Sheet, keys: Sequence[Key]) -> None:
    """It counts bytes, which do not vary, so it makes one run."""
    sheet.work = f"Batches of {_BATCH_ROWS} random updates to narrow rows in a lake"
    for key in keys:
        for rows in (rig.sized(_SMALL_ROWS), 10 * rig.sized(_SMALL_ROWS)):
            _fill(rig, key, rows)
            for has_vectors in (True, False):
                name = f"{key.name}, {rows:,} rows, {'vectors' if has_vectors else 'rewrites'}"
                config = _copy(rig, has_vectors=has_vectors)
                size = _size(config)
                costs = _follow(rig, sheet, name, config, key, rows, _BATCHES if has_vectors else _REWRITING_BATCHES)
                changed = len(costs) * _BATCH_ROWS
                sheet.record(f"{name}, written kB/row", (_size(config) - size) / changed / 1e3)
                sheet.record(f"{name}, read kB/row", sum(cost["read"] for cost in costs) / changed / 1e3)
                if has_vectors:
                    sheet.at_most(f"{name}, written kB/row", sheet.median(f"{name}, written kB/row"), 5)
    _judge_memory(sheet)


def long_log(rig: Rig, sheet: Sheet) -> None:
    """The mean is of hundreds of commits, with their Delta checkpoints and merges, so it makes one run."""
    sheet.work = f"A lake's commit of {_BATCH_ROWS} updates, by the length of its Delta log"
    rows, week = rig.sized(_SMALL_ROWS) // 4, rig.sized(_WEEK_COMMITS)
    names = {0: "new", week // 10: f"{week // 10:,} log files", week: f"{week:,} log files"}
    _fill(rig, INTEGER, rows)
    for length, name in names.items():
        config = _copy(rig, has_vectors=True)
        _lengthen_log(config.parent / "lake/orders", length)
        costs = _follow(rig, sheet, name, config, INTEGER, rows, rig.sized(_TIMED_BATCHES))
        milliseconds = [1e3 * cost["seconds"] for cost in costs]
        sheet.record(f"{name}, mean commit ms", statistics.mean(milliseconds))
        sheet.record(f"{name}, median commit ms", statistics.median(milliseconds))
        sheet.record(f"{name}, longest commit ms", max(milliseconds))
        sheet.record(f"{name}, a run with no changes, s", rig.measure(shardferry("run", config)).seconds)
        if length:
            ratio = sheet.median(f"{name}, mean commit ms") / sheet.median("new, mean commit ms")
            sheet.at_most(f"{name}, times as long as new", ratio, 2)
    _judge_memory(sheet)


def _fill(rig: Rig, key: Key, rows: int) -> None:
    """In key order and with no further index, since InnoDB takes random keys slowly."""
    sql(
        rig.source,
        f"SET sql_log_bin = 0, cte_max_recursion_depth = {rows}",
        "DROP DATABASE IF EXISTS busy",
        "CREATE DATABASE busy",
        f"CREATE TABLE busy.orders ({key.shape.definition})",
        f"INSERT INTO busy.orders WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})"
        f" SELECT {key.shape.values} FROM n ORDER BY 1",
    )


def _copy(rig: Rig, *, has_vectors: bool) -> Path:
    config = rig.config("copy", keyspace(rig.source, ["busy"]), {"lake": "./lake"}, lake_deletion_vectors=has_vectors)
    rig.measure(shardferry("run", config))
    return config


def _follow(rig: Rig, sheet: Sheet, name: str, config: Path, key: Key, rows: int, batches: int) -> list[dict]:
    """Returns each commit's seconds and bytes read."""
    usage = rig.measure([sys.executable, PROGRAMS / "lake_batches.py", config, batches, rows, key.value])
    sheet.record(f"{name}, peak MB", usage.peak_megabytes)
    expected = sql(rig.source, "SELECT COUNT(*), SUM(CRC32(CONCAT(id, items))) FROM busy.orders")
    require_equal(name, _checksum(config.parent / "lake/orders"), total(expected))
    return json.loads(usage.output)


def _checksum(folder: Path) -> Checksum:
    """Of the key, and the column that the updates change."""

    def as_bytes(values: pa.Array) -> list[bytes]:
        return (values.cast(pa.string()) if pa.types.is_integer(values.type) else values).cast(pa.binary()).to_pylist()

    batches = pa.RecordBatchReader.from_stream(DeltaTable(folder).scan(["id", "items"]))
    return total(
        (rows.num_rows, sum(zlib.crc32(id + items) for id, items in zip(*map(as_bytes, rows.columns))))
        for rows in batches
    )


def _size(config: Path) -> int:
    """Nothing is deleted within the retention, so its growth is what has been written."""
    return sum(path.stat().st_size for path in (config.parent / "lake").rglob("*") if path.is_file())


def _lengthen_log(folder: Path, length: int) -> None:
    """Add empty commits up to this length, and a Delta checkpoint with a tombstone for each, as a follower leaves."""
    log, first, now = folder / "_delta_log", DeltaTable(folder).version() + 1, int(time.time() * 1000)
    if length <= first:
        return
    paths = (f"_source_shard=-/{time.time_ns():016x}-{uuid.uuid4().hex[:16]}.parquet" for _ in range(length))
    removals = (json.dumps({"remove": {"path": path, "deletionTimestamp": now, "dataChange": False}}) for path in paths)
    (log / f"{first:020d}.json").write_text("\n".join(removals))
    DeltaTable(folder).create_checkpoint()
    for version in range(first + 1, length):
        (log / f"{version:020d}.json").write_text(json.dumps({"commitInfo": {"timestamp": now}}))
    # The empty commits change nothing, so the checkpoint is also that of the last one.
    (log / f"{first:020d}.checkpoint.parquet").rename(log / f"{length - 1:020d}.checkpoint.parquet")
    summary = json.loads((log / "_last_checkpoint").read_text())
    (log / "_last_checkpoint").write_text(json.dumps(summary | {"version": length - 1}))


def _judge_memory(sheet: Sheet) -> None:
    peaks = [max(values) for name, values in sheet.samples.items() if name.endswith("peak MB")]
    sheet.at_most("highest peak, MB", max(peaks), 600)
