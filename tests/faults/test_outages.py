"""Servers that restart, fill up, go silent or cannot be reached."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pymysql
import pytest

from shardferry.engine.apply import Committer
from shardferry.errors import TransientError
from shardferry.planning.discovery import discover
from shardferry.verify import verify
from support.cluster import wait_for
from support.engine import result, snapshot
from support.faults import SMALL_CHUNKS, at_row, await_equal, fill, following, results, sync_watching
from support.oracle import shard_of
from support.replica import admin


def waits(caplog):
    return [record.args[1] for record in caplog.records if "Trying again" in record.msg]


def await_retry(caplog):
    caplog.clear()
    wait_for(lambda: waits(caplog))


@pytest.mark.soak
def test_a_crash_of_a_server_that_is_source_of_one_move_and_target_of_another(cluster, mysql, spare, caplog):
    """One restart serves both, and both a snapshot and a follower."""
    sides = [{"server": spare, "target_server": mysql}, {"server": mysql, "target_server": spare}]
    copying = [fill(cluster(**side, spans=[{"max_rows_per_second": 100}], retry_seconds=120), 2000) for side in sides]
    live = [fill(cluster(**side)) for side in sides]
    for each in copying + live:
        with each.move() as move:
            discover(move)
    with following(live[0]), following(live[1]), ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(each.sync) for each in copying]
        wait_for(lambda: all(each.target.count("t") for each in copying + live))
        spare.kill()
        live[1].source.run("DELETE FROM t WHERE id < 10")
        await_retry(caplog)
        assert not any(run.done() for run in runs)
        spare.start()
        for each in copying + live:
            each.source.disconnect()
            each.target.disconnect()
            each.source.run("UPDATE t SET v = 'after' WHERE id % 20 = 0")
        for each in copying:
            assert each.start("spans", "set", "move", "max_rows_per_second=100000").wait() == 0
        for run in runs:
            run.result()
        for each in live:
            await_equal(each)
    for each in copying:
        each.sync()
        each.assert_equal()


@pytest.mark.slow
@pytest.mark.parametrize("side", ["old", "new"])
def test_connections_cut_at_random_bytes(cluster, proxied, tune, side):
    tune(longest_retry_seconds=0.01)
    cluster, chance = fill(cluster(spans=[{"chunk_bytes": 4000}]), 6000), random.Random(5)
    proxy = proxied(cluster, side)
    with cluster.move() as move:
        discover(move)

    def sync_through_cuts():
        allowances = [chance.randint(100, 30_000) for _ in range(10)]
        proxy.allowance = lambda: allowances.pop() if allowances else float("inf")
        cluster.sync()

    sync_through_cuts()
    in_snapshot = proxy.cuts
    for start in range(0, 6000, 100):
        cluster.source.run(f"UPDATE t SET v = CONCAT(v, '!') WHERE id BETWEEN {start} AND {start + 99}")
    sync_through_cuts()
    assert 0 < in_snapshot < proxy.cuts
    cluster.assert_equal()


@pytest.mark.slow
@pytest.mark.parametrize("side", ["old", "new"])
def test_every_wait_for_a_silent_server_ends(cluster, proxied, side):
    cluster = fill(cluster(spans=SMALL_CHUNKS, retry_seconds=0), 300)
    proxy = proxied(cluster, side, options="read_timeout=2&connect_timeout=1")
    with cluster.engine(lambda status: freeze(engine, status)) as engine:
        discover(engine.move)
        freeze = at_row(50, proxy.freeze)
        [outcome] = snapshot(engine)
    assert result(outcome) == "blocked" and "timed out" in outcome.reason and str(proxy.port) in outcome.reason
    proxy.up()
    cluster.workflow["retry_seconds"] = 20
    cluster.sync()
    cluster.assert_equal()


@pytest.mark.parametrize("cuts, passes", [([1000, 1100, 1200], True), ([1000] * 50, False)], ids=["progress", "none"])
def test_a_verification_outlasts_its_retry_timeout_only_while_it_gets_further(cluster, proxied, tune, cuts, passes):
    cluster = fill(cluster(spans=SMALL_CHUNKS), 1500)
    proxy, left = proxied(cluster, "old"), list(cuts)
    cluster.sync()
    cluster.workflow["retry_seconds"] = 0.05

    def cut(verdict):
        if left and verdict.rows >= left[0]:
            del left[0]
            proxy.cut()

    tune(verify_save_seconds=3600)
    with cluster.engine() as engine:
        [verdict] = verify(engine, observer=cut)
    assert (verdict.error is None, len(cuts) - len(left)) == (passes, 3 if passes else 2)


def test_the_scan_that_follows_a_fault_in_a_repair_counts_as_progress(cluster, proxied, monkeypatch):
    cluster = fill(cluster(spans=SMALL_CHUNKS), 1500)
    proxy, commit, commits = proxied(cluster, "old"), Committer.commit, []
    cluster.sync()
    cluster.target.run("DELETE FROM t WHERE id < 200")
    cluster.workflow["retry_seconds"] = 0.05
    cuts_in_rescan = [1000]

    def commit_and_cut_once(self, batch):
        outcome = commit(self, batch)
        if any(each.writes for each in batch.values()):
            commits.append(batch)
            if len(commits) == 1:
                proxy.cut()
        return outcome

    def cut(verdict):
        if commits and cuts_in_rescan and verdict.rows >= cuts_in_rescan[0]:
            cuts_in_rescan.clear()
            proxy.cut()

    monkeypatch.setattr(Committer, "commit", commit_and_cut_once)
    with cluster.engine() as engine:
        [verdict] = verify(engine, repair=True, observer=cut)
    assert verdict.error is None and len(commits) > 1 and not cuts_in_rescan
    cluster.assert_equal()


def test_a_repair_that_does_not_hold_counts_as_progress_only_once(cluster, proxied, monkeypatch):
    cluster = fill(cluster(), 50)
    proxy, commit, commits = proxied(cluster, "old"), Committer.commit, []
    cluster.sync()
    cluster.target.run(
        "UPDATE t SET v = 'x' WHERE id = 1",
        *(f"CREATE TRIGGER on_{on} BEFORE {on} ON t FOR EACH ROW SET NEW.v = 'x'" for on in ("INSERT", "UPDATE")),
    )
    cluster.workflow["retry_seconds"] = 0.05

    def commit_and_cut(self, batch):
        outcome = commit(self, batch)
        if any(each.writes for each in batch.values()):
            commits.append(batch)
            assert len(commits) <= 3
            proxy.cut()
        return outcome

    monkeypatch.setattr(Committer, "commit", commit_and_cut)
    with cluster.engine() as engine:
        [verdict] = verify(engine, repair=True)
    assert verdict.error and commits


def test_a_server_that_accepts_and_never_greets_is_given_only_the_time_to_connect(cluster, proxied):
    cluster = fill(cluster())
    proxied(cluster, "old", options="read_timeout=3600&connect_timeout=1").freeze()
    with pytest.raises(TransientError, match="timed out"):
        cluster.sync()


@pytest.mark.parametrize("side", ["old", "new"])
def test_a_run_waits_longer_each_time_for_a_server_that_it_knows(cluster, proxied, caplog, side):
    cluster = fill(cluster())
    proxy = proxied(cluster, side)
    cluster.sync()
    cluster.source.run("DELETE FROM t WHERE id < 10")
    proxy.down()
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(cluster.sync)
        wait_for(lambda: len(waits(caplog)) >= 4)
        proxy.up()
        run.result()
    assert waits(caplog)[:4] == [0.1, 0.2, 0.4, 0.8]
    cluster.assert_equal()


def on_shard(cluster, shard):
    return sum(shard_of(cluster.targets, "hash", key) == shard for (key,) in cluster.source.run("SELECT id FROM t"))


def test_a_target_that_goes_down_in_a_snapshot_holds_up_no_other(cluster, proxied):
    cluster = fill(cluster(1, 2, spans=SMALL_CHUNKS, retry_seconds=0.2), 400)
    proxy = proxied(cluster, "new", "-80")
    outcomes = sync_watching(cluster, at_row(100, proxy.down))
    assert {o.stream.target: result(o) for o in outcomes} == {"-80": "blocked", "80-": "done"}
    assert cluster.targets["80-"].count("t") == on_shard(cluster, "80-")
    proxy.up()
    cluster.sync()
    cluster.assert_equal()


def test_a_follower_goes_on_without_a_target_and_says_so(cluster, proxied, tune):
    tune(reconnect_seconds=0.5)
    cluster = fill(cluster(1, 2))
    proxy = proxied(cluster, "new", "-80")
    cluster.sync()

    def states():
        return [stream.state for stream in cluster.views()["t"].streams]

    with following(cluster):
        cluster.source.run("DELETE FROM t WHERE id < 10")
        await_equal(cluster)
        proxy.down()
        cluster.source.run("DELETE FROM t WHERE id < 50")
        wait_for(lambda: cluster.targets["80-"].count("t") == on_shard(cluster, "80-"))
        wait_for(lambda: states() == ["blocked", "live"])
        proxy.up()
        await_equal(cluster)
        wait_for(lambda: states() == ["live", "live"])


@contextmanager
def full(database):
    """Uses up the server's system tablespace, which has a cap."""
    database.run("CREATE TABLE ballast (b LONGBLOB) TABLESPACE innodb_system", "SET sql_log_bin = 0")
    try:
        with pytest.raises(pymysql.OperationalError, match="is full"):
            for _ in range(200):
                database.run("INSERT INTO ballast VALUES (REPEAT('x', 250000))")
        yield
    finally:
        database.run("SET sql_log_bin = 1", "DROP TABLE ballast")


