"""Catch up a follower's large keyless tables in a session of their own, so that they hold up no other table."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from shardferry.engine.pacing import rest_seconds
from shardferry.engine.report import Outcome, merged
from shardferry.engine.runtime import Runtime
from shardferry.engine.session import ShardSession
from shardferry.engine.streaming import catch_up_shard
from shardferry.engine.workers import ShardWorker
from shardferry.errors import TransientError
from shardferry.model.flow import Scope

_log = logging.getLogger(__name__)


class PacedTables:
    """The paced tables of one source shard. Their thread starts with the first, and the block's end stops the run."""

    def __init__(self, runtime: Runtime, source: str) -> None:
        self._runtime, self._source, self._tables = runtime, source, frozenset[str]()
        self._pool = ThreadPoolExecutor(1, "paced")
        self._following: Future[list[Outcome]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runtime.stop.set()
        self._pool.shutdown()

    def update(self, tables: frozenset[str]) -> None:
        self._tables = tables
        if tables and self._following is None:
            self._following = self._pool.submit(self._follow)
            # If it fails, the follower must not go on without these tables.
            self._following.add_done_callback(lambda _: self._runtime.stop.set())

    def merged_with(self, streamed: list[Outcome]) -> list[Outcome]:
        """After the block: all the shard's outcomes. A table's action is that of the session which had it last."""
        ours = self._following.result() if self._following else []
        # A catch-up that the run's end has cut short says nothing of its table.
        last = [outcome for outcome in ours if outcome.table in self._tables and not outcome.has_work_left]
        return merged([outcome for outcome in ours if outcome not in last], streamed, last)

    def _follow(self) -> list[Outcome]:
        runtime, tuning = self._runtime, self._runtime.tuning
        outcomes: list[Outcome] = []
        while not runtime.stop.is_set():
            began, tables = runtime.clock.now(), self._tables
            try:
                if tables:
                    outcomes = merged(outcomes, ShardWorker(runtime, self._source, Scope(tables), _catch_up).run())
            except TransientError as error:
                _log.warning("%s", error)
            runtime.sleep(max(tuning.paced_seconds, rest_seconds(runtime.clock.now() - began, tuning)))
        return outcomes


def _catch_up(session: ShardSession) -> None:
    catch_up_shard(session, session.source.high_watermark(), carry_counters=False)
