"""Places in the WAL: where it ends, and from where in it a new copy is sure to miss nothing."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from shardferry.connectors.postgres.connection import Connection
from shardferry.errors import ServerError, TableError

_XIDS = 1 << 32
# How long to wait for another session's commit to flush the WAL, before we flush it ourselves.
_FLUSH_WAITS = (0.002, 0.005, 0.01)
_POLL_SECONDS = 0.05
NOT_A_STANDBY = "Name the primary, or use `mode: snapshot`."
_WRITERS = """
SELECT virtualtransaction, pid FROM pg_locks
WHERE locktype = 'relation' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND relation = ANY (%s::oid[]) AND granted
  AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'ShareUpdateExclusiveLock', 'ShareLock')
"""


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
        """Of a position or a high watermark. One that another kind of source saved matches no cluster."""
        match text.split(" "):
            case ["wal", system, timeline, lsn, *_]:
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


class Wal:
    """The WAL of one primary."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._side: Connection | None = None

    @cached_property
    def _history(self) -> tuple[str, str]:
        """The system id and timeline. On a primary they cannot change while a connection lasts."""
        if self._connection.value("SELECT pg_is_in_recovery()"):
            raise ServerError(f"{self._connection.endpoint} is a standby", remedy=NOT_A_STANDBY)
        [(system, timeline)] = self._connection.query(
            "SELECT system_identifier::text, left(pg_walfile_name(pg_current_wal_lsn()), 8) FROM pg_control_system()"
        )
        return system, timeline

    def require_primary(self) -> None:
        self.at(0)

    def at(self, lsn: int) -> Position:
        return Position(*self._history, lsn)

    def end(self) -> Position:
        """A position past every visible commit, up to which the WAL has been flushed.

        An asynchronous commit is visible before it is flushed, and until then can be neither decoded nor relied on.
        """
        self.require_primary()
        [(end, is_flushed)] = self._connection.query(
            "SELECT lsn::text, pg_current_wal_flush_lsn() >= lsn FROM pg_current_wal_insert_lsn() AS lsn"
        )
        if not (is_flushed or self._await_flush(end)):
            # Flush by committing a write. That takes a second connection, since ours may be inside a snapshot.
            self._side = self._side or Connection(self._connection.endpoint)
            self._side.query("SELECT pg_logical_emit_message(true, 'shardferry', '')")
        return self.at(parse_lsn(end))

    def visibility(self) -> Visibility:
        return Visibility(self._connection.value("SELECT pg_current_snapshot()::text"))

    def await_writers(self, relations: Collection[int], seconds: float) -> None:
        """Wait for the transactions that are writing these relations now. They hold their locks until they are visible.

        A copy could otherwise miss one that has logged its commit already, or that wrote before the table was
        published.
        """
        deadline = time.monotonic() + seconds
        # PREPARE moves a transaction's locks to a new holder with no process, so wait a second time for those.
        for only_prepared in (False, True):
            waiting = {each for each in self._writers(relations) if each[1] is None or not only_prepared}
            while waiting:
                if time.monotonic() > deadline:
                    pid = next(iter(waiting))[1]
                    who = f"a transaction of process {pid}" if pid else "a prepared transaction"
                    raise TableError(
                        f"its copy cannot begin until {who}, which has written to it, has ended",
                        remedy="The next run tries again.",
                    )
                time.sleep(_POLL_SECONDS)
                waiting &= self._writers(relations)

    def close(self) -> None:
        if self._side is not None:
            self._side.close()

    def _await_flush(self, lsn: str) -> bool:
        for wait in _FLUSH_WAITS:
            time.sleep(wait)
            if self._connection.value("SELECT pg_current_wal_flush_lsn() >= %s::pg_lsn", lsn):
                return True
        return False

    def _writers(self, relations: Collection[int]) -> set[tuple[str, int | None]]:
        return set(self._connection.query(_WRITERS, list(relations)))
