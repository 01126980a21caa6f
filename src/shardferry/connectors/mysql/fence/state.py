"""Read the state of a shard's fence, and keep with it the record of the move that owns it."""

import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

from shardferry.connectors.fence import FenceState, OtherFence
from shardferry.connectors.marks import Mark
from shardferry.connectors.mysql import table_names
from shardferry.connectors.mysql.connection import NO_SUCH_DATABASE, NO_SUCH_TABLE, Connection, ignoring
from shardferry.connectors.mysql.fence import flag
from shardferry.connectors.mysql.fence.sealing import sealed_tables
from shardferry.connectors.mysql.objects.reading import user_triggers
from shardferry.connectors.mysql.own_tables import CHECKPOINTS, FENCE, ensure_table
from shardferry.connectors.mysql.shared.entries import ENTRIES, read_entries, rows_left_by_others, tables_left_by
from shardferry.connectors.mysql.target.checkpoints import FORMAT, check_format
from shardferry.model.moving_rows import MovingRows
from shardferry.model.schema import OWN_PREFIX
from shardferry.model.workflow import REVERSE_SUFFIX, Shard, Workflow
from shardferry.state.cutovers import Cutover

# Short timeouts, since `status` and `routes` call `peek`, and must answer while a shard is down.
_BRIEF = {"connect_timeout": "2", "read_timeout": "10"}
# The move that owns a fence, and the cutover record that it last wrote here. `shardferry recover` reads it.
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
    sql = f"REPLACE INTO {CUTOVER} (stream, format, move_id, source, target, record) VALUES %s"
    connection.execute(sql, (stream, FORMAT, *mark, target, json.dumps(cutover.to_json())))


def peek(workflow: Workflow, shard: Shard) -> FenceState:
    """The state of the shard's fence, read without taking a lock or writing anything."""
    primary = replace(shard.writer, options={**_BRIEF, **shard.writer.options})
    # `complete` or `cancel` can remove our tables between two queries.
    with ignoring(NO_SUCH_DATABASE, NO_SUCH_TABLE), closing(Connection(primary)) as connection:
        return read_state(connection, workflow)
    return FenceState()


def read_state(connection: Connection, writer: Workflow) -> FenceState:
    stream = writer.name
    spell = table_names.spelling_as_copied(connection, stream)
    tables = frozenset(spell(name) for name, kind in connection.query("SHOW FULL TABLES") if kind != "VIEW")
    sql = f"SELECT 1 FROM {CHECKPOINTS} WHERE workflow = %s AND phase IS NOT NULL LIMIT 1"
    state = FenceState(tables=tables, has_checkpoints=CHECKPOINTS in tables and bool(connection.query(sql, stream)))
    entries = read_entries(connection, "fenced", "left", "unfenced", "returned") if ENTRIES in tables else []
    state = state._replace(left=tables_left_by(entries, writer), left_by_others=rows_left_by_others(entries, writer))
    if FENCE not in tables:
        return state
    fenced = {(entry.stream, entry.table): entry.moving for entry in entries if entry.kind == "fenced"}
    state = state._replace(other_fences=_other_fences(connection, stream, fenced))
    if (is_closed := flag.is_closed(connection, stream)) is None:
        return state
    guarded = tables - flag.unguarded(connection, stream, tables)
    triggers = frozenset(trigger.name for trigger in user_triggers(connection) if spell(trigger.table) in guarded)
    state = state._replace(is_closed=is_closed, guarded=guarded, triggers=triggers)
    sql = f"SELECT format, move_id, source, target, record FROM {CUTOVER} WHERE stream = %s"
    if CUTOVER in tables and (rows := connection.query(sql, stream)):
        version, move_id, source, target, record = rows[0]
        check_format(int(version))
        return state._replace(mark=Mark(move_id, source), target=target, record=Cutover.from_json(json.loads(record)))
    if not is_closed and state.has_checkpoints:
        return state._replace(once_guarded=sealed_tables(connection, stream))
    return state


def _other_fences(
    connection: Connection, stream: str, rows: Mapping[tuple[str, str], MovingRows | None]
) -> frozenset[OtherFence]:
    """`rows` is by stream and table. A database that gives and takes rows has two fences of one workflow."""
    sql = f"SELECT CONVERT(stream USING utf8mb4) FROM {FENCE} WHERE refusal IS NOT NULL AND stream <> %s"
    found = (
        OtherFence(other.removesuffix(REVERSE_SUFFIX), table, rows.get((other, table)))
        for other in connection.column(sql, stream)
        for _, table in flag.triggers(connection, other)
    )
    return frozenset(each for each in found if not each.rows or each.workflow != stream.removesuffix(REVERSE_SUFFIX))
