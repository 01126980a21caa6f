"""Find the changed keys, and open a snapshot in which every one of those changes can be read.

MySQL sends an event before its commit is visible, so a plain re-read can miss it for good. The snapshot is
therefore bracketed: by G, the transactions visible before it opens, and by P, the end of the log after it has
opened. The keys up to P are read again, so no transaction shows in part. Only G is saved, so whatever was not
yet visible is read again next time.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, reduce
from operator import and_
from typing import Any

from shardferry.connectors.mysql.binlog.collector import Collector
from shardferry.connectors.mysql.binlog.log import CANNOT_READ_BINLOG, Binlog
from shardferry.connectors.mysql.binlog.position import Place, Position, parse_position
from shardferry.connectors.mysql.binlog.reader import Listener, Reader
from shardferry.connectors.mysql.binlog.stamps import Stamps, format_watermark
from shardferry.connectors.mysql.binlog.watcher import Subject
from shardferry.connectors.mysql.source.children import add_children
from shardferry.connectors.source import Changes, GapError, Request, TableChanges
from shardferry.errors import ServerError, TableError, TransientError, blaming
from shardferry.model.schema import Table

# If reading the backlog took longer than this, read what was logged meanwhile too, before opening the snapshot.
_LONG_SCAN_SECONDS = 1.0
_RESCANS = 3


@contextmanager
def bracket(
    binlog: Binlog,
    stamps: Stamps,
    requests: Sequence[Request],
    lock_if_unchanged: Callable[[Table], bool],
    has_indirect_writes: Callable[[str], bool],
) -> Iterator[Changes]:
    """`lock_if_unchanged` locks a table's metadata until the snapshot ends, and tells whether it is as described."""
    positions = {request.position: parse_position(request.position) for request in requests}
    applied = {text: binlog.parse(position.gtids) for text, position in positions.items()}
    subjects = [
        Subject(r.table, applied[r.position], positions[r.position].blind_to_xa, r.limit, TableChanges(r.position))
        for r in requests
    ]
    results = [subject.changes for subject in subjects]
    purged = binlog.purged()
    for subject in subjects:
        if not subject.applied.covers(purged):
            subject.changes.error = gap()
    if not all(result.is_usable for result in results):
        yield Changes(results, reached_present=False)
        return

    collector = Collector(subjects, fold=binlog.fold, has_indirect_writes=cache(has_indirect_writes))
    reader, complete = _read_backlog(binlog, list(positions.values()), collector)
    if not complete:
        gained, _ = reader.applied(binlog.executed())
        if all(before.covers(gained) for before in applied.values()):
            # The batch is full of what cannot be saved yet, such as a large prepared XA transaction. Every
            # later batch would stop at this same place, short of the COMMIT.
            complete = reader.read_to(binlog.end(), may_stop_early=False)
    visible = binlog.executed()
    with binlog.connection.transaction("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"):
        locked: set[int] = set()
        while True:
            for index, subject in enumerate(subjects):
                if subject.changes.changed and subject.changes.is_usable and index not in locked:
                    locked.add(index)
                    subject.changes.altered = not lock_if_unchanged(subject.table)
            if not complete or not all(result.is_usable for result in results):
                break
            reader.read_to(binlog.end(), may_stop_early=False)
            if all(index in locked or not result.changed for index, result in enumerate(results)):
                break
        collector.flush()
        for subject in subjects if all(result.is_usable for result in results) else ():
            if subject.ancestors and subject.table.key:
                with blaming(subject.table.name):
                    add_children(binlog.connection, subject.table, subject.ancestors, subject.changes.keys)
        gained, (_, offset, file) = reader.applied(visible)
        moved = {
            text: str(replace(p, gtids=str(applied[text] | gained), server=binlog.server, file=file, offset=offset))
            for text, p in positions.items()
        }
        for result in results:
            result.position = moved[result.position]
        stamp = stamps.note(reader.last_gtid_event, reader.place) if complete else None
        yield Changes(results, complete, stamp and format_watermark(binlog.executed(), stamp))


def _read_backlog(binlog: Binlog, positions: Sequence[Position], collector: Collector) -> tuple[Reader, bool]:
    began = time.monotonic()
    reader, complete = read_from(binlog, positions, binlog.end(), collector)
    for _ in range(_RESCANS):
        if not complete or time.monotonic() - began < _LONG_SCAN_SECONDS:
            break
        began = time.monotonic()
        complete = reader.read_to(binlog.end(), may_stop_early=True)
    return reader, complete


def read_from(binlog: Binlog, positions: Sequence[Position], end: Place, listener: Listener) -> tuple[Reader, bool]:
    """Read what any of the positions lacks, up to `end` or until the listener is full."""
    if binlog.server and all(position.server == binlog.server and position.file for position in positions):
        shortcut = min(Place.at(position.file, position.offset) for position in positions)
        if shortcut <= end:
            reader = Reader(binlog, shortcut, listener)
            try:
                return reader, reader.read_to(end, may_stop_early=True)
            except ServerError as error:
                # The file is gone, though perhaps with nothing in it that we need: GTIDs will tell.
                if error.code != CANNOT_READ_BINLOG or reader.place != shortcut:
                    raise
    common: Any = reduce(and_, (binlog.parse(position.gtids) for position in positions))
    reader = Reader(binlog, common, listener)
    try:
        return reader, reader.read_to(end, may_stop_early=True)
    except ServerError as error:
        if error.code != CANNOT_READ_BINLOG or common.covers(binlog.purged()):
            raise
        # The next attempt tells which tables have a gap.
        raise TransientError("the source purged binlogs while they were being read") from error


def gap() -> TableError:
    return GapError(
        "the source has purged binlogs that this table still needs",
        remedy="Run `shardferry tables resnapshot` for the table, or set `on_gap: recopy`. Keep binlogs longer.",
    )
