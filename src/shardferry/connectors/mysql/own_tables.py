"""The tables that shardferry keeps in a MySQL database, and how its own writes are told from others in the binlog."""

from tenacity import Retrying, stop_after_attempt

from shardferry.connectors.mysql.connection import DEADLOCK, NO_SUCH_TABLE, Connection, ignoring, retry_if_code
from shardferry.model.schema import OWN_PREFIX

# The checkpoint table. Every transaction in which we write rows also updates one of its rows.
CHECKPOINTS = f"{OWN_PREFIX}progress"
FENCE = f"{OWN_PREFIX}fence"
ALTERS = f"{OWN_PREFIX}alters"
OBJECTS = f"{OWN_PREFIX}objects"
# Two tables that exist for a moment, to try a definer's privileges on.
PROBES = f"{OWN_PREFIX}probe", f"{OWN_PREFIX}probe_rows"
# Every ALTER that we run on a copied table begins with this.
OUR_DDL = "/* shardferry */ "


def ensure_table(connection: Connection, name: str, statement: str) -> None:
    """Even a CREATE that does nothing is logged, and waits for locks, so look first."""
    with ignoring(NO_SUCH_TABLE):
        connection.query(f"SELECT 1 FROM {name} LIMIT 0")
        return
    # Two CREATEs of one table can deadlock. The server tries again itself only if we hold no named lock.
    Retrying(retry=retry_if_code(DEADLOCK), stop=stop_after_attempt(2), reraise=True)(connection.execute, statement)
