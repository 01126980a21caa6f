"""A pass holds only while nobody else changes the target, and `complete --drop` never takes the last copy."""

import time

import pytest

from shardferry.cutover import Steps
from shardferry.errors import ShardferryError
from shardferry.local.mysqld import find_mysqld
from support.cutovers import ITEMS, ROWS, command, rows, takes_writes, verified, with_items, writable
from support.replica import purge
from support.restores import Dump, as_first_format, next_second
from support.servers import MySQLServer

SWITCH, DROP = ("switch", "move", "--yes"), ("complete", "move", "--yes", "--drop")


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        (["TRUNCATE items"], "ran TRUNCATE items"),
        (["DELETE FROM items WHERE id = 1"], "wrote its rows"),
        (["SET @shardferry_stream = 'move'", "UPDATE items SET n = 7"], "wrote its rows"),
        (["ALTER TABLE items MODIFY n TINYINT NOT NULL"], "ran ALTER TABLE items"),
        (["SET binlog_format = STATEMENT", "UPDATE items SET n = 7"], "with a statement"),
    ],
    ids=["truncate", "delete", "as the stream", "alter", "statement"],
)
def test_a_change_by_another_session_voids_the_pass(cluster, server, cli, statements, words):
    made = with_items(cluster(server=server))
    made.target.run(*statements)
    refusal = cli(made, *SWITCH)
    assert refusal.code == 1 and words in refusal.err and "shardferry verify move" in refusal.err
    assert cli(made, *DROP).code == 1 and rows(made.sources) == ROWS
    assert "no passing verification" in cli(made, *SWITCH).err
    assert cli(made, "verify", "--repair").code == 0
    assert cli(made, *SWITCH).code == 0
    assert rows(made.targets) == ROWS


def test_our_own_writes_and_those_to_other_tables_leave_it(cluster, server, cli):
    made = cluster(2, 1, server=server, source_rule=None)
    made.each_source("CREATE TABLE items (id BIGINT AUTO_INCREMENT PRIMARY KEY, n INT NOT NULL)")
    made.source.insert("items", ROWS)
    made.sync()
    made.target.run("DELETE FROM items WHERE id = 1", "INSERT INTO items VALUES (999, 0)")
    assert cli(made, "verify", "--repair").code == 0
    made.target.run("CREATE TABLE other (id INT PRIMARY KEY)", "INSERT INTO other VALUES (1)", "TRUNCATE other")
    made.each_source("ALTER TABLE items ADD note INT", "UPDATE items SET n = 1")
    made.source.run("INSERT INTO items VALUES (5000, 0, 0)", "DELETE FROM items WHERE id = 5000")
    made.sync()
    result = cli(made, *SWITCH, "--no-reverse")
    assert result.code == 0 and "binlog" not in result.err, result


def with_own_foreign_keys(made):
    """On the target only, items.n refers to `owners`, and that to `regions` in another database."""
    made.each_source(ITEMS)
    made.insert("items", ROWS)
    made.sync()
    made.source.run("CREATE TABLE regions (id INT PRIMARY KEY)", "INSERT INTO regions VALUES (7)")
    made.target.run(
        "CREATE TABLE owners (id INT PRIMARY KEY, region INT, CONSTRAINT in_region FOREIGN KEY (region)"
        f" REFERENCES {made.source.name}.regions (id) ON DELETE CASCADE ON UPDATE CASCADE)",
        "INSERT INTO owners VALUES (0, 7)",
        "ALTER TABLE items ADD FOREIGN KEY (n) REFERENCES owners (id) ON DELETE CASCADE",
    )
    return verified(made)


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        (["DELETE FROM owners"], "changed owners"),
        (["REPLACE INTO owners VALUES (0, 7)"], "changed owners"),
        (["SET binlog_format = STATEMENT", "DELETE FROM owners"], "changed owners"),
        (["DELETE FROM {other}.regions"], "changed {other}.regions"),
        (["DELETE FROM {other}.regions", "ALTER TABLE owners DROP FOREIGN KEY in_region"], "ran DDL on owners"),
    ],
    ids=["delete", "replace", "statement", "two levels", "key dropped since"],
)
def test_a_cascade_from_a_table_that_did_not_move_voids_the_pass(cluster, server, cli, statements, words):
    made = with_own_foreign_keys(cluster(server=server, tables=["items"]))
    made.target.run(*(statement.format(other=made.source.name) for statement in statements))
    assert rows(made.targets) == []
    refusal = cli(made, *SWITCH)
    assert refusal.code == 1 and f"{words.format(other=made.source.name)}, which cascades" in refusal.err
    assert takes_writes(made.source) and "no passing verification" in cli(made, *SWITCH).err


