"""The move that owns a fence, and the cutover record that it last wrote here. `shardferry recover` reads it."""

import json
from contextlib import closing
from dataclasses import replace

from shardferry.connectors.fence import FenceState
from shardferry.connectors.marks import Mark
from shardferry.connectors.mysql import catalog
from shardferry.connectors.mysql.connection import NO_SUCH_DATABASE, NO_SUCH_TABLE, Connection, ignoring
from shardferry.connectors.mysql.fence import flag
from shardferry.connectors.mysql.own_tables import CHECKPOINTS, ensure_table
from shardferry.connectors.mysql.target.checkpoints import FORMAT, check_format
from shardferry.model.schema import OWN_PREFIX
from shardferry.model.workflow import Shard, Workflow
from shardferry.state.cutovers import Cutover

# Short timeouts, since `status` and `routes` call `peek`, and must answer while a shard is down.
_BRIEF = {"connect_timeout": "2", "read_timeout": "10"}
CUTOVER = f"{OWN_PREFIX}cutover"
_CREATE = f"""CREATE TABLE IF NOT EXISTS {CUTOVER} (
  stream VARBINARY(255) NOT NULL PRIMARY KEY,
  format INT NOT NULL,
  move_id VARCHAR(64) NOT NULL,
  source VARCHAR(64) NOT NULL,
  target MEDIUMTEXT NOT NULL,
  record LONGTEXT NOT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4"""


def write_record(connection: Connection, stream: str, mark: Mark, target: str, cutover: Cutover) -> None:
    ensure_table(connection, CUTOVER, _CREATE)
    values = stream, FORMAT, *mark, target, json.dumps(cutover.to_json())
    connection.execute(f"REPLACE INTO {CUTOVER} (stream, format, move_id, source, target, record) VALUES %s", values)


def read_state(connection: Connection, stream: str) -> FenceState:
    tables = frozenset(catalog.table_names(connection))
    sql = f"SELECT 1 FROM {CHECKPOINTS} WHERE workflow = %s AND phase IS NOT NULL LIMIT 1"
    state = FenceState(tables=tables, has_checkpoints=CHECKPOINTS in tables and bool(connection.query(sql, stream)))
    if flag.FENCE not in tables or (is_closed := flag.is_closed(connection, stream)) is None:
        return state
    state = state._replace(is_closed=is_closed, guarded=tables - flag.unguarded(connection, stream, tables))
    sql = f"SELECT format, move_id, source, target, record FROM {CUTOVER} WHERE stream = %s"
    if CUTOVER in tables and (rows := connection.query(sql, stream)):
        version, move_id, source, target, record = rows[0]
        check_format(int(version))
        return state._replace(mark=Mark(move_id, source), target=target, record=Cutover.from_json(json.loads(record)))
    return state


def peek(workflow: Workflow, shard: Shard) -> FenceState:
    """The state of the shard's fence, read without taking a lock or writing anything."""
    primary = replace(shard.writer, options={**_BRIEF, **shard.writer.options})
    # `complete` or `cancel` can remove our tables between two queries.
    with ignoring(NO_SUCH_DATABASE, NO_SUCH_TABLE), closing(Connection(primary)) as connection:
        return read_state(connection, workflow.name)
    return FenceState()
