"""A restored server gives the saved WAL positions to other changes. That is noticed; a restart is no loss."""

from contextlib import closing

import pytest

from shardferry.connectors.postgres.source import PostgresSource
from shardferry.connectors.registry import open_source
from shardferry.connectors.source import HistoryLost
from support.background import in_thread
from support.cluster import wait_for
from support.engine import follow
from support.postgres import LOGICAL, PostgresDatabase, back_up, crash

LOST = "restored from a backup"


@pytest.fixture
def c(ferry_on):
    """With no more privileges or slots than the docs ask for."""
    c = ferry_on(*LOGICAL, "--max_replication_slots=3")
    c.items("items", "other")
    c.publish("TABLE items, other")
    c.run("CREATE ROLE ferry LOGIN REPLICATION", "GRANT SELECT ON items, other TO ferry")
    c.log_in_as("ferry")
    return c


def backed_up(c, *, cold=True):
    """Returns a function that restores the server, and has it run a statement and pass its former WAL position."""
    restore = back_up(c.source.server, cold=cold)
    c.source.disconnect()

    def restore_and_write(statement):
        end = c.source.value("SELECT pg_current_wal_lsn()")

        def write(server):
            database = PostgresDatabase(server, c.source.name)
            database.run(statement, "CREATE TABLE filler AS SELECT generate_series(1, 1000)", "SELECT pg_switch_wal()")
            assert database.value(f"SELECT pg_current_wal_lsn() > '{end}'")
            database.disconnect()

        restore(write)
        c.source.disconnect()

    return restore_and_write


def restart(c, stop):
    stop(c.source.server)
    c.source.server.start()
    c.source.disconnect()


def has_caught_up(c):
    return sorted(c.lake_rows("items")[1]) == c.run("TABLE items ORDER BY id")


@pytest.mark.slow
@pytest.mark.parametrize("cold", [True, pytest.param(False, marks=pytest.mark.soak)])
def test_a_restore_that_nothing_watched_blocks_until_a_resnapshot(c, cli, cold):
    c.sync()
    restore = backed_up(c, cold=cold)
    c.run("UPDATE items SET note = 'lost' WHERE id < 6")
    assert not c.sync_copies()
    before = c.lake_rows("items")
    restore("UPDATE items SET note = 'new' WHERE id > 5")
    for _ in range(2):
        assert cli(c, "run").code == 1
        reason = c.views()["public.items"].reason
        assert LOST in reason and "tables resnapshot" in reason
    assert c.lake_rows("items") == before
    assert cli(c, "tables", "resnapshot", "move", "items", "other").code == 0
    c.sync()
    c.assert_equal()


@pytest.mark.soak
def test_a_follower_goes_on_after_a_crash_and_blocks_after_a_restore(c):
    c.sync()
    copies = c.copies("public.items")
    with c.engine() as engine, in_thread(lambda: follow(engine), engine.stop):
        restore = backed_up(c, cold=False)
        c.run("UPDATE items SET note = 'lost'")
        wait_for(lambda: has_caught_up(c))
        restore("DELETE FROM items WHERE id = 1")
        wait_for(lambda: LOST in (c.views()["public.items"].reason or ""))
    assert c.copies("public.items") == copies


@pytest.mark.soak
def test_a_restore_that_lost_no_row_still_hides_new_changes_behind_the_position(c):
    c.sync()
    restore = backed_up(c)
    c.run("CREATE TABLE unpublished AS SELECT generate_series(1, 10000)")
    c.sync()
    restore("DELETE FROM items WHERE id = 1")
    assert LOST in c.try_sync()["public.items"]


@pytest.mark.soak
def test_a_table_that_was_paused_notices_after_the_others_have_moved_the_slot(c, cli):
    c.sync()
    restore = backed_up(c)
    c.run("UPDATE items SET note = 'lost'")
    c.sync()
    c.workflow["spans"] = [{"table": "items", "paused": True}]
    restore("DELETE FROM other WHERE id = 1")
    assert cli(c, "tables", "resnapshot", "move", "other").code == 0
    c.sync()
    c.assert_equal("other")
    del c.workflow["spans"]
    assert LOST in c.try_sync()["public.items"]


@pytest.mark.slow
def test_a_restart_a_crash_and_a_backup_that_lacks_nothing_are_no_loss(c):
    c.sync()
    for stop in (lambda server: server.stop(), crash):
        c.run("UPDATE items SET n = n + 1")
        restart(c, stop)
        assert not c.sync_copies()
        c.assert_equal()
    backed_up(c)("DELETE FROM items WHERE id = 1")
    assert not c.sync_copies()
    c.assert_equal()


@pytest.mark.soak
def test_a_high_watermark_without_a_stamp_goes_on_and_gets_one(c, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(PostgresSource, "stamped_watermark", PostgresSource.high_watermark)
        c.sync()
    restore = backed_up(c)
    c.run("UPDATE items SET note = 'lost'")
    assert not c.sync_copies()
    c.assert_equal()
    restore("DELETE FROM items WHERE id = 1")
    assert LOST in c.try_sync()["public.items"]


@pytest.mark.soak
def test_a_server_that_is_behind_its_own_past_has_lost_it_for_good(c):
    c.sync()
    restore = back_up(c.source.server, cold=True)
    c.source.disconnect()
    c.run("CREATE TABLE filler AS SELECT generate_series(1, 10000)")
    with c.move() as move:
        shard = move.workflow.source.shards[0]
        with closing(open_source(shard, move.workflow)) as source:
            watermarks = source.high_watermark(), source.stamped_watermark()
        restore()
        with closing(open_source(shard, move.workflow)) as source:
            for high_watermark in watermarks:
                with pytest.raises(HistoryLost):
                    source.check_history(high_watermark)
