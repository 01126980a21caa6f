"""A target with lower_case_table_names=1, and source tables whose names have capitals."""

import pytest

from support import orders
from support.cutovers import command, verified
from support.fresh_servers import FreshServer
from support.replica import admin

ORDERS = "CREATE TABLE Orders (id INT AUTO_INCREMENT PRIMARY KEY, v INT)"
ITEMS = "CREATE TABLE Items (id INT PRIMARY KEY, o INT, FOREIGN KEY (o) REFERENCES Orders (id) ON DELETE CASCADE)"


@pytest.fixture(scope="module")
def folding(tmp_path_factory):
    with FreshServer(tmp_path_factory.mktemp("folding"), ["--lower-case-table-names=1"]) as server:
        yield server


def errors(cli, c):
    return {f["table"]: f["cause"] for f in cli(c, "check", "--json").json["findings"] if f["level"] == "error"}


def test_a_target_that_tells_case_apart_copies_a_dropped_table_again_beside_its_namesake(cluster):
    c = cluster()
    c.source.run(ORDERS, ORDERS.replace("Orders", "orders"), "INSERT INTO Orders VALUES (1, 1)")
    c.sync()
    c.target.run("DROP TABLE Orders")
    c.sync()
    c.assert_equal()


@pytest.mark.soak
@pytest.mark.parametrize("rows", [[], [(1, 1)]])
def test_of_two_tables_that_fold_to_one_name_one_is_refused(cluster, cli, folding, rows):
    c = cluster(target_server=folding)
    c.source.run(ORDERS, ORDERS.replace("Orders", "orders"), "INSERT INTO orders VALUES (2, 2)")
    c.source.insert("Orders", rows)
    assert "lower_case_table_names" in errors(cli, c)["orders"]
    blocked = c.try_sync()
    assert blocked.keys() == errors(cli, c).keys() == {"orders"} and "drop" not in blocked["orders"]
    c.assert_equal("Orders")


@pytest.mark.soak
def test_a_table_renamed_in_case_alone_is_copied_once_its_old_copy_is_renamed(cluster, cli, folding):
    c = cluster(target_server=folding)
    c.source.run(ORDERS, "INSERT INTO Orders VALUES (1, 1)")
    c.sync()
    c.source.run("RENAME TABLE Orders TO ORDERS", "DELETE FROM ORDERS", "INSERT INTO ORDERS VALUES (2, 2)")
    assert "ORDERS" in errors(cli, c) and "rename that copy" in c.try_sync()["ORDERS"]
    c.target.run("RENAME TABLE orders TO earlier")
    assert errors(cli, c)["ORDERS"].startswith("it is blocked")
    c.sync()
    assert errors(cli, c) == {}
    c.assert_equal()


@pytest.mark.soak
def test_tables_that_the_user_made_are_found(cluster, cli, folding):
    c = cluster(target_server=folding)
    admin(folding, f"CREATE DATABASE {c.target.name}")
    c.source.run(*(ORDERS.replace("Orders", name) for name in ("Full_", "Narrow", "Wide")))
    c.target.run(ORDERS.replace("Orders", "full_"), "INSERT INTO full_ VALUES (1, 1)")
    c.target.run(
        "CREATE TABLE narrow (id TINYINT PRIMARY KEY, v INT)", "CREATE TABLE wide (id BIGINT PRIMARY KEY, v INT)"
    )
    assert errors(cli, c).keys() == c.try_sync().keys() == {"Full_", "Narrow"}
    with c.move() as move:
        assert move.catalog().entries["Wide"].facts.target_types == {"id": "bigint"}


@pytest.mark.soak
def test_a_change_of_a_parent_keeps_its_foreign_keys(cluster, cli, folding):
    c = cluster(target_server=folding)
    c.source.run(ORDERS, ITEMS, "INSERT INTO Orders VALUES (1, 1)", "INSERT INTO Items VALUES (1, 1)")
    c.sync()
    c.source.run("ALTER TABLE Orders MODIFY v BIGINT", "ALTER TABLE Items ADD w INT")
    verified(c).assert_equal()
    assert c.target.definition("Items").count("FOREIGN KEY") == 1 and errors(cli, c) == {}


def with_capitals(cluster, folding, constraint="CONSTRAINT Of_Order"):
    rule = orders.BY_CUSTOMER
    c = cluster(1, 2, source_rule=rule, target_rule=rule, target_server=folding)
    items = orders.ITEMS.replace("order_items", "Items").replace("CONSTRAINT of_order", constraint)
    c.source.run(*(sql.replace("orders", "Orders") for sql in (orders.ORDERS, items)))
    c.source.insert("Orders", [(n, n) for n in range(1, 13)])
    c.source.insert("Items", [(n, n, n) for n in range(1, 13)])
    c.sync()
    assert [len(keys) for keys in orders.keys_on_targets(c)] == [1, 1]
    return c


@pytest.mark.slow
@pytest.mark.parametrize("constraint", ["CONSTRAINT Of_Order", pytest.param("", marks=pytest.mark.soak)])
def test_a_switch_drops_the_foreign_key_that_it_says_it_drops(cluster, folding, constraint):
    c = with_capitals(cluster, folding, constraint)
    c.source.run(f"INSERT INTO Items VALUES (500, {orders.elsewhere(c, 1)}, 1)")
    [warning] = [text for text in command(verified(c), "switch").warnings if "foreign key" in text]
    assert "is dropped, since the row with id=500" in warning
    assert orders.keys_on_targets(c) == [[], []]


@pytest.mark.soak
def test_a_foreign_key_that_is_kept_is_found_and_searched(cluster, folding):
    c = with_capitals(cluster, folding)
    assert [text for text in command(verified(c), "switch").warnings if "foreign key" in text] == []
    orders.target_of(c, 3).run("SET foreign_key_checks = 0", "DELETE FROM Orders WHERE id = 3")
    [warning] = command(c, "switch").warnings
    assert "Items has 1 row with no parent, against its foreign key Of_Order (order_id) to Orders" in warning
