"""Read rows from a source table: by chunk, by value, or all."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.mysql import json_values, values
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.definition import key_index
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.shared.conditions import is_moving
from shardferry.connectors.mysql.shared.paging import next_keys
from shardferry.connectors.mysql.source.computed import hiding_values
from shardferry.connectors.mysql.source.filters import bracketed
from shardferry.connectors.source import Chunk, Selection
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import Column


def read_where(connection: Connection, selection: Selection, conditions: Sequence[str]) -> Iterator[pa.Table]:
    if {*selection.columns} >= {*selection.table.key_columns} and selection.table.key:
        return _with_json_types(connection, selection, _select(connection, selection, conditions))
    # Without its key a row cannot be read again.
    return _select(connection, selection, conditions, with_types=True)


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
    moving = selection.moving
    if (keys := next_keys(connection, selection.table.name, key, moving, bounds, order, limit)) is not None:
        rows.extend(
            batch
            for each in values.matching(key, keys)
            for batch in read_where(connection, selection, [each, *filters])
        )
        cursor = values.cursor_at(key, keys, descending) if keys.num_rows else cursor
        return Chunk(rows, cursor, keys.num_rows, is_last=keys.num_rows < limit)
    if not filters and not selection.row_filter and not moving:
        for batch in _select(connection, selection, bounds, f"{order} LIMIT {limit}", hint):
            rows.append(batch)
            cursor = values.cursor_at(key, batch, descending)
        return Chunk(_completed(connection, selection, rows), cursor, rows.rows, is_last=rows.rows < limit)
    # LIMIT would count only the rows that pass, and a selective filter could then scan for hours without a
    # commit. So find the chunk's last key first, without the filters.
    sql = f"SELECT {values.select_list(key)} FROM {quote(selection.table.name)}{hint}{_where(bounds)} {order}"
    last = list(connection.select(f"{sql} LIMIT 1 OFFSET {limit - 1}", values.fields(key)))
    if last:
        cursor = values.cursor_at(key, last[0], descending)
        bounds.append(values.up_to(key, cursor))
    for batch in _select(connection, selection, [*bounds, *filters], order, hint):
        rows.append(batch)
        cursor = cursor if last else values.cursor_at(key, batch, descending)
    return Chunk(_completed(connection, selection, rows), cursor, limit if last else rows.rows, is_last=not last)


def _select(
    connection: Connection,
    selection: Selection,
    conditions: Sequence[str],
    tail: str = "",
    hint: str = "",
    *,
    with_types: bool = False,
) -> Iterator[pa.Table]:
    fields = {column.field: values.expression(column, selection.expressions) for column in selection.columns}
    fields |= json_values.type_expressions(selection.columns, selection.expressions) if with_types else {}
    conditions = [*conditions, *map(bracketed, selection.row_filter)]
    conditions += [is_moving(selection.moving, selection.table.name)] if selection.moving else []
    sql = f"SELECT {', '.join(fields.values())} FROM {quote(selection.table.name)}{hint}"
    with hiding_values(selection.table, selection.expressions):
        for rows in connection.select(f"{sql}{_where(conditions)} {tail}", [*fields]):
            yield json_values.without_needless_types(selection.table, selection.columns, rows) if with_types else rows


def _completed(connection: Connection, selection: Selection, rows: RowBuffer) -> RowBuffer:
    if not json_values.json_columns(selection.columns):
        return rows
    return RowBuffer().extend(_with_json_types(connection, selection, rows))


def _with_json_types(connection: Connection, selection: Selection, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same rows. Those whose JSON may not be told by its text are read again with its types, and come last."""
    if not (columns := json_values.json_columns(selection.columns)):
        yield from batches
        return
    key, again = selection.table.key_columns, RowBuffer()
    for rows in batches:
        plain, is_doubtful = rows, json_values.may_need_types(selection.table, columns, rows)
        if is_doubtful.true_count:
            again.append(rows.select(values.fields(key)).filter(is_doubtful))
            plain = rows.filter(pc.invert(is_doubtful))
        for field in map(json_values.types_field, columns):
            plain = plain.append_column(field, pa.nulls(plain.num_rows, pa.large_binary()))
        if plain.num_rows:
            yield plain
    for keys in again:
        for condition in values.matching(key, keys):
            yield from _select(connection, selection, [condition], with_types=True)


def _where(conditions: Sequence[str]) -> str:
    return f" WHERE {' AND '.join(conditions)}" if conditions else ""
