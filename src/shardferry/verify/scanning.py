"""Pass over a table on all its shards together, one range of keys at a time. Each row is read once."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import pyarrow as pa

from shardferry.connectors.verify import Page, Pager, Pairer, SourceVerifyReader, View
from shardferry.model.row_buffer import value_bytes
from shardferry.planning.streams import Stream
from shardferry.verify.comparing import Comparison, lacking
from shardferry.verify.readers import Subject

_FIRST_ROWS, _MAX_ROWS, _GROWTH = 1000, 100_000, 8
# A read holds the table's metadata lock, and a user's ALTER waits for it.
_READ_SECONDS = 2.0


@dataclass(frozen=True)
class Stretch:
    """A range of keys, as read at no one instant: its differences are only suspicions."""

    rows: dict[Stream, int]
    comparisons: dict[Stream, Comparison]
    # Where a later verification could go on from, if anywhere.
    cursor: str | None


@dataclass(frozen=True, eq=False)
class _Side:
    """One shard's part in the streams."""

    read: Callable[[str | None, str | None, int], Page]
    streams: list[Stream]
    is_source: bool


def scan(subject: Subject, cursor: str | None) -> Iterator[Stretch]:
    """May raise LayoutChanged."""
    subject.await_turn({}, {})
    target = subject.crew.targets[subject.streams[0].target]
    return _scan_by_key(subject, target, cursor) if isinstance(target, Pairer) else _scan_by_range(subject, cursor)


def _scan_by_range(subject: Subject, cursor: str | None) -> Iterator[Stretch]:
    sides = _sides(subject)
    lead, limit = sides[0], min(_FIRST_ROWS, subject.row_limit(1))
    began, first = time.monotonic(), lead.read(cursor, None, limit)
    following = _next_limit(subject, limit, [first], time.monotonic() - began)
    while True:
        began = time.monotonic()
        lead, pages, ahead = _read_range(subject, sides, lead, first, cursor, (limit, following))
        limit, following = following, _next_limit(subject, following, pages.values(), time.monotonic() - began)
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
        if ahead is None:
            return
        first = ahead


def _scan_by_key(subject: Subject, target: Pairer, cursor: str | None) -> Iterator[Stretch]:
    """Look the source's rows up on the target, and then the target's other rows on the source."""
    [stream] = subject.streams
    source, view = subject.crew.sources[stream.source], subject.source_view(stream)
    limit = min(_FIRST_ROWS, subject.row_limit(1))
    while True:
        began = time.monotonic()
        with source.instant(view.table):
            page = source.page(view, cursor, None, limit)
        limit, cursor = _next_limit(subject, limit, [page], time.monotonic() - began), page.cursor
        subject.await_turn({stream: page.rows}, {})
        comparison = subject.compare(stream, page.rows, target.pair(view, page.rows))
        yield Stretch({stream: page.rows.num_rows}, {stream: comparison}, cursor)
        if cursor is None:
            break
    only_keys = replace(view, placing=view.table.key_columns, compared=(), initial_filter=())
    for unpaired in target.unpaired(view):
        for start in range(0, unpaired.num_rows, limit):
            keys = unpaired[start : start + limit]
            subject.await_turn({}, {stream: keys.num_rows})
            with source.instant(view.table):
                present = source.lookup(only_keys, keys)
            yield Stretch({stream: 0}, {stream: Comparison(lacking(view, keys, present))}, None)


def _next_limit(subject: Subject, limit: int, pages: Iterable[Page], seconds: float) -> int:
    row_bytes = max(value_bytes(page.rows) / max(page.rows.num_rows, 1) for page in pages)
    by_time = int(limit * _READ_SECONDS / max(seconds, 1e-3))
    return max(1, min(limit * _GROWTH, by_time, _MAX_ROWS, subject.row_limit(row_bytes)))


def _read_range(
    subject: Subject, sides: Sequence[_Side], lead: _Side, first: Page, after: str | None, limits: tuple[int, int]
) -> tuple[_Side, dict[_Side, Page], Page | None]:
    """The lead's page ends the range. A shard with far more rows in it takes the lead, which narrows the range.

    While the others read this range, the lead reads its next page. `limits` are those of its two pages.
    """
    submit = subject.crew.pool.submit
    while True:
        ahead = None if first.cursor is None else submit(lead.read, first.cursor, None, limits[1])
        futures = {
            side: submit(side.read, after, first.cursor, 2 * limits[0] + 1) for side in sides if side is not lead
        }
        wait([*futures.values(), *filter(None, [ahead])])
        pages = {side: future.result() for side, future in futures.items()}
        following = ahead.result() if ahead else None
        fuller = next((side for side, page in pages.items() if page.cursor not in (None, first.cursor)), None)
        if fuller is None:
            return lead, pages | {lead: first}, following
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
        *(
            _Side(partial(cast(Pager, crew.targets[n]).page, subject.target_view(n)), each, False)
            for n, each in targets.items()
        ),
    ]


def _page(
    source: SourceVerifyReader, lock: threading.Lock, view: View, after: str | None, up_to: str | None, limit: int
) -> Page:
    # Copies that began at different times need a read each under an initial filter, and share one connection.
    with lock, source.instant(view.table):
        return source.page(view, after, up_to, limit)
