import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardferry.errors import ConfigError
from shardferry.planning.discovery import discover
from shardferry.planning.filters import override_filters, parse_entries, reset_filters
from support.cluster import wait_for
from support.counters import reset_statements, rows_read, statements
from support.engine import snapshot
from support.writers import Writer, fill_orders

SMALL_CHUNKS = [{"chunk_bytes": 1000}]


@pytest.mark.slow
def test_row_filters_equal_select_where_after_random_writes(cluster):
    either, small = "status = 'new' OR status IS NULL", "total < 40"
    c = cluster(2, 4, row_filters={"orders": either, "old.ord%": {"sql": small}}, spans=SMALL_CHUNKS)
    writer = Writer(c, fill_orders(c, 1500))
    with writer.running():
        c.sync()
    for _ in range(2):
        writer.write(300)
        c.sync()
        c.assert_equal(where=f"({either}) AND {small}")


def test_odd_text_in_filters_reaches_the_source_as_written(cluster):
    conditions = {
        "percent": "v LIKE '10%' OR id % 7 = 0",
        "format": "v IN ('%s', '%(x)s', '{v}')",
        "colon": "v = ':x'",
        "quotes": "v IN ('it''s', \"say \"\"hi\"\"\", 'back\\\\slash', 'a;b', ')', '-- no')",
        "comment": "id < 3 -- the first; (few",
        "hash": "id /* ) */ > 9 # the rest",
        "lines": "id > 2\nAND `v` <> 'é'",
    }
    values = ["10% off", "%s", "%(x)s", "{v}", ":x", "it's", 'say "hi"', "back\\slash", "a;b", ")", "-- no", "é"]
    c = cluster(row_filters=conditions, spans=[{"chunk_bytes": 20}])
    for table in conditions:
        c.source.run(f"CREATE TABLE `{table}` (id INT PRIMARY KEY, v TEXT)")
        c.source.insert(table, list(enumerate(values)))
    c.sync()
    for table in conditions:
        c.source.run(f"UPDATE `{table}` SET id = 23 - id WHERE id % 2")
    c.sync()
    for table, condition in conditions.items():
        assert 0 < c.target.count(table) < len(values)
        c.assert_equal(table, where=condition)


def test_filters_that_are_not_one_lasting_expression_are_refused_before_any_row_moves(cluster):
    other_kind = "initial_snapshot_filters"
    cases = [
        ("1; DROP TABLE t0", "second statement"),
        ("id = 1) OR (1", "did not open"),
        ("1) UNION SELECT (1", "did not open"),
        ("(id = 1", "leaves a bracket open"),
        ("id = '1", "quote or a comment open"),
        ("id = 1 /*", "quote or a comment open"),
        ("id = 1 /*! ) OR (1 */", "/*!"),
        ("id = 1 ORDER BY id", "source refuses"),
        ("id = 1, id = 2", "source refuses"),
        ("id < now ()", other_kind),
        ("id < CURRENT_DATE", other_kind),
        ("id < UNIX_TIMESTAMP()", other_kind),
        ("RAND() < 0.5", other_kind),
        ("id IN (SELECT id FROM t0)", other_kind),
        ("id IN (TABLE t0)", other_kind),
        ("id = @x", other_kind),
        ("lucky(id)", other_kind),
    ]
    c = cluster(row_filters={f"t{i}": condition for i, (condition, _) in enumerate(cases)})
    c.source.run("CREATE FUNCTION lucky (n INT) RETURNS INT READS SQL DATA RETURN (SELECT COUNT(*) FROM t0)")
    for i in range(len(cases)):
        c.source.run(f"CREATE TABLE t{i} (id INT PRIMARY KEY)")
    c.source.run("CREATE TABLE fine (id INT PRIMARY KEY, `now` DATE, `select` TEXT)")
    c.workflow["row_filters"]["fine"] = "UNIX_TIMESTAMP(`now`) > 0 AND `select` <> 'RAND()'"
    blocked = c.try_sync()
    for i, (condition, message) in enumerate(cases):
        assert message in blocked[f"t{i}"], condition
    assert c.target.tables() == ["fine"]


def test_an_initial_filter_thins_the_first_copy_only(cluster):
    initial = {"orders": "id IN (SELECT id FROM wanted)"}
    c = cluster(initial_snapshot_filters=initial, row_filters={"orders": "total < 45"}, tables={"include": ["orders"]})
    fill_orders(c, 49)
    c.source.run("CREATE TABLE wanted (id INT PRIMARY KEY)", "INSERT INTO wanted VALUES (1), (2), (3), (46)")
    c.sync()
    c.assert_equal("orders", where="id IN (1, 2, 3)")
    c.source.run("UPDATE orders SET customer = 0 WHERE id IN (20, 47)", "DELETE FROM orders WHERE id IN (1, 30)")
    c.source.run("INSERT INTO orders VALUES (70, 1, 'new', 1)")
    c.sync()
    c.assert_equal("orders", where="id IN (2, 3, 20, 70)")

    # A re-copy takes the matching rows, and refreshes those that are already there.
    c.source.run("SET sql_log_bin = 0", "UPDATE orders SET status = 'unseen'", "DELETE FROM orders WHERE id = 3")
    c.workflow["initial_snapshot_filters"] = {"orders": "id = 10"}
    c.sync()
    c.assert_equal("orders", where="id IN (2, 10, 20, 70)")


