"""What bounds a follower's memory when many shards have a backlog. benchmarks/cases/following.py has the megabytes."""

import threading
import time
from contextlib import closing, contextmanager

import pytest

from shardferry.clock import Clock
from shardferry.cutover import Steps
from shardferry.engine.apply import Committer
from shardferry.engine.limiter import BatchLimiter
from support.cluster import wait_for
from support.cutovers import command, verified
from support.faults import await_equal, fill, following


@pytest.fixture(autouse=True)
def ten_rows_are_a_large_batch(tune):
    tune(large_batch_bytes=150)
    tune(batch_slot_seconds=3600)
    tune(backlog_seconds=3600)


class SkippingClock(Clock):
    """The real clock, which a test can set forward."""

    skipped = 0.0

    def now(self):
        return super().now() + self.skipped


@contextmanager
def stuck_in_a_large_batch(source, target):
    with closing(target.connect()) as blocker:
        blocker.begin()
        blocker.cursor().execute("SELECT * FROM t FOR UPDATE")
        source.run("UPDATE t SET v = 'stuck'")
        waits = "SELECT COUNT(*) FROM performance_schema.data_locks WHERE LOCK_STATUS = 'WAITING'"
        wait_for(lambda: target.value(f"{waits} AND OBJECT_SCHEMA = DATABASE()"))
        yield


@pytest.mark.slow
@pytest.mark.parametrize("copied", ["with rows", "empty", "empty, with no key"])
def test_backlogs_are_limited_at_the_start_and_later(cluster, monkeypatch, tune, copied):
    inside, counts, commit = set(), [], Committer.commit

    def counting(self, commits):
        if any(each.writes for each in commits.values()):
            inside.add(self)
            counts.append(len(inside))
            time.sleep(0.3)  # For the others to come in, if they may.
            inside.remove(self)
        return commit(self, commits)

    tune(large_batch_bytes=20_000)
    tune(backlog_seconds=0)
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


def test_a_stuck_backlog_holds_up_no_small_batch_and_other_backlogs_only_for_a_while(cluster):
    c = fill(cluster(2, 2, parallelism=1))
    c.sync()
    (low, high), (new_low, new_high) = c.sources.values(), c.targets.values()
    arrived = "SELECT COUNT(*) FROM t WHERE v = '{}'".format
    c.each_source("UPDATE t SET v = 'begun'")
    clock = SkippingClock()
    with following(c, clock) as engine:
        await_equal(c)
        with stuck_in_a_large_batch(low, new_low):
            high.run("UPDATE t SET v = 'small' LIMIT 1")
            wait_for(lambda: new_high.value(arrived("small")))
            high.run("UPDATE t SET v = 'large'")
            wait_for(lambda: engine.runtime.limiter.waiting)
            # It waits outside its snapshot, or this would queue behind it.
            high.run("SET lock_wait_timeout = 5", "ALTER TABLE t COMMENT 'altered'")
            assert new_high.value(arrived("large")) == 0
            clock.skipped = 3600
            wait_for(lambda: new_high.value(arrived("large")) == high.count("t"))
            assert new_low.value(arrived("stuck")) == 0
        await_equal(c)


@pytest.mark.parametrize("cause", ["a blocked table", "too few connections"])
def test_claiming_tables_again_and_again_makes_no_small_batch_wait(cluster, tune, cause):
    c = fill(cluster(2, 2, parallelism=1, max_connections=10 if cause == "too few connections" else 256))
    c.each_source("CREATE TABLE other (id INT PRIMARY KEY)")
    c.sync()
    (low, high), (new_low, new_high) = c.sources.values(), c.targets.values()
    if cause == "a blocked table":
        high.run("SET binlog_format = STATEMENT", "INSERT INTO other VALUES (4)", "SET binlog_format = ROW")
        tune(backlog_seconds=0)
    tune(claim_seconds=0)
    tune(blocked_retry_seconds=0)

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


@pytest.mark.slow
def test_no_shard_waits_for_the_batch_limiter_in_the_write_pause(cluster, monkeypatch):
    c = cluster(2, 2, parallelism=1)
    c.each_source("CREATE TABLE t (id INT PRIMARY KEY, v MEDIUMTEXT)")
    c.insert("t", [(number, "x" * 100_000) for number in range(60)])  # Over a megabyte on each shard.
    verified(c)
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


def test_slots_go_in_order_and_a_stop_ends_the_wait():
    few, stop, got = BatchLimiter(1, 3600, Clock()), threading.Event(), {}
    assert few.try_acquire("first") and few.try_acquire("first")
    threads = [
        threading.Thread(target=lambda n=name: got.update({n: few.acquire(n, stop)})) for name in ("second", "third")
    ]
    for count, thread in enumerate(threads, 1):
        thread.start()
        wait_for(lambda count=count: len(few.waiting) == count)
    few.release("first")
    assert not few.try_acquire("first")
    wait_for(lambda: got)
    stop.set()
    for thread in threads:
        thread.join()
    assert got == {"second": True, "third": False}
