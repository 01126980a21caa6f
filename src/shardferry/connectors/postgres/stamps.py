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
from shardferry.connectors.postgres.slot import Slot, copy_slot
from shardferry.connectors.postgres.wal import Position, Wal, parse_lsn, show_lsn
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
    """A logical message in the WAL, which identifies the server's history. As text, it is a saved high watermark."""

    # The end of the WAL, just after the message was written.
    end: Position
    # The message's transaction commits at or after this LSN.
    lsn: int
    token: str
    # When the server that wrote it was started. Its files cannot have been replaced while it ran.
    server_start: str

    @classmethod
    def parse(cls, high_watermark: str) -> Self | None:
        """The high watermarks of the first release have no stamp."""
        end, _, stamp = high_watermark.partition(_STAMPED)
        match stamp.split(" "):
            case [lsn, token, server_start]:
                return cls(Position.parse(end), parse_lsn(lsn), token, server_start)
        return None

    def __str__(self) -> str:
        return f"{self.end}{_STAMPED}{show_lsn(self.lsn)} {self.token} {self.server_start}"


def write_stamp(connection: Connection, wal: Wal) -> Stamp:
    """Call it outside a snapshot, on the connection that read the rows: a new one might reach a restored server."""
    wal.require_primary()
    token = uuid.uuid4().hex
    [(lsn, started)] = connection.query(
        f"SELECT pg_logical_emit_message(true, 'shardferry', %s)::text, {_STARTED}", token
    )
    end = connection.value("SELECT pg_current_wal_flush_lsn()::text")
    return Stamp(wal.at(parse_lsn(end)), parse_lsn(lsn), token, started)


def has_restarted(connection: Connection, stamp: Stamp) -> bool:
    return bool(connection.value(f"SELECT {_STARTED}") != stamp.server_start)


def lacks_stamp(connection: Connection, slot: Slot, publication: str, stamp: Stamp) -> bool:
    """Whether the WAL lacks the stamp. False if that part is unreadable, which the catch-up then reports."""
    if (floor := slot.floor()) is None or floor > stamp.lsn:
        return False
    try:
        with closing(Connection(connection.endpoint)) as reader:
            copy, floor = copy_slot(reader, slot.name)
            if floor > stamp.lsn:
                return False
            reader.query("SELECT pg_replication_slot_advance(%s, %s)", copy, show_lsn(stamp.lsn))
            found = reader.value(_FIND, copy, show_lsn(stamp.end.lsn), quote(publication), stamp.token.encode())
            reader.query("SELECT pg_drop_replication_slot(%s)", copy)
    except ServerError as error:
        if error.code == NO_SUCH_OBJECT:
            return False  # The publication did not exist at that place in the WAL.
        raise
    return not found