def test_writes_that_cannot_cascade_into_a_moved_table_leave_it(cluster, server, cli):
    made = with_own_foreign_keys(cluster(server=server, tables=["items"]))
    made.target.run("INSERT INTO owners VALUES (1, 7)", "UPDATE owners SET region = NULL WHERE id = 1")
    made.source.run("UPDATE regions SET id = 8")
    result = cli(made, *SWITCH)
    assert result.code == 0 and rows(made.targets) == ROWS, result


def test_a_cascade_from_our_own_delete_leaves_the_pass(cluster, cli):
    made = cluster()
    made.source.run(ITEMS, "CREATE TABLE parts (id BIGINT PRIMARY KEY)")
    made.source.run("ALTER TABLE parts ADD FOREIGN KEY (id) REFERENCES items (id) ON DELETE CASCADE")
    made.insert("items", ROWS)
    made.source.run("INSERT INTO parts VALUES (1), (2)")
    verified(made).source.run("DELETE FROM items WHERE id = 1")
    assert cli(made, *SWITCH).code == 0
    assert "ON DELETE CASCADE" in made.target.definition("parts") and made.target.run("TABLE parts") == [(2,)]


@pytest.mark.parametrize("step", ["catch up", "drain the streams"])
def test_a_truncate_during_the_switch_is_found_in_time(cluster, step):
    made = with_items(cluster())
    steps = Steps(observer=lambda what: what == step and made.target.run("TRUNCATE items"))
    with pytest.raises(ShardferryError, match="ran TRUNCATE items"):
        command(made, "switch", steps)
    assert writable(made) == (["-"], [])


def test_an_unlogged_restore_voids_the_pass(cluster, cli):
    made = with_items(cluster())
    made.target.run("DELETE FROM items WHERE id = 1")
    dump = Dump(made.target)
    assert cli(made, "verify", "--repair").code == 0
    next_second()
    dump.load(logged=False)
    assert "restored from a dump" in cli(made, *SWITCH).err


@pytest.mark.slow
def test_only_writes_that_were_carried_back_leave_it_after_a_reverse(cluster, cli):
    made = with_items(cluster())
    command(made, "switch")
    made.target.run("UPDATE items SET n = 1")
    assert "have not been compared" in cli(made, "reverse", "move", "--yes").err
    assert cli(made, *SWITCH).code == 0
    next_second()
    made.target.run("ALTER TABLE items ADD INDEX (n)")
    command(made, "reverse")
    assert "altered or restored" in cli(made, *SWITCH).err
    command(verified(made), "switch")
    made.source.run("SET @shardferry_stream = 'move.reverse'", "DELETE FROM items WHERE id = 1")
    made.source.disconnect()
    assert "was changed on the fenced source" in cli(made, "reverse", "move", "--yes").err
    assert "no passing verification" in cli(made, *SWITCH).err
    assert cli(made, "verify", "--repair").code == 0
    made.target.run("TRUNCATE items")
    assert "ran TRUNCATE items" in cli(made, *SWITCH).err


def assert_only_a_recent_pass_counts(made, cli, monkeypatch, why):
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda now=time.time: now() + 3 * 3600)
        refusal = cli(made, *SWITCH, "--no-reverse")
    assert refusal.code == 1 and why in refusal.err and "which is 3 hours old" in refusal.err
    accepted = cli(made, *SWITCH, "--no-reverse", "--dry-run")
    assert accepted.code == 0 and why in accepted.err and "seconds old" in accepted.err


