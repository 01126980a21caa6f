"""Notice that a target table was replaced, as by loading a dump, while its checkpoint stayed as it was.

A dump is loaded one table at a time, and often with the binlog off. A stream that runs meanwhile can go on from the
restored checkpoint, and then have its rows overwritten by the restored table. So each checkpoint remembers when its
table and the checkpoint table were created. If both are new, they were restored together and still agree.
"""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from shardferry.connectors.mysql import catalog
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.own_tables import ALTERS, CHECKPOINTS, ensure_table
from shardferry.connectors.mysql.table_identity import Identity, creation_times, fence_times, is_our_alter
from shardferry.model.renames import Renames

# The server also gives a table a new CREATE_TIME at each ALTER. This table has the time that our last one gave it,
# or NULL while one is running.
_CREATE = f"""CREATE TABLE IF NOT EXISTS {ALTERS} (
  table_name VARBINARY(255) NOT NULL PRIMARY KEY,
  created VARCHAR(64)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4"""


class Created(NamedTuple):
    """The creation times that a checkpoint remembers. Stored as a JSON list, in this order."""

    checkpoint_table: str
    table: str
    # A digest of the table's definition.
    definition: str
    # As `Identity.fence`.
    fence: str | None = None


def compare(
    connection: Connection, renames: Renames, saved: Mapping[str, Created | None], copies_begun: Collection[str] = ()
) -> tuple[dict[str, Created], set[str]]:
    """What to save for these source tables now, and whose tables here have been replaced since `saved`."""
    tables = {name: renames.target_of(name).name for name in saved}
    times = creation_times(connection, [CHECKPOINTS, *dict.fromkeys(tables.values())])
    now, replaced = {}, set()
    for name, old in saved.items():
        table = tables[name]
        pair = times.get(CHECKPOINTS, ""), times.get(table, "")
        if old and old[:2] == pair and name not in copies_begun:
            now[name] = old
            continue
        now[name] = new = Created(*pair, _definition(connection, table), fence_times(connection, [table]).get(table))
        if old and _is_replaced(old, new) and name not in copies_begun and not is_our_alter(connection, table, pair[1]):
            replaced.add(name)
    return now, replaced


@contextmanager
def altering(connection: Connection, table: str) -> Iterator[None]:
    """Note an ALTER of ours that runs in this block, so that it is not taken for a restore."""
    ensure_table(connection, ALTERS, _CREATE)
    save = f"REPLACE INTO {ALTERS} (table_name, created) VALUES (%s, %s)"
    connection.execute(save, table, None)
    try:
        yield
    finally:
        if connection.is_open:
            connection.execute(save, table, creation_times(connection, [table]).get(table, ""))


def _is_replaced(old: Created, new: Created) -> bool:
    fate = Identity(old.table, old.fence).fate(Identity(new.table, new.fence))
    if fate == "unclear":
        # Another definition is taken for an ALTER. If it was a restore, `verify` finds the rows that it took.
        return (old.checkpoint_table, old.definition) == (new.checkpoint_table, new.definition)
    return fate == "restored"


def _definition(connection: Connection, table: str) -> str:
    shown = catalog.show_create(connection, connection.database, table)
    return hashlib.sha256((shown[0] if shown else "").encode(errors="surrogateescape")).hexdigest()[:16]
