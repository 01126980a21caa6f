"""A cutover with a plain account, through a replica, and on MariaDB."""

import uuid

import pytest

from shardferry.cutover import Steps
from shardferry.errors import ShardferryError
from shardferry.local.mysqld import find_mysqld
from support.cutovers import ITEMS, ROWS, command, rows, verified, with_items, writable
from support.mariadb import find_mariadbd
from support.replica import admin, await_replica, replicate
from support.servers import MySQLServer

# As docs/guides/cutover.md lists them.
ON_DATABASES = "SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, ALTER, INDEX, REFERENCES, TRIGGER"
ON_SERVER = "REPLICATION SLAVE, REPLICATION CLIENT"


def there_and_back(made):
    made.source.run("INSERT INTO items VALUES (41, 0)")
    command(made, "switch")
    made.target.run("UPDATE items SET n = 1")
    assert writable(made) == ([], ["-"])
    command(made, "reverse")
    assert writable(made) == (["-"], [])
    assert rows(made.sources) == [(key, 1) for key in range(1, 42)]
    command(made, "switch")
    command(made, "complete")
    assert made.source.tables() == ["_items_old"]


@pytest.mark.slow
def test_the_documented_privileges_are_enough(cluster, mysql):
    made, user = cluster(), f"u{uuid.uuid4().hex[:12]}"
    grants = [f"GRANT {ON_DATABASES} ON {database.name}.* TO {user}" for database in (made.source, made.target)]
    admin(mysql, f"CREATE USER {user}", f"GRANT {ON_SERVER} ON *.* TO {user}", *grants)
    for keyspace in made.config["keyspaces"].values():
        keyspace["shards"]["-"] = keyspace["shards"]["-"].replace("root@", f"{user}@")
    made.source.run("CREATE TABLE items (id BIGINT AUTO_INCREMENT PRIMARY KEY, n INT NOT NULL)")
    made.insert("items", ROWS)
    with pytest.raises(ShardferryError, match="log_bin_trust_function_creators"):
        command(verified(made), "switch")
    assert writable(made)[0] == ["-"]
    admin(mysql, "SET GLOBAL log_bin_trust_function_creators = 1")
    try:
        there_and_back(made)
    finally:
        admin(mysql, "SET GLOBAL log_bin_trust_function_creators = 0")


@pytest.mark.soak
def test_the_drain_waits_for_a_replica_that_lags_its_primary(cluster, mysql, tmp_path):
    with MySQLServer(find_mysqld(), tmp_path / "replica") as replica:
        replicate(replica, mysql)
        made = cluster()
        for keyspace, database in (("old", made.source), ("new", made.target)):
            shards = made.config["keyspaces"][keyspace]["shards"]
            shards["-"] = {"primary": database.url, "replica": replica.url(database.name)}
        made.source.run(ITEMS)
        made.insert("items", ROWS)
        await_replica(replica, mysql)
        verified(made)

        def stall(step):
            if "writes in flight" in step:
                admin(replica, "STOP REPLICA SQL_THREAD")
                made.source.run("DELETE FROM items WHERE id = 1")

        with pytest.raises(ShardferryError, match="did not finish within 5 s, at `drain"):
            command(made, "switch", Steps(observer=stall), timeout=5)
        assert writable(made) == (["-"], [])
        admin(replica, "STOP REPLICA", "CHANGE REPLICATION SOURCE TO SOURCE_DELAY = 1", "START REPLICA")

        def write_last(database, key):
            sql = f"DELETE FROM items WHERE id = {key}"
            return Steps(observer=lambda step: "writes in flight" in step and database.run(sql))

        command(made, "switch", write_last(made.source, 2))
        assert rows(made.targets) == ROWS[2:]
        command(made, "reverse", write_last(made.target, 3))
        assert rows(made.sources) == ROWS[3:]


@pytest.mark.soak
@pytest.mark.parametrize("mariadb_is", ["source", "both"])
def test_mariadb(cluster, mysql, tmp_path, mariadb_is):
    with MySQLServer(find_mariadbd(), tmp_path / "mariadb") as mariadb:
        there_and_back(with_items(cluster(server=mariadb, target_server=mysql if mariadb_is == "source" else None)))
