"""Carry the JSON documents that MySQL cannot parse back from their own text.

MySQL stores typed values inside JSON, but sends and takes only text. Its parser makes a double of every DECIMAL,
can move a double's last digit, and makes a string of a date or a binary value. So a document whose text may hold
such a value is read with a list of its values' types, and is written as an SQL expression that builds it.
"""

import base64
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.mysql.connection import Connection, encode
from shardferry.connectors.mysql.values import value_of
from shardferry.errors import TableError
from shardferry.model.schema import Column, Table, whole

# The parser is exact for an integer of 64 bits, and for a fraction of up to 15 digits that has no trailing zero.
_LONG_FRACTIONS = "|".join(rf"\d{{{digits},}}\.\d{{{16 - digits},}}" for digits in range(1, 16))
_FRAGILE_NUMBER = (
    rf"(^|[\[:,])\s*(-\d{{19}}|-?(\d{{20,}}|\d+\.\d+0|{_LONG_FRACTIONS}|[\d.]+[eE][-+]?\d+))\s*($|[\]}},])"
)
# A date, a time or a binary value as MySQL prints it. A real string can look the same.
_TYPED_STRING = r'"(\d{4}-\d\d-\d\d"|[-\d ]+:\d\d:\d\d\.\d{6}"|base64:type)'
_TYPED_STRING_TYPE = "DATE|TIME|BLOB|BIT|OPAQUE"
# Between them, these paths find every value but the root: the members of objects, and the elements of arrays.
_PATHS = ("$**.*", "$**[*]")
_BINARY = re.compile(r"base64:type(\d+):(.*)", re.DOTALL)
# By the number that MySQL prints before a binary value, the type of the column that it came from.
_VARBINARY, _BIT, _FIXED_BINARY = 15, 16, 254
_BLOBS = {249: "TINYBLOB", 250: "MEDIUMBLOB", 251: "LONGBLOB", 252: "BLOB"}
_MAX_HOURS = 838


def json_columns(columns: Sequence[Column]) -> list[Column]:
    """Those whose documents are to be written as MySQL's JSON again."""
    return [column for column in columns if column.kind == "json" and not (column.as_text or column.generated)]


def parsed_json(connection: Connection, columns: Sequence[Column]) -> list[Column]:
    """Those whose documents this server parses. MariaDB stores the text that it is given."""
    return [] if connection.is_mariadb else json_columns(columns)


def types_field(column: Column) -> str:
    """The field, beside the column's own, that lists each document's types. It is NULL where the text is enough."""
    return f"{column.name}\0types"


def type_expressions(columns: Sequence[Column], computed: Mapping[str, str] | None = None) -> dict[str, str]:
    """The SQL that lists the types in the JSON columns among these, by field. It costs several times a plain read."""
    return {types_field(column): _list_of_types(value_of(column, computed)) for column in json_columns(columns)}


def _list_of_types(name: str) -> str:
    """The root's type, and for each path the types by position. Strings are left out, to keep the list short."""
    lists = (types_at(name, path, "<> 'STRING'") for path in _PATHS)
    return f"JSON_ARRAY(JSON_TYPE({name}), {', '.join(lists)})"


def types_at(document: str, path: str, condition: str) -> str:
    """A subquery: by position among the values at this path, the types that meet the condition."""
    # These names must not hide the user's column.
    position, value = "_shardferry_position", "_shardferry_value"
    table = f"JSON_TABLE({document}, '{path}' COLUMNS ({position} FOR ORDINALITY, {value} JSON PATH '$'))"
    kind = f"JSON_TYPE({value})"
    return f"(SELECT JSON_OBJECTAGG({position}, {kind}) FROM {table} AS _shardferry_values WHERE {kind} {condition})"


def may_need_types(table: Table, columns: Sequence[Column], rows: pa.Table) -> pa.Array:
    """Which rows to read again with `type_expressions`, judging by the text of these JSON columns."""
    found = pa.repeat(_looks_at_types(table), rows.num_rows)
    for column in columns:
        found = pc.or_(found, _matches(whole(rows[column.field]), f"{_FRAGILE_NUMBER}|{_TYPED_STRING}"))
    return found


def without_needless_types(table: Table, columns: Sequence[Column], rows: pa.Table) -> pa.Table:
    """The rows, with NULL for the types of each document that parsing gives back with the same values and digits."""
    for column in () if _looks_at_types(table) else json_columns(columns):
        field = types_field(column)
        types = whole(rows[field])
        needed = pc.or_(_matches(whole(rows[column.field]), _FRAGILE_NUMBER), _matches(types, _TYPED_STRING_TYPE))
        rows = rows.set_column(rows.column_names.index(field), field, pc.if_else(needed, types, None))
    return rows


def _looks_at_types(table: Table) -> bool:
    """Whether a generated column, a check or an index may tell the DECIMAL 1.5 from the double 1.5."""
    return "json_type(" in table.definition


def needs_building(column: Column, rows: pa.Table) -> pa.Array:
    """Which of the column's documents parsing could change. Rows from MariaDB, whose JSON is text, have no types."""
    texts = whole(rows[column.field])
    if types_field(column) not in rows.column_names:
        return _matches(texts, _FRAGILE_NUMBER)
    return pc.and_(texts.is_valid(), whole(rows[types_field(column)]).is_valid())


