"""MySQL's values as Arrow types. The table in docs/reference/lake-tables.md gives the mapping."""

import datetime
from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.mysql.definition import parse_definition
from shardferry.connectors.mysql.values import labels, sizes
from shardferry.model.schema import INTEGER_KINDS, Column, Table, among_columns

_MAX_DIGITS = 38
# Delta has no unsigned types, so each takes the next size up.
_UNSIGNED_64 = pa.decimal128(20, 0)
_INTEGERS = {
    "tinyint": (pa.int8(), pa.int16()),
    "smallint": (pa.int16(), pa.int32()),
    "mediumint": (pa.int32(), pa.int32()),
    "int": (pa.int32(), pa.int64()),
    "bigint": (pa.int64(), _UNSIGNED_64),
}
_PLAIN = {
    "year": pa.int16(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "timestamp": pa.timestamp("us", "UTC"),
    "time": pa.int64(),
    **dict.fromkeys(("json", "enum", "set", "uuid", "inet4", "inet6"), pa.string()),
}
_DATES = ("date", "datetime", "timestamp")
_TIME = r"^(?P<sign>-?)(?P<hours>\d+):(?P<minutes>\d+):(?P<seconds>\d+)\.?(?P<fraction>\d*)$"


class MySQLConversion:
    """The mapping between MySQL's own forms of values and Arrow types."""

    def columns(self, table: Table, excluded: Collection[str]) -> tuple[Column, ...]:
        absent, definition, kept = {*excluded}, parse_definition(table.definition), []
        for column in table.columns:
            sources = definition.column(column.name).mentions if column.generated and absent else ()
            if any(name.lower() in absent for name in (column.name, *sources)):
                absent.add(column.name.lower())
            else:
                kept.append(column)
        return tuple(map(_as_read, among_columns(table.columns, kept, (each.column for each in table.computed))))

    def generation(self, table: Table, column: Column) -> str:
        return parse_definition(table.definition).column(column.name).text

    def arrow_type(self, column: Column) -> pa.DataType:
        if column.kind in _INTEGERS:
            return _INTEGERS[column.kind][not column.signed]
        if column.kind == "bit":
            return _UNSIGNED_64 if sizes(column) == [64] else pa.int64()
        if column.kind == "decimal":
            return pa.decimal128(*sizes(column)) if sizes(column)[0] <= _MAX_DIGITS else pa.string()
        return _PLAIN.get(column.kind, pa.string() if column.charset else pa.binary())

    def to_arrow(self, column: Column, values: pa.Array) -> pa.Array:
        wanted = self.arrow_type(column)
        if wanted == pa.binary():
            return values.cast(wanted)
        # A number or a time is parsed next, which refuses more than a check for UTF-8 would.
        text = _text(values) if wanted == pa.string() else _unchecked_text(values)
        if column.kind in _DATES:
            return _moments(text, pa.date32() if column.kind == "date" else pa.timestamp("us")).cast(wanted)
        if column.kind == "time":
            return _microseconds(text)
        # A FLOAT is read as the DOUBLE that equals it.
        return text.cast(pa.float64()).cast(wanted) if column.kind == "float" else text.cast(wanted)

    def from_arrow(self, column: Column, values: pa.Array) -> pa.Array:
        if column.kind in ("datetime", "timestamp"):
            digits = sum(sizes(column))
            values = pc.utf8_slice_codeunits(
                values.cast(pa.timestamp("us")).cast(pa.string()), 0, 20 + digits if digits else 19
            )
        elif column.kind in ("time", "enum", "set", "float", "double") or (
            pa.types.is_decimal(values.type) and values.type.scale
        ):
            encoded = values.dictionary_encode()
            spelled = [_spell(column, value) for value in encoded.dictionary.to_pylist()]
            values = pa.array(spelled, pa.string()).take(encoded.indices)
        return (values if pa.types.is_binary(values.type) else values.cast(pa.string())).cast(pa.large_binary())

    def canonical(self, column: Column, values: pa.Array) -> pa.Array:
        if column.kind in ("float", "double", "year", "time") or "zerofill" in column.type:
            return self.from_arrow(column, self.to_arrow(column, values))
        return values

    def first_value(self, table: Table, column: Column) -> pa.Scalar | None:
        default = parse_definition(table.definition).column(column.name).default
        is_null = default[0].word == "NULL" if default else column.nullable
        if column.generated:
            return None
        if is_null:
            return pa.scalar(None, self.arrow_type(column))
        if not default:
            is_number = column.kind in (*INTEGER_KINDS, "decimal", "float", "double", "bit", "year")
            is_string = column.kind.endswith(("char", "text", "blob", "varbinary", "set"))
            value = b"0" if is_number and self.arrow_type(column) != pa.string() else b"" if is_string else None
        elif default[0].kind == "string" and column.kind != "binary":
            value = default[0].unescaped.encode(errors="surrogateescape")
        elif default[0].word == "B":
            value = b"%d" % int(default[1].value, 2)
        else:
            value = None
        return None if value is None else self.to_arrow(column, pa.array([value], pa.large_binary()))[0]


def _text(values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:
        # MySQL's UTF-8 admits surrogate halves, and Parquet's does not.
        return pa.array([None if v is None else v.decode(errors="replace") for v in values.to_pylist()], pa.string())


def _unchecked_text(values: pa.Array) -> pa.Array:
    return values.view(pa.large_string()) if values.type == pa.large_binary() else _text(values)


def _moments(text: pa.Array, wanted: pa.DataType) -> pa.Array:
    """The year 0, and days that no calendar has, become NULL."""
    nothing = pa.scalar(None, text.type)
    if (is_zero := pc.starts_with(text, "0000")).true_count:
        text = pc.if_else(is_zero, nothing, text)
    try:
        return text.cast(wanted)
    except pa.ArrowInvalid:
        days = pc.utf8_slice_codeunits(text, 0, 10)
        real = pa.array(filter(_is_day, days.unique().drop_null().to_pylist()), text.type)
        return pc.if_else(pc.is_in(days, real), text, nothing).cast(wanted)


def _is_day(text: str) -> bool:
    try:
        datetime.date.fromisoformat(text)
    except ValueError:
        return False
    return True


def _microseconds(text: pa.Array) -> pa.Array:
    sign, hours, minutes, seconds, fraction = pc.extract_regex(text, _TIME).flatten()
    total = pc.utf8_rpad(fraction, 6, "0").cast(pa.int64())
    for part, length in ((hours, 3600), (minutes, 60), (seconds, 1)):
        total = pc.add(total, pc.multiply(part.cast(pa.int64()), length * 1_000_000))
    return pc.if_else(pc.equal(sign, "-"), pc.negate(total), total)


def _spell(column: Column, value: object) -> str:
    if isinstance(value, str):
        members = labels(column)
        if column.kind == "enum":
            return str(members.index(value) + 1 if value in members else 0)
        return str(sum(1 << members.index(member) for member in value.split(",") if member in members))
    if isinstance(value, int):
        seconds, fraction = divmod(abs(value), 1_000_000)
        return f"{'-' if value < 0 else ''}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:06}"
    return repr(value) if isinstance(value, float) else format(value, "f")


def _as_read(column: Column) -> Column:
    if column.kind == "json":
        # A lake holds the text, so the types inside a document need not be read.
        return replace(column, as_text=True)
    # The server turns its own character sets and labels into UTF-8 better than any table of ours.
    return column.text() if column.charset or column.kind in ("enum", "set") else column
