"""Read changes from the WAL, over a replication connection that stays open from batch to batch.

A slot has one reader at a time, and the driver confirms WAL on its own at a keepalive. So each reader takes a
temporary copy of the workflow's slot: readers do not wait for each other, and nothing they confirm moves the original.
"""

import select
import time
from collections.abc import Callable, Iterator
from typing import Any

from shardferry.connectors.postgres import pgoutput
from shardferry.connectors.postgres.connection import NO_SUCH_OBJECT, NOT_IN_STATE, Connection, quote
from shardferry.connectors.postgres.pgoutput import Change, Relation
from shardferry.connectors.postgres.slot import copy_slot
from shardferry.connectors.postgres.wal import Visibility
from shardferry.errors import ServerError, TransientError
from shardferry.model.workflow import Endpoint

# The server drops a reader that has been idle this long, and its copy of the slot with it.
_IDLE_SECONDS = 60
_PING_SECONDS = 0.2
_MAX_KEPT_BYTES = 16 << 20
_CHANGE_OVERHEAD = 150


class Unpublished(Exception):
    """The error when the WAL holds a change from a time when the publication did not exist. Decoding stops there."""


class Feed:
    """A reader of the WAL. It connects when there is first something to read. Discard it after any exception."""

    def __init__(self, endpoint: Endpoint, slot: str, publication: str, start: int) -> None:
        self._endpoint, self._slot, self._publication = endpoint, slot, publication
        # The name of its copy of the slot, once it has one.
        self.copy: str | None = None
        self._connection: Connection | None = None
        self._cursor: Any = None
        self._relations: dict[int, Relation] = {}
        # Every commit before this has been read.
        self._at = start
        # This batch's first commit that was not yet visible. The changes from there on are kept for the next batch.
        self._held_at: int | None = None
        self._kept: list[Change] = []
        self._kept_bytes = 0

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    @property
    def position(self) -> int:
        """The LSN before which every change has been returned, and is visible."""
        return self._at if self._held_at is None else self._held_at

    def can_serve(self, start: int) -> bool:
        return start >= self.position and self._kept_bytes <= _MAX_KEPT_BYTES

    def has_read(self, lsn: int) -> bool:
        return self._at >= lsn

    def replay(self, visibility: Visibility) -> Iterator[Change]:
        """Begin a batch, with the changes that the last one kept because a commit was not yet visible."""
        kept, self._kept, self._kept_bytes, self._held_at = self._kept, [], 0, None
        return (self._keep_if_held(change, visibility) for change in kept)

    def read(self, until: int, visibility: Visibility, is_full: Callable[[], bool]) -> Iterator[Change]:
        """Yield whole transactions up to `until`. A full batch ends sooner, unless a commit holds the position back."""
        if self._connection is None and self.has_read(until):
            return
        connection = self._connection or self._connect()
        try:
            with connection.translating():
                yield from self._read(until, visibility, is_full)
                self._cursor.send_feedback(write_lsn=self._at, flush_lsn=self._at)
        except ServerError as error:
            if error.code == NO_SUCH_OBJECT:
                raise Unpublished from error
            if error.code == NOT_IN_STATE:
                raise TransientError(error.cause) from error
            raise

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _connect(self) -> Connection:
        self._connection = connection = Connection(self._endpoint, for_replication=True)
        connection.query(f"SET wal_sender_timeout = '{_IDLE_SECONDS}s'")
        self.copy, floor = copy_slot(connection, self._slot)
        # Asked for an earlier position, the server would silently begin at this one.
        if floor > self._at:
            raise TransientError(f"the slot {self._slot} has just moved past a table's position")
        options = {"proto_version": "1", "publication_names": quote(self._publication)}
        with connection.translating():
            self._cursor = connection.driver.cursor()
            self._cursor.start_replication(self.copy, start_lsn=self._at, options=options, status_interval=1)
        return connection

    def _read(self, until: int, visibility: Visibility, is_full: Callable[[], bool]) -> Iterator[Change]:
        lsn, xid, is_inside = 0, 0, False
        while True:
            received = self._cursor.read_message()
            if received is None:
                if not is_inside:
                    # From the last keepalive: how far the server has read without finding a change for us.
                    self._at = max(self._at, self._cursor.wal_end)
                    if self.has_read(until):
                        return
                self._await_data()
                continue
            message = received.payload
            kind = message[0]
            if kind in (pgoutput.INSERT, pgoutput.UPDATE, pgoutput.DELETE):
                relation = self._relations[pgoutput.read_oid(message)]
                yield self._keep_if_held(Change(lsn, xid, relation, message), visibility)
            elif kind == pgoutput.BEGIN:
                (lsn, xid), is_inside = pgoutput.read_begin(message), True
            elif kind == pgoutput.COMMIT:
                self._at, is_inside = max(self._at, pgoutput.read_commit(message)), False
                if self.has_read(until) or (self._held_at is None and is_full()):
                    return
            elif kind == pgoutput.RELATION:
                relation = pgoutput.read_relation(message)
                self._relations[relation.oid] = relation
                yield self._keep_if_held(Change(lsn, xid, relation, message), visibility)
            elif kind not in pgoutput.IGNORED:
                raise ServerError(f"{self._endpoint} sent a pgoutput message of the unknown kind {chr(kind)!r}")

    def _await_data(self) -> None:
        deadline, poller = time.monotonic() + 2 * _IDLE_SECONDS, select.poll()
        poller.register(self._cursor, select.POLLIN)
        while not poller.poll(_PING_SECONDS * 1000):
            if time.monotonic() > deadline:
                raise TransientError(f"{self._endpoint} has sent no WAL for {2 * _IDLE_SECONDS} s")
            self._cursor.send_feedback(reply=True)

    def _keep_if_held(self, change: Change, visibility: Visibility) -> Change:
        """Keep the change for `replay`, if its commit or an earlier one is not yet visible."""
        if self._held_at is None and not visibility.shows(change.xid):
            self._held_at = change.lsn
        if self._held_at is not None and self._kept_bytes <= _MAX_KEPT_BYTES:
            self._kept.append(change)
            self._kept_bytes += len(change.message) + _CHANGE_OVERHEAD
        return change
