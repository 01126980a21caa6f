"""The replication slot that holds one workflow's WAL in one database. Nobody reads from it: see `feed`."""

import hashlib
import logging
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from shardferry.connectors.postgres.connection import LIMIT_REACHED, NO_LOCK, NO_SUCH_OBJECT, NOT_IN_STATE, Connection
from shardferry.connectors.postgres.wal import Position, Wal, parse_lsn, show_lsn
from shardferry.connectors.source import RetainedLog
from shardferry.errors import ServerError, TransientError
from shardferry.model.schema import FIRST_FORMAT
from shardferry.model.workflow import Workflow

_log = logging.getLogger(__name__)
# One lock keeps the slot from advancing, and the other lets one run at a time create it.
_ADVANCING, _CREATING = 0, 1
_READER_EXIT_SECONDS = 3.0
MORE_SLOTS = "Raise max_replication_slots, and restart the server: a workflow needs up to 3 for each source shard."
LOGICAL = "Run: ALTER SYSTEM SET wal_level = logical; and restart the server. On RDS, set rds.logical_replication to 1."


def slot_name(workflow: str, database: str, move_id: str = FIRST_FORMAT) -> str:
    """Slots are named across the whole cluster, in at most 63 lower-case characters. Readers add 9."""
    move = "" if move_id.startswith(FIRST_FORMAT) else f"/{move_id}"
    digest = hashlib.sha256(f"{workflow}/{database}{move}".encode()).hexdigest()[:8]
    return f"shardferry_{workflow.lower().replace('-', '_')[:32]}_{digest}"


def copy_slot(connection: Connection, slot: str) -> tuple[str, int]:
    """Make a copy that lasts as long as the connection. Returns its name, and the earliest position it can serve."""
    copy = f"{slot}_{uuid.uuid4().hex[:8]}"
    try:
        floor = connection.value("SELECT lsn::text FROM pg_copy_logical_replication_slot(%s, %s, true)", slot, copy)
    except ServerError as error:
        # Otherwise the slot was lost a moment ago, which the next attempt finds out.
        if error.code in (LIMIT_REACHED, NO_SUCH_OBJECT, NOT_IN_STATE):
            raise TransientError(error.cause, remedy=MORE_SLOTS if error.code == LIMIT_REACHED else None) from None
        raise
    return copy, parse_lsn(floor)


@dataclass(frozen=True)
class SlotState:
    """What pg_replication_slots shows of the slot."""

    # The earliest position that it can serve. None if it is lost, or still being made.
    floor: int | None
    bytes: int | None
    # Why it can no longer be used.
    loss: str | None = None


class Slot:
    """One workflow's permanent replication slot."""

    def __init__(self, connection: Connection, wal: Wal, workflow: Workflow) -> None:
        self._connection, self._wal = connection, wal
        self.name = slot_name(workflow.name, connection.endpoint.database, workflow.move_id)
        self._key = int.from_bytes(hashlib.sha256(self.name.encode()).digest()[:4], signed=True)

    def state(self) -> SlotState | None:
        found = self._connection.query(
            "SELECT confirmed_flush_lsn::text, restart_lsn IS NULL OR wal_status = 'lost',"
            " CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - restart_lsn,"
            " database = current_database() FROM pg_replication_slots WHERE slot_name = %s",
            self.name,
        )
        for floor, is_lost, size, is_ours in found:
            if is_lost:
                return SlotState(None, None, "has lost its WAL")
            if not is_ours:
                return SlotState(None, max(0, int(size)), "belongs to a database that had this one's name")
            return SlotState(floor and parse_lsn(floor), max(0, int(size)))
        return None

    def floor(self) -> int | None:
        """The earliest position that it can serve, if any."""
        state = self.state()
        return state.floor if state else None

    def ensure(self, seconds: float) -> None:
        """Create the slot if it is missing or lost. The server first waits for all open write transactions."""
        self._wal.require_primary()
        if self.floor():
            return
        with self._locked(_CREATING):
            if (state := self.state()) and state.floor:
                return
            if state:
                self._connection.query("SELECT pg_drop_replication_slot(%s)", self.name)
            for (pid,) in self._connection.query(
                "SELECT pid FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND xact_start < now() - interval '5s'"
            ):
                _log.warning("The slot %s is waiting for the open transaction of process %s", self.name, pid)
            try:
                self._connection.query(
                    "SET LOCAL lock_timeout = %s; SELECT pg_create_logical_replication_slot(%s, 'pgoutput')",
                    min(int(seconds * 1000), 2**31 - 1),
                    self.name,
                )
            except ServerError as error:
                if error.code == NO_LOCK:
                    cause = f"{self._connection.endpoint} cannot make a slot until its older transactions have ended"
                    raise TransientError(cause, remedy="See pg_stat_activity and pg_prepared_xacts.") from None
                if error.code in (LIMIT_REACHED, NOT_IN_STATE):
                    remedy = MORE_SLOTS if error.code == LIMIT_REACHED else LOGICAL
                    raise ServerError(error.cause, remedy=remedy) from None
                raise

    def retaining(self) -> AbstractContextManager[None]:
        return self._locked(_ADVANCING, "_shared")

    def acknowledge(self, saved: Callable[[], Collection[str]]) -> None:
        """Advance the slot to the earliest saved position, unless another run is holding it back."""
        if not self._connection.value("SELECT pg_try_advisory_lock(%s, %s)", self._key, _ADVANCING):
            return
        try:
            floor, end = self.floor(), self._wal.end()
            if floor is None:
                return
            # Ignore a position that the slot cannot serve: its table needs a new copy anyway.
            positions = map(Position.parse, saved())
            needed = [each.lsn for each in positions if each.shares_history(end) and each.lsn >= floor]
            if (goal := min([end.lsn, *needed])) > floor:
                self._advance(goal)
        finally:
            self._unlock(_ADVANCING)

    def held(self) -> RetainedLog | None:
        state = self.state()
        return RetainedLog(f"replication slot {self.name}", state.bytes) if state else None

    def release(self) -> None:
        """Drop the slot. The readers' temporary copies are dropped when their connections close."""
        with self._locked(_ADVANCING):
            self._connection.query(
                "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %s", self.name
            )

    def await_gone(self, copy: str) -> None:
        """A temporary slot outlives its connection by a moment, in which the next reader could find none free."""
        deadline = time.monotonic() + _READER_EXIT_SECONDS
        sql = "SELECT 1 FROM pg_replication_slots WHERE slot_name = %s"
        while self._connection.query(sql, copy) and time.monotonic() < deadline:
            time.sleep(0.005)

    def _advance(self, lsn: int) -> None:
        try:
            self._connection.query("SELECT pg_replication_slot_advance(%s, %s)", self.name, show_lsn(lsn))
        except ServerError:
            # If it was lost just now, the next batch finds that out.
            if self.floor():
                raise

    @contextmanager
    def _locked(self, lock: int, mode: str = "") -> Iterator[None]:
        self._connection.query(f"SELECT pg_advisory_lock{mode}(%s, %s)", self._key, lock)
        try:
            yield
        finally:
            self._unlock(lock, mode)

    def _unlock(self, lock: int, mode: str = "") -> None:
        if not self._connection.driver.closed:
            self._connection.query(f"SELECT pg_advisory_unlock{mode}(%s, %s)", self._key, lock)
