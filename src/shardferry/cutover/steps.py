"""The one path of a real command and its dry run: each change is a step, which a dry run only notes."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from shardferry.connectors.fence import Fence
from shardferry.errors import ConfigError, ShardferryError
from shardferry.planning.move import Move
from shardferry.state.cutovers import Cutover, load_cutover, save_cutover

TIMEOUT_SECONDS = 30.0
_NAMES_SHOWN = 8
_REASONS_SHOWN = 20


@dataclass
class Steps:
    """What a command did, or would do. With no steps, there was nothing to do."""

    dry_run: bool = False
    # Called with each step before it is taken.
    observer: Callable[[str], None] | None = field(default=None, repr=False)
    taken: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # How long neither side took writes.
    pause_seconds: float | None = None

    def take(self, what: str, action: Callable[[], object]) -> None:
        if self.observer:
            self.observer(what)
        self.taken.append(what)
        if not self.dry_run:
            action()


class Record:
    """A command's view of the cutover record. In a dry run it changes in memory only."""

    def __init__(self, move: Move, steps: Steps) -> None:
        self._move, self._steps = move, steps
        self.now: Cutover = load_cutover(move.store, move.name)

    def reload(self) -> None:
        self.now = load_cutover(self._move.store, self._move.name)

    def change(self, what: str, **changes: Any) -> None:
        """Raises LeaseError if another command has changed the record since it was read."""
        self.replace(what, replace(self.now, **changes))

    def replace(self, what: str, new: Cutover) -> None:
        changed = replace(new, serial=self.now.serial)

        def save() -> None:
            self.now = save_cutover(self._move.store, self._move.name, changed)

        self._steps.take(what, save)
        if self._steps.dry_run:
            self.now = changed


def take_on_each(
    steps: Steps, timeout: float, what: str, fences: Mapping[str, Fence], action: Callable[[Fence, float], None]
) -> None:
    """One step, on each shard in turn. Each may wait `timeout` for its locks. The work takes as long as it takes."""

    def on_each() -> None:
        for shard, fence in fences.items():
            try:
                action(fence, time.monotonic() + timeout)
            except ShardferryError as error:
                raise error.at(shard=shard) from error.__cause__

    steps.take(what, on_each)


def refuse(
    command: str, reasons: list[str], kind: type[ShardferryError] = ShardferryError, remedy: str | None = None
) -> None:
    """Raise an error that lists the reasons, if there are any."""
    reasons = [*dict.fromkeys(reasons)]
    more = [f"and {len(reasons) - _REASONS_SHOWN} more"] if len(reasons) > _REASONS_SHOWN else []
    if reasons:
        lines = "".join(f"\n- {reason.rstrip('.')}." for reason in reasons[:_REASONS_SHOWN] + more)
        raise kind(f"cannot {command}:{lines}" + (f"\n{remedy}" if remedy else ""))


def require_consent(command: str, losses: list[str], remedy: str, steps: Steps, *, is_given: bool) -> None:
    """For a step that would remove the last copy of some data."""
    if not is_given:
        refuse(command, losses, ConfigError, remedy)
    steps.warnings += [f"--allow-data-loss was given, though {loss.rstrip('.')}" for loss in dict.fromkeys(losses)]


def listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join([*names][:_NAMES_SHOWN]) + more