def _matches(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, pattern).fill_null(False)


class _Number(str):
    """A number in a document, with its digits as they were written."""


class DocumentBuilder:
    """The SQL that builds documents on one MySQL server."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def expressions(self, column: Column, rows: pa.Table) -> pa.Array:
        """An expression for each of the column's documents that needs building, and NULL for the others."""
        texts, field = rows[column.field].to_pylist(), types_field(column)
        types = rows[field].to_pylist() if field in rows.column_names else [None] * len(texts)
        needed = needs_building(column, rows).to_pylist()
        try:
            built = [
                encode(self._document(text, listed)) if is_needed else None
                for is_needed, text, listed in zip(needed, texts, types)
            ]
        except (ValueError, RecursionError) as error:
            raise TableError(
                f"column {column.name} holds a JSON value that the target cannot be given unchanged: {error}",
                remedy="Change that value on the source.",
            ) from None
        return pa.array(built, pa.large_binary())

    def _document(self, text: bytes, types: bytes | None) -> str:
        root = json.loads(text.decode(errors="surrogateescape"), parse_float=_Number, parse_int=_Number)
        root_type, *listed = json.loads(types) if types else (None, None, None)
        members, elements = (_by_position(each or {}) for each in listed)

        def build(value: object, kind: str | None) -> str:
            # The server numbers all the children of a value before any of their own.
            if isinstance(value, dict):
                pairs = [*zip(value.items(), members)]
                return f"JSON_OBJECT({','.join(f'{_string(key)},{build(each, t)}' for (key, each), t in pairs)})"
            if isinstance(value, list):
                return f"JSON_ARRAY({','.join(build(each, t) for each, t in [*zip(value, elements)])})"
            return self._scalar(value, kind)

        built = build(root, root_type)
        return built if isinstance(root, dict | list) else f"JSON_EXTRACT(JSON_ARRAY({built}), '$[0]')"

    def _scalar(self, value: object, kind: str | None) -> str:
        if isinstance(value, _Number):
            return _number(value, kind)
        if not isinstance(value, str):
            return json.dumps(value, allow_nan=False)
        match kind:
            case "DATE":
                return f"CAST({_string(value)} AS DATE)"
            case "DATETIME":
                return f"CAST({_string(value)} AS DATETIME(6))"
            case "TIMESTAMP":
                return _through_column("TIMESTAMP(6)", _string(value))
            case "TIME":
                return f"CAST({_string(self._time(value))} AS TIME(6))"
            case "BLOB" | "BIT" | "OPAQUE":
                return _binary(value)
        return _string(value)

    def _time(self, text: str) -> str:
        """The TIME to put into a document, so that the server stores this one."""
        written, _, rest = text.lstrip("-").partition(":")
        if (hours := int(written)) < 32 or not self._shortens_times:
            return text
        hours += 8 * ((hours - 8) // 24)
        if hours > _MAX_HOURS:
            raise ValueError(f"its version of MySQL cannot store the TIME {text} there")
        return f"{'-' if text.startswith('-') else ''}{hours}:{rest}"

    @cached_property
    def _shortens_times(self) -> bool:
        """MySQL 8 takes every 32 hours of a TIME for one day, as it puts the TIME into a document."""
        return "32:" not in self._connection.value("SELECT JSON_ARRAY(CAST('32:00:00' AS TIME))")


def _by_position(types: Mapping[str, str]) -> Iterator[str | None]:
    return (types.get(str(position)) for position in count(1))


def _number(text: str, kind: str | None) -> str:
    """SQL reads numbers exactly: as a double with an exponent, and otherwise as a DECIMAL if there is a point."""
    if kind == "UNSIGNED INTEGER":
        return f"CAST({text} AS UNSIGNED)"
    if kind == "DECIMAL":
        return text if "." in text else f"{text}."
    # Where the type is not known, a fraction is a double only if MySQL would print that with the same digits.
    is_double = kind == "DOUBLE" or (repr(float(text)) == text and abs(float(text)) < 1e15)
    return f"{text}e0" if is_double and "e" not in text else text


def _string(text: str) -> str:
    # Our sessions have backslash escapes on.
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _binary(printed: str) -> str:
    if found := _BINARY.fullmatch(printed):
        code, data = int(found[1]), base64.b64decode(found[2])
        literal = f"X'{data.hex()}'"
        if code == _VARBINARY:
            return literal
        if code == _BIT and 0 < len(data) <= 8:
            return _through_column(f"BIT({8 * len(data)})", str(int.from_bytes(data)))
        if code == _FIXED_BINARY and len(data) < 256:
            return _through_column(f"BINARY({len(data)})", literal)
        if code in _BLOBS:
            return _through_column(_BLOBS[code], literal)
    raise ValueError(f"no SQL makes a value like {printed[:40]}")


def _through_column(column_type: str, literal: str) -> str:
    """The value with a type that only a column can have, since CAST does not offer it."""
    table = f"JSON_TABLE(JSON_ARRAY({literal}), '$[0]' COLUMNS (v {column_type} PATH '$' ERROR ON ERROR))"
    return f"(SELECT JSON_EXTRACT(JSON_ARRAY(v), '$[0]') FROM {table} AS _shardferry_value)"
