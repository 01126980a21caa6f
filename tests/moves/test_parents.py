"""Tables that are placed with their parent rows."""

import pytest

from shardferry.errors import ConfigError
from shardferry.local.mysqld import find_mysqld
from support.buckets import ONE, counted, listed, sharded
from support.cutovers import command, verified
from support.engine import catch_up, sync
from support.families import family_cluster
from support.mariadb import find_mariadbd
from support.parents import BY_ITEM, BY_ORDER, ITEMS, MOD_2, MOD_3, NOTES, ORDERS, ids, pause, shop
from support.routing import assert_routed
from support.servers import MySQLServer


def test_a_family_arrives_and_leaves_in_one_commit_and_keeps_its_foreign_keys(cluster):
    c = family_cluster(cluster, ONE, MOD_2, accounts=6)
    c.sync()
    for database in c.targets.values():
        assert "REFERENCES `accounts`" in database.definition("orders")
        assert "REFERENCES `orders` (`id`) ON DELETE CASCADE" in database.definition("items")
    account = min(c.app.rows[0])
    c.app.move(0, account, c.app.owner_of(0, account) + 1)
    [(file, offset, *_)] = c.target.run("SHOW BINARY LOG STATUS")
    with c.engine() as engine:
        catch_up(engine)
    c.app.assert_placed()
    written, tables = [], set()
    for _, _, kind, _, _, info in c.target.run(f"SHOW BINLOG EVENTS IN '{file}' FROM {offset}"):
        if kind == "Table_map" and "_shardferry_" not in info:
            tables.add(info.partition("(")[2].rstrip(")"))
        elif kind == "Xid" and tables:
            written, tables = [*written, tables], set()
    expected = [{f"{database.name}.{name}" for name in c.app.tables} for database in c.targets.values()]
    assert sorted(written, key=min) == expected


@pytest.mark.parametrize("paused", ["items", "orders"])
def test_a_paused_table_follows_the_move_later(cluster, paused):
    c = shop(cluster, ORDERS, ITEMS, NOTES, rules={"notes": BY_ITEM})
    c.source.run("INSERT INTO notes VALUES (111, 11)")
    c.sync()
    pause(c, paused)
    c.source.run("UPDATE orders SET owner = 1 WHERE id = 1")
    c.sync()
    assert ids(c.targets, "notes") == [[], [111]]
    assert ids(c.targets) == ([[11, 12], [21]] if paused == "items" else [[], [11, 12, 21]])
    pause(c, paused, paused=False)
    c.sync()
    assert (ids(c.targets, "orders"), ids(c.targets)) == ([[], [1, 2]], [[], [11, 12, 21]])


def test_a_table_that_is_being_copied_follows_the_move_later(cluster):
    c = shop(cluster, spans=[{"chunk_bytes": 100}])
    c.source.insert("items", [(id, 1, 0) for id in range(100, 500)])
    moved = []

    def move_once(status):
        if status.table == "items" and 20 < status.rows < 200 and not moved:
            moved.append(c.source.run("UPDATE orders SET owner = 1 WHERE id = 1"))

    with c.engine(move_once) as engine:
        sync(engine)
    assert moved
    assert ids(c.targets) == [[], [11, 12, 21, *range(100, 500)]]


def test_an_update_that_moves_no_parent_writes_no_child(cluster):
    c = shop(cluster)
    c.sync()
    c.source.run("UPDATE orders SET note = 5")
    c.sync()
    assert {outcome.table for outcome in c.outcomes if outcome.rows} == {"orders"}


@pytest.mark.parametrize(
    ("change", "table", "cause"),
    [
        ("INSERT INTO items VALUES (31, 3, 0)", "items", "the row with id=31, order_id=3 has no parent in orders"),
        ("INSERT INTO items VALUES (31, NULL, 0)", "items", "the row with id=31, order_id=NULL has no parent"),
        ("DELETE FROM orders WHERE id = 2", "notes", "id=211, item_id=21 belongs to a row of items that has no parent"),
        ("UPDATE orders SET owner = NULL WHERE id = 2", "items", "belongs to a row of orders with owner=NULL"),
    ],
)
def test_a_row_with_no_place_blocks_its_table_with_its_key(cluster, change, table, cause):
    c = shop(cluster, ORDERS, ITEMS, NOTES, rules={"notes": BY_ITEM})
    c.source.run("INSERT INTO notes VALUES (211, 21)")
    c.sync()
    c.source.run(change)
    reason = c.try_sync()[table]
    assert cause in reason and "null_shard" in reason
    c.source.run("REPLACE INTO orders VALUES (2, 0, 0), (3, 1, 0)", "REPLACE INTO items VALUES (31, 3, 0)")
    c.sync()
    assert (ids(c.targets), ids(c.targets, "notes")) == ([[11, 12, 21], [31]], [[211], []])


