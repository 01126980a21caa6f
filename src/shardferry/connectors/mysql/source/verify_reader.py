"""A MySQL source as a verification reads it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pyarrow as pa

from shardferry.connectors.mysql import values
from shardferry.connectors.mysql.connection import STATEMENT_TIMEOUTS, ignoring
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.locks import short_lock_waits
from shardferry.connectors.mysql.shared.conditions import is_moving
from shardferry.connectors.mysql.source.computed import hiding_values
from shardferry.connectors.mysql.source.conversion import MySQLConversion
from shardferry.connectors.mysql.source.filters import bracketed
from shardferry.connectors.mysql.source.source import MySQLSource
from shardferry.connectors.mysql.verify_reads import TableReader, expressions
from shardferry.connectors.source import Selection
from shardferry.connectors.verify import WANTED, Page, Sought, View, seen, spelled
from shardferry.model.schema import INTEGER_KINDS, Column, rows_of

_MAX_DIGITS = 38
_DATE_FORMATS = {"date": "%Y-%m-%d", "datetime": "%Y-%m-%d %H:%i:%s.%f"}
_TEXT_KINDS = ("json", "enum", "set")


class MySQLSourceVerifyReader(MySQLSource):
    """A source that also reads for a verification, in the snapshot that `changes` opens."""

    def page(self, view: View, after: str | None, up_to: str | None, limit: int) -> Page:
        with self._reader(view, packed=True) as reader:
            page = reader.page(view.table, after, up_to, limit)
        return Page(_finished(view, page.rows), page.cursor)

    def lookup(self, view: View, keys: pa.Table | None) -> pa.Table:
        with self._reader(view) as reader:
            return _finished(view, reader.lookup(view.table.key_columns, keys))

    def search(
        self, selection: Selection, initial_filter: Sequence[str], column: Column, sought: Sought, seconds: float
    ) -> pa.Table | None:
        name, fields = quote(column.name), values.fields(selection.columns)
        filters = map(bracketed, [*selection.row_filter, *initial_filter])
        moving = [is_moving(selection.moving, selection.table.name)] if selection.moving else []
        where = " AND ".join([*moving, f"{name} IS NULL" if sought == "null" else f"{name} < 0", *filters])
        select = f"{self._connection.select_within(seconds)} {values.select_list(selection.columns)}"
        sql = f"{select} FROM {quote(selection.table.name)} WHERE {where} LIMIT 1"
        with ignoring(*STATEMENT_TIMEOUTS):
            return pa.concat_tables([rows_of(fields, []), *self._connection.select(sql, fields)])
        return None

    @contextmanager
    def _reader(self, view: View, *, packed: bool = False) -> Iterator[TableReader]:
        if view.lake_shard is None:
            fields = expressions(view, packed=packed)
        else:
            fields = expressions(replace(view, compared=()))
            fields |= {seen(c): _lake_checksum(c, values.value_of(c, view.expressions)) for c in view.compared}
        with hiding_values(view.table, view.expressions), ExitStack() as stack:
            if view.initial_filter:
                fields[WANTED] = f"({' AND '.join(map(bracketed, view.initial_filter))}) IS TRUE"
                stack.enter_context(self._connection.at_time(view.clock))
                stack.enter_context(short_lock_waits(self._connection))
            yield TableReader(
                self._connection, view.table, fields, [*map(bracketed, view.row_filter)], moving=view.moving
            )


def _finished(view: View, rows: pa.Table) -> pa.Table:
    if view.lake_shard is None:
        return rows
    arrays = {field: rows[field].combine_chunks() for field in rows.column_names}
    arrays |= {c.field: MySQLConversion().canonical(c, arrays[c.field]) for c in view.table.key_columns}
    return pa.table(arrays | {seen(c): _as_spelled(c, arrays[seen(c)]) for c in view.compared})


def _lake_checksum(column: Column, name: str) -> str:
    """What a lake should hold for the column, worked out by the server and not by the copy's conversion."""
    kind = column.kind
    if kind in (*INTEGER_KINDS, "year", "bit"):
        return name if column.signed else f"CAST({name} AS UNSIGNED)"
    if kind == "decimal" and int(column.type.partition("(")[2].partition(",")[0]) <= _MAX_DIGITS:
        return f"CAST(REPLACE({name}, '.', '') AS DECIMAL(65))"
    if kind in ("float", "double"):
        return f"CAST({name} AS DOUBLE)"
    if kind in _DATE_FORMATS:
        exists = f"YEAR({name}) > 0 AND MONTH({name}) > 0 AND DAY({name}) BETWEEN 1 AND DAY(LAST_DAY({name}))"
        return f"IF({exists}, DATE_FORMAT({name}, '{_DATE_FORMATS[kind]}'), NULL)"
    if kind == "timestamp":
        return f"NULLIF(CAST(UNIX_TIMESTAMP({name}) * 1000000 AS SIGNED), 0)"
    if kind == "time":
        length = f"((HOUR({name}) * 60 + MINUTE({name})) * 60 + SECOND({name})) * 1000000 + MICROSECOND({name})"
        return f"IF(LEFT({name}, 1) = '-', -1, 1) * CAST({length} AS SIGNED)"
    return f"CONVERT({name} USING utf8mb4)" if column.charset or kind in _TEXT_KINDS else name


def _as_spelled(column: Column, values: pa.Array) -> pa.Array:
    """The server's answer to `_lake_checksum`, as `spelled` gives the lake's value."""
    if column.kind in ("float", "double"):
        return spelled(values.cast(pa.large_string()).cast(pa.float64()))
    if column.charset or column.kind in _TEXT_KINDS:
        try:
            values.cast(pa.large_string())
        except pa.ArrowInvalid:
            # As docs/reference/lake-tables.md says, U+FFFD replaces what is not UTF-8, such as a surrogate half.
            replaced = [None if v is None else v.decode(errors="replace").encode() for v in values.to_pylist()]
            return pa.array(replaced, pa.large_binary())
    return values
