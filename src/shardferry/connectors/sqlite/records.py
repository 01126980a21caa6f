"""Our two tables in a target file: each stream's checkpoints, and a record of each table that streams fill."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from shardferry.connectors.marks import Mark
from shardferry.connectors.sqlalchemy.connection import SqliteFile
from shardferry.connectors.sqlite import watch
from shardferry.errors import ConfigError, ServerError
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.schema import OWN_PREFIX
from shardferry.model.stored import from_stored, stored, to_stored
from shardferry.model.workflow import Endpoint, Shard, Workflow
from shardferry.state import ControlStore

CHECKPOINTS, TABLES = f"{OWN_PREFIX}progress", f"{OWN_PREFIX}tables"
_FORMAT = 2
# For RETURNING, and an upsert on any unique index.
_OLDEST_SQLITE = (3, 35)
_CREATE = (
    f"""CREATE TABLE IF NOT EXISTS {CHECKPOINTS} (
  workflow TEXT NOT NULL, source_shard TEXT NOT NULL, table_name TEXT NOT NULL, format INTEGER NOT NULL,
  state TEXT NOT NULL, PRIMARY KEY (workflow, source_shard, table_name)
)""",
    f"""CREATE TABLE IF NOT EXISTS {TABLES} (
  table_name TEXT NOT NULL PRIMARY KEY, workflow TEXT NOT NULL, format INTEGER NOT NULL, record TEXT NOT NULL
)""",
)


@stored("workflow placement statements")
@dataclass(frozen=True)
class Record:
    """Which workflow fills a target table, and how the table was created."""

    workflow: str
    placement: str
    # The statements that created the table and its indexes. Empty for a table that the user made.
    statements: list[str]


def open_file(endpoint: Endpoint, *, create: bool) -> SqliteFile:
    require_library()
    assert endpoint.path is not None
    if create:
        try:
            endpoint.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ServerError(f"the folder {endpoint.path.parent} cannot be made: {error.strerror}") from error
    file = SqliteFile(endpoint, "rwc" if create else "rw")
    try:
        # Rewriting a parent row must not delete its children, nor rebuilding a table redirect their foreign keys.
        file.query("PRAGMA foreign_keys = OFF")
        file.query("PRAGMA legacy_alter_table = ON")
        if create and not file.has_table(TABLES):
            with file.writing():
                for statement in _CREATE:
                    file.query(statement)
    except BaseException:
        file.close()
        raise
    return file


def require_library() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise ConfigError(
            f"a SQLite target needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}",
            remedy="Use a Python with a newer one.",
        )


def read_checkpoints(file: SqliteFile, workflow: str, source: str, table: str | None = None) -> dict[str, Checkpoint]:
    """By table. A table that has been dropped has no checkpoint, and so is copied again."""
    found = file.query(
        f"SELECT table_name, format, state FROM {CHECKPOINTS} WHERE workflow = ?1 AND source_shard = ?2"
        " AND (?3 IS NULL OR table_name = ?3) AND table_name IN (SELECT name FROM sqlite_master)",
        *(workflow, source, table),
    )
    states = {name: _loaded(version, state) for name, version, state in found}
    for state in states.values():
        state.pop("mark", None)
    return {name: from_stored(Checkpoint, state) for name, state in states.items()}


def marks_in(file: SqliteFile, workflow: str) -> dict[str, set[Mark | None]]:
    """By table, the marks that the streams of a workflow of this name have left."""
    if not file.has_table(CHECKPOINTS):
        return {}
    sql = f"SELECT table_name, format, state FROM {CHECKPOINTS} WHERE workflow = ?"
    marks: dict[str, set[Mark | None]] = {}
    for table, version, state in file.query(sql, workflow):
        mark = _loaded(version, state).get("mark")
        marks.setdefault(table, set()).add(mark and Mark(*mark))
    return marks


def read_marks(workflow: Workflow, shard: Shard, store: ControlStore) -> dict[str, set[Mark | None]]:
    if not (shard.writer.path and shard.writer.path.exists()):
        return {}
    with closing(open_file(shard.writer, create=False)) as file:
        return marks_in(file, workflow.name)


def rows_copied(file: SqliteFile, table: str) -> int:
    """How many rows all streams have copied into the table, in their current copies."""
    found = file.query(f"SELECT format, state FROM {CHECKPOINTS} WHERE table_name = ?", table)
    return sum(_loaded(version, state)["rows"] for version, state in found)


def write_checkpoint(file: SqliteFile, workflow: str, source: str, checkpoint: Checkpoint, mark: Mark) -> None:
    values = workflow, source, checkpoint.table.name, _FORMAT, json.dumps(to_stored(checkpoint) | {"mark": mark})
    file.query(f"REPLACE INTO {CHECKPOINTS} VALUES (?, ?, ?, ?, ?)", *values)


def read_records(file: SqliteFile, table: str | None = None) -> dict[str, Record]:
    if not file.has_table(TABLES):
        return {}
    found = file.query(f"SELECT table_name, format, record FROM {TABLES} WHERE ?1 IS NULL OR table_name = ?1", table)
    return {name: from_stored(Record, _loaded(version, record)) for name, version, record in found}


def write_record(file: SqliteFile, table: str, record: Record) -> None:
    values = table, record.workflow, _FORMAT, json.dumps(to_stored(record))
    file.query(f"REPLACE INTO {TABLES} VALUES (?, ?, ?, ?)", *values)


def forget(file: SqliteFile, table: str) -> None:
    watch.stop(file, table)
    for ours in (CHECKPOINTS, TABLES):
        file.query(f"DELETE FROM {ours} WHERE table_name = ?", table)


def _loaded(version: int, text: str) -> dict[str, Any]:
    if version > _FORMAT:
        raise ServerError("a newer shardferry has written this target's progress", remedy="Upgrade shardferry.")
    return dict(json.loads(text))
