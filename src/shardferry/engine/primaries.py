"""Connections to the source shards' primaries, which all the sessions of one run share for short look-ups."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from shardferry.connectors.registry import open_source
from shardferry.connectors.source import Source
from shardferry.errors import ShardferryError
from shardferry.model.workflow import Workflow
from shardferry.planning.connection_budget import ConnectionBudget


def open_shard(workflow: Workflow, name: str, *, on_primary: bool = False) -> Source:
    shard = workflow.source.shard(name)
    try:
        return open_source(replace(shard, replica=None) if on_primary else shard, workflow)
    except ShardferryError as error:
        raise error.at(shard=name) from error.__cause__


class SharedPrimaries:
    """At most one connection to each, opened on first use and only from the budget's spare connections."""

    def __init__(self, budget: ConnectionBudget) -> None:
        self._budget, self._sessions = budget, 0
        self._lock = threading.Lock()
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._open: dict[str, Source] = {}

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """For the length of a session. The connections are closed when the last session ends."""
        with self._lock:
            self._sessions += 1
        try:
            yield
        finally:
            with self._lock:
                self._sessions -= 1
                for name in [*self._open] if not self._sessions else ():
                    self._close(name)

    @contextmanager
    def lent(self, workflow: Workflow, name: str, *, leaving: int) -> Iterator[Source | None]:
        """None if opening it would leave no more than `leaving` connections."""
        with self._lock:
            turn = self._turns[name]
        with turn:
            if name not in self._open and self._budget.take_spare(leaving=leaving):
                try:
                    self._open[name] = open_shard(workflow, name, on_primary=True)
                except BaseException:
                    self._budget.release(1)
                    raise
            try:
                yield self._open.get(name)
            except BaseException:
                if name in self._open:
                    self._close(name)  # It may be broken, or in the middle of a result.
                raise

    def _close(self, name: str) -> None:
        self._budget.release(1)
        self._open.pop(name).close()
