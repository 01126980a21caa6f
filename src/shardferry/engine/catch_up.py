"""Apply the source's changes in batches: learn from its log which keys changed, read those rows again, and commit."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from shardferry.connectors.source import Changes, GapError, Request, TableChanges
from shardferry.engine.apply import Commit, Committer
from shardferry.engine.batch import Part
from shardferry.engine.cascades import Cascades
from shardferry.engine.schema_changes import begin_copy, follow_ddl
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.engine.throttle import Throttler
from shardferry.errors import TableError, TableLocked, TransientError, blaming
from shardferry.model.checkpoint import Checkpoint, Phase
from shardferry.model.row_buffer import Spool
from shardferry.model.schema import Table
from shardferry.planning.catalog import TableSpec

# If changes arrive faster than batches apply them, the end of the log is never reached. So aim at a fixed goal, and
# allow a few batches beyond it for one that does reach the end, and so leaves no transaction half applied.
_BATCHES_PAST_GOAL = 3
_MAX_SCHEMA_CHANGES = 20
_LOCKED_RETRY_SECONDS = 1.0
_LOCKED_TIMEOUT_SECONDS = 60.0

# By table, the streams on which a session has claimed it.
Claimed = dict[str, tuple[TableSpec, list[StreamWriter]]]


class LockTimeout(TransientError):
    """A table stayed locked for too long. The tables that are not in `ChangeApplier.locked` have caught up."""


def _copy_of(checkpoint: Checkpoint) -> tuple[float, Phase]:
    return checkpoint.clock, checkpoint.phase


class ChangeApplier:
    """One catch-up of some claimed tables. A table that is paused, blocked or must be copied again drops out of it."""

    def __init__(self, session: ShardSession, throttler: Throttler, claimed: Claimed) -> None:
        self._session, self._throttler = session, throttler
        self._runtime, self._report = session.runtime, session.report
        self._claimed = {name: (spec, list(writers)) for name, (spec, writers) in claimed.items()}
        self._committer = Committer(session)
        self._schema_changes: Counter[str] = Counter()
        self._expects_large = False
        # The tables that are skipped for now since another database session has locked them, and the last such lock.
        self.locked: set[str] = set()
        self._lock: TableLocked | None = None
        # The tables whose rows changed.
        self.changed: set[str] = set()
        self.has_seen_ddl = False

    def catch_up(
        self, goal: str, *, save_idle: bool = True, expects_backlog: bool = False, awaits_locks: bool = True
    ) -> None:
        """Apply batches until the tables have reached the watermark `goal`.

        Without `save_idle`, the position of a table with no changes advances in memory only, which loses nothing.
        With `expects_backlog`, even the first read of the log waits for the batch limiter. A locked table holds up
        no other; with `awaits_locks`, this returns only once it has caught up too.
        """
        self._expects_large, deadline, now = expects_backlog, None, self._runtime.clock.now
        while True:
            self.locked = {n for n, until in self._session.locked_until.items() if not awaits_locks and until > now()}
            self._apply_batches(goal, save_idle=save_idle)
            if not awaits_locks or not self.locked or self._runtime.sleep(_LOCKED_RETRY_SECONDS):
                return
            deadline = deadline or now() + _LOCKED_TIMEOUT_SECONDS
            if self._lock and now() > deadline:
                raise LockTimeout(self._lock.cause, remedy="End that session's lock.", table=self._lock.table)

    def follow_ddl(self) -> None:
        """For a caller that has found the tables' definitions changed."""
        for part in self._parts():
            self._handle_unusable(part, TableChanges(part.position, altered=True))

    def _apply_batches(self, goal: str, *, save_idle: bool) -> None:
        past_goal, stop, limiter = 0, self._runtime.stop, self._throttler.limiter
        while (parts := self._parts()) and not stop.is_set():
            if all(self._session.source.has_reached(part.position, goal) for part in parts):
                past_goal += 1
            if self._expects_large and not limiter.acquire(self._throttler, stop):
                return
            try:
                if self._apply_batch(parts, save_idle=save_idle, is_last=past_goal > _BATCHES_PAST_GOAL):
                    return
            except TableError as error:
                if error.table not in self._claimed:
                    raise
                self._block(error.table, self._claimed[error.table][1], error)
            finally:
                limiter.release(self._throttler)

    def _parts(self) -> list[Part]:
        parts = []
        for name, (spec, writers) in list(self._claimed.items()):
            if name in self.locked:
                continue
            writers[:] = self._throttler.unpaused(spec, [writer for writer in writers if name in writer.checkpoints])
            if not writers or not self._throttler.await_low_load(spec, writers):
                # The run was stopped, or the table was just paused or changed. The caller reports which.
                del self._claimed[name]
                continue
            groups: dict[tuple[Table, str], list[StreamWriter]] = defaultdict(list)
            for writer in writers:
                groups[writer.checkpoints[name].table, writer.checkpoints[name].position or ""].append(writer)
            parts += [Part(self._session.route(spec, table), at, group) for (table, at), group in groups.items()]
        return sorted(parts, key=lambda part: -self._throttler.settings(part.route.spec, part.writers).priority)

    def _apply_batch(self, parts: list[Part], *, save_idle: bool, is_last: bool) -> bool:
        """Returns whether the catch-up is over."""
        began, spool, row_limit = self._runtime.clock.wall_time(), Spool(), self._throttler.row_limit
        requests = [
            Request(p.route.table, p.position, row_limit(p.route.spec, p.writers, p.row_bytes), may_put_off=True)
            for p in parts
        ]
        with self._session.source.changes(requests) as changes:
            is_usable = all(change.is_usable for change in changes.tables)
            if is_usable and not self._may_read(parts, changes.tables):
                return False
            cascades = Cascades(self._session, parts)
            if is_usable:
                for part, change in zip(parts, changes.tables):
                    self._reread(part, change, cascades, spool)
                cascades.add_children_of_deleted_rows()
        # The source's snapshot is closed before any waiting: a user's ALTER would queue behind it, and the
        # application's queries behind the ALTER.
        if not is_usable:
            for part, change in zip(parts, changes.tables):
                self._handle_unusable(part, change)
            return False
        for part in parts:
            if part.read and part.read.rows:
                count = part.read.rows if part.route.table.key else 1
                self._session.bytes_read[part.route.name] = part.read.bytes / count
            part.split(spool)
            if part.rows and not self._throttler.await_rate(part.route, part.rows, part.changed_keys):
                return False
        # The estimate may have been too low, or the slot given up during a wait for the rate limit.
        is_large = sum(part.read.bytes for part in parts if part.read) >= self._runtime.tuning.large_batch_bytes
        if is_large and not self._throttler.limiter.acquire(self._throttler, self._runtime.stop):
            return False
        is_over = changes.reached_present or is_last
        commits, checkpoints = self._commits(parts, changes, is_over=is_over, save_idle=save_idle)
        flows = [(part, writer) for part in parts for writer in part.writers]
        if not changes.reached_present:
            # Mark the tables as behind before committing, so that status is right if we crash just after.
            for part, writer in flows:
                if writer.checkpoints[part.route.name].phase == Phase.LIVE:
                    self._report.update(part.route.name, writer.name, behind=True)
            self._report.save(now=True)
        committed, refused = self._committer.commit(commits)
        status = {"behind": False, "caught_up_at": began} if changes.reached_present else {"behind": True}
        for part, writer in flows:
            if writer in committed or writer not in commits:
                self._record(part, writer, checkpoints[writer, part.route.name], status)
        if len(committed) == len(commits):
            cascades.note_committed()
        for writer, error in refused:
            self._block(error.table or "", [writer], error)
        self._report.save()
        return is_over and len(committed) == len(commits)

    def _may_read(self, parts: list[Part], changes: list[TableChanges]) -> bool:
        """A large batch needs a slot in the limiter. If none is free it is dropped, to wait outside the snapshot."""
        large, last_read = self._runtime.tuning.large_batch_bytes, self._session.bytes_read
        size = sum(part.bytes_to_read(c, last_read.get(part.route.name), large) for part, c in zip(parts, changes))
        self._expects_large = size >= large
        if self._expects_large:
            return self._throttler.limiter.try_acquire(self._throttler)
        self._throttler.limiter.release(self._throttler)
        return True

    def _reread(self, part: Part, change: TableChanges, cascades: Cascades, spool: Spool) -> None:
        route = part.route
        if not change.changed:
            return
        with blaming(route.name):
            if route.table.key:
                part.keys = change.keys.extend(cascades.suspect_keys(part, change.suspects))
            part.read = self._committer.reread(route, part.keys, spool)
            self._session.check_keyless_size(route.table, part.read.bytes)

    def _commits(
        self, parts: list[Part], changes: Changes, *, is_over: bool, save_idle: bool
    ) -> tuple[dict[StreamWriter, Commit], dict[tuple[StreamWriter, str], Checkpoint]]:
        """One transaction on each stream for all its tables, so that a target never shows half of a source's.

        Also returns every table's new checkpoint, whether it is saved or advances in memory only.
        """
        # Stamping a watermark can cost the source a write, so a batch that saves nothing takes none.
        watermark = cache(lambda: changes.high_watermark or self._session.source.stamped_watermark())
        commits: dict[StreamWriter, Commit] = defaultdict(Commit)
        checkpoints = {}
        for part, change in zip(parts, changes.tables):
            for writer in part.writers:
                old = writer.checkpoints[part.route.name]
                new = old.after_changes(change.position, is_caught_up=is_over)
                if part.rows is not None and part.read is not None and not part.route.table.key:
                    new = replace(
                        new, scanned=part.read.rows, rows=part.rows[writer].rows, bytes=part.rows[writer].bytes
                    )
                if part.rows is not None or new.phase != old.phase or save_idle:
                    new = replace(new, high_watermark=watermark())
                    commits[writer].save(part.route, new)
                if part.rows is not None:
                    commits[writer].replace_rows(part.route, writer, part.keys, part.rows[writer], may_put_off=True)
                checkpoints[writer, part.route.name] = new
        return commits, checkpoints

    def _count_deletes(self, part: Part, writer: StreamWriter) -> None:
        """Those that take this stream past all the others of its source shard are the ones not yet counted."""
        name, targets = part.route.name, part.route.spec.plan.targets_of(self._session.name)
        counted = {target: self._report.outcome(name, target).deletes for target in targets}
        distinct = max(0, counted[writer.name] + part.deletes - max(counted.values()))
        self._report.count(name, writer.name, deletes=part.deletes, distinct_deletes=distinct)

    def _record(self, part: Part, writer: StreamWriter, checkpoint: Checkpoint, status: Mapping[str, object]) -> None:
        name = part.route.name
        if part.rows is not None and (part.changed_keys or not part.route.table.key):
            self.changed.add(name)
            rows = part.rows[writer]
            self._report.count(name, writer.name, rows=rows.rows, bytes=rows.bytes, keys=part.changed_keys or rows.rows)
            if part.deletes:
                self._count_deletes(part, writer)
            status = {**status, "changed_at": self._runtime.clock.wall_time()}
        self._session.record(writer, checkpoint, **(status if checkpoint.phase == Phase.LIVE else {}))

    def _handle_unusable(self, part: Part, change: TableChanges) -> None:
        """Where a table's changed keys could not be read: follow its DDL, begin a new copy, or block it."""
        spec, name = part.route.spec, part.route.name
        if change.is_usable:
            return
        if isinstance(change.error, TableLocked):
            self._block(name, part.writers, change.error)
            return
        self._schema_changes[name] += 1
        self.has_seen_ddl = True
        copies = {writer: _copy_of(writer.checkpoints[name]) for writer in part.writers}
        try:
            self._adapt(spec, part.writers, change)
        except TableError as error:
            self._block(name, part.writers, error)
        else:
            # Streams that have begun a new copy, or a pass over the target's rows, drop out of this catch-up.
            writers = self._claimed[name][1]
            writers[:] = [w for w in writers if w not in copies or _copy_of(w.checkpoints[name]) == copies[w]]

    def _adapt(self, spec: TableSpec, writers: Sequence[StreamWriter], change: TableChanges) -> None:
        try:
            if change.error:
                raise change.error
            if self._schema_changes[spec.name] > _MAX_SCHEMA_CHANGES:
                raise TableError("its definition keeps changing", remedy="The next run tries again.")
            if change.altered:
                follow_ddl(self._session, spec, writers)
            else:
                begin_copy(self._session, spec, writers, f"copying again, since {change.needs_copy}")
        except GapError as gap:
            if self._session.workflow.on_gap != "recopy":
                raise
            begin_copy(self._session, spec, writers, f"copying again, since {gap.cause}")

    def _block(self, name: str, writers: Sequence[StreamWriter], error: TableError) -> None:
        if isinstance(error, TableLocked):
            self.locked.add(name)
            self._lock, self._session.locked_until[name] = error, self._runtime.clock.now() + _LOCKED_RETRY_SECONDS
            for writer in writers:
                self._report.update(name, writer.name, behind=True, note=f"waiting, since {error.cause}")
            self._report.save(now=True)
            return
        self._session.block(name, writers, error)
        remaining = self._claimed[name][1]
        remaining[:] = [writer for writer in remaining if name in writer.checkpoints]
