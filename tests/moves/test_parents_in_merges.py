"""Children where shards merge or copy again, so that a stream must know which rows it may delete."""

import pytest

from shardferry.engine.run import Synced
from shardferry.model.flow import Scope, Stream
from shardferry.planning.table_selection import resnapshot_tables
from support.buckets import ONE, sharded
from support.engine import catch_up
from support.parents import ITEMS, MOD_2, MOD_3, ORDERS, ids, shop
from support.sqlite import Files
from support.verifying import found, run_verify

SWAP = (
    "CREATE TABLE _orders_new LIKE orders",
    "INSERT INTO _orders_new SELECT * FROM orders",
    "RENAME TABLE orders TO _orders_old, _orders_new TO orders",
)
MOVE = "UPDATE orders SET owner = 1 WHERE id = 1"


def test_a_new_copy_under_an_initial_filter_keeps_the_children_that_were_about_to_move(cluster):
    c = shop(cluster, initial_snapshot_filters={"items": "n = 0"})
    c.sync()
    c.source.run("UPDATE items SET n = 1")
    c.sync()
    c.source.run("UPDATE orders SET owner = 1")
    with c.move() as move:
        resnapshot_tables(move, ["items"])
    c.sync()
    assert ids(c.targets) == [[], [11, 12, 21]]


@pytest.mark.parametrize("first", ["db0", "db1"])
def test_a_child_that_changes_its_source_shard_stays_on_the_target_whichever_stream_comes_first(cluster, first):
    c = shop(cluster, old=MOD_2, new=ONE)
    c.sync()
    c.source_of(0).run("DELETE FROM items WHERE id = 11")
    c.source_of(1).run("INSERT INTO items VALUES (11, 2, 7)")
    with c.engine() as engine:
        catch_up(engine, streams=[Stream(first, "-")])
    c.sync()
    assert c.target.run("SELECT * FROM items") == [(11, 2, 7), (12, 1, 0), (21, 2, 0)]
    with c.move() as move:
        resnapshot_tables(move, ["items"])
    c.sync()
    assert ids(c.targets) == [[11, 12, 21]]


def test_two_source_shards_with_one_child_key_block_the_table(cluster, tune):
    tune(duplicate_key_waits=())
    c = shop(cluster, ORDERS, ITEMS.replace("id INT PRIMARY", "id VARCHAR(9) PRIMARY"), old=MOD_2, new=ONE)
    c.source_of(0).run("INSERT INTO items VALUES ('x', 1, 0)")
    c.sync()
    c.source_of(1).run("INSERT INTO items VALUES ('X', 2, 9)")
    assert "source shards db0 and db1 both have a row with id='x'" in c.try_sync()["items"]
    c.source_of(1).run("DELETE FROM items WHERE id = 'X'")
    c.sync()
    assert c.target.run("SELECT * FROM items WHERE id = 'x'") == [("x", 1, 0)]


@pytest.mark.slow
def test_verify_places_children_by_the_source_and_repairs_them(cluster):
    c = shop(cluster, old=MOD_2, new=MOD_3)
    c.sync()
    c.targets["db0"].run("DELETE FROM items WHERE id = 11", "INSERT INTO items VALUES (99, 1, 0)")
    c.targets["db1"].run("UPDATE items SET n = 5", "INSERT INTO items VALUES (11, 1, 0)")
    expected = [("changed", "21", "n"), ("extra", "11"), ("extra", "99"), ("missing", "11")]
    assert found(run_verify(c, passes=False)) == expected
    assert found(run_verify(c, repair=True, passes=True)) == expected
    assert ids(c.targets) == [[11, 12], [21], []]
    run_verify(c, passes=True)


@pytest.mark.parametrize("streams", [None, [Stream("db0", "-")]])
def test_verify_waits_for_a_deletion_that_another_stream_has_yet_to_apply(cluster, streams):
    c = shop(cluster, old=MOD_2, new=ONE)
    c.source_of(1).run("INSERT INTO items VALUES (22, 2, 0)")
    c.sync()
    c.source_of(1).run("DELETE FROM items WHERE id = 21")
    assert found(run_verify(c, streams=streams, passes=True)) == []


def with_an_item_beyond_the_initial_filter(cluster):
    c = shop(cluster, initial_snapshot_filters={"items": "id < 100"})
    c.sync()
    c.source.run("INSERT INTO items VALUES (100, 1, 0)")
    c.sync()
    return c


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        (MOVE, *SWAP),
        (MOVE, "ALTER TABLE orders MODIFY owner INT NOT NULL"),
        (*SWAP[:2], "UPDATE _orders_new SET owner = 1", SWAP[2]),
    ],
    ids=["then a swap", "then an ALTER", "by a swap"],
)
def test_a_child_beyond_the_initial_filter_follows_a_move_that_ddl_hides(cluster, changes):
    c = with_an_item_beyond_the_initial_filter(cluster)
    c.source.run(*changes)
    c.sync()
    assert ids(c.targets) == [[], [11, 12, 21, 100]]


def test_such_a_child_stays_until_its_new_shard_can_be_written(cluster):
    c = with_an_item_beyond_the_initial_filter(cluster)
    c.source.run(*SWAP[:2], "UPDATE _orders_new SET owner = 1", SWAP[2])
    c.workflow["spans"] = [{"shard": "db1", "paused": True}]
    assert "now belongs on target shard db1" in c.try_sync()["items"]
    assert 100 in ids(c.targets)[0]
    c.workflow["spans"] = []
    c.sync()
    assert ids(c.targets) == [[], [11, 12, 21, 100]]


