"""Replicas and failovers, commits that are logged before they can be read, and configs that lead elsewhere."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from shardferry.local.mysqld import find_mysqld
from shardferry.planning.table_selection import resnapshot_tables
from support.cluster import Database, wait_for
from support.engine import result
from support.faults import SMALL_CHUNKS, at_row, await_equal, catch_up, fill, following, results, sync_watching
from support.replica import admin, await_replica, replicate
from support.servers import MySQLServer


@pytest.fixture(scope="module")
def third(tmp_path_factory):
    with MySQLServer(find_mysqld(), tmp_path_factory.mktemp("third"), ["--binlog-ignore-db=unlogged"]) as server:
        yield server


@pytest.fixture
def replica(third, spare):
    replicate(third, spare)
    yield third
    admin(third, "STOP REPLICA")


@pytest.fixture
def cluster(cluster, mysql, spare, monkeypatch):
    monkeypatch.setattr("shardferry.connectors.mysql.source.source._HISTORY_WAIT_SECONDS", 0.1)
    return lambda *shards, server=spare, **workflow: cluster(*shards, server=server, target_server=mysql, **workflow)


def shards(cluster, side):
    return cluster.config["keyspaces"][side]["shards"]


def promote(replica, cluster):
    admin(replica, "STOP REPLICA")
    cluster.source.disconnect()
    cluster.source.server = replica


@pytest.mark.soak
def test_reads_go_to_the_replica(replica, cluster, spare, proxied):
    cluster = fill(cluster())
    primary = proxied(cluster, "old")
    shards(cluster, "old")["-"] = {"primary": primary.url(cluster.source), "replica": replica.url(cluster.source.name)}
    for change in ("DO 0", "DELETE FROM t WHERE id < 10"):
        cluster.source.run(change)
        await_replica(replica, spare)
        cluster.sync()
        cluster.assert_equal()
    assert primary.accepted == 0


def test_a_follower_goes_on_by_gtid_after_a_failover(replica, cluster, spare, proxied):
    cluster = fill(cluster())
    proxy = proxied(cluster, "old")
    cluster.sync()
    copies = cluster.copies("t")
    with following(cluster):
        cluster.source.run("DELETE FROM t WHERE id < 10")
        await_equal(cluster)
        proxy.down()
        cluster.source.run("UPDATE t SET v = 'on the primary' WHERE id < 20")
        await_replica(replica, spare)
        promote(replica, cluster)
        cluster.source.run("UPDATE t SET v = 'on the replica' WHERE id > 80")
        proxy.lead_to(replica)
        proxy.up()
        await_equal(cluster)
    assert cluster.copies("t") == copies


@pytest.mark.parametrize("is_behind", [False, True])
def test_a_snapshot_goes_on_after_a_failover_unless_it_has_read_what_was_lost(
    replica, cluster, spare, proxied, is_behind
):
    cluster = fill(cluster(spans=SMALL_CHUNKS), 600)
    proxy = proxied(cluster, "old")
    await_replica(replica, spare)

    def write():
        if is_behind:
            admin(replica, "STOP REPLICA")
        cluster.source.run("UPDATE t SET v = 'late' WHERE id % 10 = 0")
        if not is_behind:
            await_replica(replica, spare)

    steps = [at_row(50, write), at_row(300, lambda: proxy.lead_to(replica))]
    [outcome] = sync_watching(cluster, lambda *news: [step(*news) for step in steps])
    if is_behind:
        assert result(outcome) == "blocked" and "lacks transactions" in outcome.reason
    else:
        assert result(outcome) == "done"
        cluster.assert_equal()


@pytest.mark.parametrize("remedy", ["wait", "resnapshot"])
@pytest.mark.soak
def test_a_source_that_lacks_applied_transactions_is_noticed(replica, cluster, spare, proxied, remedy):
    cluster = fill(cluster())
    proxy = proxied(cluster, "old")
    await_replica(replica, spare)
    admin(replica, "STOP REPLICA")
    cluster.source.run("INSERT INTO t VALUES (-1, 'only on the primary')")
    cluster.sync()
    proxy.lead_to(replica)
    assert "lacks transactions" in cluster.try_sync()["t"]
    if remedy == "wait":
        admin(replica, "START REPLICA")
        await_replica(replica, spare)
    else:
        promote(replica, cluster)
        with cluster.move() as move:
            resnapshot_tables(move, ["t"])
    cluster.sync()
    cluster.assert_equal()


def test_a_source_that_is_behind_cannot_give_away_its_rows_in_a_merge(replica, cluster, spare, proxied):
    cluster = fill(cluster(["eu", "us"], 1, source_rule=None), 0)
    eu, us = cluster.sources.values()
    proxy = proxied(cluster, "old", "eu")
    await_replica(replica, spare)
    admin(replica, "STOP REPLICA")
    eu.run("INSERT INTO t VALUES (1, 'eu')")
    cluster.sync()
    proxy.lead_to(replica)
    us.run("INSERT INTO t VALUES (1, 'us')")
    assert catch_up(cluster, "us") == {"blocked"}
    assert cluster.target.run("SELECT v FROM t") == [("eu",)]


def test_a_config_that_leads_to_another_source_is_noticed(cluster, spare, mysql):
    cluster = fill(cluster())
    cluster.sync()
    name = cluster.source.name
    for server, database, words in ((spare, f"{name}_copy", f"{name}_copy"), (mysql, name, "another server")):
        admin(server, f"CREATE DATABASE {database}", f"USE {database}", cluster.source.definition("t"))
        shards(cluster, "old")["-"] = server.url(database)
        assert words in cluster.try_sync()["t"]
        assert cluster.target.count("t") == 100
    shards(cluster, "old")["-"] = cluster.source.url
    cluster.sync()
    cluster.assert_equal()


@pytest.mark.parametrize("side", ["old", "new"])
def test_swapped_shards_are_noticed_before_a_row_goes_astray(cluster, side):
    cluster = fill(cluster(2, 1) if side == "old" else cluster(1, 2))
    cluster.sync()
    cluster.each_source("UPDATE t SET v = 'new'")
    urls = shards(cluster, side)
    urls["-80"], urls["80-"] = urls["80-"], urls["-80"]
    assert ("Restore the config" if side == "old" else "Restore the shards' URLs") in cluster.try_sync()["t"]
    assert not any(target.run("SELECT 1 FROM t WHERE v = 'new'") for target in cluster.targets.values())
    urls["-80"], urls["80-"] = urls["80-"], urls["-80"]
    cluster.sync()
    cluster.assert_equal()


def test_a_server_that_leaves_our_database_out_of_its_binlog_is_refused(cluster, third):
    cluster = cluster(server=third)
    admin(third, "CREATE DATABASE unlogged")
    cluster.source = cluster.sources["-"] = Database(third, "unlogged")
    shards(fill(cluster), "old")["-"] = cluster.source.url
    assert "binlog-ignore-db" in cluster.try_sync()["t"]
    assert cluster.target.count("t") == 0


def test_a_server_without_gtids_serves_only_snapshot_mode(cluster, third):
    cluster, modes = fill(cluster(server=third)), ["ON", "ON_PERMISSIVE", "OFF_PERMISSIVE", "OFF"]
    admin(third, "RESET REPLICA ALL", *(f"SET GLOBAL gtid_mode = {mode}" for mode in modes))
    try:
        assert "Set gtid_mode=ON" in cluster.try_sync()["t"]
        cluster.workflow["mode"] = "snapshot"
        cluster.sync()
        cluster.assert_equal()
    finally:
        admin(third, *(f"SET GLOBAL gtid_mode = {mode}" for mode in reversed(modes)))


@contextmanager
def unacknowledged(database, statement):
    """The statement is in the binlog, and waits for a semi-synchronous replica that never answers."""
    server, waiting = database.server, "SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_source_wait_sessions'"
    if not admin(server, waiting):
        admin(server, "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
    admin(server, "SET GLOBAL rpl_semi_sync_source_timeout = 600000, GLOBAL rpl_semi_sync_source_enabled = ON")
    with ThreadPoolExecutor(1) as pool:
        commit = pool.submit(admin, server, f"USE {database.name}", statement)
        try:
            wait_for(lambda: admin(server, waiting)[0][1] == "1")
            yield
        finally:
            admin(server, "SET GLOBAL rpl_semi_sync_source_enabled = OFF")
    commit.result()


@pytest.mark.parametrize("when", ["snapshot", "catch-up"])
@pytest.mark.parametrize("spans", [[], SMALL_CHUNKS], ids=["in a batch", "over a batch"])
def test_a_commit_that_is_logged_but_not_yet_visible_is_not_lost(cluster, when, spans):
    cluster = fill(cluster(spans=spans))
    if when == "catch-up":
        cluster.sync()
    with unacknowledged(cluster.source, "UPDATE t SET v = 'late'"):
        assert results(sync_watching(cluster, lambda *_: None)) == {"done"}
        assert cluster.target.value("SELECT SUM(v = 'late') FROM t") == 0
    cluster.sync()
    assert cluster.target.value("SELECT SUM(v = 'late') FROM t") == 100
