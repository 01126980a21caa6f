"""Nothing that a rebalance does reaches a resident row, or the tables and objects of a database that is in use."""

from contextlib import closing

import pytest

from shardferry.errors import ShardferryError
from shardferry.planning.table_selection import resnapshot_tables
from shardferry.verify import verify
from support.cutovers import command, verified
from support.rebalances import TABLES, refused


def rows(database):
    return {table: sorted(database.run(f"SELECT * FROM {table}")) for table in TABLES}


def findings(cli, made, level):
    return [
        f"{each['table']}: {each['cause']}"
        for each in cli(made, "check", "--json").json["findings"]
        if each["level"] == level
    ]


def test_a_clean_move_is_only_warned_of_the_child_without_a_foreign_key(shop, cli):
    [finding] = cli(shop(), "check", "--json").json["findings"]
    assert (finding["level"], finding["table"]) == ("warning", "notes")
    assert "no foreign key leads to items" in finding["cause"]


@pytest.mark.slow
def test_changes_to_keys_that_both_sides_use_for_other_tenants_reach_no_resident_row(shop):
    made = shop()
    a, b = made.databases.values()
    for database, user in ((a, 8), (b, 31)):
        database.run(f"INSERT INTO orders VALUES (1, {user}, 0, NULL)", "INSERT INTO items VALUES (2, 1, 0)")
        # One has a parent, and the other is an orphan.
        database.run("INSERT INTO notes VALUES (3, 2, 0), (4, 99, 0)")
    verified(made)
    before = rows(b)
    a.run("DELETE FROM notes WHERE id IN (3, 4)", "DELETE FROM orders WHERE id = 1")
    made.sync()
    assert rows(b) == before
    assert [outcome.deletes for outcome in made.outcomes] == [0] * 4

    a.run("INSERT INTO orders VALUES (1, 8, 0, NULL)", "INSERT INTO items VALUES (2, 1, 0)")
    a.run("INSERT INTO notes VALUES (3, 2, 0), (4, 99, 0)")
    command(made, "switch")
    before = rows(a)
    b.run("DELETE FROM notes WHERE id IN (3, 4)", "DELETE FROM orders WHERE id = 1")
    made.sync()
    assert rows(a) == before


@pytest.mark.parametrize(
    ("resident", "named"),
    [
        (
            "(700, 31, 0, NULL)",
            "id=700, user_id=7 collides in the primary key with the resident row with id=700, user_id=31",
        ),
        (
            "(5, 31, 0, 'C1210')",
            "id=1210, code='c1210', user_id=12 collides in unique index code with the resident row with id=5,",
        ),
    ],
)
def test_a_collision_names_both_rows_and_passes_once_one_has_changed(shop, cli, resident, named):
    made = shop()
    b = made.databases["b"]
    b.run(f"INSERT INTO orders VALUES {resident}")
    [error] = findings(cli, made, "error")
    assert named in error
    assert named in made.try_sync()["orders"]
    assert b.run("SELECT COUNT(*) FROM orders WHERE user_id = 31") == [(4,)]
    assert b.run("SELECT i.id FROM items i JOIN orders o ON o.id = order_id WHERE o.id = 700 AND user_id = 31") == []
    b.run("DELETE FROM orders WHERE user_id = 31 AND id < 1000")
    made.sync()
    made.assert_rows(on_old=True, on_new=True)


@pytest.mark.slow
def test_children_that_came_before_their_parents_are_followed_and_cancelled(shop):
    made = shop(spans=[{"table": "orders", "paused": True}])
    a, b = made.databases.values()
    b.run("INSERT INTO notes VALUES (4, 99, 0)")
    before = rows(b)
    made.sync()
    assert b.run("SELECT n FROM notes WHERE id = 702") == [(0,)]
    a.run("UPDATE notes SET n = 5 WHERE id = 702", "DELETE FROM notes WHERE id = 712")
    made.sync()
    assert b.run("SELECT id, n FROM notes WHERE id IN (702, 712)") == [(702, 5)]
    command(made, "cancel")
    assert rows(b) == before


def test_children_that_outlast_their_parents_are_still_ours(shop):
    made = shop()
    a, b = made.databases.values()
    made.sync()
    made.workflow["spans"] = [{"table": table, "paused": True} for table in ("items", "notes")]
    a.run("UPDATE orders SET user_id = 8 WHERE id = 700")
    made.sync()
    del made.workflow["spans"]
    made.sync()
    assert [b.run(f"SELECT 1 FROM {table} WHERE id BETWEEN 700 AND 702") for table in TABLES[1:]] == [[]] * 3


