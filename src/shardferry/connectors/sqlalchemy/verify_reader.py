"""A SQL source as a verification reads it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from shardferry.connectors.sqlalchemy.conversion import SqlConversion, lake_value
from shardferry.connectors.sqlalchemy.filters import bracketed
from shardferry.connectors.sqlalchemy.reading import Field, Reader, own_fields, verify_fields
from shardferry.connectors.sqlalchemy.source import SqlSource
from shardferry.connectors.sqlalchemy.values import text_of
from shardferry.connectors.verify import WANTED, Page, View, seen, spelled
from shardferry.model.schema import Column


class SqlVerifyReader(SqlSource):
    """A source that can also read for a verification."""

    def page(self, view: View, after: str | None, up_to: str | None, limit: int) -> Page:
        return self._viewing(view).page(after, up_to, limit)

    def lookup(self, view: View, keys: pa.Table | None) -> pa.Table:
        return self._viewing(view).lookup(keys)

    def _viewing(self, view: View) -> Reader:
        statements = self._statements(view.table)
        if view.lake_shard is None:
            fields = verify_fields(statements, view)
        else:
            fields = own_fields(statements, view.placing)
            fields |= {seen(c): Field(statements.value(c), partial(_as_in_lake, c)) for c in view.compared}
        if view.initial_filter:
            is_wanted = sa.case((sa.and_(*map(bracketed, view.initial_filter)), 1), else_=0)
            fields[WANTED] = Field(is_wanted, lambda marks: pa.array([b"%d" % m for m in marks], pa.large_binary()))
        return self._reader(statements, fields, view.row_filter)


def _as_in_lake(column: Column, values: Sequence[Any]) -> pa.Array:
    """What a lake should hold for the driver's values. One that it cannot hold gets bytes that match nothing there."""
    kind = SqlConversion().arrow_type(column)
    if column.is_coded:
        typed = [lake_value(column, text_of(v) if isinstance(v, bytearray) else v) for v in values]
    elif column.type == "decimal":
        typed = [v if v is None else str(v) if isinstance(v, int | float) else format(v, "f") for v in values]
    else:
        typed = [*values]
    found = _spelled(typed, kind)
    if found.count(None) > values.count(None):
        found = [b"\xff%a" % (v,) if form is None and v is not None else form for form, v in zip(found, values)]
    return pa.array(found, pa.large_binary())


def _spelled(values: Sequence[object], kind: pa.DataType) -> list[bytes | None]:
    try:
        return list(spelled(pa.array(values, kind)).to_pylist())
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError, TypeError, UnicodeError):
        return [None] if len(values) == 1 else [_spelled([value], kind)[0] for value in values]
