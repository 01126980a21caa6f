"""What bounds memory with many source shards into a lake. benchmarks/cases/shards.py has the megabytes."""

import time

import pytest

from shardferry.connectors.delta.rewrite import Rewrite
from support.faults import fill


@pytest.mark.parametrize(("parallelism", "copies", "merges"), [(4, 2, 1), (1, 1, 1)])
def test_few_shards_are_written_at_once(lake, monkeypatch, tune, parallelism, copies, merges):
    inside, counts, add = set(), [], Rewrite._add

    def counting(self, rows):
        inside.add(self)
        counts.append(len(inside))
        time.sleep(0.1)  # For the others to come in, if they may.
        add(self, rows)
        inside.remove(self)

    monkeypatch.setattr(Rewrite, "_add", counting)
    tune(large_batch_bytes=1)
    c = fill(lake(4, parallelism=parallelism))
    c.sync()
    assert max(counts) <= copies
    counts.clear()
    c.each_source("UPDATE t SET v = 'changed'")
    c.sync()
    assert max(counts) == merges
    c.assert_equal()
