"""Whole moves, with rows changing all the while."""

import pytest

from shardferry.model.flow import Stream
from shardferry.planning.discovery import discover
from support.cluster import wait_for
from support.counters import reset_statements, rows_read, statements
from support.engine import snapshot
from support.oracle import shard_of
from support.writers import BY_CUSTOMER, BY_ID, ORDERS, Writer, fill_orders

SMALL_CHUNKS = [{"chunk_bytes": 4000}]
CUSTOMER = ("hash", "customer")


@pytest.mark.parametrize(
    ("sources", "targets", "target_rule", "streams"),
    [
        pytest.param(2, 4, CUSTOMER, 4, id="2 to 4"),
        pytest.param(4, 2, CUSTOMER, 4, id="4 to 2"),
        pytest.param(3, 5, CUSTOMER, 7, id="3 to 5"),
        pytest.param(1, 4, CUSTOMER, 4, id="1 to 4"),
        pytest.param(3, 1, CUSTOMER, 3, id="3 to 1"),
        pytest.param(2, ["-10", "10-c8", "c8-"], CUSTOMER, 4, id="uneven"),
        pytest.param(2, 3, ("xxhash", "customer"), 6, id="another vindex"),
        pytest.param(2, 2, ("hash", "id"), 4, id="another column"),
    ],
)
def test_each_target_holds_exactly_its_rows(cluster, sources, targets, target_rule, streams):
    c = cluster(sources, targets, source_rule=CUSTOMER, target_rule=target_rule, spans=SMALL_CHUNKS)
    writer = Writer(c, fill_orders(c, 3000, sharded_by=BY_CUSTOMER), sharded_by=BY_CUSTOMER)
    with writer.running():
        wait_for(lambda: writer.writes)
        c.sync()
        wait_for(lambda: writer.writes > 300)
        c.sync()
    c.sync()
    assert len(c.outcomes) == streams
    vindex, column = target_rule
    for name, database in c.targets.items():
        position = BY_ID if column == "id" else BY_CUSTOMER
        expected = [row for row in writer.rows.values() if shard_of(c.targets, vindex, row[position]) == name]
        assert database.run("SELECT * FROM orders ORDER BY id") == sorted(expected)


def test_hand_sharded_sources_are_never_pruned(cluster):
    c = cluster(["eu", "us"], 2, source_rule=None)
    c.each_source(ORDERS)
    c.sources["eu"].insert("orders", [(i, i, "new", 0) for i in range(100)])
    c.sources["us"].insert("orders", [(i, i, "new", 0) for i in range(100, 200)])
    c.sync()
    c.each_source("DELETE FROM orders WHERE id % 3 = 0", "UPDATE orders SET id = id + 1000 WHERE id % 3 = 1")
    c.sync()
    assert len(c.outcomes) == 4
    c.assert_equal()


def test_a_reference_table_is_whole_on_every_target_and_adds_no_stream(cluster):
    c = cluster(2, 4)
    for keyspace in c.config["keyspaces"].values():
        keyspace["sharding"]["countries"] = "reference"
    fill_orders(c, 50)
    c.each_source("CREATE TABLE countries (code CHAR(2) PRIMARY KEY)", "INSERT INTO countries VALUES ('de'), ('fr')")
    c.sync()
    c.each_source("INSERT INTO countries VALUES ('jp')", "DELETE FROM countries WHERE code = 'de'")
    c.sync()
    assert len({outcome.stream for outcome in c.outcomes}) == 4
    assert [target.run("SELECT * FROM countries") for target in c.targets.values()] == [[("fr",), ("jp",)]] * 4


def test_a_source_is_read_once_for_all_its_targets_and_bulk_loaded(cluster):
    c = cluster(1, 4, spans=SMALL_CHUNKS)
    fill_orders(c, 4000)
    reset_statements(c.source)
    c.sync()
    assert 4000 <= rows_read(c.source, "orders") <= 4000 * 1.05
    assert statements(c.target, "LOAD DATA%") > 5
    assert statements(c.target, "INSERT INTO `orders`%") == 0
    c.assert_equal()


def test_secondary_indexes_come_once_every_source_has_finished(cluster):
    c = cluster(2, 1)
    fill_orders(c, 200)
    with c.engine() as engine:
        discover(engine.move)
        snapshot(engine, streams=[Stream("-80", "-")])
        assert c.target.count("orders") == c.source.count("orders")
        assert "by_customer" not in c.target.definition("orders")
        snapshot(engine, streams=[Stream("80-", "-")])
    assert "KEY `by_customer` (`customer`)" in c.target.definition("orders")


