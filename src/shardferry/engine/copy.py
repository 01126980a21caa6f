"""One pass over a table, in chunks that each commit with their cursor."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from shardferry.connectors.source import Chunk, Selection
from shardferry.connectors.target import Write
from shardferry.engine.apply import Commit, Committer, refresh
from shardferry.engine.parallel_loader import Overlap
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.engine.throttle import Throttler
from shardferry.errors import blaming
from shardferry.model.checkpoint import Checkpoint, Phase
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import rows_of, values_of
from shardferry.planning.routing import Route

_FIRST_CHUNK_ROWS = 1000
_MAX_CHUNK_ROWS = 200_000
_GROWTH = 8
# A read holds the table's metadata lock, and a user's ALTER waits for it.
_READ_SECONDS = 2.0
_SWEEP_ROW_BYTES = 200


@dataclass(frozen=True)
class _Read:
    chunk: Chunk
    rows: dict[StreamWriter, RowBuffer]
    high_watermark: str | None
    seconds: float


def copy_rows(
    shift: ShardSession, throttler: Throttler, route: Route, lanes: Sequence[StreamWriter], deadline: float
) -> None:
    """Read the source once for all these lanes, which stand at the same cursor. May raise LayoutChanged.

    Returns at the table's end or the deadline, or when the lanes must be grouped again. No read is then in flight.
    """
    spec, name = route.spec, route.name
    start = lanes[0].progress[name]

    def read(cursor: str | None, limit: int) -> _Read:
        began = time.monotonic()
        with blaming(name):
            chunk = shift.source.read_chunk(route.selection, cursor, limit, spec.initial_filter.conditions, start.clock)
        shift.check_keyless_size(route.table, chunk.rows.bytes)
        high_watermark, seconds = start.position and shift.source.stamped_watermark(), time.monotonic() - began
        buffers = route.split(chunk.rows, [lane.name for lane in lanes])
        return _Read(chunk, {lane: buffers[lane.name] for lane in lanes}, high_watermark, seconds)

    listing = shift.listings.get(name)
    row_bytes = (
        start.bytes / start.rows if start.rows else listing.bytes / listing.rows if listing and listing.rows else 1
    )
    limit = min(_FIRST_CHUNK_ROWS, throttler.row_limit(spec, lanes, row_bytes))
    if not throttler.await_calm(spec, lanes):
        return
    unsettled: dict[StreamWriter, Checkpoint] = {}
    with (
        shift.move.capacity.loading(len(lanes)),
        ThreadPoolExecutor(1, "read-ahead") as reader,
        Overlap(shift, route) as overlap,
    ):
        ahead = reader.submit(read, start.cursor, limit)
        while True:
            done = ahead.result()
            chunk = done.chunk
            if route.table.key and chunk.scanned > 2 * throttler.row_limit(spec, lanes, row_bytes):
                return  # It was read before the settings were tightened.
            # Sized by the rows that passed the filters, so that a run of matches cannot make a huge chunk.
            row_bytes = chunk.rows.bytes / chunk.rows.rows if chunk.rows.rows else row_bytes
            by_time = int(limit * _READ_SECONDS / max(done.seconds, 1e-3))
            limit = max(1, min(limit * _GROWTH, by_time, _MAX_CHUNK_ROWS, throttler.row_limit(spec, lanes, row_bytes)))
            is_final = chunk.is_last or time.monotonic() > deadline
            width = overlap.width(throttler.settings(spec, lanes), done.rows)
            if not overlap.settle(leaving=width - 1) or not throttler.await_calm(spec, lanes):
                return
            if not is_final:
                ahead = reader.submit(read, chunk.cursor, limit)
            if not throttler.await_budget(route, done.rows):
                return
            if width > 1:
                overlap.start(done.rows, {lane: _after(overlap.reached(lane), done, lane) for lane in lanes})
            else:
                unsettled = _commit(shift, route, done)
            if unsettled or is_final or any(name not in lane.progress for lane in lanes):
                break
    # A row collided with one that has changed since. Read the chunk's keys again, together with that one.
    for lane, progress in unsettled.items():
        refresh(shift, route, lane, [rows.select(route.table.key) for rows in done.rows[lane]], progress)


def _after(old: Checkpoint, read: _Read, lane: StreamWriter) -> Checkpoint:
    chunk, rows = read.chunk, read.rows[lane]
    new = replace(old, cursor=chunk.cursor, high_watermark=read.high_watermark, scanned=old.scanned + chunk.scanned)
    new = replace(new, rows=old.rows + rows.rows, bytes=old.bytes + rows.bytes)
    if chunk.is_last:
        return replace(
            new, cursor=None, phase=Phase.DELETING_STALE if old.is_recopy and old.table.key else _after_rows(old)
        )
    return new


def _commit(shift: ShardSession, route: Route, read: _Read) -> dict[StreamWriter, Checkpoint]:
    """Returns the lanes that must try again, with the progress that they would have made."""
    name, has_key = route.name, bool(route.table.key)
    commits = {}
    for lane, rows in read.rows.items():
        old = lane.progress[name]
        # A chunk replaces the keys that it read and never a range, which may hold rows that a catch-up brought.
        remove = rows if old.is_recopy and has_key else ()
        write = Write(route.destination(lane.name), remove, rows, remove_all=not has_key)
        commits[lane] = Commit([write], {name: _after(old, read, lane)}, {name: route})
    committed, refused = Committer(shift).commit(commits)
    for lane, error in refused:
        shift.block(name, [lane], error)
    for lane in committed:
        shift.record(lane, commits[lane].progress[name])
    going = [lane for lane in commits if name in lane.progress]
    for lane in going:
        shift.report.count(name, lane.name, rows=read.rows[lane].rows, bytes=read.rows[lane].bytes)
    shift.report.save()
    return {lane: commits[lane].progress[name] for lane in going if lane not in committed}


def sweep_rows(shift: ShardSession, throttler: Throttler, route: Route, lane: StreamWriter, deadline: float) -> None:
    """Page through the target's rows, and mend those that the pass over the source did not write.

    Those are the ones that the source no longer has for this lane; and, under an initial filter, any.
    """
    spec, name, key = route.spec, route.name, route.table.key
    placing = Selection(route.table, route.placing, route.selection.row_filter)
    while (old := lane.progress[name]).phase == Phase.DELETING_STALE and throttler.await_calm(spec, [lane]):
        limit = throttler.row_limit(spec, [lane], max(_SWEEP_ROW_BYTES, old.bytes / max(old.rows, 1)))
        keys, cursor = lane.target.keys_after(route.destination(lane.name), old.cursor, limit)
        if not spec.initial_filter.conditions:
            with blaming(name), shift.source.instant(route.table):
                found = RowBuffer().extend(shift.source.read_matching(placing, route.table.key_columns, keys))
            present = {row for rows in route.split(found, [lane.name])[lane.name] for row in values_of(rows, key)}
            keys = rows_of(key, [row for row in values_of(keys, key) if row not in present])
        if not throttler.await_budget(route, {lane: RowBuffer()}, keys.num_rows):
            return
        refresh(
            shift, route, lane, [keys], replace(old, cursor=cursor, phase=old.phase if cursor else _after_rows(old))
        )
        shift.report.save()
        if time.monotonic() > deadline:
            return


def _after_rows(progress: Checkpoint) -> Phase:
    return Phase.LIVE if progress.position is None else Phase.CATCHING_UP
