"""What keeps a table's files and its Delta log bounded under a follower, with `compact` and without it."""

import json
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from shardferry.connectors.delta import checkpoints, target
from shardferry.connectors.delta.files import Folder
from shardferry.connectors.delta.target import LakeTarget
from shardferry.engine.compaction import compact
from support.background import in_thread
from support.clock import HurriedClock
from support.engine import follow
from support.lake import let_days_pass
from support.readers import READERS, with_deltalake
from support.writers import ORDERS, fill_orders

ON = {"lake_deletion_vectors": True}


def follow_batches(c, monkeypatch, count, change, each=lambda: None):
    """A follower commits so many batches. `change(number)` makes the next one as soon as the last is committed."""
    done, made, commit = threading.Event(), [0], LakeTarget.commit

    def commit_and_change(self, writes, checkpoints, arbiter):
        writes = [*writes]
        commit(self, writes, checkpoints, arbiter)
        if writes and made[0] < count:
            each()
            change(made[0])
            made[0] += 1
        elif writes:
            done.set()

    change(-1)
    with monkeypatch.context() as patch:
        patch.setattr(LakeTarget, "commit", commit_and_change)
        patch.setattr(LakeTarget, "pace", 0)
        with c.engine(clock=HurriedClock()) as engine, in_thread(lambda: follow(engine), engine.stop):
            assert done.wait(240)


def scatter(c, rows):
    chance = random.Random(rows)

    def change(number):
        ids = tuple(chance.sample(range(1, rows + 1), 20))
        c.source.run("BEGIN", f"UPDATE orders SET total = total + 1 WHERE id IN {ids}")
        c.source.run(f"INSERT INTO orders VALUES ({rows + 2 + number}, 0, 'new', 0)", "COMMIT")

    return change


def names(c, pattern):
    return sorted(path.name for path in (c.folder / "lake" / "orders").glob(pattern))


@pytest.mark.slow
@pytest.mark.parametrize(
    "lake", [ON, pytest.param({}, marks=pytest.mark.soak)], ids=["vectors", "rewrites"], indirect=True
)
def test_a_follower_keeps_few_files_and_has_deltalake_list_the_log_only_for_a_checkpoint(lake, monkeypatch):
    c = lake()
    fill_orders(c, 3000)
    c.sync()
    calls, counts = [], []
    for name in ("__init__", "update_incremental", "load_as_version", "create_write_transaction", "cleanup_metadata"):
        real = getattr(DeltaTable, name)
        monkeypatch.setattr(DeltaTable, name, lambda *a, real=real, **k: calls.append(real) or real(*a, **k))
    follow_batches(c, monkeypatch, 25, scatter(c, 3000), lambda: counts.append(len(calls)))
    saved = names(c, "_delta_log/*.checkpoint.parquet")
    assert saved and counts[-1] - counts[0] <= len(saved)
    assert len(c.files("orders")) <= 12
    for reader in READERS:
        c.assert_equal(reader=reader)
    copies = c.copies("orders")
    c.sync()
    assert c.copies("orders") == copies


@pytest.mark.soak
def test_a_large_delta_checkpoint_is_written_less_often(lake, monkeypatch):
    c = lake(**ON)
    fill_orders(c, 100)
    c.sync()
    version, now = c.delta("orders").version() + 1, int(time.time() * 1000)
    removals = ({"path": os.urandom(32).hex(), "dataChange": False, "deletionTimestamp": now} for _ in range(30_000))
    text = "\n".join(json.dumps({"remove": each}) for each in removals)
    (c.folder / "lake/orders/_delta_log" / f"{version:020d}.json").write_text(text)
    c.delta("orders").create_checkpoint()
    follow_batches(c, monkeypatch, 25, scatter(c, 100))
    assert names(c, "_delta_log/*.checkpoint.parquet") == [f"{version:020d}.checkpoint.parquet"]
    c.assert_equal()


@pytest.mark.slow
@pytest.mark.parametrize("place", ["folder", pytest.param("s3", marks=pytest.mark.soak)], indirect=True)
def test_our_delta_checkpoint_stands_for_the_log_and_has_one_tombstone_for_each_file(lake, place, monkeypatch):
    c = lake(["eu", "ü s"], source_rule=None, **ON, lake=place)
    c.each_source(ORDERS, "INSERT INTO orders VALUES (9000, 0, 'new', 0)")
    for first in (1, 301):
        c.source.insert("orders", [(id, 0, "new", 0) for id in range(first, first + 300)])
        c.sync()
    first, copies = c.delta("orders").version(), c.copies("orders")
    c.delta("orders").create_checkpoint()
    monkeypatch.setattr(checkpoints, "_LEAST_INTERVAL", 5)
    monkeypatch.setattr(DeltaTable, "create_checkpoint", None)
    follow_batches(c, monkeypatch, 11, scatter(c, 600))

    table = Folder(c.lake, "orders")
    last = json.loads(table.read_bytes("_delta_log/_last_checkpoint"))["version"]
    assert last > first + 5
    saved = pq.read_table(pa.BufferReader(table.read_bytes(f"_delta_log/{last:020d}.checkpoint.parquet")))
    lines = [line for v in range(last + 1) for line in table.read_bytes(f"_delta_log/{v:020d}.json").splitlines()]
    removals = [action["remove"] for action in map(json.loads, lines) if "remove" in action]
    tombstones, live = saved["remove"].drop_null().to_pylist(), last_removals(saved["add"].drop_null().to_pylist())
    assert len(tombstones) < len(removals)
    dead = {name: at for name, at in last_removals(removals).items() if name not in live}
    assert dead and dead.items() <= last_removals(tombstones).items()

    for version in range(last):
        table.delete(f"_delta_log/{version:020d}.json")
    for reader in [with_deltalake] if place else READERS:
        c.assert_equal(reader=reader)
    delete(c, 1)
    assert c.copies("orders") == copies
    c.assert_equal()


