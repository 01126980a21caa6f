"""A PostgreSQL control store that goes away for a while."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from shardferry.errors import TransientError
from support.cluster import wait_for
from support.faults import at_row, await_equal, fill, following, sync_watching
from support.proxy import Proxy


@pytest.fixture
def store(postgres_port, postgres_url, tune):
    tune(longest_retry_seconds=0.2)
    with closing(Proxy(SimpleNamespace(port=postgres_port))) as proxy:
        proxy.state = postgres_url.replace(f":{postgres_port}/", f":{proxy.port}/")
        yield proxy


def kept_in(store, cluster):
    cluster.config["state"] = store.state
    return cluster


@contextmanager
def outage(store):
    """It ends after more attempts to connect than every thread's first few."""
    store.down()
    try:
        yield
        refused = store.accepted + 40
        wait_for(lambda: store.accepted >= refused, 30)
    finally:
        store.up()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cluster", "lake"])
def test_a_follower_outlasts_it(request, store, kind):
    # A lake's lease is in the store, so a session that the outage ends holds its tables until the lease expires.
    c = kept_in(store, fill(request.getfixturevalue(kind)(2, retry_seconds=0.5, lease_seconds=5)))
    c.sync()
    with following(c):
        c.each_source("UPDATE t SET v = 'before'")
        await_equal(c)
        with outage(store):
            c.each_source("DELETE FROM t WHERE id % 2", "CREATE TABLE late (id INT PRIMARY KEY)")
            c.insert("late", [(1,), (4,)])
        wait_for(lambda: (c.target or c).count("late") == 2)
        await_equal(c)


def test_a_follower_outlasts_it_though_a_copy_gives_up(cluster, store, cli):
    c = kept_in(store, fill(cluster(spans=[{"max_rows_per_second": 50}], retry_seconds=0.5), 2000))
    with following(c):
        wait_for(lambda: c.target.count("t"))
        with outage(store):
            c.source.run("DELETE FROM t WHERE id % 2")
        assert cli(c, "spans", "set", "move", "max_rows_per_second=100000").code == 0
        await_equal(c)


@pytest.mark.slow
def test_a_run_outlasts_it(cluster, store, cli, tune):
    tune(catch_up_seconds=0.1)
    c = kept_in(store, fill(cluster(spans=[{"max_rows_per_second": 50}]), 2000))
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(c.sync)
        wait_for(lambda: c.target.count("t"))
        with outage(store):
            c.source.run("DELETE FROM t WHERE id % 2")
        assert cli(c, "spans", "set", "move", "max_rows_per_second=100000").code == 0
        run.result()
    c.assert_equal()


def test_a_run_that_gives_up_names_the_store_and_the_next_goes_on(cluster, store):
    c = kept_in(store, fill(cluster(spans=[{"chunk_bytes": 1000}], retry_seconds=0.5), 500))
    with pytest.raises(TransientError, match="the control store at"):
        sync_watching(c, at_row(100, store.down))
    store.up()
    c.sync()
    c.assert_equal()