def copy_until(c, is_far_enough):
    with c.engine(lambda status: is_far_enough(status) and engine.stop.set()) as engine:
        discover(engine.move)
        snapshot(engine)


def test_now_is_fixed_at_the_start_of_the_copy_across_resumes(cluster):
    c = cluster(initial_snapshot_filters={"orders": "(SELECT at FROM moment) > NOW(6)"}, spans=SMALL_CHUNKS)
    c.workflow["tables"] = {"include": ["orders"]}
    fill_orders(c, 1000)
    c.source.run(
        "CREATE TABLE moment (id INT PRIMARY KEY, at TIMESTAMP(6))", "INSERT INTO moment VALUES (1, '2037-01-01')"
    )
    copy_until(c, lambda status: status.rows)
    assert 0 < c.target.count("orders") < 1000
    # From here on, the filter holds only by the clock of the copy's start.
    c.source.run("UPDATE moment SET at = NOW(6)")
    c.sync()
    c.assert_equal("orders")


def test_a_selective_filter_shows_progress_and_resumes(cluster):
    c = cluster(row_filters={"orders": "id * 1 = 4999"}, spans=[{"chunk_bytes": 20_000}])
    fill_orders(c, 5000)
    c.source.run("ANALYZE TABLE orders")
    copy_until(c, lambda status: status.scanned > 1500)
    [view] = c.views()["orders"].streams
    assert (view.state, view.status.rows) == ("copying", 0)
    assert 25 < view.percent < 90
    before = rows_read(c.source, "orders")
    c.sync()
    # A filtered chunk is passed over twice: for its last key, and for its rows.
    assert rows_read(c.source, "orders") - before < 2 * (5000 - view.status.scanned) + 50
    c.assert_equal(where="id = 4999")


def test_excluded_columns_are_never_read(cluster):
    c = cluster(1, 2, exclude_columns={"*": ["SECRET"]})
    columns = "id INT PRIMARY KEY, secret VARCHAR(9), v INT"
    c.source.run(f"CREATE TABLE users ({columns}, hint CHAR(1) AS (LEFT(secret, 1)), UNIQUE (secret), KEY (v))")
    c.source.run(
        "CREATE TABLE plain (id INT PRIMARY KEY)", "INSERT INTO users (id, secret, v) VALUES (1, 'a', 1), (4, 'b', 4)"
    )
    reset_statements(c.source)
    c.sync()
    c.source.run("UPDATE users SET v = v + 1")
    c.sync()
    assert statements(c.source, "SELECT%`v`%FROM `users`%") > 0
    assert statements(c.source, "SELECT%`secret`%") == statements(c.source, "SELECT%`hint`%") == 0
    c.assert_equal(without=["secret", "hint"])

    c.workflow["exclude_columns"]["users"] = None
    c.sync()
    c.assert_equal()
    c.workflow["exclude_columns"] = {"users": ["v"]}
    c.sync()
    c.assert_equal(without=["v"])


def test_key_sharding_and_unknown_columns_cannot_be_excluded(cluster):
    c = cluster(1, 2, target_rule=("hash", "owner"), exclude_columns={"a": ["id"], "b": ["owner"], "c": ["secrt"]})
    c.source.run(*(f"CREATE TABLE {name} (id INT PRIMARY KEY, owner INT, secret INT)" for name in "abc"))
    blocked = c.try_sync()
    assert "id is a key column" in blocked["a"]
    assert "owner is a sharding column" in blocked["b"]
    assert "secret" in blocked["c"].partition("Did you mean")[2]


@pytest.mark.slow
def test_a_changed_filter_copies_that_table_alone_and_never_empties_it(cluster):
    c = cluster(1, 2, row_filters={"orders": "total < 30"}, spans=SMALL_CHUNKS)
    fill_orders(c, 400)
    c.source.run("CREATE TABLE other (id INT PRIMARY KEY)", "INSERT INTO other VALUES (1), (4)")
    c.sync()
    other_copies, done = c.copies("other"), threading.Event()
    in_both = "SELECT COUNT(*) FROM orders WHERE total BETWEEN 20 AND 29"
    expected = c.target.value(in_both)

    def watch():
        with c.target.connect() as connection, connection.cursor() as cursor:
            seen = set()
            while not done.wait(0.005):
                cursor.execute(in_both)
                seen.add(cursor.fetchone()[0])
            return seen

    c.workflow["row_filters"] = {"orders": "total >= 20"}
    with ThreadPoolExecutor() as pool:
        counts = pool.submit(watch)
        try:
            c.sync()
        finally:
            done.set()
    assert counts.result() == {expected}
    c.assert_equal("orders", where="total >= 20")
    assert c.copies("other") == other_copies


