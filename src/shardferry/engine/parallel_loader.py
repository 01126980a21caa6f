"""Load several chunks of one table into a target at once, and commit them in order.

One connection keeps only one of a server's cores busy. Each chunk still commits with its own cursor, and only after
the chunk before it, so a crash leaves what it would have left had they gone one by one.
"""

import logging
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, Self

from shardferry.connectors.target import MAX_LOADERS, ParallelLoading, Write
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.errors import ServerError
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.row_buffer import RowBuffer
from shardferry.planning.routing import Route
from shardferry.spans import SpanConfig

_log = logging.getLogger(__name__)
# Several chunks of larger rows would take too much memory.
_MAX_ROW_BYTES = 4 << 20
# For how long a stream loads one chunk at a time, after a parallel load has failed.
_SERIAL_SECONDS = 60.0


class _Load(NamedTuple):
    """One chunk on its way into one target."""

    has_committed: Future[bool]
    checkpoint: Checkpoint
    rows: RowBuffer


class ParallelLoader:
    """The chunks of one table that are in flight. When its block ends, each has committed or rolled back."""

    def __init__(self, session: ShardSession, route: Route) -> None:
        self._session, self._route, self._runtime = session, route, session.runtime
        self._pool = ThreadPoolExecutor(session.workflow.parallelism, "load")
        self._chunks: deque[dict[StreamWriter, _Load]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._pool:
            self.await_commits(leaving=0)

    def width(self, settings: SpanConfig, rows: Mapping[StreamWriter, RowBuffer]) -> int:
        """How many chunks like this one may be in flight. With 1 the caller commits it, and can resolve collisions."""
        size, count = sum(buffer.bytes for buffer in rows.values()), sum(buffer.rows for buffer in rows.values())
        is_worthwhile = bool(self._chunks) or size >= self._runtime.tuning.parallel_chunk_bytes
        if not is_worthwhile or size > count * _MAX_ROW_BYTES or not is_unthrottled(settings):
            return 1
        if any(writer.checkpoints[self._route.name].is_recopy or may_collide(self._route, writer) for writer in rows):
            return 1
        return min(open_loaders(self._session, writer) for writer in rows)

    def last_checkpoint(self, writer: StreamWriter) -> Checkpoint:
        """Where the stream will stand once all that is in flight has committed."""
        return self._chunks[-1][writer].checkpoint if self._chunks else writer.checkpoints[self._route.name]

    def start(self, rows: Mapping[StreamWriter, RowBuffer], checkpoints: Mapping[StreamWriter, Checkpoint]) -> None:
        loads = {}
        for writer, buffer in rows.items():
            assert isinstance(writer.target, ParallelLoading)
            await_previous = partial(has_committed, self._chunks[-1][writer].has_committed if self._chunks else None)
            write = Write(self._route.destination(writer.name), add=buffer)
            saved = {self._route.name: checkpoints[writer]}
            future = self._pool.submit(writer.target.commit_in_order, [write], saved, await_previous)
            loads[writer] = _Load(future, checkpoints[writer], buffer)
        self._chunks.append(loads)

    def await_commits(self, *, leaving: int) -> bool:
        """Wait for all but the newest chunks. Returns False if one was rolled back, and must be read again."""
        report, all_committed = self._session.report, True
        while len(self._chunks) > leaving:
            for writer, load in self._chunks.popleft().items():
                if load.has_committed.result():
                    self._session.record(writer, load.checkpoint)
                    report.count(self._route.name, writer.name, rows=load.rows.rows, bytes=load.rows.bytes)
                else:
                    load_serially(self._session, writer)
                    all_committed = False
            report.save()
        return all_committed


def may_collide(route: Route, writer: StreamWriter) -> bool:
    """In a merge rows can collide, and only a serial commit can ask the sources about them."""
    return not route.table.key or len(route.spec.plan.sources_of(writer.name)) > 1


def is_unthrottled(settings: SpanConfig) -> bool:
    limits = settings.max_rows_per_second, settings.max_replica_lag_seconds, settings.max_threads_running
    return all(limit is None for limit in limits)


def open_loaders(session: ShardSession, writer: StreamWriter) -> int:
    """Open this stream's share of loader connections to its target. Returns how many loads it can take at once."""
    target, runtime = writer.target, session.runtime
    wanted = min(runtime.move.connections.loads_per_stream, MAX_LOADERS)
    if wanted == 1 or not isinstance(target, ParallelLoading) or runtime.clock.now() < writer.serial_until:
        return 1
    try:
        while target.loaders < wanted and session.take_spare_connection():
            target.add_loader()
    except ServerError as error:
        _log.warning("%s. Going on with one connection.", str(error.at(shard=writer.name)).rstrip("."))
        load_serially(session, writer)
        return 1
    return max(1, min(wanted, target.loaders))


def load_serially(session: ShardSession, writer: StreamWriter) -> None:
    """For a while, after a parallel load has failed."""
    writer.serial_until = session.runtime.clock.now() + _SERIAL_SECONDS


def has_committed(earlier: Future[bool] | None) -> bool:
    return earlier is None or (earlier.exception() is None and earlier.result())
