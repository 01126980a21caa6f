"""Seeded shuffles of keys, unique values and shards, with a refresh or a repair after each."""

import random

import pytest

from support.sqlite import Files
from support.verifying import run_verify


@pytest.mark.soak
@pytest.mark.parametrize("how", ["refresh", "repair"])
@pytest.mark.parametrize(("sources", "targets"), [(1, 2), (3, 2), (["eu", "us"], 2)])
def test_the_targets_come_to_equal_the_sources(tmp_path, sources, targets, how):
    c, chance = Files(tmp_path, sources, targets, spans=[{"chunk_bytes": 100}]), random.Random(9)
    c.each_source(
        "PRAGMA journal_mode = WAL;"
        "CREATE TABLE t (id INT NOT NULL, code TEXT PRIMARY KEY COLLATE NOCASE, rank UNIQUE, seat INT UNIQUE)"
    )
    for step in range(4):
        codes, ranks, seats = (chance.sample(range(60), 50) for _ in range(3))
        rows = [
            (chance.randrange(1000), f"{chance.choice('cC')}{code}", rank, seat if seat % 3 else None)
            for code, rank, seat in zip(codes, ranks, seats)
        ]
        c.each_source("DELETE FROM t")
        if isinstance(sources, int):
            c.insert("t", rows)
        else:
            c.sources["eu"].insert("t", rows[:20])
            c.sources["us"].insert("t", rows[20:])
        if not step:
            c.sync()
        elif how == "refresh":
            c.refresh()
        else:
            run_verify(c, repair=True, passes=True)
        c.assert_equal(columns="id, code, rank, seat")
    run_verify(c, passes=True)
