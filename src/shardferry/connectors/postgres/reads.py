"""Read a table's rows: after a cursor, by value, or all. The publication's row filter holds in every read."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from shardferry.connectors.computed import hiding_values
from shardferry.connectors.postgres.connection import ERROR_CODES, Connection, literal, quote, quote_table
from shardferry.connectors.postgres.notes import notes_of
from shardferry.connectors.source import Chunk
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import Column, Table, values_of

# With many more, the planner would sooner scan the table.
_VALUES_AT_ONCE = 5000


def value_of(column: Column, computed: Mapping[str, str] | None = None) -> str:
    """The column's name, or its SQL if it is among the `computed` ones. The line break ends a trailing comment."""
    sql = (computed or {}).get(column.name.lower())
    return quote(column.name) if sql is None else f"({sql}\n)"


def own_forms(columns: Iterable[Column], computed: Mapping[str, str] | None = None) -> dict[str, str]:
    return {column.field: value_of(column, computed) for column in columns}


class Reader:
    """The queries on one table. They return `fields` (SQL expressions, by name) of the rows that meet `conditions`."""

    def __init__(
        self,
        connection: Connection,
        table: Table,
        fields: Mapping[str, str],
        conditions: Iterable[str] = (),
        *,
        computed: Collection[str] = (),
    ) -> None:
        """`computed` has the names of the table's computed columns."""
        notes = notes_of(table)
        self._computed = computed
        self._connection, self._table, self._fields = connection, table, fields
        self._operators = notes.operators
        # ONLY leaves out the tables that inherit from this one, which are replicated by themselves.
        self._from = quote_table(table.name) if notes.is_partitioned else f"ONLY {quote_table(table.name)}"
        self._conditions = [*conditions, *([f"({notes.row_filter})"] if notes.row_filter else [])]

    def where(self, *conditions: str, tail: str = "") -> RowBuffer:
        return self._select(self._fields, [*conditions, *self._conditions], tail)

    def has_more_than(self, rows: int, condition: str) -> bool:
        return bool(self._select({"one": "1"}, [condition], f"LIMIT 1 OFFSET {rows:d}").rows)

    def in_partitions(self, oids: list[int]) -> str:
        """A condition for these partitions' rows. They are read through the parent, which alone may be granted."""
        sql = "SELECT coalesce(pg_get_partition_constraintdef(oid), 'true') FROM unnest(%s::oid[]) AS oid"
        return "(" + " OR ".join(f"({condition})" for (condition,) in self._connection.query(sql, oids)) + ")"

    def matching(self, columns: Sequence[Column], values: pa.Table) -> Iterator[pa.Table]:
        wanted = values_of(values.drop_null(), [column.field for column in columns])
        for start in range(0, len(wanted), _VALUES_AT_ONCE):
            rows = [[literal((v or b"").decode()) for v in row] for row in wanted[start : start + _VALUES_AT_ONCE]]
            yield from self.where(self._among(columns, rows))

    def chunk(self, after: str | None, limit: int, up_to: str | None = None) -> Chunk:
        """The fields must include the key's own forms."""
        key = self._table.key_columns
        if not key:
            rows = self.where()
            return Chunk(rows, None, rows.rows, is_last=True)
        bounds = [self._bound(sign, cursor) for sign, cursor in ((">", after), ("<=", up_to)) if cursor]
        order = "ORDER BY " + ", ".join(self._qualified(column.name) for column in key)
        if not self._conditions:
            rows = self.where(*bounds, tail=f"{order} LIMIT {limit:d}")
            return Chunk(rows, self._last(rows) or after, rows.rows, is_last=rows.rows < limit)
        # LIMIT would count only the rows that pass, and a selective filter could then scan for hours.
        cursor = self._last(self._select(own_forms(key), bounds, f"{order} LIMIT 1 OFFSET {limit - 1:d}"))
        rows = self.where(*bounds, *([self._bound("<=", cursor)] if cursor else []), tail=order)
        return Chunk(rows, cursor or after, limit if cursor else rows.rows, is_last=cursor is None)

    def _bound(self, sign: str, cursor: str) -> str:
        key, values = self._table.key, [*map(literal, json.loads(cursor))]
        if not self._operators:
            return f"({', '.join(map(quote, key))}) {sign} ({', '.join(values)})"
        # A row comparison has one operator for all columns, so with custom operators it must be spelled out.
        bound, strict = self._compared(key[-1], sign, values[-1]), sign[0]
        for name, value in reversed([*zip(key, values)][:-1]):
            reaches, passes = self._compared(name, f"{strict}=", value), self._compared(name, strict, value)
            bound = f"({reaches} AND ({passes} OR {bound}))"
        return bound

    def _among(self, columns: Sequence[Column], rows: list[list[str]]) -> str:
        if len(columns) == 1 and not columns[0].type.endswith("[]") and not self._operators:
            return f"{quote(columns[0].name)} IN ({', '.join(row[0] for row in rows)})"
        # A plain list of rows becomes nested ORs. In VALUES, the first row gives the others their types.
        rows[0] = [f"{value}::{column.type}" for value, column in zip(rows[0], columns)]
        equal = (self._compared(column.name, "=", f"wanted.column{at}") for at, column in enumerate(columns, 1))
        values = "), (".join(map(", ".join, rows))
        return f"EXISTS (SELECT FROM (VALUES ({values})) AS wanted WHERE {' AND '.join(equal)})"

    def _compared(self, name: str, sign: str, value: str) -> str:
        """Compare by the index's own operator. With a bare sign, a citext off the search path would compare as text."""
        return f"{self._qualified(name)} {self._operators.get(name, {}).get(sign, sign)} {value}"

    def _qualified(self, name: str) -> str:
        """ORDER BY would take a bare name for one of the fields, and a subquery for one of its own columns."""
        return f"{quote_table(self._table.name)}.{quote(name)}"

    def _last(self, rows: RowBuffer) -> str | None:
        cursor = None
        for batch in rows:
            cursor = json.dumps([batch[name][-1].as_py().decode() for name in self._table.key])
        return cursor

    def _select(self, fields: Mapping[str, str], conditions: Sequence[str], tail: str) -> RowBuffer:
        distinct = list(dict.fromkeys(fields.values()))
        sql = f"SELECT {', '.join(distinct)} FROM {self._from} WHERE {' AND '.join(conditions) or 'true'} {tail}"
        with hiding_values(self._table.name, self._computed, ERROR_CODES):
            return self._connection.select(sql, {field: distinct.index(each) for field, each in fields.items()})
