"""Walk a binlog transaction by transaction, and keep account of which ones have been read whole."""

import struct
import time
import zlib
from contextlib import closing
from itertools import pairwise
from typing import Any, NamedTuple

import zstandard

from shardferry.connectors.mysql.binlog import events
from shardferry.connectors.mysql.binlog.charsets import charset_of, decode, read_statement
from shardferry.connectors.mysql.binlog.events import HEADER_BYTES, QUERY, ROW_EVENTS, SOUND, TABLE_MAP, XID
from shardferry.connectors.mysql.binlog.gtids import DomainSet, Gtid, GtidSet
from shardferry.connectors.mysql.binlog.log import Binlog
from shardferry.connectors.mysql.binlog.position import Place
from shardferry.connectors.mysql.binlog.statements import Statement
from shardferry.connectors.mysql.lexer import Syntax
from shardferry.connectors.mysql.packets import Block
from shardferry.errors import ServerError, TransientError

_STALL_SECONDS = 30
_STANDALONE = 1  # In MariaDB's GTID event: one statement follows, and no COMMIT.
# The server makes these up or edits them as it sends them, and where files meet, the checksum setting can change.
_RESTAMPED = (events.FORMAT, events.ROTATE, events.HEARTBEAT)
_GTID_EVENTS = events.NUMBERED_GTID_EVENTS | {events.ANONYMOUS_GTID}
_QUERY_EVENTS = (QUERY, events.LOAD_QUERY, events.MARIADB_COMPRESSED_QUERY)
_DAMAGE = (IndexError, ValueError, OverflowError, struct.error, zlib.error, zstandard.ZstdError)
_size_and_end = struct.Struct("<II").unpack_from


class Listener:
    """The receiver of each event that matters, with the transaction that holds it. By default it ignores them."""

    def table_map(self, body: bytes) -> None: ...

    def rows(self, gtid: Gtid, kind: int, data: bytes, body: int, end: int) -> None: ...

    def statement(self, gtid: Gtid, statement: Statement) -> None: ...

    def xa_commit(self, gtid: Gtid, prepare: Gtid | None) -> None: ...

    def unreadable(self, gtid: Gtid, what: str) -> None: ...

    def is_full(self) -> bool:
        return False


class _Prepared(NamedTuple):
    """An XA transaction that has been prepared, and where it starts in the binlog."""

    gtid: Gtid
    place: Place
    # For MariaDB, whose sets have no gaps: what had been read before it.
    before: Any


