"""The parts of the MySQL protocol that must be faster than PyMySQL. Its private API is used here and nowhere else."""

import socket
import ssl
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pymysql
from pymysql.constants import COMMAND, CR
from pymysql.protocol import OKPacketWrapper

from shardferry.errors import ServerError

_FULL_PACKET = 0xFFFFFF
_READ_BYTES = 1 << 20
# Large enough to spread numpy's cost per call, small enough to stay near the CPU's cache.
_BLOCK_BYTES = 4 << 20
# The server's own limit on a row or an event is 1 GB.
_MAX_PACKET_BYTES = (1 << 30) + _FULL_PACKET
_NULL = 251
_UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_UNVERIFIED.check_hostname = False
_UNVERIFIED.verify_mode = ssl.CERT_NONE
_header = struct.Struct("<I").unpack_from

# As the last of a result's names, it takes all the remaining values of a row, each still behind its length.
REST = "\0rest"

Block = tuple[bytearray, list[int]]


class Driver(pymysql.Connection):
    def _create_ssl_ctx(self, sslp: Any) -> ssl.SSLContext:
        # For TLS that verifies nothing, PyMySQL would still load the system's authorities: 20 ms a connection.
        return sslp if isinstance(sslp, ssl.SSLContext) else _UNVERIFIED


def packet_blocks(file: Any) -> Iterator[Block]:
    """Read packets up to the closing EOF packet, many at a time.

    Each block is a buffer and n + 1 bounds: packet i's payload is `buffer[bounds[i] + 4 : bounds[i + 1]]`.
    A packet of 16 MB or more arrives joined, in a block of its own. An error packet raises, after the
    packets before it have been yielded.
    """
    buffer, bounds = bytearray(), [0]
    while True:
        buffer += _read(file)
        at, is_long = _walk(buffer, bounds)
        # The server sends nothing after an EOF or an error, so only the last packet can be one.
        payload = buffer[bounds[-2] + 4 : min(at, bounds[-2] + 1024)] if len(bounds) > 1 else b""
        failed = payload[:1] == b"\xff"
        if failed or (payload[:1] == b"\xfe" and len(payload) < 9):
            if len(bounds) > 2:
                yield buffer, bounds[:-1]
            if failed:
                pymysql.err.raise_mysql_exception(bytes(payload).ljust(4))
            return
        if at >= _BLOCK_BYTES or is_long:
            rest = buffer[at:]
            if at:
                yield buffer, bounds
            if is_long:
                joined, rest = _join_long_packet(file, rest), bytearray()
                yield joined, [0, len(joined)]
            buffer, bounds = rest, [0]


def _walk(buffer: bytearray, bounds: list[int]) -> tuple[int, bool]:
    """Add the ends of the whole packets. Returns the last, and whether a packet of 16 MB or more starts there."""
    at, last, header, append = bounds[-1], len(buffer) - 4, _header, bounds.append
    # The only Python that runs for each row. A read is too short to hold all of a long packet's first part.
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
    """`start` is less than the packet's first part, and no read here passes the packet's end."""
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
    edges = np.array(bounds, np.int64)
    at, ends, count = edges[:-1] + 4, edges[1:], len(bounds) - 1
    even = np.arange(0, 2 * count, 2)
    columns = []
    for name in names:
        if (at >= ends).any():
            raise ServerError("the server sent a row with too few values")
        starts, lengths = (at, ends - at) if name == REST else (at + 1, data[at].astype(np.int64))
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
        columns.append(spread.take(pa.array(even, mask=nulls)))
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


def select(connection: Any, sql: bytes, names: Sequence[str]) -> Iterator[pa.Table]:
    connection._execute_command(COMMAND.COM_QUERY, sql)
    for _ in range(connection._read_packet().read_length_encoded_integer() + 1):
        connection._read_packet()
    for block in packet_blocks(connection._rfile):
        yield decode_rows(block, names)


def load(connection: Any, sql: bytes, data: memoryview) -> tuple[int, int]:
    """Run a LOAD DATA LOCAL statement and serve it `data`, whatever file it asks for. Returns rows and warnings."""
    connection._execute_command(COMMAND.COM_QUERY, sql)
    packet = connection._read_packet()
    if packet.is_load_local_packet():
        for start in range(0, len(data), _READ_BYTES):
            connection.write_packet(bytes(data[start : start + _READ_BYTES]))
        connection.write_packet(b"")
        packet = connection._read_packet()
    done: Any = OKPacketWrapper(packet)
    return done.affected_rows, done.warning_count


def command(connection: Any, code: int, payload: bytes) -> Iterator[Block]:
    """Send a command that the server answers with a run of packets, as it does a binlog dump."""
    connection._execute_command(code, payload)
    return packet_blocks(connection._rfile)


def set_timeout(connection: Any, seconds: float) -> None:
    connection._read_timeout = connection._write_timeout = seconds


def abandon(connection: Any) -> None:
    """Close the socket without a goodbye, which a server in mid-answer would not read."""
    connection._force_close()


def shut_down(connection: Any) -> None:
    # An error here means that the socket is already closed, which is the aim.
    with suppress(OSError):
        if (sock := connection._sock) is not None:
            socket.socket.shutdown(sock, socket.SHUT_RDWR)
