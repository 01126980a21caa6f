"""A cascade costs the source the rows that went. Wherever the target cannot tell those, the result is still exact."""

from random import Random

import pytest

from shardferry.engine.run import Stopped
from support.background import in_thread
from support.cluster import wait_for
from support.counters import rows_read
from support.engine import catch_up
from support.generated import attempt

CUSTOMERS = 100


def make_shop(c, on_delete="CASCADE"):
    """Each customer has 5 orders of 4 items, and each item has a note."""
    c.source.run(
        "CREATE TABLE customers (id int PRIMARY KEY)",
        "CREATE TABLE orders (id int PRIMARY KEY, customer_id int, v int,"
        " FOREIGN KEY (customer_id) REFERENCES customers (id) ON DELETE CASCADE)",
        "CREATE TABLE items (id int PRIMARY KEY, order_id int, v int,"
        f" FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE {on_delete})",
        "CREATE TABLE notes (id int PRIMARY KEY, item_id int,"
        " FOREIGN KEY (item_id) REFERENCES items (id) ON DELETE CASCADE)",
    )
    c.source.insert("customers", [(n,) for n in range(CUSTOMERS)])
    c.source.insert("orders", [(n, n // 5, 0) for n in range(CUSTOMERS * 5)])
    c.source.insert("items", [(n, n // 4, 0) for n in range(CUSTOMERS * 20)])
    c.source.insert("notes", [(n, n) for n in range(CUSTOMERS * 20)])


def reads_of_a_sync(c, *tables):
    before = sum(rows_read(c.source, table) for table in tables)
    c.sync()
    return sum(rows_read(c.source, table) for table in tables) - before


def in_small_batches(c):
    c.workflow["spans"] = [{"chunk_bytes": 500}]


@pytest.mark.parametrize("target", ["split", "lake"])
@pytest.mark.parametrize("on_delete", ["CASCADE", "SET NULL"])
def test_a_delete_through_three_levels_reads_only_its_family(cluster, lake, target, on_delete):
    c = lake() if target == "lake" else cluster(1, 2)
    make_shop(c, on_delete)
    c.sync()
    c.source.run("UPDATE orders SET customer_id = 7 WHERE id = 400", "DELETE FROM customers WHERE id = 7")
    assert reads_of_a_sync(c, "orders", "items", "notes") < 100
    c.assert_equal()


def test_a_subtree_costs_its_own_rows(cluster):
    c = cluster()
    c.source.run(
        "CREATE TABLE tree (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE)"
    )
    c.source.insert("tree", [(n, n // 2 or None) for n in range(1, 2048)])
    c.sync()
    c.source.run("DELETE FROM tree WHERE id = 100")
    assert reads_of_a_sync(c, "tree") < 100
    c.assert_equal()
    assert c.target.count("tree") == 2047 - 31


@pytest.mark.parametrize("items_change", [False, True])
def test_an_order_that_an_earlier_batch_found_gone_takes_its_items(cluster, items_change):
    c = cluster()
    make_shop(c)
    c.sync()
    in_small_batches(c)
    c.source.run("UPDATE items SET v = 1 WHERE id = 0" if items_change else "DO 0")
    c.source.run("UPDATE orders SET v = 1 WHERE id = 35", "UPDATE orders SET v = 1 WHERE id > 99")
    c.source.run("UPDATE orders SET v = 2 WHERE id > 99", "DELETE FROM customers WHERE id = 7")
    c.sync()
    c.assert_equal()


@pytest.mark.parametrize("first", [{"orders"}, {"items"}, {"customers", "orders", "notes"}])
def test_a_table_that_was_caught_up_alone(cluster, first):
    c = cluster()
    make_shop(c)
    c.sync()
    c.source.run("DELETE FROM customers WHERE id = 7")
    with c.engine() as engine:
        catch_up(engine, tables=first)
    c.source.run("DELETE FROM customers WHERE id = 8")
    c.sync()
    c.assert_equal()


@pytest.mark.slow
def test_an_order_that_was_deleted_to_free_its_unique_value(cluster):
    c = cluster()
    make_shop(c)
    c.source.run("ALTER TABLE orders ADD code int UNIQUE", "UPDATE orders SET code = id")
    c.sync()
    in_small_batches(c)
    c.source.run("UPDATE orders SET v = 1 WHERE id = 43", "UPDATE items SET v = 1 WHERE id = 0")
    c.source.run("UPDATE orders SET v = 1 WHERE id > 99", "UPDATE orders SET v = 2 WHERE id > 99")
    # The codes close up, so order 40 takes that of order 39, which went with its customer.
    c.source.run("DELETE FROM customers WHERE id = 7", "UPDATE orders SET code = code - 1 WHERE id BETWEEN 40 AND 43")
    c.sync()
    c.assert_equal()


@pytest.mark.parametrize("deleted_from", ["top", "middle"])
@pytest.mark.parametrize("kind", ["datetime", "timestamp", "time"])
def test_a_time_with_more_digits_than_its_parent_has(lake, kind, deleted_from):
    c, value = lake(), "'10:00:00.5'" if kind == "time" else "'2024-01-02 10:00:00.5'"
    c.source.run(
        "CREATE TABLE top (id int PRIMARY KEY)",
        f"CREATE TABLE middle (id {kind}(1) KEY, up int, FOREIGN KEY (up) REFERENCES top (id) ON DELETE CASCADE)",
        f"CREATE TABLE child (id int KEY, up {kind}(2), FOREIGN KEY (up) REFERENCES middle (id) ON DELETE CASCADE)",
        "INSERT INTO top VALUES (1)",
        f"INSERT INTO middle VALUES ({value}, 1)",
        f"INSERT INTO child VALUES (1, {value}), (2, NULL)",
    )
    c.sync()
    c.source.run(f"DELETE FROM {deleted_from}")
    c.sync()
    c.assert_equal()
    assert c.count("child") == 1


@pytest.mark.slow
def test_a_parent_that_is_copied_after_the_delete(cluster):
    c = cluster(tables={"ignore": ["orders"]})
    make_shop(c)
    c.sync()
    c.source.run("DELETE FROM customers WHERE id = 7")
    del c.workflow["tables"]
    c.sync()
    c.assert_equal()


@pytest.mark.slow
def test_a_parent_that_a_filter_keeps_off_the_target(cluster):
    c = cluster(row_filters={"orders": "id % 2"})
    make_shop(c)
    c.sync()
    c.source.run("DELETE FROM customers WHERE id = 7")
    c.sync()
    c.assert_equal("items", "notes")


@pytest.mark.slow
@pytest.mark.parametrize("steps", [300, pytest.param(10_000, marks=pytest.mark.soak)])
def test_random_cascades_under_a_follower_with_small_batches(cluster, steps):
    c, random = cluster(1, 2), Random(20)
    make_shop(c)
    c.sync()
    in_small_batches(c)
    with c.engine() as engine, in_thread(lambda: engine.outcomes(until=Stopped()), engine.stop):
        for _ in range(steps):
            customer, order, item = (random.randrange(CUSTOMERS * each) for each in (1, 5, 20))
            changes = [
                f"DELETE FROM customers WHERE id = {customer}",
                f"INSERT INTO customers VALUES ({customer})",
                f"INSERT INTO orders VALUES ({order}, {customer}, 0)",
                f"UPDATE orders SET customer_id = {customer} WHERE id = {order}",
                f"UPDATE orders SET v = v + 1 WHERE id BETWEEN {order} AND {order + 150}",
                f"UPDATE items SET order_id = {order} WHERE id = {item}",
                f"INSERT INTO items VALUES ({item}, {order}, 0)",
            ]
            attempt(c.source, random.choice(changes))
        c.source.run("INSERT INTO customers VALUES (-1)")
        wait_for(lambda: any(t.run("SELECT 1 FROM customers WHERE id = -1") for t in c.targets.values()))
    c.sync()
    c.assert_equal()


@pytest.mark.parametrize(
    ("kind", "parent", "child"),
    [
        ("char(36)", "a1b2", "A1B2"),
        ("char(36) CHARACTER SET ascii", "a1b2", "A1b2"),
        ("varchar(36) COLLATE utf8mb4_general_ci", "résumé", "RESUME  "),
        ("varchar(36) COLLATE utf8mb4_bin", "a1b2", "a1b2  "),
        ("varchar(36) CHARACTER SET utf16 COLLATE utf16_bin", "a1b2", "a1b2  "),
        ("varchar(36) CHARACTER SET latin1", "resume", "résumé"),
    ],
)
def test_a_cascade_on_a_text_key_into_a_lake_reads_the_rows_that_its_collation_matches(lake, kind, parent, child):
    c = make_texts(lake(), kind, parent, child)
    assert reads_of_a_sync(c, "child") < 20
    c.assert_equal()
    assert c.count("child") == 500


@pytest.mark.parametrize(
    ("kind", "parent", "child"),
    [("varchar(36) COLLATE utf8mb4_german2_ci", "müller", "Mueller"), ("varchar(36) CHARACTER SET latin1", "é", "E")],
)
def test_a_text_key_that_only_the_source_can_compare(lake, kind, parent, child):
    c = make_texts(lake(), kind, parent, child)
    c.sync()
    c.assert_equal()
    assert c.count("child") == 500


def make_texts(c, kind, parent, child):
    """Ends by deleting the one parent of two children, which spell it in two ways."""
    c.source.run(
        f"CREATE TABLE parent (id {kind} PRIMARY KEY)",
        f"CREATE TABLE child (n int PRIMARY KEY, id {kind}, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE)",
    )
    others = [f"other {n}" for n in range(500)]
    c.source.insert("parent", [(text,) for text in [parent, *others]])
    c.source.insert("child", [*enumerate([parent, child, *others])])
    c.sync()
    c.source.run(f"DELETE FROM parent WHERE id = '{parent}'")
    return c
