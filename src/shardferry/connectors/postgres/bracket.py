"""Collect changed keys, and open a snapshot in which to read their rows.

A commit is in the WAL before other sessions can see it: for a moment as a rule, and for as long as a synchronous
standby is away. So the position to save stops at the first commit that a snapshot from before the read does not show.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from shardferry.connectors.postgres import pgoutput
from shardferry.connectors.postgres.catalog import Catalog
from shardferry.connectors.postgres.connection import Connection
from shardferry.connectors.postgres.feed import Feed, Unpublished
from shardferry.connectors.postgres.notes import is_unchanged, notes_of
from shardferry.connectors.postgres.pgoutput import Change, Key, Relation
from shardferry.connectors.postgres.reads import Reader, own_forms
from shardferry.connectors.postgres.slot import Slot
from shardferry.connectors.postgres.stamps import Stamp, has_restarted, lacks_stamp
from shardferry.connectors.postgres.wal import Position, Visibility, Wal
from shardferry.connectors.source import Changes, GapError, Request, TableChanges
from shardferry.errors import TableError, TableLocked, TransientError, blaming
from shardferry.model.row_buffer import RowBuffer, Spool
from shardferry.model.schema import rows_of

# Only changed tables are locked. After this many snapshots that each showed one more changed table, all are locked.
_ROUNDS = 3
_MAX_UNFLUSHED_KEYS = 100_000
_KEYLESS = "some of its changes were logged without their key"


class ChangedKeys:
    """The changed keys of one table, as collected so far."""

    def __init__(self, request: Request, spool: Spool) -> None:
        self.request, self.table, self.notes = request, request.table, notes_of(request.table)
        self.start = Position.parse(request.position)
        self.found = TableChanges(request.position, RowBuffer(spool))
        self._keys: dict[Key, None] = {}
        self._places: dict[Relation, tuple[list[int] | None, bool]] = {}

    def add(self, change: Change) -> bool:
        """Returns whether the request's limit on keys has been reached."""
        if change.message[0] == pgoutput.RELATION:
            self._check_identity(change.relation)
            return False
        self.found.changed = True
        if not self.table.key:
            return False
        if change.relation not in self._places:
            self._places[change.relation] = self._locate(change.relation)
        places, tells_old_keys = self._places[change.relation]
        if places and (tells_old_keys or change.message[0] == pgoutput.INSERT):
            keys = pgoutput.read_keys(change.message, places)
        else:
            keys = [(None,)]
        for key in keys:
            if None in key:
                self.found.needs_copy = _KEYLESS
            else:
                self._keys[key] = None
        if len(self._keys) >= _MAX_UNFLUSHED_KEYS:
            self.flush()
        return self.found.keys.rows + len(self._keys) >= self.request.limit

    def flush(self) -> None:
        if self._keys:
            self.found.keys.append(rows_of(self.table.key, self._keys))
            self._keys = {}

    def _check_identity(self, relation: Relation) -> None:
        """A partition's rows may be sent as the root's. Only its own Relation message gives its replica identity."""
        if relation.oid != self.notes.oid and relation.identity and not {*self.table.key} <= relation.identity:
            self.found.needs_copy = _KEYLESS

    def _locate(self, relation: Relation) -> tuple[list[int] | None, bool]:
        """The key's places among the message's columns, and whether an UPDATE or DELETE logs the old key."""
        key = self.table.key
        places = [relation.columns.index(name) for name in key] if {*key} <= {*relation.columns} else None
        # A partition's rows are logged by its own replica identity, though they may be sent as the root's.
        is_root = self.notes.is_partitioned and relation.oid == self.notes.oid
        return places, is_root or {*key} <= relation.identity


class Collector:
    """The changed keys of all the tables of one batch."""

    def __init__(self, requests: Sequence[Request]) -> None:
        spool = Spool()
        self.tables = [ChangedKeys(request, spool) for request in requests]
        self.is_full = False
        self._by_oid: dict[int, list[ChangedKeys]] = defaultdict(list)
        for each in self.tables:
            for oid in each.notes.oids:
                self._by_oid[oid].append(each)

    def take(self, changes: Iterable[Change]) -> None:
        for change in changes:
            for each in self._by_oid.get(change.relation.oid, ()):
                if change.lsn >= each.start.lsn and each.add(change):
                    self.is_full = True

    def changed_tables(self) -> set[str]:
        return {each.table.name for each in self.tables if each.found.changed}


