"""A cutover takes a shard's streams over from the workers: to drain them, or to start them from the present."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from shardferry.connectors.damage import damaged_tables
from shardferry.connectors.registry import open_source
from shardferry.connectors.source import HistoryLost, start_table, with_computed_columns
from shardferry.engine.apply import Commit, Committer
from shardferry.engine.limiter import BatchLimiter
from shardferry.engine.report import Report
from shardferry.engine.run import Engine, Reached
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.engine.throttle import Throttler
from shardferry.errors import LeaseError, TableError
from shardferry.formatting import shard_text
from shardferry.model.checkpoint import Checkpoint, Phase
from shardferry.model.flow import EVERYTHING, on_streams
from shardferry.planning.catalog import Catalog, TableSpec
from shardferry.planning.move import Move
from shardferry.state import ControlStore

_log = logging.getLogger(__name__)
# The write pause lasts about one catch-up, so the fence waits for a catch-up that takes no longer than this.
_CLOSE_ENOUGH_SECONDS = 1.0
_MAX_CATCH_UPS = 5
_REPLICA_POLL_SECONDS = 0.02


def cutover_engine(store: ControlStore, catalog: Catalog) -> Engine:
    """An engine whose tables stay as given, and whose streams run although the cutover has idled them for workers."""
    entries = {
        name: replace(entry, spec=entry.spec and replace(entry.spec, idle=frozenset()))
        for name, entry in catalog.entries.items()
    }
    fixed = replace(catalog, entries=entries)
    return Engine(Move(catalog.workflow, store, catalogs=lambda _: fixed))


class Drain:
    """The streams that leave one shard. Every connection is opened at once, so that none is opened in the pause."""

    def __init__(self, engine: Engine, shard: str) -> None:
        self._engine, runtime, workflow = engine, engine.runtime, engine.move.workflow
        with ExitStack() as stack:
            self._session = stack.enter_context(ShardSession(runtime, shard, EVERYTHING, Report(runtime, shard)))
            primary = replace(workflow.source.shard(shard), replica=None)
            self._primary = stack.enter_context(closing(open_source(primary, workflow)))
            self._primary.stamped_watermark()
            self._session.source.high_watermark()
            writers = [(spec, self._session.writers_of(spec)) for spec in engine.move.catalog().planned.values()]
            self._tables = [(spec, its) for spec, its in writers if its]
            self._flows = [(spec, writer) for spec, its in writers for writer in its]
            for error, _ in self._session.unreachable.values():
                raise error
            self._closing = stack.pop_all()

    def close(self) -> None:
        self._closing.close()

    def claim(self) -> bool:
        """Returns whether it has every table on every stream."""
        return all(writer.claim(names) == {*names} for writer, names in self._tables_by_writer())

    def approach(self) -> None:
        """Before the fence: catch up under the spans' limits, until a catch-up is short or no longer gets shorter."""
        lost = None
        for spec, writer in self._flows:
            self._require_copied(spec, writer)
            try:
                self._session.check_history(writer.checkpoints[spec.name])
            except HistoryLost as error:
                # Go on, so that the loss is stored for every table.
                lost = lost or error
        if lost:
            raise lost
        self._check_primary()
        before = float("inf")
        for _ in range(_MAX_CATCH_UPS):
            began = time.monotonic()
            self._reach_primary(Throttler(self._session))
            took = time.monotonic() - began
            if took < _CLOSE_ENOUGH_SECONDS or took > before:
                return
            before = took

    def drain(self) -> None:
        """Behind the fence. The application is waiting, so no span's limit applies, and no other shard is awaited."""
        runtime = self._engine.runtime
        own_limiter = BatchLimiter(1, runtime.tuning.batch_slot_seconds, runtime.clock)
        self._reach_primary(Throttler(self._session, read_spans=dict, limiter=own_limiter))

    def begin(self, require_ours: Callable[[], None]) -> None:
        """Have every table go on from the shard's present, so that no write of the other direction is echoed."""
        session, goal = self._session, self._primary.stamped_watermark()
        source, commits = session.source, {writer: Commit() for writer in session.writers.values()}
        for spec, writers in self._tables:
            name, take_start = spec.name, partial(start_table, source, spec.name, spec.plan.ancestry, streaming=True)
            while (start := take_start()) and not source.has_reached(start.position or "", goal):
                self._wait_for_replica()
            if start is None:
                raise TableError("it has been dropped", table=name)
            fresh = Checkpoint(Phase.LIVE, start.table, spec.fingerprint, spec.generation, start.clock)
            for writer in writers:
                # A forward stream stays the copy that it was, and so keeps its verification.
                old = fresh if session.workflow.is_reverse else writer.checkpoints.get(name)
                if old is None and name in damaged_tables(writer.target):
                    continue  # The next run copies it again.
                if old is None:
                    raise TableError(f"{shard_text(writer.name, 'target')} has lost its progress", table=name)
                table = with_computed_columns(source, start.table, spec.expressions)
                new = replace(old, table=table, position=start.position, high_watermark=goal)
                commits[writer].checkpoints[name] = new
        # A command that takes over after this check ends our claims, so a position taken too late is never saved.
        require_ours()
        Committer(session).commit(commits)
        for writer, commit in commits.items():
            for checkpoint in commit.checkpoints.values():
                session.record(writer, checkpoint, caught_up_at=time.time(), behind=False)

    def hand_back(self) -> None:
        """Leave the streams to the workers."""
        for writer, names in self._tables_by_writer():
            writer.release(names)
        self._session.report.save(now=True)

    def _check_primary(self) -> None:
        """Where rows are read on a replica, the primary can have been restored with no sign of it on the replica."""
        if self._session.workflow.source.shard(self._session.name).replica is None:
            return
        for watermark in filter(None, {writer.checkpoints[spec.name].high_watermark for spec, writer in self._flows}):
            try:
                self._primary.check_history(watermark)
            except HistoryLost:
                raise
            except TableError as error:
                _log.info("The replica has transactions of its own: %s", error.cause)
                return

    def _tables_by_writer(self) -> Iterator[tuple[StreamWriter, list[str]]]:
        for writer in self._session.writers.values():
            yield writer, [spec.name for spec, writers in self._tables if writer in writers]

    def _reach_primary(self, throttler: Throttler) -> None:
        """Apply every write that the primary has by now, though the rows may be read on a replica."""
        goal = self._primary.high_watermark()
        while True:
            self._engine.outcomes(until=Reached(goal, self._session, throttler))
            for spec, writer in self._flows:
                self._require_copied(spec, writer)
            positions = {writer.checkpoints[spec.name].position for spec, writer in self._flows}
            if all(self._session.source.has_reached(position or "", goal) for position in positions):
                return
            self._wait_for_replica()

    def _wait_for_replica(self) -> None:
        if self._engine.runtime.sleep(_REPLICA_POLL_SECONDS):
            raise LeaseError("the command has given up")

    def _require_copied(self, spec: TableSpec, writer: StreamWriter) -> None:
        if not writer.has_copied(spec):
            reason = self._session.report.outcome(spec.name, writer.name).reason
            reason = reason or "it is not a finished copy under this config"
            raise TableError(f"it is not ready{on_streams([writer.stream])}: {reason}", table=spec.name)
