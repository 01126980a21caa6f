"""Read MySQL's packets many at a time: find where each one starts, and decode a result's rows column by column."""

import struct
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pymysql
from pymysql.constants import CR

from shardferry.connectors.mysql.wire import raise_error_packet
from shardferry.errors import ServerError

_FULL_PACKET = 0xFFFFFF
_READ_BYTES = 1 << 20
# Large enough to spread numpy's cost per call, small enough to stay near the CPU's cache.
_BLOCK_BYTES = 4 << 20
# The server's own limit on a row or an event is 1 GB.
_MAX_PACKET_BYTES = (1 << 30) + _FULL_PACKET
# A server's own messages stop at 512 bytes. A proxy's may be longer.
_MAX_ERROR_BYTES = 64 << 10
# `_leap` searches every byte. With fewer bytes or longer packets than these, `_walk` alone costs less.
_LEAP_BYTES, _SHORT_PACKET = 64 << 10, 512
_NULL = 251
# A last column of this name gets all the remaining values of each row undecoded, with their length prefixes.
REST = "\0rest"
_header = struct.Struct("<I").unpack_from

Block: TypeAlias = tuple[bytearray, "array[int]"]


def packet_blocks(file: Any) -> Iterator[Block]:
    """Read packets up to the closing EOF packet.

    Each block is a buffer and n + 1 bounds: packet i's payload is `buffer[bounds[i] + 4 : bounds[i + 1]]`.
    A packet of 16 MB or more arrives joined, in a block of its own. An error packet raises, after the
    packets before it have been yielded.
    """
    buffer, bounds = bytearray(), array("q", [0])
    while True:
        buffer += _read(file)
        if len(buffer) < _BLOCK_BYTES and not _may_be_over(buffer):
            continue
        _leap(buffer, bounds)
        at, is_long = _walk(buffer, bounds)
        # Only the last packet can end the run, unless the server has since said why it is hanging up.
        if _is_eof(_payload(buffer, bounds[-3:-1])):
            bounds.pop()
        payload = _payload(buffer, bounds[-2:])
        failed = payload[:1] == b"\xff"
        if failed or _is_eof(payload):
            if len(bounds) > 2:
                yield buffer, bounds[:-1]
            if failed:
                raise_error_packet(payload)
            return
        if at >= _BLOCK_BYTES or is_long:
            rest = buffer[at:]
            if at:
                yield buffer, bounds
            if is_long:
                joined, rest = _join_long_packet(file, rest), bytearray()
                yield joined, array("q", [0, len(joined)])
            buffer, bounds = rest, array("q", [0])


def _payload(buffer: bytearray, bounds: "array[int]") -> bytes:
    """The start of the packet between two bounds, if there are two."""
    return bytes(buffer[bounds[0] + 4 : min(bounds[1], bounds[0] + 1024)]) if len(bounds) == 2 else b""


def _is_eof(payload: bytes) -> bool:
    return payload[:1] == b"\xfe" and len(payload) < 9


def _may_be_over(buffer: bytearray) -> bool:
    """False only if the buffer cannot end with an EOF or an error, so that it is safe to wait for more."""
    at = end = len(buffer)
    if b"\xfe" in buffer[-8:]:
        return True
    # Text has no 0xFF, so in most results it appears only as a packet's number.
    for _ in range(8):
        if (at := buffer.rfind(0xFF, max(4, end - _MAX_ERROR_BYTES), at)) < 0:
            return False
        if _header(buffer, at - 4)[0] & _FULL_PACKET == end - at:
            break
    return True


def _leap(buffer: bytearray, bounds: "array[int]") -> None:
    """Add the ends of many short packets at once. It stops where a guess fails, and `_walk` goes on from there.

    A header is guessed wherever a length under 65,536 leads to the next packet number. Values can look like that
    too, so only those guesses count that follow one another without a gap from the last known bound.
    """
    first = bounds[-1]
    if len(buffer) - first < _LEAP_BYTES or _header(buffer, first)[0] & _FULL_PACKET > _SHORT_PACKET:
        return
    data = np.frombuffer(buffer, np.uint8)[first:]
    is_zero = data[2:-1] == 0
    if np.count_nonzero(is_zero) > len(data) // 8:
        return
    starts = np.flatnonzero(is_zero)
    ends = starts + 4 + (data.take(starts) + (data[1:].take(starts).astype(np.int64) << 8))
    fits = (ends < len(is_zero)) & (data[3:].take(ends, mode="clip") == data[3:].take(starts) + np.uint8(1))
    fitting = np.flatnonzero(fits & is_zero.take(ends, mode="clip"))
    starts, ends = starts.take(fitting), ends.take(fitting)
    if len(starts) < 2 or starts[0]:
        return
    touches = ends[:-1] == starts[1:]
    has_neighbour = np.append(touches, False) | np.append(True, touches)
    starts, ends = starts[has_neighbour], ends[has_neighbour]
    gaps = np.flatnonzero(ends[:-1] != starts[1:])
    bounds.frombytes((ends[: gaps[0] + 1 if gaps.size else None] + first).astype(np.int64).tobytes())


