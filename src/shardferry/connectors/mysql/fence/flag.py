"""The row that says whether a shard is fenced, and the triggers that read it.

Each trigger takes a shared lock on the row. So a change of the row waits for the transactions in flight, and a
transaction sees the row as it is now, however old its snapshot.
"""

import hashlib
from collections.abc import Collection

from shardferry.connectors.mysql.connection import NO_SUCH_TABLE, Connection, ignoring
from shardferry.connectors.mysql.fence.user_triggers import all_triggers
from shardferry.connectors.mysql.lexer import quote
from shardferry.errors import TableError
from shardferry.model.schema import OWN_PREFIX

FENCE = f"{OWN_PREFIX}fence"
# `refusal` is NULL while applications may write. 128 characters is the most that SIGNAL takes.
MAX_CHARACTERS = 128
CREATE = f"""CREATE TABLE IF NOT EXISTS {FENCE} (
  stream VARBINARY(255) NOT NULL PRIMARY KEY,
  refusal VARCHAR({MAX_CHARACTERS}),
  ticks BIGINT NOT NULL DEFAULT 0
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4"""
_TAKES_WRITES = "this shard takes the writes of applications now, so its stream may not write"


def announce_stream(connection: Connection, stream: str) -> None:
    """Have the fence of this workflow know the session as its stream. To any other fence it is an application."""
    connection.execute("SET @shardferry_stream = %s", stream)


def is_closed(connection: Connection, stream: str) -> bool | None:
    """None where there is no fence."""
    with ignoring(NO_SUCH_TABLE):
        if refusals := connection.column(f"SELECT refusal FROM {FENCE} WHERE stream = %s", stream):
            return refusals[0] is not None
    return None


def require_stream_may_write(connection: Connection, stream: str) -> None:
    """For a change of structure, which no trigger sees."""
    if is_closed(connection, stream) is False:
        raise TableError(_TAKES_WRITES)


def trigger_prefix(stream: str) -> str:
    return f"{OWN_PREFIX}{_digest(stream)}_"


def wanted_triggers(stream: str, tables: Collection[str]) -> dict[tuple[str, str], str]:
    """The statements that create them, by name and table."""
    ours = f"X'{stream.encode().hex()}'"
    body = f"""BEGIN
  DECLARE why VARCHAR({MAX_CHARACTERS}) CHARACTER SET utf8mb4;
  SELECT refusal INTO why FROM {FENCE} WHERE stream = {ours} LOCK IN SHARE MODE;
  IF CAST(@shardferry_stream AS BINARY) <=> {ours} THEN
    SET why = IF(why IS NULL, '{_TAKES_WRITES}', NULL);
  END IF;
  IF why IS NOT NULL THEN
    SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = why;
  END IF;
END"""
    wanted = {}
    for table in tables:
        for event in ("INSERT", "UPDATE", "DELETE"):
            name = f"{trigger_prefix(stream)}{_digest(table)}_{event.lower()}"
            wanted[name, table] = f"CREATE TRIGGER {name} BEFORE {event} ON {quote(table)} FOR EACH ROW {body}"
    return wanted


def unguarded(connection: Connection, stream: str, tables: Collection[str]) -> set[str]:
    """Those of the tables that lack one of the fence's triggers."""
    present = {(name, table) for name, table, *_ in all_triggers(connection)}
    return {table for _, table in wanted_triggers(stream, tables).keys() - present}


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:12]
