"""End a handover that was interrupted: back before its point of no return, and forward after it."""

import time
from dataclasses import replace

from shardferry.connectors.fence import Fence
from shardferry.connectors.marks import Mark
from shardferry.cutover.sides import Side, Sides
from shardferry.cutover.steps import Record, Steps, listed
from shardferry.errors import ShardferryError
from shardferry.planning.fence_survey import Survey, require_agreement, survey
from shardferry.planning.move import Move
from shardferry.planning.routing_rules import record_routes
from shardferry.state.cutovers import Cutover, Handover


class Party:
    """The shards of one side that a handover takes the writes from, or gives them to."""

    def __init__(self, side: Side, names: tuple[str, ...]) -> None:
        self.side, self.names = side, names

    @property
    def fences(self) -> dict[str, Fence]:
        return self.side.fences(self.names)

    def __str__(self) -> str:
        return f"{self.side.keyspace.name} ({listed(self.names)})"


def parties(sides: Sides, handover: Handover) -> tuple[Party, Party]:
    """The giver and the taker."""
    source, target = Party(sides.source, handover.sources), Party(sides.target, handover.targets)
    return (source, target) if handover.command == "switch" else (target, source)


def lift(fence: Fence, deadline: float) -> None:
    fence.evict_writers()
    if fence.is_closed():
        fence.hold(None, deadline)
        fence.settle()


def end_interrupted(
    move: Move, record: Record, sides: Sides, steps: Steps, timeout: float, *, command: str | None = None
) -> None:
    """It first needs only the side that is to take writes, so that the other may be down.

    A `command` that did not begin the handover itself is refused if the fences disagree with the record, which may
    come from a restored control store.
    """
    handover = record.now.handover
    if handover is None:
        return
    giver, taker = parties(sides, handover)
    opening = taker if handover.decided else giver
    fences = opening.fences
    if command:
        require_agreement(move, command, needs_all=False)
    if opening.side is sides.source:
        fences = _own_sources(move, record.now, sides, fences)
    deadline = time.monotonic() + timeout

    def admit(fence: Fence) -> None:
        if handover.decided and record.now.began_at:
            sides.write_record(record.now, fence)
        lift(fence, deadline)

    def clear(fence: Fence) -> None:
        fence.evict_writers()
        fence.drop_triggers(handover.triggers, deadline)

    # The new serial comes first: a command that is frozen and not dead can then no longer pass the point of no return.
    record.change(
        f"take over the unfinished {handover.command}, to roll it {'forward' if handover.decided else 'back'}"
    )
    try:
        if handover.decided:
            steps.take(f"route the writes to {taker}", lambda: record_routes(move))
        steps.take(f"lift the fence on {opening}", lambda: sides.each(fences, admit, deadline))
        if not handover.decided:
            steps.take(f"undo what was prepared on {taker}", lambda: sides.each(taker.fences, clear, deadline))
    except TimeoutError as error:
        raise ShardferryError(
            f"the {handover.command} is unfinished, and writes may still be refused: {error}",
            remedy="End that transaction, and run the command again.",
        ) from error
    finish(record)


def _own_sources(move: Move, cutover: Cutover, sides: Sides, fences: dict[str, Fence]) -> dict[str, Fence]:
    """Another move of this name may have fenced the source since the handover was interrupted."""
    states, ours = {name: fence.state() for name, fence in fences.items()}, Mark.of(sides.workflow)
    # The application may be waiting, so the target is asked only if the marks do not settle it.
    if all(state.mark and state.mark.move_id == ours.move_id for state in states.values()):
        return fences
    found = Survey(sides.workflow, states, survey(move, sides.workflow, cutover)[0].targets)
    return {name: fence for name, fence in fences.items() if found.owns_source(name, cutover)}


def finish(record: Record) -> None:
    now = record.now
    # With nothing switched, the choice of tables is free again.
    unswitched = Cutover(began_at=now.began_at, has_fences=now.has_fences)
    record.replace("leave the streams to the workers", replace(now, handover=None) if now.sources else unswitched)
