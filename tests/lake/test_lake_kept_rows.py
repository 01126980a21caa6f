"""`lake_keep_deleted` keeps each row whose key has gone, and `lake_synced_at` says when a row was written."""

import datetime

import pyarrow.parquet as pq
import pytest

from shardferry import read_table
from shardferry.engine.compaction import compact
from shardferry.planning.table_selection import resnapshot_tables
from support.lake import also_with_vectors, commits, soak_with_vectors
from support.readers import READERS
from support.shaped_lake import lake_rows, source_rows

KEEP = {"lake_keep_deleted": True, "lake_synced_at": True}


def filled(c, rows=20, more=""):
    c.each_source(f"CREATE TABLE t (id INT PRIMARY KEY, note VARCHAR(20)) {more}")
    c.insert("t", [(id, f"row {id}") for id in range(rows)])
    c.sync()
    return c


def kept(c, table="t"):
    return dict(lake_rows(c, table, "id", "note", deleted=True).elements())


def times(c, column):
    return {id: time for id, time in lake_rows(c, "t", "id", column) if time}


def assert_live(c, where="TRUE"):
    expected = source_rows(c, "t", "id, note", where)
    assert lake_rows(c, "t", "_source_shard", "id", "note", deleted=False) == expected
    assert c.views()["t"].rows == expected.total()


def copy_again(c, table="t"):
    with c.move() as move:
        resnapshot_tables(move, [table])
    c.sync()


def now():
    return datetime.datetime.now(datetime.UTC)


@pytest.mark.slow
@also_with_vectors
def test_a_key_that_goes_stays_with_its_last_values_until_it_comes_back(lake, cli):
    c = filled(lake(row_filters={"t": "note <> 'hidden'"}, exclude_columns={"*": ["secret"]}, **KEEP))
    written, began = times(c, "_synced_at"), now()
    c.source.run("UPDATE t SET note = 'last' WHERE id = 1")
    c.sync()
    c.source.run("DELETE FROM t WHERE id IN (1, 2)", "UPDATE t SET note = 'hidden' WHERE id = 3")
    c.source.run("UPDATE t SET id = 40 WHERE id = 4")
    c.sync()
    assert kept(c) == {1: "last", 2: "row 2", 3: "row 3", 4: "row 4"}
    deleted_at, synced_at = times(c, "_deleted_at"), times(c, "_synced_at")
    assert all(began < time == synced_at[id] < now() for id, time in deleted_at.items())
    assert {id for id, time in synced_at.items() if time != written.get(id)} == {1, 2, 3, 4, 40}
    assert_live(c, "note <> 'hidden'")

    c.source.run("ALTER TABLE t ADD secret INT")
    c.sync()
    log_length = len(commits(c, "t"))
    c.source.run("UPDATE t SET secret = 1", "INSERT INTO t VALUES (2, 'brief', 0)", "DELETE FROM t WHERE id = 2")
    c.sync()
    assert len(commits(c, "t")) == log_length

    c.source.run("INSERT INTO t VALUES (2, 'row 2', 0)")
    c.sync()
    del deleted_at[2]
    assert times(c, "_deleted_at") == deleted_at
    assert_live(c, "note <> 'hidden'")
    assert cli(c, "verify").code == 0
    columns = "id", "note", "_deleted_at", "_synced_at"
    assert len({frozenset(lake_rows(c, "t", *columns, reader=reader).items()) for reader in READERS}) == 1

    assert read_table("move", "t", config=c.path, columns=["id"], where="id < 4 OR id = 40").num_rows == 3
    assert read_table("move", "t", config=c.path, include_deleted=True).num_rows == 21
    for options, count in (([], 18), (["--include-deleted"], 21)):
        assert cli(c, "export", "move", "t", str(c.folder / "t.parquet"), *options).code == 0
        assert pq.read_table(c.folder / "t.parquet").num_rows == count


def test_with_vectors_a_delete_writes_only_its_row(lake):
    c = filled(lake(lake_deletion_vectors=True, **KEEP), rows=5000)
    before = c.files("t")
    c.source.run("DELETE FROM t WHERE id = 4500")
    c.sync()
    [new] = c.files("t") - before
    assert before < c.files("t") and pq.ParquetFile(f"{c.lake}/t/{new}").read()["id"].to_pylist() == [4500]


@soak_with_vectors
def test_a_row_that_changes_shard_or_goes_by_a_cascade_is_kept(lake):
    c = filled(lake(2, **KEEP))
    child = "id INT PRIMARY KEY, note TEXT, t INT, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE"
    c.each_source(f"CREATE TABLE child ({child})", "INSERT INTO child SELECT id, note, id FROM t")
    c.sync()
    one, other = c.source_of(1), next(each for each in c.sources.values() if each is not c.source_of(1))
    one.run("DELETE FROM t WHERE id = 1")
    other.run("INSERT INTO t VALUES (1, 'moved')")
    c.sync()
    assert kept(c) == kept(c, "child") == {1: "row 1"}
    assert_live(c)


@soak_with_vectors
def test_rows_outlive_a_dropped_partition_a_truncate_and_new_copies(lake):
    parts = "PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (5), PARTITION high VALUES LESS THAN MAXVALUE)"
    c = filled(lake(spans=[{"chunk_bytes": 200}], **KEEP), more=parts)
    c.source.run("ALTER TABLE t DROP PARTITION low")
    c.sync()
    first = times(c, "_deleted_at")
    assert first.keys() == {*range(5)}
    c.source.run("TRUNCATE t", "INSERT INTO t VALUES (0, 'back'), (7, 'back')")
    c.sync()
    second = times(c, "_deleted_at")
    assert kept(c) == {id: f"row {id}" for id in range(20) if id not in (0, 7)}
    assert [second[id] for id in range(1, 5)] == [first[id] for id in range(1, 5)]
    assert_live(c)
    # Another tool's OPTIMIZE mixes live and deleted rows in one file.
    c.delta("t").optimize.compact()
    c.source.run("ALTER TABLE t MODIFY id BIGINT UNSIGNED, ADD later INT")
    copy_again(c)
    assert times(c, "_deleted_at") == second
    assert_live(c)


