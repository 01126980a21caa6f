"""Take a cancelled move's tables out of its target files."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing

from shardferry.connectors.damage import cancel_refusal
from shardferry.connectors.marks import may_remove
from shardferry.connectors.sqlalchemy.connection import BUSY_SECONDS, SqliteFile
from shardferry.connectors.sqlalchemy.lexer import quote
from shardferry.connectors.sqlalchemy.sqlite_catalog import describe, has_table
from shardferry.connectors.sqlite import records, watch
from shardferry.connectors.sqlite.claims import Claims, locks_folder
from shardferry.connectors.sqlite.comparison import rows_only_on_target
from shardferry.connectors.sqlite.rows import MARKER
from shardferry.errors import LeaseError
from shardferry.model.workflow import Workflow
from shardferry.state import ControlStore


def rows_at_risk(workflow: Workflow, store: ControlStore) -> list[str]:
    """One line for each table in which `remove_tables` would destroy rows that exist nowhere else."""
    return [
        line
        for file in _files(workflow)
        for name in _tables(file, workflow, store)
        if (line := _at_risk(file, workflow, name))
    ]


def remove_tables(workflow: Workflow, store: ControlStore, allow_data_loss: bool = False) -> list[str]:
    """Drop the tables that this workflow made, empty those that it only filled, and return their names."""
    if not allow_data_loss and (lines := rows_at_risk(workflow, store)):
        raise cancel_refusal(lines)
    return sorted(
        {name for file in _files(workflow) for name in _clear(file, workflow, store, allow_data_loss=allow_data_loss)}
    )


def _files(workflow: Workflow) -> Iterator[SqliteFile]:
    for shard in workflow.target.shards:
        if shard.primary and shard.primary.path and shard.primary.path.exists():
            with closing(records.open_file(shard.primary, create=False)) as file:
                yield file


def _tables(file: SqliteFile, workflow: Workflow, store: ControlStore) -> dict[str, records.Record]:
    marks = records.marks_in(file, workflow.name)
    named = {name: record for name, record in records.read_records(file).items() if record.workflow == workflow.name}
    return {name: record for name, record in named.items() if may_remove(workflow, store, name, marks.get(name, ()))}


def _at_risk(file: SqliteFile, workflow: Workflow, table: str) -> str | None:
    state = watch.states(file, table).get(table, "unsure")
    if state in ("untouched", "remade") or not has_table(file, table):
        return None
    if not (count := rows_only_on_target(file, workflow, table)):
        return None
    rows = "1 row" if count == 1 else f"{count:,} rows"
    why = "something else has written it" if state == "written" else "either side may have changed since the copy"
    return f"{table} in {file.path} has {rows} that no source shard has ({why})"


def _clear(file: SqliteFile, workflow: Workflow, store: ControlStore, allow_data_loss: bool) -> list[str]:
    removed = []
    for name, record in _tables(file, workflow, store).items():
        with ExitStack() as held:
            for source in workflow.source.shards:
                claims = Claims(file.path, workflow.name, source.name)
                held.callback(claims.release)
                if not claims.take(name, BUSY_SECONDS):
                    cause = f"a run is still writing {file.path}"
                    raise LeaseError(cause, remedy="End it, and cancel again.", table=name)
            with file.writing():
                # Check again, now that nobody else can write.
                if not allow_data_loss and (line := _at_risk(file, workflow, name)):
                    raise cancel_refusal([line])
                if watch.states(file, name).get(name) != "remade":
                    _take_away(file, name, is_ours=bool(record.statements))
                    removed.append(name)
                records.forget(file, name)
    with file.writing():
        if not records.read_records(file):
            for table in (records.CHECKPOINTS, records.TABLES, watch.WRITES):
                file.query(f"DROP TABLE IF EXISTS {table}")
            shutil.rmtree(locks_folder(file.path), ignore_errors=True)
    return removed


def _take_away(file: SqliteFile, name: str, *, is_ours: bool) -> None:
    """Drop our table, or empty one that the user made: it was empty when the copy began."""
    if found := describe(file, name):
        file.query(f"DROP TABLE {quote(name)}" if is_ours else f"DELETE FROM {quote(name)}")
        if not is_ours and any(column.name == MARKER for column in found.table.columns):
            file.query(f"ALTER TABLE {quote(name)} DROP COLUMN {MARKER}")
