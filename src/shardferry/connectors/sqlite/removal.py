"""Take a cancelled move's tables out of its target files, unless they hold rows that no source shard has."""

import hashlib
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing

from shardferry.connectors.damage import cancel_refusal
from shardferry.connectors.marks import may_remove
from shardferry.connectors.sqlalchemy.connection import BUSY_SECONDS, SqliteFile, quote
from shardferry.connectors.sqlalchemy.sqlite_catalog import describe
from shardferry.connectors.sqlite import records, watch
from shardferry.connectors.sqlite.claims import Claims, locks_folder
from shardferry.connectors.sqlite.rows import MARKER
from shardferry.errors import LeaseError
from shardferry.model.workflow import Workflow
from shardferry.state import ControlStore


def rows_at_risk(workflow: Workflow, store: ControlStore) -> list[str]:
    """One line for each table in which `remove_tables` would destroy rows that exist nowhere else."""
    lines = (_at_risk(file, workflow, name) for file in _files(workflow) for name in _tables(file, workflow, store))
    return [line for line in lines if line]


def remove_tables(workflow: Workflow, store: ControlStore, allow_data_loss: bool) -> list[str]:
    """Drop the tables that this workflow made, empty those that it only filled, and return their names."""
    if not allow_data_loss and (lines := rows_at_risk(workflow, store)):
        raise cancel_refusal(lines)
    return sorted({name for file in _files(workflow) for name in _clear(file, workflow, store, allow_data_loss)})


def _files(workflow: Workflow) -> Iterator[SqliteFile]:
    for shard in workflow.target.shards:
        if shard.writer.path and shard.writer.path.exists():
            with closing(records.open_file(shard.writer, create=False)) as file:
                yield file


def _tables(file: SqliteFile, workflow: Workflow, store: ControlStore) -> dict[str, records.Record]:
    marks = records.marks_in(file, workflow.name)
    named = {name: record for name, record in records.read_records(file).items() if record.workflow == workflow.name}
    return {name: record for name, record in named.items() if may_remove(workflow, store, name, marks.get(name, ()))}


def _at_risk(file: SqliteFile, workflow: Workflow, table: str) -> str | None:
    state = watch.states(file, table).get(table, "unsure")
    if state in ("untouched", "remade") or not file.has_table(table):
        return None
    if not (count := _rows_only_on_target(file, workflow, table)):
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


def _rows_only_on_target(file: SqliteFile, workflow: Workflow, table: str) -> int:
    """A row counts unless a source has the same values in all its columns. A source file that is gone has none."""
    columns = [name for name in _columns(file, table) if name != MARKER]
    # A database without a name spills to a temporary file, so memory does not grow with the table.
    with file.translating(), closing(sqlite3.connect("")) as scratch:
        scratch.execute("CREATE TABLE counts (digest BLOB PRIMARY KEY, n INTEGER) WITHOUT ROWID")
        add = "INSERT INTO counts VALUES (?, 1) ON CONFLICT DO UPDATE SET n = n + 1"
        scratch.executemany(add, _digests(file, table, columns))
        for endpoint in (shard.reader for shard in workflow.source.shards):
            if endpoint.path is not None and endpoint.path.is_file():
                with closing(SqliteFile(endpoint, "ro")) as source:
                    take = "UPDATE counts SET n = n - 1 WHERE digest = ? AND n > 0"
                    scratch.executemany(take, _digests(source, table, columns))
        return int(scratch.execute("SELECT total(n) FROM counts").fetchone()[0])


def _columns(file: SqliteFile, table: str) -> list[str]:
    """The table's columns, without the generated ones."""
    return [name for (name,) in file.query("SELECT name FROM pragma_table_info(?)", table)]


def _digests(file: SqliteFile, table: str, columns: Sequence[str]) -> Iterator[tuple[bytes]]:
    if present := {name.lower() for name in _columns(file, table)}:
        selected = ", ".join(quote(name) if name.lower() in present else "NULL" for name in columns)
        with file.translating(), file.raw_text():
            for row in file.driver.execute(f"SELECT {selected} FROM {quote(table)}"):
                yield (hashlib.blake2b(repr(row).encode(), digest_size=16).digest(),)
