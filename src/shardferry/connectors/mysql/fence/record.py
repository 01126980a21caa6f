"""Whose a fence is, and the cutover record as its move last wrote it here. `shardferry recover` reads it."""

import json
from contextlib import closing
from dataclasses import replace

from shardferry.connectors.fence import FenceState
from shardferry.connectors.marks import Mark
from shardferry.connectors.mysql.connection import NO_SUCH_DATABASE, NO_SUCH_TABLE, Connection
from shardferry.connectors.mysql.fence import flag, user_triggers
from shardferry.connectors.mysql.own_tables import PROGRESS, ensure_table
from shardferry.connectors.mysql.target.checkpoints import FORMAT, check_format
from shardferry.errors import ServerError
from shardferry.model.schema import OWN_PREFIX
from shardferry.model.workflow import Endpoint
from shardferry.state.cutovers import Cutover

# `status` and `routes` ask, and must answer while a shard is down.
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
    sql = "SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE()"
    tables = frozenset(name for (name,) in connection.query(sql))
    sql = f"SELECT 1 FROM {PROGRESS} WHERE workflow = %s AND phase IS NOT NULL LIMIT 1"
    state = FenceState(tables=tables, has_checkpoints=PROGRESS in tables and bool(connection.query(sql, stream)))
    if flag.FENCE not in tables or (is_closed := flag.is_closed(connection, stream)) is None:
        return state
    triggers = {(name, table) for name, table, *_ in user_triggers.all_triggers(connection)}
    missing = flag.wanted_triggers(stream, tables).keys() - triggers
    state = state._replace(is_closed=is_closed, guarded=tables - {table for _, table in missing})
    sql = f"SELECT format, move_id, source, target, record FROM {CUTOVER} WHERE stream = %s"
    for version, move_id, source, target, record in connection.query(sql, stream) if CUTOVER in tables else ():
        check_format(int(version))
        return state._replace(mark=Mark(move_id, source), target=target, record=Cutover.from_json(json.loads(record)))
    return state


def peek(primary: Endpoint, stream: str) -> FenceState:
    """It takes no lock and writes nothing."""
    try:
        with closing(Connection(replace(primary, options={**_BRIEF, **primary.options}))) as connection:
            return read_state(connection, stream)
    except ServerError as error:
        # `complete` or `cancel` can remove our tables between two queries.
        if error.code not in (NO_SUCH_DATABASE, NO_SUCH_TABLE):
            raise
        return FenceState()
