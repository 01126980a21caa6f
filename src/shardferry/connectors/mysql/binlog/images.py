"""Pick a few columns out of row events, and step over the rest.

A loop over columns would cost microseconds a row. So each table schema gets a function written for it, in which
a run of fixed-width columns is one addition. Only integers go into that function's source.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from shardferry.connectors.mysql.binlog.events import packed_integer
from shardferry.errors import TableError

# The binlog's codes for column types. `INTEGERS` gives each integer type's width in bytes.
FLOAT, DOUBLE, YEAR, DATE, BIT, TIMESTAMP, DATETIME, TIME = 4, 5, 13, 10, 16, 17, 18, 19
BIGINT, JSON, DECIMAL, ENUM, SET, STRING = 8, 245, 246, 247, 248, 254
INTEGERS = {1: 1, 2: 2, 9: 3, 3: 4, 8: 8}
DECIMAL_DIGIT_BYTES = (0, 1, 1, 2, 2, 3, 3, 4, 4, 4)
_FIXED = {**INTEGERS, YEAR: 1, DATE: 3, 14: 3, 7: 4, 11: 3, 12: 8}
_FRACTIONAL = {TIMESTAMP: 4, DATETIME: 5, TIME: 3}
_BLOBS = (252, JSON, 255, 242, 140)
_VARCHARS = (15, 253, 141)

# Stands for a column that a minimal row image leaves out.
ABSENT = ...
# (data, start, end, emit) -> where it stopped. It emits a tuple for each image: two for each row of an update.
Decoder = Callable[[bytes, int, int, Callable[[Any], None]], int]


class Encoding(NamedTuple):
    """The form in which one column is logged: in `width` bytes, or behind a length of `prefix` bytes."""

    type: int
    width: int = 0
    prefix: int = 0
    precision: int = 0
    scale: int = 0


def read_encodings(data: bytes, at: int) -> tuple[Encoding, ...]:
    """From the part of a table map that follows the table's name."""
    count, at = packed_integer(data, at)
    types = data[at : at + count]
    _, at = packed_integer(data, at + count)
    encodings = []
    for code in types:
        encoding, used = _encoding(code, data[at : at + 2])
        encodings.append(encoding)
        at += used
    return tuple(encodings)


def _encoding(code: int, meta: bytes) -> tuple[Encoding, int]:
    if code in _FIXED:
        return Encoding(code, _FIXED[code]), 0
    if code in (FLOAT, DOUBLE):
        return Encoding(code, meta[0]), 1
    if code in _FRACTIONAL:
        return Encoding(code, _FRACTIONAL[code] + (meta[0] + 1) // 2, scale=meta[0]), 1
    if code in _BLOBS:
        return Encoding(code, prefix=meta[0]), 1
    if code in _VARCHARS:
        return Encoding(code, prefix=2 if meta[1] else 1), 2
    if code == BIT:
        return Encoding(code, meta[1] + (meta[0] > 0)), 2
    if code == DECIMAL:
        width = sum(digits // 9 * 4 + DECIMAL_DIGIT_BYTES[digits % 9] for digits in (meta[0] - meta[1], meta[1]))
        return Encoding(code, width, precision=meta[0], scale=meta[1]), 2
    if code == STRING:
        # ENUM and SET hide here. A CHAR of over 255 bytes keeps the high bits of its length in the first byte.
        if meta[0] in (ENUM, SET):
            return Encoding(meta[0], meta[1]), 2
        return Encoding(code, prefix=1 if meta[0] == STRING else 2), 2
    raise TableError(
        f"the binlog holds a column of unknown type {code}", remedy="Ignore the table, or use `mode: snapshot`."
    )


@lru_cache(maxsize=4096)
def decoder(
    encodings: tuple[Encoding, ...], wanted: tuple[int, ...], images: tuple[int, ...], *, partial: bool, bare: bool
) -> Decoder:
    """`images` holds a bitmap of the columns present, for each image of a row. `wanted` are column numbers.

    With `bare`, one column is wanted, and its value is emitted without a tuple.
    """
    lines = []
    for number, bitmap in enumerate(images):
        if partial and number == 1:
            # The options, then a bit for each JSON column. A partial value has the same length prefix as a whole one.
            lines.append(f"p += 1 + (b[p] & 1) * {(sum(e.type == JSON for e in encodings) + 7) // 8}")
        present = [index for index in range(len(encodings)) if bitmap >> index & 1]
        lines += _image(encodings, present, wanted)
        values = "".join(f"v{index}, " if index in present else "..., " for index in wanted)
        lines.append(f"emit({values})" if bare else f"emit(({values}))")
    if not any(bitmap & ((1 << len(encodings)) - 1) for bitmap in images):
        lines.append("break")
    source = "def decode(b, p, end, emit):\n while p < end:\n" + "".join(f"  {line}\n" for line in lines) + " return p"
    scope: dict[str, Any] = {}
    exec(source, scope)
    return scope["decode"]  # type: ignore[no-any-return]


def _image(encodings: Sequence[Encoding], present: list[int], wanted: Sequence[int]) -> list[str]:
    width = (len(present) + 7) // 8
    nulls = "b[p]" if width == 1 else f"int.from_bytes(b[p:p + {width}], 'little')"
    lines = [f"nulls = {nulls} & {(1 << len(present)) - 1}", "if not nulls:"]
    offset = width
    for index in present:
        steps, offset = _value(encodings[index], index if index in wanted else None, offset)
        lines += [f" {step}" for step in steps]
    lines += [f" p += {offset}", "else:", f" p += {width}"]
    for bit, index in enumerate(present):
        steps, offset = _value(encodings[index], index if index in wanted else None, 0)
        lines += [f" v{index} = None"] if index in wanted else []
        lines.append(f" if not nulls & {1 << bit}: " + "; ".join([*steps, f"p += {offset}"]))
    return lines


def _value(encoding: Encoding, keep: int | None, offset: int) -> tuple[list[str], int]:
    """The steps for a value that starts `offset` bytes past p, and how far past p the next one then starts."""
    if not encoding.prefix:
        end = offset + encoding.width
        return [] if keep is None else [f"v{keep} = b[p + {offset}:p + {end}]"], end
    start = offset + encoding.prefix
    length = " + ".join(f"b[p + {offset + i}]" + (f" * {256**i}" if i else "") for i in range(encoding.prefix))
    if keep is None:
        return [f"p += {start} + {length}"], 0
    return [f"q = p + {start}", f"p = q + {length}", f"v{keep} = b[q:p]"], 0
