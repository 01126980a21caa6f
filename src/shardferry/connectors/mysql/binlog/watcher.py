"""Read the row events of one watched table, for changed keys or for the suspects of a cascade."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any

import pyarrow as pa

from shardferry.connectors.mysql.binlog import events
from shardferry.connectors.mysql.binlog.bulk_keys import inserted_keys
from shardferry.connectors.mysql.binlog.gtids import DomainSet, Gtid
from shardferry.connectors.mysql.binlog.images import ABSENT, BIGINT, Decoder, Encoding, decoder
from shardferry.connectors.mysql.binlog.keys import convert_all, converter, distinct_integers, is_plain_integer
from shardferry.connectors.mysql.binlog.stamps import parse_watermark
from shardferry.connectors.mysql.source.watches import Descent, Epoch, Watch, from_notes
from shardferry.connectors.source import Suspects, TableChanges
from shardferry.errors import ServerError, TableError
from shardferry.model.row_buffer import RowBuffer, Spool
from shardferry.model.schema import Column, Table, rows_of

# Values wait in a set, where a hot row is one entry, and move to the spool at this count or size.
_HELD_VALUES = 100_000
_HELD_EVENT_BYTES = 64 << 20
# A bulk insert fills events of 8 kB. With this many rows in each, stepping through many at once is faster.
_BULK_EVENT_BYTES, _BULK_EVENT_ROWS, _BULK_BYTES = 4096, 16, 12 << 20
RESNAPSHOT = "run `shardferry tables resnapshot` for the table"
# The watched values of one row, before or after a change.
_Image = tuple[Any, ...]


@dataclass(frozen=True)
class Subject:
    """A chosen table, with the transactions that it already has."""

    table: Table
    applied: Any
    blind_to_xa: bool
    limit: int
    changes: TableChanges
    # What has happened to the ancestors that place its rows.
    ancestors: list[tuple[Descent, Suspects]] = field(default_factory=list)


class Watcher:
    """The reader of one Watch's row events during one batch. What it finds goes into `changes`."""

    def __init__(self, watch: Watch, subject: Subject, spool: Spool) -> None:
        self._is_mariadb = isinstance(subject.applied, DomainSet)
        self.applied, self.room, self.changes = subject.applied, subject.limit, subject.changes
        self._watch, self._is_cascade = watch, bool(watch.child_columns)
        self._ancestors = subject.ancestors
        self._columns = _columns_to_match(watch, subject.table)
        self._epoch = sum(epoch.since in self.applied for epoch in watch.epochs[1:])
        self._buffer = RowBuffer(spool)
        if not self._is_cascade:
            self.changes.keys, self.changes.only_inserts = self._buffer, bool(watch.columns)
        self._encodings: tuple[Encoding, ...] = ()
        self._forms: list[tuple[Column, Encoding]] = []
        self._converters: list[Callable[[bytes], bytes]] = []
        self._decoders: dict[tuple[int, bytes], tuple[Decoder, bool]] = {}
        # A key of one column is held without its tuple, which would double the cost of a row.
        self._is_bare = len(watch.columns) == 1 and not self._is_cascade
        self._raw: set[Any] = set()
        self._converted: set[_Image] = set()
        self._event_bytes = 0
        # The events of a bulk insert that wait to be decoded together, and the size of a row in the one before them.
        self._bulk_events: list[bytes] = []
        self._bulk_row_bytes = 0
        # The transactions whose deletes may have cascaded through our table's parent.
        self._cascading: set[Gtid] = set()
        self._has_dropped_key = any(w.until and w.until not in self.applied for w in from_notes(subject.table.notes))

    def pass_ddl(self, gtid: Gtid) -> None:
        upcoming = self._watch.epochs[self._epoch + 1 : self._epoch + 2]
        if upcoming and upcoming[0].since == gtid:
            self.flush()  # The events that wait are of the table as it was.
            self._epoch += 1
            self._encodings = ()
        else:
            self.changes.altered = True

    def take(
        self, gtid: Gtid, encodings: tuple[Encoding, ...], kind: int, bitmaps: bytes, data: bytes, at: int, end: int
    ) -> int:
        """Read one event. Returns how many new values it held."""
        action = events.ROW_EVENTS[kind][0]
        if action not in self._watch.actions or not self.changes.is_usable:
            return 0
        if not self._watch.names:
            self.changes.needs_copy = f"{self._watch.table}, whose changes cascade into it, has been created"
            return 0
        if not self._watch.columns or not self._columns:
            if self._is_cascade:
                self._cascading.add(gtid)
            self._suspect(None, None if self._has_dropped_key else self._is_covered_by)
            return 0
        if encodings is not self._encodings and not self._adopt(encodings):
            return 0
        decode, is_whole = self._decoders.get((kind, bitmaps)) or self._make_decoder(kind, bitmaps)
        before = len(self._raw) + len(self._converted)
        self.changes.only_inserts &= action == "insert" or self._is_cascade
        is_bulk = end - at > _BULK_EVENT_BYTES and action == "insert" and self._has_bulk_form(bitmaps)
        if is_bulk and self._bulk_row_bytes:
            return self._take_bulk(data[at:end])
        if is_whole and not self._is_cascade:
            self.changes.changed = True
            stopped = decode(data, at, end, self._raw.add)
        else:
            images: list[_Image] = []
            stopped = decode(data, at, end, images.append)
            (self._take_parents if self._is_cascade else self._take_minimal)(action, images)
        if stopped != end:
            raise ValueError(f"the rows of {self._watch.table} do not fill their event")
        held = len(self._raw) + len(self._converted)
        if is_bulk and held - before >= _BULK_EVENT_ROWS:
            self._bulk_row_bytes = (end - at) // (held - before)
        self._event_bytes += end - at
        if held > _HELD_VALUES or self._event_bytes > _HELD_EVENT_BYTES:
            self.flush()
        return held - before

    def _has_bulk_form(self, bitmaps: bytes) -> bool:
        """Whether the event has every column, and the key is one integer of a width that numpy has."""
        every = (1 << len(self._encodings)) - 1
        return (
            self._is_bare and is_plain_integer(self._forms[0][1]) and int.from_bytes(bitmaps, "little") & every == every
        )

    def _take_bulk(self, rows: bytes) -> int:
        """Returns an estimate of their number."""
        self._bulk_events.append(rows)
        self._event_bytes += len(rows)
        count = len(rows) // self._bulk_row_bytes
        if self._event_bytes > _BULK_BYTES:
            self.flush()
        return count

    def _bulk_keys(self) -> pa.Array:
        """With the keys that were decoded one by one, so that none is listed twice."""
        try:
            raw = inserted_keys(self._bulk_events, self._encodings, self._watch.epochs[self._epoch].ordinals[0])
        except ValueError as error:
            raise ServerError(
                f"the binlog holds rows of {self._watch.table} that cannot be read: {error}",
                remedy=f"Check the binlog with mysqlbinlog. If it is damaged, {RESNAPSHOT}.",
            ) from error
        if None in self._raw:
            raise self._null_key()
        keys = distinct_integers(*self._forms[0], b"".join([raw, *self._raw]))
        self._bulk_events, self._bulk_row_bytes = [], 0
        self._raw.clear()
        return keys

    def flush(self) -> None:
        fields = [column.field for column in self._columns]
        batches = [rows_of(fields, self._converted)] if self._converted else []
        if self._bulk_events:
            batches.append(pa.table([self._bulk_keys()], names=fields))
        if self._raw:
            columns: list[Collection[Any]] = [self._raw]
            if not self._is_bare:
                columns = [[*map(itemgetter(index), self._raw)] for index in range(len(self._forms))]
            if any(None in column for column in columns):
                raise self._null_key()
            batches.append(pa.table([convert_all(*form, raw) for form, raw in zip(self._forms, columns)], names=fields))
        if batches:
            self._buffer.append(pa.concat_tables(batches).combine_chunks())
            self._raw.clear()
            self._converted.clear()
        self._event_bytes = 0

    def _null_key(self) -> ServerError:
        return ServerError(
            f"the binlog holds a row of {self._watch.table} whose key is NULL",
            remedy="Run `shardferry tables resnapshot` for the table.",
        )

    def _adopt(self, encodings: tuple[Encoding, ...]) -> bool:
        self.flush()
        epoch = self._watch.epochs[self._epoch]
        if not self._fits(encodings, epoch):
            self.changes.needs_copy = f"the columns of {self._watch.table} changed, and the binlog does not say how"
            return False
        self._forms = [
            (column, encodings[i]) for column, i in zip(self._watch.columns[: len(self._columns)], epoch.ordinals)
        ]
        try:
            self._converters = [converter(*form) for form in self._forms]
        except TableError as error:
            self.changes.error = error
            return False
        self._encodings = encodings
        self._decoders.clear()
        return True

    def _fits(self, encodings: tuple[Encoding, ...], epoch: Epoch) -> bool:
        """Whether the logged row has exactly the columns that we know of."""
        if len(encodings) < epoch.width:
            return False
        trailing = tuple(encoding.type for encoding in encodings[epoch.width :])
        if epoch.trailing is not None:
            return trailing == epoch.trailing
        # An ALTER can change the number of MariaDB's hashes without naming them. They come last, so move no column.
        return not trailing or (self._is_mariadb and set(trailing) == {BIGINT})

    def _make_decoder(self, kind: int, bitmaps: bytes) -> tuple[Decoder, bool]:
        width = (len(self._encodings) + 7) // 8
        images = tuple(int.from_bytes(bitmaps[at : at + width], "little") for at in range(0, len(bitmaps), width))
        ordinals = self._watch.epochs[self._epoch].ordinals
        is_whole = all(image >> ordinal & 1 for image in images for ordinal in ordinals)
        partial, bare = kind == events.PARTIAL_UPDATE, is_whole and self._is_bare
        made = decoder(self._encodings, ordinals, images, partial=partial, bare=bare), is_whole
        self._decoders[kind, bitmaps] = made
        return made

    def _take_minimal(self, action: str, images: list[_Image]) -> None:
        """A minimal image leaves out the key columns that an update kept, or that an insert left to their default."""
        self.changes.changed = True
        defaults = self._watch.epochs[self._epoch].defaults
        for image in [image for pair in _pairs(images) for image in pair] if action == "update" else images:
            fills = defaults if action == "insert" else (None,) * len(image)
            if any(value is ABSENT and fill is None for value, fill in zip(image, fills)):
                self.changes.needs_copy = "a minimal row image left out its key; binlog_row_image=FULL avoids this"
                return
            if None in image:
                raise self._null_key()
            parts = zip(image, fills, self._converters)
            self._converted.add(tuple((f or "").encode() if v is ABSENT else convert(v) for v, f, convert in parts))

    def _take_parents(self, action: str, images: list[_Image]) -> None:
        if action == "update":
            pairs = [(old, new) for old, new in _pairs(images) if old != new or self._watch.is_versioned]
            images = [image for pair in pairs for image in pair]
        for image in (whole[: len(self._columns)] for whole in images):
            if ABSENT in image and self._watch.descent and action != "delete":
                self.changes.needs_copy = (
                    f"a minimal row image of {self._watch.table} left out the columns that lead to its children;"
                    " binlog_row_image=FULL avoids this"
                )
            elif ABSENT in image:
                self._suspect(None)
            elif None not in image:
                self._suspect(self._buffer)
                self._raw.add(image)

    def _is_covered_by(self, high_watermark: str) -> bool:
        covered = type(self.applied).parse(parse_watermark(high_watermark)[0])
        return any(gtid in covered for gtid in self._cascading)

    def _suspect(self, values: RowBuffer | None, is_covered_by: Callable[[str], bool] | None = None) -> None:
        self.changes.changed, self.changes.only_inserts = True, False
        found = Suspects(self._columns, values, self._watch.sets_null, is_covered_by)
        if descent := self._watch.descent:
            if (descent, found) not in self._ancestors:
                self._ancestors.append((descent, found))
        elif self._is_cascade and found not in self.changes.suspects:
            self.changes.suspects.append(found)


def _columns_to_match(watch: Watch, table: Table) -> tuple[Column, ...]:
    """The columns in which rows hold the watched values."""
    if not watch.descent:
        return table.select(watch.child_columns) if watch.child_columns else table.key_columns
    # They may be an ancestor's, which is not described here. They compare as the watched ones do.
    if not watch.columns:
        return tuple(Column(name, "") for name in watch.child_columns)
    return tuple(replace(column, name=name) for column, name in zip(watch.columns, watch.child_columns))


def _pairs(images: list[_Image]) -> Iterator[tuple[_Image, _Image]]:
    """The old and new image of each updated row, the new one completed from the old."""
    for old, new in zip(images[0::2], images[1::2]):
        yield old, tuple(before if after is ABSENT else after for before, after in zip(old, new))