@pytest.mark.slow
def test_each_row_with_no_place_goes_to_the_null_shard_of_the_rule_that_fails_it(cluster):
    rules = {
        "orders": lambda layout: layout.rule("owner", null_shard="db1"),
        "items": {**BY_ORDER, "null_shard": "db2"},
        "notes": {**BY_ITEM, "null_shard": "db3"},
    }
    c = shop(cluster, ORDERS, ITEMS, NOTES, old=counted("mod", 4), new=counted("mod", 4), rules=rules)
    c.source.run("INSERT INTO notes VALUES (111, 11), (121, 12)")
    c.sync()
    c.source.run("DELETE FROM items WHERE id = 12", "DELETE FROM orders WHERE id = 1")
    c.source_of(1).run("UPDATE orders SET owner = NULL")
    verified(c)
    assert (ids(c.targets), ids(c.targets, "notes")) == ([[], [21], [11], []], [[], [], [111], [121]])
    command(c, "switch")
    c.targets["db2"].run("UPDATE items SET n = 1")
    c.targets["db3"].run("INSERT INTO items VALUES (41, NULL, 0)")
    c.sync()
    assert ids(c.sources) == [[], [21], [11, 41], []]


@pytest.mark.parametrize(
    ("action", "change", "items"),
    [
        ("ON UPDATE CASCADE", "UPDATE owners SET id = 3 WHERE id = 0", [[], [11, 12, 21], []]),
        ("ON DELETE SET NULL", "DELETE FROM owners WHERE id = 0", [[], [11, 12, 21], []]),
        ("ON DELETE CASCADE", "DELETE FROM owners WHERE id = 0", [[], [21], [11, 12]]),
    ],
)
def test_children_follow_what_a_cascade_does_to_their_parent(cluster, action, change, items):
    rules = {
        "owners": "reference",
        "orders": lambda layout: layout.rule("owner", null_shard="db1"),
        "items": {**BY_ORDER, "null_shard": "db2"},
    }
    owners = "CREATE TABLE owners (id INT PRIMARY KEY)", "INSERT INTO owners VALUES (0), (1)"
    orders = f"{ORDERS[:-1]}, FOREIGN KEY (owner) REFERENCES owners (id) {action})"
    c = shop(cluster, *owners, orders, ITEMS, new=listed(0, "1..9", "*"), rules=rules)
    c.sync()
    c.source.run(change)
    c.sync()
    assert ids(c.targets) == items


@pytest.mark.parametrize(
    ("ddl", "items", "is_copied_again"),
    [
        ("ALTER TABLE orders ADD extra INT FIRST", [[], [11, 12, 21]], False),
        ("ALTER TABLE orders MODIFY owner BIGINT", [[], [11, 12, 21]], False),
        ("ALTER TABLE items ADD extra INT FIRST", [[], [11, 12, 21]], False),
        ("ALTER TABLE orders DROP PARTITION second", [[21], [11, 12]], True),
        ("TRUNCATE orders", [[11, 12, 21], []], True),
    ],
)
def test_children_follow_their_parent_through_ddl(cluster, ddl, items, is_copied_again):
    partitions = "PARTITION BY RANGE (id) (PARTITION first VALUES LESS THAN (2), PARTITION second VALUES LESS THAN (9))"
    c = shop(cluster, f"{ORDERS} {partitions}", ITEMS, rules={"items": {**BY_ORDER, "null_shard": "db0"}})
    c.sync()
    before = c.copies("items")
    c.source.run("UPDATE orders SET owner = 2 WHERE id = 1", ddl, "UPDATE orders SET owner = 3 WHERE id = 1")
    c.sync()
    assert ids(c.targets) == items
    assert (c.copies("items") != before) == is_copied_again


