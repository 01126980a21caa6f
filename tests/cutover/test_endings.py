"""`complete` and `cancel`."""

from contextlib import closing

import pytest

from shardferry.cutover import Steps
from shardferry.errors import ShardferryError
from shardferry.routes import Routes
from support.cluster import wait_for
from support.cutovers import ITEMS, ROWS, command, kill_at, rows, takes_writes, verified, with_items
from support.forked import Worker
from support.replica import admin, executed


def everything_in(database):
    return sorted(row[0] for row in database.run("SHOW TABLES") + database.run("SHOW TRIGGERS"))


@pytest.mark.slow
def test_complete_renames_the_source_tables_and_drops_them_only_when_told(cluster, cli):
    made = cluster(1, 2, tables={"ignore": ["other"]})
    long = "l" * 64
    made.source.run("CREATE TABLE other (id INT)", f"CREATE TABLE {long} (id INT PRIMARY KEY)")
    with_items(made)
    assert cli(made, "complete", "move", "--yes").code == 1
    command(made, "switch")
    assert "Run `shardferry reverse` first" in cli(made, "cancel", "move", "--yes").err
    before = executed(made.source.server)
    assert "rename items to _items_old" in cli(made, "complete", "move", "--dry-run").out
    assert executed(made.source.server) == before

    kill_at(made, "complete", "remove the fence and")
    assert "has been completed" in cli(made, "reverse", "move", "--yes").err
    assert cli(made, "complete", "move", "--yes").code == 0
    renamed, shortened, other = everything_in(made.source)
    assert (renamed, shortened[:5], other) == ("_items_old", "_llll", "other")
    for database in made.targets.values():
        assert everything_in(database) == ["items", long] and takes_writes(database)
        database.run("UPDATE items SET n = 1")
    made.source.run(ITEMS)
    assert cli(made, "run", "move").code == 0
    assert rows(made.sources, "_items_old") == ROWS
    assert rows(made.targets) == [(key, 1) for key, _ in ROWS]
    assert [everything_in(database) for database in made.targets.values()] == [["items", long]] * 2
    with Routes.open("move", made.path) as routes:
        assert routes.shard_for("items", 1).keyspace == "new"

    assert cli(made, "complete", "move", "--yes", "--drop").code == 0
    assert everything_in(made.source) == ["items", "other"]


def test_complete_drops_nothing_that_a_staying_table_refers_to(cluster):
    made = cluster(tables={"ignore": ["other"]})
    made.source.run(ITEMS, "CREATE TABLE other (id BIGINT, CONSTRAINT fk FOREIGN KEY (id) REFERENCES items (id))")
    command(verified(made), "switch")
    with pytest.raises(ShardferryError, match="other stays, and has a foreign key"):
        command(made, "complete", drop=True)
    made.source.run("ALTER TABLE other DROP FOREIGN KEY fk")
    command(made, "complete", drop=True)
    assert everything_in(made.source) == ["other"]


@pytest.mark.slow
def test_cancel_stops_the_writers_and_removes_only_what_we_created(cluster, cli):
    made = cluster()
    admin(made.target.server, f"CREATE DATABASE {made.target.name}")
    made.target.run(
        "CREATE TABLE mine (id INT)", "INSERT INTO mine VALUES (1)", "CREATE TABLE made (id INT PRIMARY KEY)"
    )
    made.source.run("CREATE TABLE made (id INT PRIMARY KEY)", "INSERT INTO made VALUES (1)")
    with_items(made)
    command(made, "switch")
    command(made, "reverse")
    before = executed(made.source.server)
    assert "drop items on the target" in command(made, "cancel", Steps(dry_run=True)).taken
    assert executed(made.source.server) == before

    with Worker(made.path, follow=True):
        made.source.run("INSERT INTO made VALUES (2)")
        wait_for(lambda: made.target.count("made") == 2)
        assert cli(made, "cancel", "move", "--yes").code == 0
        made.source.run("INSERT INTO made VALUES (3)")
        made.sync()
    assert everything_in(made.target) == ["made", "mine"]
    assert (made.target.count("made"), made.target.count("mine")) == (0, 1)
    assert everything_in(made.source) == ["items", "made"] and rows(made.sources) == ROWS

    assert cli(made, "run", "move").code == 0
    made.assert_equal()
    assert "no passing verification" in cli(made, "switch", "move", "--yes").err


@pytest.mark.soak
def test_cancel_leaves_another_workflow_on_the_same_target_going(cluster, cli):
    made = cluster(tables=["items"])
    made.config["workflows"]["second"] = {"source": "old", "target": "new", "tables": ["more"]}
    made.source.run("CREATE TABLE more (id INT PRIMARY KEY)")
    with_items(made)
    assert cli(made, "run", "second").code == 0
    with closing(made.target.connect()) as reader:
        reader.begin()
        reader.cursor().execute("SELECT * FROM items")
        with pytest.raises(ShardferryError, match="an open transaction is using table items"):
            command(made, "cancel", timeout=1)
    command(made, "cancel")
    made.source.run("INSERT INTO more VALUES (1)")
    assert cli(made, "run", "second").code == 0
    assert made.target.tables() == ["more"]
    made.assert_equal("more")


def test_cancel_removes_a_lake_table(lake):
    made = lake()
    made.source.run(ITEMS)
    made.insert("items", ROWS)
    made.sync()
    command(made, "cancel", Steps(dry_run=True))
    assert made.count("items") == len(ROWS)
    command(made, "cancel")
    assert made.count("items") == 0
    assert everything_in(made.source) == ["items"]
