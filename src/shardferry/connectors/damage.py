"""What the engine needs from a target that notices when its rows are no longer those that a checkpoint describes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from shardferry.connectors.target import Target
from shardferry.errors import ShardferryError
from shardferry.model.checkpoint import Checkpoint


@dataclass(frozen=True)
class Damage:
    """A sign that a target table no longer has the rows that its checkpoint describes, as after a restore."""

    # A clause that can follow "since".
    cause: str
    # The checkpoint that no longer holds, if there is one to verify and repair the rows by.
    checkpoint: Checkpoint | None = None


@runtime_checkable
class NoticesDamage(Protocol):
    """A target that can tell when one of its tables has been restored or changed by others."""

    def damaged(self) -> dict[str, Damage]:
        """By table, as last seen. `checkpoints` and `claim` give such a table no checkpoint."""


def damaged_tables(target: Target) -> dict[str, Damage]:
    return target.damaged() if isinstance(target, NoticesDamage) else {}


def cancel_refusal(at_risk: Sequence[str]) -> ShardferryError:
    remedy = "Save those rows elsewhere, and pass --allow-data-loss."
    return ShardferryError(f"cannot cancel: {'; '.join(at_risk)}", remedy=remedy)


def checkpoints_to_verify(target: Target) -> dict[str, Checkpoint]:
    """Damaged tables are included: a verification shows which of their rows differ."""
    found = target.checkpoints()
    return {table: damage.checkpoint for table, damage in damaged_tables(target).items() if damage.checkpoint} | found
