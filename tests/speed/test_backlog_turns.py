"""What bounds a follower's memory when many shards have a backlog. benchmarks/cases/following.py has the megabytes."""

import threading
import time
from contextlib import closing, contextmanager

import pytest

from shardferry.workflow import catchup, turns
from shardferry.workflow.commits import Committer
from support.cluster import wait_for
from support.faults import await_equal, fill, following


@pytest.fixture(autouse=True)
def ten_rows_are_a_large_batch(monkeypatch):
    monkeypatch.setattr(catchup, "_LARGE_BATCH_BYTES", 150)
    monkeypatch.setattr(turns, "_LAPSE_SECONDS", 3600)


@pytest.fixture
def waiters(monkeypatch):
    waiting, take = set(), turns.Turns.take

    def noting(self, holder, stop):
        waiting.add(holder)
        try:
            return take(self, holder, stop)
        finally:
            waiting.remove(holder)

    monkeypatch.setattr(turns.Turns, "take", noting)
    return waiting


@contextmanager
def stuck_in_a_large_batch(source, target):
    with closing(target.connect()) as blocker:
        blocker.begin()
        blocker.cursor().execute("SELECT * FROM t FOR UPDATE")
        source.run("UPDATE t SET v = 'stuck'")
        waits = "SELECT COUNT(*) FROM performance_schema.data_locks WHERE LOCK_STATUS = 'WAITING'"
        wait_for(lambda: target.value(f"{waits} AND OBJECT_SCHEMA = DATABASE()"))
        yield


def test_backlogs_take_turns_at_the_start_and_later(cluster, monkeypatch):
    inside, counts, commit = set(), [], Committer.commit

    def counting(self, commits):
        if any(each.writes for each in commits.values()):
            inside.add(self)
            counts.append(len(inside))
            time.sleep(0.3)  # For the others to come in, if they may.
            inside.remove(self)
        return commit(self, commits)

    c = fill(cluster(4, 1, parallelism=2), 200)
    c.sync()
    monkeypatch.setattr(Committer, "commit", counting)
    c.each_source("UPDATE t SET v = 'before'")
    with following(c):
        await_equal(c)
        c.each_source("DELETE FROM t WHERE id % 2")
        await_equal(c)
    assert len(counts) >= 8 and max(counts) <= 2


def test_a_stuck_backlog_holds_up_no_small_batch_and_other_backlogs_only_for_a_while(cluster, monkeypatch, waiters):
    c = fill(cluster(2, 2, parallelism=1))
    c.sync()
    (low, high), (new_low, new_high) = c.sources.values(), c.targets.values()
    arrived = "SELECT COUNT(*) FROM t WHERE v = '{}'".format
    c.each_source("UPDATE t SET v = 'begun'")
    with following(c):
        await_equal(c)
        with stuck_in_a_large_batch(low, new_low):
            high.run("UPDATE t SET v = 'small' LIMIT 1")
            wait_for(lambda: new_high.value(arrived("small")))
            high.run("UPDATE t SET v = 'large'")
            wait_for(lambda: waiters)
            # It waits outside its snapshot, or this would queue behind it.
            high.run("SET lock_wait_timeout = 5", "ALTER TABLE t COMMENT 'altered'")
            assert new_high.value(arrived("large")) == 0
            monkeypatch.setattr(turns, "_LAPSE_SECONDS", 0)
            wait_for(lambda: new_high.value(arrived("large")) == high.count("t"))
            assert new_low.value(arrived("stuck")) == 0
        await_equal(c)


def test_turns_go_in_order_and_a_stop_ends_the_wait():
    few, stop, got = turns.Turns(1), threading.Event(), {}
    assert few.take_if_free("first") and few.take_if_free("first")
    threads = [
        threading.Thread(target=lambda n=name: got.update({n: few.take(n, stop)})) for name in ("second", "third")
    ]
    for count, thread in enumerate(threads, 1):
        thread.start()
        wait_for(lambda count=count: len(few._queue) == count)
    few.give_back("first")
    assert not few.take_if_free("first")
    wait_for(lambda: got)
    stop.set()
    for thread in threads:
        thread.join()
    assert got == {"second": True, "third": False}
