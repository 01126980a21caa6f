"""Run DDL in the background, so that a second connection can end it while it waits for a lock.

MySQL's own lock_wait_timeout counts in whole seconds, and is at least 1.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass

from shardferry.connectors.mysql.connection import DEADLOCK, LOCK_WAIT_TIMEOUT, Connection, ignoring
from shardferry.connectors.mysql.target.schema_changes import DDL_SECONDS
from shardferry.errors import ServerError

_INTERRUPTED = 1317
_KILL_AGAIN_SECONDS = 0.05
WATCH_SECONDS = 0.002
# A statement is looked at less often if no gate waits for it, or once it has run for this long.
_BRIEF_SECONDS = 0.1
_SLOW_WATCH_SECONDS = 0.02


@dataclass(frozen=True)
class Failure:
    """A try that did not get its locks."""

    # How long the try kept the application waiting.
    stalled_seconds: float
    # A transaction in its way was waiting at a gate, so a longer try would not have helped.
    is_caught: bool = False


def id_of(connection: Connection) -> int:
    return int(connection.value("SELECT CONNECTION_ID()"))


class WatchedStatement:
    """A statement that runs in a thread of its own, while `watcher` can see and end its wait for a lock."""

    def __init__(self, connection: Connection, connection_id: int, sql: str, watcher: Connection) -> None:
        """Start the statement. Both connections are of one account, which may see and end its own statements."""
        self.connection_id, self._watcher = connection_id, watcher
        self._outcome: Future[None] = Future()
        threading.Thread(target=self._run, args=(connection, sql), name="watched statement", daemon=True).start()

    def has_ended(self, within_seconds: float = 0) -> bool:
        return bool(wait([self._outcome], within_seconds).done)

    def is_waiting(self) -> bool:
        sql = "SELECT STATE FROM information_schema.PROCESSLIST WHERE ID = %s"
        state = self._watcher.value(sql, self.connection_id) or ""
        return state.startswith("Waiting for") and state.endswith("lock")

    def end_wait(self) -> None:
        """Returns once the statement has ended. If it has got its lock meanwhile, it is left to finish."""
        while not self.has_ended():
            if self.is_waiting():
                self._watcher.execute(f"KILL QUERY {self.connection_id}")
            self.has_ended(_KILL_AGAIN_SECONDS)

    def succeeded(self) -> bool:
        """Wait for the statement. False if it did not get a lock; any other error is raised."""
        with ignoring(LOCK_WAIT_TIMEOUT, DEADLOCK, _INTERRUPTED):
            self._outcome.result()
            return True
        return False

    def _run(self, connection: Connection, sql: str) -> None:
        try:
            with connection.waiting_up_to(DDL_SECONDS):
                connection.execute(sql)
        except Exception as error:  # noqa: BLE001 - `succeeded` raises it in the thread that asks
            self._outcome.set_exception(error)
        else:
            self._outcome.set_result(None)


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
