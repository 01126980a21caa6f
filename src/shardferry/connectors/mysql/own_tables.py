"""The tables that shardferry keeps in a MySQL database, and how its own writes are told from others in the binlog."""

from shardferry.connectors.mysql.connection import DEADLOCK, NO_SUCH_TABLE, Connection
from shardferry.errors import ServerError, TransientError
from shardferry.model.schema import OWN_PREFIX

# Every transaction in which we write rows also updates a row of this table.
PROGRESS = f"{OWN_PREFIX}progress"
ALTERS = f"{OWN_PREFIX}alters"
# Every ALTER that we run on a copied table begins with this.
OUR_DDL = "/* shardferry */ "


def ensure_table(connection: Connection, name: str, statement: str) -> None:
    """Even a CREATE that does nothing is logged, and waits for locks, so look first."""
    try:
        connection.query(f"SELECT 1 FROM {name} LIMIT 0")
    except ServerError as error:
        if error.code != NO_SUCH_TABLE:
            raise
        try:
            connection.execute(statement)
        except TransientError as clash:
            if clash.code != DEADLOCK:
                raise
            # Two CREATEs of one table can deadlock. The server tries again itself only if we hold no named lock.
            connection.execute(statement)
