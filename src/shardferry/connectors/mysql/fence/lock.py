"""The exclusive lock on the fence's row, for which every transaction that has written a moved table must end."""

import time

from shardferry.connectors.mysql.connection import DEADLOCK, LOCK_WAIT_TIMEOUT, Connection
from shardferry.connectors.mysql.fence.flag import FENCE
from shardferry.errors import ServerError

# MySQL's and MariaDB's statement time limits, and MySQL's NOWAIT.
_NOT_LOCKED = (LOCK_WAIT_TIMEOUT, DEADLOCK, 3024, 1969, 3572)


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
    """It is limited as a statement, since innodb_lock_wait_timeout counts in whole seconds."""
    rest = f"1 FROM {FENCE} WHERE stream = %s FOR UPDATE"
    if seconds < 0.001:
        return f"SELECT {rest} NOWAIT"
    if connection.is_mariadb:
        return f"SET STATEMENT max_statement_time = {seconds:.3f} FOR SELECT {rest}"
    return f"SELECT /*+ MAX_EXECUTION_TIME({round(seconds * 1000)}) */ {rest}"
