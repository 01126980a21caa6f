"""A SQL database's values as Arrow types. The tables in docs/reference/sources/sql.md give the mapping."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.conversion import Conversion
from shardferry.connectors.sqlalchemy.definition import kept_columns
from shardferry.connectors.sqlalchemy.values import ESCAPE, BrokenText, decode, text_of
from shardferry.connectors.verify import spelled
from shardferry.errors import TableError
from shardferry.model.schema import Column, Table, show_row

_SQLITE = {
    "integer": pa.int64(),
    "real": pa.float64(),
    "numeric": pa.float64(),
    "boolean": pa.bool_(),
    "blob": pa.binary(),
    "binary": pa.binary(),
}
_REFLECTED = {
    "bigint": pa.int64(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "timestamp": pa.timestamp("us", "UTC"),
    "binary": pa.binary(),
}
_CLASSES = {int: "an integer", float: "a real", str: "text", bytes: "a blob", BrokenText: "text that is not UTF-8"}


class SqlConversion(Conversion):
    """The type mapping of a SQLite or SQLAlchemy source. SQLite's columns are those with `is_coded`."""

    def columns(self, table: Table, excluded: Collection[str]) -> tuple[Column, ...]:
        return kept_columns(table, excluded)

    def arrow_type(self, column: Column) -> pa.DataType:
        if column.is_coded:
            return _SQLITE.get(column.type, pa.string())
        if sizes := re.findall(r"\d+", column.type):
            return pa.decimal128(*map(int, sizes))
        return _REFLECTED.get(column.type, pa.string())

    def to_arrow(self, column: Column, values: pa.Array) -> pa.Array:
        wanted = self.arrow_type(column)
        if not column.is_coded or (column.type in ("integer", "real", "text", "blob") and not _has_escapes(values)):
            if (cast := _cast(values, wanted)) is not None:
                return cast
            if not column.is_coded:
                each = (_cast(values[index : index + 1], wanted) for index in range(len(values)))
                return pa.concat_arrays([pa.nulls(1, wanted) if one is None else one for one in each])
        return pa.array([_lake_value(column, value) for value in decode(column, values.to_pylist())], wanted)

    def from_arrow(self, column: Column, values: pa.Array) -> pa.Array:
        if column.type == "timestamp" and not column.is_coded:
            values = pc.binary_join_element_wise(values.cast(pa.timestamp("us")).cast(pa.string()), "Z", "")
        return (values if pa.types.is_binary(values.type) else values.cast(pa.string())).cast(pa.large_binary())


def _lake_value(column: Column, value: Any) -> object:
    """What a lake holds for a SQLite value, or None if the column's type there cannot hold it unchanged."""
    kind = type(value)
    if value is None or kind is BrokenText:
        return None
    match column.type:
        case "integer":
            return value if kind is int else None
        case "real" | "numeric":
            return float(value) if kind in (int, float) and float(value) == value else None
        case "boolean":
            return bool(value) if kind is int and value in (0, 1) else None
        case "blob" | "binary":
            return value if kind is bytes else None
        case "any" if kind in (str, bytes):
            return json.dumps({"hex": value.hex()} if kind is bytes else value, ensure_ascii=False)
    # A column of any other type turns text that reads as a number into one, so the two cannot be confused.
    return value if kind is str else None if kind is bytes else repr(value).replace("inf", "9e999")


def as_in_lake(column: Column, values: Sequence[Any]) -> pa.Array:
    """For `verify`: what a lake should hold for a driver's values. One that it cannot hold will match nothing."""
    kind = SqlConversion().arrow_type(column)
    if column.is_coded:
        typed = [_lake_value(column, text_of(v) if isinstance(v, bytearray) else v) for v in values]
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


def require_fit(table: Table, columns: Sequence[Column], rows: pa.Table) -> None:
    """Raise TableError if a value does not fit its column's type in a lake, where it would become NULL."""
    conversion = SqlConversion()
    for column in (column for column in columns if not column.as_text):
        forms = rows[column.field].combine_chunks()
        typed = conversion.to_arrow(column, forms)
        if typed.null_count > forms.null_count:
            index = pc.index(pc.and_(typed.is_null(), forms.is_valid()), True).as_py()
            row = f"the row with {show_row(rows, table.key, index)}" if table.key else "a row"
            if column.is_coded:
                [value] = decode(column, [forms[index].as_py()])
                what = f"{_CLASSES[type(value)]}, {repr(value)[:60]},"
            else:
                what = repr(forms[index].as_py()[:60].decode(errors="replace"))
            raise TableError(
                f"{row} has {what} in column {column.name}, which is {typed.type} in a lake and cannot hold that",
                remedy="Correct such values on the source, or leave them out with a row filter or exclude_columns.",
            )


def _has_escapes(values: pa.Array) -> bool:
    return bool(pc.equal(pc.binary_slice(values, 0, 1), pa.scalar(ESCAPE, pa.large_binary())).true_count)


def _cast(values: pa.Array, wanted: pa.DataType) -> pa.Array | None:
    try:
        return (values if wanted == pa.binary() else values.cast(pa.string())).cast(wanted)
    except pa.ArrowInvalid:
        return None
