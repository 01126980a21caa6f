"""A server that applies replicated changes and leaves them out of its binlog."""

import json
from contextlib import ExitStack

import pytest

from shardferry.local.mysqld import find_mysqld
from support.cluster import wait_for
from support.cutovers import ITEMS, with_items
from support.mariadb import find_mariadbd
from support.replica import admin
from support.servers import MySQLServer

LOST = "may have applied replicated changes"


class Pair:
    """`server` does not log what it replicates from `upstream`, over a named channel."""

    def __init__(self, upstream, server):
        self.upstream, self.server = upstream, server
        self._channel = "'up'" if server.is_mariadb else "FOR CHANNEL 'up'"

    def configure(self):
        port = self.upstream.port
        if self.server.is_mariadb:
            file, offset, *_ = admin(self.upstream, "SHOW MASTER STATUS")[0]
            sql = f"CHANGE MASTER 'up' TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root',"
            sql += f" MASTER_USE_GTID = no, MASTER_LOG_FILE = '{file}', MASTER_LOG_POS = {offset}"
        else:
            file, offset, *_ = admin(self.upstream, "SHOW BINARY LOG STATUS")[0]
            sql = f"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = 'root',"
            sql += f" SOURCE_LOG_FILE = '{file}', SOURCE_LOG_POS = {offset} FOR CHANNEL 'up'"
        admin(self.server, sql)

    def replicate_insert(self, database, key):
        """Leaves the channel running."""
        sql = [f"CREATE DATABASE IF NOT EXISTS {database.name}", f"USE {database.name}", "DROP TABLE IF EXISTS items"]
        admin(self.upstream, *sql, ITEMS)
        self.configure()
        admin(self.server, f"START REPLICA {self._channel}")
        admin(self.upstream, f"INSERT INTO {database.name}.items VALUES ({key}, 0)")
        wait_for(lambda: database.run(f"SELECT 1 FROM items WHERE id = {key}"))

    def promote(self):
        if admin(self.server, "SHOW ALL SLAVES STATUS" if self.server.is_mariadb else "SHOW REPLICA STATUS"):
            reset = "RESET REPLICA 'up' ALL" if self.server.is_mariadb else "RESET REPLICA ALL"
            admin(self.server, f"STOP REPLICA {self._channel}", reset)


@pytest.fixture(scope="module", params=["mariadb", pytest.param("mysql", marks=pytest.mark.soak)])
def servers(request, tmp_path_factory):
    program = find_mariadbd() if request.param == "mariadb" else find_mysqld()
    with ExitStack() as stack:
        made = [MySQLServer(program, tmp_path_factory.mktemp("unlogged"), ["--log-slave-updates=OFF"]) for _ in "ab"]
        yield Pair(*map(stack.enter_context, made))


@pytest.fixture
def pair(servers):
    yield servers
    servers.promote()


def on_least_privileges(c):
    user = f"{c.source.name}@'127.0.0.1'"
    grants = (
        f"GRANT SELECT ON {c.source.name}.* TO {user}",
        f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}",
    )
    c.source.run(f"CREATE USER {user}", *grants)
    c.config["keyspaces"]["old"]["shards"]["-"] = c.source.url.replace("root", c.source.name, 1)


@pytest.mark.slow
def test_a_replica_named_as_the_primary_is_refused_until_it_is_promoted(cluster, cli, pair):
    c = cluster(server=pair.server)
    c.source.run(ITEMS)
    on_least_privileges(c)
    pair.replicate_insert(c.source, 1)
    for command in ("check", "run"):
        result = cli(c, command)
        assert (result.code != 0, "_updates=OFF" in result.out + result.err) == (True, True)
    pair.promote()
    c.sync()
    c.source.run("INSERT INTO items VALUES (2, 0)")
    c.sync()
    c.assert_equal()


@pytest.mark.parametrize("stored_by", ["this release", "the first release"])
def test_changes_missed_between_two_runs_block_until_a_new_copy(cluster, cli, pair, stored_by):
    c = cluster(server=pair.server)
    on_least_privileges(c)
    with_items(c)
    if stored_by == "the first release":
        position = json.loads(c.target.value("SELECT position FROM _shardferry_progress WHERE table_name = 'items'"))
        position.pop("replicated", None)
        c.target.run(f"UPDATE _shardferry_progress SET position = '{json.dumps(position)}' WHERE table_name = 'items'")
    pair.replicate_insert(c.source, 100)
    pair.promote()
    c.source.run("INSERT INTO items VALUES (101, 0)")
    for _ in range(2):
        assert "tables resnapshot" in c.try_sync()["items"]
    assert cli(c, "tables", "resnapshot", "move", "items").code == 0
    c.sync()
    c.assert_equal()


@pytest.mark.slow
def test_a_follower_notices_that_its_source_has_become_a_replica(cluster, pair):
    c = with_items(cluster(server=pair.server))
    c.start("run", "--follow")
    c.source.run("INSERT INTO items VALUES (99, 0)")
    wait_for(lambda: c.target.count("items") == 41)
    pair.replicate_insert(c.source, 100)
    wait_for(lambda: LOST in c.views()["items"].reason)
    assert c.views()["items"].state == "blocked"


def test_a_channel_that_never_ran_costs_no_copy(cluster, pair):
    c = with_items(cluster(server=pair.server))
    copies = c.copies("items")
    pair.configure()
    assert "is set up as a replica" in c.try_sync()["items"]
    pair.promote()
    c.sync()
    assert c.copies("items") == copies


def test_such_a_target_cannot_feed_reverse_streams(cluster, cli, pair):
    c = with_items(cluster(server=pair.upstream, target_server=pair.server))
    pair.configure()
    assert "_updates=OFF" in cli(c, "check").out
    result = cli(c, "switch", "move", "--yes")
    assert (result.code, "_updates=OFF" in result.err, "--no-reverse" in result.err) == (2, True, True)


@pytest.mark.soak
def test_turning_the_setting_on_does_not_bring_back_what_was_missed(cluster, mysql, pair):
    c = cluster(server=pair.server, target_server=mysql)
    with_items(c)
    pair.replicate_insert(c.source, 100)
    pair.server.stop()
    options, pair.server.options = pair.server.options, ["--log-slave-updates=ON"]
    try:
        pair.server.start()
        c.source.disconnect()
        # A number above the server's own, so that its binlog shows no step backwards.
        jump = ["SET gtid_seq_no = 100000"] if pair.server.is_mariadb else []
        admin(pair.upstream, *jump, f"INSERT INTO {c.source.name}.items VALUES (101, 0)")
        wait_for(lambda: c.source.count("items") == 42)
        assert "tables resnapshot" in c.try_sync()["items"]
    finally:
        pair.server.stop()
        pair.server.options = options
        pair.server.start()
