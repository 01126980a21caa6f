"""Whether `my_row_id`, the primary key that MySQL generates for a table without one, counts as part of a table.

A server can hide that column from its catalog, and still logs it. Our sessions always see it. The rules here say
when it is left out of a table's description, and so is neither copied nor used as the key.
"""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager

from shardferry.connectors.mysql.connection import (
    MISSING_PRIVILEGE,
    NO_SUCH_TABLE,
    SHOW_GENERATED_KEYS,
    TABLE_DENIED,
    Connection,
    ignoring,
)
from shardferry.connectors.mysql.lexer import quote
from shardferry.model.schema import OWN_PREFIX

GENERATED_KEY = "my_row_id"
GENERATE_KEYS, REQUIRE_KEYS = "sql_generate_invisible_primary_key", "sql_require_primary_key"
# Given a connection, a database and a table: whether the table's generated key is part of its description.
KeyRule = Callable[[Connection, str, str], bool]


def always(_connection: Connection, _database: str, _table: str) -> bool:
    """Show the key, as the binlog does."""
    return True


def as_shown(connection: Connection, database: str, table: str) -> bool:
    """Show the key if the server's other clients see it, or if we copied that column there."""
    return _show_setting(connection) != "OFF" or bool(_was_copied(connection, database, table))


def as_copied(connection: Connection, database: str, table: str) -> bool:
    """On a move's target, show the key only if it was copied: one generated there means nothing to the source."""
    was_copied = _was_copied(connection, database, table)
    return _show_setting(connection) != "OFF" if was_copied is None else was_copied


def hiding_generated_keys(connection: Connection) -> AbstractContextManager[None]:
    """Have the server leave generated keys out of its catalog. Only it knows which keys it generated."""
    return connection.setting(SHOW_GENERATED_KEYS, 0, afterwards=1)


def stop_generating_keys(connection: Connection) -> bool:
    """Have this session create tables as they are written. Returns False if the account may not ask for that.

    A server that requires a primary key is left to generate one.
    """
    settings = dict(connection.query("SHOW SESSION VARIABLES WHERE Variable_name IN %s", (GENERATE_KEYS, REQUIRE_KEYS)))
    if settings.get(GENERATE_KEYS) != "ON" or settings.get(REQUIRE_KEYS) == "ON":
        return True
    with ignoring(MISSING_PRIVILEGE):
        connection.execute(f"SET SESSION {GENERATE_KEYS} = 0")
        return True
    return False


def _show_setting(connection: Connection) -> str | None:
    """Whether the server shows generated keys to its other clients. None on MariaDB, and before MySQL 8.0.30."""
    rows = connection.query("SHOW GLOBAL VARIABLES WHERE Variable_name = %s", SHOW_GENERATED_KEYS)
    return rows[0][1] if rows else None


def _was_copied(connection: Connection, database: str, table: str) -> bool | None:
    """Whether the column came from a source. None unless the table is the target of a move."""
    if _show_setting(connection) is None:
        return None
    sql = f"SELECT record FROM {quote(database).replace('%', '%%')}.{OWN_PREFIX}tables WHERE table_name = %s"
    with ignoring(NO_SUCH_TABLE, TABLE_DENIED):
        if (record := connection.value(sql, table)) is not None:
            return f"column:{GENERATED_KEY}" in json.loads(record)["parts"]
    return None
