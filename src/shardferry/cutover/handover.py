"""Switch and reverse: one procedure, which hands the writes from a giver to a taker.

The taker is fenced from the start. The giver's writers are only kept waiting while the streams drain, so a time-out
or a kill there frees them at once. Then the giver's fence is made lasting, the decision is recorded, and only then
is the taker's lifted. So wherever it stops, at most one side takes writes, and the record says which one is to.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

from shardferry.connectors.fence import Fence
from shardferry.cutover.checks import (
    Findings,
    check_reverse,
    check_switch,
    not_carried_back,
    require_no_rival,
    target_only_now,
)
from shardferry.cutover.command import session
from shardferry.cutover.data_loss import left_behind
from shardferry.cutover.drain import Drain, Driven
from shardferry.cutover.interrupted import Party, end_interrupted, finish, parties
from shardferry.cutover.shard_groups import decided, scope_of
from shardferry.cutover.sides import Sides
from shardferry.cutover.source_drift import source_bookmarks, written_while_fenced
from shardferry.cutover.steps import TIMEOUT_SECONDS, Record, Steps, listed
from shardferry.cutover.target_drift import Passes
from shardferry.cutover.write_pause import hold_all
from shardferry.errors import ConfigError, LeaseError, ShardferryError
from shardferry.planning.catalog import Catalog
from shardferry.planning.discovery import discover
from shardferry.planning.fence_survey import require_agreement
from shardferry.planning.move import Move
from shardferry.planning.reverse import reversed_catalog
from shardferry.planning.routing_rules import record_routes
from shardferry.sharding import KeyRange
from shardferry.state.cutovers import Handover, load_cutover

_LEAST_RECOVERY_SECONDS = 10.0


def switch(
    move: Move,
    steps: Steps | None = None,
    *,
    keyrange: KeyRange | None = None,
    timeout: float = TIMEOUT_SECONDS,
    leave_behind: bool = False,
    no_reverse: bool = False,
) -> Steps:
    """Have the target take the writes. An interrupted handover is ended first, and what is switched stays so."""
    steps = steps or Steps()
    with _recovered(move, steps, "switch", timeout) as (record, sides):
        catalog = discover(move)
        catalog.check()
        if scope := scope_of(catalog, record.now, "switch", keyrange or KeyRange()):
            found = check_switch(move, catalog, sides, scope, steps, leave_behind=leave_behind, no_reverse=no_reverse)
            with closing(Passes(move, catalog, scope)) as passes:
                passes.check(sides.source.fences(scope.sources).values(), sides.target.fences(scope.targets), steps)
                _Handing(move, catalog, record, sides, steps, scope, found, passes, one_way=no_reverse).run(timeout)
    return steps


def reverse(
    move: Move, steps: Steps | None = None, *, keyrange: KeyRange | None = None, timeout: float = TIMEOUT_SECONDS
) -> Steps:
    """Have the source take the writes again, once it has those that the target took."""
    steps = steps or Steps()
    with _recovered(move, steps, "reverse", timeout) as (record, sides):
        catalog = move.catalog()
        if scope := scope_of(catalog, record.now, "reverse", keyrange or KeyRange()):
            check_reverse(move, catalog, sides, scope, record.now, steps)
            found = Findings({}, record.now.target_only)
            with closing(Passes(move, catalog, scope)) as passes:
                for table, change in written_while_fenced(move, catalog, scope):
                    steps.warnings.append(f"{table} was changed on the fenced source, and not on the target: {change}")
                    for target in scope.targets:
                        passes.void(target, [table], f"since it was verified, on the fenced source {change}")
                _Handing(move, catalog, record, sides, steps, scope, found, passes, one_way=False).run(timeout)
    return steps


@contextmanager
def _recovered(move: Move, steps: Steps, command: str, timeout: float) -> Iterator[tuple[Record, Sides]]:
    with session(move, steps, command, timeout) as (record, sides):
        if not record.now.handover and not record.now.ending:
            sides.lock_all()
            record.reload()
        if record.now.ending:
            require_agreement(move, command, needs_all=False)
            state = "cancelled" if record.now.is_cancelled else "completed"
            raise ConfigError(f"cannot {command}: the move has been {state}")
        end_interrupted(move, record, sides, steps, timeout, command=command)
        sides.lock_all()
        require_agreement(move, command)
        yield record, sides


class _Handing:
    def __init__(
        self,
        move: Move,
        catalog: Catalog,
        record: Record,
        sides: Sides,
        steps: Steps,
        scope: Handover,
        found: Findings,
        passes: Passes,
        *,
        one_way: bool,
    ) -> None:
        self._move, self._record, self._sides, self._steps = move, record, sides, steps
        self._scope, self._found, self._passes, self._one_way = scope, found, passes, one_way
        self._giver, self._taker = parties(sides, scope)
        self._catalog, self._tables = catalog, tuple(catalog.planned)
        moved = replace(record.now, tables=self._tables, target_only=found.target_only)
        forward, back = Driven(move, catalog), Driven(move, reversed_catalog(catalog, moved))
        self._ending, self._beginning = (forward, back) if scope.command == "switch" else (back, forward)
        self._draining: dict[str, Drain] = {}
        self._starting: dict[str, Drain] = {}
        self._bookmarks: dict[str, str] = {}
        self._fenced_at: dict[str, str] = {}
        self._legs = ExitStack()
        self._deadline = self._pause_began = 0.0

    def run(self, timeout: float) -> None:
        self._deadline = time.monotonic() + timeout
        # Closed in this order, the legs are no longer in any thread's use.
        with self._legs, closing(self._sides):
            try:
                self._prepare()
                self._hand_over()
            except BaseException as error:
                if self._steps.dry_run:
                    raise
                self._give_up(error, timeout)

    def _prepare(self) -> None:
        giver, taker, take = self._giver, self._taker, self._steps.take
        names = tuple(sorted({trigger.name for found in self._found.triggers.values() for trigger in found}))
        now, is_switch = self._record.now, self._scope.command == "switch"
        newest = self._sides.survey().newest_record(now) or now
        self._record.change(
            f"record that a {self._scope.command} of {listed(self._tables)} has begun",
            handover=replace(self._scope, triggers=names),
            tables=self._tables,
            target_only=self._found.target_only,
            has_fences=True,
            # Later than the last, whatever this machine's clock says.
            began_at=max(time.time(), now.began_at + 0.001, newest.began_at + 0.001),
            left_behind=now.left_behind if now.sources else left_behind(self._move, self._catalog),
        )
        take("take the streams over from their workers", self._take_streams)
        take(f"fence {taker} against applications", partial(self._on_takers, self._shut))
        rest = tuple(name for name in taker.side.names if name not in (*taker.names, *self._record.now.targets))
        if rest and is_switch:
            take(f"fence {Party(taker.side, rest)} too, until its turn", partial(self._shut_rest, rest))
        take(
            f"install the fence on {giver}, still open",
            partial(self._on_givers, lambda fence: fence.install(self._tables, None, self._deadline)),
        )
        take("record the move's id with both fences", self._write_records)
        take("catch up", self._catch_up)

    def _write_records(self) -> None:
        """The giver's first, so that the side which takes the writes never looks as if it had been restored."""
        write = partial(self._sides.write_record, self._record.now)
        self._on_givers(write)
        self._on_takers(write)

    def _catch_up(self) -> None:
        """It may follow a dropped or renamed column, which until then looked like one of the target's own."""
        self._passes.prepare_bookmarks()
        if self._scope.command == "switch" and not self._one_way:
            self._fenced_at = source_bookmarks(self._catalog, self._scope)
        self._on_legs(self._draining, Drain.approach)
        if self._scope.command == "switch":
            self._passes.check_again()
        if self._scope.command == "reverse" or self._one_way:
            return
        before, now = self._found.target_only, target_only_now(self._catalog, self._scope)
        if now != before:
            self._record.change("record which columns only the target has, now that it has caught up", target_only=now)
            others = [warning for warning in self._steps.warnings if warning not in not_carried_back(before)]
            self._steps.warnings[:] = others + not_carried_back(now)
            self._beginning = Driven(self._move, reversed_catalog(self._catalog, self._record.now))
            self._take_streams()

    def _hand_over(self) -> None:
        giver, taker, take = self._giver, self._taker, self._steps.take
        take(f"fence {giver}, and wait for the writes in flight", self._hold)
        take("drain the streams", partial(self._on_legs, self._draining, Drain.drain))
        take(f"raise the AUTO_INCREMENT counters on {taker}", self._raise_counters)
        if names := self._record.now.handover and self._record.now.handover.triggers:
            take(f"create the triggers {listed(names)} on {taker}", self._create_triggers)
        if not self._one_way:
            begin = partial(Drain.begin, require_ours=self._require_ours, is_way_back=self._scope.command == "switch")
            take(f"start the streams from {taker} to {giver}", partial(self._on_legs, self._starting, begin))
        take("look for changes to the target that were not ours", self._last_look)
        take(f"make the fence on {giver} lasting", self._seal)
        before, changes = self._record.now, decided(self._record.now, one_way=self._one_way)
        if self._scope.command == "switch":
            changes["switched_at"] = {**before.switched_at, **self._bookmarks}
            changes["fenced_at"] = {**before.fenced_at, **self._fenced_at}
        self._record.change("record the point of no return", **changes)
        take(f"route the writes to {taker}", partial(record_routes, self._move))
        take(f"lift the fence on {taker}", self._admit)
        if not self._steps.dry_run:
            self._steps.pause_seconds = time.monotonic() - self._pause_began
        for leg in [*self._draining.values(), *self._starting.values()]:
            leg.hand_back()
        if self._scope.command == "reverse":
            self._steps.warnings.append(
                f"the rows that were carried back have not been compared. Run `shardferry verify {self._move.name}`"
                " before you cancel the move, which drops the target's"
            )
        finish(self._record)

    def _give_up(self, error: BaseException, timeout: float) -> None:
        """Returns only if the handover was past its point of no return, and has now been carried through."""
        step = self._steps.taken[-1] if self._steps.taken else None
        self._ending.stop.set()
        self._beginning.stop.set()
        self._sides.let_go()
        serial = self._record.now.serial
        self._record.reload()
        handover = self._record.now.handover
        if handover is None or (isinstance(error, LeaseError) and self._record.now.serial != serial):
            raise error
        end_interrupted(self._move, self._record, self._sides, self._steps, max(timeout, _LEAST_RECOVERY_SECONDS))
        if handover.decided and isinstance(error, ShardferryError | TimeoutError):
            self._steps.warnings.append(f"a step had to be repeated: {error}")
            return
        unchanged = f"Keyspace {self._giver} takes the writes, as before."
        if isinstance(error, TimeoutError):
            why = f"the streams are lagging, and {error}" if step == "catch up" else error
            cause = f"the {handover.command} did not finish within {timeout:g} s, at `{step}`: {why}"
            raise ShardferryError(cause, remedy=f"{unchanged} Try again, or raise --timeout.") from error
        if isinstance(error, ShardferryError):
            error.remedy = f"{error.remedy or ''} {unchanged}".lstrip()
        raise error

    def _take_streams(self) -> None:
        """A worker that read the record just before it changed may claim a table again, but only once."""
        while True:
            self._on_takers(lambda fence: fence.evict_writers())
            self._on_givers(lambda fence: fence.evict_writers())
            for shard in self._giver.names:
                self._draining[shard] = self._legs.enter_context(closing(Drain(self._ending, shard)))
            for shard in () if self._one_way else self._taker.names:
                self._starting[shard] = self._legs.enter_context(closing(Drain(self._beginning, shard)))
            if all(leg.claim() for leg in [*self._draining.values(), *self._starting.values()]):
                return
            if time.monotonic() > self._deadline:
                raise TimeoutError("another run keeps claiming the tables")

    def _shut(self, fence: Fence) -> None:
        fence.install(self._tables, self._taker.side.refusal, self._deadline)
        # A refused writer keeps its lock until its transaction ends. Better to find that out before the pause.
        fence.hold(None, self._deadline)
        fence.let_go()

    def _shut_rest(self, shards: tuple[str, ...]) -> None:
        """They may still be copying, and lack some tables."""
        side, deadline = self._taker.side, self._deadline

        def shut(fence: Fence) -> None:
            fence.install(fence.existing(self._tables), side.refusal, deadline)
            self._sides.write_record(self._record.now, fence)

        self._sides.each(side.present(shards), shut, deadline)

    def _hold(self) -> None:
        catch_up = partial(self._on_legs, self._draining, Drain.approach)
        giver = self._giver
        self._pause_began = hold_all(self._sides, giver.fences, giver.side.refusal, self._deadline, catch_up)

    def _lock_deadline(self) -> float:
        """For a lock on the taker. The giver's writers wait for it too, so it gets only a tenth of the time left."""
        now = time.monotonic()
        return now + (self._deadline - now) / 10

    def _raise_counters(self) -> None:
        highest: dict[str, int] = {}
        for counters in self._sides.each(
            self._giver.fences, lambda f: f.counters(self._tables), self._deadline
        ).values():
            highest |= {table: max(next_id, highest.get(table, 1)) for table, next_id in counters.items()}

        def raise_all(fence: Fence) -> None:
            for table, next_id in fence.counters(highest).items():
                if next_id < highest[table]:
                    fence.raise_counter(table, highest[table], self._lock_deadline())

        if highest:
            self._on_takers(raise_all)

    def _create_triggers(self) -> None:
        work = {shard: (fence, self._found.triggers[shard]) for shard, fence in self._taker.fences.items()}
        self._sides.each(work, lambda pair: pair[0].create_triggers(pair[1], self._lock_deadline()), self._deadline)

    def _last_look(self) -> None:
        """Whatever follows the bookmarks is found by `complete`, or by the next switch."""
        self._bookmarks = self._passes.bookmarks()
        if self._scope.command == "switch":
            self._passes.check_again()
        else:
            # Before the point of no return, so that it is not lost if another command must finish this one.
            self._passes.carry_over(self._record.now, self._bookmarks, self._steps)

    def _seal(self) -> None:
        """The taker is held first, so that nothing can keep it from opening once the decision is made."""

        def seal(fence: Fence) -> None:
            if tables := fence.unguarded(self._tables):
                raise ShardferryError(f"{listed(tables)} lost the fence's triggers, as in an online schema change")
            fence.settle()

        self._on_takers(lambda fence: fence.hold(None, self._lock_deadline()))
        if time.monotonic() > self._deadline:
            raise TimeoutError("the steps before it took all the time")
        self._on_givers(seal)
        # Only now: of two workflows that seal at the same moment, at least one sees the other.
        for shard, fence in self._giver.fences.items():
            require_no_rival(self._scope.command, shard, fence, self._tables)

    def _admit(self) -> None:
        """The giver learns of the decision first, so that no older control store can have its fence lifted again."""
        write, deadline = (
            partial(self._sides.write_record, self._record.now),
            time.monotonic() + _LEAST_RECOVERY_SECONDS,
        )

        def admit(fence: Fence) -> None:
            write(fence)
            fence.settle()

        self._sides.each(self._giver.fences, write, deadline)
        self._sides.each(self._taker.fences, admit, deadline)

    def _require_ours(self) -> None:
        if load_cutover(self._move.store, self._move.name).serial != self._record.now.serial:
            raise LeaseError("another cutover command has taken over")

    def _on_givers(self, action: Callable[[Fence], None]) -> None:
        self._sides.each(self._giver.fences, action, self._deadline)

    def _on_takers(self, action: Callable[[Fence], None]) -> None:
        self._sides.each(self._taker.fences, action, self._deadline)

    def _on_legs(self, legs: dict[str, Drain], action: Callable[[Drain], None]) -> None:
        self._sides.each(legs, action, self._deadline, grace=0)
