"""Turn the row events of one watched table into changed keys, or into suspects of a cascade."""

from collections.abc import Callable, Collection, Iterator
from operator import itemgetter
from typing import Any

import pyarrow as pa

from shardferry.connectors.mysql.binlog import events
from shardferry.connectors.mysql.binlog.gtids import DomainSet, Gtid
from shardferry.connectors.mysql.binlog.images import ABSENT, Decoder, Encoding, decoder
from shardferry.connectors.mysql.binlog.keys import convert_all, converter
from shardferry.connectors.mysql.source.hidden_columns import BIGINT
from shardferry.connectors.mysql.source.watches import Epoch, Watch
from shardferry.connectors.source import Suspects, TableChanges
from shardferry.errors import ServerError, TableError
from shardferry.model.row_buffer import RowBuffer, Spool
from shardferry.model.schema import Column, Table, rows_of

# Values wait in a set, where a hot row is one entry, and move to the spool at this count or size.
_HELD_VALUES = 100_000
_HELD_EVENT_BYTES = 64 << 20

_Image = tuple[Any, ...]


class Watcher:
    """The reader of one Watch's row events during one batch. What it finds goes into `changes`."""

    def __init__(
        self, watch: Watch, table: Table, applied: Any, room: int, changes: TableChanges, spool: Spool
    ) -> None:
        self._is_mariadb = isinstance(applied, DomainSet)
        self.applied, self.room, self.changes = applied, room, changes
        self._watch, self._is_cascade = watch, bool(watch.child_columns)
        self._columns = table.select(watch.child_columns) if self._is_cascade else table.key_columns
        self._epoch = sum(epoch.since in applied for epoch in watch.epochs[1:])
        self._buffer = RowBuffer(spool)
        if not self._is_cascade:
            changes.keys = self._buffer
        self._encodings: tuple[Encoding, ...] = ()
        self._forms: list[tuple[Column, Encoding]] = []
        self._converters: list[Callable[[bytes], bytes]] = []
        self._decoders: dict[tuple[int, bytes], tuple[Decoder, bool]] = {}
        # A key of one column is held without its tuple, which would double the cost of a row.
        self._is_bare = len(watch.columns) == 1 and not self._is_cascade
        self._raw: set[Any] = set()
        self._converted: set[_Image] = set()
        self._event_bytes = 0

    def pass_ddl(self, gtid: Gtid) -> None:
        upcoming = self._watch.epochs[self._epoch + 1 : self._epoch + 2]
        if upcoming and upcoming[0].since == gtid:
            self._epoch += 1
            self._encodings = ()
        else:
            self.changes.altered = True

    def take(self, encodings: tuple[Encoding, ...], kind: int, bitmaps: bytes, data: bytes, at: int, end: int) -> int:
        """Read one event. Returns how many new values it held."""
        action = events.ROW_EVENTS[kind][0]
        if action not in self._watch.actions or not self.changes.is_usable:
            return 0
        if not self._watch.names:
            self.changes.needs_copy = f"{self._watch.table}, whose changes cascade into it, has been created"
            return 0
        if not self._watch.columns or not self._columns:
            self._suspect(None)
            return 0
        if encodings is not self._encodings and not self._adopt(encodings):
            return 0
        decode, is_whole = self._decoders.get((kind, bitmaps)) or self._make_decoder(kind, bitmaps)
        before = len(self._raw) + len(self._converted)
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
        self._event_bytes += end - at
        if held > _HELD_VALUES or self._event_bytes > _HELD_EVENT_BYTES:
            self.flush()
        return held - before

    def flush(self) -> None:
        fields = [column.field for column in self._columns]
        batches = [rows_of(fields, self._converted)] if self._converted else []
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
        self._forms = [(column, encodings[i]) for column, i in zip(self._watch.columns, epoch.ordinals)]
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
        for image in images:
            if ABSENT in image:
                self._suspect(None)
            elif None not in image:
                self._suspect(self._buffer)
                self._raw.add(image)

    def _suspect(self, values: RowBuffer | None) -> None:
        self.changes.changed = True
        found = Suspects(self._columns, values, self._watch.sets_null)
        if self._is_cascade and found not in self.changes.suspects:
            self.changes.suspects.append(found)


def _pairs(images: list[_Image]) -> Iterator[tuple[_Image, _Image]]:
    """The old and new image of each updated row, the new one completed from the old."""
    for old, new in zip(images[0::2], images[1::2]):
        yield old, tuple(before if after is ABSENT else after for before, after in zip(old, new))
