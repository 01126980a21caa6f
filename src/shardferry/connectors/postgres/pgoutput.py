"""Version 1 of pgoutput's messages, read only as far as keys."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

BEGIN, COMMIT, RELATION, INSERT, UPDATE, DELETE = b"BCRIUD"
# Origin, Type and Truncate messages. A TRUNCATE is found in the catalog, which shows it even if it is not published.
IGNORED = b"OYT"
_TEXT, _NEW = b"tN"
_LENGTH = struct.Struct(">I").unpack_from
_COUNT = struct.Struct(">H").unpack_from

Key = tuple[bytes | None, ...]


@dataclass(frozen=True, eq=False)
class Relation:
    """A table's columns as they were when the rows that follow were written."""

    oid: int
    columns: tuple[str, ...]
    identity: frozenset[str]


class Change(NamedTuple):
    """One message about a table: a changed row, or a new Relation."""

    # Where its transaction's commit record starts.
    lsn: int
    xid: int
    relation: Relation
    message: bytes


def read_begin(message: bytes) -> tuple[int, int]:
    """The LSN of the commit, and the transaction's id."""
    lsn, _, xid = struct.unpack_from(">QQI", message, 1)
    return lsn, xid


def read_commit(message: bytes) -> int:
    """Where the commit record ends."""
    return int.from_bytes(message[10:18])


def read_oid(message: bytes) -> int:
    return int.from_bytes(message[1:5])


def read_relation(message: bytes) -> Relation:
    # Past the schema, the name and the kind of replica identity.
    at = message.index(0, message.index(0, 5) + 1) + 2
    (count,), at = _COUNT(message, at), at + 2
    columns = {}
    for _ in range(count):
        end = message.index(0, at + 1)
        columns[message[at + 1 : end].decode()] = message[at] & 1
        at = end + 9
    return Relation(read_oid(message), tuple(columns), frozenset(name for name in columns if columns[name]))


def read_keys(message: bytes, places: Sequence[int]) -> list[Key]:
    """The row's old key if that was logged, and its new one. A value that the message lacks is None."""
    if message[5] == _NEW:
        values, _ = _read_row(message, 6, max(places) + 1)
        return [tuple([values[place] for place in places])]
    values, end = _read_row(message, 6, None)
    old = tuple([values[place] for place in places])
    if message[0] == DELETE:
        return [old]
    values, _ = _read_row(message, end + 1, max(places) + 1)
    # An unchanged TOAST value is left out of the new row.
    return [old, tuple([was if values[place] is None else values[place] for place, was in zip(places, old)])]


def _read_row(message: bytes, at: int, limit: int | None) -> tuple[list[bytes | None], int]:
    count = limit or _COUNT(message, at)[0]
    at += 2
    values: list[bytes | None] = []
    for _ in range(count):
        if message[at] == _TEXT:
            start = at + 5
            at = start + _LENGTH(message, at + 1)[0]
            values.append(message[start:at])
        else:
            at += 1
            values.append(None)
    return values, at
