"""The streams of one direction, in the command's own hands: to drain them, or to give them a new beginning."""

import logging
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from dataclasses import replace

from shardferry.connectors.damage import damaged_tables
from shardferry.connectors.registry import open_source
from shardferry.connectors.source import HistoryLost
from shardferry.engine.apply import Commit, Committer
from shardferry.engine.catch_up import CatchUp
from shardferry.engine.reporting import Report
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.engine.snapshot import is_live
from shardferry.engine.throttle import Throttler
from shardferry.errors import LeaseError, TableError
from shardferry.model.checkpoint import Checkpoint, Phase
from shardferry.planning.catalog import Catalog, TableSpec
from shardferry.planning.move import Move
from shardferry.planning.span_settings import TableSpans
from shardferry.planning.turns import Turns

_log = logging.getLogger(__name__)
# The pause is about one pass long, so the fence waits for a pass that is no longer than this.
_CLOSE_ENOUGH_SECONDS = 1.0
_MAX_APPROACHES = 5
_REPLICA_POLL_SECONDS = 0.02


class Driven(Move):
    """A Move whose tables stay as given, and whose streams run although the cutover has idled them for workers."""

    def __init__(self, move: Move, catalog: Catalog) -> None:
        super().__init__(catalog.workflow, move.store)
        entries = {
            name: replace(entry, spec=entry.spec and replace(entry.spec, idle=frozenset()))
            for name, entry in catalog.entries.items()
        }
        self._fixed = replace(catalog, entries=entries)

    def catalog(self, *, fresh: bool = True) -> Catalog:
        return self._fixed


class _Unbounded(Throttler):
    """While applications wait, no rate, back-off or turn is worth keeping them waiting for."""

    def __init__(self, shift: ShardSession) -> None:
        super().__init__(shift)
        self.turns = Turns(1)

    def spans(self, spec: TableSpec, lane: StreamWriter) -> TableSpans:
        return ()


class Drain:
    """The streams that leave one shard. Every connection is opened at once, so that none is in the pause."""

    def __init__(self, move: Driven, shard: str) -> None:
        self._move = move
        with ExitStack() as stack:
            self._shift = shift = stack.enter_context(ShardSession(move, shard, None, Report(move, shard), set()))
            primary = replace(move.workflow.source.shard(shard), replica=None)
            self._primary = stack.enter_context(closing(open_source(primary, move.workflow)))
            self._primary.stamped_watermark()
            shift.source.high_watermark()
            lanes = {name: (spec, shift.lanes(spec)) for name, spec in move.catalog().planned.items()}
            self._work = {name: pair for name, pair in lanes.items() if pair[1]}
            for error, _ in shift.unreachable.values():
                raise error
            self._closing = stack.pop_all()

    def close(self) -> None:
        self._closing.close()

    def claim(self) -> bool:
        """Returns whether it has every table on every stream."""
        return all(lane.claim(names) == {*names} for lane, names in self._by_lane())

    def approach(self) -> None:
        """Catch up under the spans' settings, until a pass is short or no longer gets shorter."""
        lost = None
        for name, (spec, lanes) in self._work.items():
            for lane in lanes:
                self._require_live(name, spec, lane)
                try:
                    self._shift.check_history(lane.progress[name])
                except HistoryLost as error:
                    # Go on, so that the loss is stored for every table.
                    lost = lost or error
        if lost:
            raise lost
        self._check_primary()
        before = float("inf")
        for _ in range(_MAX_APPROACHES):
            began = time.monotonic()
            self._reach(Throttler(self._shift))
            took = time.monotonic() - began
            if took < _CLOSE_ENOUGH_SECONDS or took > before:
                return
            before = took

    def drain(self) -> None:
        self._reach(_Unbounded(self._shift))

    def begin(self, require_ours: Callable[[], None], *, is_way_back: bool) -> None:
        """Have every table go on from the shard's present, so that no write of the other direction is echoed."""
        source, goal = self._shift.source, self._primary.stamped_watermark()
        commits = {lane: Commit() for lane in self._shift.open_lanes}
        for name, (spec, lanes) in self._work.items():
            while (start := source.start(name, streaming=True)) and not source.has_reached(start.position or "", goal):
                self._wait_for_replica()
            if start is None:
                raise TableError("it has been dropped", table=name)
            fresh = Checkpoint(Phase.LIVE, start.table, spec.fingerprint, spec.generation, start.clock)
            for lane in lanes:
                # A forward stream stays the copy that it was, and so keeps its verification.
                old = fresh if is_way_back else lane.progress.get(name)
                if old is None and name in damaged_tables(lane.target):
                    continue  # The next run copies it again.
                if old is None:
                    raise TableError(f"target shard {lane.name} has lost its progress", table=name)
                commits[lane].progress[name] = replace(
                    old, table=start.table, position=start.position, high_watermark=goal
                )
        # Whoever takes over after this ends our claims, so a position taken too late is never saved.
        require_ours()
        Committer(self._shift).commit(commits)
        for lane, commit in commits.items():
            for progress in commit.progress.values():
                self._shift.record(lane, progress, caught_up_at=time.time(), behind=False)

    def hand_back(self) -> None:
        """Leave the streams to the workers."""
        for lane, names in self._by_lane():
            lane.release(names)
        self._shift.report.save(now=True)

    def _check_primary(self) -> None:
        """Where rows are read on a replica, the primary can have been restored with no sign of it there."""
        if self._move.workflow.source.shard(self._shift.name).replica is None:
            return
        watermarks = {lane.progress[name].high_watermark for name, (_, lanes) in self._work.items() for lane in lanes}
        for high_watermark in filter(None, watermarks):
            try:
                self._primary.check_history(high_watermark)
            except HistoryLost:
                raise
            except TableError as error:
                _log.info("The replica has transactions of its own: %s", error.cause)
                return

    def _by_lane(self) -> list[tuple[StreamWriter, Collection[str]]]:
        return [
            (lane, [name for name, (_, lanes) in self._work.items() if lane in lanes])
            for lane in self._shift.open_lanes
        ]

    def _reach(self, throttler: Throttler) -> None:
        """Apply every write that the primary has by now, though the rows may be read on a replica."""
        shift, goal = self._shift, self._primary.high_watermark()
        while True:
            CatchUp(shift, throttler, self._work).run(goal)
            for name, (spec, lanes) in self._work.items():
                for lane in lanes:
                    self._require_live(name, spec, lane)
            positions = {lane.progress[name].position for name, (_, lanes) in self._work.items() for lane in lanes}
            if all(shift.source.has_reached(position or "", goal) for position in positions):
                return
            self._wait_for_replica()

    def _wait_for_replica(self) -> None:
        if self._move.stop.wait(_REPLICA_POLL_SECONDS):
            raise LeaseError("the command has given up")

    def _require_live(self, name: str, spec: TableSpec, lane: StreamWriter) -> None:
        if not is_live(lane.progress.get(name), spec):
            report = self._shift.report
            reasons = [o.reason for o in report.outcomes() if (o.table, o.stream) == (name, lane.stream) and o.reason]
            reason = reasons[0] if reasons else "it is not a finished copy under this config"
            raise TableError(f"stream {lane.stream.key} cannot go on: {reason}", table=name)