def test_only_a_recent_pass_counts_once_the_binlog_is_purged(cluster, own_mysql, cli, monkeypatch):
    made = with_items(cluster(target_server=own_mysql))
    # Not TRUNCATE, which the table's InnoDB id may give away first, depending on the second in which it was created.
    made.target.run("DELETE FROM items")
    purge(own_mysql)
    assert "has been emptied" in cli(made, *SWITCH).err
    assert cli(made, "verify", "--repair").code == 0
    purge(own_mysql)
    assert_only_a_recent_pass_counts(made, cli, monkeypatch, "has been purged")


def test_a_pass_without_a_position_does_not_count_where_the_binlog_can_be_read(cluster, cli):
    made = with_items(cluster())
    as_first_format(made)
    made.target.run("DELETE FROM items WHERE id < 9")
    refusal = cli(made, *SWITCH)
    assert refusal.code == 1 and "did not note its position" in refusal.err and "shardferry verify" in refusal.err


@pytest.mark.soak
def test_only_a_recent_pass_counts_on_a_target_without_a_binlog(cluster, cli, monkeypatch, tmp_path):
    with MySQLServer(find_mysqld(), tmp_path / "unlogged", ["--skip-log-bin"]) as unlogged:
        made = with_items(cluster(target_server=unlogged))
        assert_only_a_recent_pass_counts(made, cli, monkeypatch, "log_bin=OFF")
        # A table's InnoDB id, which shows the TRUNCATE, is not recorded within the second of the table's creation.
        next_second()
        assert cli(made, *SWITCH, "--no-reverse").code == 0
        made.target.run("DELETE FROM items WHERE id > 1")
        refusal = cli(made, *DROP)
        assert refusal.code == 2 and "39 rows of items exist only on the source" in refusal.err
        made.target.run("TRUNCATE items", "INSERT INTO items VALUES (1, 0)")
        refusal = cli(made, *DROP)
        assert refusal.code == 2 and "it was truncated" in refusal.err
        assert rows(made.sources) == ROWS


@pytest.mark.parametrize("no_reverse", [False, True])
def test_the_source_is_not_dropped_after_a_truncate_on_the_live_target(cluster, cli, no_reverse):
    made = with_items(cluster())
    command(made, "switch", no_reverse=no_reverse)
    made.target.run("TRUNCATE items", "INSERT INTO items VALUES (1, 1)")
    refusal = cli(made, *DROP)
    assert refusal.code == 2 and "ran TRUNCATE items" in refusal.err and "--allow-data-loss" in refusal.err
    assert "Keep the renamed table" in cli(made, "complete", "move", "--yes").err
    assert cli(made, *DROP).code == 2 and rows(made.sources, "_items_old") == ROWS
    assert cli(made, *DROP, "--allow-data-loss").code == 0 and made.source.tables() == []


@pytest.mark.parametrize("tables", [(), ("items",)], ids=["whole", "one table"])
def test_nor_after_an_unlogged_restore_of_it(cluster, cli, tables):
    made = with_items(cluster())
    command(made, "switch")
    dump = Dump(made.target)
    made.target.run("INSERT INTO items VALUES (100, 0)")
    made.sync()
    next_second()
    dump.load(*tables, logged=False)
    refusal = cli(made, *DROP)
    assert refusal.code == 2 and "restored" in refusal.err
    assert made.source.count("items") == len(ROWS) + 1


@pytest.mark.parametrize("is_first_format", [False, True])
def test_rows_and_columns_that_were_left_behind_are_counted_and_kept(cluster, cli, is_first_format):
    made = cluster(1, 2, row_filters={"items": "items.id <= 15"}, exclude_columns={"notes": ["body"]})
    made.source.run("CREATE TABLE notes (id INT PRIMARY KEY, body TEXT)", "INSERT INTO notes VALUES (1, 'a')")
    command(with_items(made), "switch", leave_behind=True)
    if is_first_format:
        as_first_format(made)
    for _ in ("before the tables are renamed", "and after"):
        refusal = cli(made, *DROP)
        assert refusal.code == 2 and "25 rows of items exist only on the source" in refusal.err, refusal
        assert "notes.body" in refusal.err and "--allow-data-loss" in refusal.err
        assert cli(made, "complete", "move", "--yes").code == 0
    assert rows(made.sources, "_items_old") == ROWS
    assert cli(made, *DROP, "--allow-data-loss").code == 0 and made.source.tables() == []


