"""Commit a backlog of bulk inserts in the background, while its next batch is read.

Such batches share no key. So a target that can load several at once does, and commits them in order, as in a copy.
"""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Self

from shardferry.connectors.target import ParallelLoading
from shardferry.engine.apply import Committer
from shardferry.engine.batch_reader import Batch
from shardferry.engine.parallel_loader import has_committed, load_serially, may_collide, open_loaders
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.errors import TableError

# The streams that committed a batch, and those on which a table was refused.
Results = tuple[Collection[StreamWriter], Sequence[tuple[StreamWriter, TableError]]]


class BatchPipeline:
    """The batches that are in flight. When its block ends, each has committed or rolled back, and been recorded."""

    def __init__(self, session: ShardSession, committer: Committer, record: Callable[[Batch, Results], None]) -> None:
        self._session, self._committer, self._record = session, committer, record
        self._pool = ThreadPoolExecutor(session.workflow.parallelism, "load")
        self._in_flight: deque[tuple[Batch, Callable[[], Results]]] = deque()
        self._last_loads: dict[StreamWriter, Future[bool]] = {}
        self._width = 0
        # Once a stream has not committed a batch, no later one can be used.
        self.has_failed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._pool:
            self._await_commits(leaving=0)

    def start(self, batch: Batch) -> None:
        """Wait for room, and begin to commit the batch unless an earlier one has failed."""
        if not self._may_load_in_parallel(batch):
            self._width = 1
        elif not self._width:
            self._width = min(open_loaders(self._session, writer) for writer in {writer for _, writer in batch.flows})
        self._await_commits(leaving=self._width - 1)
        if self.has_failed:
            return
        if self._width > 1:
            self._in_flight.append((batch, partial(self._results_of, self._load(batch))))
        else:
            self._in_flight.append((batch, self._pool.submit(self._committer.commit, batch.commits).result))

    def _may_load_in_parallel(self, batch: Batch) -> bool:
        """A loader writes plain rows, and reverse replication must keep the columns that stayed behind."""
        changed = ((part, writer) for part, writer in batch.flows if part.rows)
        return not self._session.workflow.is_reverse and not any(may_collide(p.route, w) for p, w in changed)

    def _load(self, batch: Batch) -> dict[StreamWriter, Future[bool]]:
        for writer, commit in batch.commits.items():
            assert isinstance(writer.target, ParallelLoading)
            await_previous = partial(has_committed, self._last_loads.get(writer))
            load = partial(writer.target.commit_in_order, commit.writes, commit.checkpoints, await_previous)
            self._last_loads[writer] = self._pool.submit(load)
        return {writer: self._last_loads[writer] for writer in batch.commits}

    def _results_of(self, loads: dict[StreamWriter, Future[bool]]) -> Results:
        committed = [writer for writer, load in loads.items() if load.result()]
        for writer in loads.keys() - committed:
            load_serially(self._session, writer)
        return committed, ()

    def _await_commits(self, *, leaving: int) -> None:
        while len(self._in_flight) > leaving:
            batch, await_results = self._in_flight.popleft()
            results = await_results()
            self.has_failed |= len(results[0]) < len(batch.commits)
            self._record(batch, results)
            batch.drop_rows()
