"""The SQL of a span store. Every statement goes through the primary key, and serves a whole batch of spans."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

from sqlalchemy import CheckConstraint, Column, Connection, Engine, LargeBinary, MetaData, Table, Text, inspect

from shardferry.database import reading, writing
from shardferry.errors import ConfigError
from shardferry.spans.keys import Span

Row = tuple[Span, str]

# Three parameters a span stay well under SQLite's limit of 32,766.
BATCH = 5000

# Stored spans never overlap, so of those that start at or before a key, only the last can reach past it.
_OVERLAP = """
    stored.start_key >= coalesce(
        (SELECT start_key FROM {table} WHERE start_key <= "asked for".low ORDER BY start_key DESC LIMIT 1),
        "asked for".low)
    AND stored.start_key < "asked for".high AND stored.end_key > "asked for".low"""

# CROSS JOIN in SQLite and OFFSET 0 in PostgreSQL pin the join order: one index probe for each span asked for.
_JOINS = {
    "sqlite": f"CROSS JOIN {{table}} AS stored ON {_OVERLAP}",
    "postgresql": f"CROSS JOIN LATERAL (SELECT * FROM {{table}} AS stored WHERE {_OVERLAP} OFFSET 0) AS stored",
}

# PostgreSQL takes each probe to match a fixed share of the table. On a large one it would spend far longer
# compiling the query than running it, and with statistics from when the table was small it would scan.
_PLANNER_SETTINGS = "SET LOCAL jit = off; SET LOCAL enable_seqscan = off; "


def create_if_absent(engine: Engine, table: Table) -> None:
    """Safe for many processes at once. It takes no lock when the table exists."""
    with reading(engine) as connection:
        if inspect(connection).has_table(table.name):
            return
    with writing(engine, lock=f"create {table.name}") as connection:
        table.create(connection, checkfirst=True)


class SpanRows:
    """A table of (span, text). It checks nothing but the order of each span's bounds: the rules are the store's."""

    def __init__(self, engine: Engine, name: str) -> None:
        # PostgreSQL would silently cut a longer name, and two stores would share a table.
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,62}", name):
            raise ConfigError(
                f"{name!r} cannot name a table of spans",
                remedy="Use up to 63 letters, digits and underscores, with no digit first.",
            )
        self._table = f'"{name}"'
        self._join = _JOINS[engine.dialect.name].format(table=self._table)
        self._mark, self._preamble = ("?", "") if engine.dialect.name == "sqlite" else ("%s", _PLANNER_SETTINGS)
        definition = Table(
            name,
            MetaData(),
            Column("start_key", LargeBinary, primary_key=True),
            Column("end_key", LargeBinary, nullable=False),
            Column("config", Text, nullable=False),
            CheckConstraint("start_key < end_key"),
            sqlite_with_rowid=False,
        )
        create_if_absent(engine, definition)

    def overlapping(self, connection: Connection, spans: Sequence[Span]) -> list[list[Row]]:
        """For each span, the rows that overlap it, in key order."""
        found: list[list[Row]] = [[] for _ in spans]
        statement = (
            f'{self._preamble}WITH "asked for" (place, low, high) AS (VALUES {{values}}) '
            f'SELECT place, stored.start_key, stored.end_key, stored.config FROM "asked for" {self._join}'
        )
        asked_for = [(place, span.start, span.end) for place, span in enumerate(spans)]
        for place, start, end, text in self._execute(connection, statement, asked_for):
            found[place].append((Span(bytes(start), bytes(end)), text))
        for rows in found:
            rows.sort(key=lambda row: row[0].start)
        return found

    def delete(self, connection: Connection, spans: Sequence[Span]) -> None:
        statement = f"{self._preamble}DELETE FROM {self._table} WHERE start_key IN ({{values}})"
        self._execute(connection, statement, [(span.start,) for span in spans])

    def upsert(self, connection: Connection, rows: Sequence[Row]) -> None:
        statement = (
            f"INSERT INTO {self._table} (start_key, end_key, config) VALUES {{values}} "
            "ON CONFLICT (start_key) DO UPDATE SET config = excluded.config"
        )
        self._execute(connection, statement, [(span.start, span.end, text) for span, text in rows])

    def _execute(self, connection: Connection, statement: str, values: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Run the statement with each batch of `values` in place of `{values}`. Returns all the rows that it gives."""
        found: list[Any] = []
        for start in range(0, len(values), BATCH):
            batch = values[start : start + BATCH]
            marks = f"({', '.join([self._mark] * len(batch[0]))})"
            sql = statement.format(values=", ".join([marks] * len(batch)))
            result = connection.exec_driver_sql(sql, tuple(chain.from_iterable(batch)))
            if result.returns_rows:
                found += result.all()
        return found
