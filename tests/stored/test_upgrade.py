"""The last release leaves its work as it stands. Today's code goes on with it under writes, and copies nothing again.

Both versions run as commands, and what they did is read with plain SQL.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pymysql
import pytest

from support.cluster import wait_for
from support.counters import rows_read
from support.cutovers import FENCED, fenced_tables, rows
from support.ferry import Ferry
from support.leaks import files_holding
from support.mongo import LocalMongo, MongoFerry
from support.oracle import shard_of
from support.postgres import LOGICAL, PostgresDatabase, postgres_server
from support.release import RELEASE, has_commit, install
from support.restores import store_file
from support.writers import Writer, fill_orders

pytestmark = pytest.mark.soak

ROWS = 40_000
# Catching up reads only the rows that were written, and so does the writer. Both together stay far below this, and
# a new copy of even one stream's share (a quarter of the rows) goes above it.
FEW_ROWS = ROWS // 5


class Version:
    """Runs one version's commands on a cluster's config. An environment of None gives today's."""

    def __init__(self, environment=None):
        self.environment = environment

    def start(self, cluster, *arguments):
        return cluster.start(*arguments, env=self.environment, cwd=cluster.folder)

    def run(self, cluster, *arguments):
        command = [sys.executable, "-m", "shardferry", *arguments, "-c", cluster.path]
        done = subprocess.run(command, env=self.environment, cwd=cluster.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


today = Version()


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    if not has_commit(RELEASE):
        pytest.skip(f"the release {RELEASE} is not in this checkout's git history: try `git fetch --unshallow`")
    folder = tmp_path_factory.mktemp("release")
    environment = install(RELEASE, folder)
    where = [sys.executable, "-c", "import shardferry.cli; print(shardferry.cli.__file__)"]
    assert subprocess.check_output(where, env=environment, text=True).startswith(str(folder))
    return Version(environment)


def copies_began_at(cluster):
    """By stream. A new copy gets a new time."""
    with closing(sqlite3.connect(store_file(cluster))) as store:
        statuses = store.execute("SELECT workflow, source_shard, target_shard, status FROM stream_status").fetchall()
    return {tuple(stream): json.loads(status)["copy_began_at"] for *stream, status in statuses}


def orders_read(*sides):
    return sum(rows_read(database, "orders") for side in sides for database in side.values())


def analyze(*sides):
    """Until a new table has statistics, the server may scan all of it for a few keys, which counts as rows read."""
    for side in sides:
        for database in side.values():
            database.run("ANALYZE TABLE orders")


def orders_on_targets(cluster):
    return sum(database.count("orders") for database in cluster.targets.values())


def go_on_under_writes(cluster, writer):
    """Today's code runs while rows change, and once more when they have stopped."""
    writer.write(50)
    with writer.running(pause=0.02):
        today.run(cluster, "run")
    today.run(cluster, "run")


def assert_refuses_writes(side):
    for database in side.values():
        with pytest.raises(pymysql.OperationalError, match=str(FENCED)):
            database.run("INSERT INTO orders VALUES (-1, 0, NULL, 0)")


def test_a_half_finished_copy_goes_on_from_its_checkpoint(release, cluster):
    c = cluster(2, 4, lease_seconds=3)
    writer = Writer(c, fill_orders(c, ROWS))
    analyze(c.sources)
    release.run(c, "spans", "set", "move", "orders", "chunk_bytes=10000", "max_rows_per_second=4000")
    copying = release.start(c, "run")
    with writer.running(pause=0.02):
        wait_for(lambda: orders_on_targets(c) > ROWS // 2)
        copying.kill()
        copying.wait()
    rows_left = ROWS - orders_on_targets(c)
    assert rows_left > ROWS // 10
    began_at, read = copies_began_at(c), orders_read(c.sources)
    assert len(began_at) == 4 and all(began_at.values())

    today.run(c, "spans", "unset", "move", "orders", "max_rows_per_second")
    go_on_under_writes(c, writer)

    assert copies_began_at(c) == began_at
    assert rows_left // 2 < orders_read(c.sources) - read < rows_left + FEW_ROWS
    c.assert_equal()
    assert rows(c.targets, "orders") == sorted(writer.rows.values())
    for database in c.targets.values():
        assert "by_customer" in database.definition("orders"), "the release deferred this index"
    today.run(c, "verify")


def test_a_switched_move_keeps_replicating_in_reverse_and_can_be_reversed(release, cluster):
    c = cluster(2, 4)
    orders = fill_orders(c, ROWS)
    release.run(c, "run")
    analyze(c.sources, c.targets)
    release.run(c, "verify")
    release.run(c, "switch", "move", "--yes")
    new_side = SimpleNamespace(sources=c.targets, source_of=lambda id: c.targets[shard_of(c.targets, "hash", id)])
    writer = Writer(new_side, orders)
    writer.write(50)
    release.run(c, "run")
    assert rows(c.sources, "orders") == sorted(writer.rows.values())
    began_at, read = copies_began_at(c), orders_read(c.sources, c.targets)

    go_on_under_writes(c, writer)

    assert copies_began_at(c) == began_at
    assert 0 < orders_read(c.sources, c.targets) - read < FEW_ROWS
    assert rows(c.sources, "orders") == rows(c.targets, "orders") == sorted(writer.rows.values())
    assert_refuses_writes(c.sources)

    # `reverse` itself has to carry these back.
    writer.write(50)
    read = orders_read(c.sources, c.targets)
    today.run(c, "reverse", "move", "--yes")
    assert_refuses_writes(c.targets)
    writer = Writer(c, [*writer.rows.values()], seed=2)
    go_on_under_writes(c, writer)

    assert orders_read(c.sources, c.targets) - read < FEW_ROWS
    assert rows(c.sources, "orders") == sorted(writer.rows.values())
    c.assert_equal()


def test_a_lake_goes_on_catching_up(release, lake):
    c = lake(2)
    writer = Writer(c, fill_orders(c, ROWS))
    analyze(c.sources)
    release.run(c, "run")
    writer.write(50)
    release.run(c, "run")
    began_at, read, version = copies_began_at(c), orders_read(c.sources), c.delta("orders").version()
    assert len(began_at) == 2 and all(began_at.values())

    go_on_under_writes(c, writer)

    assert copies_began_at(c) == began_at
    assert 0 < orders_read(c.sources) - read < FEW_ROWS
    assert c.delta("orders").version() > version
    c.assert_equal()
    today.run(c, "verify")


def test_a_postgres_position_goes_on_from_its_slot(release, tmp_path):
    with postgres_server(*LOGICAL) as server, closing(PostgresDatabase(server)) as source:
        c = Ferry(tmp_path, {"-": source.url})
        source.run("CREATE TABLE items (id int PRIMARY KEY, n int)", "INSERT INTO items VALUES (1, 0), (2, 0)")
        source.run("CREATE PUBLICATION shardferry_move FOR ALL TABLES")
        release.run(c, "run")
        began_at, slots = copies_began_at(c), "SELECT slot_name FROM pg_replication_slots WHERE NOT temporary"
        slot = source.run(slots)
        source.run(
            "UPDATE items SET n = 1 WHERE id = 1", "DELETE FROM items WHERE id = 2", "INSERT INTO items VALUES (3, 3)"
        )

        today.run(c, "run")

        assert (copies_began_at(c), source.run(slots)) == (began_at, slot)
        assert sorted((row["id"], row["n"]) for row in c.read("public.items").to_pylist()) == [(1, 1), (3, 3)]


def test_a_mongo_position_goes_on_from_its_resume_token(release, tmp_path):
    with LocalMongo(tmp_path / "mongo") as server:
        c = MongoFerry(tmp_path, server)
        c.db.items.insert_many([{"_id": 1}, {"_id": 2}])
        release.run(c, "run")
        began_at = copies_began_at(c)
        c.db.items.update_one({"_id": 1}, {"$set": {"n": 1}})
        c.db.items.delete_one({"_id": 2})

        today.run(c, "run")

        assert copies_began_at(c) == began_at
        c.assert_equal()


def test_a_column_that_the_release_excluded_is_erased_and_the_release_refuses_a_shaped_table(release, lake):
    c = lake(lake_retention_hours=0)
    fill_orders(c, 100)
    release.run(c, "run")
    c.workflow["exclude_columns"] = {"orders": ["status"]}
    release.run(c, "run")
    release.run(c, "compact")
    began_at = copies_began_at(c)
    assert files_holding(c.folder / "lake", "void")
    stale = shutil.copytree(c.folder, c.folder.with_name("stale"), ignore=shutil.ignore_patterns("lake"))

    today.run(c, "compact")
    today.run(c, "run")

    assert not files_holding(c.folder / "lake", "void")
    assert copies_began_at(c) == began_at
    c.assert_equal(without=["status"])
    c.workflow["lake_keep_deleted"] = True
    today.run(c, "run")
    arguments = [sys.executable, "-m", "shardferry", "run", "-c", stale / c.path.name]
    refused = subprocess.run(arguments, env=release.environment, capture_output=True, text=True, check=False)
    assert refused.returncode and "written by a newer shardferry" in refused.stdout + refused.stderr, refused


def test_a_switched_move_loses_its_open_fences_triggers_and_the_release_still_cannot_write_there(release, cluster):
    c = cluster()
    orders = fill_orders(c, 100)
    release.run(c, "run")
    release.run(c, "verify")
    before_the_switch = c.folder / "stale"
    shutil.copytree(c.folder, before_the_switch)
    release.run(c, "switch", "move", "--yes")
    assert fenced_tables(c.targets) == {"-": ["orders"] * 3}
    following = release.start(c, "run", "--follow")
    writer = Writer(SimpleNamespace(sources=c.targets, source_of=lambda _: c.target), orders)
    writer.write(10)
    wait_for(lambda: rows(c.sources, "orders") == sorted(writer.rows.values()))

    today.run(c, "switch", "move", "--yes")

    assert fenced_tables(c.targets) == {}
    assert_refuses_writes(c.sources)
    writer.write(50)
    wait_for(lambda: rows(c.sources, "orders") == sorted(writer.rows.values()) or following.poll() is not None)
    following.kill()
    following.wait()
    today.run(c, "run")
    assert rows(c.sources, "orders") == sorted(writer.rows.values())
    # With a control store that knows of no switch, the release would put the source's older rows over these.
    c.target.run("UPDATE orders SET customer = customer + 1")
    expected = rows(c.targets, "orders")
    for command in (["run"], ["verify", "--repair"]):
        arguments = [sys.executable, "-m", "shardferry", *command, "-c", before_the_switch / c.path.name]
        stale = subprocess.run(arguments, env=release.environment, capture_output=True, text=True, check=False)
        assert stale.returncode and "Upgrade shardferry" in stale.stdout + stale.stderr, stale
        assert rows(c.targets, "orders") == expected

    # The release kept no record on the servers, so only the checkpoints still tell which tables were moved.
    for trigger, *_ in c.source.run("SHOW TRIGGERS"):
        c.source.run(f"DROP TRIGGER {trigger}")
    for path in store_file(c).parent.glob(f"{store_file(c).name}*"):
        path.unlink()
    today.run(c, "recover", "move", "--yes")
    assert_refuses_writes(c.sources)
    today.run(c, "reverse", "move", "--yes")
    assert rows(c.sources, "orders") == expected and fenced_tables(c.sources) == {}
