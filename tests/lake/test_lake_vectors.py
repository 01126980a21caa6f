"""With `lake_deletion_vectors`, a batch costs what it changes, and every reader still sees the source's rows."""

import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake.exceptions import DeltaProtocolError

from shardferry.connectors.delta import log, merging
from shardferry.lake import read_table
from support import release
from support.lake import also_with_vectors, commits
from support.readers import READERS
from support.verifying import run_verify
from support.writers import fill_orders

soak = pytest.mark.soak
ON = {"lake_deletion_vectors": True}


def folder(c, table="orders"):
    return c.folder / "lake" / table


def deleted_rows(c, table="orders"):
    """By file, how many rows its vector deletes, as deltalake reads the vector."""
    vectors = pa.table(c.delta(table).deletion_vectors()).to_pylist()
    return {Path(each["filepath"]).name: each["selection_vector"].count(False) for each in vectors}


def size(path):
    return sum(each.stat().st_size for each in path.rglob("*") if each.is_file())


def with_vectors(lake, /, *shards, **options):
    """A move whose `orders` had 100 rows, of which three have been deleted and two updated."""
    c = lake(*shards, **ON, **options)
    fill_orders(c, 100)
    c.sync()
    c.each_source("DELETE FROM orders WHERE id IN (3, 4, 50)", "UPDATE orders SET total = -1 WHERE id IN (7, 100)")
    c.sync()
    assert sum(deleted_rows(c).values()) == 5
    return c


@pytest.mark.slow
@also_with_vectors
def test_duckdb_polars_and_deltalake_read_the_same_rows(lake, cli):
    c = lake(["eu", "ü s"], source_rule=None)
    c.each_source("CREATE TABLE t (id INT PRIMARY KEY, n BIGINT UNSIGNED, note TEXT, at DATETIME(6), day DATE)")
    for source in c.sources.values():
        source.insert("t", [(i, 2**63 + i, f"é{i}", f"2024-01-01 0:0:0.{i:06}", "1000-01-01") for i in range(50)])

    def check():
        c.sync()
        for reader in READERS:
            c.assert_equal(reader=reader)

    check()
    for first in (1, 2):
        c.each_source(f"DELETE FROM t WHERE id % 10 = {first}", f"UPDATE t SET note = NULL WHERE id = {first + 3}")
        check()
    assert bool(deleted_rows(c, "t")) == ("lake_deletion_vectors" in c.workflow)
    # The statistics of a file that got a vector still admit its rows.
    where = "n >= 9223372036854775857 AND at > '2024-01-01 00:00:00.000048' AND day < '1000-01-02' AND note > 'é'"
    assert read_table("move", "t", config=c.path, where=where)["id"].to_pylist() == [49, 49]
    c.delta("t").create_checkpoint()
    check()
    assert cli(c, "compact").code == 0 and not deleted_rows(c, "t")
    check()


KEYS = {
    "integer": ("id BIGINT", "i"),
    "text uuid": ("id CHAR(36)", "MD5(i)"),
    "latin1 uuid": ("id CHAR(36) CHARSET latin1", "MD5(i)"),
    "binary uuid": ("id BINARY(16)", "UNHEX(MD5(i))"),
    "few tenants": ("tenant INT, id BIGINT UNSIGNED", "i % 2, i"),
    "enum first": ("region ENUM('us', 'eu'), id DATETIME", "1 + i % 2, '2024-01-01' + INTERVAL i SECOND"),
}


@pytest.fixture
def keys_read(monkeypatch):
    """The number of rows in each read of a data file. Row groups have 64 rows, so that a small table has many."""
    counts, read = [], pq.ParquetFile.read_row_groups

    def counting(*arguments, **options):
        rows = read(*arguments, **options)
        counts.append(rows.num_rows)
        return rows

    monkeypatch.setattr(log, "SMALL_GROUP_ROWS", 64)
    monkeypatch.setattr(pq.ParquetFile, "read_row_groups", counting)
    return counts


def fill_keyed(c, table, key, rows):
    columns, values = KEYS[key]
    names = ", ".join(column.split()[0] for column in columns.replace("'us', 'eu'", "").split(","))
    c.source.run(
        f"CREATE TABLE `{table}` ({columns}, i INT, n INT, pad CHAR(128), PRIMARY KEY ({names}))",
        f"SET cte_max_recursion_depth = {rows}",
        f"INSERT INTO `{table}` WITH RECURSIVE s (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < {rows})"
        f" SELECT {values}, i, 0, SHA2(i, 512) FROM s",
    )


