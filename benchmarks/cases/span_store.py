"""Times `get` and `update` on a small and a large span store, on SQLite and PostgreSQL."""

import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.rig import Rig
from benchmarks.sheet import Sheet, require_equal
from shardferry.sharding import KeyRange
from shardferry.spans import Span, SpanConfig, SpanEntry, SpanStore
from shardferry.spans.keys import table_span

SMALL = 1000
SPANS_PER_TABLE = 100
SPANS_PER_REQUEST = 10
LOAD_STEP = 10_000
SAMPLES = 300
ALLOWED_RATIO = 2


def nth_span(n: int) -> Span:
    table, part = divmod(n, SPANS_PER_TABLE)
    return table_span("reshard", f"table_{table:07}", KeyRange(bytes([part + 1]), bytes([part + 2])))


def fill(store: SpanStore, size: int) -> None:
    config = SpanConfig()
    for start in range(0, size, LOAD_STEP):
        store.update([], [SpanEntry(nth_span(n), config) for n in range(start, min(start + LOAD_STEP, size))])


def get(store: SpanStore, spans: list[Span]) -> None:
    require_equal("spans found", len(store.get(spans)), len(spans))


def update(store: SpanStore, spans: list[Span]) -> None:
    """Half of the spans are deleted and put back, and half are changed in place."""
    config = SpanConfig(priority=random.randrange(1000))
    store.update(spans[::2], [SpanEntry(span, config) for span in spans])


def seconds(operation: Callable[[SpanStore, list[Span]], None], store: SpanStore, size: int) -> float:
    spans = [nth_span(n) for n in random.sample(range(size), SPANS_PER_REQUEST)]
    started = time.perf_counter()
    operation(store, spans)
    return time.perf_counter() - started


def compare(sheet: Sheet, database: str, url_of: Callable[[str], str], size: int) -> None:
    with (
        SpanStore.open(url_of("small"), table="small") as small,
        SpanStore.open(url_of("large"), table="large") as large,
    ):
        fill(small, SMALL)
        fill(large, size)
        for operation in (get, update):
            # In turns, so that other work on the machine slows both alike.
            pairs = [(seconds(operation, small, SMALL), seconds(operation, large, size)) for _ in range(SAMPLES)]
            few, many = (statistics.median(times) * 1000 for times in zip(*pairs))
            name = f"{database} {operation.__name__}"
            sheet.record(f"{name}, {SMALL:,} spans, ms", few)
            sheet.record(f"{name}, {size:,} spans, ms", many)
            sheet.at_most(f"{name}, times as long", many / few, ALLOWED_RATIO)


def growth(rig: Rig, sheet: Sheet) -> None:
    sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
    from support.postgres import local_postgres

    random.seed(0)
    sheet.work = f"Median of {SAMPLES} requests for {SPANS_PER_REQUEST} random spans, by the number of spans stored"
    size, folder = max(2 * SMALL, rig.sized(1_000_000)), rig.folder("spans")
    compare(sheet, "SQLite", lambda name: f"sqlite:///{folder}/{name}.db", size)
    with local_postgres() as port:
        compare(sheet, "PostgreSQL", lambda _name: f"postgresql://postgres@127.0.0.1:{port}/postgres", size)
