"""A lake or its control store is put back, or another Delta writer is at the table."""

import json
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from shardferry.connectors.delta.files import Folder
from shardferry.connectors.delta.maintenance import remove_tables, rows_at_risk
from shardferry.planning.table_selection import resnapshot_tables
from support.background import in_thread
from support.clock import HurriedClock
from support.cluster import wait_for
from support.engine import follow, sync
from support.lake import also_with_vectors, commits, soak_with_vectors
from support.writers import fill_orders

soak = pytest.mark.soak
VECTOR = "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"


@pytest.fixture(autouse=True)
def short_waits(tune):
    tune(idle_save_seconds=0.3, recheck_seconds=0.3)


class Backup:
    """A backup of the lake and the control store, with the ways of restoring it."""

    def __init__(self, c):
        self.c, self.version, self.table = c, c.delta("orders").version(), c.folder / "lake" / "orders"
        shutil.copytree(self.table, c.folder / "backup")
        copy_database(self.store, c.folder / "backup.db")

    @property
    def store(self):
        return next((self.c.folder / ".shardferry").glob("*.db"))

    def folder(self):
        self.table.rename(self.c.folder / "discarded")
        (self.c.folder / "backup").rename(self.table)

    def control_store(self):
        copy_database(self.c.folder / "backup.db", self.store)

    def both(self):
        self.folder()
        self.control_store()

    def no_control_store(self):
        shutil.rmtree(self.store.parent)

    def no_folder(self):
        self.table.rename(self.c.folder / "discarded")

    def restore(self):
        self.c.delta("orders").restore(self.version)

    def delete(self):
        self.c.delta("orders").delete("id % 2 = 0")

    def update(self):
        self.c.delta("orders").update({"total": "-1"}, predicate="id < 9")

    def overwrite(self):
        table = self.c.delta("orders")
        write_deltalake(table, self.c.read("orders").slice(0, 3), mode="overwrite")

    def delete_and_optimize(self):
        self.delete()
        self.c.delta("orders").optimize.compact()

    def delete_and_expire_log(self):
        self.delete()
        self.c.delta("orders").alter.set_table_description("a later commit")
        self.c.delta("orders").create_checkpoint()
        for path in sorted(self.table.glob("_delta_log/*.json"))[:-1]:
            path.unlink()


def copy_database(source, target):
    with closing(sqlite3.connect(source, 60)) as one, closing(sqlite3.connect(target, 60)) as other:
        one.backup(other)


def add_orders(c, first):
    c.insert("orders", [(id, 0, "new", 0) for id in range(first, first + 10)])
    # Where the workflow has deletion vectors, this makes one.
    c.each_source("UPDATE orders SET total = total + 1 WHERE id = 2")


def refresh(c):
    with c.move() as move:
        resnapshot_tables(move, ["orders"])


def grow(c, first):
    add_orders(c, first)
    if c.workflow.get("mode") == "snapshot":
        refresh(c)


def is_equal(c, **options):
    try:
        c.assert_equal(**options)
    except AssertionError:
        return False
    return True


def await_equal(c):
    wait_for(lambda: c.count("orders") and c.views()["orders"].state == "live" and is_equal(c))


def assert_no_hole(c):
    versions = sorted(int(path.stem) for path in (c.folder / "lake").glob("orders/_delta_log/*.json"))
    assert versions == list(range(versions[0], versions[-1] + 1))


@contextmanager
def following(c):
    with c.engine(clock=HurriedClock()) as engine, in_thread(lambda: follow(engine), engine.stop):
        yield


def cases(ways, quick):
    return [
        pytest.param(way, mode, marks=() if (way, mode) in quick else soak)
        for way in ways
        for mode in ("stream", "snapshot")
    ]


WAYS = ("folder", "no_folder", "control_store", "both", "restore", "delete", "update", "overwrite")