def last_removals(actions):
    """For each data file and vector file that the actions name, the latest of their deletion times."""
    times = {}
    for action in actions:
        for name in filter(None, (action["path"], (action.get("deletionVector") or {}).get("pathOrInlineDv"))):
            times[name] = max(times.get(name, 0), action.get("deletionTimestamp", 0))
    return times


def delete(c, id):
    """Returns the table's version afterwards."""
    c.source.run(f"DELETE FROM orders WHERE id = {id}")
    c.sync()
    return c.delta("orders").version()


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_vector_is_kept_for_the_retention_from_when_it_was_replaced(lake, cli, has_checkpoint):
    c = lake(**ON, lake_retention_hours=48)
    fill_orders(c, 100)
    c.sync()
    table = c.folder / "lake" / "orders"
    delete(c, 1)
    [expired] = table.rglob("*.bin")
    needed = delete(c, 2)
    let_days_pass(table, 5)
    delete(c, 3)
    let_days_pass(table, 1)
    if has_checkpoint:
        c.delta("orders").create_checkpoint()
    orphan, in_flight = (expired.with_name(f"deletion_vector_{name}.bin") for name in ("orphan", "in-flight"))
    for path in (orphan, in_flight):
        path.write_bytes(b"left by a killed run")
    os.utime(orphan, (time.time() - 3 * 86400,) * 2)
    before = {*table.rglob("*.bin")}

    assert cli(c, "compact").code == 0
    assert before - {*table.rglob("*.bin")} == {expired, orphan}
    assert with_deltalake(table, needed).num_rows == 98

    c.workflow["lake_retention_hours"] = 0
    assert cli(c, "compact").code == 0
    assert [*table.rglob("*.bin")] == [in_flight] and len(names(c, "_source_shard=-/*")) == 1
    c.sync()
    c.assert_equal()


@pytest.mark.parametrize("by", ["compact", "a stream"])
def test_the_expired_log_and_files_are_deleted_and_time_travel_keeps_its_reach(lake, cli, monkeypatch, by):
    c = lake(**ON)
    fill_orders(c, 100)
    c.sync()
    table = c.folder / "lake" / "orders"
    delete(c, 1)
    [expired] = table.rglob("*.bin")
    checkpointed = delete(c, 2)
    let_days_pass(table, 40)
    c.delta("orders").create_checkpoint()
    os.utime(*table.glob("_delta_log/*.checkpoint.parquet"), (time.time() - 40 * 86400,) * 2)
    recent, copies = delete(c, 3), c.copies("orders")
    assert names(c, "_delta_log/*.json")[0] == f"{0:020d}.json"
    if by == "compact":
        assert cli(c, "compact").code == 0
    else:
        monkeypatch.setattr(target, "_VACUUM_INTERVAL", recent + 1)
    delete(c, 4)
    assert names(c, "_delta_log/*.json")[0] == f"{checkpointed:020d}.json" and not expired.exists()
    assert [with_deltalake(table, version).num_rows for version in (checkpointed, recent)] == [98, 97]
    delete(c, 5)
    c.assert_equal()
    assert c.copies("orders") == copies


@pytest.mark.soak
@pytest.mark.parametrize("place", ["folder", "s3"], indirect=True)
def test_compact_and_vacuum_beside_a_follower_that_writes_vectors(lake, place, monkeypatch):
    c = lake(**ON, lake=place, lake_retention_hours=0, spans=[{"chunk_bytes": 20_000}])
    fill_orders(c, 5000)
    c.sync()
    copies, done = c.copies("orders"), threading.Event()
    monkeypatch.setattr(target, "_VACUUM_INTERVAL", 7)

    def keep_compacting():
        with c.move() as move:
            while not done.wait(0.2):
                compact(move)

    with ThreadPoolExecutor() as pool:
        compacting = pool.submit(keep_compacting)
        try:
            follow_batches(c, monkeypatch, 60, scatter(c, 5000))
        finally:
            done.set()
    compacting.result()
    c.sync()
    c.assert_equal()
    assert c.copies("orders") == copies
    assert pa.table(c.delta("orders").get_add_actions()).num_rows <= 20
