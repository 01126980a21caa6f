"""Workers that die, freeze, are asked to stop, or run at the same time."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from shardferry.connectors.registry import open_target
from shardferry.errors import LeaseError, TransientError
from shardferry.planning.discovery import discover
from support.cluster import wait_for
from support.engine import result, snapshot
from support.faults import SMALL_CHUNKS, at_row, await_equal, catch_up, checkpoints_on, fill, results, sync_watching
from support.forked import Worker
from support.freezing import freeze
from support.replica import admin

SLOW = [{"max_rows_per_second": 200}]


def rows_counted(database, kind):
    """The rows of `t` that the server itself has counted, for FETCH or WRITE."""
    sql = f"SELECT COUNT_{kind} FROM performance_schema.table_io_waits_summary_by_table"
    return database.value(f"{sql} WHERE OBJECT_SCHEMA = DATABASE() AND OBJECT_NAME = 't'")


@contextmanager
def open_end(cluster):
    with (
        cluster.move() as move,
        closing(open_target(move.workflow, "-", move.workflow.target.shards[0], move.store)) as target,
    ):
        yield target


def test_a_killed_snapshot_resumes_from_its_last_chunk(cluster):
    # A lease this long shows that a rerun does not wait for it.
    cluster = fill(cluster(spans=[{"max_rows_per_second": 1000}], lease_seconds=3600), 5000)
    with Worker(cluster.path) as worker:
        worker.await_status(lambda status: status.scanned >= 1000)
        worker.kill()
    with open_end(cluster) as target:
        wait_for(lambda: target.claim(["t"]))
    copied, read = cluster.target.count("t"), rows_counted(cluster.source, "FETCH")
    assert 1000 <= copied == checkpoints_on(cluster.target)["-", "t"]["rows"] < 5000
    del cluster.workflow["spans"]
    cluster.sync()
    read_again = rows_counted(cluster.source, "FETCH") - read
    assert read_again == sum(outcome.rows for outcome in cluster.outcomes) == 5000 - copied
    cluster.assert_equal()


@pytest.mark.slow
def test_sigterm_ends_a_run_on_a_whole_chunk(cluster):
    cluster = fill(cluster(spans=SLOW), 5000)
    process = cluster.start("run")
    wait_for(lambda: cluster.target.count("t"))
    process.terminate()
    _, errors = process.communicate()
    assert process.returncode == 1 and "t is unfinished" in errors and "Traceback" not in errors
    [view] = cluster.views()["t"].streams
    assert view.status.rows == cluster.target.count("t") == checkpoints_on(cluster.target)["-", "t"]["rows"] < 5000
    del cluster.workflow["spans"]
    cluster.sync()
    cluster.assert_equal()


def test_a_second_run_writes_nothing_while_the_first_has_the_stream(cluster):
    cluster = fill(cluster(spans=SMALL_CHUNKS), 300)
    seen = []

    def second_run():
        before = cluster.target.count("t")
        with cluster.engine() as engine:
            seen.extend([results(snapshot(engine)), cluster.target.count("t") - before])

    outcomes = sync_watching(cluster, at_row(100, second_run))
    assert seen == [{"busy"}, 0]
    assert [(result(outcome), outcome.rows) for outcome in outcomes] == [("done", 300)]


def test_runs_that_start_together_write_each_row_once(cluster):
    cluster = fill(cluster(2, 1, spans=SMALL_CHUNKS), 600)
    with cluster.move() as move:
        discover(move)
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda _: sync_watching(cluster, lambda *_: None), range(3)))
    assert [results(outcomes) for outcomes in runs] == [{"done"}] * 3
    assert sum(outcome.rows for outcomes in runs for outcome in outcomes) == 600
    cluster.assert_equal()


@pytest.mark.slow
def test_a_frozen_worker_that_wakes_after_its_lease_writes_nothing(cluster):
    cluster = fill(cluster(spans=SLOW, lease_seconds=2), 3000)
    with Worker(cluster.path) as worker:
        worker.await_status(lambda status: status.scanned >= 100)
        # It holds the next chunk, read before the update below.
        freeze(worker.pid, cluster)
        cluster.source.run("UPDATE t SET v = 'newer'")
        del cluster.workflow["spans"]
        cluster.workflow["lease_seconds"] = 30
        cluster.sync()
        before = checkpoints_on(cluster.target), rows_counted(cluster.target, "WRITE")
        worker.signal(signal.SIGCONT)
        worker.await_end()
    assert (checkpoints_on(cluster.target), rows_counted(cluster.target, "WRITE")) == before
    cluster.assert_equal()


@pytest.mark.slow
def test_a_frozen_follower_hands_over_and_comes_back(cluster):
    cluster = fill(cluster(lease_seconds=2))
    cluster.sync()
    with Worker(cluster.path, follow=True) as worker:
        cluster.source.run("UPDATE t SET v = 'first'")
        await_equal(cluster)
        freeze(worker.pid, cluster)
        cluster.source.run("UPDATE t SET v = 'second'")
        wait_for(lambda: catch_up(cluster) == {"done"})
        cluster.assert_equal()
        worker.signal(signal.SIGCONT)
        cluster.source.run("DELETE FROM t WHERE id < 50")
        await_equal(cluster)


def test_taking_over_ends_the_old_writer_whose_lease_is_gone(cluster):
    cluster = fill(cluster())
    cluster.sync()
    with open_end(cluster) as old, open_end(cluster) as new:
        held = old.claim(["t"])
        assert held and new.claim(["t"]) == {}
        holder = "SELECT IS_USED_LOCK(CONCAT('shardferry:lease:', token)) FROM _shardferry_progress"
        admin(cluster.target.server, f"KILL {cluster.target.value(holder)}")
        assert wait_for(lambda: new.claim(["t"])) == held
        with pytest.raises(TransientError):
            old.commit([], held, None)
        new.commit([], held, None)


def test_a_writer_that_is_still_connected_cannot_commit_without_its_claim(cluster):
    cluster = fill(cluster())
    cluster.sync()
    with open_end(cluster) as old, open_end(cluster) as new:
        held = old.claim(["t"])
        old.release(["t"])
        assert new.claim(["t"]) == held
        with pytest.raises(LeaseError, match="wrote nothing"):
            old.commit([], held, None)