@pytest.mark.parametrize("when", ["snapshot", "catch-up"])
def test_a_full_target_loses_nothing_and_holds_up_no_other(cluster, spare, when):
    cluster = fill(cluster(1, 2, target_server=spare, spans=[{"chunk_bytes": 1_500_000}], retry_seconds=0.2), 0)
    cramped, roomy = cluster.targets.values()
    admin(spare, f"CREATE DATABASE {cramped.name}")
    cramped.run("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(2000)) TABLESPACE innodb_system")
    if when == "catch-up":
        cluster.sync()
    for start in range(0, 4000, 500):
        cluster.insert("t", [(number, "x" * 2000) for number in range(start, start + 500)])
    with full(cramped):
        assert "is full" in cluster.try_sync()["t"]
        assert {o.stream.target: result(o) for o in cluster.outcomes} == {"-80": "blocked", "80-": "done"}
        assert roomy.count("t") == on_shard(cluster, "80-")
    cluster.sync()
    cluster.assert_equal()
    cramped.run("DROP TABLE t")


def test_a_commit_that_the_target_refuses_is_made_again(cluster, spare, caplog):
    cluster = fill(cluster(target_server=spare, spans=SMALL_CHUNKS), 300)
    lock = at_row(100, lambda: admin(spare, "SET GLOBAL super_read_only = ON"))
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(sync_watching, cluster, lock)
        try:
            wait_for(lambda: "super-read-only" in caplog.text)
        finally:
            admin(spare, "SET GLOBAL read_only = OFF")
    assert results(run.result()) == {"done"}
    cluster.assert_equal()


def test_the_error_of_an_outage_is_cleared_in_snapshot_mode_too(cluster, proxied):
    cluster = fill(cluster(mode="snapshot", retry_seconds=0))
    proxy = proxied(cluster, "new")
    cluster.sync()
    proxy.down()
    assert "t" in cluster.try_sync()
    proxy.up()
    assert cluster.try_sync() == {}
