"""What bounds a follower's memory when many shards have a backlog. benchmarks/cases/following.py has the megabytes."""

import threading
import time
from contextlib import closing, contextmanager

import pytest

from shardferry.cutover import Steps
from shardferry.engine import catch_up, streaming
from shardferry.engine.apply import Committer
from shardferry.planning import turns
from support.cluster import wait_for
from support.cutovers import command, verified
from support.faults import await_equal, fill, following


@pytest.fixture(autouse=True)
def ten_rows_are_a_large_batch(monkeypatch):
    monkeypatch.setattr(catch_up, "_LARGE_BATCH_BYTES", 150)
    monkeypatch.setattr(turns, "_LAPSE_SECONDS", 3600)
    monkeypatch.setattr(streaming, "_BACKLOG_SECONDS", 3600)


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


@pytest.mark.parametrize("copied", ["with rows", "empty", "empty, with no key"])
def test_backlogs_take_turns_at_the_start_and_later(cluster, monkeypatch, copied):
    inside, counts, commit = set(), [], Committer.commit

    def counting(self, commits):
        if any(each.writes for each in commits.values()):
            inside.add(self)
            counts.append(len(inside))
            time.sleep(0.3)  # For the others to come in, if they may.
            inside.remove(self)
        return commit(self, commits)

    monkeypatch.setattr(catch_up, "_LARGE_BATCH_BYTES", 20_000)
    monkeypatch.setattr(streaming, "_BACKLOG_SECONDS", 0)
    c, rows = cluster(4, 4, parallelism=2), [(number, "x" * 2000) for number in range(200)]
    c.each_source(f"CREATE TABLE t (id INT {'' if 'no key' in copied else 'PRIMARY KEY'}, v TEXT)")
    c.insert("t", rows if copied == "with rows" else [])
    c.sync()
    monkeypatch.setattr(Committer, "commit", counting)
    c.each_source("DELETE FROM t")
    c.insert("t", [(number, text.upper()) for number, text in rows])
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


@pytest.mark.parametrize("cause", ["a blocked table", "too few connections"])
def test_claiming_tables_again_and_again_makes_no_small_batch_wait(cluster, monkeypatch, cause):
    c = fill(cluster(2, 2, parallelism=1, max_connections=10 if cause == "too few connections" else 256))
    c.each_source("CREATE TABLE other (id INT PRIMARY KEY)")
    c.sync()
    (low, high), (new_low, new_high) = c.sources.values(), c.targets.values()
    if cause == "a blocked table":
        high.run("SET binlog_format = STATEMENT", "INSERT INTO other VALUES (4)", "SET binlog_format = ROW")
        monkeypatch.setattr(streaming, "_BACKLOG_SECONDS", 0)
    monkeypatch.setattr(streaming, "_CLAIM_SECONDS", 0)
    monkeypatch.setattr(streaming, "_BLOCKED_RETRY_SECONDS", 0)

    def write_one_row(value):
        high.run(f"UPDATE t SET v = '{value}' LIMIT 1")
        wait_for(lambda: new_high.value(f"SELECT COUNT(*) FROM t WHERE v = '{value}'"), 20)

    with following(c):
        write_one_row("begun")
        with stuck_in_a_large_batch(low, new_low):
            for value in range(3):
                write_one_row(value)


def test_a_batch_that_waits_for_its_rate_holds_up_no_other_shard(cluster, cli):
    c = fill(cluster(2, 2, parallelism=1), 2000)
    c.sync()
    (low, high), (new_low, new_high) = c.sources.values(), c.targets.values()
    assert cli(c, "spans", "set", "move", "t", "--keyrange=-80", "max_rows_per_second=1").code == 0
    with following(c):
        for value in ("first", "second", "third"):
            low.run(f"UPDATE t SET v = '{value}'")
            high.run(f"UPDATE t SET v = '{value}'")
            wait_for(lambda value=value: new_high.value(f"SELECT MIN(v = '{value}') FROM t"), 20)
        assert not new_low.value("SELECT MAX(v = 'third') FROM t")


def test_no_shard_waits_for_a_turn_in_the_write_pause(cluster, monkeypatch):
    c = verified(fill(cluster(2, 2, parallelism=1)))
    both, commit, met = threading.Barrier(2), Committer.commit, []

    def meeting(self, commits):
        if any(each.writes for each in commits.values()):
            met.append(both.wait(20))
        return commit(self, commits)

    def write_before_the_fence(step):
        if step.endswith("the writes in flight"):
            c.each_source("UPDATE t SET v = 'last'")
            monkeypatch.setattr(Committer, "commit", meeting)

    command(c, "switch", Steps(observer=write_before_the_fence))
    assert sorted(met) == [0, 1]
    c.assert_equal()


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
