"""An in-memory server as a source. Its tables are never altered or dropped."""

from contextlib import contextmanager

import pyarrow as pa

from shardferry.connectors.conversion import Conversion
from shardferry.connectors.source import (
    Changes,
    Chunk,
    Followed,
    GapError,
    HistoryLost,
    Listing,
    Start,
    TableChanges,
)
from shardferry.connectors.verify import WANTED, Page
from shardferry.errors import TableLocked
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import Alteration
from support.memory.rows import (
    COLUMNS,
    decode_ids,
    encode,
    encode_ids,
    encode_view,
    matching,
    page_of,
    parse_filter,
    passing,
    table_named,
)
from support.memory.server import Connection

_ROW_BYTES = 16


class MemorySource(Connection):
    """The `Source` of an in-memory server."""

    def __init__(self, shard, workflow):
        super().__init__(shard)
        # By table, the rows that reads see inside `changes` or `instant`.
        self._snapshot = {}

    def list_tables(self):
        with self._request("list_tables"):
            sizes = {name: len(table.rows) for name, table in self._server.tables.items()}
        return [Listing(name, COLUMNS, rows, rows * _ROW_BYTES) for name, rows in sizes.items()]

    def describe(self, name):
        with self._request("describe", name):
            return table_named(name) if name in self._server.tables else None

    def next_id(self, name):
        return None

    def try_filter(self, name, condition, *, lasting):
        parse_filter(condition)

    def start(self, name, *, streaming):
        server = self._server
        with self._request("start", name):
            if name not in server.tables:
                return None
            # The engine tells copies apart by their times, and a fake clock may not have moved since the last one.
            server.copies_begun += 1
            time = server.clock.wall_time() + server.copies_begun / 1000
            return Start(table_named(name), str(len(server.log)) if streaming else None, time)

    def read_chunk(self, selection, cursor, limit, initial_filter, clock):
        rows = self._rows(selection.table)
        ids, cursor = page_of(rows, cursor, None, limit)
        wanted = passing([rows[id] for id in ids], [*selection.row_filter, *initial_filter])
        return Chunk(RowBuffer().extend([encode(wanted, selection.columns)]), cursor, len(ids), is_last=cursor is None)

    @contextmanager
    def changes(self, requests):
        with self._request("changes"):
            present = end = len(self._server.log)
            for request in requests:
                its = self._changes_of(request, present)
                if len(its) > request.limit:
                    end = min(end, its[request.limit - 1][0] + 1)
            tables = [self._table_changes(request, end) for request in requests]
            snapshot = {request.table.name: self._server.tables[request.table.name].rows.copy() for request in requests}
        with self._seeing(snapshot):
            yield Changes(tables, reached_present=end == present)

    def instant(self, table):
        return self._seeing({table.name: self._rows(table)})

    def read_matching(self, selection, columns, values):
        rows = matching([*self._rows(selection.table).values()], columns, values)
        yield encode(passing(rows, selection.row_filter), selection.columns)

    def read_all(self, selection):
        yield encode(passing(self._rows(selection.table).values(), selection.row_filter), selection.columns)

    def follow(self, table, position):
        return Followed(Start(table, position, self._server.clock.wall_time()), Alteration(keeps_values=True), table)

    def high_watermark(self):
        with self._request("high_watermark"):
            return str(len(self._server.log))

    def stamped_watermark(self):
        return self.high_watermark()

    def has_reached(self, position, high_watermark):
        return int(position) >= int(high_watermark)

    def check_history(self, high_watermark):
        if not self.has_reached(self.high_watermark(), high_watermark):
            raise HistoryLost("the source's log is shorter than it was")

    def show_position(self, position):
        return position

    @contextmanager
    def _seeing(self, snapshot):
        outer, self._snapshot = self._snapshot, snapshot
        try:
            yield
        finally:
            self._snapshot = outer

    def _rows(self, table):
        with self._request("read", table.name):
            if table.name in self._snapshot:
                return self._snapshot[table.name]
            if table.name in self._server.locked:
                raise self._lock_timeout(table.name)
            return self._server.tables[table.name].rows.copy()

    def _changes_of(self, request, end):
        """The (log position, id) of the table's changes, from the request's position up to `end`."""
        log = self._server.log
        return [(at, log[at][1]) for at in range(int(request.position), end) if log[at][0] == request.table.name]

    def _table_changes(self, request, end):
        name, position = request.table.name, request.position
        if int(position) < self._server.log_begins_at:
            return TableChanges(position, error=GapError("the log has been purged", table=name))
        ids = sorted({id for _, id in self._changes_of(request, end)})
        if ids and name in self._server.locked:
            if not request.may_put_off:
                raise self._lock_timeout(name)
            return TableChanges(position, error=TableLocked("another session has locked it", table=name))
        return TableChanges(str(max(end, int(position))), RowBuffer().extend([encode_ids(ids)]), changed=bool(ids))


class MemorySourceReader(MemorySource):
    """A source that can also read for a verification."""

    def page(self, view, after, up_to, limit):
        rows = self._rows(view.table)
        ids, cursor = page_of(rows, after, up_to, limit)
        return Page(self._viewed(view, [rows[id] for id in ids]), cursor)

    def lookup(self, view, keys):
        rows = self._rows(view.table)
        ids = rows.keys() if keys is None else rows.keys() & decode_ids(keys)
        return self._viewed(view, [rows[id] for id in sorted(ids)])

    def _viewed(self, view, rows):
        rows = passing(rows, view.row_filter)
        viewed = encode_view(rows, view)
        if not view.initial_filter:
            return viewed
        wanted = set(passing(rows, view.initial_filter))
        return viewed.append_column(WANTED, pa.array([b"%d" % (row in wanted) for row in rows], pa.large_binary()))


class MemoryConversion(Conversion):
    """The type mapping of an in-memory source."""

    def columns(self, table, excluded):
        return tuple(column for column in table.columns if column.name not in excluded)

    def arrow_type(self, column):
        return pa.int64() if column.kind == "bigint" else pa.string()

    def to_arrow(self, column, values):
        return values.cast(pa.string()).cast(self.arrow_type(column))

    def from_arrow(self, column, values):
        return values.cast(pa.large_string()).cast(pa.large_binary())
