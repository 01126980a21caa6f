"""Take a cancelled move's tables out of its target files."""

import shutil
from contextlib import ExitStack, closing

from shardferry.config import Workflow
from shardferry.errors import LeaseError
from shardferry.sql.connection import BUSY_SECONDS, SqliteFile
from shardferry.sql.lexer import quote
from shardferry.sql.sqlite_catalog import describe
from shardferry.state import ControlStore
from shardferry.targets.sqlite import records
from shardferry.targets.sqlite.claims import Claims, locks_folder
from shardferry.targets.sqlite.rows import MARKER


def remove_tables(workflow: Workflow, store: ControlStore) -> list[str]:
    """Drop the tables that this workflow made, empty those that it only filled, and return their names."""
    removed: set[str] = set()
    for shard in workflow.target.shards:
        if shard.primary and shard.primary.path and shard.primary.path.exists():
            with closing(records.open_file(shard.primary, create=False)) as file:
                removed.update(_clear(file, workflow))
    return sorted(removed)


def _clear(file: SqliteFile, workflow: Workflow) -> list[str]:
    ours = {name: record for name, record in records.read_records(file).items() if record.workflow == workflow.name}
    for name, record in ours.items():
        with ExitStack() as held:
            for source in workflow.source.shards:
                claims = Claims(file.path, workflow.name, source.name)
                held.callback(claims.release)
                if not claims.take(name, BUSY_SECONDS):
                    cause = f"a run is still writing {file.path}"
                    raise LeaseError(cause, remedy="End it, and cancel again.", table=name)
            with file.writing():
                _take_away(file, name, is_ours=bool(record.statements))
    with file.writing():
        if not records.read_records(file):
            for table in (records.PROGRESS, records.TABLES):
                file.query(f"DROP TABLE IF EXISTS {table}")
            shutil.rmtree(locks_folder(file.path), ignore_errors=True)
    return [*ours]


def _take_away(file: SqliteFile, name: str, *, is_ours: bool) -> None:
    """A table of the user's was empty when the copy began."""
    if found := describe(file, name):
        file.query(f"DROP TABLE {quote(name)}" if is_ours else f"DELETE FROM {quote(name)}")
        if not is_ours and any(column.name == MARKER for column in found.table.columns):
            file.query(f"ALTER TABLE {quote(name)} DROP COLUMN {MARKER}")
    records.forget(file, name)
