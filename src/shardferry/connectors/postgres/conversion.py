"""PostgreSQL's printed values as Arrow types. The table in docs/reference/sources.md gives the mapping."""

import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.conversion import Conversion
from shardferry.connectors.postgres.notes import notes_of
from shardferry.errors import TableError
from shardferry.model.schema import Column, Table

_MAX_DIGITS = 38
_TYPES = {
    "boolean": pa.bool_(),
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "oid": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "date": pa.date32(),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
    "time without time zone": pa.int64(),
    "bytea": pa.binary(),
}
_ELEMENT = re.compile(r'"((?:[^"\\]|\\.)*+)"|([^,]+)', re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_NO_TEXT = pa.scalar(None, pa.string())


def bare(kind: str) -> str:
    """A type's name without its sizes."""
    return re.sub(r"\([-\d,]+\)", "", kind)


def element_of(kind: str) -> str | None:
    """The type of the elements, for an array that is stored as a list."""
    return kind.removesuffix("[]") if kind.endswith("[]") and not kind.endswith("[][]") else None


def arrow_type_of(kind: str) -> pa.DataType:
    if element := element_of(kind):
        return pa.list_(pa.field("element", arrow_type_of(element)))
    if (sizes := re.fullmatch(r"numeric\((\d+),(\d+)\)", kind)) and int(sizes[2]) <= int(sizes[1]) <= _MAX_DIGITS:
        return pa.decimal128(int(sizes[1]), int(sizes[2]))
    return _TYPES.get(bare(kind), pa.string())


class PostgresConversion(Conversion):
    """The type mapping of a PostgreSQL source, whose own form is the text that COPY prints."""

    def columns(self, table: Table, excluded: Collection[str]) -> tuple[Column, ...]:
        """A column that is generated from an excluded one would give it away."""
        made = notes_of(table).generated_from.items()
        derived = {name.lower() for name, inputs in made if any(each.lower() in excluded for each in inputs)}
        return super().columns(table, {*excluded, *derived})

    def arrow_type(self, column: Column) -> pa.DataType:
        return arrow_type_of(column.type)

    def to_arrow(self, column: Column, values: pa.Array) -> pa.Array:
        text = values.cast(pa.string())
        if (element := element_of(column.type)) is None:
            return _typed(column.type, text)
        lists = _elements(column, text)
        items = _typed(element, lists.values)
        return pa.ListArray.from_arrays(lists.offsets, items, self.arrow_type(column), mask=lists.is_null())

    def from_arrow(self, column: Column, values: pa.Array) -> pa.Array:
        kind = values.type
        if pa.types.is_binary(kind):
            values = pa.array([None if v is None else "\\x" + v.hex() for v in values.to_pylist()], pa.string())
        elif pa.types.is_boolean(kind):
            values = pc.if_else(values, "t", "f")
        elif pa.types.is_timestamp(kind):
            trimmed = pc.utf8_rtrim(pc.utf8_rtrim(values.cast(pa.timestamp("us")).cast(pa.string()), "0"), ".")
            values = pc.binary_join_element_wise(trimmed, "+00" if kind.tz else "", "")
        return values.cast(pa.string()).cast(pa.large_binary())

    def first_value(self, table: Table, column: Column) -> pa.Scalar | None:
        fills = notes_of(table).fills
        if column.generated or fills.get(column.name, "") is None:
            return None
        return self.to_arrow(column, pa.array([fills.get(column.name)], pa.large_binary()))[0]


def _typed(kind: str, text: pa.Array) -> pa.Array:
    wanted = arrow_type_of(kind)
    if pa.types.is_boolean(wanted):
        return pc.equal(text, "t")
    if pa.types.is_binary(wanted):
        return pa.array([None if v is None else bytes.fromhex(v[2:]) for v in text.to_pylist()], wanted)
    if pa.types.is_decimal(wanted):
        return pc.if_else(pc.equal(text, "NaN"), _NO_TEXT, text).cast(wanted)
    if pa.types.is_temporal(wanted):
        return _moments(text, wanted)
    return _microseconds(text) if bare(kind) == "time without time zone" else text.cast(wanted)


def _moments(text: pa.Array, wanted: pa.DataType) -> pa.Array:
    """The infinities become the ends of Delta's range, so that they still compare as they did."""
    try:
        return text.cast(wanted)
    except pa.ArrowInvalid:
        first, last = "0001-01-01", "9999-12-31"
        if pa.types.is_timestamp(wanted):
            zone = "+00" if wanted.tz else ""
            first, last = f"{first} 00:00:00{zone}", f"{last} 23:59:59.999999{zone}"
        text = pc.if_else(pc.equal(text, "infinity"), last, pc.if_else(pc.equal(text, "-infinity"), first, text))
        return pc.if_else(pc.match_substring_regex(text, r"^\d{4}-[^B]*$"), text, _NO_TEXT).cast(wanted)


def _microseconds(text: pa.Array) -> pa.Array:
    total = pc.utf8_rpad(pc.utf8_slice_codeunits(text, 9, 15), 6, "0").cast(pa.int64())
    for start, seconds in ((0, 3600), (3, 60), (6, 1)):
        part = pc.utf8_slice_codeunits(text, start, start + 2).cast(pa.int64())
        total = pc.add(total, pc.multiply(part, seconds * 1_000_000))
    return total


def _elements(column: Column, text: pa.Array) -> pa.Array:
    """Array literals as lists of their elements' text."""
    # A first index other than 1 is printed in front, as [0:2]=.
    text = pc.replace_substring_regex(text, r"^\[[^=]*=", "")
    if pc.starts_with(text, "{{").true_count:
        raise TableError(
            f"column {column.name} is declared with one dimension, and holds an array with more",
            remedy=f"Alter its type to {column.type}[], which rewrites nothing and is stored as text; or exclude it.",
        )
    return pa.array([None if v is None else _split(v[1:-1]) for v in text.to_pylist()], pa.list_(pa.string()))


def _split(items: str) -> list[str | None]:
    if '"' not in items:
        return [None if item == "NULL" else item for item in items.split(",")] if items else []
    return [
        None if plain == "NULL" else plain or _ESCAPE.sub(r"\1", quoted) for quoted, plain in _ELEMENT.findall(items)
    ]