@pytest.mark.slow
def test_a_batch_writes_and_reads_little_whatever_the_key(lake, keys_read):
    c = lake(**ON)
    for key in KEYS:
        fill_keyed(c, key, key, 8000)
    c.sync()
    for key in KEYS:
        before, chosen = size(folder(c, key)), tuple(random.Random(key).sample(range(1, 8001), 10))
        keys_read.clear()
        c.source.run(f"UPDATE `{key}` SET n = 1 WHERE i IN {chosen}")
        c.sync()
        # A group for each key, or for each key and region. A few more span two tenants, and one is compared whole.
        assert sum(keys_read) <= 64 * (24 if key == "enum first" else 14), key
        assert size(folder(c, key)) - before < 10 * 1000 < before / 50, key
    c.assert_equal()


def test_keys_that_the_lake_does_not_show_as_they_are_are_found(lake, keys_read):
    c = lake(**ON)
    c.source.run(
        "SET sql_mode = ''",
        "CREATE TABLE days (day DATE, id INT, n INT, PRIMARY KEY (day, id))",
        "CREATE TABLE names (name VARCHAR(9) CHARSET latin1 COLLATE latin1_bin PRIMARY KEY, id INT, n INT)",
        "CREATE TABLE wide (name VARCHAR(9) CHARSET utf16 PRIMARY KEY, id INT, n INT)",
        "CREATE TABLE floats (x DOUBLE, id INT, n INT, PRIMARY KEY (x, id))",
    )
    c.source.insert("days", [(("0000-00-00", "2024-00-01", "2024-05-05")[i % 3], i, 0) for i in range(300)])
    for table in ("names", "wide"):
        c.source.insert(table, [(f"{'aÿ€z'[i % 4]}{i}", i, 0) for i in range(300)])
    c.source.insert("floats", [(i % 7 / 3, i, 0) for i in range(300)])
    c.sync()
    for ids in ((2, 152), (0, 1, 3, 5, 296)):
        c.source.run(*(f"UPDATE {table} SET n = n + 1 WHERE id IN {ids}" for table in c.source.tables()))
        c.sync()
    c.assert_equal()


def test_a_batch_that_changes_nothing_commits_nothing(lake):
    c = with_vectors(lake, exclude_columns={"orders": ["customer"]})
    before = sorted(folder(c).rglob("*"))
    c.source.run("UPDATE orders SET customer = 5 WHERE id < 20", "INSERT INTO orders VALUES (3, 0, '', 0)")
    c.source.run("DELETE FROM orders WHERE id = 3")
    c.sync()
    assert sorted(folder(c).rglob("*")) == before
    # As many rows come as go, but not the same ones.
    c.source.run("UPDATE orders SET customer = 6 WHERE id < 20", "UPDATE orders SET id = 3 WHERE id = 5")
    c.sync()
    c.assert_equal(without=["customer"])


def test_it_is_turned_on_and_off_with_no_new_copy(lake, cli, keys_read):
    c = lake()
    fill_orders(c, 1000)
    c.sync()
    copies, [first] = c.copies("orders"), c.files("orders")

    def change(id):
        c.source.run(f"UPDATE orders SET total = total + 1 WHERE id = {id}", f"DELETE FROM orders WHERE id = {id + 1}")
        c.sync()
        c.assert_equal()

    def groups():
        return sum(pq.read_metadata(folder(c) / path).num_row_groups for path in c.files("orders"))

    c.workflow |= ON
    assert "to_pyarrow_table" in cli(c, "check").out
    change(10)
    assert deleted_rows(c) == {Path(first).name: 2} and groups() == 2
    assert "to_pyarrow_table" not in cli(c, "check").out
    assert cli(c, "compact").code == 0 and not deleted_rows(c) and groups() == 16
    change(20)

    c.workflow["lake_deletion_vectors"] = False
    change(2000)
    assert sum(deleted_rows(c).values()) == 2
    change(30)
    assert not deleted_rows(c) and c.delta("orders").metadata().configuration["delta.enableDeletionVectors"] == "false"
    assert c.copies("orders") == copies


