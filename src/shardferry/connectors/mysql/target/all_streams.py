"""The checkpoints of all the streams into a table. Tables go by their names here, and streams by their origin."""

import json
from collections import defaultdict
from collections.abc import Collection

from shardferry.connectors.marks import Mark
from shardferry.connectors.mysql.connection import NO_SUCH_TABLE, Connection, ignoring
from shardferry.connectors.mysql.own_tables import CHECKPOINTS
from shardferry.connectors.mysql.target.checkpoints import OUTDATED, parse_table
from shardferry.model.schema import Table

# The workflow that the connection writes for. Several can write one table, each with its own tenants.
_ANNOUNCED = "workflow = CAST(@shardferry_stream AS BINARY)"


def read_marks(connection: Connection, workflow: str) -> dict[str, set[Mark | None]]:
    """By table, the marks that the streams of a workflow of this name have left."""
    found: dict[str, set[Mark | None]] = defaultdict(set)
    sql = f"SELECT table_name, state FROM {CHECKPOINTS} WHERE workflow = %s AND phase IS NOT NULL"
    with ignoring(NO_SUCH_TABLE):
        for table, text in connection.query(sql, workflow):
            mark = json.loads(text).get("mark")
            found[table].add(mark and Mark(*mark))
    return dict(found)


def phases(connection: Connection, workflow: str, tables: Collection[str]) -> dict[str, dict[str, str]]:
    """For each table, the phase of every origin that has begun to copy it."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    sql = f"SELECT table_name, source_shard, phase FROM {CHECKPOINTS}"
    sql += " WHERE workflow = %s AND table_name IN %s AND phase IS NOT NULL"
    if tables:
        for table, source, phase in connection.query(sql, workflow, [*tables]):
            found[table][source] = phase
    return found


def watermark_of(connection: Connection, table: str, source: str | None) -> str | None:
    sql = f"SELECT horizon FROM {CHECKPOINTS} WHERE {_ANNOUNCED} AND table_name = %s AND source_shard = %s"
    sql += " AND phase IS NOT NULL"
    high_watermark: str | None = connection.value(sql, table, source)
    return high_watermark


def forget(connection: Connection, table: str, own_token: str) -> None:
    """The table's rows are gone: void every stream's checkpoint, and shut out those that are writing."""
    sql = f"UPDATE {CHECKPOINTS} SET phase = NULL, token = IF(token = %s, token, NULL)"
    sql += " WHERE table_name = %s AND phase IS NOT NULL"
    connection.execute(sql, own_token, table)


def outdate(connection: Connection, workflow: str, table: str, own_token: str) -> None:
    """Have every stream copy the table again, and take all claims but this one. Call it inside a transaction."""
    where = "WHERE workflow = %s AND table_name = %s"
    sql = f"UPDATE {CHECKPOINTS} SET token = IF(token = %s, token, NULL) {where}"
    connection.execute(sql, own_token, workflow, table)
    outdate_checkpoints(connection, workflow, table)


def outdate_checkpoints(connection: Connection, workflow: str, table: str, only: Collection[str] | None = None) -> None:
    """Have these origins, or all, copy the table again."""
    sql = f"UPDATE {CHECKPOINTS} SET state = %s WHERE workflow = %s AND table_name = %s AND source_shard = %s"
    for origin, state in _states(connection, workflow, table).items():
        if only is None or origin in only:
            connection.execute(sql, json.dumps(state | {"fingerprint": OUTDATED}), workflow, table, origin)


def sources_begun(connection: Connection, table: str) -> set[str]:
    """The source shards that have a checkpoint of the table here."""
    sql = f"SELECT source_shard FROM {CHECKPOINTS} WHERE {_ANNOUNCED} AND table_name = %s AND phase IS NOT NULL"
    return set(connection.column(sql, table))


def tables_as_copied(connection: Connection, workflow: str, table: str) -> list[Table]:
    """The source's table as each stream's checkpoint has it."""
    sql = f"SELECT layout FROM {CHECKPOINTS} WHERE workflow = %s AND table_name = %s AND phase IS NOT NULL"
    return [*map(parse_table, connection.column(sql, workflow, table))]


def _states(connection: Connection, workflow: str, table: str) -> dict[str, dict[str, object]]:
    sql = f"SELECT source_shard, state FROM {CHECKPOINTS} WHERE workflow = %s AND table_name = %s AND phase IS NOT NULL"
    return {source: json.loads(state) for source, state in connection.query(sql, workflow, table)}
