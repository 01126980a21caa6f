"""What a lake should hold for a MySQL value, worked out by the server and not by the copy's conversion."""

import pyarrow as pa

from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.verify import spelled
from shardferry.model.schema import INTEGER_KINDS, Column

_MAX_DIGITS = 38
_DATE_FORMATS = {"date": "%Y-%m-%d", "datetime": "%Y-%m-%d %H:%i:%s.%f"}
_TEXT_KINDS = ("json", "enum", "set")


def lake_checksum(column: Column) -> str:
    name, kind = quote(column.name), column.kind
    if kind in (*INTEGER_KINDS, "year", "bit"):
        return name if column.signed else f"CAST({name} AS UNSIGNED)"
    if kind == "decimal" and int(column.type.partition("(")[2].partition(",")[0]) <= _MAX_DIGITS:
        return f"CAST(REPLACE({name}, '.', '') AS DECIMAL(65))"
    if kind in ("float", "double"):
        return f"CAST({name} AS DOUBLE)"
    if kind in _DATE_FORMATS:
        exists = f"YEAR({name}) > 0 AND MONTH({name}) > 0 AND DAY({name}) BETWEEN 1 AND DAY(LAST_DAY({name}))"
        return f"IF({exists}, DATE_FORMAT({name}, '{_DATE_FORMATS[kind]}'), NULL)"
    if kind == "timestamp":
        return f"NULLIF(CAST(UNIX_TIMESTAMP({name}) * 1000000 AS SIGNED), 0)"
    if kind == "time":
        length = f"((HOUR({name}) * 60 + MINUTE({name})) * 60 + SECOND({name})) * 1000000 + MICROSECOND({name})"
        return f"IF(LEFT({name}, 1) = '-', -1, 1) * CAST({length} AS SIGNED)"
    return f"CONVERT({name} USING utf8mb4)" if column.charset or kind in _TEXT_KINDS else name


def as_spelled(column: Column, values: pa.Array) -> pa.Array:
    """The server's answer to `lake_checksum`, as `spelled` gives the lake's value."""
    if column.kind in ("float", "double"):
        return spelled(values.cast(pa.large_string()).cast(pa.float64()))
    if column.charset or column.kind in _TEXT_KINDS:
        try:
            values.cast(pa.large_string())
        except pa.ArrowInvalid:
            # As docs/lake.md says, U+FFFD takes the place of what is not UTF-8, such as a surrogate half.
            replaced = [None if v is None else v.decode(errors="replace").encode() for v in values.to_pylist()]
            return pa.array(replaced, pa.large_binary())
    return values
