"""What all cutover commands share: the checks that they begin with, the cutover record, and the locked fences."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from shardferry.connectors.fence import Fence, FenceState
from shardferry.cutover.sides import Sides
from shardferry.cutover.steps import Steps
from shardferry.errors import ConfigError, ShardferryError
from shardferry.planning.fence_survey import check_fences, survey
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

        def save() -> None:
            self.now = save_cutover(self._store, self._workflow, changed)

        self._steps.take(what, save)
        if self._steps.dry_run:
            self.now = changed


class Command:
    """One run of `switch`, `reverse`, `complete`, `cancel` or `recover`."""

    def __init__(self, move: Move, name: str, steps: Steps, timeout: float) -> None:
        self._move, self.name, self.steps, self.timeout = move, name, steps, timeout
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
        if errors and needs_all:
            raise errors[0]

    def peek_targets(self) -> Mapping[str, FenceState]:
        """The fences of the target shards that answer, read without locking them."""
        return survey(self.sides.workflow, self.record.now, self._move.connections)[0].targets

    def publish_routes(self) -> None:
        record_routes(self._move.catalog(), self._move.store)


@contextmanager
def running(move: Move, command: str, steps: Steps | None, timeout: float) -> Iterator[Command]:
    """Refuse a command that the workflow cannot take. On leaving, unlock the fences and name the workflow in errors."""
    workflow = move.workflow
    try:
        if math.isnan(timeout) or not 0 < timeout <= _MAX_TIMEOUT_SECONDS:
            raise ConfigError(
                f"the timeout cannot be {timeout:g}", remedy=f"Give up to {_MAX_TIMEOUT_SECONDS} seconds."
            )
        target = workflow.target
        if not target.capabilities.cuts_over and command not in _COMMANDS_FOR_ANY_WORKFLOW:
            raise ConfigError(
                f"cannot {command}: keyspace {target.name} is {target.capabilities.title}, which takes no application's"
                " writes by a cutover",
                remedy="A cutover is between MySQL keyspaces. To end this workflow, use `shardferry stop`.",
            )
        if workflow.mode != "stream" and command not in _COMMANDS_FOR_ANY_WORKFLOW:
            raise ConfigError(
                f"cannot {command}: with `mode: snapshot`, the writes made since the copy would be lost",
                remedy="Use `mode: stream`.",
            )
        run = Command(move, command, steps or Steps(), timeout)
        with closing(run.sides):
            yield run
    except TimeoutError as error:
        cause = f"`{command}` did not finish within {timeout:g} s: {error}"
        raise ShardferryError(cause, remedy="Run it again to go on.", workflow=move.name) from error
    except ShardferryError as error:
        raise error.at(workflow=move.name) from error.__cause__
