"""Tell whether a server still has every transaction that it once showed us.

A restored server gives the same GTIDs to other transactions. So a saved high watermark is a GTID set, then a space
and the stamp of the last transaction in the log, if there was one.
"""

import json
import struct
import time
from collections import deque
from collections.abc import Generator
from contextlib import closing
from itertools import pairwise, takewhile
from typing import Any, NamedTuple, Self

from shardferry.connectors.mysql.binlog import events
from shardferry.connectors.mysql.binlog.gtids import Gtid
from shardferry.connectors.mysql.binlog.log import CANNOT_READ_BINLOG, Binlog
from shardferry.connectors.mysql.binlog.position import Place
from shardferry.connectors.mysql.connection import ignoring
from shardferry.connectors.source import HistoryLost
from shardferry.errors import TableError

# With more of the log than this to read, it is quicker to have the server skip to the last transaction.
_MAX_SCAN_BYTES = 32 << 20
# After a copy, each table has a stamp of its own, and they are checked in one go. Reading on from the first saves a
# connection for each of the others.
_READ_AHEAD_BYTES = 1 << 20
_READ_AHEAD_SECONDS = 2
_RESTORED = "restored from a backup, had its binlog reset, or lost them in a crash"


class Stamp(NamedTuple):
    """A transaction's GTID and commit time. Stored as a JSON list, in this order."""

    gtid: Gtid
    # When it first committed, which its replicas keep. MySQL gives microseconds, and MariaDB seconds.
    committed_at: int
    # A shortcut: where the transaction starts in the binlog of the server with this UUID.
    server: str
    file: str
    offset: int

    @classmethod
    def of(cls, event: events.GtidEvent, server: str) -> Self:
        size, end = struct.unpack_from("<II", event.data, event.at + 9)
        gtid, committed_at = events.gtid_of(event.data, event.at), events.commit_time(event.data, event.at)
        return cls(gtid, committed_at, server, event.file, end - size)


def format_watermark(gtids: Any, stamp: Stamp | None) -> str:
    return str(gtids) if stamp is None else f"{gtids} {json.dumps(stamp)}"


def parse_watermark(high_watermark: str) -> tuple[str, Stamp | None]:
    gtids, _, text = high_watermark.partition(" ")
    if not text.startswith("[["):
        return high_watermark, None
    gtid, *rest = json.loads(text)
    return gtids, Stamp(tuple(gtid), *rest)


class Stamps:
    """A finder of the stamps of one server's transactions, which remembers how far it has looked."""

    def __init__(self, binlog: Binlog) -> None:
        self._binlog = binlog
        self._last: Stamp | None = None
        # Where the log ended when `_last` was its last transaction.
        self._end: Place | None = None
        self._read_ahead: set[Stamp] = set()
        self._read_ahead_until = 0.0

    def last(self) -> Stamp | None:
        """None if the binlog holds no transaction."""
        end, known = self._binlog.end(), self._end
        if known != end:
            is_near = known is not None and known.file == end.file and 0 < end.offset - known.offset < _MAX_SCAN_BYTES
            start = known if is_near else self._binlog.all_but_the_last()
            if start is not None and (last := deque(self._gtid_events(start), maxlen=1)):
                self._last = Stamp.of(last[0], self._binlog.server)
            self._end = end
        return self._last

    def note(self, event: events.GtidEvent | None, end: Place) -> Stamp | None:
        """Take the last transaction from a reader that has just come to the log's end, which saves a second read."""
        if event is not None:
            self._last, self._end = Stamp.of(event, self._binlog.server), end
        return self._last if self._end == end else None

    def check_history(self, high_watermark: str, wait_seconds: float) -> None:
        """Raise if the server lacks transactions of the watermark. Wait for those that replication may yet bring."""
        gtids, stamp = parse_watermark(high_watermark)
        binlog, seen, deadline = self._binlog, self._binlog.parse(gtids), time.monotonic() + wait_seconds
        lacks = f"{binlog.connection.endpoint} lacks transactions that the target already has"
        is_same_kind = str(seen) == gtids  # False for MySQL's GTIDs on MariaDB, and the reverse.
        while not (is_same_kind and (executed := binlog.executed()).covers(seen)):
            if is_same_kind and _lacks_its_own(binlog, seen, executed):
                raise HistoryLost(f"{lacks}: it was {_RESTORED}")
            if time.monotonic() > deadline:
                raise TableError(
                    f"{lacks}: it is another server, or a replica that is behind, or it lost them in a failover",
                    remedy="Check the shard's URL, or wait for the replica. To take this server's rows as the truth,"
                    " run `shardferry tables resnapshot` for the table.",
                )
            time.sleep(0.1)
        if stamp is None:
            return
        if not self._is_unchanged(stamp):
            raise HistoryLost(f"{lacks}, and has given their GTIDs to others: it was {_RESTORED} or a failover")
        # If the server has executed nothing beyond these GTIDs, their stamp is still its last.
        end = binlog.end()
        if self._last is None and seen.covers(binlog.executed()):
            self._last, self._end = stamp, end

    def _is_unchanged(self, stamp: Stamp) -> bool:
        """Whether the stamp's GTID still names the same transaction. True if it is purged, as nothing can tell."""
        binlog = self._binlog
        if stamp.server and stamp.server == binlog.server and self._is_at_its_place(stamp):
            return True
        executed = binlog.executed()
        if stamp.gtid not in executed or stamp.gtid in binlog.purged():
            return True
        with ignoring(CANNOT_READ_BINLOG), closing(self._gtid_events(executed.without([stamp.gtid]))) as found:
            stamps = (Stamp.of(event, binlog.server) for event in found)
            same = next((s for s in stamps if s.gtid[0] == stamp.gtid[0] and s.gtid[1] >= stamp.gtid[1]), None)
            return same is not None and same[:2] == stamp[:2]
        # MariaDB refuses a position that its log does not hold.
        return stamp.gtid in binlog.purged()

    def _is_at_its_place(self, stamp: Stamp) -> bool:
        if stamp in self._read_ahead and time.monotonic() < self._read_ahead_until:
            return True
        place, end = Place.at(stamp.file, stamp.offset), self._binlog.end()
        if place >= end:
            return False
        with ignoring(CANNOT_READ_BINLOG), closing(self._gtid_events(place)) as found:
            stamps = (Stamp.of(event, stamp.server) for event in found)
            limit = stamp.offset + _READ_AHEAD_BYTES
            self._read_ahead = {*takewhile(lambda each: each.file == stamp.file and each.offset < limit, stamps)}
            self._read_ahead_until = time.monotonic() + _READ_AHEAD_SECONDS
            return stamp in self._read_ahead
        # The file has been purged, or now holds other events.
        return False

    def _gtid_events(self, start: Any) -> Generator[events.GtidEvent, None, None]:
        file = ""
        with closing(self._binlog.dump(start)) as blocks:
            for block, bounds in blocks:
                data = bytes(block)
                for packet, stop in pairwise(bounds):
                    kind = data[packet + 9]
                    if kind in events.NUMBERED_GTID_EVENTS:
                        yield events.GtidEvent(data, packet + 5, file)
                    elif kind == events.ROTATE:
                        file = events.rotated_to(data[packet + 5 : stop])


def _lacks_its_own(binlog: Binlog, seen: Any, executed: Any) -> bool:
    """Whether a missing transaction began on this very server, so that replication cannot bring it."""
    if binlog.is_mariadb:
        return any(gtid[2] == binlog.server_id and gtid not in executed for gtid in seen.last.values())
    return any(origin.startswith(binlog.server) for origin in (seen - executed).ranges)