def _walk(buffer: bytearray, bounds: "array[int]") -> tuple[int, bool]:
    """Add the ends of the whole packets. Returns the last, and whether a packet of 16 MB or more starts there."""
    at, last, header, append = bounds[-1], len(buffer) - 4, _header, bounds.append
    # A block and a read together are too short to hold all of a long packet's first part.
    while at <= last:
        at += (header(buffer, at)[0] & 0xFFFFFF) + 4
        append(at)
    is_long = at > len(buffer) and bounds.pop() - bounds[-1] - 4 == _FULL_PACKET
    return bounds[-1], is_long


def _read(file: Any, exactly: int | None = None) -> bytes:
    data: bytes = file.read1(_READ_BYTES) if exactly is None else file.read(exactly)
    if len(data) < (exactly or 1):
        raise pymysql.OperationalError(CR.CR_SERVER_LOST, "Lost connection to the server in mid-result")
    return data


def _join_long_packet(file: Any, start: bytearray) -> bytearray:
    """Read the rest of a packet that comes in 16 MB parts, and no further. `start` is less than its first part."""
    joined, length = start, _FULL_PACKET
    joined += _read(file, _FULL_PACKET + 4 - len(start))
    while length == _FULL_PACKET:
        if len(joined) > _MAX_PACKET_BYTES:
            raise ServerError("the server sent a packet of over 1 GB")
        length = _header(_read(file, 4))[0] & _FULL_PACKET
        if length:
            joined += _read(file, length)
    return joined


def decode_rows(block: Block, names: Sequence[str]) -> pa.Table:
    """Turn a block of text-protocol rows into one binary column per name, with no Python work per value."""
    buffer, bounds = block
    data, shared = np.frombuffer(buffer, np.uint8), pa.py_buffer(buffer)
    edges = np.frombuffer(bounds, np.int64)
    at, ends, count = edges[:-1] + 4, edges[1:], len(bounds) - 1
    even = np.arange(0, 2 * count, 2)
    columns = []
    for name in names:
        if (at >= ends).any():
            raise ServerError("the server sent a row with too few values")
        starts, lengths = (at, ends - at) if name == REST else (at + 1, data.take(at).astype(np.int64))
        nulls = None
        if name != REST and lengths.max() >= _NULL:
            nulls = lengths == _NULL
            _read_long_lengths(data, starts, lengths)
            lengths[nulls] = 0
        if ((lengths < 0) | (lengths > ends - starts)).any():
            raise ServerError("the server sent a value that is longer than its row")
        at = starts + lengths
        # Seen through these offsets, the buffer is an array of value, gap, value, gap...
        offsets = np.empty(2 * count, np.int64)
        offsets[0::2], offsets[1::2] = starts, at
        spread = pa.Array.from_buffers(pa.large_binary(), 2 * count - 1, [None, pa.py_buffer(offsets), shared])
        columns.append(pc.take(spread, pa.array(even, mask=nulls), boundscheck=False))
    if (at != ends).any():
        raise ServerError("the server sent a row with too many values")
    return pa.table(columns, names=list(names))


def _read_long_lengths(data: Any, starts: Any, lengths: Any) -> None:
    """Where the first byte says that the length follows in 2, 3 or 8 bytes, put it in place."""
    for rows, width in [(np.flatnonzero(lengths == first), width) for first, width in ((252, 2), (253, 3), (254, 8))]:
        if rows.size:
            parts = (data.take(starts[rows] + i, mode="clip").astype(np.int64) << (8 * i) for i in range(width))
            lengths[rows] = sum(parts)
            starts[rows] += width
