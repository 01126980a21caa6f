"""Check a computed column's expression, and choose the column type that holds its values.

The account may not create a table, so the type comes from the description of an empty result. That describes what a
client gets, which is not always a type to store it in: MySQL calls YEAR('1066-10-14') a YEAR, which starts at 1901.
"""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import pairwise

from pymysql.constants import FIELD_TYPE

from shardferry.connectors import computed
from shardferry.connectors.filters import Token, unstable_filter
from shardferry.connectors.mysql.connection import DENIED, NO_SUCH_TABLE, Connection
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.locks import query_with_short_waits
from shardferry.connectors.mysql.source import filters
from shardferry.connectors.mysql.values import LONG_TYPE_BYTES
from shardferry.connectors.mysql.wire import ResultColumn
from shardferry.errors import TableError
from shardferry.model.schema import Column, Computed, Table
from shardferry.model.workflow import Expression

_MEANINGS = {
    1054: "it names an unknown column",
    1064: "its syntax is wrong",
    1210: "a function has a wrong argument",
    1690: "a number is out of range",
    **dict.fromkeys((1300, 3854), "a value is not valid in a character set"),
    **dict.fromkeys((3140, 3141, 3146), "a value is not valid JSON"),
}
_CODES = computed.ErrorCodes(
    explain=lambda code: f"{_MEANINGS[code]} (error {code})" if code in _MEANINGS else f"error {code}",
    unrelated=(*DENIED, NO_SUCH_TABLE),
    # An unknown column or function, a wrong number of operands or arguments, collations that do not fit, wrong types.
    naming=(1054, 1305, 1370, 1630, 1241, 1582, 1583, 1584, 1115, 1253, 1267, 1270, 1271, 1273, 4078, 4079),
    over_many_rows=(1111, 3593, 4015),
)
# These can give one row different values, which is harmless in most filters that use them.
_UNSTABLE_CALLS = {"match": "other rows", "default": "a column's default", "encrypt": "chance"}

_INTEGERS = (
    *(FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG),
    FIELD_TYPE.YEAR,
)
_STRINGS = (
    *(FIELD_TYPE.VARCHAR, FIELD_TYPE.VAR_STRING, FIELD_TYPE.STRING, FIELD_TYPE.ENUM, FIELD_TYPE.SET),
    *(FIELD_TYPE.TINY_BLOB, FIELD_TYPE.BLOB, FIELD_TYPE.MEDIUM_BLOB, FIELD_TYPE.LONG_BLOB),
)
_WITH_FRACTIONS = {FIELD_TYPE.DATETIME: "datetime", FIELD_TYPE.TIMESTAMP: "timestamp", FIELD_TYPE.TIME: "time"}
_PLAIN = {
    # A FLOAT result may have been computed as a DOUBLE, and is only printed with fewer digits.
    **dict.fromkeys((FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE), "double"),
    **dict.fromkeys((FIELD_TYPE.DATE, FIELD_TYPE.NEWDATE), "date"),
    FIELD_TYPE.JSON: "json",
    FIELD_TYPE.GEOMETRY: "geometry",
}
# A signed BIGINT holds every number of this many digits, or bits.
_BIGINT_DIGITS, _BIGINT_BITS = 18, 63
_MAX_DECIMAL_DIGITS, _MAX_FRACTION_DIGITS = 65, 6
# A VARCHAR's whole length counts against a row's 65,535 bytes, and a TEXT's does not.
_LONGEST_VARCHAR = 1024


def computed_column(connection: Connection, table: Table, expression: Expression) -> Computed:
    with computed.blaming_form(expression):
        sql, tokens = filters.bracketed(expression.sql), filters.shared_tokens(expression.sql)
        computed.require_one_value(tokens)
        filters.check_lasting(expression.sql, filters.stored_functions(connection))
        _check_calls(tokens)
    name, inputs = computed.spelling_in(table, expression.column), computed.columns_named(table, tokens)
    with computed.blaming_expression(expression, tokens, _CODES):
        # After WHERE, the server itself refuses aggregates and window functions.
        query_with_short_waits(connection, f"SELECT 1 FROM {quote(table.name)} WHERE {sql} IS NULL LIMIT 0")
        column = _column(connection, table, name, f"SELECT {sql} AS computed FROM {quote(table.name)} LIMIT 0")
    return Computed(column, inputs, expression.digest)


def hiding_values(table: Table, expressions: Collection[str]) -> AbstractContextManager[None]:
    return computed.hiding_values(table.name, expressions, _CODES)


def _check_calls(tokens: Sequence[Token]) -> None:
    for token, after in pairwise(tokens):
        if after.word == "(" and token.name.lower() in _UNSTABLE_CALLS:
            raise unstable_filter(_UNSTABLE_CALLS[token.name.lower()], token.text)


def _column(connection: Connection, table: Table, name: str, select: str) -> Column:
    [result] = connection.result_columns(select)
    if own := next((each for each in table.columns if each.name.lower() == result.origin.lower()), None):
        return replace(own, name=name, nullable=True, generated=False)
    if result.type not in _STRINGS:
        return Column(name, _type(result))
    # The description names the session's character set for results, and not the value's.
    [(charset, collation)] = connection.query(f"SELECT CHARSET(({select})), COLLATION(({select}))")
    if charset == "binary":
        return Column(name, _string_type(result.length, "varbinary", "blob", bytes_each=1))
    return Column(name, _string_type(result.length, "varchar", "text", bytes_each=4), True, charset, collation)


def _type(result: ResultColumn) -> str:
    if result.type == FIELD_TYPE.BIT:
        return "bigint unsigned" if result.length > _BIGINT_BITS else "bigint"
    if result.type in _INTEGERS:
        return "bigint unsigned" if result.is_unsigned and result.length > _BIGINT_DIGITS else "bigint"
    if result.type == FIELD_TYPE.NEWDECIMAL:
        # The length counts the point and the sign.
        digits = result.length - bool(result.scale) - (not result.is_unsigned)
        return f"decimal({min(max(digits, result.scale, 1), _MAX_DECIMAL_DIGITS)},{result.scale})"
    if kind := _WITH_FRACTIONS.get(result.type):
        return f"{kind}({min(result.scale, _MAX_FRACTION_DIGITS)})" if result.scale else kind
    if result.type not in _PLAIN:
        raise TableError("has no type that a column can have", remedy="Give it one, as in CAST(NULL AS CHAR(1)).")
    return _PLAIN[result.type]


def _string_type(length: int, short: str, long: str, *, bytes_each: int) -> str:
    # MySQL allows 22 characters for a DOUBLE inside a string, and prints up to 34.
    length *= 2
    if length <= _LONGEST_VARCHAR:
        return f"{short}({max(length, 1)})"
    fitting = (kind for kind in (long, f"medium{long}") if length * bytes_each <= LONG_TYPE_BYTES[kind])
    return next(fitting, f"long{long}")
