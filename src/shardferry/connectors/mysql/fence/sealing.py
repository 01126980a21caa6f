"""Seal a stream's checkpoints before its open fence loses its triggers. The stream's next commit unseals them.

Releases that store format 1 do not read the fence's row when they write, and relied on the triggers. Their workers
refuse a checkpoint of a later format, and their repairs stop at one that has no `clock`.
"""

import json
from collections.abc import Collection

from shardferry.connectors.mysql.connection import NO_SUCH_TABLE, Connection, ignoring
from shardferry.connectors.mysql.own_tables import CHECKPOINTS
from shardferry.connectors.mysql.target.checkpoints import FORMAT, SEALED_CLOCK, check_format
from shardferry.connectors.mysql.target.restores import Created


def seal(connection: Connection, stream: str, tables: Collection[str]) -> None:
    """It ends the claims in the same transaction, so that a worker must read its checkpoint again."""
    select = f"SELECT source_shard, table_name, format, state FROM {CHECKPOINTS}"
    select += " WHERE workflow = %s AND table_name IN %s AND phase IS NOT NULL FOR UPDATE"
    update = f"UPDATE {CHECKPOINTS} SET format = %s, token = NULL, state = %s"
    update += " WHERE workflow = %s AND source_shard = %s AND table_name = %s"
    with ignoring(NO_SUCH_TABLE), connection.transaction():
        for source, table, version, state in connection.query(select, stream, [*tables]):
            check_format(int(version))
            connection.execute(update, FORMAT, _sealed(state), stream, source, table)


def sealed_tables(connection: Connection, stream: str) -> frozenset[str]:
    sql = f"SELECT table_name FROM {CHECKPOINTS} WHERE workflow = %s AND LOCATE(%s, state)"
    return frozenset(connection.column(sql, stream, f'"{SEALED_CLOCK}":'))


def _sealed(text: str) -> str:
    state = json.loads(text)
    if "clock" in state:
        state[SEALED_CLOCK] = state.pop("clock")
    if created := state.get("created"):
        # The next triggers will have another time, which would make an ALTER look like a restore.
        state["created"] = Created(*created)._replace(fence=None)
    return json.dumps(state)