@pytest.mark.slow
def test_a_resident_orphan_is_not_adopted(shop):
    made = shop(spans=[{"table": "items", "paused": True}])
    made.databases["b"].run("INSERT INTO notes VALUES (4, 701, 0)")
    made.sync()
    del made.workflow["spans"]
    assert "the resident orphan in notes with id=4, item_id=701" in made.try_sync()["items"]
    command(made, "cancel")
    assert made.databases["b"].run("SELECT id FROM notes WHERE id < 1000") == [(4,)]


@pytest.mark.slow
def test_rows_that_are_already_there_are_refused_and_stay_writable(shop, cli):
    made = shop()
    b = made.databases["b"]
    b.run("INSERT INTO users VALUES (7, 99)")
    [error] = findings(cli, made, "error")
    assert "already has rows for the moving keys, such as the one with user_id=7" in error
    assert "already has rows" in made.try_sync()["users"]
    assert not refused(b, "UPDATE users SET n = 1 WHERE user_id = 7")
    command(made, "cancel")
    assert b.run("SELECT * FROM users WHERE user_id < 31") == [(7, 99)]


@pytest.mark.slow
def test_a_truncate_a_new_copy_and_a_repair_touch_only_the_moving_rows(shop):
    made = shop()
    a, b = made.databases.values()
    made.sync()
    b.run(
        "SET @shardferry_stream = 'move'", "UPDATE orders SET n = 9 WHERE id = 700", "DELETE FROM notes WHERE id = 712"
    )
    b.run("INSERT INTO orders VALUES (5, 7, 0, NULL)", "SET @shardferry_stream = NULL")
    with made.engine() as engine:
        assert {v.table: v.repaired for v in verify(engine, repair=True) if v.differences} == {"orders": 2, "notes": 1}
        resnapshot_tables(engine.move, ["*"])
    made.sync()
    made.assert_rows(on_old=True, on_new=True)
    a.run("SET foreign_key_checks = 0", *(f"TRUNCATE {table}" for table in TABLES))
    made.sync()
    assert rows(b) == {table: made.expected(table, made.others.__contains__) for table in TABLES}


def test_a_schema_that_differs_holds_the_table_until_it_is_alike(shop):
    made = shop()
    a, b = made.databases.values()
    made.sync()
    definition = b.definition("users")
    a.run("ALTER TABLE users ADD note INT", "UPDATE users SET note = user_id")
    assert "column note is int on the source and missing on the target" in made.try_sync()["users"]
    assert b.definition("users") == definition
    b.run("ALTER TABLE users ADD note INT")
    made.sync()
    assert b.run("SELECT note FROM users WHERE note IS NOT NULL ORDER BY 1") == [(7,), (12,)]
    b.run("ALTER TABLE users DROP note")
    a.run("UPDATE users SET n = 1")
    assert "missing on the target" in made.try_sync()["users"]


@pytest.mark.parametrize(
    ("shard", "statements", "cause"),
    [
        ("b", ["CREATE TRIGGER t BEFORE INSERT ON users FOR EACH ROW SET NEW.n = 1"], "users: trigger t in"),
        ("a", ["CREATE TRIGGER t AFTER DELETE ON users FOR EACH ROW DELETE FROM countries"], "users: trigger t in"),
        ("b", ["DROP TABLE notes"], "has no such table, and none is created"),
        ("b", ["DELETE FROM countries WHERE code = 'FR'"], "the row with code='FR' is missing or has other values"),
        ("ab", ["ALTER TABLE notes DROP PRIMARY KEY"], "notes: it has no usable key"),
        (
            "ab",
            ["ALTER TABLE users ADD c CHAR(2), ADD FOREIGN KEY (c) REFERENCES countries (code) ON DELETE CASCADE"],
            "users: the rows of countries stay, and can change its moving rows",
        ),
        (
            "a",
            [
                "ALTER TABLE orders ADD gift BIGINT, ADD FOREIGN KEY (gift) REFERENCES users (user_id)"
                " ON DELETE SET NULL",
                "UPDATE orders SET gift = 8 WHERE id = 700",
            ],
            "the row with id=700, gift=8 moves, and its parent",
        ),
    ],
)
def test_what_check_reports_keeps_the_move_from_being_switched(shop, cli, shard, statements, cause):
    made = shop()
    for name in shard:
        made.databases[name].run(*statements)
    if "gift" in cause:
        made.databases["b"].run(statements[0])
    errors = findings(cli, made, "warning" if "code='FR'" in cause else "error")
    assert any(cause in error for error in errors), errors
    made.try_sync()
    with made.engine() as engine:
        verify(engine)
    with pytest.raises(ShardferryError, match="cannot switch"):
        command(made, "switch")
    assert made.takers(7)[0] == "a"