@pytest.mark.parametrize("place", ["folder", pytest.param("s3", marks=pytest.mark.soak)], indirect=True)
def test_a_refresh_keeps_the_rows_that_it_does_not_find(lake, place):
    c = filled(lake(2, lake=place, mode="snapshot", **KEEP))
    for gone in (3, 6):
        c.each_source(f"DELETE FROM t WHERE id < {gone}")
        earlier = times(c, "_deleted_at")
        copy_again(c)
        assert kept(c) == {id: f"row {id}" for id in range(gone)}
        assert earlier.items() <= times(c, "_deleted_at").items()
        assert_live(c)
    copies = c.copies("t")
    c.sync()
    assert c.copies("t") == copies


def test_keys_of_every_kind_are_matched_by_a_new_copy(lake):
    c = lake(**KEEP)
    key = "a VARCHAR(9) CHARSET latin1, b DATE, c VARBINARY(9), d DECIMAL(9, 8), e DOUBLE, f DATETIME(6), g TIMESTAMP"
    c.source.run("SET sql_mode = ''", f"CREATE TABLE t ({key}, id INT, note TEXT, PRIMARY KEY (a, b, c, d, e, f, g))")
    days = "0000-00-00", "2020-00-01", "2020-01-01", "2020-02-00"
    rest = b"\xff", "0.00000001", 0.1, "2020-01-01 00:00:00.000001", "2020-01-01"
    c.source.insert("t", [("é", day, *rest, id, "") for id, day in enumerate(days)])
    c.sync()
    c.source.run("DELETE FROM t WHERE id = 0")
    c.sync()
    c.source.run("DELETE FROM t WHERE id = 1", "ALTER TABLE t CONVERT TO CHARSET utf8mb4")
    copy_again(c)
    assert kept(c).keys() == {0, 1}
    assert_live(c)


def test_repair_keeps_what_it_removes_and_brings_back_what_is_there(lake, cli):
    c = filled(lake(**KEEP))
    c.source.run("DELETE FROM t WHERE id = 1")
    c.sync()
    unlogged = "DELETE FROM t WHERE id = 2", "INSERT INTO t VALUES (1, 'row 1')"
    c.source.run("SET sql_log_bin = 0", *unlogged, "SET sql_log_bin = 1")
    assert cli(c, "verify").code == 1
    cli(c, "verify", "--repair")
    assert kept(c) == {2: "row 2"}
    assert cli(c, "verify").code == 0
    c.sync()
    assert_live(c)


def test_a_table_without_a_key_keeps_only_what_it_kept_before(lake, cli):
    c = filled(lake(**KEEP), rows=4)
    for statement in ("DELETE FROM t WHERE id = 0", "ALTER TABLE t DROP PRIMARY KEY", "DELETE FROM t WHERE id = 1"):
        c.source.run(statement)
        c.sync()
    assert "keeps none of its deleted rows" in cli(c, "check").out
    c.source.run("ALTER TABLE t ADD serial INT AUTO_INCREMENT PRIMARY KEY")
    c.sync()
    assert lake_rows(c, "t", "id", deleted=True) == {(0,): 1}
    assert_live(c)


def test_a_new_copy_goes_on_without_files_that_were_deleted_by_hand(lake):
    c = filled(lake(**KEEP))
    for path in c.files("t"):
        (c.folder / "lake" / "t" / path).unlink()
    copy_again(c)
    assert_live(c)


@soak_with_vectors
def test_kept_rows_are_given_up_only_on_purpose(lake, cli):
    c = filled(lake())
    c.workflow.update(KEEP)
    c.sync()
    c.source.run("DELETE FROM t WHERE id < 2")
    c.sync()
    result = cli(c, "cancel", "move", "--yes")
    assert result.code == 2 and "keeps 2 deleted rows" in result.err
    c.workflow["lake_keep_deleted"] = False
    assert "keeps 2 deleted rows" in c.try_sync()["t"]
    c.workflow["lake_keep_deleted"] = True
    c.sync()
    assert kept(c).keys() == {0, 1}

    with c.move() as move:
        compact(move)
    c.delta("t").delete("_deleted_at IS NOT NULL AND id = 0")
    c.sync()
    assert kept(c).keys() == {1}
    assert_live(c)
    c.delta("t").delete("_deleted_at IS NOT NULL")
    c.workflow.update(dict.fromkeys(KEEP, False))
    c.sync()
    c.assert_equal()


def test_check_warns_before_a_changed_expression_erases_the_values_of_deleted_rows(lake, cli):
    c = filled(lake(**KEEP, computed_columns={"t": {"note": "UPPER(note)"}}), rows=3)
    c.source.run("DELETE FROM t WHERE id < 2")
    c.sync()
    assert "erases" not in cli(c, "check").out
    c.workflow["computed_columns"] = {"t": {"note": "LOWER(note)"}}
    assert "the next run erases note in 2 soft-deleted rows" in cli(c, "check").out
    c.sync()
    assert kept(c) == {0: None, 1: None} and "erases" not in cli(c, "check").out