def test_compact_gives_small_row_groups_to_files_from_before_the_setting(lake, cli, keys_read):
    c = lake()
    fill_orders(c, 640)
    c.sync()
    c.workflow |= ON
    assert cli(c, "compact").code == 0
    [path], version = c.files("orders"), c.delta("orders").version()
    assert pq.read_metadata(folder(c) / path).num_row_groups == 10
    assert cli(c, "compact").code == 0 and c.delta("orders").version() == version
    c.assert_equal()


def test_a_file_that_is_half_deleted_is_rewritten(lake):
    c = with_vectors(lake)
    c.source.run("DELETE FROM orders WHERE id < 60")
    c.sync()
    assert not deleted_rows(c)
    c.assert_equal()


def test_a_file_whose_vector_has_grown_large_is_rewritten(lake):
    c = lake(**ON)
    fill_orders(c, 4000)
    c.sync()
    c.source.run("DELETE FROM orders WHERE id % 4 = 0")
    c.sync()
    assert [*deleted_rows(c).values()] == [1000]
    c.source.run("DELETE FROM orders WHERE id = 1")
    c.sync()
    assert not deleted_rows(c)
    c.assert_equal()


def test_deleted_rows_stay_out_of_counts_exports_verify_and_a_schema_change(lake, cli):
    c = with_vectors(lake, 2)
    assert sum(stream.status.target_rows for stream in c.views()["orders"].streams) == 97
    assert cli(c, "export", "move", "orders", str(c.folder / "out.parquet")).code == 0
    ids = [id for id in range(1, 101) if id not in (3, 4, 50)]
    assert sorted(pq.read_table(c.folder / "out.parquet")["id"].to_pylist()) == ids
    assert sum(verdict.rows for verdict in run_verify(c, passes=True)) == 97
    copies = c.copies("orders")
    c.each_source("ALTER TABLE orders ADD at DATETIME", "DELETE FROM orders WHERE id = 9")
    c.sync()
    c.each_source("ALTER TABLE orders RENAME COLUMN status TO state", "DELETE FROM orders WHERE id = 10")
    c.sync()
    c.each_source("DELETE FROM orders WHERE id = 11")
    c.sync()
    c.assert_equal()
    assert c.copies("orders") == copies and deleted_rows(c)


def test_a_re_copy_under_an_initial_filter_does_not_bring_deleted_rows_back(lake):
    c = with_vectors(lake, initial_snapshot_filters={"orders": "id > 0"})
    c.source.run("SET sql_log_bin = 0", "INSERT INTO orders VALUES (50, 0, 'unseen', 0)")
    c.workflow["initial_snapshot_filters"] = {"orders": "id = 1"}
    c.sync()
    assert not deleted_rows(c)
    c.assert_equal(where="id <> 50")


def test_a_cascade_sees_a_row_only_under_its_present_parent(lake):
    c = lake(**ON)
    c.source.run(
        "CREATE TABLE parents (id INT PRIMARY KEY)",
        "CREATE TABLE children (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES parents (id) ON DELETE CASCADE)",
    )
    c.source.insert("parents", [(i,) for i in range(10)])
    c.source.insert("children", [(i, i % 10) for i in range(100)])
    for change in ("DO 0", "UPDATE children SET p = 2 WHERE id = 1", "DELETE FROM parents WHERE id = 2"):
        c.source.run(change)
        c.sync()
    assert deleted_rows(c, "children")
    c.assert_equal()


def test_a_restore_that_takes_back_only_a_vector_is_noticed(lake):
    c = with_vectors(lake)
    version, files = c.delta("orders").version(), c.files("orders")
    c.source.run("DELETE FROM orders WHERE id = 20")
    c.sync()
    assert c.files("orders") == files
    # As Spark's RESTORE does it.
    history = [action for commit in commits(c, "orders") for action in commit]
    *_, old, new = (action["add"] for action in history if action.get("add", {}).get("deletionVector"))
    (folder(c) / "_delta_log" / f"{version + 2:020d}.json").write_text(
        json.dumps({"remove": new}) + "\n" + json.dumps({"add": old})
    )
    assert c.count("orders") == 97
    c.sync()
    c.assert_equal()


