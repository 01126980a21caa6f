"""Turn a logged key value into the form that a SELECT gives."""

import socket
import struct
import time
import uuid
from collections.abc import Callable, Collection

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from shardferry.connectors.mysql.binlog import images
from shardferry.connectors.mysql.binlog.images import DECIMAL_DIGIT_BYTES, Encoding
from shardferry.errors import TableError
from shardferry.model.schema import Column


def convert_all(column: Column, encoding: Encoding, raw: Collection[bytes]) -> pa.Array:
    """Convert many values of one column. Most keys are integers, which need no Python work for each value."""
    if is_plain_integer(encoding):
        return _as_text(_numbers(column, encoding, b"".join(raw)))
    return pa.array([*map(converter(column, encoding), raw)], pa.large_binary())


def is_plain_integer(encoding: Encoding) -> bool:
    return encoding.type in images.INTEGERS and encoding.width != 3


def distinct_integers(column: Column, encoding: Encoding, raw: bytes) -> pa.Array:
    """Convert plain integers that follow one another in `raw`, in rising order and each once."""
    numbers = np.sort(_numbers(column, encoding, raw))
    return _as_text(numbers[np.r_[True, numbers[1:] != numbers[:-1]]])


def _numbers(column: Column, encoding: Encoding, raw: bytes) -> npt.NDArray[np.integer]:
    return np.frombuffer(raw, f"<{'i' if column.signed else 'u'}{encoding.width}")


def _as_text(numbers: npt.NDArray[np.integer]) -> pa.Array:
    return pa.array(numbers).cast(pa.large_string()).cast(pa.large_binary())


def converter(column: Column, encoding: Encoding) -> Callable[[bytes], bytes]:
    code, scale = encoding.type, encoding.scale
    if code in images.INTEGERS or code in (images.ENUM, images.SET):
        signed = column.signed
        return lambda raw: b"%d" % int.from_bytes(raw, "little", signed=signed)
    if code == images.BIT:
        return lambda raw: b"%d" % int.from_bytes(raw, "big")
    if code == images.YEAR:
        return lambda raw: b"%04d" % (raw[0] and raw[0] + 1900)
    if code in (images.FLOAT, images.DOUBLE):
        return lambda raw: repr(struct.unpack("<f" if len(raw) == 4 else "<d", raw)[0]).encode()
    if code == images.DECIMAL:
        return lambda raw: _decimal(raw, encoding.precision - scale, scale)
    if code in _TEMPORAL:
        return lambda raw: _TEMPORAL[code](raw, scale)
    if column.kind == "binary":
        # The binlog drops the zero bytes that pad a BINARY, and the server compares them.
        width = int(column.type.removeprefix("binary(").removesuffix(")"))
        return lambda raw: raw.ljust(width, b"\0")
    if column.kind == "uuid":
        return lambda raw: str(uuid.UUID(bytes=raw.ljust(16, b"\0"))).encode()
    if column.kind in ("inet4", "inet6"):
        family, size = (socket.AF_INET, 4) if column.kind == "inet4" else (socket.AF_INET6, 16)
        return lambda raw: socket.inet_ntop(family, raw.ljust(size, b"\0")).encode()
    if column.kind.endswith(("char", "binary", "text", "blob")):
        return lambda raw: raw
    raise TableError(
        f"key column {column.name} is a {column.type}, stored in a form that cannot be read from the binlog",
        remedy="Give the table a key of another type, or use `mode: snapshot`.",
    )


def _decimal(raw: bytes, whole: int, scale: int) -> bytes:
    """Groups of nine digits, big-endian, with a short group at each end. A negative number has every bit flipped."""
    negative = not raw[0] & 0x80
    data = bytes(byte ^ (0xFF if negative else 0) for byte in (raw[0] ^ 0x80, *raw[1:]))
    text, at = "", 0
    for digits in filter(None, [whole % 9, *[9] * (whole // 9 + scale // 9), scale % 9]):
        width = DECIMAL_DIGIT_BYTES[digits]
        text += f"{int.from_bytes(data[at : at + width], 'big'):0{digits}}"
        at += width
    sign, decimals = "-" if negative else "", f".{text[whole:]}" if scale else ""
    return f"{sign}{text[:whole].lstrip('0') or 0}{decimals}".encode()


def _fraction(value: int, scale: int) -> bytes:
    """Fractions are logged two digits to a byte."""
    return b"." + (b"%0*d" % (scale + scale % 2, value))[:scale] if scale else b""


def _date(raw: bytes, _: int) -> bytes:
    value = int.from_bytes(raw, "little")
    return b"%04d-%02d-%02d" % (value >> 9, value >> 5 & 15, value & 31)


def _clock(value: int) -> bytes:
    return b"%02d:%02d:%02d" % (value >> 12, value >> 6 & 63, value & 63)


def _datetime(raw: bytes, scale: int) -> bytes:
    value = int.from_bytes(raw[:5], "big") - (1 << 39)
    day = b"%04d-%02d-%02d " % (*divmod(value >> 22, 13), value >> 17 & 31)
    return day + _clock(value & 0x1FFFF) + _fraction(int.from_bytes(raw[5:], "big"), scale)


def _timestamp(raw: bytes, scale: int) -> bytes:
    seconds, fraction = int.from_bytes(raw[:4], "big"), int.from_bytes(raw[4:], "big")
    moment = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds)) if seconds or fraction else "0000-00-00 00:00:00"
    return moment.encode() + _fraction(fraction, scale)


def _time(raw: bytes, scale: int) -> bytes:
    """One offset binary number, fraction included, so that the sign must come off first."""
    value = int.from_bytes(raw, "big") - (1 << (8 * len(raw) - 1))
    clock, fraction = divmod(abs(value), 1 << (8 * (len(raw) - 3)))
    return (b"-" if value < 0 else b"") + _clock(clock) + _fraction(fraction, scale)


_TEMPORAL = {images.DATE: _date, images.DATETIME: _datetime, images.TIMESTAMP: _timestamp, images.TIME: _time}
