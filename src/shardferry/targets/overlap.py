"""What a workflow needs from a target that can load several chunks of one table at once."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from shardferry.targets.base import Progress, Write

MOST_LOADERS = 8


@runtime_checkable
class Overlapping(Protocol):
    @property
    def loaders(self) -> int:
        """How many calls of `commit_in_turn` may run at once."""

    def add_loader(self) -> None:
        """Open one more connection, which lasts until the target is closed."""

    def commit_in_turn(self, write: Write, progress: Progress, await_turn: Callable[[], bool]) -> bool:
        """Add a chunk's rows now, and commit them with `progress` once `await_turn` has returned True.

        Returns False, having changed nothing, if it returns False or anything stands in the rows' way.
        """
