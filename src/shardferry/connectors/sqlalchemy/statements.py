"""The SELECTs that read a table by its key, in whichever dialect compiles them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from shardferry.connectors.sqlalchemy.values import BrokenText, decode
from shardferry.model.schema import Column, Table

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

    def after(self, key: Key) -> Expression:
        return self._beyond(key, ">", ">")

    def up_to(self, key: Key) -> Expression:
        return self._beyond(key, "<", "<=")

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

    def _beyond(self, key: Key, sign: str, last_sign: str) -> Expression:
        columns = self.table.key_columns
        if len(columns) > 1 and columns[0].is_coded:
            # SQLite seeks by all the columns only where rows are compared, and bare columns stand on the left.
            bounds = (sa.collate(self._bound(c, form), c.collation or "BINARY") for c, form in zip(columns, key))
            return sa.tuple_(*(self.clause.c[c.name] for c in columns)).bool_op(last_sign)(sa.tuple_(*bounds))
        # Spelled out, since SQL Server compares no rows; and with a range on the first column, for the index.
        *first, last = [(self._compared(c), self._bound(c, form)) for c, form in zip(columns, key)]
        condition: Expression = last[0].bool_op(last_sign)(last[1])
        for column, bound in reversed(first):
            condition = sa.and_(column.bool_op(f"{sign}=")(bound), sa.or_(column.bool_op(sign)(bound), condition))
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
