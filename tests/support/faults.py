"""What the tests of faults share: a plain table, a look at the target's checkpoints, and runs in this process."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from shardferry.planning.discovery import discover
from support import engine as runs
from support.clock import HurriedClock
from support.cluster import wait_for
from support.engine import result

# Chunks, and batches of a catch-up, of a few dozen rows.
SMALL_CHUNKS = [{"chunk_bytes": 1000}]


def fill(cluster, rows=100):
    cluster.each_source("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(2000))")
    cluster.insert("t", [(number, f"value {number:010}") for number in range(rows)])
    return cluster


def checkpoints_on(database):
    """The phase and the state of each copy that has begun on a target, by source shard and table."""
    if not database.count("_shardferry_progress"):
        return {}
    sql = "SELECT source_shard, table_name, phase, state FROM _shardferry_progress WHERE phase IS NOT NULL"
    return {(s.decode(), t.decode()): {"phase": p, **json.loads(state)} for s, t, p, state in database.run(sql)}


def catch_up(cluster, source=None):
    """One catch-up of every stream, or of those from one source shard. Returns the results."""
    with cluster.engine() as engine:
        streams = [stream for stream in discover(engine.move).streams if source in (None, stream.source)]
        return {result(outcome) for outcome in runs.catch_up(engine, streams=streams)}


def sync_watching(cluster, observer):
    """`observer` gets the engine and each status, in the thread that has just recorded it."""
    with cluster.engine(lambda status: observer(engine, status)) as engine:
        return runs.sync(engine)


def at_row(rows, action):
    """An observer that acts once, when a copy has come this far."""
    actions = [action]

    def observe(engine, status):
        if status.state == "copying" and status.scanned >= rows and actions:
            actions.pop()()

    return observe


def results(outcomes):
    return {result(outcome) for outcome in outcomes}


@contextmanager
def following(cluster, clock=None):
    with cluster.engine(clock=clock or HurriedClock()) as engine, ThreadPoolExecutor(1) as pool:
        future = pool.submit(runs.follow, engine)
        try:
            yield engine
            assert not future.done(), future.result()
        finally:
            engine.stop.set()
            future.result()


def await_equal(cluster):
    def is_equal():
        with suppress(AssertionError):
            cluster.assert_equal()
            return True

    wait_for(is_equal)