def test_another_tools_optimize_folds_our_vectors_in_and_costs_no_copy(lake):
    c = with_vectors(lake)
    copies = c.copies("orders")
    c.delta("orders").optimize.z_order(["total"])
    c.delta("orders").vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    assert not deleted_rows(c)
    c.source.run("DELETE FROM orders WHERE id = 20")
    c.sync()
    c.assert_equal()
    assert deleted_rows(c) and c.copies("orders") == copies


def test_a_damaged_vector_blocks_the_table_until_it_is_copied_again(lake, cli):
    c = with_vectors(lake)
    [path] = folder(c).rglob("*.bin")
    path.write_bytes(path.read_bytes()[:-5] + b"\x7f" + path.read_bytes()[-4:])
    c.source.run("DELETE FROM orders WHERE id = 20")
    assert "is damaged" in c.try_sync()["orders"]
    assert cli(c, "tables", "resnapshot", "move", "orders").code == 0
    c.sync()
    c.assert_equal()


def test_a_table_that_another_tool_made_append_only_gets_no_vector(lake):
    c = with_vectors(lake)
    c.delta("orders").alter.set_table_properties({"delta.appendOnly": "true"})
    c.source.run("DELETE FROM orders WHERE id = 20")
    assert "delta.appendOnly" in c.try_sync()["orders"] and c.count("orders") == 97


def test_deltalakes_deprecated_reader_refuses_the_table_and_fails_any_test_that_calls_it(lake):
    table = with_vectors(lake).delta("orders")
    with pytest.raises(DeprecationWarning):
        table.to_pyarrow_table()
    with pytest.raises(DeltaProtocolError, match="deletionVectors"):
        table.to_pyarrow_dataset()
    assert table.to_pyarrow_table(engine="datafusion").num_rows == 97


@pytest.mark.slow
def test_cancel_removes_the_vectors_too(lake, cli):
    c = with_vectors(lake)
    assert cli(c, "cancel", "move", "--yes").code == 0
    assert not folder(c).exists()


@soak
def test_files_over_the_same_keys_are_merged_into_neighbours(lake, monkeypatch, keys_read):
    """Inserts of random keys make files that each span all keys. Here every file counts as a full one."""
    monkeypatch.setattr(merging.Layout, "is_small", lambda layout, file: False)
    monkeypatch.setattr("shardferry.connectors.delta.layout._PIECE_BYTES", 8000)
    monkeypatch.setattr(merging, "FILE_BYTES", 100_000)
    c = lake(**ON)
    c.source.run("CREATE TABLE t (id BINARY(16) PRIMARY KEY)")
    chance = random.Random(1)
    for _ in range(12):
        c.source.insert("t", [(chance.randbytes(16),) for _ in range(1000)])
        c.sync()
    ids = [pq.read_table(folder(c, "t") / path)["id"].to_pylist() for path in c.files("t")]
    depths = Counter(sum(min(each) <= key <= max(each) for each in ids) for key in chance.sample(ids[0], 50))
    assert max(depths) <= 8
    c.assert_equal()


@soak
def test_the_last_release_refuses_a_table_with_vectors(lake, tmp_path):
    if not release.has_commit(release.RELEASE):
        pytest.skip("the release is not in this checkout's git history")
    c, old = lake(), release.install(release.RELEASE, tmp_path / "release")
    fill_orders(c, 100)
    assert c.start("run", env=old, cwd=c.folder).wait(300) == 0
    copies = c.copies("orders")
    c.workflow |= ON
    c.source.run("DELETE FROM orders WHERE id = 3")
    c.sync()
    assert deleted_rows(c) and c.copies("orders") == copies
    # It would refuse the key and the control store first.
    del c.workflow["lake_deletion_vectors"]
    (c.folder / ".shardferry").rename(c.folder / "newer")
    c.source.run("DELETE FROM orders WHERE id = 4")
    before = sorted(folder(c).rglob("*"))
    for command in ("run", "compact"):
        words = [sys.executable, "-m", "shardferry", command, "-c", c.path]
        done = subprocess.run(words, env=old, cwd=c.folder, capture_output=True, text=True, check=False)
        assert done.returncode and "written by a newer shardferry" in done.stdout + done.stderr
    assert sorted(folder(c).rglob("*")) == before
