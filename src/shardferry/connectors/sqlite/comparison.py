"""Count the rows of a target table that no source shard has."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing

from shardferry.connectors.sqlalchemy.connection import SqliteFile
from shardferry.connectors.sqlalchemy.lexer import quote
from shardferry.connectors.sqlite.rows import MARKER
from shardferry.model.workflow import Workflow


def rows_only_on_target(file: SqliteFile, workflow: Workflow, table: str) -> int:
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
