"""Several chunks of one table are loaded at once, and the target still only ever holds a prefix of the table."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.cluster import wait_for
from support.faults import at_row, checkpoints_on, results, sync_watching
from support.freezing import freeze

ROWS = 3000


@pytest.fixture
def small_chunks_load_in_parallel(tune):
    tune(parallel_chunk_bytes=0)


def filled(cluster, *shards, width=20, chunk_bytes=4000, **workflow):
    c = cluster(*shards, spans=[{"chunk_bytes": chunk_bytes}], **workflow)
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY, u INT, v TEXT, UNIQUE (u))")
    c.source.insert("t", [(number, number, "x" * width) for number in range(ROWS)])
    return c


def make_target(c, columns="v TEXT"):
    with c.target.server.connect() as connection:
        connection.cursor().execute(f"CREATE DATABASE {c.target.name}")
    c.target.run(f"CREATE TABLE t (id INT PRIMARY KEY, u INT, {columns}, UNIQUE (u))")


def assert_prefix(c):
    c.target.run("START TRANSACTION WITH CONSISTENT SNAPSHOT")
    rows = checkpoints_on(c.target)["-", "t"]["rows"]
    assert c.target.run("SELECT COUNT(*), MAX(id) + 1 FROM t") == [(rows, rows)]
    c.target.run("COMMIT")
    return rows


def uncommitted(c):
    with c.target.connect() as connection, connection.cursor() as cursor:
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
        cursor.execute("SELECT IFNULL(MAX(id), 0) FROM t")
        return cursor.fetchone()[0]


@pytest.mark.usefixtures("small_chunks_load_in_parallel")
def test_later_chunks_load_but_do_not_commit_while_one_is_held_up(cluster):
    c = filled(cluster)
    with c.target.server.connect() as blocker, ThreadPoolExecutor(1) as pool:
        hold = f"INSERT INTO {c.target.name}.t VALUES (2000, -1, '')"
        run = pool.submit(sync_watching, c, at_row(1, lambda: [blocker.begin(), blocker.cursor().execute(hold)]))
        try:
            wait_for(lambda: c.target.count("t") and uncommitted(c) > 2000)
            assert assert_prefix(c) <= 2000
            # Until the loads have given up, and the chunk waits the ordinary way.
            wait_for(lambda: uncommitted(c) == 2000)
            assert assert_prefix(c) <= 2000
        finally:
            blocker.rollback()
        assert results(run.result()) == {"done"}
    c.assert_equal()


@pytest.mark.usefixtures("small_chunks_load_in_parallel")
def test_a_unique_value_that_moves_to_a_later_chunk_is_resolved(cluster):
    c = filled(cluster)
    make_target(c)
    moves = "UPDATE t SET u = -1 WHERE id = 5", "UPDATE t SET u = 5 WHERE id = 2500"
    assert results(sync_watching(c, at_row(10, lambda: c.source.run(*moves)))) == {"done"}
    assert c.target.value("SELECT id FROM t WHERE u = 5") == 2500
    c.assert_equal()


@pytest.mark.usefixtures("small_chunks_load_in_parallel")
def test_a_refused_chunk_blocks_the_table_and_undoes_the_later_ones(cluster):
    c = filled(cluster)
    make_target(c, "v TEXT, CHECK (id <> 1500)")
    assert "refuses some rows" in c.try_sync()["t"]
    assert 1000 < assert_prefix(c) <= 1500


@pytest.mark.usefixtures("small_chunks_load_in_parallel")
def test_a_split_loads_in_parallel_on_each_target_and_catches_up_in_mid_copy(cluster, tune):
    tune(catch_up_seconds=0.05)
    c = filled(cluster, 1, 2, parallelism=6)
    change = "UPDATE t SET v = 'changed' WHERE id % 50 = 0", "DELETE FROM t WHERE id % 70 = 0"
    assert results(sync_watching(c, at_row(10, lambda: c.source.run(*change)))) == {"done"}
    c.assert_equal()


@pytest.mark.slow
@pytest.mark.parametrize("blow", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.soak)])
def test_a_run_that_dies_with_chunks_in_flight_is_taken_over(cluster, blow):
    c = filled(cluster, width=8000, chunk_bytes=1 << 20, lease_seconds=4)
    make_target(c)
    with c.target.connect() as blocker:
        blocker.begin()
        blocker.cursor().execute("INSERT INTO t VALUES (2000, -1, '')")
        process = c.start("run")
        wait_for(lambda: uncommitted(c) > 2000)
        if blow == signal.SIGSTOP:
            freeze(process.pid, c)
        else:
            process.kill()
        blocker.rollback()
    c.sync()
    c.assert_equal()
    if blow == signal.SIGSTOP:
        c.source.run("DELETE FROM t WHERE id % 2")
        c.sync()
        process.send_signal(signal.SIGCONT)
        process.communicate()
        c.assert_equal()
