"""What all cutover commands share: the cutover record, the locked fences, and how to end an interrupted handover."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from shardferry.connectors.fence import Fence
from shardferry.cutover.events import enable_events
from shardferry.cutover.sides import Sides, states_of
from shardferry.cutover.steps import Steps, listed
from shardferry.cutover.triggers import restore_triggers, suspend_triggers
from shardferry.errors import ConfigError, LeaseError, ShardferryError
from shardferry.planning.catalog import OTHER_ROWS
from shardferry.planning.fence_survey import Survey, check_fences, survey
from shardferry.planning.key_routers import moves_other_rows
from shardferry.planning.move import Move
from shardferry.planning.routing_rules import record_routes
from shardferry.state import ControlStore
from shardferry.state.cutovers import Cutover, load_cutover, save_cutover

_MAX_TIMEOUT_SECONDS = 86_400
_COMMANDS_FOR_ANY_WORKFLOW = ("cancel", "recover")


class Record:
    """A command's view of the cutover record. In a dry run it changes in memory only."""

    def __init__(self, store: ControlStore, workflow: str, steps: Steps) -> None:
        self._store, self._workflow, self._steps = store, workflow, steps
        self.reload()

    def reload(self) -> None:
        self.now: Cutover = load_cutover(self._store, self._workflow)

    def change(self, what: str, **changes: Any) -> None:
        """Raises LeaseError if another command has changed the record since it was read."""
        self.replace(what, replace(self.now, **changes))

    def replace(self, what: str, new: Cutover) -> None:
        changed = replace(new, serial=self.now.serial)
        self.now = self._steps.take(what, save_cutover, self._store, self._workflow, changed) or changed

    def require_unchanged(self) -> None:
        if load_cutover(self._store, self._workflow).serial != self.now.serial:
            raise LeaseError("another cutover command has taken over")

    def end_handover(self) -> None:
        # With nothing switched, the choice of tables is free again.
        unswitched = Cutover(began_at=self.now.began_at, has_fences=self.now.has_fences)
        ended = replace(self.now, handover=None) if self.now.sources else unswitched
        self.replace("leave the streams to the workers", ended)


