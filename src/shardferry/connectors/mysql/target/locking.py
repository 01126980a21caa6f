"""Open a transaction that holds the metadata lock of every table that it will write."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.locks import Lock, Locks
from shardferry.connectors.target import Write
from shardferry.errors import blaming


def locked_transaction(
    connection: Connection, locks: Locks, writes: Iterable[Write], remedy: str
) -> AbstractContextManager[None]:
    """Raises TableLocked for a write that may be put off. Any other write is alone in its commit, and just waits."""
    names = [write.destination.table.name for write in writes if write.may_put_off]
    for name in names:
        if locked := locks.still_locked(name):
            raise locked

    @contextmanager
    def begin() -> Iterator[None]:
        with connection.transaction():
            for name in names:
                with blaming(name, remedy):
                    locks.take(Lock(connection.database, name, for_writing=True), name)
            yield

    return locks.retrying(begin, names)
