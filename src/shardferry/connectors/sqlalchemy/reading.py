"""Read a table by pages in key order, or by value. The database compares keys, never Python."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import pyarrow as pa
import sqlalchemy as sa

from shardferry.connectors.sqlalchemy.connection import Database
from shardferry.connectors.sqlalchemy.conversion import as_in_lake
from shardferry.connectors.sqlalchemy.values import BrokenText, decode, encode
from shardferry.connectors.verify import Page, View, seen
from shardferry.errors import TableError
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import Column, Table, rows_of, values_of

# SQL Server takes 2,100 parameters, Oracle 1,000 items in a list, and SQLite expressions 1,000 deep.
_MAX_PARAMETERS = 500

Key = Sequence[bytes | None]
Expression = sa.ColumnElement[Any]


@dataclass(frozen=True, eq=False)
class Statements:
    """The builder of one table's SELECTs and key conditions."""

    table: Table
    # The same table as SQLAlchemy knows it.
    clause: sa.TableClause

    def value(self, column: Column) -> Expression:
        found = self.clause.c[column.name]
        if column.is_coded:
            return found
        if column.kind == "other":
            return sa.cast(found, sa.Unicode())
        # Some dialects would round it on the way, to a Decimal of ten places.
        return sa.type_coerce(found, sa.Double()) if column.kind == "double" else found

    def select(self, values: Sequence[Expression], conditions: Sequence[Expression]) -> sa.Select[Any]:
        labelled = (value.label(f"_shardferry_{index}") for index, value in enumerate(values))
        return sa.select(*labelled).select_from(self.clause).where(*conditions)

    def in_order(self, values: Sequence[Expression], conditions: Sequence[Expression]) -> sa.Select[Any]:
        return self.select(values, conditions).order_by(*map(self._compared, self.table.key_columns))

    def matching(self, columns: Sequence[Column], wanted: Sequence[Key]) -> Iterator[Expression]:
        """Conditions that between them find the rows which hold one of `wanted`. A NULL matches a NULL."""
        size = max(1, _MAX_PARAMETERS // len(columns))
        for batch in (wanted[start : start + size] for start in range(0, len(wanted), size)):
            if len(columns) == 1 and all(form is not None for (form,) in batch):
                yield self._among(columns[0], [form for (form,) in batch])
            else:
                yield sa.or_(*(sa.and_(*map(self._equal, columns, row)) for row in batch))

    def null_keys(self) -> list[Expression]:
        """SQLite lets a primary key hold NULL, any number of times."""
        return [self.clause.c[column.name].is_(None) for column in self.table.key_columns if column.nullable]

    def key_is(self, sign: Literal[">", "<="], key: Key) -> Expression:
        columns, strict = self.table.key_columns, sign[0]
        if len(columns) > 1 and columns[0].is_coded:
            # SQLite seeks by all the columns only where rows are compared, and bare columns stand on the left.
            bounds = (sa.collate(self._bound(c, form), c.collation or "BINARY") for c, form in zip(columns, key))
            return sa.tuple_(*(self.clause.c[c.name] for c in columns)).bool_op(sign)(sa.tuple_(*bounds))
        # Spelled out, since SQL Server compares no rows; and with a range on the first column, for the index.
        *first, last = [(self._compared(c), self._bound(c, form)) for c, form in zip(columns, key)]
        condition: Expression = last[0].bool_op(sign)(last[1])
        for column, bound in reversed(first):
            condition = sa.and_(column.bool_op(f"{strict}=")(bound), sa.or_(column.bool_op(strict)(bound), condition))
        return condition

    def _among(self, column: Column, forms: Sequence[bytes | None]) -> Expression:
        values = decode(column, forms)
        if _needs_cast(column) or any(isinstance(value, BrokenText) for value in values):
            return self._compared(column).in_([self._bound(column, form) for form in forms])
        # One parameter that expands costs a fraction of as many expressions.
        return self._compared(column).in_(sa.bindparam(None, values, self.clause.c[column.name].type, expanding=True))

    def _equal(self, column: Column, form: bytes | None) -> Expression:
        found = self._compared(column)
        return found.is_(None) if form is None else found == self._bound(column, form)

    def _compared(self, column: Column) -> Expression:
        found = self.clause.c[column.name]
        return sa.collate(found, column.collation) if column.collation else found

    def _bound(self, column: Column, form: bytes | None) -> Expression:
        [value], kind = decode(column, [form]), self.clause.c[column.name].type
        if isinstance(value, BrokenText):
            return sa.cast(sa.literal(bytes(value), kind), sa.Text())
        if not _needs_cast(column):
            return sa.literal(value, kind)
        bound = sa.literal(value, sa.Unicode() if column.kind == "other" else kind)
        return bound if isinstance(kind, sa.types.NullType) else sa.cast(bound, kind)


def _needs_cast(column: Column) -> bool:
    """A time must be rounded as its column is: SQL Server's DATETIME counts 300ths of a second."""
    return not column.is_coded and column.kind in ("other", "datetime", "timestamp")


@dataclass(frozen=True, eq=False)
class Field:
    """One item of a select list, with the function that turns the driver's values into bytes."""

    expression: Expression
    spell: Callable[[Sequence[Any]], pa.Array]


def own_fields(statements: Statements, columns: Iterable[Column]) -> dict[str, Field]:
    return {column.field: Field(statements.value(column), partial(encode, column)) for column in columns}


def verify_fields(statements: Statements, view: View) -> dict[str, Field]:
    spell = _with_class if view.lake_shard is None else as_in_lake
    compared = {seen(column): Field(statements.value(column), partial(spell, column)) for column in view.compared}
    return own_fields(statements, view.placing) | compared


def _with_class(column: Column, values: Sequence[Any]) -> pa.Array:
    """Two SQLite files' values are compared by `repr`, which shows their storage class."""
    return pa.array(map(repr, values), pa.large_binary())


@dataclass(frozen=True)
class Reader:
    """The queries on one table. Every row that it returns meets `conditions`."""

    database: Database
    statements: Statements
    fields: Mapping[str, Field]
    conditions: Sequence[Expression] = ()

    def read_page(
        self, after: str | None, up_to: str | None, limit: int, take: Callable[[pa.Table], None]
    ) -> str | None:
        """Pass over up to `limit` rows between two cursors. Returns where the limit cut it short, if it did."""
        statements, key = self.statements, self.statements.table.key_columns
        bounds = [statements.key_is(">", _key_at(after))] if after else []
        bounds += [statements.key_is("<=", _key_at(up_to))] if up_to else []
        if null_keys := statements.null_keys():
            if after is None:
                self._refuse_any(sa.or_(*null_keys))
            bounds += map(sa.not_, null_keys)
        # The page's last key is found first and without the filters: a LIMIT would count only the rows that pass,
        # and a selective filter could then scan for hours without a commit.
        keys = statements.in_order([*map(statements.value, key)], bounds)
        last = self.database.rows(keys.offset(limit - 1).limit(1))
        end = [encode(column, [value])[0].as_py() for column, value in zip(key, last[0])] if last else None
        if after and end and tuple(end) == _key_at(after):
            raise self._changed_key()  # The copy would never move on.
        bounds += [statements.key_is("<=", end)] if end else []
        for rows in self._read(statements.in_order(self._expressions, [*bounds, *self.conditions])):
            if after and values_of(rows[:1], statements.table.key) == [_key_at(after)]:
                raise self._changed_key()
            take(rows)
        return json.dumps([form.hex() for form in end]) if end else None

    def page(self, after: str | None, up_to: str | None, limit: int) -> Page:
        batches: list[pa.Table] = []
        with self.database.transaction():
            cursor = self.read_page(after, up_to, limit, batches.append)
        return Page(self._joined(batches), cursor)

    def all(self) -> Iterator[pa.Table]:
        return self._read(self.statements.select(self._expressions, self.conditions))

    def matching(self, columns: Sequence[Column], values: pa.Table) -> Iterator[pa.Table]:
        """Each row once, though two spellings of a value may find it."""
        statements = self.statements
        known: set[Key] = set()
        for match in statements.matching(columns, values_of(values, [column.field for column in columns])):
            for rows in self._read(statements.select(self._expressions, [match, *self.conditions])):
                keys = values_of(rows, statements.table.key)
                is_new = [key not in known for key in keys]
                known.update(keys)
                yield rows if all(is_new) else rows.filter(is_new)

    def lookup(self, keys: pa.Table | None) -> pa.Table:
        return self._joined(self.all() if keys is None else self.matching(self.statements.table.key_columns, keys))

    @property
    def _expressions(self) -> list[Expression]:
        return [field.expression for field in self.fields.values()]

    def _read(self, statement: sa.Select[Any]) -> Iterator[pa.Table]:
        # Fetched whole, so that a caller who stops early leaves no cursor and no transaction open.
        with closing(self.database.batches(statement)) as batches:
            return iter(RowBuffer().extend(map(self._encoded, batches)))

    def _encoded(self, batch: Sequence[Sequence[Any]]) -> pa.Table:
        return pa.table({name: field.spell(values) for (name, field), values in zip(self.fields.items(), zip(*batch))})

    def _joined(self, batches: Iterable[pa.Table]) -> pa.Table:
        return pa.concat_tables([rows_of([*self.fields], []), *batches])

    def _changed_key(self) -> TableError:
        return TableError(
            f"its key ({', '.join(self.statements.table.key)}) does not come through the driver unchanged",
            remedy="Give the table a primary key of another type, or ignore it.",
        )

    def _refuse_any(self, null_key: Expression) -> None:
        if self.database.rows(self.statements.select([sa.literal_column("1")], [null_key, *self.conditions]).limit(1)):
            raise TableError(
                f"a row has NULL in its primary key ({', '.join(self.statements.table.key)}), so nothing identifies it",
                remedy="Give such rows a key, or leave them out with a row filter.",
            )


def _key_at(cursor: str) -> Key:
    return tuple(map(bytes.fromhex, json.loads(cursor)))
