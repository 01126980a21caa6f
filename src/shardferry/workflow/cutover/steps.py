"""The one path of a real command and its dry run: each change is a step, which a dry run only notes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

from shardferry.state.cutovers import Cutover, load_cutover, save_cutover
from shardferry.workflow.move import Move

TIMEOUT_SECONDS = 30.0
_NAMES_SHOWN = 8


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
        changed = replace(self.now, **changes)

        def save() -> None:
            self.now = save_cutover(self._move.store, self._move.name, changed)

        self._steps.take(what, save)
        if self._steps.dry_run:
            self.now = changed


def listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join([*names][:_NAMES_SHOWN]) + more
