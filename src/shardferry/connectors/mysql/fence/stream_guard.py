"""Keep a stale stream from writing a shard that takes the application's writes.

An open fence has no triggers, so whatever writes for a stream reads the fence's row itself, under a shared lock. The
fence cannot open before that transaction has ended.

Where there is no row yet, nothing is locked. So a transaction asks only once it has locked its checkpoint's row: a
cutover ends the stream's claims before a fence opens, and for that it needs the same row.
"""

from shardferry.connectors.mysql.connection import NO_SUCH_TABLE, Connection, ignoring
from shardferry.connectors.mysql.own_tables import FENCE
from shardferry.errors import TableError

TAKES_WRITES = "this shard takes the writes of applications now, so its stream may not write"
_READ = f"SELECT refusal FROM {FENCE} WHERE stream = CAST(@shardferry_stream AS BINARY) LOCK IN SHARE MODE"


def announce_stream(connection: Connection, stream: str) -> None:
    """Mark the session as this workflow's stream. The fence of any other workflow takes it for an application."""
    connection.execute("SET @shardferry_stream = %s", stream)


def require_stream_may_write(connection: Connection, table: str) -> None:
    """Raise if the fence of the announced stream is open. `table` is the one to block.

    DDL commits by itself, so before DDL the lock lasts only for the query. A cutover ends the connection of a stream
    that is still in its DDL.
    """
    with ignoring(NO_SUCH_TABLE):
        if connection.column(_READ) == [None]:
            raise TableError(TAKES_WRITES, table=table)
