"""Keyspaces that the application shards by itself, each moved under writes and kills, switched and reversed."""

import random
import time

import pytest

from support.buckets import ONE, counted, hashed, listed
from support.cluster import wait_for
from support.cutovers import command, kill_at
from support.families import family_cluster
from support.forked import Worker
from support.verifying import run_verify

soak = pytest.mark.soak
# The two layouts, how many tables lie below the accounts, and how many streams each table has.
MOVES = [
    pytest.param(counted("mod", 4), counted("mod", 6), 0, 12, id="mod 4 to 6", marks=soak),
    pytest.param(counted("crc32", 3), counted("crc32", 6), 0, 6, id="crc32 3 to 6", marks=soak),
    pytest.param(listed("..49", "50.."), listed("..29", "30..69", "70.."), 0, 4, id="ranges 2 to 3", marks=soak),
    pytest.param(counted("mod", 2, negative="floor"), hashed(2), 0, 4, id="mod to hash", marks=soak),
    pytest.param(hashed(2), counted("java_hash", 2, type="long"), 0, 4, id="hash to java_hash", marks=soak),
    pytest.param(counted("mod", 2), counted("mod", 3), 3, 6, id="three levels, merged both ways"),
    pytest.param(counted("mod", 2), counted("mod", 4), 3, 4, id="three levels, pruned", marks=soak),
    pytest.param(ONE, hashed(3), 3, 3, id="three levels, from one database", marks=soak),
    pytest.param(counted("crc32", 3), ONE, 3, 3, id="three levels, into one database", marks=soak),
]


def kill_workers(c, dice, count, has_worked):
    for _ in range(count):
        began = time.time()
        with Worker(c.path, follow=True) as worker:
            worker.await_status(lambda status, began=began: has_worked(status, began), times=dice.randint(1, 8))
            time.sleep(dice.uniform(0, 0.03))
            worker.kill()


def has_carried_back(c, began):
    with c.move() as move:
        return any((status.changed_at or 0) > began for status in move.store.statuses(move.reversed().name))


def play(cluster, old, new, levels, streams, *, seed, kills):
    dice = random.Random(seed)
    accounts = 40 if levels else 600
    c = family_cluster(cluster, old, new, levels=levels, accounts=accounts, seed=seed, spans=[{"chunk_bytes": 200}])

    def has_applied(status, began):
        return (status.changed_at or 0) > began

    with c.app.running() as app:
        kill_workers(c, dice, kills, lambda status, began: status.state == "copying" or has_applied(status, began))
        c.workflow["spans"] = []
        c.sync()
        assert [len(view.streams) for view in c.views().values()] == [streams] * (levels + 1)
        kill_workers(c, dice, kills, has_applied)
        with Worker(c.path, follow=True, is_silent=True):
            run_verify(c, passes=True)
            kill_at(c, "switch", "catch up")
            command(c, "switch")
            app.await_writes("new")
        for _ in range(kills):
            began = time.time()
            with Worker(c.path, follow=True, is_silent=True) as worker:
                wait_for(lambda began=began: has_carried_back(c, began))
                time.sleep(dice.uniform(0, 0.1))
                worker.kill()
    c.sync()
    app.assert_placed()
    with app.running(), Worker(c.path, follow=True, is_silent=True):
        app.await_writes("new")
        command(c, "reverse")
        app.await_writes("old")
    c.sync()
    app.assert_placed()
    run_verify(c, passes=True)


@pytest.mark.slow
@pytest.mark.parametrize(("old", "new", "levels", "streams"), MOVES)
def test_every_row_is_where_the_application_looks_for_it(cluster, old, new, levels, streams):
    play(cluster, old, new, levels, streams, seed=0, kills=2)


@soak
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(("old", "new", "levels", "streams"), MOVES)
def test_also_after_many_kills(cluster, old, new, levels, streams, seed):
    play(cluster, old, new, levels, streams, seed=seed, kills=8)
