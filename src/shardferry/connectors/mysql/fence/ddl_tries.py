"""One try at a DDL statement: what is tried, how it can fail, and the two ways to ask the server for its locks."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from shardferry.connectors.mysql.connection import DEADLOCK, LOCK_WAIT_TIMEOUT, Connection, ignoring
from shardferry.connectors.mysql.fence.watched import WatchedStatement, id_of
from shardferry.connectors.mysql.target.schema_changes import DDL_SECONDS
from shardferry.errors import ServerError

WATCH_SECONDS = 0.002
# A statement is looked at less often if no gate waits for it, or once it has run for this long.
_BRIEF_SECONDS = 0.1
_SLOW_WATCH_SECONDS = 0.02


@dataclass(frozen=True)
class Change:
    """A DDL statement to run on one table before a deadline."""

    sql: str
    table: str
    # The tables that foreign keys join to it.
    parents: tuple[str, ...]
    children: tuple[str, ...]
    takes_writes: bool
    deadline: float

    @property
    def tables(self) -> tuple[str, ...]:
        """The table and its neighbours, in the order in which a transaction most likely writes them."""
        return (*self.parents, self.table, *self.children)

    @property
    def problem(self) -> str:
        return f"an open transaction is using table {self.table}"


@dataclass(frozen=True)
class Failure:
    """A try that did not get its locks."""

    # How long the try kept the application waiting.
    stalled_seconds: float
    # A transaction in its way was waiting at a gate, so a longer try would not have helped.
    is_caught: bool = False


class Tries(Protocol):
    """A strategy for running DDL on a table that is in use."""

    def attempt(self, change: Change, seconds: float) -> Failure | None:
        """Run the statement, and keep the application waiting for about this long at most. None if it has run."""

    def is_unused(self, change: Change) -> bool:
        """Whether the next try is known to find its tables free. It keeps nobody waiting."""


class Runner:
    """A connection that runs DDL, and a second one that ends the statement if it waits too long."""

    def __init__(self, connection: Connection, watcher: Connection) -> None:
        """`connection` has a lock_wait_timeout of 1, and is left so."""
        self.connection, self.watcher = connection, watcher
        self._connection_id = id_of(connection)

    def queue(
        self, sql: str, seconds: float, on_waiting: Callable[[WatchedStatement], None] | None = None
    ) -> Failure | None:
        """Run the statement, letting it wait this long in all for locks. `on_waiting` is polled while it waits."""
        # The server's own limit ends the wait if this process dies or freezes.
        # At 1 s it is set already, but MariaDB's DDL also waits for InnoDB's table locks.
        sets_limits = seconds > 1 or self.connection.is_mariadb
        if sets_limits:
            self._limit_waits(math.ceil(seconds))
        statement = WatchedStatement(self.connection, self._connection_id, sql, self.watcher)
        began = looked = time.monotonic()
        waited = 0.0
        brief_until = began + _BRIEF_SECONDS if on_waiting else began
        while not statement.has_ended(WATCH_SECONDS if looked < brief_until else _SLOW_WATCH_SECONDS):
            is_waiting = statement.is_waiting()
            if is_waiting and on_waiting:
                on_waiting(statement)
            before, looked = looked, time.monotonic()
            waited += looked - before if is_waiting else 0
            # An ALTER that has rebuilt its table waits once more at the end. It may then wait a tenth of its run.
            if is_waiting and waited >= max(seconds, (looked - began - waited) / 10):
                statement.end_wait()
        has_run = statement.succeeded()
        waited += time.monotonic() - looked
        if sets_limits:
            self._restore_limits()
        return None if has_run else Failure(waited)

    def poll(self, sql: str, seconds: float) -> bool:
        """Try the statement without queuing until its locks are free, as only MariaDB can. Returns whether it ran."""
        until = time.monotonic() + seconds
        self._limit_waits(0)
        while not (has_run := self._run_unless_locked(sql)) and time.monotonic() < until:
            time.sleep(WATCH_SECONDS)
        self._restore_limits()
        return has_run

    def _run_unless_locked(self, sql: str) -> bool:
        try:
            with ignoring(LOCK_WAIT_TIMEOUT, DEADLOCK), self.connection.waiting_up_to(DDL_SECONDS):
                self.connection.execute(sql)
                return True
        except ServerError:
            self._restore_limits()
            raise
        return False

    def _limit_waits(self, seconds: int) -> None:
        self.connection.execute("SET lock_wait_timeout = %s, innodb_lock_wait_timeout = %s", seconds, seconds)

    def _restore_limits(self) -> None:
        if self.connection.is_open:
            self.connection.execute("SET lock_wait_timeout = 1, innodb_lock_wait_timeout = DEFAULT")
