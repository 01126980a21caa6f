"""The SQL of a span store. Every statement goes through the primary key, and serves a whole batch of spans."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from sqlalchemy import CheckConstraint, Column, Connection, Engine, LargeBinary, MetaData, Table, Text, inspect

from shardferry.database import reading, writing
from shardferry.errors import ConfigError
from shardferry.spans.keys import Span

__all__ = ["Row", "SpanRows", "create_if_absent"]

Row = tuple[Span, str]
_Item = TypeVar("_Item")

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
        for batch in _batches([(place, span.start, span.end) for place, span in enumerate(spans)]):
            statement = (
                f'{self._preamble}WITH "asked for" (place, low, high) AS (VALUES {self._triples(len(batch))}) '
                f'SELECT place, stored.start_key, stored.end_key, stored.config FROM "asked for" {self._join}'
            )
            for place, start, end, text in connection.exec_driver_sql(statement, _flat(batch)).all():
                found[place].append((Span(bytes(start), bytes(end)), text))
        for rows in found:
            rows.sort(key=lambda row: row[0].start)
        return found

    def delete(self, connection: Connection, spans: Sequence[Span]) -> None:
        for batch in _batches([span.start for span in spans]):
            marks = ", ".join([self._mark] * len(batch))
            statement = f"{self._preamble}DELETE FROM {self._table} WHERE start_key IN ({marks})"
            connection.exec_driver_sql(statement, tuple(batch))

    def upsert(self, connection: Connection, rows: Sequence[Row]) -> None:
        for batch in _batches([(span.start, span.end, text) for span, text in rows]):
            statement = (
                f"INSERT INTO {self._table} (start_key, end_key, config) VALUES {self._triples(len(batch))} "
                "ON CONFLICT (start_key) DO UPDATE SET config = excluded.config"
            )
            connection.exec_driver_sql(statement, _flat(batch))

    def _triples(self, count: int) -> str:
        return ", ".join([f"({self._mark}, {self._mark}, {self._mark})"] * count)


def _batches(items: Sequence[_Item]) -> Iterator[Sequence[_Item]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def _flat(batch: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    return tuple(value for values in batch for value in values)
