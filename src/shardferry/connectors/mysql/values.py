"""SQL that reads values exactly, and finds rows by them.

A value's own form is MySQL's text for it, but for these: text keeps its column's bytes, FLOAT is widened to
DOUBLE, and ENUM, SET and BIT are numbers. Where its text does not tell all of a JSON document, see `json_values`.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from shardferry.connectors.mysql.ancestors import inherited
from shardferry.connectors.mysql.lexer import quote, tokens_of
from shardferry.errors import ServerError
from shardferry.model.ancestry import InheritedColumn
from shardferry.model.schema import INTEGER_KINDS, Column, values_of

NUMBERED_KINDS = ("enum", "set", "bit")
TEXT_KINDS = ("char", "varchar", "tinytext", "text", "mediumtext", "longtext")
# In these, even ASCII takes more than one byte a character.
WIDE_CHARSETS = ("ucs2", "utf16", "utf16le", "utf32")
_QUOTED_KINDS = ("date", "datetime", "timestamp", "time", "uuid", "inet4", "inet6")
_NUMBER = re.compile(rb"-?\d+(\.\d+)?(e[-+]?\d+)?")
_PLAIN = re.compile(rb"[-\w:. ]+")
# A list of ORs is tried term by term on each row, so it must be shorter than an IN list, which is searched.
_IN_KEYS, _OR_KEYS = 5000, 300
_LIST_BYTES = 500_000
# So many consecutive integers are worth a statement of their own, which scans them and does not look each one up.
_RANGE_KEYS = 200
LONG_TYPE_BYTES = {
    size + kind: 2**bits - 1
    for size, bits in (("tiny", 8), ("", 16), ("medium", 24), ("long", 32))
    for kind in ("text", "blob")
}


def value_of(column: Column, computed: Mapping[str, str] | None = None) -> str:
    """The column's name; or if it is among the `computed` ones, SQL that behaves like a stored column of its type."""
    if (sql := (computed or {}).get(column.name.lower())) is None:
        return quote(column.name)
    # The line break ends a trailing comment.
    value = f"({sql}\n)"
    if column.kind in ("bigint", "decimal") and "zerofill" not in column.type:
        # This makes a plain number of a BIT or a padded one, and gives a DECIMAL all its places. A CAST would too, but
        # would silently change a value that does not fit.
        return f"({value} + 0)"
    if column.type == "double":
        return f"({value} * 1e0)"
    if column.kind in TEXT_KINDS:
        return f"CONVERT({value} USING {column.charset})"
    # A bare string would name its own field, and ORDER BY could take that for a key column.
    return f"COALESCE({value})" if column.kind == "varbinary" else value


def expression(column: Column, computed: Mapping[str, str] | None = None) -> str:
    """`computed` is a source's `Selection.expressions`."""
    if isinstance(column, InheritedColumn):
        return inherited(column.table, column.links, lambda alias: _expression(column, f"{alias}.{quote(column.name)}"))
    return _expression(column, value_of(column, computed))


def _expression(column: Column, name: str) -> str:
    if column.as_text:
        return f"CONVERT({name} USING utf8mb4)" if column.charset else name
    if column.kind in NUMBERED_KINDS:
        return f"CAST({name} AS UNSIGNED)"
    # FLOAT prints six digits, and DOUBLE(M,D) prints D decimals. Multiplying keeps the sign of a zero.
    return f"{name} * 1e0" if column.kind == "float" or column.type.startswith("double(") else name


def select_list(columns: Sequence[Column]) -> str:
    return ", ".join(map(expression, columns))


def fields(columns: Sequence[Column]) -> list[str]:
    return [column.field for column in columns]


def labels(column: Column) -> list[str]:
    """The members of an ENUM or SET."""
    return [token.unescaped for token in tokens_of(column.type) if token.kind == "string"]