def test_a_minimal_row_image_moves_the_children_too(cluster):
    c = shop(cluster, rules={"items": {**BY_ORDER, "null_shard": "db0"}})
    c.sync()
    before = c.copies("items")
    c.source.run("SET binlog_row_image = MINIMAL", "UPDATE orders SET owner = 1 WHERE id = 1")
    c.source.run("DELETE FROM orders WHERE id = 2")
    c.sync()
    assert (ids(c.targets), c.copies("items")) == ([[21], [11, 12]], before)


def test_a_parent_is_found_as_the_server_compares_its_key(cluster):
    c = sharded(cluster, ONE, MOD_2, "owner", {"lines": {"parent": "docs"}})
    c.source.run(
        "CREATE TABLE docs (id INT PRIMARY KEY, kind CHAR(3), code VARCHAR(9), base INT, owner INT AS (base + 1),"
        " UNIQUE (kind, code)) CHARSET latin1",
        "CREATE TABLE `lines` (id INT, k CHAR(3), c VARCHAR(9), FOREIGN KEY (k, c) REFERENCES docs (kind, code))"
        " CHARSET latin1",
        "INSERT INTO docs (id, kind, code, base) VALUES (1, 'a', 'café', 1), (2, 'b', 'café', 2)",
        "INSERT INTO `lines` VALUES (1, 'A', 'CAFÉ'), (2, 'b', 'café ')",
    )
    c.sync()
    assert ids(c.targets, "`lines`") == [[1], [2]]
    c.source.run("UPDATE docs SET base = base + 1")
    verified(c)
    assert ids(c.targets, "`lines`") == [[2], [1]]
    with pytest.raises(ConfigError, match="lines has no key and follows its parent"):
        command(c, "switch")


@pytest.mark.slow
def test_a_switch_that_could_not_find_the_parents_again_needs_no_reverse(cluster):
    c = verified(shop(cluster, old=MOD_2, new=MOD_3, row_filters={"orders": "note = 0"}))
    with pytest.raises(ConfigError, match="orders does not move whole, so the target could not tell where rows of"):
        command(c, "switch", leave_behind=True)
    del c.workflow["row_filters"]
    c.config["keyspaces"]["new"]["sharding"]["items"] = MOD_3.rule("id")
    with pytest.raises(ConfigError, match="keyspace old places items with its parent, which may lie on another"):
        command(verified(c), "switch")


@pytest.mark.parametrize(
    ("columns", "change"),
    [
        (
            "base INT, owner INT AS (base + 0), FOREIGN KEY (base) REFERENCES owners (id) ON UPDATE CASCADE",
            "UPDATE owners SET id = 3 WHERE id = 0",
        ),
        ("base DECIMAL(5, 1), owner INT AS (FLOOR(base)) STORED", "ALTER TABLE orders MODIFY base INT"),
    ],
    ids=["a cascade", "an ALTER"],
)
def test_children_follow_a_change_to_what_the_sharding_column_is_generated_from(cluster, columns, change):
    c = sharded(cluster, ONE, MOD_2, "owner", {"items": BY_ORDER, "owners": "reference"})
    c.source.run("CREATE TABLE owners (id INT PRIMARY KEY)", "INSERT INTO owners VALUES (0), (1)", ITEMS)
    c.source.run(f"CREATE TABLE orders (id INT PRIMARY KEY, {columns})", "INSERT INTO items VALUES (11, 1, 0)")
    c.source.run(f"INSERT INTO orders (id, base) VALUES (1, {0.6 if 'DECIMAL' in columns else 0})")
    c.sync()
    assert ids(c.targets) == [[11], []]
    c.source.run(change)
    c.sync()
    assert ids(c.targets) == [[], [11]]


@pytest.mark.soak
@pytest.mark.parametrize("image", ["FULL", "MINIMAL", "NOBLOB"])
@pytest.mark.parametrize("find_server", [find_mysqld, find_mariadbd])
def test_children_follow_a_sharding_column_that_is_taken_from_json(cluster, tmp_path, find_server, image):
    with MySQLServer(find_server(), tmp_path / "server") as server:
        c = sharded(cluster, ONE, MOD_2, "owner", {"items": BY_ORDER}, server=server)
        c.source.run(
            "CREATE TABLE orders (id INT PRIMARY KEY, doc JSON, owner INT AS (JSON_EXTRACT(doc, '$.o')))", ITEMS
        )
        c.source.run("""INSERT INTO orders (id, doc) VALUES (1, '{"o": 0}')""", "INSERT INTO items VALUES (11, 1, 0)")
        c.sync()
        if find_server is find_mysqld:
            c.source.run("SET binlog_row_value_options = PARTIAL_JSON")
        c.source.run(f"SET binlog_row_image = {image}", "UPDATE orders SET doc = JSON_SET(doc, '$.o', 1)")
        c.sync()
        assert ids(c.targets) == [[], [11]]
        c.close()


