"""End an interrupted switch or reverse: roll it back before its point of no return, and forward after it."""

import time
from dataclasses import replace

from shardferry.connectors.fence import Fence
from shardferry.cutover.command import Command, Record
from shardferry.errors import ShardferryError
from shardferry.planning.fence_survey import Survey
from shardferry.state.cutovers import Cutover


def lift(fence: Fence, deadline: float) -> None:
    fence.evict_writers()
    if fence.is_closed():
        fence.hold(None, deadline)
        fence.commit_hold()


def end_interrupted(command: Command, *, check_fences: bool = True, timeout: float | None = None) -> None:
    """Writes are restored first, which needs only the side that is to take them, so the other may be down.

    With `check_fences`, refuse if the fences disagree with the record, which may come from a restored control store.
    """
    record, sides, steps = command.record, command.sides, command.steps
    handover = record.now.handover
    if handover is None:
        return
    old, new = sides.old_and_new(handover)
    opening = new if handover.decided else old
    fences = opening.fences
    if check_fences:
        command.require_agreement(needs_all=False)
    if opening.side is sides.source:
        fences = _own_sources(command, fences)
    deadline = time.monotonic() + (timeout or command.timeout)

    def admit(fence: Fence) -> None:
        if handover.decided and record.now.began_at:
            sides.write_record(record.now, fence)
        lift(fence, deadline)

    def clear(fence: Fence) -> None:
        fence.evict_writers()
        fence.drop_triggers(handover.triggers, deadline)

    # Raise the record's serial first, so that a command which is frozen, not dead, cannot pass the point of no return.
    direction = "forward" if handover.decided else "back"
    record.change(f"take over the unfinished {handover.command}, to roll it {direction}")
    try:
        if handover.decided:
            steps.take(f"route the writes to {new}", command.publish_routes)
        steps.take(f"lift the fence on {opening}", lambda: sides.each(fences, admit, deadline))
        if not handover.decided:
            steps.take(f"undo what was prepared on {new}", lambda: sides.each(new.fences, clear, deadline))
    except TimeoutError as error:
        raise ShardferryError(
            f"the {handover.command} is unfinished, and writes may still be refused: {error}",
            remedy="End that transaction, and run the command again.",
        ) from error
    finish(record)


def _own_sources(command: Command, fences: dict[str, Fence]) -> dict[str, Fence]:
    """Leave out the source fences that another move of this name has taken since the interruption."""
    workflow, cutover = command.sides.workflow, command.record.now
    states = {name: fence.state() for name, fence in fences.items()}
    # The application may be waiting, so the target is asked only if the source's marks leave a doubt.
    if all(state.mark and state.mark.move_id == workflow.move_id for state in states.values()):
        return fences
    found = Survey(workflow, states, command.peek_targets())
    return {name: fence for name, fence in fences.items() if found.owns_source(name, cutover)}


def finish(record: Record) -> None:
    now = record.now
    # With nothing switched, the choice of tables is free again.
    unswitched = Cutover(began_at=now.began_at, has_fences=now.has_fences)
    record.replace("leave the streams to the workers", replace(now, handover=None) if now.sources else unswitched)
