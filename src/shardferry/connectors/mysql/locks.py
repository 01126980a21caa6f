"""Lock the metadata of several tables, without holding one while waiting long for another.

An ALTER of a table that we hold waits for us, and the application's queries wait behind that ALTER. So a
transaction that cannot have its next table at once is rolled back, and waits for that table with nothing held.
"""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import NamedTuple, TypeVar

from tenacity import retry, stop_after_delay, wait_fixed

from shardferry.connectors.mysql.connection import (
    LOCK_WAIT_SECONDS,
    LOCK_WAIT_TIMEOUT,
    NO_SUCH_DATABASE,
    NO_SUCH_TABLE,
    STATEMENT_TIMEOUTS,
    Connection,
    retry_if_code,
)
from shardferry.connectors.mysql.lexer import quote
from shardferry.errors import ServerError, TableLocked, TransientError

# How long to wait for a table while other tables are held.
_MOMENT_SECONDS = 0.2
# How long all the tables wait together for a locked one. If it is free by then, no source transaction is split.
_GRACE_SECONDS = 2.0
# How long to wait for a table that was locked a moment ago, and most likely still is.
_GLANCE_SECONDS = 0.01
_T = TypeVar("_T")


class Lock(NamedTuple):
    """A table's metadata lock, as a reader or a writer takes it."""

    schema: str
    table: str
    for_writing: bool = False


class Busy(Exception):
    """The signal that another session has a lock. The caller rolls back, and then waits for it."""

    def __init__(self, lock: Lock, needed_by: str) -> None:
        self.lock, self.needed_by = lock, needed_by


class Locks:
    """One connection's way to take metadata locks, with a memory of those that it gave up waiting for."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # The lock that each table last gave up waiting for.
        self._awaited: dict[str, Lock] = {}

    def take(self, lock: Lock, needed_by: str, seconds: float = _MOMENT_SECONDS) -> bool:
        """Hold the lock until the transaction ends. Returns False if there is no such table. May raise Busy."""
        select = self._connection.select_within(seconds)
        mode = " FOR UPDATE" if lock.for_writing else ""
        try:
            self._connection.query(f"{select} 1 FROM {quote(lock.schema)}.{quote(lock.table)} LIMIT 0{mode}")
        except ServerError as error:
            if error.code in (*STATEMENT_TIMEOUTS, LOCK_WAIT_TIMEOUT):
                raise Busy(lock, needed_by) from None
            if error.code not in (NO_SUCH_TABLE, NO_SUCH_DATABASE):
                raise
            return False
        return True

    def still_locked(self, table: str) -> TableLocked | None:
        """The error for a table whose last wait failed, if that lock is still taken. Call it outside a transaction."""
        if (lock := self._awaited.get(table)) and not self._becomes_free(lock, _GLANCE_SECONDS):
            return TableLocked(self._cause(lock), table=table)
        self._awaited.pop(table, None)
        return None

    @contextmanager
    def retrying(
        self, begin: Callable[[], AbstractContextManager[_T]], may_put_off: Collection[str] = ()
    ) -> Iterator[_T]:
        """Enter a transaction that takes its locks as it begins, and begin it anew whenever one of them is Busy.

        A long wait ends in TableLocked for the tables in `may_put_off`, and in a TransientError for the others.
        """
        since = None
        with ExitStack() as stack:
            while True:
                try:
                    entered = stack.enter_context(begin())
                    break
                except Busy as busy:
                    since = since or time.monotonic()
                    self._wait(busy, since, may_put_off=busy.needed_by in may_put_off)
            yield entered

    def _wait(self, busy: Busy, since: float, *, may_put_off: bool) -> None:
        left = since + (_GRACE_SECONDS if may_put_off else LOCK_WAIT_SECONDS) - time.monotonic()
        if left > 0 and self._becomes_free(busy.lock, max(left, _GLANCE_SECONDS)):
            return
        if not may_put_off:
            error = TransientError(self._cause(busy.lock), table=busy.needed_by)
            error.code, error.endpoint = LOCK_WAIT_TIMEOUT, self._connection.endpoint
            raise error from None
        self._awaited[busy.needed_by] = busy.lock
        raise TableLocked(self._cause(busy.lock), table=busy.needed_by) from None

    def _becomes_free(self, lock: Lock, seconds: float) -> bool:
        try:
            self.take(lock, lock.table, seconds)
        except Busy:
            return False
        return True

    def _cause(self, lock: Lock) -> str:
        return f"another session has locked {lock.table} on {self._connection.endpoint}"


@retry(
    retry=retry_if_code(LOCK_WAIT_TIMEOUT),
    wait=wait_fixed(_GRACE_SECONDS),
    stop=stop_after_delay(LOCK_WAIT_SECONDS),
    reraise=True,
)
def query_with_short_waits(connection: Connection, sql: str) -> None:
    """Call it outside a transaction, so that each attempt lets go of the tables that it has locked."""
    with short_lock_waits(connection):
        connection.query(sql)


def short_lock_waits(connection: Connection) -> AbstractContextManager[None]:
    """Limit lock waits to 1 s, for a statement that may read tables which we cannot lock first by name."""
    return connection.setting("lock_wait_timeout", 1, afterwards=LOCK_WAIT_SECONDS)