class Command:
    """One run of `switch`, `reverse`, `complete`, `cancel` or `recover`."""

    def __init__(self, move: Move, name: str, steps: Steps, timeout: float) -> None:
        self._move, self.name, self.steps, self.timeout = move, name, steps, timeout
        self.store, self.others = move.store, move.others
        self.sides = Sides(move.identified())
        self.record = Record(move.store, move.name, steps)

    def on_each(self, what: str, fences: Mapping[str, Fence], action: Callable[[Fence, float], None]) -> None:
        """Take one step, shard after shard. `action` gets a deadline for its lock waits, and not for its work."""

        def run() -> None:
            for shard, fence in fences.items():
                try:
                    action(fence, time.monotonic() + self.timeout)
                except ShardferryError as error:
                    raise error.at(shard=shard) from error.__cause__

        self.steps.take(what, run)

    def require_agreement(self, *, needs_all: bool = True) -> None:
        """Refuse if the fences disagree with the control store or, with `needs_all`, if one cannot be read."""
        errors = check_fences(self._move)
        if block := self._move.catalog().disagreement:
            raise ShardferryError(f"cannot {self.name}: {block.reason}")
        if not self.record.now.ending and moves_other_rows(self._move.workflow, self.store):
            raise ConfigError(f"cannot {self.name}: {OTHER_ROWS}")
        if errors and needs_all:
            raise errors[0]

    def publish_routes(self) -> None:
        record_routes(self._move.catalog(), self.store)

    def end_interrupted(self, *, checks_fences: bool = True, timeout: float | None = None) -> None:
        """End an interrupted switch or reverse: roll it back before its commit point, and forward after it.

        Writes are restored first, which needs only the side that is to take them, so the other may be down.
        With `checks_fences`, refuse if the fences disagree with the record, which may be from a restored control store.
        """
        record, sides, steps = self.record, self.sides, self.steps
        handover = record.now.handover
        if handover is None:
            return
        old, new = sides.old_and_new(handover)
        opening = new if handover.decided else old
        fences = opening.fences
        if checks_fences:
            self.require_agreement(needs_all=False)
        if opening.side is sides.source:
            fences = self._own_sources(fences)
        deadline = time.monotonic() + (timeout or self.timeout)

        def admit(fence: Fence) -> None:
            if handover.decided and record.now.began_at:
                sides.write_record(record.now, fence)
            if handover.decided:
                fence.objects.save_triggers(())  # It got the other side's, before the commit point.
            lift(fence, deadline)

        def clear(fence: Fence) -> None:
            fence.evict_writers()
            ours = [each.name for each in fence.triggers(record.now.tables) if each.name in handover.triggers]
            fence.drop_triggers(ours, deadline)

        # Raise the record's serial first, so that a command that is merely frozen cannot pass the commit point.
        direction = "forward" if handover.decided else "back"
        record.change(f"take over the unfinished {handover.command}, to roll it {direction}")
        try:
            if handover.decided:
                steps.take(f"route the writes to {new}", self.publish_routes)
            steps.take(f"lift the fence on {opening}", lambda: sides.each(fences, admit, deadline))
            if not handover.decided:
                steps.take(f"undo what was prepared on {new}", lambda: sides.each(new.fences, clear, deadline))
        except TimeoutError as error:
            raise ShardferryError(
                f"the {handover.command} is unfinished, and writes may still be refused: {error}",
                remedy="End that transaction, and run the command again.",
            ) from error
        if handover.decided:
            try:
                self.drop_old_triggers(timeout or self.timeout)
            except TimeoutError as error:
                raise ShardferryError(
                    f"{new} takes the writes, but none is carried to {old} until its triggers are dropped: {error}",
                    remedy="End that transaction, and run the command again.",
                ) from error
        record.end_handover()

    def drop_old_triggers(self, timeout: float) -> None:
        """End a decided handover. Its record keeps the streams idle until then, so no trigger fires for their rows."""
        cutover = self.record.now
        handover = cutover.handover
        assert handover is not None
        old, _ = self.sides.old_and_new(handover)
        # With no reverse replication, nothing writes the source any more, and its triggers stay.
        is_one_way = handover.command == "switch" and {*handover.targets} <= {*cutover.one_way}

        def drop() -> None:
            deadline = time.monotonic() + timeout
            self.sides.each(old.fences, lambda fence: suspend_triggers(fence, cutover.tables, deadline), deadline)

        if handover.triggers and not is_one_way:
            self.steps.take(f"save the triggers {listed(handover.triggers)} on {old}, and drop them there", drop)

    def _own_sources(self, fences: dict[str, Fence]) -> dict[str, Fence]:
        """Leave out the source fences that another move of this name has taken since the interruption."""
        workflow, cutover = self.sides.workflow, self.record.now
        states = states_of(fences)
        # The application may be waiting, so the target is asked only if the source's marks leave a doubt.
        if all(state.mark and state.mark.move_id == workflow.move_id for state in states.values()):
            return fences
        peeked, _ = survey(workflow, cutover, self._move.connections)
        found = Survey(workflow, states, peeked.targets)
        return {name: fence for name, fence in fences.items() if found.owns_source(name, cutover)}


def lift(fence: Fence, deadline: float) -> None:
    """Let the application write the shard, once it has its triggers and no stream is writing it."""
    fence.evict_writers()
    if fence.is_closed():
        restore_triggers(fence, deadline)
        fence.hold(None, deadline)
        fence.commit_hold()
    enable_events(fence)


@contextmanager
def running(move: Move, command: str, steps: Steps | None, timeout: float) -> Iterator[Command]:
    """Refuse a command that the workflow cannot take. On leaving, unlock the fences and name the workflow in errors."""
    try:
        if not 0 < timeout <= _MAX_TIMEOUT_SECONDS:
            cause = f"the timeout cannot be {timeout:g}"
            raise ConfigError(cause, remedy=f"Give up to {_MAX_TIMEOUT_SECONDS} seconds.")
        target = move.workflow.target
        if not target.capabilities.cuts_over and command not in _COMMANDS_FOR_ANY_WORKFLOW:
            raise ConfigError(
                f"cannot {command}: keyspace {target.name} is {target.capabilities.title}, which takes no application's"
                " writes by a cutover",
                remedy="A cutover is between MySQL keyspaces. To end this workflow, use `shardferry stop`.",
            )
        if move.workflow.mode != "stream" and command not in _COMMANDS_FOR_ANY_WORKFLOW:
            cause = f"cannot {command}: with `mode: snapshot`, the writes made since the copy would be lost"
            raise ConfigError(cause, remedy="Use `mode: stream`.")
        run = Command(move, command, steps or Steps(), timeout)
        with closing(run.sides):
            yield run
    except TimeoutError as error:
        cause = f"`{command}` did not finish within {timeout:g} s: {error}"
        raise ShardferryError(cause, remedy="Run it again to go on.", workflow=move.name) from error
    except ShardferryError as error:
        raise error.at(workflow=move.name) from error.__cause__
