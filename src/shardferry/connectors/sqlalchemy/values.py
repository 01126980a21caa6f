"""Encode a driver's values as bytes (the source's own form), and decode them again.

Any SQLite column can hold any class of value, so there the form is a SQL literal: 7, 1.5, 'text' or x'00'. Text in
a text column and a blob in a blob column stand bare, and other values there come after a byte that UTF-8 never has.
Such columns are `is_coded`. Other databases keep to a column's type, and the form is text that Arrow can parse.
"""

import datetime
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from shardferry.model.schema import Column

ESCAPE = b"\xff"
_BARE: Mapping[str, type[bytes | bytearray]] = {"text": bytearray, "blob": bytes}
_PARSERS: Mapping[str, Callable[[str], object]] = {
    "bigint": int,
    "boolean": lambda text: text in ("true", "1"),
    "double": float,
    "decimal": Decimal,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "timestamp": datetime.datetime.fromisoformat,
}


class BrokenText(bytes):
    """SQLite text that is not UTF-8. It can be bound only as a blob, under a CAST."""


def encode(column: Column, values: Sequence[Any]) -> pa.Array:
    classes = {*map(type, values)} - {type(None)}
    if classes == {int} and not (column.is_coded and column.type in _BARE) and column.kind != "decimal":
        try:
            return pa.array(values, pa.int64()).cast(pa.large_string()).cast(pa.large_binary())
        except OverflowError:
            return _each(_plain, values)
    if not column.is_coded or column.as_text:
        return _each(_plain, values)
    if (bare := _BARE.get(column.type)) is None:
        return _each(_literal, values)

    def spell(value: Any) -> Any:
        return value if isinstance(value, bare) and value[:1] != ESCAPE else ESCAPE + _literal(value)

    return _each(spell, values)


def decode(column: Column, forms: Sequence[bytes | None]) -> list[Any]:
    """The values as a driver takes them for parameters."""
    parse: Callable[[bytes], object]
    if not column.is_coded:
        from_text = _PARSERS.get(column.kind, str)
        parse = bytes if column.kind == "binary" else lambda form: from_text(form.decode())
    elif column.type in _BARE:
        bare = text_of if column.type == "text" else bytes
        parse = lambda form: _from_literal(form[1:]) if form[:1] == ESCAPE else bare(form)  # noqa: E731
    else:
        parse = _from_literal
    return [None if form is None else parse(form) for form in forms]


def text_of(raw: bytes | bytearray) -> str | BrokenText:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return BrokenText(raw)


def _each(spell: Callable[[Any], bytes], values: Sequence[Any]) -> pa.Array:
    return pa.array([None if value is None else spell(value) for value in values], pa.large_binary())


def _literal(value: int | float | bytearray | bytes) -> bytes:
    if isinstance(value, bytearray):
        return b"'" + value + b"'"
    return f"x'{value.hex()}'".encode() if isinstance(value, bytes) else repr(value).encode()


def _from_literal(form: bytes) -> object:
    if form[:1] == b"'":
        return text_of(form[1:-1])
    if form[:1] == b"x":
        return bytes.fromhex(form[2:-1].decode())
    return int(form) if form.lstrip(b"-").isdigit() else float(form)


def _plain(value: object) -> bytes:
    match value:
        case str():
            return value.encode(errors="surrogatepass")
        case bytes() | bytearray() | memoryview():
            return bytes(value)
        case bool():
            return b"true" if value else b"false"
        case Decimal():
            return format(value, "f").encode()
        case datetime.datetime(tzinfo=None):
            return value.isoformat(" ", "microseconds").encode()
        case datetime.datetime():
            return value.astimezone(datetime.UTC).isoformat(" ", "microseconds").replace("+00:00", "Z").encode()
    return str(value).encode()
