"""Name the sessions that keep a cutover from a lock. Never by their statements, which hold the users' data."""

import logging
import time
from collections.abc import Collection
from functools import cached_property

from shardferry.connectors.lock_waits import POLL_SECONDS
from shardferry.connectors.mysql.connection import DENIED, Connection, ignoring
from shardferry.connectors.mysql.grants import Grants
from shardferry.connectors.mysql.metadata_locks import MetadataLock, read_locks, remedy_to_show_locks, shows_locks
from shardferry.connectors.mysql.settings import Settings

_log = logging.getLogger(__name__)
_MAX_NAMED = 5


class Blockers:
    """A view of the sessions that hold the locks which a cutover needs."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._warned: set[object] = set()

    @cached_property
    def are_visible(self) -> bool:
        """Whether the server tells this account who holds which table."""
        return shows_locks(self._connection)

    def holders(self, tables: Collection[str]) -> set[MetadataLock]:
        """The locks granted on these tables. Call it only if `are_visible`."""
        return {lock for lock in read_locks(self._connection, tables) if lock.is_granted}

    def report(self, problem: str, tables: Collection[str]) -> str:
        """Returns `problem` with the sessions that cause it, and warns of it unless it has already."""
        if self.are_visible:
            earlier = self.holders(tables)
            # Short transactions come and go, and are not the cause.
            time.sleep(POLL_SECONDS)
            named = self._describe(self.holders(tables) & earlier or earlier)
            text = f"{problem}: {_listed(named)}" if named else problem
        elif (oldest := self._open_transactions()) is None:
            named, text = {}, f"{problem} ({self._how_to_name()})"
        else:
            oldest = {number: (who, age) for number, (who, age) in oldest.items() if age} or oldest
            named = {number: f"connection {number} of {who}, open for {age} s" for number, (who, age) in oldest.items()}
            text = f"{problem}; the oldest on the server: {_listed(named)}" if named else problem
        if (key := (problem, next(iter(named), None))) not in self._warned:
            self._warned.add(key)
            _log.warning("%s: waiting, since %s", self._connection.endpoint, text)
        return text

    def report_users(self, table: str, with_neighbours: Collection[str] = ()) -> str:
        """`report` the transactions that keep DDL from a table."""
        return self.report(f"an open transaction is using table {table}", with_neighbours or [table])

    def _describe(self, locks: Collection[MetadataLock]) -> dict[int, str]:
        ages = {number: age for number, (_, age) in (self._open_transactions() or {}).items()}
        named = {}
        for lock in sorted(locks, key=lambda lock: (-ages.get(lock.connection_id, lock.seconds), lock.connection_id)):
            number = lock.connection_id
            age = f", open for {ages[number]} s" if number in ages else ""
            state = "idle" if lock.is_idle else "in a statement"
            named[number] = f"connection {number} of {lock.account}{age}, {state} for {lock.seconds} s"
        return named

    def _open_transactions(self) -> dict[int, tuple[str, int]] | None:
        """Account and age by connection, oldest first. None without the PROCESS privilege."""
        with ignoring(*DENIED):
            rows = self._connection.query(
                "SELECT p.ID, CONCAT(p.USER, '@', SUBSTRING_INDEX(p.HOST, ':', 1)),"
                # InnoDB shows its times in the system's zone, whatever the session's.
                " TIMESTAMPDIFF(SECOND, x.trx_started, CONVERT_TZ(NOW(), '+00:00', 'SYSTEM')) AS age"
                " FROM information_schema.INNODB_TRX x"
                " JOIN information_schema.PROCESSLIST p ON p.ID = x.trx_mysql_thread_id ORDER BY age DESC, p.ID"
            )
            return {int(number): (account, max(0, int(age))) for number, account, age in rows}
        return None

    def _how_to_name(self) -> str:
        if self._connection.is_mariadb:
            grants = Grants(self._connection, Settings.of(self._connection))
            return f"to have the oldest transactions named, run: {grants.statement(['PROCESS'], here=False)}"
        return f"this account cannot see which. {remedy_to_show_locks(self._connection)}"


def _listed(named: dict[int, str]) -> str:
    more = f"; and {len(named) - _MAX_NAMED} more" if len(named) > _MAX_NAMED else ""
    return "; ".join([*named.values()][:_MAX_NAMED]) + more