def literal(column: Column) -> Callable[[bytes], str]:
    """Spells a value so that MySQL compares it as the column's own type, and can use an index."""
    kind = column.kind
    if kind in (*INTEGER_KINDS, *NUMBERED_KINDS, "decimal", "year"):
        return lambda value: _checked(_NUMBER, value)
    if kind in ("float", "double"):
        return lambda value: _checked(_NUMBER, value) + ("" if b"e" in value else "e0")
    if kind in _QUOTED_KINDS:
        prefix = "TIME" if kind == "time" else ""
        return lambda value: f"{prefix}'{_checked(_PLAIN, value)}'"
    if kind == "json":
        return lambda value: f"JSON_EXTRACT(_utf8mb4 X'{value.hex()}', '$')"
    introducer = f"_{column.charset or 'binary'}"
    return lambda value: f"{introducer} X'{value.hex()}'"


def _checked(pattern: re.Pattern[bytes], value: bytes) -> str:
    if not pattern.fullmatch(value):
        raise ServerError(f"{value[:50]!r} is not a value of its column's type")
    return value.decode()


def matching(columns: Sequence[Column], rows: pa.Table) -> Iterator[str]:
    """Conditions of bounded size that together find every row with one of these values. NULL finds NULL."""
    names = [quote(column.name) for column in columns]
    equals = [_equals(column) for column in columns]
    if len(columns) == 1 and not _is_wide_set(columns[0]):
        if (values := rows[columns[0].field]).null_count:
            yield f"{names[0]} IS NULL"
        ranges, literals = _ranges_and_literals(columns[0], values.drop_null())
        yield from (f"{names[0]} BETWEEN {first} AND {last}" for first, last in ranges)
        for batch in _batches(literals, _IN_KEYS):
            yield f"{names[0]} IN ({','.join(batch)})"
        return
    terms = [
        " AND ".join(f"{n} IS NULL" if v is None else equal(v) for n, equal, v in zip(names, equals, row))
        for row in values_of(rows, fields(columns))
    ]
    for batch in _batches(terms, _OR_KEYS):
        yield f"({' OR '.join(batch)})"


def _ranges_and_literals(column: Column, values: pa.ChunkedArray) -> tuple[list[tuple[int, int]], list[str]]:
    """The long runs of consecutive integers, as a bulk insert makes them, and the other values as SQL literals.

    Integers are sorted, so that a statement touches few pages and rows load in order.
    """
    if column.kind in INTEGER_KINDS and len(values):
        # If a value does not fit, `literal` below spells each one, or raises for one that is no number.
        with suppress(pa.ArrowInvalid):
            typed = values.cast(pa.large_string()).cast(pa.int64() if column.signed else pa.uint64())
            numbers = np.sort(typed.to_numpy())
            # A difference that overflows cannot come out as 0 or 1.
            starts = np.flatnonzero(np.r_[True, np.diff(numbers).view(np.uint64) > 1])
            lengths = np.diff(np.r_[starts, len(numbers)])
            is_long = lengths >= _RANGE_KEYS
            firsts, lasts = numbers[starts[is_long]], numbers[(starts + lengths - 1)[is_long]]
            others = numbers[np.repeat(~is_long, lengths)]
            return [*zip(firsts.tolist(), lasts.tolist())], [*map(str, others.tolist())]
    return [], [*map(literal(column), values.to_pylist())]


def _equals(column: Column) -> Callable[[bytes], str]:
    name, spell = quote(column.name), literal(column)
    if _is_wide_set(column):
        # The first half can use an index, and the second is exact.
        return lambda value: f"{name}={(int(value) + 2**63) % 2**64 - 2**63} AND {expression(column)}={spell(value)}"
    return lambda value: f"{name}={spell(value)}"


def _is_wide_set(column: Column) -> bool:
    """The server compares and sorts a SET as a signed number, or as a double, which is exact up to 53 members."""
    return column.kind == "set" and len(labels(column)) > 53


def _ordered(column: Column) -> str:
    return expression(column) if _is_wide_set(column) else quote(column.name)


