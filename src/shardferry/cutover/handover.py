"""The one procedure of `switch` and `reverse`, which hands the writes from the old side to the new side.

In a switch the old side is the source, and in a reverse it is the target. The new side is fenced from the start.
The old side's writers are only kept waiting while the streams drain, so a time-out or a kill there frees them at once.
Then the old side's fence is made lasting, the decision is recorded, and only then is the new side's fence lifted.
In a shared database it is lasting from the start of the drain: see `write_pause.py`.
So wherever it stops, at most one side takes writes, and the record says which one should.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from shardferry.connectors.fence import Fence
from shardferry.cutover import checks
from shardferry.cutover.command import Command
from shardferry.cutover.data_loss import left_behind
from shardferry.cutover.drain import Drain, cutover_engine
from shardferry.cutover.drift import TargetDrift, source_bookmarks
from shardferry.cutover.events import disable_events, enable_events
from shardferry.cutover.obstacles import fenced_by_others
from shardferry.cutover.reference_copies import MAKE_ALIKE
from shardferry.cutover.route_hook import note_hook_due
from shardferry.cutover.shard_groups import decided
from shardferry.cutover.sides import ShardSet
from shardferry.cutover.steps import listed, refuse
from shardferry.cutover.write_pause import hold_all
from shardferry.errors import ConfigError, LeaseError, ShardferryError
from shardferry.planning.catalog import Catalog
from shardferry.planning.reverse import reversed_catalog
from shardferry.state.cutovers import Handover

_MIN_RECOVERY_SECONDS = 10.0


class HandoverRun:
    """One attempt at a switch or a reverse whose checks have passed. `_prepare` and `_hand_over` list its steps."""

    def __init__(
        self, command: Command, catalog: Catalog, handover: Handover, plan: checks.HandoverPlan, drift: TargetDrift
    ) -> None:
        self._command, self._record, self._sides, self._steps = command, command.record, command.sides, command.steps
        self._handover, self._plan, self._drift, self._one_way = handover, plan, drift, plan.one_way
        self._objects = plan.objects
        self._is_switch = handover.command == "switch"
        self._old, self._new = command.sides.old_and_new(handover)
        self._catalog, self._tables = catalog, tuple(catalog.planned)
        moved = replace(self._record.now, tables=self._tables, target_only=plan.target_only)
        forward = cutover_engine(command.store, catalog)
        back = cutover_engine(command.store, reversed_catalog(catalog, moved))
        # The streams from the old side, which end, and those from the new side, which begin.
        self._ending, self._beginning = (forward, back) if self._is_switch else (back, forward)
        self._draining: dict[str, Drain] = {}
        self._starting: dict[str, Drain] = {}
        self._bookmarks: dict[str, str] = {}
        self._fenced_at: dict[str, str] = {}
        self._drains = ExitStack()
        self._deadline = self._pause_began = 0.0

    def run(self) -> None:
        self._deadline = time.monotonic() + self._command.timeout
        # The sides close first, which waits for their threads, so that no drain is closed while it is in use.
        with self._drains, closing(self._sides):
            try:
                self._prepare()
                self._hand_over()
            except BaseException as error:
                if self._steps.dry_run:
                    raise
                self._give_up(error)

    def _prepare(self) -> None:
        old, new, take = self._old, self._new, self._steps.take
        now = self._record.now
        newest = self._sides.survey().newest_record(now) or now
        self._record.change(
            f"record that a {self._handover.command} of {listed(self._tables)} has begun",
            handover=replace(self._handover, triggers=self._objects.trigger_names),
            tables=self._tables,
            moving=self._catalog.moving_digests(self._catalog.planned),
            target_only=self._plan.target_only,
            has_fences=True,
            # Later than the last record's time, even if this machine's clock is behind.
            began_at=max(time.time(), now.began_at + 0.001, newest.began_at + 0.001),
            left_behind=now.left_behind if now.sources else left_behind(self._catalog, self._command.store),
        )
        take("take the streams over from any running follower", self._take_streams)
        take(f"fence {new.fenced_part} against applications", self._on_new_side, self._fence)
        rest = tuple(name for name in new.side.names if name not in (*new.names, *self._record.now.targets))
        if rest and self._is_switch:
            take(f"fence {ShardSet(new.side, rest)} too, until its turn", self._fence_rest, rest)
        what = f"install the fence's triggers on {old}, which let writes through for now"
        take(
            what,
            self._on_old_side,
            lambda f: old.side.install(f, self._catalog, self._tables, self._deadline, closed=False),
        )
        take("record the move's id with both fences", self._write_records)
        take("catch up", self._catch_up)
        if not self._steps.dry_run:
            note_hook_due(self._catalog.workflow, self._command.store)
        if names := self._objects.disabled_names:
            take(f"disable the events on {old}: {listed(names)}", self._disable_events)

    def _write_records(self) -> None:
        """The old side first: it still takes the writes, and with the older record it would look restored."""
        write = partial(self._sides.write_record, self._record.now)
        self._on_old_side(write)
        self._on_new_side(write)
        for shard, fence in self._new.fences.items():
            fence.objects.save_events_to_enable(self._objects.to_enable[shard])

    def _catch_up(self) -> None:
        """Catching up may apply a dropped or renamed column, so the target-only columns are found again afterwards."""
        self._plan.move_objects()
        self._drift.prepare_bookmarks()
        if self._is_switch and not self._one_way:
            self._fenced_at = source_bookmarks(self._catalog, self._handover)
        self._on_drains(self._draining, Drain.approach)
        if self._is_switch:
            self._drift.check_again()
        if not self._is_switch or self._one_way:
            return
        before, now = self._plan.target_only, checks.target_only_now(self._catalog, self._handover)
        if now != before:
            self._record.change("record which columns only the target has, now that it has caught up", target_only=now)
            others = [warning for warning in self._steps.warnings if warning not in checks.not_carried_back(before)]
            self._steps.warnings[:] = others + checks.not_carried_back(now)
            self._beginning = cutover_engine(self._command.store, reversed_catalog(self._catalog, self._record.now))
            self._take_streams()

    def _hand_over(self) -> None:
        old, new, take = self._old, self._new, self._steps.take
        take(f"fence {old.fenced_part}, and wait for the writes in flight", self._hold)
        take("drain the streams", self._on_drains, self._draining, Drain.drain)
        # A table in use is never altered. InnoDB has raised its counter past each id that was copied.
        if unshared := {name: fence for name, fence in new.fences.items() if not fence.is_shared}:
            take(f"raise the AUTO_INCREMENT counters on {ShardSet(new.side, unshared)}", self._raise_counters, unshared)
        if names := self._objects.trigger_names:
            take(f"create the triggers {listed(names)} on {new}", self._create_triggers)
        if not self._one_way:
            begin = partial(Drain.begin, require_ours=self._record.require_unchanged)
            take(f"start the streams from {new} to {old}", self._on_drains, self._starting, begin)
        take("check that nothing else has changed the target", self._check_drift)
        take(f"commit the fence on {old}, so that it refuses writes from now on", self._make_fence_lasting)
        before, changes = self._record.now, decided(self._record.now, one_way=self._one_way)
        if self._is_switch:
            changes["switched_at"] = {**before.switched_at, **self._bookmarks}
            changes["fenced_at"] = {**before.fenced_at, **self._fenced_at}
        self._record.change("record the commit point, after which a rerun rolls forward", **changes)
        take(f"route the writes to {new}", self._command.publish_routes)
        take(f"lift the fence on {new}", self._lift_fence)
        if not self._steps.dry_run:
            self._steps.pause_seconds = time.monotonic() - self._pause_began
        if events := self._objects.enabled_names:
            take(f"enable the events on {new}: {listed(events)}", self._enable_events)
        self._command.drop_old_triggers(max(self._command.timeout, _MIN_RECOVERY_SECONDS))
        for drain in [*self._draining.values(), *self._starting.values()]:
            drain.hand_back()
        if not (self._is_switch or self._steps.dry_run):
            self._steps.warnings.append(
                "the rows that were carried back have not been compared. Run `shardferry verify"
                f" {self._sides.workflow.name}` before you cancel the move, which removes the target's copy"
            )
        self._record.end_handover()

    def _give_up(self, error: BaseException) -> None:
        """Roll back and raise. Past the commit point, roll forward instead, and return if that cured `error`."""
        step = self._steps.taken[-1] if self._steps.taken else None
        self._ending.stop.set()
        self._beginning.stop.set()
        self._sides.let_go()
        serial = self._record.now.serial
        self._record.reload()
        handover = self._record.now.handover
        if handover is None or (isinstance(error, LeaseError) and self._record.now.serial != serial):
            raise error
        timeout = self._command.timeout
        self._command.end_interrupted(checks_fences=False, timeout=max(timeout, _MIN_RECOVERY_SECONDS))
        if handover.decided and isinstance(error, ShardferryError | TimeoutError):
            self._steps.warnings.append(f"a step had to be repeated: {error}")
            return
        unchanged = f"Keyspace {self._old} takes the writes, as before."
        if isinstance(error, TimeoutError):
            why = f"the streams are lagging, and {error}" if step == "catch up" else error
            cause = f"the {handover.command} did not finish within {timeout:g} s, at `{step}`: {why}"
            raise ShardferryError(cause, remedy=f"{unchanged} Try again, or raise --timeout.") from error
        if isinstance(error, ShardferryError):
            error.remedy = f"{error.remedy or ''} {unchanged}".lstrip()
        raise error

    def _take_streams(self) -> None:
        """Retry, since a worker that read the record just before it changed may claim a table again, but only once."""
        while True:
            self._on_new_side(lambda fence: fence.evict_writers())
            self._on_old_side(lambda fence: fence.evict_writers())
            for shard in self._old.names:
                self._draining[shard] = self._drains.enter_context(closing(Drain(self._ending, shard)))
            if not self._one_way:
                for shard in self._new.names:
                    self._starting[shard] = self._drains.enter_context(closing(Drain(self._beginning, shard)))
            if all(drain.claim() for drain in [*self._draining.values(), *self._starting.values()]):
                return
            if time.monotonic() > self._deadline:
                raise TimeoutError("another run keeps claiming the tables")

    def _fence(self, fence: Fence) -> None:
        self._new.side.install(fence, self._catalog, self._tables, self._deadline, closed=True)
        # A refused writer keeps its lock until its transaction ends. Wait for it now, and not during the write pause.
        fence.hold(None, self._deadline)
        fence.let_go()

    def _fence_rest(self, shards: tuple[str, ...]) -> None:
        """Fence the target shards outside the handover. They may still be copying, and lack some tables."""
        side, deadline = self._new.side, self._deadline

        def close(fence: Fence) -> None:
            # A shared database's tables are fenced as their copies begin.
            side.install(
                fence, self._catalog, () if fence.is_shared else fence.existing(self._tables), deadline, closed=True
            )
            self._sides.write_record(self._record.now, fence)

        self._sides.each(side.present(shards), close, deadline)

    def _hold(self) -> None:
        catch_up = partial(self._on_drains, self._draining, Drain.approach)
        self._pause_began = hold_all(self._sides, self._old.fences, self._old.side.refusal_of, self._deadline, catch_up)

    def _lock_deadline(self) -> float:
        """The deadline for a lock on the new side: a tenth of the time left, since the old side's writers wait too."""
        now = time.monotonic()
        return now + (self._deadline - now) / 10

    def _raise_counters(self, fences: Mapping[str, Fence]) -> None:
        """So that the new side hands out no AUTO_INCREMENT id that the old side has used."""
        highest: dict[str, int] = {}
        by_shard = self._sides.each(self._old.fences, lambda fence: fence.counters(self._tables), self._deadline)
        for counters in by_shard.values():
            highest |= {table: max(next_id, highest.get(table, 1)) for table, next_id in counters.items()}

        def raise_all(fence: Fence) -> None:
            for table, next_id in fence.counters(highest).items():
                if next_id < highest[table]:
                    fence.raise_counter(table, highest[table], self._lock_deadline())

        if highest:
            self._sides.each(fences, raise_all, self._deadline)

    def _create_triggers(self) -> None:
        work = {shard: (fence, self._objects.triggers.get(shard, [])) for shard, fence in self._new.fences.items()}
        self._sides.each(work, lambda pair: pair[0].create_triggers(pair[1], self._lock_deadline()), self._deadline)

    def _disable_events(self) -> None:
        """Before the pause, so that none begins a run that the fence would refuse."""
        work = {shard: (fence, self._objects.to_disable[shard]) for shard, fence in self._old.fences.items()}
        self._sides.each(work, lambda pair: disable_events(*pair), self._deadline)

    def _enable_events(self) -> None:
        self._sides.each(self._new.fences, enable_events, time.monotonic() + _MIN_RECOVERY_SECONDS)

    def _check_drift(self) -> None:
        """The last check. A change after these bookmarks is found by `complete`, or by the next switch."""
        if self._sides.each(self._old.fences, self._plan.read_stamp, self._deadline) != self._plan.stamps:
            cause = f"a trigger, view or routine has just been changed on {self._old}"
            raise ShardferryError(cause, remedy="Run the command again.")
        self._bookmarks = self._drift.bookmarks()
        if self._is_switch:
            self._drift.check_again()
        else:
            what = "comparing the copies of the reference tables"
            stranded = self._sides.by_deadline(self._plan.stranded_rows, self._deadline, what)
            refuse("reverse", stranded, ConfigError, MAKE_ALIKE)
            # Before the commit point, so that it is not lost if another command must finish this one.
            self._drift.carry_over(self._record.now, self._bookmarks, self._steps)

    def _make_fence_lasting(self) -> None:
        """The new side is held first, so that nothing can keep it from opening after the commit point."""

        def make_lasting(fence: Fence) -> None:
            if tables := fence.unguarded(self._tables):
                raise ShardferryError(f"{listed(tables)} lost the fence's triggers, as in an online schema change")
            fence.commit_hold()

        self._on_new_side(lambda fence: fence.hold(None, self._lock_deadline()))
        if time.monotonic() > self._deadline:
            raise TimeoutError("the steps before it took all the time")
        self._on_old_side(make_lasting)
        # Check only after closing, so that of two workflows that close at the same moment, at least one sees the other.
        for shard, fence in self._old.fences.items():
            refuse(
                self._handover.command,
                fenced_by_others({shard: fence.state()}, partial(self._old.side.moving_on, self._catalog)),
            )

    def _lift_fence(self) -> None:
        """The old side gets the decision first, so that a restored control store cannot have its fence lifted again."""
        write = partial(self._sides.write_record, self._record.now)
        deadline = time.monotonic() + _MIN_RECOVERY_SECONDS

        def lift(fence: Fence) -> None:
            write(fence)
            fence.commit_hold()
            fence.objects.save_triggers(())  # It has got the other side's in their place.

        self._sides.each(self._old.fences, write, deadline)
        self._sides.each(self._new.fences, lift, deadline)

    def _on_old_side(self, action: Callable[[Fence], None]) -> None:
        self._sides.each(self._old.fences, action, self._deadline)

    def _on_new_side(self, action: Callable[[Fence], None]) -> None:
        self._sides.each(self._new.fences, action, self._deadline)

    def _on_drains(self, drains: dict[str, Drain], action: Callable[[Drain], None]) -> None:
        self._sides.each(drains, action, self._deadline, grace=0)