def outdated_backup(c):
    """A backup of the first copy, after which two more runs have brought new rows."""
    fill_orders(c, 20)
    c.sync()
    backup = Backup(c)
    for first in (100, 200):
        grow(c, first)
        c.sync()
    return backup


@pytest.mark.parametrize(
    ("way", "mode"),
    cases(
        [*WAYS, "no_control_store", "delete_and_optimize", "delete_and_expire_log"],
        quick=[("delete", "snapshot")],
    ),
)
@soak_with_vectors
def test_between_runs(lake, way, mode):
    c = lake(2, mode=mode)
    backup = outdated_backup(c)
    getattr(backup, way)()
    if (way, mode) == ("both", "snapshot"):
        refresh(c)  # The two agree, on an earlier refresh.
    c.sync()
    c.assert_equal()
    assert_no_hole(c)


@pytest.mark.parametrize("is_idle", [False, pytest.param(True, marks=soak)])
@pytest.mark.parametrize(("way", "mode"), cases(WAYS, quick=[("folder", "stream")]))
@soak_with_vectors
def test_under_a_follower(lake, way, mode, is_idle):
    c = lake(2, mode=mode)
    fill_orders(c, 20)
    c.sync()
    with following(c):
        backup = Backup(c)
        for first in (100, 200):
            grow(c, first)
            await_equal(c)
        getattr(backup, way)()
        if not is_idle or (way, mode) == ("both", "snapshot"):
            grow(c, 300)
        await_equal(c)
    assert_no_hole(c)


@soak_with_vectors
def test_a_folder_that_is_put_back_just_as_a_commit_is_made_gets_no_hole(lake, monkeypatch):
    c = lake()
    fill_orders(c, 20)
    c.sync()
    backup, commit = Backup(c), Folder.create_if_absent
    add_orders(c, 100)
    c.sync()

    def commit_after_the_restore(*arguments, **options):
        if (c.folder / "backup").exists():
            backup.folder()
        return commit(*arguments, **options)

    monkeypatch.setattr(Folder, "create_if_absent", commit_after_the_restore)
    add_orders(c, 200)
    c.sync()
    assert_no_hole(c)
    c.assert_equal()


def test_after_a_restore_the_first_shard_to_be_copied_again_waits_for_the_other(lake):
    """With one worker, it ends before the other shard has looked at its own lost refresh."""
    c = lake(2, mode="snapshot", parallelism=1)
    backup = outdated_backup(c)
    backup.folder()
    c.sync()
    c.assert_equal()


@soak_with_vectors
def test_a_control_store_that_is_put_back_during_a_refresh_loses_no_staged_file(lake):
    c = lake(mode="snapshot", spans=[{"chunk_bytes": 500}])
    fill_orders(c, 200)
    c.sync()
    refresh(c)
    backups = []

    def observe(status):
        if status.state == "copying" and status.rows > 20 and not backups:
            backups.append(Backup(c))
        if status.state == "copying" and status.rows > 120 and len(backups) == 1:
            backups.append(backups[0].control_store())

    with c.engine(observe) as engine:
        sync(engine)
    assert len(backups) == 2
    c.assert_equal()


@pytest.mark.parametrize(
    ("mode", "place"),
    [("stream", "folder"), pytest.param("snapshot", "folder", marks=soak), pytest.param("stream", "s3", marks=soak)],
    indirect=["place"],
)
@soak_with_vectors
def test_another_tools_optimize_and_vacuum_cost_no_copy_and_its_delete_does(lake, cli, mode, place):
    c = lake(["eu", "u s"], source_rule=None, mode=mode, lake=place)
    c.each_source("CREATE TABLE orders (id INT PRIMARY KEY)", "INSERT INTO orders VALUES (1)")
    c.sync()
    copies = c.copies("orders")
    for id in (2, 3):
        if mode == "stream":
            c.each_source(f"INSERT INTO orders VALUES ({id})")
            c.sync()
        before = c.files("orders")
        c.delta("orders").optimize.z_order(["id"])
        c.delta("orders").vacuum(0, dry_run=False, enforce_retention_duration=False)
        assert not before & c.files("orders")
    c.sync()
    assert c.copies("orders") == copies
    c.assert_equal()
    with c.move() as move:
        assert rows_at_risk(move.workflow, move.store) == []
    c.delta("orders").delete("_source_shard = 'u s'")
    c.sync()
    c.assert_equal()
    assert [old == new for old, new in zip(copies, c.copies("orders"))] == [True, False]


