"""What the tests of faults share: a plain table, a look at the target's checkpoints, and runs in this process."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from shardferry.engine import runner, sync
from shardferry.planning.discovery import discover
from support.cluster import wait_for

# Chunks, and batches of a catch-up, of a few dozen rows.
SMALL_CHUNKS = [{"chunk_bytes": 1000}]


def fill(cluster, rows=100):
    cluster.each_source("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(2000))")
    cluster.insert("t", [(number, f"value {number:010}") for number in range(rows)])
    return cluster


def progress(database):
    """The phase and the state of each copy that has begun on a target, by source shard and table."""
    if not database.count("_shardferry_progress"):
        return {}
    sql = "SELECT source_shard, table_name, phase, state FROM _shardferry_progress WHERE phase IS NOT NULL"
    return {(s.decode(), t.decode()): {"phase": p, **json.loads(state)} for s, t, p, state in database.run(sql)}


def catch_up(cluster, source=None):
    """One catch-up of every stream, or of those from one source shard. Returns the results."""
    with cluster.move() as move:
        streams = [stream for stream in discover(move).streams if source in (None, stream.source)]
        return {outcome.result for outcome in runner.catch_up(move, streams=streams)}


def sync_watching(cluster, observer):
    """`observer` gets the move and each status, in the thread that has just recorded it."""
    with cluster.move() as move:
        move.observer = lambda status: observer(move, status)
        return sync.sync(move)


def at_row(rows, action):
    """An observer that acts once, when a copy has come this far."""
    actions = [action]

    def observe(move, status):
        if status.state == "copying" and status.scanned >= rows and actions:
            actions.pop()()

    return observe


def results(outcomes):
    return {outcome.result for outcome in outcomes}


@contextmanager
def following(cluster):
    with cluster.move() as move, ThreadPoolExecutor(1) as pool:
        future = pool.submit(sync.follow, move)
        try:
            yield
            assert not future.done(), future.result()
        finally:
            move.stop.set()
            future.result()


def await_equal(cluster):
    def is_equal():
        with suppress(AssertionError):
            cluster.assert_equal()
            return True

    wait_for(is_equal)