def test_an_override_lasts_until_it_is_reset_or_the_config_changes(cluster, cli):
    c = cluster(row_filters={"orders": "total < 10"})
    fill_orders(c, 100)
    c.sync()

    def override(condition):
        with c.move() as move:
            return override_filters(move, {"row_filters": parse_entries({"orders": condition})})

    def holds(condition, origin):
        c.sync()
        c.assert_equal(where=condition)
        assert cli(c, "plan", "move", "--json").json["tables"]["orders"]["row_filter"] == {
            "sql": condition,
            "origin": origin,
        }

    assert override("total < 10") == []
    for condition in ("total < 20", "total < 10", "total < 20"):
        assert override(condition) == ["orders"]
        assert override(condition) == []
    with pytest.raises(ConfigError, match="nonsense"):
        override("nonsense")
    holds("total < 20", "run config")
    with c.move() as move:
        assert reset_filters(move, ["*"]) == ["orders"]
    holds("total < 10", "config")

    override("total < 20")
    for condition in ("total < 5", "total < 10"):
        c.workflow["row_filters"] = {"orders": condition}
        holds(condition, "config")


def test_a_re_copy_under_an_initial_filter_keeps_the_changes_not_yet_applied(cluster):
    causes = {
        "retyped": ["ALTER TABLE retyped MODIFY w SMALLINT FIRST"],
        "swapped": [
            "CREATE TABLE _swapped_gho (w INT, id INT PRIMARY KEY, v INT)",
            "INSERT INTO _swapped_gho SELECT w, id, v FROM swapped",
            "RENAME TABLE swapped TO _swapped_del, _swapped_gho TO swapped",
        ],
        "asked": [],
    }
    c = cluster(1, 2, initial_snapshot_filters={"*": "v > 50"})
    for table in causes:
        c.source.run(f"CREATE TABLE {table} (id INT PRIMARY KEY, v INT, w INT)")
        c.source.insert(table, [(1, 1, 0), (2, 100, 0), (3, 1, 0), (5, 1, 0)])
    c.sync()
    for table, cause in causes.items():
        c.source.run(f"UPDATE {table} SET w = 9 WHERE id = 1", f"INSERT INTO {table} VALUES (4, 1, 1)", *cause)
        c.source.run(f"UPDATE {table} SET w = 8 WHERE id = 5")
    with c.move() as move:
        move.store.ask_for_copies("move", ["asked"])
    c.sync()
    c.assert_equal(*causes, where="id <> 3")


def test_an_excluded_column_stays_out_when_another_takes_its_name(cluster):
    c = cluster(exclude_columns={"*": ["secret"]})
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY, secret INT)", "INSERT INTO t VALUES (1, 42)")
    c.sync()
    c.source.run("ALTER TABLE t RENAME COLUMN secret TO earlier, ADD secret INT")
    for _ in ("streaming", "copying again"):
        assert "excluded column secret is now named earlier" in c.try_sync()["t"]
        with c.move() as move:
            move.store.ask_for_copies("move", ["t"])
    c.workflow["exclude_columns"]["*"].append("earlier")
    c.sync()
    assert c.target.run("SELECT * FROM t") == [(1,)]


@pytest.mark.soak
def test_a_follower_takes_up_an_edited_config_and_outlasts_a_broken_one(cluster):
    c = cluster()
    fill_orders(c, 20)
    process = c.start("run", "--follow")
    wait_for(lambda: c.target.count("orders") == 20)
    c.workflow["row_filters"] = {"ordrs": "id > 5"}
    assert "ordrs" in c.path.read_text()
    assert any("Going on with the earlier config" in line for line in process.stderr)
    c.workflow["row_filters"] = {"orders": "id > 5"}
    assert "ordrs" not in c.path.read_text()
    wait_for(lambda: c.views()["orders"].state == "live" and c.target.count("orders") == 15)
    process.terminate()
    assert process.wait() == 0
    c.assert_equal(where="id > 5")


def test_a_re_copy_of_a_keyless_table_never_shows_rows_that_its_initial_filter_rejects(cluster, cli):
    c, seen = cluster(initial_snapshot_filters={"log": "n < 5"}), set()
    c.source.run("CREATE TABLE log (n INT)", "INSERT INTO log VALUES (1), (9)")
    c.sync()
    c.source.run("INSERT INTO log VALUES (2)")
    assert cli(c, "tables", "resnapshot", "move", "log").code == 0
    with c.engine(lambda _: seen.update(c.target.run("SELECT n FROM log"))) as engine:
        snapshot(engine)
    assert seen == {(1,), (2,)}
