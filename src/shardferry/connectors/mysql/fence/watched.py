"""Run a statement in the background, so that a second connection can end it while it waits for a lock.

MySQL's own lock_wait_timeout counts in whole seconds, and is at least 1.
"""

import threading
from concurrent.futures import Future, wait

from shardferry.connectors.mysql.connection import DEADLOCK, LOCK_WAIT_TIMEOUT, Connection, ignoring
from shardferry.connectors.mysql.target.schema_changes import DDL_SECONDS

_INTERRUPTED = 1317
_KILL_AGAIN_SECONDS = 0.05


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
