"""Apply the source's changes in batches: learn from its log which keys changed, read those rows again, and commit."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from shardferry.connectors.source import GapError, TableChanges
from shardferry.engine.apply import Committer
from shardferry.engine.batch import Part
from shardferry.engine.batch_pipeline import BatchPipeline, Results
from shardferry.engine.batch_reader import Batch, BatchReader
from shardferry.engine.parallel_loader import is_unthrottled
from shardferry.engine.schema_changes import begin_copy, follow_ddl
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.engine.throttle import Throttler
from shardferry.errors import TableError, TableLocked, TransientError
from shardferry.model.checkpoint import Checkpoint, Phase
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
        self._reader = BatchReader(session, throttler, self._committer)
        # The tables that are skipped for now since another database session has locked them, and the last such lock.
        self.locked: set[str] = set()
        self._lock: TableLocked | None = None
        # The tables whose rows changed.
        self.changed: set[str] = set()
        self.has_seen_ddl = False
        # By table and target shard, the time that the commits spent on writing unchanged rows again.
        self.rewrite_seconds: dict[tuple[str, str], float] = defaultdict(float)

    def catch_up(
        self, goal: str, *, save_idle: bool = True, expects_backlog: bool = False, awaits_locks: bool = True
    ) -> None:
        """Apply batches until the tables have reached the watermark `goal`.

        Without `save_idle`, the position of a table with no changes advances in memory only, which loses nothing.
        With `expects_backlog`, even the first read of the log waits for the batch limiter. A locked table holds up
        no other; with `awaits_locks`, this returns only once it has caught up too.
        """
        self._reader.expects_large, deadline, now = expects_backlog, None, self._runtime.clock.now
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
            if self._reader.expects_large and not limiter.acquire(self._throttler, stop):
                return
            try:
                if self._apply_batch(parts, goal, save_idle=save_idle, is_last=past_goal > _BATCHES_PAST_GOAL):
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

    def _apply_batch(self, parts: list[Part], goal: str, *, save_idle: bool, is_last: bool) -> bool:
        """Or several, in a backlog of inserts. Returns whether the catch-up is over."""
        batch = self._reader.read(parts, save_idle=save_idle, is_last=is_last)
        if batch and not batch.is_usable:
            for part, change in zip(parts, batch.changes.tables):
                self._handle_unusable(part, change)
            return False
        if batch and self._may_read_past(batch, goal):
            batch = self._apply_inserts(batch, goal)
        if batch is None:
            return False
        self._show_behind(batch)
        committed, refused = self._committer.commit(batch.commits)
        self._record_batch(batch, (committed, refused))
        if len(committed) < len(batch.commits):
            return False
        if batch.cascades and not self._committer.has_displaced_rows:
            batch.cascades.note_committed()
        return batch.changes.reached_present or is_last

    def _may_read_past(self, batch: Batch, goal: str) -> bool:
        """Whether the next batch may be read while this one commits. Throttling and rebalances need the targets."""
        if batch.changes.reached_present or batch.bytes < self._runtime.tuning.large_batch_bytes:
            return False
        throttler, source = self._throttler, self._session.source
        return (
            batch.only_inserts
            and not all(source.has_reached(change.position, goal) for change in batch.changes.tables)
            and all(is_unthrottled(throttler.settings(part.route.spec, part.writers)) for part in batch.parts)
            and all(throttler.may_go_on(part.route.spec, part.writers) for part in batch.parts)
            and not any(part.route.spec.plan.leaving or part.route.spec.plan.arriving for part in batch.parts)
        )

    def _apply_inserts(self, first: Batch, goal: str) -> Batch | None:
        """Returns the last batch that was read, for the caller to commit; or None if that one must be read again."""
        batch: Batch | None = first
        now, writers = self._runtime.clock.now, {writer for _, writer in first.flows}
        # Give up the limiter's slot well before it expires.
        deadline = now() + self._runtime.tuning.batch_slot_seconds / 3
        self._show_behind(first)
        with (
            self._runtime.move.connections.loading(len(writers)),
            BatchPipeline(self._session, self._committer, self._record_batch) as pipeline,
        ):
            while batch and self._may_read_past(batch, goal) and now() < deadline:
                pipeline.start(batch)
                if pipeline.has_failed:
                    break
                batch = self._reader.read(batch.next_parts(), save_idle=True, is_last=False, is_ahead=True)
        return None if pipeline.has_failed else batch

    def _show_behind(self, batch: Batch) -> None:
        """Before committing, so that status is right if we crash just after."""
        if not batch.changes.reached_present:
            for part, writer in batch.flows:
                if writer.checkpoints[part.route.name].phase == Phase.LIVE:
                    self._report.update(part.route.name, writer.name, behind=True)
            self._report.save(now=True)

    def _record_batch(self, batch: Batch, results: Results) -> None:
        committed, refused = results
        status = {"behind": False, "caught_up_at": batch.began} if batch.changes.reached_present else {"behind": True}
        for part, writer in batch.flows:
            if writer in committed or writer not in batch.commits:
                self._record(part, writer, batch.checkpoints[writer, part.route.name], status)
        for writer, error in refused:
            self._block(error.table or "", [writer], error)
        self._report.save()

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
            if (tally := writer.target.tally(name)) and tally.rewrite_seconds:
                self.rewrite_seconds[name, writer.name] += tally.rewrite_seconds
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
