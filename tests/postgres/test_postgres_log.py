"""No change is lost between the WAL and what a read can see."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from shardferry.connectors.postgres.wal import Visibility
from shardferry.connectors.registry import open_source
from shardferry.connectors.source import Request
from support.background import in_thread
from support.cluster import wait_for
from support.engine import follow
from support.forked import Worker
from support.postgres import LOGICAL
from support.verifying import run_verify

# Only a session that asks for it waits for the standby, which never comes.
ABSENT_STANDBY = (*LOGICAL, "--synchronous_standby_names=absent", "--synchronous_commit=local")


@contextmanager
def logged_and_invisible(c, statement):
    cursor = c.source.connect()
    cursor.execute("SET synchronous_commit = on")
    pid = cursor.connection.get_backend_pid()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(cursor.execute, statement)
        try:
            wait_for(lambda: c.run(f"SELECT 1 FROM pg_stat_activity WHERE pid = {pid} AND wait_event = 'SyncRep'"))
            yield
        finally:
            c.run(f"SELECT pg_cancel_backend({pid})")


def keys(change):
    return sorted(int(key) for batch in change.keys for key in batch["id"].to_pylist())


def test_a_commit_that_is_logged_before_it_is_visible(ferry_on):
    c = ferry_on(*ABSENT_STANDBY)
    c.items()
    c.publish()
    c.sync()
    with logged_and_invisible(c, "INSERT INTO items VALUES (11, 0, 'late'); DELETE FROM items WHERE id = 1"):
        c.run("UPDATE items SET n = -1 WHERE id = 2")
        c.sync()
        assert c.source.value("SELECT max(id) FROM items") == 10
        c.assert_equal()
    assert not c.sync_copies()
    assert c.source.value("SELECT max(id) FROM items") == 11
    c.assert_equal()


def test_visibility_across_the_wrap_of_transaction_ids():
    epoch = 5 << 32
    visibility = Visibility(f"{epoch - 3}:{epoch + 10}:{epoch - 3},{epoch + 4}")
    shown = {xid: visibility.shows(xid) for xid in (2**32 - 4, 2**32 - 3, 2**32 - 1, 3, 4, 9, 10, 11)}
    assert [xid for xid in shown if not shown[xid]] == [2**32 - 3, 4, 10, 11]


@pytest.mark.soak
@pytest.mark.parametrize("rows", [3, 150_000])
def test_one_reader_gives_an_invisible_commit_again(ferry_on, rows):
    """From memory, or from the server if it was too large to keep."""
    c = ferry_on(*ABSENT_STANDBY)
    c.items(rows=0)
    c.publish()
    with c.move() as move, closing(open_source(move.workflow.source.shards[0], move.workflow)) as source:
        start = source.start("public.items", streaming=True)

        def batch(position):
            with source.changes([Request(start.table, position, 1000)]) as changes:
                return changes.tables[0]

        with logged_and_invisible(c, f"INSERT INTO items SELECT generate_series(1, {rows})"):
            held = batch(batch(start.position).position)
        repeated = batch(held.position)
        assert keys(repeated) == [*range(1, rows + 1)]
        assert keys(batch(repeated.position)) == []


@pytest.mark.soak
def test_a_copy_does_not_begin_past_an_invisible_commit(ferry_on):
    c = ferry_on(*ABSENT_STANDBY)
    c.items()
    c.publish()
    c.sync()
    c.items("later")
    c.workflow["retry_seconds"] = 1
    with logged_and_invisible(c, "INSERT INTO later VALUES (11, 0, 'late')"):
        assert "cannot begin until a transaction of process" in c.try_sync()["public.later"]
    c.sync()
    c.assert_equal("later")


@pytest.mark.soak
@pytest.mark.parametrize("prepares", [False, True])
def test_a_write_from_before_the_table_was_published(c, prepares):
    c.items("items", "later")
    c.publish("TABLE items")
    c.sync()
    writer = c.source.connect()
    writer.execute("BEGIN; INSERT INTO later VALUES (11, 0, 'never decoded')")
    c.run("ALTER PUBLICATION shardferry_move ADD TABLE later")
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(c.sync)
        wait_for(lambda: c.run("SELECT 1 FROM pg_stat_activity WHERE query ~ 'FROM pg_[l]ocks'"))
        if prepares:
            writer.execute("PREPARE TRANSACTION 'p'")
        time.sleep(1)
        writer.execute("COMMIT PREPARED 'p'" if prepares else "COMMIT")
        run.result()
    c.assert_equal("later")


@pytest.mark.soak
@pytest.mark.parametrize("prepares", [False, True])
def test_a_transaction_that_stays_open_while_the_slot_advances(c, prepares):
    c.items()
    c.publish()
    c.sync()
    writer = c.source.connect()
    writer.execute("BEGIN; SAVEPOINT s; DELETE FROM items WHERE id = 1" + "; PREPARE TRANSACTION 'p'" * prepares)
    for _ in range(3):
        c.run("UPDATE items SET n = n + 1 WHERE id = 2", "SELECT pg_switch_wal()", "CHECKPOINT")
        end = c.source.value("SELECT pg_current_wal_flush_lsn()")
        c.sync()
        assert c.has_passed(end)
    writer.execute("COMMIT PREPARED 'p'" if prepares else "COMMIT")
    assert not c.sync_copies()
    c.assert_equal()


@pytest.mark.soak
def test_a_transaction_that_is_older_than_a_new_publication(c):
    """Before PostgreSQL 18, decoding fails at it."""
    c.items("items", "other")
    c.publish("TABLE items")
    c.sync()
    writer = c.source.connect()
    c.run("DROP PUBLICATION shardferry_move")
    writer.execute("BEGIN; DELETE FROM other")
    c.publish("TABLE items")
    c.sync()
    writer.execute("COMMIT")
    c.run("DELETE FROM items WHERE id = 1")
    c.sync()
    c.assert_equal()


@pytest.mark.soak
def test_a_migration_is_not_deadlocked(c):
    c.items("a", "b")
    c.publish()
    c.sync()
    c.run("UPDATE a SET n = 0", "UPDATE b SET n = 0")
    migration = c.source.connect()
    migration.execute("BEGIN; ALTER TABLE b ALTER n TYPE bigint")
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(c.sync)
        wait_for(lambda: c.run("SELECT 1 FROM pg_locks WHERE relation = 'b'::regclass AND NOT granted"))
        migration.execute("ALTER TABLE a ALTER n TYPE bigint; COMMIT")
        run.result()
    c.assert_equal("a")
    c.assert_equal("b")


@pytest.mark.soak
def test_a_commit_that_is_visible_before_it_is_flushed(ferry_on):
    c = ferry_on(*LOGICAL, "--wal_writer_delay=10s", "--wal_writer_flush_after=1GB")
    c.items()
    c.publish()
    c.sync()
    c.run("SET synchronous_commit = off", "ALTER ROLE postgres SET default_transaction_read_only = on")
    for n in range(3):
        c.run(f"UPDATE items SET n = {n}")
        c.sync()
        c.assert_equal()


@pytest.mark.soak
def test_keys_under_each_replica_identity(c):
    c.items("plain", "whole", "indexed", "keyless")
    c.run(
        "ALTER TABLE whole REPLICA IDENTITY FULL",
        "ALTER TABLE indexed ALTER n SET NOT NULL, ADD CONSTRAINT u UNIQUE (n), REPLICA IDENTITY USING INDEX u",
        "ALTER TABLE keyless DROP CONSTRAINT keyless_pkey, REPLICA IDENTITY FULL",
        "INSERT INTO keyless VALUES (5, 5, 'row 5')",
        "CREATE TABLE child (id int PRIMARY KEY, up int REFERENCES plain ON UPDATE CASCADE ON DELETE CASCADE)",
        "INSERT INTO child SELECT id, id FROM plain",
    )
    c.publish()
    c.sync()
    tables = ("plain", "whole", "indexed", "keyless")
    copies = [c.copies(f"public.{table}") for table in tables]
    for table in tables:
        c.run(
            f"UPDATE {table} SET id = 100 WHERE id = 1",
            f"UPDATE {table} SET n = 200 WHERE id = 2",
            f"DELETE FROM {table} WHERE id = 3",
            f"BEGIN; SAVEPOINT s; DELETE FROM {table}; ROLLBACK TO s; UPDATE {table} SET note = NULL WHERE id = 4; END",
        )
    c.sync()
    for table in (*tables, "child"):
        c.assert_equal(table)
    assert [c.copies(f"public.{table}") for table in tables] == copies
    run_verify(c, passes=True)


@pytest.mark.soak
def test_a_change_logged_under_a_passing_identity(c):
    c.items()
    c.run("ALTER TABLE items ALTER n SET NOT NULL, ADD CONSTRAINT u UNIQUE (n)")
    c.publish()
    c.sync()
    c.run("ALTER TABLE items REPLICA IDENTITY USING INDEX u", "UPDATE items SET id = 100 WHERE id = 1")
    c.run("ALTER TABLE items REPLICA IDENTITY DEFAULT")
    assert c.sync_copies()
    c.assert_equal()


@pytest.mark.soak
def test_a_partitions_change_logged_under_a_passing_identity(c):
    c.run(
        "CREATE TABLE items (id int PRIMARY KEY, n int NOT NULL) PARTITION BY RANGE (id)",
        "CREATE TABLE part PARTITION OF items DEFAULT; CREATE UNIQUE INDEX by_n ON part (n)",
        "INSERT INTO items VALUES (1, 1), (2, 2)",
    )
    c.publish("TABLE items WITH (publish_via_partition_root = true)")
    c.sync()
    for identity, copies in (("FULL", False), ("USING INDEX by_n", True)):
        c.run(f"ALTER TABLE part REPLICA IDENTITY {identity}", "UPDATE items SET id = id + 10")
        c.run("ALTER TABLE part REPLICA IDENTITY DEFAULT")
        assert c.sync_copies() == copies
        c.assert_equal()


@pytest.mark.soak
def test_a_backlog_goes_in_batches(c):
    c.items()
    c.publish()
    c.sync()
    for id in range(11, 1000, 10):
        c.run(f"INSERT INTO items SELECT i, 0, 'x' FROM generate_series({id}, {id + 9}) AS i")
    c.workflow["spans"] = [{"chunk_bytes": 1000}]
    assert not c.sync_copies()
    c.assert_equal()
    assert sum(outcome.keys for outcome in c.outcomes) == 990
    assert len(list((c.lake / "public.items" / "_delta_log").glob("*.json"))) > 5


@pytest.mark.soak
def test_a_follower_beside_new_tables_a_verification_and_a_restart(c):
    c.items(rows=300)
    c.publish()
    c.sync()
    copies, stop, chance = c.copies("public.items"), threading.Event(), random.Random(3)

    def write():
        cursor = c.source.connect()
        while not stop.wait(0.005):
            cursor.execute(f"UPDATE items SET n = n + 1 WHERE id = {chance.randint(1, 300)}")

    def has_caught_up(table):
        return c.count(f"public.{table}") and [*sorted(c.lake_rows(table)[1])] == c.run(f"TABLE {table} ORDER BY 1")

    with c.engine() as engine, in_thread(lambda: follow(engine), engine.stop):
        with in_thread(write, stop):
            c.items("later")
            wait_for(lambda: has_caught_up("later"))
            run_verify(c, tables=["public.items"], passes=True)
        c.run("SELECT pg_terminate_backend(pid) FROM pg_stat_replication", "DELETE FROM items WHERE id < 5")
        wait_for(lambda: has_caught_up("items"))
        c.source.server.stop()
        c.source.server.start()
        c.source.disconnect()
        c.run("DELETE FROM items WHERE id < 10")
        wait_for(lambda: has_caught_up("items"))
    assert c.copies("public.items") == copies


@pytest.mark.soak
def test_a_bank_through_kills(c):
    """Each batch is one instant of the table, so its sum never changes."""
    c.run("CREATE TABLE items (id int PRIMARY KEY, n int)", "INSERT INTO items SELECT generate_series(1, 50), 100")
    c.publish()
    c.sync()
    stop, chance = threading.Event(), random.Random(5)

    def transfer(commit):
        cursor = c.source.connect()
        cursor.execute(f"SET synchronous_commit = {commit}")
        while not stop.wait(0.002):
            one, other = sorted(chance.sample(range(1, 51), 2))
            cursor.execute(
                f"UPDATE items SET n = n - 7 WHERE id = {one}; UPDATE items SET n = n + 7 WHERE id = {other}"
            )

    with in_thread(lambda: transfer("on"), stop), in_thread(lambda: transfer("off"), stop):
        for _ in range(12):
            with Worker(c.path, follow=True) as worker:
                worker.await_status()
                time.sleep(chance.uniform(0, 0.4))
                worker.kill()
            assert sum(c.read("public.items")["n"].to_pylist()) == 5000
    assert not c.sync_copies()
    c.assert_equal()
