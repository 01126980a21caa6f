"""The two passes of a copy, over the source's rows and over the target's. Each chunk commits with its cursor."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from shardferry.connectors.source import Chunk
from shardferry.connectors.target import Write
from shardferry.engine.apply import Commit, Committer
from shardferry.engine.moved_rows import keys_in, keys_to_refresh
from shardferry.engine.parallel_loader import ParallelLoader
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.engine.throttle import Throttler
from shardferry.errors import blaming
from shardferry.model.checkpoint import Checkpoint, Phase
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import rows_of, values_of
from shardferry.planning.routing import Route

FIRST_CHUNK_ROWS = 1000
_MAX_CHUNK_ROWS = 200_000
_MAX_GROWTH = 8
# The time to aim at for one read. It holds the table's metadata lock, for which a user's ALTER waits.
_READ_SECONDS = 2.0
# The least that a row counts for when sizing a page of the target's keys.
_MIN_ROW_BYTES = 200


@dataclass(frozen=True)
class _Read:
    """A chunk of the source, split among the streams that share it."""

    chunk: Chunk
    rows: dict[StreamWriter, RowBuffer]
    high_watermark: str | None
    seconds: float

    def checkpoint_after(self, old: Checkpoint, writer: StreamWriter) -> Checkpoint:
        chunk, rows = self.chunk, self.rows[writer]
        new = replace(old, cursor=chunk.cursor, high_watermark=self.high_watermark, scanned=old.scanned + chunk.scanned)
        new = replace(new, rows=old.rows + rows.rows, bytes=old.bytes + rows.bytes)
        return new.at_end_of_pass() if chunk.is_last else new


def next_chunk_rows(rows: int, seconds: float, limit: int) -> int:
    """The size of the next read, from the last one's size and duration, and up to a limit."""
    return max(1, min(rows * _MAX_GROWTH, int(rows * _READ_SECONDS / max(seconds, 1e-3)), limit))


def copy_chunks(
    session: ShardSession, throttler: Throttler, route: Route, writers: Sequence[StreamWriter], deadline: float
) -> None:
    """Read the source once for all these streams, which stand at the same cursor. May raise SchemaChanged.

    Returns at the table's end or the deadline, or when the streams must be grouped again. No read is then in flight.
    """
    spec, name, source, now = route.spec, route.name, session.source, session.runtime.clock.now
    start = writers[0].checkpoints[name]

    def read(cursor: str | None, limit: int) -> _Read:
        began = now()
        with blaming(name):
            chunk = source.read_chunk(route.selection, cursor, limit, spec.initial_filter.conditions, start.clock)
        session.check_keyless_size(route.table, chunk.rows.bytes)
        watermark, seconds = start.position and source.stamped_watermark(), now() - began
        buffers = route.split(chunk.rows, [writer.name for writer in writers])
        return _Read(chunk, {writer: buffers[writer.name] for writer in writers}, watermark, seconds)

    known = start if start.rows else session.listings.get(name)
    row_bytes = known.bytes / known.rows if known and known.rows else 1
    limit = min(FIRST_CHUNK_ROWS, throttler.row_limit(spec, writers, row_bytes))
    if not throttler.await_low_load(spec, writers):
        return
    uncommitted: dict[StreamWriter, Checkpoint] = {}
    with (
        session.runtime.move.connections.loading(len(writers)),
        ThreadPoolExecutor(1, "read-ahead") as reader,
        ParallelLoader(session, route) as loader,
    ):
        ahead = reader.submit(read, start.cursor, limit)
        while True:
            done = ahead.result()
            chunk = done.chunk
            if route.table.key and chunk.scanned > 2 * throttler.row_limit(spec, writers, row_bytes):
                return  # The span's limits were lowered after this chunk was read.
            # Measured on the rows that passed the filters, so that a run of matching rows cannot make a huge chunk.
            row_bytes = chunk.rows.bytes / chunk.rows.rows if chunk.rows.rows else row_bytes
            allowed = min(_MAX_CHUNK_ROWS, throttler.row_limit(spec, writers, row_bytes))
            limit = next_chunk_rows(limit, done.seconds, allowed)
            is_final = chunk.is_last or now() > deadline
            width = loader.width(throttler.settings(spec, writers), done.rows)
            if not loader.await_commits(leaving=width - 1) or not throttler.await_low_load(spec, writers):
                return
            if not is_final:
                ahead = reader.submit(read, chunk.cursor, limit)
            if not throttler.await_rate(route, done.rows):
                return
            if width > 1:
                loader.start(done.rows, {w: done.checkpoint_after(loader.last_checkpoint(w), w) for w in writers})
            else:
                uncommitted = _commit_chunk(session, route, done)
            if uncommitted or is_final or any(name not in writer.checkpoints for writer in writers):
                break
    # A row collided with one on the target that has since changed on the source. Read both again, together.
    for writer, checkpoint in uncommitted.items():
        keys = [rows.select(route.table.key) for rows in done.rows[writer]]
        session.record(writer, Committer(session).refresh(route, writer, keys, checkpoint))


