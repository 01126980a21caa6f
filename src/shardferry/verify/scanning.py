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

from shardferry.connectors.verify import Page, Pager, Pairer, View
from shardferry.engine.copy import FIRST_CHUNK_ROWS, next_chunk_rows
from shardferry.model.flow import Stream
from shardferry.model.row_buffer import value_bytes
from shardferry.verify.comparing import Comparison, lacking
from shardferry.verify.readers import TableCheck

_MAX_ROWS = 100_000


@dataclass(frozen=True)
class ScannedRange:
    """A range of keys as the shards showed it at different instants, so that its differences need a recheck."""

    comparisons: dict[Stream, Comparison]
    # Where a later verification could go on from, if anywhere.
    cursor: str | None


@dataclass(frozen=True, eq=False)
class _Side:
    """A source or target shard to page through, and the streams that its rows are split among."""

    read: Callable[[str | None, str | None, int], Page]
    streams: list[Stream]
    is_source: bool


def scan(check: TableCheck, cursor: str | None) -> Iterator[ScannedRange]:
    """May raise SchemaChanged."""
    check.throttle({}, {})
    target = check.readers.targets[check.streams[0].target]
    return _scan_by_key(check, target, cursor) if isinstance(target, Pairer) else _scan_by_range(check, cursor)


def _scan_by_range(check: TableCheck, cursor: str | None) -> Iterator[ScannedRange]:
    sides = _sides(check)
    lead, limit = sides[0], min(FIRST_CHUNK_ROWS, check.row_limit(1))
    began, first = time.monotonic(), lead.read(cursor, None, limit)
    following = _next_limit(check, limit, [first], time.monotonic() - began)
    while True:
        began = time.monotonic()
        lead, pages, ahead = _read_range(check, sides, lead, first, cursor, (limit, following))
        limit, following = following, _next_limit(check, following, pages.values(), time.monotonic() - began)
        expected: dict[Stream, pa.Table] = {}
        found: dict[Stream, pa.Table] = {}
        for side, page in sorted(pages.items(), key=lambda item: not item[0].is_source):
            if side.is_source:
                expected |= check.expected(page.rows, side.streams)
            else:
                found |= check.found(page.rows, side.streams, expected)
        check.throttle(expected, {s: max(0, found[s].num_rows - expected[s].num_rows) for s in found})
        cursor = pages[lead].cursor
        comparisons = {stream: check.compare(stream, expected[stream], found[stream]) for stream in expected}
        yield ScannedRange(comparisons, cursor)
        if ahead is None:
            return
        first = ahead


def _scan_by_key(check: TableCheck, target: Pairer, cursor: str | None) -> Iterator[ScannedRange]:
    """Look the source's rows up on the target, and then the target's other rows on the source."""
    [stream] = check.streams
    source, view = check.readers.sources[stream.source], check.source_view(stream)
    limit = min(FIRST_CHUNK_ROWS, check.row_limit(1))
    while True:
        began = time.monotonic()
        with source.instant(view.table):
            page = source.page(view, cursor, None, limit)
        limit, cursor = _next_limit(check, limit, [page], time.monotonic() - began), page.cursor
        check.throttle({stream: page.rows}, {})
        comparison = check.compare(stream, page.rows, target.pair(view, page.rows))
        yield ScannedRange({stream: comparison}, cursor)
        if cursor is None:
            break
    only_keys = replace(view, placing=view.table.key_columns, compared=(), initial_filter=())
    for unpaired in target.unpaired(view):
        for start in range(0, unpaired.num_rows, limit):
            keys = unpaired[start : start + limit]
            check.throttle({}, {stream: keys.num_rows})
            with source.instant(view.table):
                present = source.lookup(only_keys, keys)
            yield ScannedRange({stream: Comparison(lacking(view, keys, present))}, None)


def _next_limit(check: TableCheck, limit: int, pages: Iterable[Page], seconds: float) -> int:
    row_bytes = max(value_bytes(page.rows) / max(page.rows.num_rows, 1) for page in pages)
    return next_chunk_rows(limit, seconds, min(_MAX_ROWS, check.row_limit(row_bytes)))


def _read_range(
    check: TableCheck, sides: Sequence[_Side], lead: _Side, first: Page, after: str | None, limits: tuple[int, int]
) -> tuple[_Side, dict[_Side, Page], Page | None]:
    """Read one key range on every shard. The `lead` shard's page sets its end; one with far more rows takes over.

    While the others read this range, the lead reads its next page. `limits` are those of its two pages.
    """
    submit = check.readers.pool.submit
    while True:
        ahead = None if first.cursor is None else submit(lead.read, first.cursor, None, limits[1])
        others = [side for side in sides if side is not lead]
        futures = {side: submit(side.read, after, first.cursor, 2 * limits[0] + 1) for side in others}
        wait([*futures.values(), *filter(None, [ahead])])
        pages = {side: future.result() for side, future in futures.items()}
        following = ahead.result() if ahead else None
        fuller = next((side for side, page in pages.items() if page.cursor not in (None, first.cursor)), None)
        if fuller is None:
            return lead, pages | {lead: first}, following
        lead, first = fuller, pages[fuller]


def _sides(check: TableCheck) -> list[_Side]:
    sources: dict[tuple[str, View], list[Stream]] = defaultdict(list)
    targets: dict[str, list[Stream]] = defaultdict(list)
    for stream in check.streams:
        sources[stream.source, check.source_view(stream)].append(stream)
        targets[stream.target].append(stream)
    locks = {name: threading.Lock() for name in check.routes}

    def read_source(name: str, view: View, after: str | None, up_to: str | None, limit: int) -> Page:
        source = check.readers.sources[name]
        # Copies that began at different times need a read each under an initial filter, and share one connection.
        with locks[name], source.instant(view.table):
            return source.page(view, after, up_to, limit)

    sides = [_Side(partial(read_source, *key), streams, is_source=True) for key, streams in sources.items()]
    for name, streams in targets.items():
        target = cast(Pager, check.readers.targets[name])
        sides.append(_Side(partial(target.page, check.target_view(name)), streams, is_source=False))
    return sides