def test_check_warns_of_shared_ids_missing_indexes_absent_tenants_and_other_objects(shop, cli):
    made = shop(tenants=[7, 77])
    for database in made.databases.values():
        database.run("CREATE TABLE logs (id INT AUTO_INCREMENT PRIMARY KEY, user_id BIGINT NOT NULL)")
    made.databases["a"].run("CREATE VIEW v AS SELECT user_id FROM users")
    made.databases["b"].run("CREATE VIEW v AS SELECT n FROM users")
    warnings = "\n".join(findings(cli, made, "warning"))
    for expected in (
        "the same AUTO_INCREMENT ids for logs",
        "logs: no index begins with (user_id)",
        "no row of tenant 77",
    ):
        assert expected in warnings
    assert "the target has another definition" in warnings


@pytest.mark.slow
def test_views_and_events_of_a_shared_database_are_left_alone(shop):
    made = shop("one more")
    for number, database in enumerate(made.sources.values()):
        database.run(f"CREATE VIEW v AS SELECT user_id + {number} AS own FROM users")
        database.run("CREATE EVENT e ON SCHEDULE EVERY 1 YEAR STARTS '2037-01-01' DO DELETE FROM notes WHERE n < 0")

    def objects(database):
        events = f"SELECT EVENT_NAME, STATUS FROM information_schema.EVENTS WHERE EVENT_SCHEMA = '{database.name}'"
        return database.run("SHOW CREATE VIEW v"), database.run(events)

    before = [*map(objects, made.sources.values())]
    verified(made)
    for name in ("switch", "reverse", "switch", "complete"):
        command(made, name)
        assert [*map(objects, made.sources.values())] == before, name
    assert [row[1] for row in made.databases["db2"].run("SHOW EVENTS") if "ENABLED" in row] == ["e"]


@pytest.mark.slow
def test_complete_sets_off_no_cascade_and_no_trigger(shop):
    made = shop(tables={"ignore": ["audit"]})
    a = made.databases["a"]
    a.run(
        "CREATE TABLE audit (id INT PRIMARY KEY, user_id BIGINT,"
        " FOREIGN KEY (user_id) REFERENCES users (user_id) ON DELETE CASCADE)"
    )
    a.run("INSERT INTO audit VALUES (1, 7)")
    command(verified(made), "switch")
    a.run("CREATE TRIGGER t AFTER DELETE ON notes FOR EACH ROW DELETE FROM audit")
    with pytest.raises(ShardferryError, match=r"trigger t .* would fire"):
        command(made, "complete")
    a.run("DROP TRIGGER t")
    command(made, "complete", drop=True)
    assert a.run("SELECT * FROM audit") == [(1, 7)]
    made.assert_rows(on_old=False, on_new=True)


@pytest.mark.slow
def test_complete_does_not_drop_rows_that_the_target_has_lost(shop):
    made = verified(shop())
    command(made, "switch")
    made.databases["b"].run("TRUNCATE notes")
    with pytest.raises(ShardferryError, match="notes"):
        command(made, "complete", drop=True)
    assert made.databases["a"].count("notes") == 60


@pytest.mark.parametrize("kind", ["mysql", pytest.param("mariadb", marks=pytest.mark.soak)])
def test_a_stream_waits_for_no_resident_rows_lock(shop, request, kind):
    """In tables this small, the server would rather scan an index than look up each key."""
    made = shop(tenants=list(range(1, 20)), others={31: "b"}, server=request.getfixturevalue(kind))
    a, b = made.databases.values()
    made.sync()
    with closing(b.connect()) as resident:
        resident.begin()
        for table, key in (("orders", 3100), ("items", 3101), ("notes", 3102)):
            resident.cursor().execute(f"SELECT 1 FROM {table} WHERE id = {key} FOR UPDATE")
        a.run(*(f"UPDATE {table} SET n = 1" for table in TABLES))
        made.sync()
        assert b.run("SELECT SUM(n) FROM notes") == [(19 * 3,)]
