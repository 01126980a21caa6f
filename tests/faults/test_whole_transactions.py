"""A target shows whole source transactions, or `status` says that it may not."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from shardferry.planning.table_selection import resnapshot_tables
from support.bank import RULE, Bank
from support.cluster import wait_for
from support.faults import SMALL_CHUNKS, await_equal, catch_up, fill, following, sync_watching


def check_until(bank, cluster, is_enough):
    """Fails at the first half of a transaction that a reader sees."""

    def look():
        for _ in range(10):
            for target in cluster.targets.values():
                assert bank.discrepancies(target) == {}
        return is_enough()

    wait_for(look)


@pytest.fixture
def bank(cluster):
    made = cluster(2, 4, source_rule=RULE, target_rule=RULE)
    bank = Bank(made)
    made.sync()
    return bank, made


@pytest.mark.slow
def test_a_reader_sees_no_half_transfer_during_catch_ups(bank):
    bank, cluster = bank
    with bank.trading(pause=0.001), ThreadPoolExecutor(1) as pool:
        runs = pool.submit(lambda: [catch_up(cluster) for _ in range(3)])
        check_until(bank, cluster, runs.done)
    assert runs.result() == [{"done"}] * 3
    cluster.sync()
    cluster.assert_equal()


@pytest.mark.slow
def test_a_reader_sees_no_half_transfer_under_two_followers(bank):
    bank, cluster = bank
    seen = set()

    def has_seen_many_states():
        seen.add(cluster.target.value("SELECT MAX(id) FROM entries"))
        return len(seen) > 8

    with following(cluster), following(cluster):
        with bank.trading(pause=0.001):
            check_until(bank, cluster, has_seen_many_states)
        await_equal(cluster)


def test_a_second_follower_takes_no_table_of_a_stream_that_is_followed(cluster, tune):
    tune(claim_seconds=0.1)
    tune(idle_save_seconds=1)
    cluster = fill(cluster())
    cluster.source.run("CREATE TABLE u (id INT PRIMARY KEY)")
    cluster.sync()
    owners = "SELECT COUNT(DISTINCT token) FROM _shardferry_progress WHERE table_name IN ('t', 'u')"
    owners += " AND IS_USED_LOCK(CONCAT('shardferry:lease:', token))"
    cluster.workflow["tables"] = {"include": ["t"]}
    with following(cluster):
        cluster.source.run("DELETE FROM t WHERE id = 1")
        await_equal(cluster)
        del cluster.workflow["tables"]
        cluster.config["state"] = "sqlite:///other.db"
        with following(cluster):
            wait_for(lambda: {view.state for view in cluster.views().values()} == {"live"})
            # The second follower looks for tables far more often than the first saves its place.
            saved = "SELECT position FROM _shardferry_progress WHERE table_name = 't'"
            before = cluster.target.value(saved)
            wait_for(lambda: cluster.target.value(saved) != before)
            assert cluster.target.value(owners) == 1


def test_status_says_so_whenever_a_backlog_shows_half_a_transfer(cluster):
    cluster = cluster(spans=[{"chunk_bytes": 200}])
    bank = Bank(cluster, branches=2, entries=20)
    cluster.sync()
    bank.trade(120)
    told = []

    def look(move, status):
        if bank.discrepancies(cluster.target):
            told.append(cluster.views()["checking"].streams[0].reason)

    sync_watching(cluster, look)
    assert told and all("part of a transaction" in (reason or "") for reason in told)
    assert bank.discrepancies(cluster.target) == {}
    assert not [stream for view in cluster.views().values() for stream in view.streams if stream.status.behind]
    cluster.assert_equal()


@pytest.mark.parametrize("index", ["v", "v(6)", "(LOWER(v))", "grp, v DESC", "grp, (CONCAT(v, 'x')), v(7)"])
def test_unique_values_trade_rows_across_batches_and_during_a_new_copy(cluster, index):
    cluster, chance, rows = cluster(spans=[{"chunk_bytes": 100}]), random.Random(3), 30
    source = cluster.source
    source.run(f"CREATE TABLE t (id INT PRIMARY KEY, grp INT NOT NULL, v VARCHAR(20), UNIQUE KEY u ({index}))")
    source.insert("t", [(n, 1, f"v{n:05} tail") for n in range(rows)])

    def shuffle():
        """One row at a time, so that each value passes from one transaction to another."""
        order = chance.sample(range(rows), rows)
        values = dict(source.run("SELECT id, v FROM t"))
        source.run(f"UPDATE t SET v = NULL WHERE id = {order[0]}")
        for receiver, donor in pairwise(order):
            source.run(f"UPDATE t SET v = NULL WHERE id = {donor}")
            source.run(f"UPDATE t SET v = '{values[donor].swapcase()}' WHERE id = {receiver}")
        source.run(f"UPDATE t SET v = '{values[order[0]]}' WHERE id = {order[-1]}")

    cluster.sync()
    copies = cluster.copies("t")
    shuffle()
    cluster.sync()
    cluster.assert_equal()
    assert cluster.copies("t") == copies
    shuffle()
    with cluster.move() as move:
        resnapshot_tables(move, ["t"])
    cluster.sync()
    cluster.assert_equal()
    assert cluster.copies("t") != copies


def test_a_prepared_transaction_larger_than_a_batch_holds_nothing_up(cluster):
    cluster = fill(cluster(spans=SMALL_CHUNKS), 300)
    cluster.sync()
    name = cluster.source.name
    with cluster.source.connect() as connection, connection.cursor() as cursor:
        for statement in ("XA START '{}'", "UPDATE t SET v = 'xa' WHERE id > 0", "XA END '{}'", "XA PREPARE '{}'"):
            cursor.execute(statement.format(name))
        try:
            cluster.source.run("UPDATE t SET v = 'later' WHERE id = 0")
            cluster.sync()
            cluster.assert_equal()
        finally:
            cursor.execute(f"XA COMMIT '{name}'")
    cluster.sync()
    cluster.assert_equal()
