"""A SQLite file, or any other database that SQLAlchemy can reflect, as the copy and `verify` read it."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NoReturn

import pyarrow as pa
import sqlalchemy as sa

from shardferry.connectors.filters import blaming_filter
from shardferry.connectors.source import Chunk, Listing, SchemaChanged, Selection, Start
from shardferry.connectors.sqlalchemy import filters, reflection, sqlite_catalog
from shardferry.connectors.sqlalchemy.connection import Database, SqliteFile, identity_of
from shardferry.connectors.sqlalchemy.conversion import require_fit
from shardferry.connectors.sqlalchemy.reading import Field, Reader, Statements, own_fields, verify_fields
from shardferry.connectors.verify import WANTED, Page, View
from shardferry.errors import ConfigError, TableError, blaming
from shardferry.model.findings import PreflightResult
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import Column, ServerLoad, Table
from shardferry.model.workflow import Shard, Workflow


def preflight_source(workflow: Workflow, shard: Shard) -> PreflightResult:
    with closing(SqlSource(shard, workflow)) as source:
        source.list_tables()
    return PreflightResult((), identity_of(shard.reader))


class SqlSource:
    """One SQLite file or SQLAlchemy database as a source of snapshots. It has no log."""

    def __init__(self, shard: Shard, workflow: Workflow | None) -> None:
        assert workflow is not None
        self._database = SqliteFile(shard.reader, "ro") if shard.kind == "sqlite" else Database(shard.reader)
        self._is_converted = workflow.target.kind != workflow.source.kind
        # Inside `instant`: its table, so that reads need not describe it again.
        self._held: Statements | None = None

    def list_tables(self) -> list[Listing]:
        if isinstance(self._database, SqliteFile):
            return sqlite_catalog.list_tables(self._database)
        return reflection.list_tables(self._database)

    def describe(self, name: str) -> Table | None:
        found = self._describe(name)
        return found.table if found else None

    def next_id(self, name: str) -> int | None:
        if not (isinstance(self._database, SqliteFile) and self._database.has_table("sqlite_sequence")):
            return None
        found = self._database.query("SELECT seq FROM sqlite_sequence WHERE name = ?", name)
        return int(found[0][0]) + 1 if found else None

    def try_filter(self, name: str, condition: str, *, lasting: bool) -> None:
        where = filters.bracketed(condition)
        if lasting:
            filters.check_lasting(condition)
        if isinstance(self._database, SqliteFile):
            where = filters.bracketed(filters.with_strict_names(condition))
        elif self._database.connection.dialect.positional and re.search(r"%\([^)]+\)s", condition):
            cause = "its filter holds %(...)s, which SQLAlchemy would take for a parameter"
            raise TableError(cause, remedy="Join that text from two strings.")
        with blaming_filter():
            if statements := self._describe(name):
                self._database.rows(statements.select([sa.literal_column("1")], [sa.literal_column("1 = 0"), where]))

    def start(self, name: str, *, streaming: bool) -> Start | None:
        if streaming:
            self._no_log()
        table = self.describe(name)
        return Start(table, None, time.time()) if table else None

    def read_chunk(
        self, selection: Selection, cursor: str | None, limit: int, initial_filter: Sequence[str], clock: float
    ) -> Chunk:
        rows = RowBuffer()
        with self.instant(selection.table):
            reader = self._selecting(selection, initial_filter)
            if selection.table.key:
                cursor = reader.read_page(cursor, None, limit, lambda batch: rows.append(self._fit(selection, batch)))
            else:
                rows.extend(self._fit(selection, batch) for batch in reader.all())
        return Chunk(rows, cursor, rows.rows if cursor is None else limit, is_last=cursor is None)

    @contextmanager
    def instant(self, table: Table) -> Iterator[None]:
        """Other databases than SQLite read at their default isolation, which may be one instant per statement."""
        with self._database.transaction():
            found = self._describe(table.name)
            if found is None or (found.table.columns, found.table.key) != (table.columns, table.key):
                raise SchemaChanged
            self._held = found
            try:
                yield
            finally:
                self._held = None

    def read_matching(self, selection: Selection, columns: Sequence[Column], values: pa.Table) -> Iterator[pa.Table]:
        return (self._fit(selection, rows) for rows in self._selecting(selection).matching(columns, values))

    def read_all(self, selection: Selection) -> Iterator[pa.Table]:
        return (self._fit(selection, rows) for rows in self._selecting(selection).all())

    def page(self, view: View, after: str | None, up_to: str | None, limit: int) -> Page:
        return self._viewing(view).page(after, up_to, limit)

    def lookup(self, view: View, keys: pa.Table | None) -> pa.Table:
        return self._viewing(view).lookup(keys)

    def server_load(self) -> ServerLoad:
        return ServerLoad()

    def close(self) -> None:
        self._database.close()

    def _no_log(self, *_: object) -> NoReturn:
        raise ConfigError("this source has no log of changes to read", remedy="Write `mode: snapshot` in the workflow.")

    changes = follow = high_watermark = stamped_watermark = has_reached = check_history = show_position = _no_log

    def _describe(self, name: str) -> Statements | None:
        with blaming(name):
            if isinstance(self._database, SqliteFile):
                return sqlite_catalog.describe(self._database, name)
            return reflection.describe(self._database, name)

    def _statements(self, table: Table) -> Statements:
        if (found := self._held or self._describe(table.name)) is None:
            raise TableError("it was dropped on the source", table=table.name)
        return found

    def _selecting(self, selection: Selection, initial_filter: Sequence[str] = ()) -> Reader:
        statements = self._statements(selection.table)
        conditions = [*map(filters.bracketed, [*selection.row_filter, *initial_filter])]
        return Reader(self._database, statements, own_fields(statements, selection.columns), conditions)

    def _viewing(self, view: View) -> Reader:
        statements = self._statements(view.table)
        fields = verify_fields(statements, view)
        if view.initial_filter:
            is_wanted = sa.case((sa.and_(*map(filters.bracketed, view.initial_filter)), 1), else_=0)
            fields[WANTED] = Field(is_wanted, lambda marks: pa.array([b"%d" % m for m in marks], pa.large_binary()))
        return Reader(self._database, statements, fields, [*map(filters.bracketed, view.row_filter)])

    def _fit(self, selection: Selection, rows: pa.Table) -> pa.Table:
        if self._is_converted:
            require_fit(selection.table, selection.columns, rows)
        return rows
