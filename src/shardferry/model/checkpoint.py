"""How far one table has been replicated on one stream."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from shardferry.model.schema import Table
from shardferry.model.stored import stored


class Phase(StrEnum):
    """The steps of a copy, in order. The values are the stored names."""

    # Reading the source's rows, chunk by chunk.
    COPYING = "copying"
    # In a re-copy, or after DDL removed rows: paging through the target's rows, to delete those the source lacks.
    DELETING_STALE = "sweeping"
    # The rows are in, and the changes made during the copy are still to be applied.
    CATCHING_UP = "joining"
    LIVE = "live"


@stored(
    "phase table fingerprint generation clock position cursor is_recopy scanned rows bytes", high_watermark="horizon"
)
@dataclass(frozen=True)
class Checkpoint:
    """How far one table has come on one stream. It commits in the same transaction as the rows that it describes."""

    phase: Phase
    table: Table
    # A digest of the filters, excluded columns and sharding under which the rows were copied.
    fingerprint: str
    # The user's latest request for a new copy when this one began.
    generation: int
    # The source's time when this copy began. It tells one copy from the next.
    clock: float
    # Where CDC goes on from in the source's log. None with `mode: snapshot`.
    position: str | None = None
    # The furthest that the source's log had come when any of the rows was read.
    high_watermark: str | None = None
    # The last key of the last committed chunk.
    cursor: str | None = None
    is_recopy: bool = False
    scanned: int = 0
    rows: int = 0
    bytes: int = 0

    @property
    def version(self) -> tuple[str, int]:
        return self.fingerprint, self.generation

    def is_same_live_copy(self, other: Self) -> bool:
        return (self.phase, self.clock, self.table) == (Phase.LIVE, other.clock, other.table)

    def at_end_of_pass(self) -> Self:
        """The checkpoint to commit with the last chunk of the source's rows, or of the target's."""
        if self.phase == Phase.COPYING and self.is_recopy and self.table.key:
            return replace(self, cursor=None, phase=Phase.DELETING_STALE)
        return replace(self, cursor=None, phase=Phase.LIVE if self.position is None else Phase.CATCHING_UP)

    def after_changes(self, position: str, *, is_caught_up: bool) -> Self:
        """The checkpoint to commit with the changes up to this log position."""
        is_live = is_caught_up and self.phase == Phase.CATCHING_UP
        return replace(self, position=position, phase=Phase.LIVE if is_live else self.phase)
