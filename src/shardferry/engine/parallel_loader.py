"""Load several chunks of one table into a target at once, and commit them in order.

One connection keeps only one of a server's cores busy. Each chunk still commits with its own cursor, and only after
the chunk before it, so a crash leaves what it would have left had they gone one by one.
"""

import logging
import time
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
# A smaller chunk is not worth a connection, and several chunks of larger rows would take too much memory.
_FEWEST_BYTES = 512 << 10
_MAX_ROW_BYTES = 4 << 20
_SETBACK_SECONDS = 60.0


class _Load(NamedTuple):
    has_committed: Future[bool]
    progress: Checkpoint
    rows: RowBuffer


class Overlap:
    """When its block ends, nothing is in flight, and the lanes' progress is what has been committed."""

    def __init__(self, shift: ShardSession, route: Route) -> None:
        self._shift, self._route = shift, route
        self._pool = ThreadPoolExecutor(shift.workflow.parallelism, "load")
        self._chunks: deque[dict[StreamWriter, _Load]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._pool:
            self.settle(leaving=0)

    def width(self, settings: SpanConfig, rows: Mapping[StreamWriter, RowBuffer]) -> int:
        """How many chunks like this one may be in flight. 1 is for the ordinary way, which settles collisions."""
        size, count = sum(buffer.bytes for buffer in rows.values()), sum(buffer.rows for buffer in rows.values())
        is_sizable = bool(self._chunks) or size >= _FEWEST_BYTES
        limits = settings.max_rows_per_second, settings.max_replica_lag_seconds, settings.max_threads_running
        if not is_sizable or size > count * _MAX_ROW_BYTES or any(limit is not None for limit in limits):
            return 1
        wanted = min(self._shift.move.capacity.loads_per_stream, MAX_LOADERS)
        return min(self._loaders(lane, wanted) for lane in rows) if wanted > 1 else 1

    def reached(self, lane: StreamWriter) -> Checkpoint:
        """Where the lane will stand once all that is in flight has committed."""
        return self._chunks[-1][lane].progress if self._chunks else lane.progress[self._route.name]

    def start(self, rows: Mapping[StreamWriter, RowBuffer], progress: Mapping[StreamWriter, Checkpoint]) -> None:
        loads = {}
        for lane, buffer in rows.items():
            assert isinstance(lane.target, ParallelLoading)
            turn = partial(_has_committed, self._chunks[-1][lane].has_committed if self._chunks else None)
            write = Write(self._route.destination(lane.name), add=buffer)
            future = self._pool.submit(lane.target.commit_in_order, write, progress[lane], turn)
            loads[lane] = _Load(future, progress[lane], buffer)
        self._chunks.append(loads)

    def settle(self, *, leaving: int) -> bool:
        """Wait for all but the newest chunks. Returns False if a lane fell short, so that it must be read again."""
        shift, name, is_whole = self._shift, self._route.name, True
        while len(self._chunks) > leaving:
            for lane, load in self._chunks.popleft().items():
                if load.has_committed.result():
                    shift.record(lane, load.progress)
                    shift.report.count(name, lane.name, rows=load.rows.rows, bytes=load.rows.bytes)
                else:
                    lane.overlaps_from, is_whole = time.monotonic() + _SETBACK_SECONDS, False
            shift.report.save()
        return is_whole

    def _loaders(self, lane: StreamWriter, wanted: int) -> int:
        target, route = lane.target, self._route
        # In a re-copy or a merge, other rows may be in the way, and only the ordinary way can ask whose they are.
        is_plain = not lane.progress[route.name].is_recopy and len(route.spec.plan.sources_of(lane.name)) == 1
        if not (isinstance(target, ParallelLoading) and route.table.key and is_plain):
            return 1
        if time.monotonic() < lane.overlaps_from:
            return 1
        try:
            while target.loaders < wanted and self._shift.take_spare_connection():
                target.add_loader()
        except ServerError as error:
            _log.warning("%s. Going on with one connection.", str(error.at(shard=lane.name)).rstrip("."))
            lane.overlaps_from = time.monotonic() + _SETBACK_SECONDS
            return 1
        return max(1, min(wanted, target.loaders))


def _has_committed(earlier: Future[bool] | None) -> bool:
    return earlier is None or (earlier.exception() is None and earlier.result())
