"""Whenever a writer is killed, a reader sees no duplicate and no half of a batch."""

import random
import time
from collections import Counter

import pytest

from shardferry.planning.table_selection import resnapshot_tables
from support.bank import RULE, Bank
from support.forked import Worker
from support.lake import also_with_vectors

# Money also moves within one table here, since a lake's batches are atomic for each table and not across them.
SHUFFLE = "UPDATE pots SET coins = coins + IF(id = (SELECT MIN(id) FROM (SELECT id FROM pots) AS p), -49, 1)"


def check_readable(c):
    for table in ("checking", "entries", "pots"):
        if c.count(table):
            rows = c.read(table)
            keys = list(zip(rows["_source_shard"].to_pylist(), rows["id"].to_pylist()))
            assert len(set(keys)) == len(keys)
    assert sum(c.read("pots")["coins"].to_pylist()) == 0


@pytest.mark.parametrize(
    ("place", "kills"),
    [
        ("folder", 6),
        pytest.param("folder", 140, marks=pytest.mark.soak),
        pytest.param("s3", 60, marks=pytest.mark.soak),
    ],
    indirect=["place"],
)
@also_with_vectors
def test_kills_leave_no_duplicate_and_lose_no_row(lake, place, kills, record_property):
    c = lake(2, lake=place, source_rule=RULE, spans=[{"chunk_bytes": 1500}], tables={"include": ["pots"]})
    c.each_source("CREATE TABLE pots (id INT PRIMARY KEY, branch INT, coins INT)")
    for first, database in enumerate(c.sources.values()):
        database.insert("pots", [(first * 25 + i, 0, 0) for i in range(50)])
    c.sync()
    del c.workflow["tables"]
    chance, bank, landed = random.Random(kills), Bank(c, entries=300 * min(kills, 20)), Counter()
    with bank.trading(pause=0.02):
        for kill in range(kills):
            if kill % 20 == 3:
                c.sync()
            if kill % 20 == 10:
                # Never `entries`, whose rows are written once: a new copy would restore what a kill had lost.
                with c.move() as move:
                    resnapshot_tables(move, ["checking"])
            c.each_source(SHUFFLE)
            began = time.time()
            with Worker(c.path, follow=True) as worker:
                worker.await_status(
                    lambda status, began=began: status.state == "copying" or (status.changed_at or 0) > began,
                    times=chance.randint(1, 4),
                )
                time.sleep(chance.uniform(0, 0.1))
                worker.kill()
            landed[c.views()["entries"].state] += 1
            check_readable(c)
    c.sync()
    c.assert_equal()
    record_property("kills", dict(landed))
    assert landed["live"] and landed["copying"] + landed["waiting"]
