"""Tell a restored server from one that has restarted or held an election.

Cluster times follow the clock, so a restored server passes every saved one at once, and it uses election terms again.
What it cannot have is the database's last change from before the rows were read. That change is their stamp, and the
change stream shows whether it is still there, to an account that has only the role `read`.
"""

import hashlib
import json
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Self

from bson import Timestamp

from shardferry.connectors.mongodb.documents import key_of
from shardferry.connectors.mongodb.position import just_after, parse_time, spell_time, time_in, token_of
from shardferry.connectors.mongodb.server import OPLOG_TOO_SHORT, UNAUTHORIZED, Server
from shardferry.connectors.mongodb.stream import AWAIT_MILLISECONDS, STALL_SECONDS, has_given_all
from shardferry.connectors.source import HistoryLost
from shardferry.errors import ServerError, TableError, TransientError
from shardferry.model.schema import OWN_PREFIX

OTHER_SERVER_REMEDY = (
    "Check the shard's URL. To take its documents as the truth, run `shardferry tables resnapshot` for it."
)
_BEGINNING = Timestamp(1, 0)
# Each look for the last change goes this many times further back. Each scans the oplog from there to the present.
_GROWTH = 8
# With no earlier stamp to stop at, the search gives up after so long.
_SEARCH_SECONDS = 5.0
_PIPELINE = [{"$project": dict.fromkeys(("operationType", "clusterTime", "ns", "documentKey._id"), 1)}]


@dataclass(frozen=True)
class Stamp:
    """The database's last change before some rows were read: it had none after `since`, up to `time`."""

    time: Timestamp
    since: Timestamp
    # A digest of the first change at `since`. None where none was found, and the search ended there.
    change: str | None
    # The server process that was the primary, with its term, and a digest of the address that led to it.
    primary: str
    address: str

    @classmethod
    def parse(cls, high_watermark: str) -> Self | None:
        """The high watermarks of the first release have no stamp."""
        moment, _, rest = high_watermark.partition(" ")
        if not rest:
            return None
        since, change, primary, address = json.loads(rest)
        return cls(parse_time(moment), parse_time(since), change, primary, address)

    def __str__(self) -> str:
        rest = json.dumps([spell_time(self.since), self.change, self.primary, self.address])
        return f"{spell_time(self.time)} {rest}"


def time_of(high_watermark: str) -> Timestamp:
    return parse_time(high_watermark.partition(" ")[0])


