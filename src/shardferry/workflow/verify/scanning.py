"""Pass over a table on all its shards together, one range of keys at a time. Each row is read once."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from shardferry.audit import Page, View
from shardferry.planning import Stream
from shardferry.sources.audit import SourceAudit
from shardferry.spool import value_bytes
from shardferry.workflow.verify.comparing import Comparison
from shardferry.workflow.verify.crew import Subject

_FIRST_ROWS, _MOST_ROWS, _GROWTH = 1000, 200_000, 8
# A read holds the table's metadata lock, and a user's ALTER waits for it.
_READ_SECONDS = 2.0


@dataclass(frozen=True)
class Stretch:
    """A range of keys, as read at no one instant: its differences are only suspicions."""

    rows: dict[Stream, int]
    comparisons: dict[Stream, Comparison]
    # Where to go on from; None at the table's end.
    cursor: str | None


@dataclass(frozen=True, eq=False)
class _Side:
    """One shard's part in the streams."""

    read: Callable[[str | None, str | None, int], Page]
    streams: list[Stream]
    is_source: bool


def scan(subject: Subject, cursor: str | None) -> Iterator[Stretch]:
    """May raise LayoutChanged."""
    sides = _sides(subject)
    lead, limit = sides[0], min(_FIRST_ROWS, subject.row_limit(1))
    subject.await_turn({}, {})
    while True:
        began = time.monotonic()
        lead, pages = _read_range(subject, sides, lead, cursor, limit)
        by_time = int(limit * _READ_SECONDS / max(time.monotonic() - began, 1e-3))
        expected: dict[Stream, pa.Table] = {}
        found: dict[Stream, pa.Table] = {}
        for side, page in pages.items():
            if side.is_source:
                expected |= subject.expected(page.rows, side.streams)
            else:
                found |= subject.found(page.rows, side.streams)
        subject.await_turn(expected, {s: max(0, found[s].num_rows - expected[s].num_rows) for s in found})
        cursor = pages[lead].cursor
        comparisons = {stream: subject.compare(stream, expected[stream], found[stream]) for stream in expected}
        yield Stretch({stream: rows.num_rows for stream, rows in expected.items()}, comparisons, cursor)
        if cursor is None:
            return
        row_bytes = max(value_bytes(page.rows) / max(page.rows.num_rows, 1) for page in pages.values())
        limit = max(1, min(limit * _GROWTH, by_time, _MOST_ROWS, subject.row_limit(row_bytes)))


def _read_range(
    subject: Subject, sides: Sequence[_Side], lead: _Side, after: str | None, limit: int
) -> tuple[_Side, dict[_Side, Page]]:
    """The lead's page ends the range. A shard with far more rows in it takes the lead, which narrows the range."""
    first = lead.read(after, None, limit)
    while True:
        futures = {
            side: subject.crew.pool.submit(side.read, after, first.cursor, 2 * limit + 1)
            for side in sides
            if side is not lead
        }
        wait(futures.values())
        pages = {side: future.result() for side, future in futures.items()}
        fuller = next((side for side, page in pages.items() if page.cursor not in (None, first.cursor)), None)
        if fuller is None:
            return lead, pages | {lead: first}
        lead, first = fuller, pages[fuller]


def _sides(subject: Subject) -> list[_Side]:
    sources: dict[tuple[str, View], list[Stream]] = defaultdict(list)
    targets: dict[str, list[Stream]] = defaultdict(list)
    for stream in subject.streams:
        sources[stream.source, subject.source_view(stream)].append(stream)
        targets[stream.target].append(stream)
    crew, locks = subject.crew, {name: threading.Lock() for name in subject.routes}
    return [
        *(_Side(partial(_page, crew.sources[n], locks[n], view), each, True) for (n, view), each in sources.items()),
        *(_Side(partial(crew.targets[n].page, subject.target_view(n)), each, False) for n, each in targets.items()),
    ]


def _page(
    source: SourceAudit, lock: threading.Lock, view: View, after: str | None, up_to: str | None, limit: int
) -> Page:
    # Copies that began at different times need a read each under an initial filter, and share one connection.
    with lock, source.instant(view.table):
        return source.page(view, after, up_to, limit)
