"""Read rows from a source table: by chunk, by value, or all."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from shardferry.connectors.mysql import values
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.definition import key_index
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.source.filters import bracketed
from shardferry.connectors.source import Chunk, Selection
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import Column


def read_where(
    connection: Connection, selection: Selection, conditions: Sequence[str], tail: str = "", hint: str = ""
) -> Iterator[pa.Table]:
    conditions = [*conditions, *map(bracketed, selection.row_filter)]
    sql = f"SELECT {values.select_list(selection.columns)} FROM {quote(selection.table.name)}{hint}"
    return connection.select(f"{sql}{_where(conditions)} {tail}", values.fields(selection.columns))


def read_matching(
    connection: Connection, selection: Selection, columns: Sequence[Column], wanted: pa.Table
) -> Iterator[pa.Table]:
    for condition in values.matching(columns, wanted):
        yield from read_where(connection, selection, [condition])


def read_chunk(
    connection: Connection, selection: Selection, cursor: str | None, limit: int, initial_filter: Sequence[str]
) -> Chunk:
    key, rows = selection.table.key_columns, RowBuffer()
    filters = [bracketed(condition) for condition in initial_filter]
    if not key:
        rows.extend(read_where(connection, selection, filters))
        return Chunk(rows, None, rows.rows, is_last=True)
    bounds = [] if cursor is None else [values.after(key, cursor)]
    index = key_index(selection.table)
    # Stale statistics can make the optimizer sort the rest of the table for every chunk, and so does any order
    # but the index's own.
    hint = f" FORCE INDEX ({quote(index.name)})" if index else ""
    descending = values.descending_in(key, cursor) if cursor else index.descending if index else frozenset()
    order = values.order_by(key, descending)
    if not filters and not selection.row_filter:
        for batch in read_where(connection, selection, bounds, f"{order} LIMIT {limit}", hint):
            rows.append(batch)
            cursor = values.cursor_at(key, batch, descending)
        return Chunk(rows, cursor, rows.rows, is_last=rows.rows < limit)
    # LIMIT would count only the rows that pass, and a selective filter could then scan for hours without a
    # commit. So find the chunk's last key first, without the filters.
    sql = f"SELECT {values.select_list(key)} FROM {quote(selection.table.name)}{hint}{_where(bounds)} {order}"
    last = list(connection.select(f"{sql} LIMIT 1 OFFSET {limit - 1}", values.fields(key)))
    if last:
        cursor = values.cursor_at(key, last[0], descending)
        bounds.append(values.up_to(key, cursor))
    for batch in read_where(connection, selection, [*bounds, *filters], order, hint):
        rows.append(batch)
        cursor = cursor if last else values.cursor_at(key, batch, descending)
    return Chunk(rows, cursor, limit if last else rows.rows, is_last=not last)


def _where(conditions: Sequence[str]) -> str:
    return f" WHERE {' AND '.join(conditions)}" if conditions else ""
