"""Read a table by pages in key order, or by value. The database compares keys, never Python."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from shardferry.connectors.sqlalchemy.connection import Database
from shardferry.connectors.sqlalchemy.statements import Expression, Key, Statements
from shardferry.connectors.sqlalchemy.values import encode
from shardferry.connectors.verify import Page, View, seen
from shardferry.errors import TableError
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import Column, rows_of, values_of


@dataclass(frozen=True, eq=False)
class Field:
    """One item of a select list, with the function that turns the driver's values into bytes."""

    expression: Expression
    spell: Callable[[Sequence[Any]], pa.Array]


def own_fields(statements: Statements, columns: Iterable[Column]) -> dict[str, Field]:
    return {column.field: Field(statements.value(column), partial(encode, column)) for column in columns}


def verify_fields(statements: Statements, view: View) -> dict[str, Field]:
    """The fields for verifying one SQLite file against another. Values are compared by `repr`, to show their class."""

    def printed(values: Sequence[Any]) -> pa.Array:
        return pa.array(map(repr, values), pa.large_binary())

    compared = {seen(column): Field(statements.value(column), printed) for column in view.compared}
    return own_fields(statements, view.placing) | compared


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
        bounds = [statements.after(_key_at(after))] if after else []
        bounds += [statements.up_to(_key_at(up_to))] if up_to else []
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
        bounds += [statements.up_to(end)] if end else []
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
