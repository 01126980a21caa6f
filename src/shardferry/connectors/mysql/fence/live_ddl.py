"""DDL on tables that an application is using, which neither stalls it nor makes it the victim of a deadlock.

DDL waits for a table's exclusive metadata lock, and the table's queries queue behind it. So it waits only briefly,
and then backs off.

A transaction that holds the table's lock for reading, and asks to write it while the DDL waits, is in a deadlock, and
the server always rolls back the transaction. It gets that read lock from a SELECT, or from a write to a neighbour: a
table that a foreign key joins to this one. So the neighbours' writers are first held at gates, one table after
another, until those in flight have ended. The gates must shut in the order in which transactions write the tables,
or a transaction is *caught*: it waits at one gate while it holds what we wait for. Then all gates open, and another
order is tried. `ddl_visible.py` does this where the server shows its locks, and `ddl_blind.py` where it does not.
"""

import time
from functools import cached_property

from shardferry.connectors.lock_waits import FIRST_TRY_SECONDS, LONGEST_TRY_SECONDS, Backoff
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.fence.blockers import Blockers
from shardferry.connectors.mysql.fence.ddl_blind import BlindTries
from shardferry.connectors.mysql.fence.ddl_tries import Change, Runner, Tries
from shardferry.connectors.mysql.fence.ddl_visible import VisibleTries
from shardferry.connectors.mysql.fence.gates import Gates
from shardferry.connectors.mysql.metadata_locks import foreign_keys


class LiveDDL:
    """A runner of DDL that tries again, with pauses, until the statement has its locks or the deadline passes."""

    def __init__(self, connection: Connection, watcher: Connection, blockers: Blockers, lease_seconds: int) -> None:
        """Statements run on `connection`. `watcher` is of the same account, and is otherwise idle meanwhile."""
        self._watcher, self._blockers = watcher, blockers
        self._runner = Runner(connection, watcher)
        self._gates = Gates(watcher, lease_seconds)

    def run(self, sql: str, table: str, deadline: float, *, takes_writes: bool) -> None:
        """Raises TimeoutError, naming the sessions in the way. `takes_writes` is False while the shard is fenced."""
        parents = tuple(parent for child, parent in self._foreign_keys if child == table)
        children = tuple(child for child, parent in self._foreign_keys if parent == table and child not in parents)
        change, backoff = Change(sql, table, parents, children, takes_writes, deadline), Backoff(deadline)
        while failure := self._tries.attempt(change, backoff.seconds):
            if failure.is_caught:
                cause = f"transactions keep using table {table}"
            else:
                cause = self._blockers.report(change.problem, change.tables)
                backoff.lengthen()
            if not backoff.pause(failure.stalled_seconds, lambda: self._tries.is_unused(change)):
                raise TimeoutError(cause)

    def run_in_pause(self, sql: str, table: str, deadline: float) -> None:
        """Try with no back-off, for when writes are paused: backing off would only keep them waiting longer."""
        while self._runner.queue(sql, min(max(deadline - time.monotonic(), FIRST_TRY_SECONDS), LONGEST_TRY_SECONDS)):
            if time.monotonic() >= deadline:
                cause = self._blockers.report(f"an open transaction is using table {table}", [table])
                raise TimeoutError(f"{cause}; it gave up early, since the application's writes were waiting too")

    def close(self) -> None:
        """Safe from another thread."""
        if not self._watcher.is_open:
            self._watcher.interrupt()
        self._gates.close()

    @cached_property
    def _tries(self) -> Tries:
        if self._blockers.are_visible:
            return VisibleTries(self._runner, self._gates, self._blockers)
        return BlindTries(self._runner, self._gates)

    @cached_property
    def _foreign_keys(self) -> list[tuple[str, str]]:
        return foreign_keys(self._watcher)
