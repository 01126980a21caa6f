"""What the workers of one workflow share in a process: `max_connections` and `parallelism`."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from shardferry.errors import ConfigError, ServerError
from shardferry.model.flow import EVERYTHING, Scope
from shardferry.model.workflow import Keyspace, Shard, Workflow
from shardferry.planning.catalog import Catalog

_log = logging.getLogger(__name__)
_Answer = TypeVar("_Answer")
MAX_PARALLEL_SHARDS = 8
_WARN_SECONDS = 60.0
# One to read rows, one for the log, and one for a query from another thread.
_PER_SOURCE = 3


def max_workers(workflow: Workflow) -> int:
    """How many source shards or large tables one process works on at once."""
    return max(1, workflow.parallelism // workflow.target.capabilities.worker_cost)


def session_connections(workflow: Workflow, targets: int) -> int:
    """The most that the streams from one source shard to so many targets keep open, whatever their tables."""
    # A source that retains its log for us is told how much to keep over one more connection.
    source = _PER_SOURCE + 1 if workflow.source.capabilities.retains_log else _PER_SOURCE
    return source + targets * workflow.target.capabilities.connections_per_stream


def connections_by_source(catalog: Catalog, scope: Scope = EVERYTHING) -> dict[str, int]:
    """The most that a session on each source shard opens. A follower has one on a shard without streams too."""
    targets = Counter(stream.source for stream in (catalog.streams if scope.streams is None else scope.streams))
    workflow = catalog.workflow
    return {shard.name: session_connections(workflow, targets[shard.name]) for shard in workflow.giving.shards}


def can_follow_all(catalog: Catalog) -> bool:
    """Whether every source shard can keep its connections, with enough left to copy a new table."""
    needed = connections_by_source(catalog).values()
    return sum(needed) + max(needed) <= catalog.workflow.max_connections


class ConnectionBudget:
    """A count of free connections. A worker reserves all that it can need before it opens any, so none deadlock."""

    def __init__(self, workflow: Workflow) -> None:
        self._workflow, self._free = workflow, workflow.max_connections
        self._changed = threading.Condition()
        self._queue: deque[object] = deque()
        self._loading_streams = 0
        self._reserved_for_followers = self._held_by_followers = 0

    def reserve_for_followers(self, connections: int) -> None:
        """Set connections aside, or a long copy could take those of a follower that is reconnecting."""
        with self._changed:
            self._reserved_for_followers = connections
            self._changed.notify_all()

    @property
    def _unreserved(self) -> int:
        return self._free - max(0, self._reserved_for_followers - self._held_by_followers)

    def require(self, connections: int, work: str) -> None:
        """Refuse work that could never get its connections. `work` names it in messages."""
        if connections > self._workflow.max_connections:
            raise ConfigError(
                f"{work} takes {connections} connections, and max_connections is {self._workflow.max_connections}",
                remedy=f"Raise max_connections to {connections} or more.",
                workflow=self._workflow.name,
            )

    @contextmanager
    def holding(self, connections: int, work: str, *, follows: bool = False) -> Iterator[None]:
        """Waits until they are free. Followers with a reservation go first, and other workers in order of arrival."""
        self.require(connections, work)
        ticket, began, as_follower = object(), time.monotonic(), connections if follows else 0

        def may_begin() -> bool:
            if follows and self._reserved_for_followers:
                return self._free >= connections
            return self._queue[0] is ticket and self._unreserved >= connections

        with self._changed:
            self._queue.append(ticket)
            try:
                while not self._changed.wait_for(may_begin, _WARN_SECONDS):
                    _log.warning("%s has waited %.0f s under max_connections", work, time.monotonic() - began)
                self._free -= connections
                self._held_by_followers += as_follower
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._held_by_followers -= as_follower
                self.release(connections)

    def ask_shards(
        self, keyspace: Keyspace, question: Callable[[Shard], _Answer], work: str
    ) -> tuple[dict[str, _Answer], list[ServerError]]:
        """Ask the shards in parallel, each on one connection. Returns the answers, and the errors of the others."""

        def ask(shard: Shard) -> _Answer:
            with self.holding(1, work):
                return question(shard)

        answers, errors = {}, []
        with ThreadPoolExecutor(MAX_PARALLEL_SHARDS) as pool:
            for name, future in [(shard.name, pool.submit(ask, shard)) for shard in keyspace.shards]:
                try:
                    answers[name] = future.result()
                except ServerError as error:
                    errors.append(error.at(workflow=self._workflow.name, shard=name))
        return answers, errors

    def take_spare(self, *, leaving: int) -> bool:
        """One connection for work that can do without it, if nobody is waiting. The caller releases it."""
        with self._changed:
            if self._queue or self._unreserved <= leaving:
                return False
            self._free -= 1
            return True

    def release(self, connections: int) -> None:
        with self._changed:
            self._free += connections
            self._changed.notify_all()

    @contextmanager
    def loading(self, streams: int) -> Iterator[None]:
        """Counts the streams that are copying a table, which share `parallelism` among their loaders."""
        with self._changed:
            self._loading_streams += streams
        try:
            yield
        finally:
            with self._changed:
                self._loading_streams -= streams

    @property
    def loads_per_stream(self) -> int:
        return max(1, self._workflow.parallelism // max(1, self._loading_streams))