@soak
@soak_with_vectors
def test_compaction_beside_a_follower_costs_no_copy(lake, cli):
    c = lake(2)
    fill_orders(c, 20)
    c.sync()
    copies = c.copies("orders")
    with following(c):
        for first in range(100, 1600, 100):
            add_orders(c, first)
            assert cli(c, "compact").code == 0
        await_equal(c)
    assert c.copies("orders") == copies


@pytest.mark.parametrize("way", ["restore", *(pytest.param(w, marks=soak) for w in ("folder", "no_control_store"))])
@soak_with_vectors
def test_under_an_initial_filter_a_copy_cannot_make_up_for_it_so_the_table_blocks(lake, cli, way):
    c = lake(initial_snapshot_filters={"orders": "id <= 5"})
    fill_orders(c, 20)
    c.sync()
    add_orders(c, 100)
    c.sync()
    backup = Backup(c)
    add_orders(c, 200)
    c.sync()
    getattr(backup, way)()
    for _ in range(2):
        assert "initial filter" in c.try_sync()["orders"]
    assert cli(c, "tables", "resnapshot", "move", "orders").code == 0
    c.sync()
    c.assert_equal(where=f"id <= 5 OR id BETWEEN 100 AND {299 if way == 'no_control_store' else 199}")


@pytest.mark.parametrize("is_changed", [pytest.param(False, marks=soak), True])
def test_a_checkpoint_of_the_first_release_is_checked_by_the_log(lake, is_changed):
    c = lake()
    fill_orders(c, 20)
    c.sync()
    backup, copies = Backup(c), c.copies("orders")
    with closing(sqlite3.connect(backup.store)) as store, store:
        store.execute("UPDATE lake_progress SET record = json_remove(record, '$.files', '$.staged_files', '$.damage')")
    if is_changed:
        backup.delete()
    c.delta("orders").optimize.z_order(["id"])
    c.sync()
    c.assert_equal()
    assert (c.copies("orders") != copies) == is_changed


@also_with_vectors
def test_rows_hidden_by_a_deletion_vector_block_the_table(lake):
    """As Spark deletes them. The vector is inline, and hides six rows."""
    c = lake()
    fill_orders(c, 40)
    c.sync()
    log = commits(c, "orders")
    [add] = [action["add"] for commit in log for action in commit if "add" in action]
    vector = {"storageType": "i", "pathOrInlineDv": VECTOR, "sizeInBytes": 44, "cardinality": 6}
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    actions = [
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": {"path": add["path"], "dataChange": True, "partitionValues": add["partitionValues"]}},
        {"add": add | {"deletionVector": vector}},
    ]
    (c.folder / "lake/orders/_delta_log" / f"{len(log):020d}.json").write_text("\n".join(map(json.dumps, actions)))
    assert c.count("orders") == 34
    assert "deletion vectors" in c.try_sync()["orders"]


@soak_with_vectors
def test_cancel_refuses_to_delete_rows_that_another_writer_added(lake, cli):
    c = lake()
    fill_orders(c, 5)
    c.sync()
    row = {"id": 77, "_source_shard": "-"}
    schema = pa.schema(c.delta("orders").schema().to_arrow())
    write_deltalake(c.delta("orders"), pa.Table.from_pylist([row], schema), mode="append")
    result = cli(c, "cancel", "move", "--yes")
    assert result.code == 2 and "--allow-data-loss" in result.err and c.count("orders") == 6
    with c.move() as move:
        assert remove_tables(move.workflow, move.store, allow_data_loss=True) == ["orders"]
