"""Tell a restored server from a restarted one.

A server that is put back to a copy of its files keeps its system id and its timeline, and gives the same LSNs and
transaction ids to other changes. So whenever rows are saved, a logical message with a random token is committed, and
saved with them as their stamp. A server has all that those rows saw if, and only if, its WAL holds the message.

The stamp is written after the table's position is taken, and the slot never passes a position that it can serve.
So the message can be read back for as long as the table can go on at all.
"""

import uuid
from contextlib import closing
from dataclasses import dataclass
from typing import Self

from shardferry.connectors.postgres.connection import NO_SUCH_OBJECT, Connection, quote
from shardferry.connectors.postgres.feed import copy_slot
from shardferry.connectors.postgres.position import Position, parse_lsn, show_lsn
from shardferry.connectors.postgres.slot import Slot
from shardferry.connectors.postgres.wal import Wal
from shardferry.errors import ServerError

_STAMPED = " stamp "
_STARTED = "extract(epoch FROM pg_postmaster_start_time())::text"
_FIND = """
SELECT count(*) FROM pg_logical_slot_peek_binary_changes(
    %s, %s, NULL, 'proto_version', '1', 'publication_names', %s, 'messages', 'true'
) WHERE position(%s IN data) > 0
"""


@dataclass(frozen=True)
class Stamp:
    """A logical message in the WAL, which identifies the server's history."""

    # The message's transaction commits at or after this LSN.
    lsn: int
    token: str
    # When the server that wrote it was started. Its files cannot have been replaced while it ran.
    server_start: str


@dataclass(frozen=True)
class HighWatermark:
    """A high watermark as it is saved. Those of the first release have no stamp."""

    end: Position
    stamp: Stamp | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        end, _, stamp = text.partition(_STAMPED)
        match stamp.split(" "):
            case [lsn, token, server_start]:
                return cls(Position.parse(end), Stamp(parse_lsn(lsn), token, server_start))
            case _:
                return cls(Position.parse(end))

    def __str__(self) -> str:
        if self.stamp is None:
            return str(self.end)
        return f"{self.end}{_STAMPED}{show_lsn(self.stamp.lsn)} {self.stamp.token} {self.stamp.server_start}"


def write_stamp(connection: Connection, wal: Wal) -> HighWatermark:
    """Call it outside a snapshot, on the connection that read the rows: a new one might reach a restored server."""
    wal.require_primary()
    token = uuid.uuid4().hex
    [(lsn, started)] = connection.query(
        f"SELECT pg_logical_emit_message(true, 'shardferry', %s)::text, {_STARTED}", token
    )
    end = connection.value("SELECT pg_current_wal_flush_lsn()::text")
    return HighWatermark(wal.at(parse_lsn(end)), Stamp(parse_lsn(lsn), token, started))


def has_restarted(connection: Connection, stamp: Stamp) -> bool:
    return bool(connection.value(f"SELECT {_STARTED}") != stamp.server_start)


def lacks_stamp(connection: Connection, slot: Slot, publication: str, stamp: Stamp, end: int) -> bool:
    """Whether the WAL lacks the stamp. False if that part is unreadable, which the catch-up then reports."""
    state = slot.state()
    if state is None or state.floor is None or state.floor > stamp.lsn:
        return False
    copy = f"{slot.name}_{uuid.uuid4().hex[:8]}"
    try:
        with closing(Connection(connection.endpoint)) as reader:
            if copy_slot(reader, slot.name, copy) > stamp.lsn:
                return False
            reader.query("SELECT pg_replication_slot_advance(%s, %s)", copy, show_lsn(stamp.lsn))
            is_missing = not reader.value(_FIND, copy, show_lsn(end), quote(publication), stamp.token.encode())
            reader.query("SELECT pg_drop_replication_slot(%s)", copy)
    except ServerError as error:
        if error.code == NO_SUCH_OBJECT:
            return False  # The publication did not exist at that place in the WAL.
        raise
    return is_missing
