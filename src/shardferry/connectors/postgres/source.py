"""One PostgreSQL database, as the copy and `verify` read it."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

import pyarrow as pa

from shardferry.connectors.postgres import computed, filters
from shardferry.connectors.postgres.bracket import Bracket
from shardferry.connectors.postgres.catalog import Catalog, Entry
from shardferry.connectors.postgres.connection import Connection
from shardferry.connectors.postgres.notes import compare, is_unchanged, notes_of, with_fresh_partitions
from shardferry.connectors.postgres.reads import Reader, own_forms
from shardferry.connectors.postgres.slot import Slot
from shardferry.connectors.postgres.stamps import Stamp, write_stamp
from shardferry.connectors.postgres.verify_reads import as_compared, viewer
from shardferry.connectors.postgres.wal import Position, Wal, show_lsn
from shardferry.connectors.source import (
    Changes,
    Chunk,
    Followed,
    HistoryLost,
    Listing,
    Request,
    RetainedLog,
    SchemaChanged,
    Selection,
    Start,
)
from shardferry.connectors.verify import Page, View
from shardferry.errors import ServerError, TableError, blaming
from shardferry.model.schema import Alteration, Column, Computed, ServerLoad, Table, values_of
from shardferry.model.workflow import Expression, Shard, Workflow

_log = logging.getLogger(__name__)
# A new partition's rows arrive in one batch. With more than this, the table is copied again instead.
_MAX_FRESH_ROWS = 1_000_000
_LONGEST_WRITER_SECONDS = 60.0
_LEAST_SLOT_SECONDS = 60.0
_START_ATTEMPTS = 5


class PostgresSource:
    """One PostgreSQL database as a source. It is also the LogRetention of its replication slot."""

    def __init__(self, shard: Shard, workflow: Workflow | None) -> None:
        assert workflow is not None
        self._streams, self._retry_seconds = workflow.mode == "stream", workflow.retry_seconds
        self._connection = connection = Connection(shard.reader)
        self._catalog, self._wal = Catalog(connection, workflow), Wal(connection)
        self._slot = Slot(connection, self._wal, workflow)
        self._bracket = Bracket(connection, self._catalog, self._wal, self._slot, workflow.publication or "")

    def list_tables(self) -> list[Listing]:
        with self._connection.snapshot():
            entries = self._catalog.load(None)
        return [entry.listing() for entry in entries.values()]

    def describe(self, name: str) -> Table | None:
        with self._connection.snapshot():
            entry = self._catalog.entries([name]).get(name)
        return entry.table if entry and not entry.obstacle else None

    def next_id(self, name: str) -> int | None:
        """Sequences are not replicated: the target is a lake, which generates no ids."""

    def try_filter(self, name: str, condition: str, *, lasting: bool) -> None:
        filters.try_filter(self._connection, name, condition, lasting=lasting)

    def computed_column(self, table: Table, expression: Expression) -> Computed:
        return computed.computed_column(self._connection, table, expression)

    def start(self, name: str, *, streaming: bool) -> Start | None:
        table = self._replicable(name)
        if table is None or not streaming:
            return Start(table, None, self._clock()) if table else None
        # Create the slot only once the publication exists, since WAL from before the publication cannot be decoded.
        self._slot.ensure(max(self._retry_seconds, _LEAST_SLOT_SECONDS))
        for _ in range(_START_ATTEMPTS):
            position, clock = self._wal.end(), self._clock()
            self._wal.await_writers(notes_of(table).oids, min(max(self._retry_seconds, 1.0), _LONGEST_WRITER_SECONDS))
            # A partition that was attached meanwhile has its own writers to wait for, so repeat until nothing changes.
            before, table = table, self._replicable(name)
            if table is None or table == before:
                return Start(table, str(position), clock) if table else None
        raise TableError("its definition keeps changing", remedy="The next run tries again.")

    def read_chunk(
        self, selection: Selection, cursor: str | None, limit: int, initial_filter: Sequence[str], clock: float
    ) -> Chunk:
        with self.instant(selection.table):
            conditions = [filters.at_clock(condition, clock) for condition in initial_filter]
            return self._reader(selection, conditions).chunk(cursor, limit)

    def changes(self, requests: Sequence[Request]) -> AbstractContextManager[Changes]:
        return self._bracket.changes(requests)

    @contextmanager
    def instant(self, table: Table) -> Iterator[None]:
        with self._holding(table.name) as entry:
            if entry is None or entry.obstacle or not is_unchanged(table, entry.table):
                raise SchemaChanged
            yield

    def read_matching(self, selection: Selection, columns: Sequence[Column], values: pa.Table) -> Iterator[pa.Table]:
        return self._reader(selection).matching(columns, values)

    def read_all(self, selection: Selection) -> Iterator[pa.Table]:
        return iter(self._reader(selection).where())

    def page(self, view: View, after: str | None, up_to: str | None, limit: int) -> Page:
        chunk = viewer(self._connection, view).chunk(after, limit, up_to)
        return Page(as_compared(view, chunk.rows), None if chunk.is_last else chunk.cursor)

    def lookup(self, view: View, keys: pa.Table | None) -> pa.Table:
        reader = viewer(self._connection, view)
        if keys is None:
            return as_compared(view, reader.where())
        rows = as_compared(view, reader.matching(view.table.key_columns, keys))
        # Two spellings of one key, asked for in different statements, find the same row twice.
        places = {key: place for place, key in enumerate(values_of(rows, view.table.key))}
        return rows if len(places) == rows.num_rows else rows.take(sorted(places.values()))

    def follow(self, table: Table, position: str) -> Followed:
        with self._holding(table.name) as entry:
            now, clock = _table_of(entry), self._clock()
            if now is None:
                return Followed(None, Alteration())
            alteration = compare(table, now)
            kept = with_fresh_partitions(table, now, Position.parse(position).lsn)
            is_too_much = alteration.keeps_values and self._has_large_partitions(kept)
        if alteration.keeps_values and not is_too_much:
            return Followed(Start(kept, position, clock), alteration, kept)
        start = self.start(table.name, streaming=True)
        if start is None:
            return Followed(None, Alteration())
        alteration = compare(table, start.table)
        if alteration.keeps_values:
            alteration = replace(alteration, keeps_values=False, reason="it has a large new partition")
        is_traceable = notes_of(table).oid == notes_of(start.table).oid and table.key == start.table.key
        return Followed(start, alteration, start.table if is_traceable else None)

    def high_watermark(self) -> str:
        return str(self._wal.end())

    def stamped_watermark(self) -> str:
        return str(write_stamp(self._connection, self._wal))

    def has_reached(self, position: str, high_watermark: str) -> bool:
        ours, goal = Position.parse(position), Position.parse(high_watermark)
        return ours.shares_history(goal) and ours.lsn >= goal.lsn

    def check_history(self, high_watermark: str) -> None:
        """A promotion raises nothing here: the catch-up reports it as a gap, and `on_gap` decides."""
        seen, stamp, end = Position.parse(high_watermark), Stamp.parse(high_watermark), self._wal.end()
        cause = f"{self._connection.endpoint} lacks transactions that the target already has"
        if seen.system != end.system:
            raise TableError(
                f"{cause}: it is another cluster",
                remedy="Check the shard's URL. To take this server's rows as the truth,"
                " run `shardferry tables resnapshot` for the table.",
            )
        if seen.shares_history(end) and (seen.lsn > end.lsn or self._bracket.lacks_stamp(stamp)):
            raise HistoryLost(f"{cause}: it was restored from a backup")

    def show_position(self, position: str) -> str:
        return show_lsn(Position.parse(position).lsn)

    def server_load(self) -> ServerLoad:
        # An account that may not see the state of others' sessions still sees which of them hold a snapshot.
        sql = "SELECT count(*) FROM pg_stat_activity WHERE coalesce(state = 'active', backend_xmin IS NOT NULL)"
        return ServerLoad(self._connection.value(f"{sql} AND coalesce(backend_type, '') <> 'walsender'"))

    def retaining(self) -> AbstractContextManager[None]:
        return self._slot.retaining() if self._streams else nullcontext()

    def acknowledge(self, saved: Callable[[], Collection[str]]) -> None:
        self._slot.acknowledge(saved)

    def held(self) -> RetainedLog | None:
        return self._slot.held()

    def release(self) -> None:
        self._slot.release()

    def close(self) -> None:
        try:
            self._bracket.close()
        except ServerError as error:
            _log.debug("The reader's slot went with its server: %s", error)
        finally:
            self._wal.close()
            self._connection.close()

    @contextmanager
    def _holding(self, name: str) -> Iterator[Entry | None]:
        """Until the block ends, the table keeps the schema that is yielded, and reads see one instant."""
        with self._connection.snapshot([name]) as refusals:
            if refusals:
                raise refusals[name]
            yield self._catalog.entries([name]).get(name)

    def _replicable(self, name: str) -> Table | None:
        with self._holding(name) as entry:
            return _table_of(entry)

    def _clock(self) -> float:
        return float(self._connection.value("SELECT extract(epoch FROM clock_timestamp())"))

    def _reader(self, selection: Selection, more: Sequence[str] = ()) -> Reader:
        conditions = [*map(filters.bracketed, selection.row_filter), *more]
        fields = own_forms(selection.columns, selection.expressions)
        return Reader(self._connection, selection.table, fields, conditions, computed=selection.expressions)

    def _has_large_partitions(self, table: Table) -> bool:
        fresh = notes_of(table).fresh
        reader = Reader(self._connection, table, {})
        with blaming(table.name):
            return bool(fresh) and reader.has_more_than(_MAX_FRESH_ROWS, reader.in_partitions(fresh))


def _table_of(entry: Entry | None) -> Table | None:
    if entry and entry.obstacle:
        raise TableError(entry.obstacle)
    return entry.table if entry else None