def test_a_row_on_the_wrong_source_shard_is_an_error_that_names_it(cluster):
    c = cluster(2, 4)
    fill_orders(c, 50)
    stray = next(i for i in range(100, 200) if c.source_of(i) is not c.source)
    c.source.insert("orders", [(stray, 1, "new", 0)])
    assert f"id={stray} does not belong on source shard -80" in c.try_sync()["orders"]
    c.source.run(f"DELETE FROM orders WHERE id = {stray}")
    c.sync()
    c.assert_equal()


def test_a_row_that_cannot_be_mapped_is_an_error_that_names_it(cluster):
    c = cluster(1, 2, target_rule=("hash", "owner"))
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY, owner INT)", "INSERT INTO t VALUES (1, 1)")
    c.sync()
    c.source.run("INSERT INTO t VALUES (7, NULL), (8, 8)")
    assert "id=7, owner=NULL cannot be mapped by hash(owner)" in c.try_sync()["t"]
    c.source.run("UPDATE t SET owner = 4 WHERE id = 7")
    c.sync()
    c.assert_equal()


def make_target(c, *statements):
    with c.target.server.connect() as connection:
        connection.cursor().execute(f"CREATE DATABASE {c.target.name}")
    c.target.run(*statements)


def test_a_target_table_with_rows_of_its_own_is_refused_and_left_alone(cluster):
    c = cluster()
    fill_orders(c, 10)
    make_target(c, ORDERS, "INSERT INTO orders VALUES (1, 99, 'mine', 99)")
    assert "already holds rows" in c.try_sync()["orders"]
    assert c.target.run("SELECT * FROM orders") == [(1, 99, "mine", 99)]
    c.target.run("DELETE FROM orders")
    c.sync()
    c.assert_equal()


def test_an_empty_table_that_the_user_made_is_used_as_it_is(cluster):
    c = cluster()
    rows = fill_orders(c, 10)
    columns = "id BIGINT PRIMARY KEY, customer BIGINT, status VARCHAR(50), total BIGINT, extra INT DEFAULT 5"
    make_target(c, f"CREATE TABLE orders ({columns}, KEY mine (status))")
    before = c.target.definition("orders")
    c.sync()
    assert c.target.definition("orders") == before
    assert c.target.run("SELECT * FROM orders ORDER BY id") == [(*row, 5) for row in rows]


def test_a_table_dropped_on_the_target_is_copied_anew(cluster):
    c = cluster(2, 1)
    fill_orders(c, 100)
    c.sync()
    c.target.run("DROP TABLE orders")
    c.sync()
    c.assert_equal()


def test_two_workflows_cannot_write_one_table(cluster):
    c = cluster()
    fill_orders(c, 10)
    c.sync()
    other = cluster()
    other.config["keyspaces"]["new"] = c.config["keyspaces"]["new"]
    other.source.run(ORDERS)
    assert "another move that is also named move, with another source" in other.try_sync()["orders"]
    c.assert_equal()


def test_snapshot_mode_copies_once_and_again_on_request(cluster):
    c = cluster(1, 2, mode="snapshot")
    fill_orders(c, 100)
    c.sync()
    c.assert_equal()
    c.source.run("DELETE FROM orders WHERE id <= 10", "UPDATE orders SET total = 7")
    c.sync()
    assert sum(target.count("orders") for target in c.targets.values()) == 100
    with c.move() as move:
        move.store.ask_for_copies("move", ["orders"])
    c.sync()
    c.assert_equal()


def test_a_move_runs_on_a_postgresql_control_store(cluster, postgres_url):
    c = cluster(2, 4, spans=[{"max_rows_per_second": 100_000}])
    c.config["state"] = postgres_url
    writer = Writer(c, fill_orders(c, 200))
    c.sync()
    writer.write(50)
    c.sync()
    c.assert_equal()
    assert c.views()["orders"].state == "live"
    assert not (c.folder / ".shardferry").exists()


def test_a_merge_follows_a_renamed_sharding_column_once_the_config_names_it(cluster):
    c = cluster(2, 1, source_rule=("hash", "owner"))
    c.each_source("CREATE TABLE t (id INT PRIMARY KEY, owner INT)")
    c.insert("t", [(i, i) for i in range(20)])
    c.sync()
    c.each_source("ALTER TABLE t RENAME COLUMN owner TO customer", "DELETE FROM t WHERE id < 5")
    assert "has no column owner" in c.try_sync()["t"]
    c.config["keyspaces"]["old"]["sharding"]["*"]["column"] = "customer"
    c.sync()
    c.assert_equal()


def test_a_resnapshot_counts_after_the_control_store_was_lost(cluster, cli):
    c = cluster(mode="snapshot")
    fill_orders(c, 5)
    for attempt in range(2):
        cli(c, "tables", "resnapshot", "move", "orders")
        c.sync()
        c.assert_equal()
        assert c.views()["orders"].streams[0].reason is None
        c.target.run("DELETE FROM orders")
        (c.folder / ".shardferry").rename(c.folder / f"lost{attempt}")
