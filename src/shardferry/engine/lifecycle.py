"""The lifecycle of one table on one stream. `next_action` is the only place that decides a table's next step.

Workers carry its actions out, a run's outcomes are the actions that remain, and `status` shows their states.
docs/architecture.md has the diagram.
"""

from dataclasses import dataclass
from typing import Literal, Protocol

from shardferry.model.checkpoint import Phase
from shardferry.model.flow import Flow

# What users see. A table that is not chosen has no flows, and is `not replicated`.
State = Literal["blocked", "paused", "copying", "waiting", "indexing", "live", "switched", "not replicated"]


@dataclass(frozen=True)
class Action:
    """A flow's next step, with the reason for it where a user needs one, and the state that it shows as."""

    reason: str | None = None
    state: State = "copying"


@dataclass(frozen=True)
class BeginCopy(Action):
    """The start of a copy: create or alter the target table, and save the log position to catch up from."""

    state: State = "waiting"


class CopyChunk(Action):
    """The copy of the rows after the checkpoint's cursor."""


class DeleteStale(Action):
    """The deleting of the target's rows that the source no longer has: after a re-copy, or DDL that removed rows."""


class CatchUp(Action):
    """CDC: apply the changes after the checkpoint's log position."""


@dataclass(frozen=True)
class BuildIndexes(Action):
    """The adding of the indexes and constraints that were deferred during the copy."""

    state: State = "indexing"


class Wait(Action):
    """No work for this run: the flow is up to date, paused or switched, or another run is writing it."""


@dataclass(frozen=True)
class Blocked(Action):
    """An error that keeps the flow from going on."""

    state: State = "blocked"


# What a worker finds when it tries a step: that the flow has reached the run's goal, or that it cannot be claimed.
UP_TO_DATE = Wait(state="live")
CLAIMED_ELSEWHERE = Wait("another run is writing it", "waiting")


class Saved(Protocol):
    """What the lifecycle reads of a checkpoint. `status` gives it the control store's summary of one."""

    @property
    def phase(self) -> Phase: ...

    @property
    def version(self) -> tuple[str, int]: ...

    @property
    def position(self) -> str | None: ...


def next_action(flow: Flow, checkpoint: Saved | None, now: float = 0.0) -> Action:
    """A pure function. `now` is on the clock of `flow.catch_up_due`."""
    if flow.blocked:
        return Blocked(flow.blocked)
    if flow.paused:
        return Wait(flow.paused, "paused")
    if flow.switched:
        return Wait(flow.switched, "switched")
    if checkpoint is None:
        return BeginCopy()
    if checkpoint.version[1] != flow.version[1]:
        return BeginCopy("copying again, as asked")
    if checkpoint.version != flow.version:
        return BeginCopy("copying again, since its filters or other settings have changed")
    if checkpoint.phase == Phase.LIVE:
        if flow.lacks_indexes:
            return BuildIndexes("it has indexes or constraints to add")
        return CatchUp(state="live") if checkpoint.position else UP_TO_DATE
    if checkpoint.phase == Phase.CATCHING_UP or (checkpoint.position and now > flow.catch_up_due):
        return CatchUp()
    return CopyChunk() if checkpoint.phase == Phase.COPYING else DeleteStale()


def is_copied(flow: Flow, checkpoint: Saved | None) -> bool:
    """Whether the target has all of the flow's rows, under the filters now in force."""
    return next_action(flow, checkpoint).state in ("indexing", "live")