class Reader:
    """A walk through the binlog, which passes events to a Listener and notes the transactions that it has read."""

    def __init__(self, binlog: Binlog, start: Any, listener: Listener) -> None:
        """`start` is a Place, or the set of GTIDs to leave out."""
        self._binlog, self._start, self._listener = binlog, start, listener
        self._mariadb = binlog.is_mariadb
        self._read: Any = DomainSet() if self._mariadb else GtidSet()
        self._visible = None if self._mariadb else binlog.executed()
        # Transactions that were not yet visible when we began, and where each starts.
        self._late: list[tuple[Gtid, Place]] = []
        self._prepared: dict[str, _Prepared] = {}
        self._late_outcomes: list[tuple[Gtid, _Prepared]] = []
        self._file = Place(0, 0, "")
        # The end of the last whole transaction, or of the events after it.
        self._offset = self._checksum = 0
        self._gtid: Gtid = ("", 0, 0)
        # Whether we are in a transaction, and whether it has had a BEGIN, so that only a COMMIT ends it.
        self._inside = self._began = False
        self._xid = ""
        self._last_gtid_event: tuple[bytes, int, str] | None = None

    @property
    def last_gtid_event(self) -> events.GtidEvent | None:
        return self._last_gtid_event and events.GtidEvent(*self._last_gtid_event)

    @property
    def place(self) -> Place:
        return self._file._replace(offset=self._offset)

    def read_to(self, end: Place, *, may_stop_early: bool) -> bool:
        """Returns False if it stopped because the listener was full."""
        deadline = time.monotonic() + _STALL_SECONDS
        if isinstance(self._start, Place) and not self._file.file:
            self._file, self._offset = self._start, self._start.offset
        while (before := self.place) < end:
            self._inside = False
            # Before the format event, only a rotation is sent, and it has the checksum that we asked for.
            self._checksum = 0
            with closing(self._binlog.dump(self.place if self._offset > 4 else self._start)) as blocks:
                for block in blocks:
                    if not self.feed(block, end, may_stop_early=may_stop_early):
                        return self.place >= end
            # The server shows the end of its log a moment before it will send that far.
            if self.place > before:
                deadline = time.monotonic() + _STALL_SECONDS
            elif time.monotonic() > deadline:
                raise TransientError(f"the source did not send its binlog up to {end.file}:{end.offset}")
            else:
                time.sleep(0.02)
        return True

    def applied(self, visible: Any) -> tuple[Any, Place]:
        """What can be saved as applied by a read that sees `visible`, and the place before which that is all.

        An XA transaction logs its rows at PREPARE. Leaving that out until its outcome is visible has the
        server send the rows again, so their keys outlive a restart without being stored.
        """
        if self._mariadb:
            first = min(self._prepared.values(), key=lambda prepared: prepared.place, default=None)
            return (self._read, self.place) if first is None else (first.before, first.place)
        held = [*self._prepared.values(), *(p for outcome, p in self._late_outcomes if outcome not in visible)]
        places = [self.place, *(p.place for p in held), *(place for gtid, place in self._late if gtid not in visible)]
        return (self._read & visible).without(p.gtid for p in held), min(places)

    def feed(self, block: Block, end: Place, *, may_stop_early: bool) -> bool:
        """Read one block of events. Returns False on reaching `end`, or on stopping early."""
        data, bounds = bytes(block[0]), block[1]
        try:
            for packet, stop in pairwise(bounds):
                at = packet + 5
                kind = data[at + 4]
                # By default the server sends its files unchecked, and a damaged key would be a change missed.
                if self._checksum and zlib.crc32(data[at:stop]) != SOUND and kind not in _RESTAMPED:
                    raise ValueError("an event fails its checksum")
                if kind in _GTID_EVENTS:
                    size, next_offset = _size_and_end(data, at + 9)
                    self._offset = next_offset - size
                    if self._is_at(end) or (may_stop_early and self._may_stop()):
                        return False
                    self._begin(kind, data, at)
                    continue
                self._event(kind, data, at, stop - self._checksum)
                if not self._inside and kind != events.ROTATE:
                    # A heartbeat gives the end of what was skipped. Other events that the server makes up give 0.
                    self._offset = max(self._offset, _size_and_end(data, at + 9)[1])
        except _DAMAGE as error:
            raise ServerError(
                f"the binlog cannot be read after {self._file.file}:{self._offset} ({error})",
                remedy="Check the file with mysqlbinlog. If it is damaged, run `shardferry tables resnapshot`.",
            ) from error
        return not self._is_at(end)

    def _is_at(self, end: Place) -> bool:
        return (self._file.number, self._offset) >= end[:2]

    def _may_stop(self) -> bool:
        # MariaDB's position cannot pass a prepared transaction, so the next batch would be this one again.
        return self._listener.is_full() and not (self._mariadb and self._prepared)

    def _begin(self, kind: int, data: bytes, at: int) -> None:
        if kind == events.ANONYMOUS_GTID:
            raise ServerError(
                "the binlog holds a transaction without a GTID",
                remedy="Keep gtid_mode=ON on the source, and run `shardferry tables resnapshot`.",
            )
        self._gtid, self._last_gtid_event = events.gtid_of(data, at), (data, at, self._file.file)
        self._inside, self._began = True, kind == events.MARIADB_GTID and not data[at + HEADER_BYTES + 12] & _STANDALONE

    def _end(self) -> None:
        self._inside = False
        self._read.add(self._gtid)
        if self._visible is not None and self._gtid not in self._visible:
            self._late.append((self._gtid, self.place))

    def _event(self, kind: int, data: bytes, at: int, end: int) -> None:
        body = at + HEADER_BYTES
        if kind in ROW_EVENTS:
            self._listener.rows(self._gtid, kind, data, body, end)
        elif kind == TABLE_MAP:
            self._listener.table_map(data[body:end])
        elif kind == XID:
            self._end()
        elif kind == QUERY and not self._began and _is_begin(data, body, end):
            self._began = True
        elif kind in _QUERY_EVENTS:
            self._query(*events.query(data, body, end, kind, is_mariadb=self._mariadb))
        elif kind == events.XA_PREPARE:
            if not data[body]:
                self._prepared[self._xid] = _Prepared(self._gtid, self.place, self._read | self._read)
            self._end()
        elif kind == events.PAYLOAD:
            for event in events.payload_events(data, body, end):
                if event[4] == events.PAYLOAD:
                    raise ValueError("a compressed transaction holds another")
                self._event(event[4], event, 0, len(event))
        elif kind == events.ROTATE:
            self._file = Place.at(data[body + 8 : end].decode(), 0)
            self._offset = struct.unpack_from("<Q", data, body)[0]
        elif kind == events.FORMAT:
            # This event always has room for a checksum, and names the algorithm just before it.
            self._checksum = 4 if data[end + self._checksum - 5] else 0
        elif kind == events.INCIDENT:
            self._listener.unreadable(self._gtid if self._inside else ("", 0, 0), "a notice that events were lost")
            if self._inside:
                self._end()
        elif kind not in events.HARMLESS and not data[at + 17] & events.IGNORABLE_FLAG:
            self._listener.unreadable(self._gtid, f"an event of unknown type {kind}")

    def _query(self, database: str, raw: bytes, collation: int, syntax: Syntax) -> None:
        charset = charset_of(collation, is_mariadb=self._mariadb)
        text = decode(raw, charset)
        if text == "BEGIN" or text.startswith("XA START "):
            self._began = True
        elif text.startswith("XA END "):
            self._xid = text.removeprefix("XA END ")
        elif text.startswith(("XA COMMIT ", "XA ROLLBACK ")):
            prepared = self._prepared.pop(text.split(" ", 2)[2], None)
            if prepared and self._visible is not None and self._gtid not in self._visible:
                self._late_outcomes.append((self._gtid, prepared))
            if text.startswith("XA COMMIT "):
                self._listener.xa_commit(self._gtid, prepared.gtid if prepared else None)
            self._end()
        elif text in ("COMMIT", "ROLLBACK"):
            self._end()
        else:
            statement = read_statement(raw, charset, database, syntax)
            self._listener.statement(self._gtid, statement)
            # MySQL logs CREATE TABLE ... SELECT as a CREATE that opens a transaction, and then the rows.
            self._began |= text.endswith(" START TRANSACTION") and text.startswith("CREATE TABLE")
            if not self._began:
                self._end()


def _is_begin(data: bytes, body: int, end: int) -> bool:
    """Whether a query event is a plain BEGIN. One comes with every transaction, so it is not worth decoding."""
    if not data.endswith(b"\0BEGIN", body, end):
        return False
    return body + 14 + data[body + 8] + data[body + 11] + (data[body + 12] << 8) == end - len("BEGIN")