class Stamper:
    """The maker and checker of one source's stamps. It works for as long as one process stays the primary."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._address = _digest(server.endpoint.address)
        self._primary: str | None = None
        # The latest stamp that is known to hold here. No search goes back past it.
        self._latest: Stamp | None = None
        self._read_at = _BEGINNING

    def note_read(self, moment: Timestamp) -> None:
        """Call it before a read at this time, so that the next stamp covers the read."""
        if self._primary is None:
            self.require_same_primary()
        self._read_at = max(self._read_at, moment)

    def require_same_primary(self) -> tuple[str, Timestamp | None]:
        """The driver reconnects silently. Fail as a lost connection would, so that the saved stamps are checked anew.

        Returns the primary, and the time of the latest write that a majority has. A router tells neither.
        """
        hello = self._server.hello_of_primary()
        primary = f"{hello['topologyVersion']['processId']} {hello['electionId']}" if "setName" in hello else ""
        if self._primary not in (None, primary):
            raise TransientError(f"{self._server.endpoint} has restarted, or held an election")
        self._primary = primary
        return primary, hello.get("lastWrite", {}).get("majorityOpTime", {}).get("ts")

    def stamp(self) -> Stamp:
        primary, committed = self.require_same_primary()
        if primary:
            self._server.refuse_shard()  # Each time, since a replica set becomes a shard while it runs.
        elif self._latest:
            self.check(self._latest)  # A router hides the restarts of its shards.
        moment = max(self._read_at, committed or _BEGINNING)
        if self._latest is None or self._latest.time < moment:
            self._latest = Stamp(moment, *self._last_change(moment), primary, self._address)
            self.require_same_primary()
        return replace(self._latest, primary=primary, address=self._address)

    def check(self, stamp: Stamp) -> None:
        """Raise if the server lacks the stamp's change. The server's time must have reached the stamp's."""
        primary, _ = self.require_same_primary()
        # The files of a process cannot have been replaced while it ran.
        if not (primary and primary == stamp.primary) and self._lacks(stamp, primary):
            cause = f"{self._server.endpoint} lacks writes that the target already has"
            if stamp.address != self._address:
                raise TableError(f"{cause}: it is another server", remedy=OTHER_SERVER_REMEDY)
            raise HistoryLost(f"{cause}: it was restored from a backup, or replaced")
        if self._latest is None or self._latest.time < stamp.time:
            self._latest = stamp

    def _lacks(self, stamp: Stamp, primary: str) -> bool:
        if stamp.change is None and (stamp.since == _BEGINNING or primary == stamp.primary):
            return False
        self._server.await_majority(OWN_PREFIX, stamp.time)
        try:
            with closing(self._changes(stamp.since, stamp.since)) as changes:
                first = next(changes, None)
        except ServerError as error:
            if error.code != OPLOG_TOO_SHORT:
                raise
            # The oplog begins after the last change. A backup that lacked the change has nothing from there up to
            # the stamp's time, so the oplog would begin later still, which the catch-up finds as a gap.
            return False
        if stamp.change is None:
            return not self._has_oplog_entry(stamp.time)
        return first != (stamp.since, stamp.change)

    def _has_oplog_entry(self, moment: Timestamp) -> bool:
        try:
            with self._server.translating():
                return self._server.oplog.find_one({"ts": {"$gte": moment, "$lte": moment}}, ["ts"]) is not None
        except ServerError as error:
            if error.code != UNAUTHORIZED:
                raise
            raise TableError(
                f"{self._server.endpoint} has restarted or held an election, which cannot be told from a restore:"
                " the database had no recent write to know its history by",
                remedy="Grant the account `read` on the database `local`, or run `shardferry tables resnapshot`.",
            ) from None

    def _last_change(self, until: Timestamp) -> tuple[Timestamp, str | None]:
        """Look further and further back, up to the latest stamp or the start of the oplog."""
        self._server.await_majority(OWN_PREFIX, until)
        latest, deadline = self._latest, time.monotonic() + _SEARCH_SECONDS
        floor = latest.time if latest else _BEGINNING
        # No change lies between `quiet` and `until`. The oplog begins after `too_early`, so no stream can start there.
        quiet, too_early = until, None
        start = max(floor, Timestamp(until.time, 0))
        while latest or time.monotonic() < deadline:
            try:
                last = max(self._changes(start, until), key=lambda change: change[0], default=None)
            except ServerError as error:
                if error.code != OPLOG_TOO_SHORT:
                    raise
                too_early = start
            else:
                if last:
                    return last
                if start == floor:
                    return (latest.since, latest.change) if latest else (_BEGINNING, None)
                quiet = start
            if too_early is None:
                seconds = until.time - max(1, (until.time - quiet.time) * _GROWTH)
                start = max(floor, Timestamp(max(0, seconds), 0))
            elif quiet.time - too_early.time > 1:
                start = Timestamp((quiet.time + too_early.time) // 2, 0)
            else:
                return too_early, None
        return quiet, None

    def _changes(self, start: Timestamp, until: Timestamp) -> Generator[tuple[Timestamp, str], None, None]:
        """The time and a digest of each change. A resume token would not do: an upgrade may change its spelling."""
        server, deadline = self._server, time.monotonic() + STALL_SECONDS
        with server.watch(_PIPELINE, start_at_operation_time=start, max_await_time_ms=AWAIT_MILLISECONDS) as stream:
            while time.monotonic() < deadline:
                event = stream.try_next()
                if event is None:
                    # Until the stream has read anything, its token is at `start`.
                    if has_given_all(server, token := token_of(stream), until) and time_in(token) > start:
                        return
                elif event["clusterTime"] > until:
                    return
                elif event["operationType"] == "invalidate":
                    # The database was dropped, which ends a stream.
                    if event["clusterTime"] < until:
                        yield from self._changes(just_after(event["clusterTime"]), until)
                    return
                else:
                    key = key_of(event.get("documentKey", {}).get("_id"))
                    yield event["clusterTime"], _digest((event["operationType"], event["ns"].get("coll"), key))
        raise TransientError(f"the change stream of {server.endpoint} has stopped short of the present")


def _digest(values: tuple[object, ...]) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