def test_no_row_is_left_for_a_shard_whose_copy_has_not_begun(cluster):
    c, first = shop(cluster, old=MOD_2, new=ONE), Scope(streams=[Stream("db0", "-")])
    with c.engine() as engine:
        engine.outcomes(first, until=Synced())
        c.source_of(0).run("DELETE FROM items WHERE id = 11")
        c.source_of(1).run("INSERT INTO items VALUES (11, 1, 0)")
        engine.outcomes(first, until=Synced())
    c.source_of(1).run("DELETE FROM items WHERE id = 11")
    c.sync()
    assert ids(c.targets) == [[12, 21]]


def test_verify_repairs_a_row_that_was_left_for_a_shard_whose_initial_filter_skips_its_key(cluster):
    c = shop(cluster, old=MOD_2, new=ONE, initial_snapshot_filters={"items": "n = 0"})
    c.source_of(1).run("INSERT INTO items VALUES (11, 2, 7)")
    c.sync()
    c.source_of(0).run("DELETE FROM items WHERE id = 11")
    c.sync()
    assert found(run_verify(c, repair=True, passes=True)) == [("changed", "11", "order_id", "n")]
    assert c.target.run("SELECT * FROM items WHERE id = 11") == [(11, 2, 7)]


def copy_again(c, table):
    with c.move() as move:
        resnapshot_tables(move, [table])


def test_a_refresh_of_a_merge_keeps_the_children_that_have_another_parent_now(cluster):
    c = shop(cluster, old=MOD_2, new=ONE, mode="snapshot", parallelism=1, initial_snapshot_filters={"items": "n = 0"})
    c.sync()
    for owner, order, item in ((0, 3, 11), (1, 4, 21)):
        c.source_of(owner).run(f"INSERT INTO orders VALUES ({order}, {owner}, 0)")
        c.source_of(owner).run(f"UPDATE items SET order_id = {order}, n = 1 WHERE id = {item}")
    copy_again(c, "items")
    c.sync()
    assert c.target.run("SELECT * FROM items") == [(11, 3, 1), (12, 1, 0), (21, 4, 1)]


@pytest.mark.slow
def test_a_merge_keeps_the_children_whose_moves_ddl_hides(cluster):
    c = shop(cluster, old=MOD_2, new=MOD_3, parallelism=1, initial_snapshot_filters={"items": "id < 100"})
    c.sync()
    c.source_of(0).run("INSERT INTO items VALUES (100, 1, 0)")
    c.source_of(1).run("INSERT INTO items VALUES (200, 2, 0)")
    c.sync()
    c.each_source(*SWAP[:2], "UPDATE _orders_new SET owner = owner + 2", SWAP[2])
    c.sync()
    assert ids(c.targets) == [[21, 200], [], [11, 12, 100]]


def test_a_childs_own_changes_arrive_though_its_parents_cannot_be_read(cluster):
    c = shop(cluster, initial_snapshot_filters={"items": "id < 100"})
    c.sync()
    c.source.run("INSERT INTO items VALUES (100, 1, 0)", *SWAP, "UPDATE orders SET note = 1")
    c.source.run("ALTER TABLE orders ADD extra INT")
    c.sync()
    assert ids(c.targets) == [[11, 12, 100], [21]]


def test_a_repair_of_one_stream_leaves_another_streams_row(cluster):
    c = shop(cluster, old=MOD_2, new=ONE)
    c.sync()
    c.target.run("UPDATE items SET order_id = 9 WHERE id = 21")
    assert found(run_verify(c, streams=[Stream("db0", "-")], repair=True, passes=True)) == []
    assert ids(c.targets) == [[11, 12, 21]]


def test_a_refresh_of_one_stream_hands_a_moved_row_to_a_stream_outside_its_scope(cluster):
    c = sharded(cluster, ONE, MOD_2, "owner", mode="snapshot", initial_snapshot_filters={"orders": "note = 0"})
    c.source.run(ORDERS, "INSERT INTO orders VALUES (1, 0, 0)")
    c.sync()
    c.source.run("UPDATE orders SET owner = 1, note = 1")
    copy_again(c, "orders")
    with c.engine() as engine:
        engine.outcomes(Scope(streams=[Stream("-", "db0")]), until=Synced())
    assert ids(c.targets, "orders") == [[], [1]]


def test_a_refresh_of_sqlite_shards_keeps_a_moved_row_beyond_the_initial_filter(tmp_path):
    c = Files(tmp_path, 1, 2, initial_snapshot_filters={"t": "n = 0"})
    c.config["keyspaces"]["new"]["sharding"] = {"*": {"vindex": "hash", "column": "owner"}}
    c.source.run("CREATE TABLE t (id INTEGER PRIMARY KEY, owner INT, n INT); INSERT INTO t VALUES (1, 1, 0)")
    c.sync()
    c.source.run("UPDATE t SET owner = 4, n = 1")
    assert not c.try_refresh()
    assert [file.ask("SELECT id FROM t") for file in c.targets.values()] == [[], [(1,)]]
