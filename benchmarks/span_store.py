"""Times `get` and `update` on a small and a large span store, on SQLite and PostgreSQL.

    python benchmarks/span_store.py [--large 1000000] [--samples 300]

Exits with 1 if a median on the large store is more than twice that on the small one.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from shardferry.sharding import KeyRange
from shardferry.spans import Span, SpanConfig, SpanEntry, SpanStore
from shardferry.spans.keys import table_span

SMALL = 1000
SPANS_PER_TABLE = 100
SPANS_PER_REQUEST = 10
LOAD_STEP = 10_000
ALLOWED_RATIO = 2


def nth_span(n: int) -> Span:
    table, part = divmod(n, SPANS_PER_TABLE)
    return table_span("reshard", f"table_{table:07}", KeyRange(bytes([part + 1]), bytes([part + 2])))


def fill(store: SpanStore, size: int) -> None:
    config = SpanConfig()
    for start in range(0, size, LOAD_STEP):
        store.update([], [SpanEntry(nth_span(n), config) for n in range(start, min(start + LOAD_STEP, size))])


def get(store: SpanStore, spans: list[Span]) -> None:
    if len(store.get(spans)) != len(spans):
        raise AssertionError("the store lost a span")


def update(store: SpanStore, spans: list[Span]) -> None:
    """Half of the spans are deleted and put back, and half are changed in place."""
    config = SpanConfig(priority=random.randrange(1000))
    store.update(spans[::2], [SpanEntry(span, config) for span in spans])


def seconds(operation: Callable[[SpanStore, list[Span]], None], store: SpanStore, size: int) -> float:
    spans = [nth_span(n) for n in random.sample(range(size), SPANS_PER_REQUEST)]
    started = time.perf_counter()
    operation(store, spans)
    return time.perf_counter() - started


def compare(database: str, url_of: Callable[[str], str], size: int, samples: int) -> list[float]:
    ratios = []
    with (
        SpanStore.open(url_of("small"), table="small") as small,
        SpanStore.open(url_of("large"), table="large") as large,
    ):
        fill(small, SMALL)
        fill(large, size)
        for operation in (get, update):
            # In turns, so that other work on the machine slows both alike.
            pairs = [(seconds(operation, small, SMALL), seconds(operation, large, size)) for _ in range(samples)]
            few, many = (statistics.median(times) * 1000 for times in zip(*pairs))
            ratios.append(many / few)
            print(f"{database:<12}{operation.__name__:<8}{few:>11.2f} ms{many:>13.2f} ms{many / few:>8.2f}", flush=True)
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--large", type=int, default=1_000_000, help="spans in the large store")
    parser.add_argument("--samples", type=int, default=300, help="requests timed for each median")
    options = parser.parse_args()
    if options.large < SMALL or options.samples < 1:
        parser.error(f"--large must be at least {SMALL}, and --samples at least 1")

    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.postgres import local_postgres

    random.seed(0)
    print(f"Median time of a request for {SPANS_PER_REQUEST} random spans, by the number of spans stored")
    print(f"{'':<20}{SMALL:>14,}{options.large:>16,}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as folder:
        ratios = compare("SQLite", lambda name: f"sqlite:///{folder}/{name}.db", options.large, options.samples)
    with local_postgres() as port:
        url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
        ratios += compare("PostgreSQL", lambda _name: url, options.large, options.samples)
    return int(max(ratios) > ALLOWED_RATIO)


if __name__ == "__main__":
    sys.exit(main())
