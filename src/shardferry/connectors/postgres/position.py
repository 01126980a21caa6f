"""Places in the WAL, and which transactions a snapshot shows."""

from dataclasses import dataclass
from typing import Self

_XIDS = 1 << 32


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def show_lsn(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


@dataclass(frozen=True)
class Position:
    """A place in the WAL. Every transaction whose commit record starts before `lsn` has been applied.

    An LSN means nothing on another cluster, or after a promotion, which can give the same numbers to other records.
    """

    system: str
    timeline: str
    lsn: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """A position that another kind of source saved becomes one that matches no cluster."""
        match text.split(" "):
            case ["wal", system, timeline, lsn]:
                return cls(system, timeline, parse_lsn(lsn))
            case _:
                return cls("", "", 0)

    def shares_history(self, other: Self) -> bool:
        return (self.system, self.timeline) == (other.system, other.timeline)

    def __str__(self) -> str:
        return f"wal {self.system} {self.timeline} {show_lsn(self.lsn)}"


class Visibility:
    """The transactions that a snapshot shows. `pg_current_snapshot()` gives 64-bit ids, where the WAL's have 32."""

    def __init__(self, text: str) -> None:
        _, end, running = text.split(":")
        self._end = int(end)
        self._running = {int(xid) % _XIDS for xid in running.split(",") if xid}

    def shows(self, xid: int) -> bool:
        """Whether the snapshot shows a transaction that is known to have committed."""
        return (xid - self._end) % _XIDS >= _XIDS // 2 and xid not in self._running
