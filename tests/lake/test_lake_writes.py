import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from shardferry.connectors.delta.files import Folder, storage_errors
from shardferry.connectors.delta.maintenance import remove_tables
from shardferry.engine.compaction import compact
from shardferry.errors import TransientError
from shardferry.model.flow import Stream
from shardferry.planning.discovery import discover
from shardferry.planning.table_selection import resnapshot_tables
from support.engine import catch_up, snapshot
from support.lake import also_with_vectors, commits, soak_with_vectors
from support.writers import Writer, fill_orders


def file_ids(c, table):
    return {path: pq.ParquetFile(f"{c.lake}/{table}/{path}").read()["id"].to_pylist() for path in c.files(table)}


@pytest.mark.slow
@pytest.mark.parametrize("place", ["folder", "s3"], indirect=True)
@soak_with_vectors
def test_shards_write_one_table_at_the_same_time(lake, place):
    c = lake(3, lake=place, spans=[{"chunk_bytes": 3000}], row_filters={"orders": "total < 45"})
    writer = Writer(c, fill_orders(c, 2000))
    # A run takes ten times as long on S3, and each small batch of the changes made meanwhile is one more commit.
    with writer.running(pause=0.05 if place else 0.005):
        c.sync()
        c.each_source("CREATE TABLE later (id INT PRIMARY KEY, total INT)", "INSERT INTO later VALUES (1, 1)")
        c.sync()
    c.workflow["lake_retention_hours"] = 0
    with c.move() as move:
        assert compact(move)["orders"].files_deleted
    c.sync()
    c.assert_equal(where="total < 45")
    assert c.delta("orders").metadata().partition_columns == ["_source_shard"]
    assert c.read("later")["id"].to_pylist() == [1, 1, 1]


@pytest.mark.parametrize("place", ["folder", "s3"], indirect=True)
def test_a_commit_with_a_vector_lands_and_is_never_overwritten(lake, place):
    c = lake(lake=place, lake_deletion_vectors=True)
    fill_orders(c, 20)
    c.sync()
    c.source.run("DELETE FROM orders WHERE id = 3")
    c.sync()
    c.assert_equal()
    table, path = Folder(c.lake, "orders"), f"_delta_log/{c.delta('orders').version():020d}.json"
    ours = table.read_bytes(path)
    assert b'"deletionVector"' in ours
    assert not table.create_if_absent(path, b"theirs") and table.read_bytes(path) == ours


def test_a_catch_up_rewrites_only_the_files_that_hold_its_keys(lake):
    c = lake(exclude_columns={"orders": ["customer"]})
    fill_orders(c, 10)
    c.sync()
    for first in (100, 200, 300):
        c.source.insert("orders", [(i, 0, "new", 0) for i in range(first + 8, first - 1, -2)])
        c.sync()
    before = file_ids(c, "orders")
    assert sorted(map(min, before.values())) == [1, 100, 200, 300]

    log_length, changed_at = len(commits(c, "orders")), c.views()["orders"].streams[0].status.changed_at
    c.source.run(
        "UPDATE orders SET customer = 5",
        "INSERT INTO orders VALUES (7000, 0, '', 0)",
        "DELETE FROM orders WHERE id = 7000",
    )
    c.sync()
    c.sync()
    assert len(commits(c, "orders")) == log_length
    assert c.views()["orders"].streams[0].status.changed_at == changed_at

    c.source.run(
        "UPDATE orders SET total = 9 WHERE id = 104",
        "DELETE FROM orders WHERE id = 300",
        "INSERT INTO orders VALUES (203, 0, '', 0)",
    )
    c.sync()
    after = file_ids(c, "orders")
    assert sorted(min(ids) for path, ids in before.items() if path not in after) == [100, 300]
    assert all(ids == sorted(ids) for ids in after.values())
    assert len(commits(c, "orders")) == log_length + 1
    assert c.views()["orders"].streams[0].status.changed_at > changed_at
    c.assert_equal(without=["customer"])


def test_compaction_merges_small_files_and_vacuum_keeps_the_retention(lake, cli):
    c = lake()
    writer = Writer(c, fill_orders(c, 50))
    for _ in range(4):
        c.sync()
        writer.write(10)
    folder = c.folder / "lake" / "orders" / "_source_shard=-"
    orphan, in_flight = folder / "orphan.parquet", folder / "in-flight.parquet"
    for path in (orphan, in_flight):
        path.write_bytes(b"left by a killed run")
    os.utime(orphan, (time.time() - 86400,) * 2)
    on_disk, version = set(folder.iterdir()), c.delta("orders").version()
    assert len(c.files("orders")) > 1

    assert cli(c, "compact").code == 0
    [ids] = file_ids(c, "orders").values()
    assert ids == sorted(ids)
    assert on_disk < set(folder.iterdir())
    earlier = c.delta("orders")
    earlier.load_as_version(version)
    assert sorted(pa.table(earlier.scan())["id"].to_pylist()) == ids
    assert not any(action["add"]["dataChange"] for action in commits(c, "orders")[-1] if "add" in action)

    c.workflow["lake_retention_hours"] = 0
    assert cli(c, "compact", "move").code == 0
    assert {f"{folder.name}/{path.name}" for path in folder.iterdir()} == c.files("orders") | {
        f"{folder.name}/{in_flight.name}"
    }
    c.sync()
    c.assert_equal()


