"""The row that says whether a shard is fenced, and the triggers that read it.

Each trigger takes a shared lock on the row. So a change of the row waits for the transactions in flight, and a
transaction sees the row as it is now, however old its snapshot. An open fence has triggers only while a handover is
about to close it. Creating them waits for every transaction that has written the table without them.
"""

import hashlib
import time
from collections.abc import Collection

from shardferry.connectors.mysql.connection import (
    DEADLOCK,
    LOCK_WAIT_TIMEOUT,
    NO_SUCH_TABLE,
    STATEMENT_TIMEOUTS,
    Connection,
    ignoring,
)
from shardferry.connectors.mysql.fence.stream_guard import TAKES_WRITES
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.objects.reading import all_triggers
from shardferry.connectors.mysql.own_tables import FENCE
from shardferry.connectors.mysql.shared.entries import fenced_rows
from shardferry.connectors.mysql.table_names import spelling_as_copied
from shardferry.errors import ServerError
from shardferry.model.schema import OWN_PREFIX

# `refusal` is NULL while applications may write. 128 characters is the most that SIGNAL takes.
# `ticks` counts how often the fence has opened.
MAX_CHARACTERS = 128
CREATE = f"""CREATE TABLE IF NOT EXISTS {FENCE} (
  stream VARBINARY(255) NOT NULL PRIMARY KEY,
  refusal VARCHAR({MAX_CHARACTERS}),
  ticks BIGINT NOT NULL DEFAULT 0
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4"""
_EVENTS = ("INSERT", "UPDATE", "DELETE")
# A trigger's variable for the error, its declaration, and the statement that raises it unless it is NULL.
REFUSAL = "why"
DECLARE = f"DECLARE {REFUSAL} VARCHAR({MAX_CHARACTERS}) CHARACTER SET utf8mb4;"
SIGNAL = f"IF {REFUSAL} IS NOT NULL THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = {REFUSAL}; END IF;"
_NOWAIT_REFUSED = 3572
_NOT_LOCKED = (LOCK_WAIT_TIMEOUT, DEADLOCK, _NOWAIT_REFUSED, *STATEMENT_TIMEOUTS)


def is_closed(connection: Connection, stream: str) -> bool | None:
    """Whether the fence refuses the application's writes. None where there is no fence."""
    with ignoring(NO_SUCH_TABLE):
        if refusals := connection.column(f"SELECT refusal FROM {FENCE} WHERE stream = %s", stream):
            return refusals[0] is not None
    return None


def lock_row(connection: Connection, stream: str, seconds: float) -> bool:
    """Begin a transaction that holds the row, if it can be had this soon. With 0 seconds, it never queues."""
    until = time.monotonic() + seconds
    while True:
        connection.execute("BEGIN")
        try:
            connection.query(_locking_select(connection, until - time.monotonic()), stream)
            return True
        except ServerError as error:
            if error.code not in _NOT_LOCKED:
                raise
            connection.execute("ROLLBACK")
            # Writers that contend for a row can deadlock with us. Having changed nothing, we are the victim.
            if error.code != DEADLOCK or time.monotonic() >= until:
                return False


def _locking_select(connection: Connection, seconds: float) -> str:
    rest = f"1 FROM {FENCE} WHERE stream = %s FOR UPDATE"
    return f"SELECT {rest} NOWAIT" if seconds < 0.001 else f"{connection.select_within(seconds)} {rest}"


def triggers(connection: Connection, stream: str) -> set[tuple[str, str]]:
    """The name and table of each trigger that the fence has now."""
    spell, prefix = spelling_as_copied(connection, stream), _trigger_prefix(stream)
    return {(name, spell(table)) for name, table, *_ in all_triggers(connection) if name.startswith(prefix)}


def wanted_triggers(stream: str, tables: Collection[str]) -> dict[tuple[str, str], str]:
    """The CREATE TRIGGER statements of a fence on whole tables, by trigger name and table."""
    body = f"BEGIN\n  {DECLARE}\n  {refusing(stream)}\nEND"
    names = {(trigger_name(stream, table, event), table): event for table in tables for event in _EVENTS}
    return {
        (name, table): f"CREATE TRIGGER {name} BEFORE {event} ON {quote(table)} FOR EACH ROW {body}"
        for (name, table), event in names.items()
    }


def reading(stream: str) -> str:
    """A trigger's statement that reads the fence's row, and keeps it locked."""
    return f"SELECT refusal INTO {REFUSAL} FROM {FENCE} WHERE stream = X'{stream.encode().hex()}' LOCK IN SHARE MODE;"


def refusing(stream: str) -> str:
    """A trigger's statements that refuse the application while the fence is closed, and the stream while it is open."""
    return f"""{reading(stream)}
  IF CAST(@shardferry_stream AS BINARY) <=> X'{stream.encode().hex()}' THEN
    SET {REFUSAL} = IF({REFUSAL} IS NULL, '{TAKES_WRITES}', NULL);
  END IF;
  {SIGNAL}"""


def unguarded(connection: Connection, stream: str, tables: Collection[str]) -> set[str]:
    """Those of the tables that lack one of the fence's triggers. In a shared database, a reference table needs none."""
    lacking = {table for _, table in wanted_triggers(stream, tables).keys() - triggers(connection, stream)}
    return lacking and lacking - {table for table, rows in fenced_rows(connection, stream).items() if rows is None}


def trigger_name(stream: str, table: str, event: str) -> str:
    return f"{_trigger_prefix(stream)}{digest(table)}_{event.lower()}"


def _trigger_prefix(stream: str) -> str:
    return f"{OWN_PREFIX}{digest(stream)}_"


def digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:12]
