"""A source that has lost transactions blocks its tables until a new copy is asked for, also once it reuses GTIDs."""

import pytest

from support.cluster import wait_for
from support.cutovers import ITEMS, ROWS, rows, verified, with_items
from support.faults import following
from support.replica import admin, purge
from support.restores import ColdBackup, delete_store, next_second
from support.servers import MySQLServer


def write(database, value, count=10):
    for key in range(1, count + 1):
        database.run(f"UPDATE items SET n = {value} WHERE id = {key}")


def assert_blocked_until_resnapshot(made, cli, kept):
    for arguments in (["run"], ["status"], ["verify", "--repair"], ["switch", "move", "--yes"]):
        result = cli(made, *arguments)
        assert result.code == 1 and "tables resnapshot" in result.out + result.err, result
    refusal = cli(made, "cancel", "move", "--yes")
    assert refusal.code == 2 and "changes to items that the source has lost" in refusal.err
    assert rows(made.targets) == kept
    assert cli(made, "tables", "resnapshot", "move", "items").code == 0
    made.sync()
    made.assert_equal()
    assert "copied again since it was verified" in cli(made, "switch", "move", "--yes").err


@pytest.mark.slow
def test_a_loss_that_a_follower_has_seen_outlasts_the_reuse_of_its_gtids(cluster, server, mysql, cli):
    made = with_items(cluster(server=server, target_server=mysql))
    backup = ColdBackup(server, made.source)
    write(made.source, 1)
    kept = rows(verified(made).targets)
    with following(made):
        backup.restore()
        wait_for(lambda: "restored from a backup" in made.views()["items"].reason)
        write(made.source, 2, 30)
    if not server.is_mariadb:
        purge(server)
    assert_blocked_until_resnapshot(made, cli, kept)


@pytest.mark.slow
def test_reused_gtids_are_noticed_when_nothing_was_watching(cluster, server, mysql, cli):
    made = with_items(cluster(server=server, target_server=mysql))
    backup = ColdBackup(server, made.source)
    write(made.source, 1)
    kept = rows(verified(made).targets)
    backup.restore()
    next_second()
    write(made.source, 2, 30)
    assert "that the source has lost" in cli(made, "cancel", "move", "--yes").err
    assert "given their GTIDs to others" in cli(made, "switch", "move", "--yes").err
    assert_blocked_until_resnapshot(made, cli, kept)


@pytest.mark.parametrize("has_store", [True, False])
def test_a_binlog_that_was_reset_is_noticed_after_a_first_copy(cluster, server, mysql, cli, has_store):
    reset = "RESET MASTER" if server.is_mariadb else "RESET BINARY LOGS AND GTIDS"
    admin(server, reset)
    made = cluster(server=server, target_server=mysql)
    made.source.run(ITEMS)
    made.insert("items", ROWS)
    made.sync()
    assert cli(made, "tables", "resnapshot", "move", "items").code == 0
    made.sync()
    admin(server, reset)
    next_second()
    write(made.source, 2, 30)
    if not has_store:
        delete_store(made)
    assert "given their GTIDs to others" in made.try_sync()["items"]
    assert rows(made.targets) == ROWS


@pytest.mark.slow
def test_a_restart_and_a_tagged_transaction_are_no_loss(cluster, server, mysql):
    made = with_items(cluster(server=server, target_server=mysql))
    copies = made.copies("items")
    if not server.is_mariadb:
        made.source.run("SET gtid_next = 'AUTOMATIC:tag'")
    write(made.source, 1)
    made.sync()
    ColdBackup(server, made.source)
    made.sync()
    write(made.source, 2)
    made.sync()
    made.assert_equal()
    assert made.copies("items") == copies


@pytest.mark.soak
def test_a_replica_keeps_the_commit_times_so_a_failover_is_no_loss(cluster, server, mysql, tmp_path):
    admin(server, "RESET MASTER" if server.is_mariadb else "RESET BINARY LOGS AND GTIDS")
    with MySQLServer(server.program, tmp_path / "replica", ["--log-slave-updates"]) as replica:
        made = with_items(cluster(server=server, target_server=mysql))
        if not server.is_mariadb:
            made.source.run("SET gtid_next = 'AUTOMATIC:tag'")
        write(made.source, 1)
        made.sync()
        copies = made.copies("items")
        next_second()
        if server.is_mariadb:
            admin(replica, "RESET MASTER")
            follow = f"CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {server.port}, MASTER_USER = 'root',"
            admin(replica, f"{follow} MASTER_USE_GTID = slave_pos", "START SLAVE")
        else:
            follow = f"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {server.port},"
            admin(replica, f"{follow} SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1", "START REPLICA")
        made.source.disconnect()
        made.source.server = replica
        wait_for(lambda: made.source.count("items") and made.source.value("SELECT SUM(n) FROM items") == 10)
        admin(replica, "STOP REPLICA")
        made.config["keyspaces"]["old"]["shards"]["-"] = made.source.url
        write(made.source, 2)
        made.sync()
        made.assert_equal()
        assert made.copies("items") == copies
