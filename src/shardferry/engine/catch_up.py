"""Bring claimed tables to the source's present: learn which keys changed, read those rows again, and commit."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache

from shardferry.connectors.source import Changes, GapError, Request, TableChanges
from shardferry.connectors.target import Write
from shardferry.engine.apply import Commit, Committer
from shardferry.engine.cascades import suspect_keys
from shardferry.engine.schema_changes import begin_copy, follow_ddl
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.engine.throttle import Throttler
from shardferry.errors import TableError, TableLocked, TransientError, blaming
from shardferry.model.checkpoint import Checkpoint, Phase
from shardferry.model.row_buffer import RowBuffer, Spool
from shardferry.model.schema import Table
from shardferry.planning.catalog import TableSpec
from shardferry.planning.routing import Route

# With more changes arriving than a batch holds, the present is never reached. So aim at a fixed goal, and allow
# a few batches beyond it for one that ends on a consistent instant.
_BATCHES_PAST_GOAL = 3
_MAX_SETBACKS = 20
_ASSUMED_ROW_BYTES = 100
# A batch known to be smaller takes no turn, so one shard's backlog adds no lag to a quiet one.
_LARGE_BATCH_BYTES = 1 << 20
# For a table of which no row has been seen. Too high costs a wait, and too low costs memory.
_UNSEEN_ROW_BYTES = 16 << 10
_LOCKED_RETRY_SECONDS = 1.0
_LOCKED_TIMEOUT_SECONDS = 60.0


@dataclass
class _Track:
    """The lanes on which a table stands at the same place, and so can share one read."""

    route: Route
    position: str
    lanes: list[StreamWriter]
    keys: RowBuffer = field(default_factory=RowBuffer)
    rows: dict[StreamWriter, RowBuffer] | None = None

    @property
    def row_bytes(self) -> float:
        progress = self.lanes[0].progress[self.route.name]
        return progress.bytes / progress.rows if progress.rows else _ASSUMED_ROW_BYTES

    def bytes_to_read(self, change: TableChanges, last_read: float | None) -> float:
        """An estimate from the copy and the last batch. A table without a key is read whole."""
        progress = self.lanes[0].progress[self.route.name]
        is_seen = progress.rows or last_read is not None
        if self.route.table.key:
            return change.keys.rows * (max(self.row_bytes, last_read or 0) if is_seen else _UNSEEN_ROW_BYTES)
        return change.changed * ((last_read or progress.bytes) if is_seen else _LARGE_BATCH_BYTES)


class CatchUp:
    """Catches up the tables given, on the lanes that hold them. A table that has to leave is concluded and dropped."""

    def __init__(
        self, shift: ShardSession, throttler: Throttler, work: Mapping[str, tuple[TableSpec, Sequence[StreamWriter]]]
    ) -> None:
        self._shift, self._throttler = shift, throttler
        self._work = {name: (spec, list(lanes)) for name, (spec, lanes) in work.items()}
        self._committer = Committer(shift)
        self._setbacks: Counter[str] = Counter()
        self._expects_large = False
        # The tables that this pass leaves out, since another session has locked them; and the last such lock.
        self._put_off: set[str] = set()
        self._lock: TableLocked | None = None
        # The tables that changed, in rows or in definition.
        self.changed: set[str] = set()
        self.altered = False

    def run(
        self, goal: str, *, save_idle: bool = True, expects_backlog: bool = False, awaits_locks: bool = True
    ) -> None:
        """Without `save_idle`, a table with no changes moves on in memory only: it has missed nothing.

        With `expects_backlog`, even the first read of the log waits for a turn. The others go on without a
        table that another session has locked; with `awaits_locks`, this returns only once that has caught up too.
        """
        self._expects_large, deadline = expects_backlog, None
        while True:
            now = time.monotonic()
            self._put_off = {n for n, until in self._shift.locked_until.items() if until > now and not awaits_locks}
            self._pass(goal, save_idle=save_idle)
            if not awaits_locks or not self._put_off or self._shift.move.stop.wait(_LOCKED_RETRY_SECONDS):
                return
            deadline = deadline or time.monotonic() + _LOCKED_TIMEOUT_SECONDS
            if self._lock and time.monotonic() > deadline:
                raise TransientError(self._lock.cause, remedy="End that session's lock.", table=self._lock.table)

    def _pass(self, goal: str, *, save_idle: bool) -> None:
        past_goal, stop, turns = 0, self._shift.move.stop, self._throttler.turns
        while (tracks := self._tracks()) and not stop.is_set():
            if all(self._shift.source.has_reached(track.position, goal) for track in tracks):
                past_goal += 1
            if self._expects_large and not turns.take(self._throttler, stop):
                return
            try:
                if self._batch(tracks, save_idle=save_idle, is_last=past_goal > _BATCHES_PAST_GOAL):
                    return
            except TableError as error:
                if error.table not in self._work:
                    raise
                self._block(error.table, self._work[error.table][1], error)
            finally:
                turns.give_back(self._throttler)

    def follow_ddl(self) -> None:
        """For a caller that has found the tables' definitions changed."""
        for track in self._tracks():
            self._mend(track, TableChanges(track.position, altered=True))

    def _tracks(self) -> list[_Track]:
        tracks = []
        for name, (spec, lanes) in list(self._work.items()):
            if name in self._put_off:
                continue
            lanes[:] = self._throttler.unpaused(spec, [lane for lane in lanes if name in lane.progress])
            if not lanes or not self._throttler.await_calm(spec, lanes):
                # Stopped, or paused or outdated a moment ago: whoever looks next will say which.
                del self._work[name]
                continue
            places: dict[tuple[Table, str], list[StreamWriter]] = defaultdict(list)
            for lane in lanes:
                places[lane.progress[name].table, lane.progress[name].position or ""].append(lane)
            tracks += [
                _Track(self._shift.route(spec, table), position, group) for (table, position), group in places.items()
            ]
        return sorted(tracks, key=lambda track: -self._throttler.settings(track.route.spec, track.lanes).priority)

    def _batch(self, tracks: list[_Track], *, save_idle: bool, is_last: bool) -> bool:
        """Returns whether the catch-up is over."""
        source, began, spool = self._shift.source, time.time(), Spool()
        requests = [Request(t.route.table, t.position, self._limit(t), may_put_off=True) for t in tracks]
        with source.changes(requests) as changes:
            usable = all(change.is_usable for change in changes.tables)
            if usable and not self._may_read(tracks, changes.tables):
                return False
            reads = [self._read(track, change, spool) for track, change in zip(tracks, changes.tables) if usable]
        # The snapshot is closed before any waiting: a user's ALTER queues behind it, and their queries behind that.
        if not usable:
            for track, change in zip(tracks, changes.tables):
                self._mend(track, change)
            return False
        for track, rows in zip(tracks, reads):
            if rows is not None:
                if rows.rows:
                    self._shift.bytes_read[track.route.name] = rows.bytes / (rows.rows if track.route.table.key else 1)
                buffers = track.route.split(rows, [lane.name for lane in track.lanes], spool)
                track.rows = {lane: buffers[lane.name] for lane in track.lanes}
                if not self._throttler.await_budget(track.route, track.rows, track.keys.rows):
                    return False
        is_over = changes.reached_present or is_last
        commits, idle = self._commits(tracks, changes, is_over=is_over, save_idle=save_idle)
        if not changes.reached_present:
            # Said before it is so, since a crash may follow the commit.
            for track in tracks:
                for lane in track.lanes:
                    if lane.progress[track.route.name].phase == "live":
                        self._shift.report.update(track.route.name, lane.name, behind=True)
            self._shift.report.save(now=True)
        with self._shift.move.capacity.merging(sum(rows.bytes for rows in reads if rows is not None)):
            committed, refused = self._committer.commit(commits)
        status = {"behind": False, "caught_up_at": began} if changes.reached_present else {"behind": True}
        for track in tracks:
            for lane in track.lanes:
                if lane in committed or lane not in commits:
                    progress = idle.get((lane, track.route.name)) or commits[lane].progress[track.route.name]
                    self._record(track, lane, progress, status)
        for lane, error in refused:
            self._block(error.table or "", [lane], error)
        self._shift.report.save()
        return is_over and len(committed) == len(commits)

    def _may_read(self, tracks: list[_Track], changes: list[TableChanges]) -> bool:
        """A large batch needs a turn. With none free it is dropped, so that its wait is outside the snapshot."""
        throttler, last_read = self._throttler, self._shift.bytes_read
        size = sum(track.bytes_to_read(c, last_read.get(track.route.name)) for track, c in zip(tracks, changes))
        self._expects_large = size >= _LARGE_BATCH_BYTES
        if self._expects_large:
            return throttler.turns.take_if_free(throttler)
        throttler.turns.give_back(throttler)
        return True

    def _limit(self, track: _Track) -> int:
        return self._throttler.row_limit(track.route.spec, track.lanes, track.row_bytes)

    def _read(self, track: _Track, change: TableChanges, spool: Spool) -> RowBuffer | None:
        """The changed rows as they are now, or None if there is nothing to write."""
        source, route = self._shift.source, track.route
        if not change.changed:
            return None
        with blaming(route.name):
            if not route.table.key:
                rows = RowBuffer(spool).extend(source.read_all(route.selection))
                self._shift.check_keyless_size(route.table, rows.bytes)
                return rows
            track.keys = keys = change.keys
            keys.append(self._committer.stale_keys(route))
            for suspects in change.suspects:
                keys.extend(suspect_keys(source, route, track.lanes, suspects))
            key = route.table.key_columns
            rows = RowBuffer(spool).extend(
                found for batch in keys for found in source.read_matching(route.selection, key, batch)
            )
            return rows if keys.rows else None

    def _commits(
        self, tracks: list[_Track], changes: Changes, *, is_over: bool, save_idle: bool
    ) -> tuple[dict[StreamWriter, Commit], dict[tuple[StreamWriter, str], Checkpoint]]:
        """One transaction per lane for all its tables, so that a target never shows half of a source transaction."""
        # A stamp can cost the source a write, so a poll that saves nothing takes none.
        high_watermark = cache(lambda: changes.high_watermark or self._shift.source.stamped_watermark())
        commits: dict[StreamWriter, Commit] = defaultdict(Commit)
        idle = {}
        for track, change in zip(tracks, changes.tables):
            route, name = track.route, track.route.name
            for lane in track.lanes:
                old = lane.progress[name]
                phase = Phase.LIVE if old.phase == Phase.CATCHING_UP and is_over else old.phase
                new = replace(old, position=change.position, phase=phase)
                if track.rows is None and phase == old.phase and not save_idle:
                    idle[lane, name] = new
                    continue
                commits[lane].progress[name], commits[lane].routes[name] = (
                    replace(new, high_watermark=high_watermark()),
                    route,
                )
                if track.rows is not None:
                    destination, rows = route.destination(lane.name), track.rows[lane]
                    write = Write(destination, track.keys, rows, remove_all=not route.table.key, may_put_off=True)
                    commits[lane].writes.append(write)
        return commits, idle

    def _record(self, track: _Track, lane: StreamWriter, progress: Checkpoint, status: Mapping[str, object]) -> None:
        name = track.route.name
        if track.rows is not None:
            self.changed.add(name)
            rows = track.rows[lane]
            self._shift.report.count(
                name, lane.name, rows=rows.rows, bytes=rows.bytes, keys=track.keys.rows or rows.rows
            )
            status = {**status, "changed_at": time.time()}
        self._shift.record(lane, progress, **({**status, "note": None} if progress.phase == "live" else {}))

    def _mend(self, track: _Track, change: TableChanges) -> None:
        if change.is_usable:
            return
        spec, name = track.route.spec, track.route.name
        if isinstance(change.error, TableLocked):
            self._block(name, track.lanes, change.error)
            return
        self._setbacks[name] += 1
        self.altered = True
        with self._blocking(track):
            if change.error:
                raise change.error
            if self._setbacks[name] > _MAX_SETBACKS:
                raise TableError("its definition keeps changing", remedy="The next run tries again.")
            if change.altered:
                follow_ddl(self._shift, spec, track.lanes)
            else:
                begin_copy(self._shift, spec, track.lanes, f"copying again, since {change.needs_copy}")

    @contextmanager
    def _blocking(self, track: _Track) -> Iterator[None]:
        """Afterwards, lanes that are blocked or have begun a new copy are no longer ours to catch up."""
        spec, name = track.route.spec, track.route.name
        clocks = {lane: lane.progress[name].clock for lane in track.lanes}
        try:
            try:
                yield
            except GapError as gap:
                if self._shift.workflow.on_gap != "recopy":
                    raise
                begin_copy(self._shift, spec, track.lanes, f"copying again, since {gap.cause}")
        except TableError as error:
            self._block(name, track.lanes, error)
        else:
            lanes = self._work[name][1]
            lanes[:] = [lane for lane in lanes if lane not in clocks or lane.progress[name].clock == clocks[lane]]

    def _block(self, name: str, lanes: Sequence[StreamWriter], error: TableError) -> None:
        if isinstance(error, TableLocked):
            self._put_off.add(name)
            self._lock, self._shift.locked_until[name] = error, time.monotonic() + _LOCKED_RETRY_SECONDS
            for lane in lanes:
                self._shift.report.update(name, lane.name, behind=True, note=f"waiting, since {error.cause}")
            self._shift.report.save(now=True)
            return
        self._shift.block(name, lanes, error)
        remaining = self._work[name][1]
        remaining[:] = [lane for lane in remaining if name in lane.progress]