@pytest.mark.soak
@pytest.mark.parametrize(
    "ddl", ["items DROP FOREIGN KEY items_ibfk_1", "notes ADD FOREIGN KEY (item_id) REFERENCES items (id)"]
)
def test_reverse_replication_goes_on_after_a_foreign_key_in_the_family_has_come_or_gone(cluster, ddl):
    c = verified(family_cluster(cluster, MOD_2, counted("mod", 4), accounts=6))
    command(c, "switch")
    for database in c.targets.values():
        database.run(f"ALTER TABLE {ddl}")
    c.app.move(0, min(c.app.rows[0]), c.app.owner_of(0, min(c.app.rows[0])) + 4)
    command(c, "reverse")
    c.app.assert_placed()


def test_a_foreign_key_is_added_once_its_parent_has_a_rule(cluster):
    c = sharded(cluster, ONE, MOD_2, "owner")
    c.source.run(
        "CREATE TABLE owners (id INT PRIMARY KEY)", f"{ORDERS[:-1]}, FOREIGN KEY (owner) REFERENCES owners (id))"
    )
    assert "with `column: id`" in c.try_sync()["owners"]
    before = c.copies("orders")
    c.config["keyspaces"]["new"]["sharding"]["owners"] = MOD_2.rule("id")
    c.sync()
    assert ["REFERENCES `owners`" in database.definition("orders") for database in c.targets.values()] == [True, True]
    assert c.copies("orders") == before


def test_check_warns_of_a_kept_key_that_would_leave_an_orphan_on_its_shard(cluster, cli):
    items = f"{ITEMS[:-1]}, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE SET NULL)"
    c = shop(cluster, ORDERS, items, rules={"items": {"parent": "orders", "null_shard": "db0"}})
    causes = [each["cause"] for each in cli(c, "check", "--json").json["findings"] if each["table"] == "items"]
    assert any("can set order_id to NULL, and after the switch the row then stays" in cause for cause in causes)


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ({"parent": "orders", "join": {"id": "order_id"}}, "own column comes first: `join: {order_id: id}`"),
        ({"parent": "notes"}, "its parent notes is a reference table"),
    ],
)
def test_a_slip_in_a_parent_rule_is_named(cluster, rule, said):
    assert said in shop(cluster, ORDERS, ITEMS, NOTES, rules={"items": rule, "notes": "reference"}).try_sync()["items"]


@pytest.mark.slow
def test_both_routers_find_tenants_in_any_spelling_and_children_without_a_parent(cluster, cli):
    rules = {"items": {**BY_ORDER, "null_shard": "db2"}}
    c = sharded(cluster, ONE, listed(["acme", "Café"], "straße", "*"), "owner", rules)
    c.source.run(
        ORDERS.replace("owner INT", "owner VARCHAR(9) NOT NULL"), ITEMS, "INSERT INTO items VALUES (1, NULL, 0)"
    )
    c.source.insert("orders", [(1, "ACME", 0), (2, "cafe", 0), (3, "STRASSE", 0), (4, "acme ", 0), (5, "other", 0)])
    command(verified(c), "switch")
    assert ids(c.targets, "orders") == [[1, 2], [3], [4, 5]]
    assert_routed(
        c, cli, c.targets.values(), {"orders": "SELECT owner FROM orders", "items": "SELECT order_id FROM items"}
    )


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_foreign_key_that_the_source_gains_waits_for_its_table(cluster, is_paused):
    c = cluster(1, 1, on_ddl="follow" if is_paused else "stop")
    c.source.run(ORDERS, ITEMS)
    c.sync()
    pause(c, "items", paused=is_paused)
    c.source.run("ALTER TABLE items ADD FOREIGN KEY (n) REFERENCES orders (id)")
    assert bool(c.try_sync()) != is_paused
    assert "REFERENCES" not in c.target.definition("items")
