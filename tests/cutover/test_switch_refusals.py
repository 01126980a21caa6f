"""When a switch must not begin."""

import pytest

from shardferry.cutover import Steps
from shardferry.errors import ConfigError, ShardferryError
from shardferry.planning.discovery import discover
from shardferry.routes import Routes
from shardferry.sharding import KeyRange
from support.cutovers import ITEMS, ROWS, command, rows, verified, with_items, writable


def refused(cluster, message, kind=ShardferryError, **options):
    """By the dry run as by the real one, and before anything is installed."""
    for steps in (Steps(dry_run=True), Steps()):
        with pytest.raises(kind, match=message):
            command(cluster, "switch", steps, **options)
        assert steps.taken == []


@pytest.mark.slow
def test_a_table_must_be_copied_verified_and_going(cluster, cli):
    made = cluster()
    made.source.run(ITEMS)
    made.insert("items", ROWS)
    refused(made, "items is waiting")
    made.sync()
    refused(made, "items has no passing verification")
    assert cli(made, "switch", "move", "--yes").code == 1
    made.target.run("UPDATE items SET n = 9 WHERE id = 1")
    verified(made)
    refused(made, "items has no passing verification")
    made.target.run("UPDATE items SET n = 0 WHERE id = 1")
    verified(made)

    made.workflow["spans"] = [{"paused": True}]
    refused(made, "items is paused")
    del made.workflow["spans"]
    made.source.run("CREATE TABLE late (id INT PRIMARY KEY)")
    refused(made, "late is waiting")
    made.source.run("DROP TABLE late")
    made.workflow["on_ddl"] = "stop"
    made.source.run("ALTER TABLE items ADD note INT")
    assert "items" in made.try_sync()
    refused(made, "items is blocked")


@pytest.mark.slow
def test_streams_that_cannot_catch_up_are_never_fenced(cluster):
    made = with_items(cluster())
    made.workflow["spans"] = [{"max_rows_per_second": 4}]
    for key in range(1, 41):
        made.source.run(f"UPDATE items SET n = 1 WHERE id = {key}")
    steps = Steps()
    with pytest.raises(ShardferryError, match="lagging"):
        command(made, "switch", steps, timeout=3)
    assert not [step for step in steps.taken if "in flight" in step]
    assert writable(made) == (["-"], [])
    refused(made, "items is lagging")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"row_filters": {"items": "id < 5"}}, "use `tenants`"),
        ({"initial_snapshot_filters": {"items": "id < 5"}}, "use `tenants`"),
        ({"exclude_columns": {"items": ["n"]}}, r"items\.n would stay behind"),
    ],
)
def test_what_would_stay_behind_needs_consent(cluster, setting, message):
    made = with_items(cluster(**setting))
    refused(made, f"{message}.*--leave-behind", ConfigError)
    assert command(made, "switch", Steps(dry_run=True), leave_behind=True).taken


@pytest.mark.slow
def test_a_hand_sharded_source_cannot_be_reversed_and_complete_drops_its_marker(cluster):
    made = cluster(["eu", "us"], 1, source_rule=None)
    made.each_source(ITEMS)
    made.sources["eu"].insert("items", ROWS[:20])
    made.sources["us"].insert("items", ROWS[20:])
    verified(made)
    refused(made, "sharded by hand.*--no-reverse", ConfigError)
    refused(made, "sharded by hand", ConfigError, keyrange=KeyRange.parse("-80"), no_reverse=True)
    with Routes.open("move", made.path) as routes:
        with pytest.raises(ConfigError, match="sharded by hand"):
            routes.shard_for("items", 1)
        command(made, "switch", no_reverse=True)
        assert routes.shard_for("items", 1).keyspace == "new"
    assert "_source_shard" in made.target.definition("items")
    command(made, "complete")
    assert "_source_shard" not in made.target.definition("items")
    assert rows(made.targets) == ROWS


def test_a_keyrange_needs_pruned_streams(cluster):
    made = cluster(2, 2, target_rule=("xxhash", "id"))
    made.each_source(ITEMS)
    refused(made, "not pruned", ConfigError, keyrange=KeyRange.parse("-80"))


def test_a_cascade_from_a_table_that_stays_cannot_be_fenced(cluster):
    made = cluster(tables={"ignore": ["owners"]})
    made.source.run(
        "CREATE TABLE owners (id INT PRIMARY KEY)",
        "CREATE TABLE pets (id INT PRIMARY KEY, o INT, FOREIGN KEY (o) REFERENCES owners (id) ON DELETE CASCADE)",
    )
    refused(verified(made), "owners does not move, and would go on changing pets")


def test_tables_whose_rows_could_not_be_told_apart_in_reverse_replication(cluster):
    made = cluster(row_filters={"log": "id > 0", "pets": "id > 0"})
    made.source.run(
        "CREATE TABLE log (id INT)",
        "CREATE TABLE owners (id INT PRIMARY KEY)",
        "CREATE TABLE pets (id INT PRIMARY KEY, o INT, FOREIGN KEY (o) REFERENCES owners (id) ON DELETE CASCADE)",
    )
    refused(verified(made), "(?s)log has no key.*pets is filtered and has a cascading", ConfigError, leave_behind=True)


def test_another_control_store_can_neither_switch_nor_cancel_over_a_live_target(cluster):
    made = with_items(cluster())
    command(made, "switch")
    made.config["state"] = "sqlite:///other.db"
    with made.move() as move:
        discover(move)
    with pytest.raises(ShardferryError, match="takes the writes, though the control store says that it does not"):
        command(made, "cancel")
    refused(made, "shardferry recover move")


def test_requests_that_make_no_sense(cluster, cli):
    made = cluster(mode="snapshot")
    for arguments, message in ((["--timeout", "0"], "timeout"), (["--keyrange", "8"], "keyrange"), ([], "snapshot")):
        result = cli(made, "switch", "move", "--yes", *arguments)
        assert result.code == 2 and message in result.err
    made.config["keyspaces"]["new"] = {"lake": "lake"}
    for name in ("switch", "reverse", "complete", "routes"):
        result = cli(made, name, "move")
        assert result.code == 2 and "is a lake" in result.err
