import pytest

from shardferry.errors import ConfigError
from support.cluster import wait_for
from support.counters import rows_read


def make(c, *names):
    for name in names:
        c.each_source(f"CREATE TABLE `{name}` (id INT PRIMARY KEY)")
        c.insert(name, [(i,) for i in range(20)])


def test_ignore_wins_and_an_ignored_table_is_never_read(cluster):
    c = cluster(tables={"include": "users, order*", "ignore": ["%_tmp"]})
    make(c, "users", "orders", "orders_tmp", "ordersxtmp", "logs")
    c.sync()
    for table in c.source.tables():
        c.source.run(f"INSERT INTO {table} VALUES (100)")
    c.sync()
    assert [rows_read(c.source, table) for table in ("orders_tmp", "logs")] == [0, 0]
    assert rows_read(c.source, "users") >= 21
    assert c.target.tables() == ["orders", "ordersxtmp", "users"]
    c.assert_equal(*c.target.tables())


@pytest.mark.parametrize(
    "setting",
    [
        {"tables": {"include": ["ordrs"]}},
        {"tables": {"ignore": ["ordrs"]}},
        {"row_filters": {"ordrs": "id > 1"}},
        {"exclude_columns": {"ordrs": ["secret"]}},
    ],
)
def test_an_exact_name_that_matches_nothing_stops_everything(cluster, setting):
    c = cluster(**setting)
    make(c, "orders")
    with pytest.raises(ConfigError, match=r"names ordrs.*Did you mean .?orders"):
        c.sync()
    assert c.target.count("orders") == 0


def test_list_shows_every_table_with_its_reason_and_copies_nothing(cluster, cli):
    c = cluster(tables={"ignore": ["logs"]})
    make(c, "orders", "logs", "_orders_gho", "_orders_new", "_shardferry_progress")
    c.source.run("CREATE VIEW recent AS SELECT * FROM orders", "ANALYZE TABLE orders")
    tables = cli(c, "tables", "list", "move", "--json").json["tables"]
    assert {name: (table["state"], table["reason"]) for name, table in tables.items()} == {
        "orders": ("waiting", "included by *"),
        "logs": ("not replicated", "ignored by logs"),
        "recent": ("not replicated", "it is a view"),
        "_orders_gho": ("not replicated", "it is the helper table of an online schema change"),
        "_orders_new": ("not replicated", "it is the helper table of an online schema change"),
        "_shardferry_progress": ("not replicated", "it is one of shardferry's own tables"),
    }
    assert (tables["orders"]["rows"], tables["orders"]["bytes"]) == (20, 16384)
    assert c.source.run(f"SHOW DATABASES LIKE '{c.target.name}'") == []
    assert cli(c, "status", "move", "--json").json["started"] is False


def test_add_remove_and_resnapshot_are_stored(cluster, cli):
    c = cluster(tables={"ignore": ["logs"]})
    make(c, "orders", "logs")
    c.source.run("CREATE VIEW recent AS SELECT * FROM orders")
    c.sync()
    missing, view = cli(c, "tables", "add", "move", "log"), cli(c, "tables", "add", "move", "recent")
    assert (missing.code, view.code) == (2, 2)
    assert "logs" in missing.err.partition("Did you mean")[2]
    assert "it is a view" in view.err

    assert cli(c, "tables", "add", "move", "logs").code == 0
    assert cli(c, "tables", "remove", "move", "orders").code == 0
    c.source.run("DELETE FROM orders", "DELETE FROM logs WHERE id < 5")
    c.sync()
    c.assert_equal("logs")
    assert c.target.count("orders") == 20
    assert c.views()["orders"].state == "not replicated"

    c.source.run("SET sql_log_bin = 0", "UPDATE logs SET id = id + 100 WHERE id > 15", "SET sql_log_bin = 1")
    assert cli(c, "tables", "resnapshot", "move", "logs").code == 0
    assert c.views()["logs"].state == "waiting"
    assert cli(c, "tables", "add", "move", "orders").code == 0
    c.sync()
    c.assert_equal()


def test_bad_tables_are_blocked_and_the_others_go_on(cluster, cli):
    c = cluster(2, 4, row_filters={"filtered": "no_such_column = 1"})
    make(c, "good", "filtered")
    c.each_source("CREATE TABLE unruled (code INT PRIMARY KEY)", "CREATE TABLE unlike (id INT PRIMARY KEY)")
    c.source.run("CREATE TABLE partial (id INT PRIMARY KEY)", "ALTER TABLE unlike ADD more INT")
    assert cli(c, "run").code == 1
    blocked = c.try_sync()
    assert blocked.keys() == {"filtered", "unruled", "partial", "unlike"}
    assert "no_such_column" in blocked["filtered"]
    assert "has no column id" in blocked["unruled"]
    assert "missing on source shard 80-" in blocked["partial"]
    assert "column more" in blocked["unlike"]
    assert c.target.tables() == ["good"]
    c.assert_equal("good")
    c.sources["80-"].run("CREATE TABLE partial (id INT PRIMARY KEY)")
    assert "partial" not in c.try_sync()


@pytest.mark.slow
def test_follow_takes_in_new_and_added_tables_while_it_streams(cluster, cli):
    c = cluster(tables={"ignore": ["logs"]})
    make(c, "orders", "logs")
    process = c.start("run", "--follow")
    wait_for(lambda: c.target.count("orders") == 20)
    make(c, "later")
    cli(c, "tables", "add", "move", "logs")
    wait_for(lambda: c.target.count("later") == c.target.count("logs") == 20)
    c.source.run(*(f"INSERT INTO {table} VALUES (99)" for table in ("orders", "logs", "later")))
    wait_for(lambda: [c.target.count(table) for table in ("orders", "logs", "later")] == [21] * 3)
    process.terminate()
    assert process.wait() == 0
    c.assert_equal()