def _batches(terms: list[str], limit: int) -> Iterator[list[str]]:
    size = max(1, min(limit, _LIST_BYTES // max(map(len, terms), default=1)))
    return (terms[start : start + size] for start in range(0, len(terms), size))


def cursor_at(key: Sequence[Column], rows: pa.Table, descending: Collection[str] = ()) -> str:
    """A cursor on the last of these rows. It remembers their order, which an ALTER of the index must not change."""
    return json.dumps([("-" if c.name in descending else "") + rows[c.field][-1].as_py().hex() for c in key])


def descending_in(key: Sequence[Column], cursor: str) -> frozenset[str]:
    return frozenset(column.name for column, value in zip(key, json.loads(cursor)) if value.startswith("-"))


def after(key: Sequence[Column], cursor: str) -> str:
    """The rows that follow the cursor in key order."""
    return _beyond(key, cursor, forwards=True)


def up_to(key: Sequence[Column], cursor: str) -> str:
    """The rows before the cursor, and its own."""
    return _beyond(key, cursor, forwards=False)


def _beyond(key: Sequence[Column], cursor: str, *, forwards: bool) -> str:
    # MySQL scans for `(a, b) > (1, 2)`, and seeks for the same thing spelled with ORs.
    equal: list[str] = []
    terms = []
    for column, saved in zip(key, json.loads(cursor), strict=True):
        value, operator = bytes.fromhex(saved.lstrip("-")), "<" if saved.startswith("-") == forwards else ">"
        name, spelled = quote(column.name), literal(column)(value)
        step = f"{_ordered(column)} {operator} {spelled}"
        if column.kind == "enum":
            # An index on an ENUM serves equality only.
            members = range(int(value) + 1, len(labels(column)) + 1) if operator == ">" else range(int(value))
            step = f"{name} IN ({','.join(map(str, members))})" if members else "FALSE"
        terms.append(" AND ".join([*equal, step]))
        # Given `=` in every term, as at an ENUM's last member, MySQL sorts the rest of the table.
        equal.append(f"{name} IN ({spelled},{spelled})" if column.kind == "enum" else _equals(column)(value))
    return "(" + " OR ".join(terms if forwards else [*terms, " AND ".join(equal)]) + ")"


def order_by(key: Sequence[Column], descending: Collection[str] = ()) -> str:
    return "ORDER BY " + ", ".join(f"{_ordered(c)} DESC" if c.name in descending else _ordered(c) for c in key)


def widens(old: Column, new: Column) -> bool:
    """Whether `new` holds every value of `old` unchanged, and in the same own form."""
    if (old.charset, old.generated) != (new.charset, new.generated) or (old.nullable and not new.nullable):
        return False
    if old.type == new.type:
        return True
    if old.type.endswith("zerofill") or new.type.endswith("zerofill"):
        return False  # The padding is part of the own form.
    if old.kind in INTEGER_KINDS and new.kind in INTEGER_KINDS:
        growth = INTEGER_KINDS.index(new.kind) - INTEGER_KINDS.index(old.kind)
        return growth >= 0 if old.signed == new.signed else new.signed and growth > 0
    if old.kind == new.kind and old.kind in ("enum", "set"):
        return labels(new)[: len(labels(old))] == labels(old)
    if old.kind == new.kind == "decimal":
        (digits, scale), (new_digits, new_scale) = sizes(old), sizes(new)
        return scale == new_scale and digits <= new_digits and ("unsigned" in old.type or "unsigned" not in new.type)
    if old.kind == new.kind and old.kind in ("varchar", "varbinary", "vector"):
        return sizes(old)[0] <= sizes(new)[0]
    # A VARCHAR counts characters, of up to 4 bytes, where TEXT counts bytes.
    limit = sizes(old)[0] * 4 if old.kind in ("varchar", "varbinary") else LONG_TYPE_BYTES.get(old.kind)
    return limit is not None and limit <= LONG_TYPE_BYTES.get(new.kind, -1)


def sizes(column: Column) -> list[int]:
    """The numbers in the brackets of the column's type."""
    return [int(number) for number in re.findall(r"\d+", column.type)]
