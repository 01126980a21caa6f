"""Notice that a target table was replaced, as by loading a dump, while its checkpoint stayed as it was.

A dump is loaded one table at a time, and often with the binlog off. A stream that runs meanwhile can go on from the
restored checkpoint, and then have its rows overwritten by the restored table. So each checkpoint remembers when its
table and the progress table were created. If both are new, they were restored together and still agree.

An ALTER or an OPTIMIZE TABLE also gives a table a new creation time. Unlike a restore, it keeps the table's triggers.
"""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from shardferry.errors import ServerError
from shardferry.mysql import catalog
from shardferry.mysql.connection import NO_SUCH_TABLE, Connection
from shardferry.mysql.own_tables import ALTERS, PROGRESS, creation_times, ensure_table
from shardferry.schema import OWN_PREFIX

# The server also gives a table a new CREATE_TIME at each ALTER. This table has the time that our last one gave it,
# or NULL while one is running.
_CREATE = f"""CREATE TABLE IF NOT EXISTS {ALTERS} (
  table_name VARBINARY(255) NOT NULL PRIMARY KEY,
  created VARCHAR(64)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4"""


class Created(NamedTuple):
    """Stored in the checkpoint as a list."""

    progress_table: str
    table: str
    # A digest of the table's definition.
    definition: str
    # When the table got its fence triggers, if it has any.
    fence: str | None = None


def compare(
    connection: Connection, saved: Mapping[str, Created | None], copies_begun: Collection[str] = ()
) -> tuple[dict[str, Created], set[str]]:
    """What to save for these tables now, and which of them have been replaced since `saved`."""
    times = creation_times(connection, [PROGRESS, *saved])
    now, replaced = {}, set()
    for name, old in saved.items():
        pair = times.get(PROGRESS, ""), times.get(name, "")
        if old and old[:2] == pair:
            now[name] = old
            continue
        now[name] = new = Created(*pair, _definition(connection, name), _fence_created(connection, name))
        is_suspect = old and old.progress_table == new.progress_table and not _was_only_altered(old, new)
        if is_suspect and name not in copies_begun and not _is_our_alter(connection, name, new.table):
            replaced.add(name)
    return now, replaced


@contextmanager
def altering(connection: Connection, table: str) -> Iterator[None]:
    """Around each of our own ALTERs, so that it is not taken for a restore."""
    ensure_table(connection, ALTERS, _CREATE)
    save = f"REPLACE INTO {ALTERS} (table_name, created) VALUES (%s, %s)"
    connection.execute(save, table, None)
    try:
        yield
    finally:
        if connection.is_open:
            connection.execute(save, table, creation_times(connection, [table]).get(table, ""))


def _was_only_altered(old: Created, new: Created) -> bool:
    """Without fence triggers, the only sign of an ALTER is another definition."""
    return old.fence == new.fence if old.fence and new.fence else old.definition != new.definition


def _is_our_alter(connection: Connection, table: str, created: str) -> bool:
    try:
        found = connection.query(f"SELECT created FROM {ALTERS} WHERE table_name = %s", table)
    except ServerError as error:
        if error.code != NO_SUCH_TABLE:
            raise
        return False
    # Another stream may have altered it once more since `created` was read.
    return any(ours is None or ours >= created for (ours,) in found)


def _fence_created(connection: Connection, table: str) -> str | None:
    created: str | None = connection.value(
        "SELECT MIN(CREATED) FROM information_schema.TRIGGERS"
        " WHERE EVENT_OBJECT_SCHEMA = DATABASE() AND EVENT_OBJECT_TABLE = %s AND LOCATE(%s, TRIGGER_NAME) = 1",
        table,
        OWN_PREFIX,
    )
    return created


def _definition(connection: Connection, table: str) -> str:
    shown = catalog.show_create(connection, connection.endpoint.database, table)
    return hashlib.sha256((shown[0] if shown else "").encode(errors="surrogateescape")).hexdigest()[:16]