@pytest.mark.parametrize("is_first_format", [False, True])
def test_taking_the_filter_out_of_the_config_changes_nothing(cluster, cli, is_first_format):
    made = with_items(cluster(initial_snapshot_filters={"items": "id <= 15"}))
    command(made, "switch", leave_behind=True)
    if is_first_format:
        as_first_format(made)
    del made.workflow["initial_snapshot_filters"]
    refusal = cli(made, *DROP)
    assert refusal.code == 2 and ("- 25 rows" if is_first_format else "up to 25 rows") in refusal.err


@pytest.mark.parametrize("loss", ["truncate", "unlogged restore", "first format"])
def test_a_later_drop_finds_what_one_target_shard_has_lost_since_complete(cluster, cli, loss):
    made = with_items(cluster(1, 2))
    command(made, "switch")
    command(made, "complete")
    held = made.target.count("items")
    if loss == "unlogged restore":
        next_second()
        made.target.run("SET sql_log_bin = 0", "DROP TABLE items", ITEMS)
    else:
        made.target.run("TRUNCATE items")
    if loss == "first format":
        as_first_format(made)
    refusal = cli(made, *DROP)
    assert (
        refusal.code == 2 and ("ran TRUNCATE" if loss == "truncate" else f"{held} rows of items exist") in refusal.err
    )


@pytest.mark.slow
def test_neither_the_applications_deletes_nor_the_next_move_stop_a_later_drop(cluster, cli):
    made = with_items(cluster(1, 2, tables=["items"]))
    command(made, "switch")
    command(made, "complete")
    made.target.run("DELETE FROM items LIMIT 3")
    made.source.run(ITEMS.replace("items", "notes"), "INSERT INTO notes VALUES (1, 1)")
    made.config["workflows"]["rest"] = {"source": "old", "target": "new", "tables": ["notes"]}
    next_second()
    assert cli(made, "run", "rest").code == 0
    assert cli(made, *DROP).code == 0 and made.source.tables() == ["notes"]


def test_a_filter_that_rejects_nothing_needs_no_flag(cluster, cli):
    made = with_items(cluster(row_filters={"items": "id > 0"}))
    command(made, "switch", leave_behind=True)
    assert cli(made, *DROP).code == 0 and made.source.tables() == []


def test_switch_names_a_table_that_has_left_the_workflow(cluster, cli):
    made = cluster()
    made.source.run(*(ITEMS.replace("items", name) for name in ("removed", "ignored", "dropped")))
    with_items(made)
    assert cli(made, "tables", "remove", "move", "removed").code == 0
    made.workflow["tables"] = {"ignore": ["ignored"]}
    made.source.run("DROP TABLE dropped")
    result = cli(made, *SWITCH)
    assert result.code == 0
    assert all(f"the target's {name} is stale" in result.err for name in ("removed", "ignored", "dropped"))


def test_a_workflow_that_reads_the_moved_tables_is_named_and_then_blocked(cluster, cli):
    made = cluster(tables=["items"])
    made.config["keyspaces"]["files"] = {"lake": "lake"}
    made.config["workflows"]["feed"] = {"source": "old", "target": "files"}
    made.config["workflows"]["unrelated"] = {"source": "old", "target": "files", "tables": ["stays"]}
    made.config["workflows"]["feed"]["tables"] = {"ignore": ["stays"]}
    made.source.run(ITEMS.replace("items", "stays"))
    with_items(made)
    assert cli(made, "run", "feed").code == 0
    for arguments in (SWITCH, ("complete", "move", "--yes")):
        result = cli(made, *arguments)
        assert result.code == 0 and "workflow feed reads items" in result.err and "unrelated" not in result.err
    for name in ("run", "status"):
        result = cli(made, name, "feed")
        assert result.code == 1 and "workflow move has moved it to keyspace new" in result.out + result.err
    assert cli(made, "tables", "remove", "feed", "items").code == 0
    assert cli(made, "run", "feed").code == 0