class Bracket:
    """The implementation of `Source.changes` for one database. It keeps its Feed open from batch to batch."""

    def __init__(self, connection: Connection, catalog: Catalog, wal: Wal, slot: Slot, publication: str) -> None:
        self._connection, self._catalog, self._wal, self._slot = connection, catalog, wal, slot
        self._publication = publication
        self._feed: Feed | None = None

    @contextmanager
    def changes(self, requests: Sequence[Request]) -> Iterator[Changes]:
        with ExitStack() as snapshot:
            try:
                changes = self._reconnecting(requests, snapshot)
            except TableLocked as error:
                errors = [error if request.table.name == error.table else None for request in requests]
                changes = Changes([TableChanges(r.position, error=each) for r, each in zip(requests, errors)], False)
            yield changes

    def _reconnecting(self, requests: Sequence[Request], snapshot: ExitStack) -> Changes:
        was_connected = self._feed is not None and self._feed.is_connected
        try:
            return self._attempt(requests, snapshot)
        except TransientError:
            # The server drops a replication connection that has been idle, so try once more on a new one.
            if not was_connected or self._connection.driver.closed:
                raise
            return self._attempt(requests, snapshot)

    def _gaps(self, positions: Sequence[str]) -> list[GapError | None]:
        state, here = self._slot.state(), self._wal.at(0)

        def cause(position: Position) -> str | None:
            if not position.shares_history(here):
                return "the server has been promoted, restored or replaced"
            if state is None or state.floor is None:
                return f"the replication slot {self._slot.name} {(state and state.loss) or 'is gone'}"
            if position.lsn < state.floor:
                return f"the replication slot {self._slot.name} is past its position"
            return None

        remedy = "Run `shardferry tables resnapshot` for the table, or set `on_gap: recopy`."
        causes = (cause(Position.parse(text)) for text in positions)
        return [GapError(each, remedy=remedy) if each else None for each in causes]

    def lacks_stamp(self, stamp: Stamp | None) -> bool:
        if stamp is None or not has_restarted(self._connection, stamp):
            return False
        # Close the feed first: `check` budgets one temporary slot for each reader.
        self.close()
        return lacks_stamp(self._connection, self._slot, self._publication, stamp)

    def close(self) -> None:
        feed, self._feed = self._feed, None
        if feed is not None:
            feed.close()
            if feed.copy:
                self._slot.await_gone(feed.copy)

    def _attempt(self, requests: Sequence[Request], snapshot: ExitStack) -> Changes:
        gaps = self._gaps([request.position for request in requests])
        if any(gaps):
            return Changes([TableChanges(r.position, error=gap) for r, gap in zip(requests, gaps)], False)
        start = min(Position.parse(request.position).lsn for request in requests)
        if self._feed is None or not self._feed.can_serve(start):
            # A new feed must decode the WAL again, which is costly. So first rule out that a table is behind because it
            # is stopped at a schema change, or is still locked: the new feed would not help it.
            reached = self._feed.position if self._feed else start
            behind = {request.table.name for request in requests if Position.parse(request.position).lsn < reached}
            is_one_table = len({request.table.name for request in requests}) == 1
            with self._connection.snapshot(behind | _filtered(requests), may_wait=is_one_table):
                altered = self._altered(requests)
            if any(altered):
                return Changes([TableChanges(r.position, altered=each) for r, each in zip(requests, altered)], False)
            self.close()
            self._feed = Feed(self._connection.endpoint, self._slot.name, self._publication, start)
        try:
            return self._collect(self._feed, requests, snapshot)
        except BaseException as error:
            snapshot.close()
            self.close()
            if not isinstance(error, Unpublished):
                raise
        # A new copy starts after the unreadable change. If the publication is still missing, that copy reports it.
        why = f"the WAL holds a change from a time when publication {self._publication} did not exist"
        return Changes([TableChanges(request.position, needs_copy=why) for request in requests], False)

    def _altered(self, requests: Sequence[Request]) -> list[bool]:
        entries = self._catalog.entries([request.table.name for request in requests])
        tables = {name: entry.table for name, entry in entries.items() if not entry.obstacle}
        return [not is_unchanged(request.table, tables.get(request.table.name)) for request in requests]

    def _collect(self, feed: Feed, requests: Sequence[Request], snapshot: ExitStack) -> Changes:
        collector, end, visibility = Collector(requests), self._wal.end(), self._wal.visibility()
        collector.take(feed.replay(visibility))
        collector.take(feed.read(end.lsn, visibility, lambda: collector.is_full))
        reached_present = feed.has_read(end.lsn)
        refusals = self._open(collector, feed, visibility, snapshot, to_the_end=reached_present)
        for each, is_altered in zip(collector.tables, self._altered(requests)):
            each.flush()
            found = each.found
            found.position = str(replace(each.start, lsn=max(each.start.lsn, feed.position)))
            found.altered, found.error = is_altered, refusals.get(each.table.name)
            if found.is_usable:
                self._add_fresh_partitions(each)
        return Changes([each.found for each in collector.tables], reached_present)

    def _open(
        self, collector: Collector, feed: Feed, visibility: Visibility, snapshot: ExitStack, *, to_the_end: bool
    ) -> dict[str, TableError]:
        """Open the snapshot, then collect the changes up to it, so that no transaction in it shows only in part."""
        every = {each.table.name for each in collector.tables}
        fresh = {each.table.name for each in collector.tables if each.notes.fresh_from(each.start.lsn)}
        always = fresh | _filtered([each.request for each in collector.tables])
        for rounds in itertools.count():
            # A single table is always locked, since its caller may read it even if it has not changed.
            locked = every if len(every) == 1 or rounds >= _ROUNDS else collector.changed_tables() | always
            refusals = snapshot.enter_context(self._connection.snapshot(locked, may_wait=len(every) == 1))
            if to_the_end:
                collector.take(feed.read(self._wal.end().lsn, visibility, lambda: False))
            if collector.changed_tables() <= locked:
                break
            snapshot.close()
        return refusals

    def _add_fresh_partitions(self, each: ChangedKeys) -> None:
        """Add all keys of newly attached partitions: the rows that they brought were never logged as the parent's."""
        if fresh := each.notes.fresh_from(each.start.lsn):
            each.found.changed = True
            if each.table.key:
                with blaming(each.table.name):
                    reader = Reader(self._connection, each.table, own_forms(each.table.key_columns))
                    each.found.keys.extend(reader.where(reader.in_partitions(fresh)))


def _filtered(requests: Sequence[Request]) -> set[str]:
    """The tables that are published with a row filter. Printing the filter takes a lock, so describing one can wait."""
    return {request.table.name for request in requests if notes_of(request.table).row_filter}
