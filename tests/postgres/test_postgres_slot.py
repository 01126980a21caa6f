"""The slot holds what some table still needs, and no more."""

import subprocess
from contextlib import closing

import pytest

from shardferry.connectors.delta.log import DeltaLog
from shardferry.local.postgres import LocalPostgres
from shardferry.planning.table_selection import add_tables, remove_tables, resnapshot_tables
from support.postgres import LOGICAL, PostgresDatabase

pytestmark = pytest.mark.soak


def begin(c, *tables):
    c.items(*tables)
    c.publish()
    c.sync()


def write(c, table="items"):
    """Returns the end of the commit."""
    c.run(f"UPDATE {table} SET n = n + 1", f"DELETE FROM {table} WHERE id = (SELECT min(id) FROM {table})")
    return c.source.value("SELECT pg_current_wal_flush_lsn()")


def test_it_advances_only_after_the_target_has_committed(c, monkeypatch):
    begin(c)
    end = write(c)
    with monkeypatch.context() as patch:

        def refuse(*_, **__):
            raise PermissionError("the lake is read-only")

        patch.setattr(DeltaLog, "commit", refuse)
        assert "read-only" in c.try_sync()["public.items"]
    assert not c.has_passed(end)
    assert not c.sync_copies()
    c.assert_equal()
    assert c.has_passed(end)
    assert c.source.value("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()") == 1


def test_it_advances_while_only_others_write(c):
    c.items("items", "other")
    c.publish("TABLE items")
    c.sync()
    end = write(c, "other")
    c.sync()
    assert c.has_passed(end)


def test_a_paused_table_holds_it_and_a_removed_one_does_not(c):
    begin(c, "items", "other")
    c.workflow["spans"] = [{"table": "items", "paused": True}]
    end = write(c)
    write(c, "other")
    c.sync()
    c.assert_equal("other")
    assert not c.has_passed(end)
    del c.workflow["spans"]
    assert not c.sync_copies()
    c.assert_equal()
    with c.move() as move:
        remove_tables(move, ["items"])
        end = write(c)
        c.sync()
        assert c.has_passed(end)
        add_tables(move, ["items"])
    c.sync()
    c.assert_equal()


@pytest.mark.parametrize("is_made_again", [False, True])
def test_a_dropped_slot_leads_to_a_new_copy(c, is_made_again):
    begin(c, "items", "other")
    name = c.slot("slot_name")
    write(c)
    write(c, "other")
    c.run(f"SELECT pg_drop_replication_slot('{name}')")
    if is_made_again:
        c.run(f"SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')")
    c.workflow["on_gap"] = "stop"
    assert f"the replication slot {name} is" in c.try_sync()["public.items"]
    del c.workflow["on_gap"]
    assert c.sync_copies()
    c.assert_equal()
    c.assert_equal("other")
    write(c)
    assert not c.sync_copies()
    c.assert_equal()


def test_status_shows_its_wal_until_it_is_lost_and_cancel_drops_it(ferry_on, cli):
    c = ferry_on(*LOGICAL, "--max_slot_wal_keep_size=16MB")
    begin(c)
    name = c.slot("slot_name")
    c.run("CREATE TABLE filler AS SELECT generate_series(1, 50000)", "DROP TABLE filler")
    least = c.slot("pg_current_wal_lsn() - restart_lsn")
    status = cli(c, "status", "move", "--json").json
    assert status["held_logs"]["-"]["holder"] == f"replication slot {name}"
    assert 2_000_000 < least <= status["held_logs"]["-"]["bytes"] <= c.slot("pg_current_wal_lsn() - restart_lsn")
    assert f"replication slot {name} holds " in cli(c, "status").out
    assert "shardferry_held_log_bytes{" in cli(c, "status", "--prometheus").out
    for _ in range(4):
        write(c)
        c.run("SELECT pg_switch_wal()", "CHECKPOINT")
    assert c.slot("wal_status") == "lost"
    assert f"replication slot {name} is lost" in cli(c, "status").out
    assert c.sync_copies()
    c.assert_equal()
    assert cli(c, "cancel", "move", "--yes").code == 0
    assert c.run("TABLE pg_replication_slots") == []
    assert c.count("public.items") == 0


def test_a_promoted_standby_that_lacks_transactions(ferry_on):
    """Its WAL soon passes the saved position, with other records under the same numbers."""
    c = ferry_on(*LOGICAL)
    begin(c)
    server, name = c.source.server, c.slot("slot_name")
    standby = LocalPostgres(server.program, server.folder / "standby", LOGICAL)
    server.stop()
    subprocess.run(["cp", "-a", server.folder / "data", server.folder / "copy"], check=True)
    server.start()
    c.source.disconnect()
    write(c)
    c.sync()
    server.stop()
    standby.folder.mkdir()
    (server.folder / "copy").rename(standby.folder / "data")
    (standby.folder / "data" / "standby.signal").touch()
    standby.port = server.port
    with standby:
        c.source.disconnect()
        assert "standby" in str(c.try_sync())
        (c.folder / "once").mkdir()
        once = type(c)(c.folder / "once", c.source, mode="snapshot")
        once.sync()
        once.assert_equal()
        c.run("SELECT pg_promote()", "UPDATE items SET note = 'after'", "SELECT pg_switch_wal()")
        assert c.slot("slot_name") == name
        assert c.sync_copies()
        c.assert_equal()


def test_a_clone_takes_the_databases_name(c):
    """Its tables and its publication have the oids of the original's."""
    begin(c)
    name = c.source.name
    with closing(PostgresDatabase(c.source.server)) as other:
        c.source.disconnect()
        other.run(f"CREATE DATABASE {name}_clone TEMPLATE {name}")
        write(c)
        c.sync()
        c.source.disconnect()
        other.run(f"ALTER DATABASE {name} RENAME TO {name}_old", f"ALTER DATABASE {name}_clone RENAME TO {name}")
    c.workflow["on_gap"] = "stop"
    assert "belongs to a database that had this one's name" in c.try_sync()["public.items"]
    del c.workflow["on_gap"]
    c.sync()
    c.assert_equal()
    write(c)
    assert not c.sync_copies()
    c.assert_equal()
    assert c.run(f"SELECT 1 FROM pg_replication_slots WHERE database = '{name}_old'") == []


def test_another_cluster_under_the_same_url(c, ferry_on):
    begin(c)
    other = ferry_on(*LOGICAL)
    c.source, real = type(c.source)(other.source.server, c.source.name), c.source
    c.run, c.config["keyspaces"]["old"]["shards"]["-"] = c.source.run, c.source.url
    c.items(rows=3)
    c.publish()
    assert "another cluster" in c.try_sync()["public.items"]
    assert c.count("public.items") == real.value("SELECT count(*) FROM items")
    with c.move() as move:
        resnapshot_tables(move, ["items"])
    c.sync()
    c.assert_equal()
