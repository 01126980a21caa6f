"""A document as a row of two columns, its `_id` and all of it, both in relaxed Extended JSON.

64-bit integers keep their `$numberLong`, so that they differ from 32-bit ones.
"""

import decimal
import json
import math
from collections.abc import Collection, Iterator
from typing import Any

import bson
import pyarrow as pa
from bson import CodecOptions, DatetimeConversion, DBRef, Decimal128, Int64, json_util
from bson.decimal128 import create_decimal128_context
from bson.errors import BSONError

from shardferry.connectors.conversion import Conversion
from shardferry.errors import TableError
from shardferry.model.schema import Column, Table

ID, DOCUMENT = Column("_id", "json", nullable=False), Column("document", "json", nullable=False)
# Python's dates end at the year 9999, and BSON's do not.
CODEC: CodecOptions[dict[str, Any]] = CodecOptions(datetime_conversion=DatetimeConversion.DATETIME_AUTO)
JSON = json_util.RELAXED_JSON_OPTIONS.with_options(datetime_conversion=DatetimeConversion.DATETIME_AUTO)

_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode
_AS_THEY_ARE = (str, int, bool, type(None))
_STRING, _DOCUMENT, _ARRAY, _UNDEFINED, _REGEX, _POINTER, _SYMBOL, _INT32 = 2, 3, 4, 6, 11, 12, 14, 16
# By BSON type: the bytes of a value; or, for one that begins with a length, the bytes which that does not count.
_FIXED = {0x01: 8, 0x06: 0, 0x07: 12, 0x08: 1, 0x09: 8, 0x0A: 0, 0x10: 4, 0x11: 8, 0x12: 8, 0x13: 16, 0x7F: 0, 0xFF: 0}
_UNCOUNTED = {0x02: 4, 0x03: 0, 0x04: 0, 0x05: 5, 0x0C: 16, 0x0D: 4, 0x0E: 4, 0x0F: 0}


class MongoConversion(Conversion):
    """The type mapping of a MongoDB source, whose own form is text already."""

    def columns(self, table: Table, excluded: Collection[str]) -> tuple[Column, ...]:
        if fields := sorted({*excluded} - {DOCUMENT.name}):
            # Refuse it: where a wildcard applies the exclusion, the field would otherwise be copied without warning.
            raise TableError(
                f"exclude_columns names {fields[0]}, but a document is copied whole",
                remedy="Take it out of exclude_columns, or ignore the collection.",
            )
        return super().columns(table, excluded)

    def arrow_type(self, column: Column) -> pa.DataType:
        return pa.string()

    def to_arrow(self, column: Column, values: pa.Array) -> pa.Array:
        return values.cast(pa.string())

    def from_arrow(self, column: Column, values: pa.Array) -> pa.Array:
        return values.cast(pa.large_binary())


def key_and_json(raw: bytes) -> tuple[bytes, bytes]:
    try:
        document = bson.decode(raw, CODEC)
        # Trust the driver only if the document survives a round trip: it drops repeated fields, and changes old types.
        if bson.encode(document) == raw:
            return key_of(document["_id"]), _dumps(_plain(document)).encode()
    except BSONError:
        pass  # `walked_json` raises it again, with the document's id.
    return key_in(raw), walked_json(raw)


def walked_json(raw: bytes) -> bytes:
    """Convert a document value by value. It is slower than the driver's decoding, and exact for every document."""
    try:
        return _walk(_DOCUMENT, raw).encode()
    except (BSONError, UnicodeDecodeError) as error:
        raise TableError(
            f"the document with _id {key_in(raw).decode()} is not valid BSON: {error}",
            remedy="Correct it on the source, or leave it out with a row filter.",
        ) from None


def key_in(raw: bytes) -> bytes:
    try:
        return next(key_of(_decoded(kind, value)) for kind, name, value in _elements(raw) if name == b"_id")
    except BSONError as error:
        raise TableError(f"a document's _id is not valid BSON: {error}", remedy="Replace it on the source.") from None


def key_of(id: object) -> bytes:
    """Equal for ids that MongoDB takes as one. A replacement can turn 7 into 7.0, and its event names only the 7."""
    return _dumps(_plain(_by_value(id))).encode()


def id_of(key: bytes | str) -> Any:
    return json_util.loads(key, json_options=JSON)


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if kind is dict:
        return {name: _plain(each) for name, each in value.items()}
    if kind is list:
        return [*map(_plain, value)]
    if kind is Int64:
        return {"$numberLong": str(value)}
    return _plain(dict(value.as_doc())) if kind is DBRef else json_util.default(value, JSON)


def _by_value(id: Any) -> Any:
    if isinstance(id, dict | DBRef):
        return {name: _by_value(each) for name, each in (id if isinstance(id, dict) else id.as_doc()).items()}
    if isinstance(id, list):
        return [*map(_by_value, id)]
    if type(id) not in (Int64, float, Decimal128):
        return id
    number = id.to_decimal() if isinstance(id, Decimal128) else decimal.Decimal(id)
    if number.is_nan():
        return math.nan
    if -(2**63) <= number < 2**63 and number == int(number):
        return int(number)
    if decimal.Decimal(float(number)) == number:
        return float(number)
    return Decimal128(number.normalize(create_decimal128_context()))


def _walk(kind: int, value: bytes) -> str:
    if kind == _DOCUMENT:
        return "{" + ",".join(f"{_dumps(name.decode())}:{_walk(k, v)}" for k, name, v in _elements(value)) + "}"
    if kind == _ARRAY:
        return "[" + ",".join(_walk(k, v) for k, _, v in _elements(value)) + "]"
    if kind == _STRING:
        return _dumps(value[4:-1].decode())
    if kind == _INT32:
        return str(int.from_bytes(value, "little", signed=True))
    decoded = _decoded(kind, value)
    if kind == _UNDEFINED:
        return _dumps({"$undefined": True})
    wrapper = {_POINTER: "$dbPointer", _SYMBOL: "$symbol"}.get(kind)
    return _dumps({wrapper: _plain(decoded)} if wrapper else _plain(decoded))


def _elements(raw: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """The type, name and value of each field of a document."""
    at = 4
    while kind := raw[at]:
        start = raw.index(0, at + 1) + 1
        if kind == _REGEX:
            end = raw.index(0, raw.index(0, start) + 1) + 1
        elif kind in _FIXED:
            end = start + _FIXED[kind]
        else:
            end = start + _UNCOUNTED[kind] + int.from_bytes(raw[start : start + 4], "little")
        yield kind, raw[at + 1 : start - 1], raw[start:end]
        at = end


def _decoded(kind: int, value: bytes) -> Any:
    return bson.decode(b"%b%cv\0%b\0" % ((len(value) + 8).to_bytes(4, "little"), kind, value), CODEC)["v"]
