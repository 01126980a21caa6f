"""The exclusive lock on the fence's row, for which every transaction that has written a moved table must end."""

import time

from shardferry.connectors.mysql.connection import DEADLOCK, LOCK_WAIT_TIMEOUT, STATEMENT_TIMEOUTS, Connection
from shardferry.connectors.mysql.fence.flag import FENCE
from shardferry.errors import ServerError

_NOWAIT_REFUSED = 3572
_NOT_LOCKED = (LOCK_WAIT_TIMEOUT, DEADLOCK, _NOWAIT_REFUSED, *STATEMENT_TIMEOUTS)


def lock_row(connection: Connection, stream: str, seconds: float) -> bool:
    """Begin a transaction that holds the row, if it can be had this soon. With 0 seconds, it never queues."""
    until = time.monotonic() + seconds
    while True:
        connection.execute("BEGIN")
        try:
            connection.query(_select(connection, until - time.monotonic()), stream)
        except ServerError as error:
            if error.code not in _NOT_LOCKED:
                raise
            connection.execute("ROLLBACK")
            # Writers that contend for a row can deadlock with us. Having changed nothing, we are the victim.
            if error.code != DEADLOCK or time.monotonic() >= until:
                return False
        else:
            return True


def _select(connection: Connection, seconds: float) -> str:
    rest = f"1 FROM {FENCE} WHERE stream = %s FOR UPDATE"
    return f"SELECT {rest} NOWAIT" if seconds < 0.001 else f"{connection.select_within(seconds)} {rest}"
