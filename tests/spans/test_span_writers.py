"""Writers that race, from the creation of the database onwards."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from shardferry.errors import SpanError
from shardferry.spans import Span, SpanConfig, SpanEntry, SpanStore

ROUNDS = 12
ALL = Span(b"", b"\xff")

# In each round every writer wants a span with a start of its own, so the primary key alone would admit them all.
WRITER = """
import sys
from shardferry.errors import SpanError
from shardferry.spans import Span, SpanConfig, SpanEntry, SpanStore

url, writer, rounds = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
print("ready", flush=True)
sys.stdin.read()
with SpanStore.open(url) as store:
    for n in range(rounds):
        try:
            store.update([], [SpanEntry(Span(bytes([n, writer]), bytes([n, 99])), SpanConfig())])
            print("won")
        except SpanError:
            print("lost")
"""


def test_one_thread_wins_each_contested_gap(store_url):
    together = threading.Barrier(4, timeout=60)

    def write(writer):
        wins = 0
        together.wait()
        with SpanStore.open(store_url) as store:
            for n in range(ROUNDS):
                together.wait()
                try:
                    store.update([], [SpanEntry(Span(bytes([n, writer]), bytes([n, 99])), SpanConfig())])
                    wins += 1
                except SpanError as error:
                    assert "overlaps the stored span" in str(error)
        return wins

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(write, range(4))) == ROUNDS
    with SpanStore.open(store_url) as store:
        assert [entry.span.start[0] for entry in store.get([ALL])] == list(range(ROUNDS))


@pytest.mark.slow
def test_one_process_wins_each_contested_gap(store_url):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        writers = [
            stack.enter_context(
                subprocess.Popen([sys.executable, "-c", WRITER, store_url, str(n), str(ROUNDS)], **pipes)
            )
            for n in range(3)
        ]
        assert [writer.stdout.readline() for writer in writers] == ["ready\n"] * 3
        for writer in writers:
            writer.stdin.close()
        assert sum(writer.stdout.read().count("won") for writer in writers) == ROUNDS
        assert [writer.wait() for writer in writers] == [0] * 3
    with SpanStore.open(store_url) as store:
        assert [entry.span.start[0] for entry in store.get([ALL])] == list(range(ROUNDS))
