"""What the workers of one workflow share in a process: `max_connections`, and `parallelism`."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from shardferry.errors import ConfigError
from shardferry.model.workflow import Workflow
from shardferry.planning.turns import Turns

_log = logging.getLogger(__name__)
_WARN_SECONDS = 60.0
# One to read rows, one for its log, and one for a question from another thread.
_PER_SOURCE = 3
# A writer and its lease.
_PER_TARGET = 2
_LARGE_MERGE_BYTES = 4 << 20


def most_workers(workflow: Workflow) -> int:
    """How many source shards or large tables one process takes at once."""
    # Work on a lake counts twice: it keeps two cores busy, and its chunks are four times the size.
    return max(1, workflow.parallelism // workflow.target.capabilities.worker_cost)


def shift_connections(workflow: Workflow, targets: int) -> int:
    """The most that the streams from one source shard to so many targets keep open, whatever their tables."""
    # A source that holds its log for us is told how far over a connection of its own.
    sources = _PER_SOURCE + workflow.source.capabilities.retains_log
    return sources + workflow.target.capabilities.connections_per_stream * targets


class Capacity:
    """A worker takes all the connections that it can need before it opens any, so no two wait for each other."""

    def __init__(self, workflow: Workflow) -> None:
        self._workflow, self._free = workflow, workflow.max_connections
        self._changed = threading.Condition()
        self._queue: deque[object] = deque()
        self._loading = 0
        self._kept = self._followed = 0
        self._large_merges = threading.Semaphore(max(1, most_workers(workflow) // 2))
        # A follower has every source shard in hand, and all of them can have a backlog.
        self.large_batches = Turns(most_workers(workflow))

    def keep_for_followers(self, connections: int) -> None:
        """Other work leaves so many alone, or a long copy could take those of a follower that is reconnecting."""
        with self._changed:
            self._kept = connections
            self._changed.notify_all()

    @property
    def _open_to_all(self) -> int:
        return self._free - max(0, self._kept - self._followed)

    def require(self, connections: int, work: str) -> None:
        if connections > self._workflow.max_connections:
            raise ConfigError(
                f"{work} takes {connections} connections, and max_connections is {self._workflow.max_connections}",
                remedy=f"Raise max_connections to {connections} or more.",
                workflow=self._workflow.name,
            )

    @contextmanager
    def holding(self, connections: int, work: str, *, follows: bool = False) -> Iterator[None]:
        """Waits for them. Workers are served in the order in which they came, after followers with a kept place."""
        self.require(connections, work)
        ticket, began = object(), time.monotonic()

        def may_begin() -> bool:
            if follows and self._kept:
                return self._free >= connections
            return self._queue[0] is ticket and self._open_to_all >= connections

        with self._changed:
            self._queue.append(ticket)
            try:
                while not self._changed.wait_for(may_begin, _WARN_SECONDS):
                    _log.warning("%s has waited %.0f s under max_connections", work, time.monotonic() - began)
                self._free -= connections
                self._followed += connections * follows
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._followed -= connections * follows
                self.give_back(connections)

    def take_spare(self, connections: int, *, leaving: int) -> bool:
        """For work that can do without them. The caller gives them back."""
        with self._changed:
            if self._queue or self._open_to_all < connections + leaving:
                return False
            self._free -= connections
            return True

    def give_back(self, connections: int) -> None:
        with self._changed:
            self._free += connections
            self._changed.notify_all()

    @contextmanager
    def loading(self, streams: int) -> Iterator[None]:
        """Counts streams that are taking a table's rows."""
        with self._changed:
            self._loading += streams
        try:
            yield
        finally:
            with self._changed:
                self._loading -= streams

    def merging(self, row_bytes: int) -> AbstractContextManager[object]:
        """Large batches of changes take turns at a lake: each is held several times over, beside whole files."""
        is_large = self._workflow.target.capabilities.worker_cost > 1 and row_bytes >= _LARGE_MERGE_BYTES
        return self._large_merges if is_large else nullcontext()

    @property
    def loads_per_stream(self) -> int:
        return max(1, self._workflow.parallelism // max(1, self._loading))
