"""Collect, from the events that a Reader passes on, the changed keys of each table and the suspects of a cascade."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from shardferry.connectors.mysql.binlog import events
from shardferry.connectors.mysql.binlog.gtids import Gtid
from shardferry.connectors.mysql.binlog.images import Encoding, read_encodings
from shardferry.connectors.mysql.binlog.reader import Listener
from shardferry.connectors.mysql.binlog.statements import Fold, Name, Statement, includes
from shardferry.connectors.mysql.binlog.watcher import RESNAPSHOT, Subject, Watcher
from shardferry.connectors.mysql.source.watches import from_notes
from shardferry.errors import TableError
from shardferry.model.row_buffer import Spool

_MAX_MAPS = 20_000
# Over all tables. It bounds the keys held in memory, and the size of one target transaction.
_MAX_KEYS = 200_000


# What a table map event comes to: the watchers of its table, and how each column is logged.
_Mapped = tuple[list[Watcher], tuple[Encoding, ...]]


class Collector(Listener):
    """A Listener that passes each row event to the Watchers of its table, until the batch is full."""

    def __init__(self, subjects: Sequence[Subject], *, fold: Fold, has_indirect_writes: Callable[[str], bool]) -> None:
        """`has_indirect_writes` tells whether a write in a schema can reach other tables, as by a trigger."""
        self._subjects, self._room = subjects, _MAX_KEYS
        self._fold, self._has_indirect_writes = fold, has_indirect_writes
        self._watchers: dict[tuple[str, str], list[Watcher]] = defaultdict(list)
        spool = Spool()
        for subject in subjects:
            for watch in from_notes(subject.table.notes):
                if watch.until is None or watch.until not in subject.applied:
                    self._watchers[fold(watch.schema), fold(watch.table)].append(Watcher(watch, subject, spool))
        self._maps: dict[bytes, _Mapped | None] = {}
        self._by_id: dict[bytes, _Mapped | None] = {}

    def is_full(self) -> bool:
        return self._room <= 0

    def flush(self) -> None:
        for watchers in self._watchers.values():
            for watcher in watchers:
                watcher.flush()

    def table_map(self, body: bytes) -> None:
        if body not in self._maps:
            if len(self._maps) > _MAX_MAPS:
                self._maps.clear()
            self._maps[body] = self._read_map(body)
        self._by_id[body[:6]] = self._maps[body]

    def _read_map(self, body: bytes) -> _Mapped | None:
        schema, name, end = events.mapped_table(body)
        watchers = self._watchers.get((self._fold(schema), self._fold(name)))
        try:
            return (watchers, read_encodings(body, end)) if watchers else None
        except TableError as error:
            for watcher in watchers or ():
                watcher.changes.error = error
            return None

    def rows(self, gtid: Gtid, kind: int, data: bytes, body: int, end: int) -> None:
        table_id = data[body : body + 6]
        mapped = self._by_id.get(table_id)
        if mapped is None:
            # The server ends some statements with an empty event for a table id that is all ones.
            if table_id not in self._by_id and table_id[:3] != b"\xff\xff\xff":
                raise ValueError("rows come before their table map")
            return
        action, has_extra, compressed = events.ROW_EVENTS[kind]
        at = body + 8 + (data[body + 8] + (data[body + 9] << 8) if has_extra else 0)
        count, at = events.packed_integer(data, at)
        start = at + (count + 7) // 8 * (2 if action == "update" else 1)
        bitmaps = data[at:start]
        if compressed:
            data = events.inflate(data[start:end])
            start, end = 0, len(data)
        for watcher in mapped[0]:
            if gtid not in watcher.applied:
                taken = watcher.take(gtid, mapped[1], kind, bitmaps, data, start, end)
                watcher.room -= taken
                self._room = self._room - taken if watcher.room > 0 else 0

    def statement(self, gtid: Gtid, statement: Statement) -> None:
        if statement.kind in ("alter", "replace"):
            for watcher in self._watching(statement.tables, gtid):
                watcher.pass_ddl(gtid)
        elif statement.kind != "other":
            schemas = [(schema, None) for schema, _ in statement.tables if statement.kind == "write"]
            is_written, watched = includes(schemas, self._fold), {schema for schema, _ in self._watchers}
            indirect = [(s, None) for s in watched if is_written(s, "") and self._has_indirect_writes(s)]
            for watcher in self._watching([*statement.tables, *indirect], gtid):
                # The statement's text may hold users' data, so the message names its transaction instead.
                watcher.changes.error = TableError(
                    f"transaction {gtid[0]}:{gtid[1]} was logged as a statement, so its rows are unknown",
                    remedy=f"Have every session use binlog_format=ROW, then {RESNAPSHOT}.",
                )

    def xa_commit(self, gtid: Gtid, prepare: Gtid | None) -> None:
        for subject in self._subjects:
            if subject.blind_to_xa and gtid not in subject.applied and (prepare is None or prepare in subject.applied):
                subject.changes.needs_copy = (
                    "an XA transaction was prepared before the copy began; a copy waits for those with XA_RECOVER_ADMIN"
                )

    def unreadable(self, gtid: Gtid, what: str) -> None:
        for subject in self._subjects:
            if gtid not in subject.applied:
                subject.changes.error = TableError(f"the binlog holds {what}", remedy=f"To go on, {RESNAPSHOT}.")

    def _watching(self, names: Sequence[Name], gtid: Gtid) -> Iterator[Watcher]:
        is_named = includes(names, self._fold)
        for name, watchers in self._watchers.items():
            if is_named(*name):
                yield from (watcher for watcher in watchers if gtid not in watcher.applied)