def _commit_chunk(session: ShardSession, route: Route, read: _Read) -> dict[StreamWriter, Checkpoint]:
    """Returns the streams that must try again, with the checkpoints that they would have saved."""
    name, has_key = route.name, bool(route.table.key)
    commits: dict[StreamWriter, Commit] = {}
    for writer, rows in read.rows.items():
        old = writer.checkpoints[name]
        # A chunk replaces the keys that it read and never a range, which may hold rows that a catch-up brought.
        remove = rows if old.is_recopy and has_key else ()
        write = Write(route.destination(writer.name), remove, rows, remove_all=not has_key)
        commits[writer] = Commit([write], {name: read.checkpoint_after(old, writer)}, {name: route})
    committed, refused = Committer(session).commit(commits)
    for writer, error in refused:
        session.block(name, [writer], error)
    for writer in committed:
        session.record(writer, commits[writer].checkpoints[name])
    active = [writer for writer in commits if name in writer.checkpoints]
    for writer in active:
        session.report.count(name, writer.name, rows=read.rows[writer].rows, bytes=read.rows[writer].bytes)
    session.report.save()
    return {writer: commits[writer].checkpoints[name] for writer in active if writer not in committed}


def delete_stale_rows(
    session: ShardSession, throttler: Throttler, route: Route, writer: StreamWriter, deadline: float
) -> None:
    """Page through the target's keys, and re-read the rows that the pass over the source did not write.

    Those are the rows that the source no longer has for this stream. Under an initial filter, it can be any row.
    """
    spec, name, key = route.spec, route.name, route.table.key
    placing, now = route.select(route.placing), session.runtime.clock.now
    saved_at = now()
    while (old := writer.checkpoints[name]).phase == Phase.DELETING_STALE and throttler.await_low_load(spec, [writer]):
        limit = throttler.row_limit(spec, [writer], max(_MIN_ROW_BYTES, old.bytes / max(old.rows, 1)))
        keys, cursor = writer.target.keys_after(route.destination(writer.name), old.cursor, limit)
        with blaming(name), session.source.instant(route.table):
            found = RowBuffer().extend(session.source.read_matching(placing, route.table.key_columns, keys))
        if spec.initial_filter.conditions:
            keys = keys_to_refresh(session, throttler, route, writer, keys, found)
        else:
            present = keys_in(route.rows_for(writer.name, found), key)
            keys = rows_of(key, [row for row in values_of(keys, key) if row not in present])
        if not throttler.await_rate(route, {writer: RowBuffer()}, keys.num_rows):
            return
        new = replace(old, cursor=cursor) if cursor else old.at_end_of_pass()
        # Past a page with nothing to delete, the cursor may advance in memory only.
        if keys.num_rows or not cursor or now() - saved_at > session.runtime.tuning.idle_save_seconds:
            new, saved_at = Committer(session).refresh(route, writer, [keys], new), now()
        session.record(writer, new)
        session.report.save()
        if now() > deadline:
            return
