"""The format of binlog events, other than their rows."""

import struct
import uuid
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import zstandard

from shardferry.connectors.mysql.binlog.gtids import Gtid
from shardferry.connectors.mysql.lexer import Syntax
from shardferry.errors import ServerError

HEADER_BYTES = 19
QUERY, ROTATE, FORMAT, XID, LOAD_QUERY, TABLE_MAP, INCIDENT = 2, 4, 15, 16, 18, 19, 26
GTID, ANONYMOUS_GTID, XA_PREPARE, PARTIAL_UPDATE, PAYLOAD, TAGGED_GTID = 33, 34, 38, 39, 40, 42
HEARTBEAT, MARIADB_GTID, MARIADB_GTID_LIST, MARIADB_COMPRESSED_QUERY = 27, 162, 163, 165
NUMBERED_GTID_EVENTS = frozenset({GTID, TAGGED_GTID, MARIADB_GTID})
# Event type to (what it does, whether its header has a part of variable length, whether it is compressed).
ROW_EVENTS = {
    first + offset: (action, has_extra, compressed)
    for first, has_extra, compressed in ((23, False, False), (30, True, False), (166, False, True), (169, True, True))
    for offset, action in enumerate(("insert", "update", "delete"))
} | {PARTIAL_UPDATE: ("update", True, False)}
# These change no row, or only prepare a statement that follows.
HARMLESS = frozenset({3, 5, 9, 11, 13, 14, 17, 28, 29, 35, 36, 37, 41, 160, 161, 164, HEARTBEAT, MARIADB_GTID_LIST})
IGNORABLE_FLAG = 0x80
_ANSI_QUOTES = 1 << 2
_NO_BACKSLASH_ESCAPES = 1 << 20
_MAX_EVENT_BYTES = 1 << 30
# The CRC-32 of an undamaged event: that of any bytes which end in their own CRC-32.
SOUND = 0x2144DF1C
# In a GTID event, this bit of the commit time says that another server's, the original one, follows.
_HAS_ORIGINAL_TIME = 1 << 55
_gtid_fields = struct.Struct("<16sQ").unpack_from


class GtidEvent(NamedTuple):
    """The event that begins a transaction, at `at` in `data`, and the binlog file that holds it."""

    data: bytes
    at: int
    file: str


def packed_integer(data: bytes, at: int) -> tuple[int, int]:
    """A length-encoded integer, and where it ends."""
    width = {252: 2, 253: 3, 254: 8}.get(data[at])
    if width is None:
        return data[at], at + 1
    return int.from_bytes(data[at + 1 : at + 1 + width], "little"), at + 1 + width


@lru_cache(maxsize=256)
def origin_name(raw: bytes) -> str:
    return str(uuid.UUID(bytes=raw))


def gtid_of(data: bytes, at: int) -> Gtid:
    """The GTID of the event at `at`, which is one of NUMBERED_GTID_EVENTS."""
    kind, body = data[at + 4], at + HEADER_BYTES
    if kind == GTID:
        origin, number = _gtid_fields(data, body + 1)
        return origin_name(origin), number, 0
    if kind == MARIADB_GTID:
        number, domain = struct.unpack_from("<QI", data, body)
        return str(domain), number, struct.unpack_from("<I", data, at + 5)[0]
    return _tagged_gtid(data, body)[0]


def commit_time(data: bytes, at: int) -> int:
    """When the transaction that this GTID event begins was committed on the server where it began."""
    kind, body = data[at + 4], at + HEADER_BYTES
    if kind == MARIADB_GTID:
        return int.from_bytes(data[at : at + 4], "little")
    if kind == TAGGED_GTID:
        return _tagged_gtid(data, body)[1]
    here = int.from_bytes(data[body + 42 : body + 49], "little")
    return int.from_bytes(data[body + 49 : body + 56], "little") if here & _HAS_ORIGINAL_TIME else here


def rotated_to(event: bytes) -> str:
    """The file that a rotation names. Whether a checksum follows the name depends on the file before."""
    return event[HEADER_BYTES + 8 : -4 if zlib.crc32(event) == SOUND else None].decode()


def mapped_table(body: bytes) -> tuple[str, str, int]:
    """The database and table that a table map names, and where the names end."""
    name_at = 10 + body[8]
    end = name_at + 1 + body[name_at]
    return body[9 : name_at - 1].decode(errors="replace"), body[name_at + 1 : end].decode(errors="replace"), end + 1


def _tagged_gtid(data: bytes, at: int) -> tuple[Gtid, int]:
    """The GTID and its commit time.

    The event is a version, a size and a last field id, then each field behind its id, all as varints.
    """

    def varints(count: int) -> list[int]:
        nonlocal at
        values = []
        for _ in range(count):
            # The low one-bits of the first byte count the bytes that follow.
            width = (~data[at] & (data[at] + 1)).bit_length()
            values.append(int.from_bytes(data[at : at + width], "little") >> min(width, 8))
            at += width
        return values

    varints(3 + 2 + 1)
    origin = origin_name(bytes(varints(16)))
    _, zigzag, _, length = varints(4)
    tag, at = data[at : at + length].decode(), at + length
    # Field 6 is the commit time here. Field 7, the original one, is left out where it is the same.
    *_, here, following, value = varints(8)
    return (f"{origin}:{tag}", zigzag >> 1, 0), value if following == 7 else here


def query(data: bytes, body: int, end: int, kind: int, *, is_mariadb: bool) -> tuple[str, bytes, int, Syntax]:
    """A statement's default database, its text, its client's collation, and the syntax that its session used."""
    database_length, status_length = struct.unpack_from("<BxxH", data, body + 8)
    at = body + (26 if kind == LOAD_QUERY else 13)
    database = at + status_length
    mode = collation = 0
    # The server writes these first, in this order: flags, SQL mode, catalog, auto-increment, character sets.
    while at < database and data[at] in (0, 1, 6, 3, 4):
        if data[at] == 1:
            mode = int.from_bytes(data[at + 1 : at + 9], "little")
        elif data[at] == 4:
            collation = int.from_bytes(data[at + 1 : at + 3], "little")
        at += data[at + 1] + 2 if data[at] == 6 else {0: 5, 1: 9, 3: 5, 4: 7}[data[at]]
    text = data[database + database_length + 1 : end]
    if kind == MARIADB_COMPRESSED_QUERY:
        text = inflate(text)
    name = data[database : database + database_length].decode(errors="replace")
    return name, text, collation, Syntax(not mode & _NO_BACKSLASH_ESCAPES, bool(mode & _ANSI_QUOTES), is_mariadb)


def inflate(data: bytes) -> bytes:
    """MariaDB's compression: a byte that gives the width of the length, the length, and a zlib stream."""
    return zlib.decompressobj().decompress(data[1 + (data[0] & 7) :], _MAX_EVENT_BYTES)


def payload_events(data: bytes, at: int, end: int) -> Iterator[bytes]:
    """The events of a compressed transaction, one at a time, so that a large one needs little memory."""
    while True:
        field, at = packed_integer(data, at)
        if field == 0:
            break
        length, at = packed_integer(data, at)
        at += length
    with zstandard.ZstdDecompressor().stream_reader(memoryview(data)[at:end], read_across_frames=True) as reader:
        while header := reader.read(HEADER_BYTES):
            [size] = struct.unpack_from("<I", header, 9)
            event = header + reader.read(size - HEADER_BYTES) if HEADER_BYTES <= size <= _MAX_EVENT_BYTES else b""
            if not event or len(event) != size:
                raise ServerError("a compressed transaction in the binlog is damaged")
            yield event
