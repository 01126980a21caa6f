"""Find the tables whose updates and deletes change another table's rows, through cascading foreign keys."""

from collections import defaultdict
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from shardferry.connectors.mysql.connection import Connection


class Write(NamedTuple):
    """An UPDATE or a DELETE of one table's rows."""

    database: str
    table: str
    # "update" or "delete".
    action: str


def cascading_writes(connection: Connection, tables: Collection[str]) -> dict[str, set[Write]]:
    """For each of these tables of the connection's database, the writes that can reach it, through any levels."""
    causes_in = cache(lambda database: _direct_causes(connection, database))
    found: dict[str, set[Write]] = {}
    for table in tables:
        found[table] = set()
        effects = [Write(connection.database, table, action) for action in ("update", "delete")]
        while effects:
            effect = effects.pop()
            causes = causes_in(effect.database)[effect.table, effect.action] - found[table]
            found[table] |= causes
            effects += causes
    return found


def _direct_causes(connection: Connection, database: str) -> defaultdict[tuple[str, str], set[Write]]:
    """By child table and what happens to its rows, the writes to its parents that do so."""
    rows = connection.query(
        "SELECT TABLE_NAME, UNIQUE_CONSTRAINT_SCHEMA, REFERENCED_TABLE_NAME, UPDATE_RULE, DELETE_RULE"
        " FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = %s",
        database,
    )
    causes: defaultdict[tuple[str, str], set[Write]] = defaultdict(set)
    for child, parent_database, parent, on_update, on_delete in rows:
        if on_update in ("CASCADE", "SET NULL"):
            causes[child, "update"].add(Write(parent_database, parent, "update"))
        if on_delete in ("CASCADE", "SET NULL"):
            effect = "delete" if on_delete == "CASCADE" else "update"
            causes[child, effect].add(Write(parent_database, parent, "delete"))
    return causes