@soak_with_vectors
def test_the_checkpoint_outlives_the_delta_log(lake):
    c = lake()
    writer = Writer(c, fill_orders(c, 20))
    c.sync()
    copies = c.copies("orders")
    c.delta("orders").create_checkpoint()
    for path in sorted((c.folder / "lake" / "orders" / "_delta_log").glob("*.json"))[:-1]:
        path.unlink()
    writer.write(10)
    c.sync()
    assert c.copies("orders") == copies
    c.assert_equal()


@pytest.mark.parametrize("lost", ["lake", ".shardferry"])
@soak_with_vectors
def test_losing_the_lake_or_the_control_store_costs_a_copy_and_no_row(lake, lost):
    c = lake(2)
    writer = Writer(c, fill_orders(c, 50))
    c.sync()
    (c.folder / lost).rename(c.folder / "gone")
    writer.write(20)
    c.sync()
    c.assert_equal()


def totals_seen_during(c, work):
    done = threading.Event()

    def watch():
        seen = set()
        while not done.wait(0.02):
            rows = c.read("orders")
            seen.add((rows.num_rows, frozenset(rows["total"].to_pylist())))
        return seen

    with ThreadPoolExecutor() as pool:
        seen = pool.submit(watch)
        try:
            work()
        finally:
            done.set()
    return seen.result()


@soak_with_vectors
def test_a_refresh_in_snapshot_mode_shows_all_shards_at_once(lake):
    c = lake(2, mode="snapshot", spans=[{"chunk_bytes": 1000}])
    fill_orders(c, 600)
    c.each_source("UPDATE orders SET total = 1")
    c.sync()
    c.each_source("UPDATE orders SET total = 2", "DELETE FROM orders WHERE id > 500")
    with c.engine() as engine:
        resnapshot_tables(engine.move, ["orders"])
        snapshot(engine, streams=[Stream("-80", "-")])
        c.workflow["lake_retention_hours"] = 0
    with c.move() as move:
        compact(move)
    assert set(c.read("orders")["total"].to_pylist()) == {1}
    assert totals_seen_during(c, c.sync) <= {(600, frozenset({1})), (500, frozenset({2}))}
    c.assert_equal()
    version = c.delta("orders").version()
    c.sync()
    assert c.delta("orders").version() == version


@soak_with_vectors
def test_a_re_copy_is_published_whole_and_resumes(lake):
    c = lake(row_filters={"orders": "total = 1"}, spans=[{"chunk_bytes": 1000}])
    fill_orders(c, 1500)
    c.source.run("UPDATE orders SET total = IF(id <= 100, 1, 2)")
    c.sync()
    c.workflow["row_filters"] = {"orders": "total = 2"}
    with c.engine(lambda status: status.rows > 300 and engine.stop.set()) as engine:
        discover(engine.move)
        snapshot(engine)
    assert c.views()["orders"].state == "copying"
    c.source.run("UPDATE orders SET status = 'late' WHERE id IN (101, 1500)", "DELETE FROM orders WHERE id = 102")
    assert totals_seen_during(c, c.sync) <= {(100, frozenset({1})), (1399, frozenset({2}))}
    c.assert_equal(where="total = 2")


@soak_with_vectors
def test_a_re_copy_under_an_initial_filter_keeps_and_refreshes_earlier_rows(lake):
    c = lake(initial_snapshot_filters={"orders": "id <= 30"}, spans=[{"chunk_bytes": 1000}])
    fill_orders(c, 100)
    c.sync()
    c.source.run("UPDATE orders SET total = 0 WHERE id = 60")
    c.sync()
    c.source.run("SET sql_log_bin = 0", "UPDATE orders SET status = 'unseen'", "DELETE FROM orders WHERE id = 3")
    c.workflow["initial_snapshot_filters"] = {"orders": "id = 90"}
    c.sync()
    c.assert_equal(where="id <= 30 OR id IN (60, 90)")


def test_changes_that_keep_the_values_cost_no_re_copy(lake):
    c = lake(2)
    fill_orders(c, 40)
    c.sync()
    files = c.files("orders")
    c.each_source("ALTER TABLE orders ADD KEY (total), MODIFY status VARCHAR(99)", "ALTER TABLE orders ADD at DATETIME")
    c.sync()
    c.assert_equal()
    assert c.files("orders") == files
    c.each_source(
        "ALTER TABLE orders ADD tier ENUM('a', 'it''s') NOT NULL DEFAULT 'it''s' FIRST, ADD n INT NOT NULL",
        "ALTER TABLE orders ADD note VARCHAR(9) CHARSET latin1 DEFAULT 'é\\\\\\n', ADD price DECIMAL(5,2) DEFAULT 1.5",
        "ALTER TABLE orders RENAME COLUMN id TO number, DROP customer, MODIFY total BIGINT",
        "UPDATE orders SET n = 7 WHERE number < 9",
    )
    c.config["keyspaces"]["old"].pop("sharding")
    c.sync()
    c.assert_equal()
    c.each_source("ALTER TABLE orders RENAME COLUMN status TO state, ADD flags BIT(3) DEFAULT b'101' AFTER number")
    copies = c.copies("orders")
    c.sync()
    c.assert_equal()
    assert c.copies("orders") == copies


