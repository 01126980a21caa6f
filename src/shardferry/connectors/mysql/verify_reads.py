"""Read a table for verification.

The copy's expressions in `values` serve only to address rows here. What is compared is spelled anew, so that a
value which the copy reads wrongly cannot look right by being read wrongly twice.
"""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from shardferry.connectors.mysql import values
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.definition import key_index
from shardferry.connectors.mysql.json_values import types_at
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.packets import REST
from shardferry.connectors.mysql.shared.conditions import is_moving
from shardferry.connectors.mysql.shared.paging import next_keys
from shardferry.connectors.verify import PACKED, Page, View, seen
from shardferry.model.moving_rows import MovingRows
from shardferry.model.schema import INTEGER_KINDS, Column, Table, rows_of, values_of

# Longer values travel as their start and a SHA-256, so that no row is large.
_WHOLE_BYTES = 256
_PRINTED_EXACTLY = (*INTEGER_KINDS, "decimal", "date", "datetime", "time", "year", "uuid", "inet4", "inet6")
_PRINTED_AS_STRINGS = "'DATE', 'DATETIME', 'TIMESTAMP', 'TIME', 'BLOB', 'BIT', 'OPAQUE'"


def checksum(column: Column, name: str) -> str:
    """An expression whose bytes differ whenever the stored values do, and agree across the types that widen it.

    `name` is the SQL for the column's value.
    """
    if column.kind in _PRINTED_EXACTLY:
        return name
    if column.kind in ("float", "double"):
        return f"CAST({name} AS DOUBLE)"
    if column.kind == "timestamp":
        # The stored instant, whatever the session's time zone. Servers disagree on that of the zero value.
        return f"IF({name} IS NULL, NULL, IFNULL(UNIX_TIMESTAMP({name}), 0))"
    if column.kind in ("enum", "set"):
        return f"CONCAT(CAST({name} AS UNSIGNED), ':', CAST({name} AS BINARY))"
    if column.kind == "bit":
        return f"HEX({name})"
    if column.kind == "json":
        return _abridged(_document(column, name))
    # Most string functions refuse a VECTOR.
    return _abridged(f"CAST({name} AS BINARY)" if column.kind == "vector" else name)


def _document(column: Column, name: str) -> str:
    """A document's text, which has every digit, and then the place and type of each value that only prints as a string.

    With `as_text`, the other side is MariaDB, which holds the text alone.
    """
    text = f"CONVERT({name} USING utf8mb4)"
    if column.as_text:
        return text
    typed = (types_at(name, path, f"IN ({_PRINTED_AS_STRINGS})") for path in ("$", "$**.*", "$**[*]"))
    # A document that equals its own text, parsed, has no such value, and that is far cheaper to find out.
    types = f"IF({name} = CAST({text} AS JSON), '', CONCAT_WS(',', {', '.join(typed)}))"
    return f"CONCAT({text}, {types})"


def _abridged(value: str) -> str:
    start = f"CAST(LEFT({value}, {_WHOLE_BYTES}) AS BINARY)"
    digest = f"CAST(SHA2({value}, 256) AS BINARY)"
    return f"IF(LENGTH({value}) > {_WHOLE_BYTES}, CONCAT({start}, {digest}), CAST({value} AS BINARY))"


def _packed_checksum(column: Column, name: str) -> str:
    """Like `checksum`, for a value that is never shown: it costs the server less, and may be several values."""
    # Any character set but the connection's own could be converted on the way, if a session setting were lost.
    raw = name if column.charset in (None, "utf8mb4") else f"CAST({name} AS BINARY)"
    if column.kind in ("char", "varchar", "binary", "varbinary"):
        return raw
    if column.kind in ("enum", "set"):
        return f"CAST({name} AS UNSIGNED), {raw}"
    if column.kind == "json":
        return f"SHA2({_document(column, name)}, 256)"
    return f"SHA2({name}, 256)" if column.kind.endswith(("text", "blob")) else checksum(column, name)


def expressions(view: View, *, packed: bool = False) -> dict[str, str]:
    """The SQL to select, by field. `packed` is far cheaper to decode, and shows which rows differ but not where."""
    found = {column.field: values.expression(column, view.expressions) for column in view.placing}
    compared = {column: values.value_of(column, view.expressions) for column in view.compared}
    if packed and compared:
        return found | {PACKED: ", ".join(_packed_checksum(column, name) for column, name in compared.items())}
    return found | {seen(column): checksum(column, name) for column, name in compared.items()}


class TableReader:
    """A reader of one table, which is given as this server has it. Each row returned meets the `conditions`."""

    def __init__(
        self,
        connection: Connection,
        table: Table,
        fields: Mapping[str, str],
        conditions: Sequence[str] = (),
        *,
        moving: MovingRows | None = None,
    ) -> None:
        self._connection, self._table, self._fields, self._moving = connection, table, fields, moving
        self._conditions = [*conditions, is_moving(moving, table.name)] if moving else conditions

    def page(self, source: Table, after: str | None, up_to: str | None, limit: int) -> Page:
        """The next rows in the order of the source's index, which every shard must follow."""
        key, theirs, ours = source.key_columns, key_index(source), key_index(self._table)
        known = after or up_to
        descending = values.descending_in(key, known) if known else theirs.descending if theirs else frozenset()
        bounds = [values.after(key, after)] if after else []
        bounds += [values.up_to(key, up_to)] if up_to else []
        # Stale statistics can otherwise make the optimizer sort the rest of the table for every page.
        hint, order = f" FORCE INDEX ({quote(ours.name)})" if ours else "", values.order_by(key, descending)
        keys = next_keys(self._connection, self._table.name, key, self._moving, bounds, order, limit)
        if keys is not None:
            return Page(
                self.lookup(key, keys), values.cursor_at(key, keys, descending) if keys.num_rows == limit else None
            )
        if not self._conditions:
            rows = self._select(self._fields, bounds, f"{order} LIMIT {limit:d}", hint)
            return Page(rows, values.cursor_at(key, rows, descending) if rows.num_rows == limit else None)
        # LIMIT would count only the rows that pass, and a selective filter could then scan for hours.
        key_fields = {column.field: values.expression(column) for column in key}
        last = self._select(key_fields, bounds, f"{order} LIMIT 1 OFFSET {limit - 1:d}", hint)
        cursor = values.cursor_at(key, last, descending) if last.num_rows else None
        bounds += [values.up_to(key, cursor)] if cursor else []
        return Page(self._select(self._fields, [*bounds, *self._conditions], order, hint), cursor)

    def lookup(self, key: Sequence[Column], keys: pa.Table | None) -> pa.Table:
        if keys is None:
            return self._select(self._fields, self._conditions)
        found = [self._select(self._fields, [match, *self._conditions]) for match in values.matching(key, keys)]
        if len(found) < 2:
            return found[0] if found else rows_of([*self._fields], [])
        return pa.concat_tables(_without_repeats(found, values.fields(key)))

    def _select(self, fields: Mapping[str, str], conditions: Sequence[str], tail: str = "", hint: str = "") -> pa.Table:
        names = {field: REST if field == PACKED else expression for field, expression in fields.items()}
        distinct = sorted(dict.fromkeys(names.values()), key=lambda name: name == REST)
        listed = ", ".join(fields[PACKED] if name == REST else name for name in distinct)
        where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
        sql = f"SELECT {listed} FROM {quote(self._table.name)}{hint}{where} {tail}"
        batches = list(self._connection.select(sql, distinct))
        rows = pa.concat_tables(batches) if batches else rows_of(distinct, [])
        return pa.table({field: rows[name] for field, name in names.items()})


def _without_repeats(batches: Sequence[pa.Table], key: Sequence[str]) -> list[pa.Table]:
    """Drop rows found twice, as they are when two spellings of one key are asked for in different statements."""
    known: set[tuple[bytes | None, ...]] = set()
    kept = []
    for rows in batches:
        keys = values_of(rows, key)
        kept.append(rows.filter(pa.array([each not in known for each in keys], pa.bool_())))
        known.update(keys)
    return kept