@soak_with_vectors
def test_a_truncate_on_one_shard_removes_only_its_rows(lake):
    c = lake(["eu", "u s/.."], source_rule=None)
    c.each_source("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)", "INSERT INTO t VALUES (1, '7'), (2, 'x')")
    c.sync()
    c.source.run("TRUNCATE t")
    c.each_source("DELETE FROM t WHERE id = 2", "ALTER TABLE t MODIFY v INT")
    c.sync()
    assert c.read("t").to_pylist() == [{"id": 1, "v": 7, "_source_shard": "u s/.."}]


@soak_with_vectors
def test_odd_table_names_stay_inside_the_lake(lake):
    names = {"../x": "@002e.@002fx", "a/b": "a@002fb", "50%": "50@0025", "..": "@002e@002e", "größe": "größe"}
    c = lake()
    for name in names:
        c.source.run(f"CREATE TABLE `{name}` (`i.d` INT PRIMARY KEY)", f"INSERT INTO `{name}` VALUES (1), (2)")
    c.sync()
    c.source.run(*(f"DELETE FROM `{name}` WHERE `i.d` = 2" for name in names))
    c.sync()
    assert sorted(path.name for path in (c.folder / "lake").iterdir()) == sorted(names.values())
    assert [c.read(folder)["i.d"].to_pylist() for folder in names.values()] == [[1]] * len(names)


def test_data_of_others_is_refused_and_never_removed(lake):
    c = lake()
    c.source.run(*(f"CREATE TABLE {name} (id INT PRIMARY KEY)" for name in ("delta", "loose", "ours")))
    write_deltalake(f"{c.lake}/delta", pa.table({"id": [9]}))
    (c.folder / "lake" / "loose").mkdir()
    (c.folder / "lake" / "loose" / "notes.txt").write_text("mine")
    blocked = c.try_sync()
    assert blocked.keys() == {"delta", "loose"}
    assert all("did not put there" in reason for reason in blocked.values())
    with c.move() as move:
        assert remove_tables(move.workflow, move.store) == ["ours"]
    assert sorted(path.name for path in (c.folder / "lake").iterdir()) == ["delta", "loose"]
    assert c.read("delta").to_pylist() == [{"id": 9}]


@also_with_vectors
def test_a_writer_that_wakes_after_a_takeover_is_shut_out(lake, monkeypatch):
    """It freezes at the worst moment: its record is written, its check has passed, and only the commit is left."""
    c = lake(lease_seconds=3600)
    fill_orders(c, 5)
    c.sync()
    c.source.run("UPDATE orders SET total = 111 WHERE id = 1", "INSERT INTO orders VALUES (50, 0, '', 0)")
    frozen, wake, real_commit = threading.Event(), threading.Event(), Folder.create_if_absent

    def commit_after_a_sleep(*arguments, **options):
        if not frozen.is_set():
            frozen.set()
            wake.wait(60)
        return real_commit(*arguments, **options)

    monkeypatch.setattr(Folder, "create_if_absent", commit_after_a_sleep)
    with c.engine() as stale, ThreadPoolExecutor() as pool:
        outcome = pool.submit(catch_up, stale)
        assert frozen.wait(60)
        with stale.move.store.engine.begin() as connection:
            connection.exec_driver_sql("UPDATE lake_leases SET expires_at = 0")
        c.source.run("UPDATE orders SET total = 1 WHERE id = 1", "DELETE FROM orders WHERE id = 50")
        c.sync()
        version = c.delta("orders").version()
        stale.stop.set()
        wake.set()
        assert "taken over" in outcome.result()[0].reason
    assert c.delta("orders").version() == version
    c.sync()
    c.assert_equal()


@soak_with_vectors
def test_reordered_columns_and_a_decimal_key_that_outgrows_delta_are_followed(lake):
    c = lake()
    c.source.run("CREATE TABLE t (id DECIMAL(30,10) PRIMARY KEY, a INT, b INT)")
    c.source.run("INSERT INTO t VALUES (0, 1, 2), (0.0000000001, 3, 4), (5, 5, 6)")
    c.sync()
    for change in ("MODIFY b INT AFTER id", "RENAME COLUMN a TO b, RENAME COLUMN b TO a", "MODIFY id DECIMAL(45,10)"):
        c.source.run(f"ALTER TABLE t {change}", "UPDATE t SET a = a + 10")
        c.sync()
        c.assert_equal()


def test_a_storage_error_is_one_line_without_colours():
    with pytest.raises(TransientError) as caught, storage_errors("s3://lake/t"):
        raise OSError("Not supported\n  \x1b[31m↳\x1b[0m no credentials")
    assert caught.value.cause == "s3://lake/t: Not supported ↳ no credentials"
