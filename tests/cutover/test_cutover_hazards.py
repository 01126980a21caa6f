"""Other workflows, tables and columns that a cutover must reckon with."""

import pytest

from shardferry.cutover import Steps
from shardferry.errors import ConfigError, ShardferryError
from support.cutovers import ITEMS, command, rows, verified, with_items, writable


def another(cluster, source):
    """A second workflow, named `other`, from this database to a new one."""
    made = cluster()
    made.config["keyspaces"]["old"] = {"url": source.url}
    made.config["workflows"] = {"other": made.workflow}
    return made


def done(cli, made, *commands):
    for arguments in commands:
        result = cli(made, *arguments.split())
        assert result.code == 0, result.err


@pytest.mark.soak
def test_two_workflows_cannot_both_take_a_table_even_at_the_same_moment(cluster, cli):
    made = with_items(cluster())
    other = another(cluster, made.source)
    done(cli, other, "run other", "verify other")

    def overtake(step):
        if step == "catch up":
            done(cli, other, "switch other --yes")

    for steps in (Steps(observer=overtake), Steps(dry_run=True)):
        with pytest.raises(ShardferryError, match="workflow other has fenced items"):
            command(made, "switch", steps, timeout=120)
        assert writable(made) == ([], [])
    other.target.run("UPDATE items SET n = 7 WHERE id = 1")
    done(cli, other, "reverse other --yes")
    command(made, "switch")
    assert rows(made.targets)[0] == (1, 7)

    onward = another(cluster, made.target)
    onward.config["workflows"] = {"onward": onward.workflow}
    done(cli, onward, "run onward", "verify onward", "switch onward --yes")
    with pytest.raises(ShardferryError, match="workflow onward has fenced items"):
        command(made, "reverse")


def test_a_refusal_in_reverse_replication_does_not_advise_dropping_the_table(cluster):
    made = with_items(cluster())
    command(made, "switch")
    made.source.run("ALTER TABLE items ADD CHECK (n < 5)")
    made.target.run("UPDATE items SET n = 9 WHERE id = 1")
    assert "`target` means the move's source" in made.try_sync()["items"]
    made.source.run("CREATE TRIGGER never BEFORE INSERT ON items FOR EACH ROW SIGNAL SQLSTATE '45000'")
    reason = made.try_sync()["items"]
    assert "Fix the table on the source. Do not drop it" in reason and "drop it there" not in reason


@pytest.mark.slow
def test_a_column_that_the_switch_itself_drops_is_carried_back_once_it_returns(cluster):
    made = with_items(cluster())
    made.source.run("ALTER TABLE items DROP n")
    assert command(made, "switch").warnings == []
    for database in (made.source, made.target):
        database.run("ALTER TABLE items ADD n INT")
    made.target.run("UPDATE items SET n = 42 WHERE id = 1")
    command(made, "reverse")
    assert rows(made.sources)[:2] == [(1, 42), (2, None)]


@pytest.mark.slow
def test_a_column_that_was_never_carried_back_cannot_pass_for_current(cluster):
    made = with_items(cluster())
    made.target.run("ALTER TABLE items ADD note INT")
    assert command(verified(made), "switch").warnings == ["only the target has items.note, so it is not carried back"]
    made.source.run("ALTER TABLE items ADD NOTE INT")
    made.target.run("UPDATE items SET n = 1, note = 42 WHERE id = 1")
    with pytest.raises(ShardferryError, match=r"items\.note at the switch.*Drop it on the source"):
        command(made, "reverse")
    made.source.run("ALTER TABLE items DROP note")
    command(made, "reverse")
    assert rows(made.sources)[0] == (1, 1)


def test_a_child_that_stays_is_warned_of(cluster):
    made = cluster(tables={"ignore": ["tags"]})
    made.source.run(ITEMS, "CREATE TABLE tags (id BIGINT PRIMARY KEY, FOREIGN KEY (id) REFERENCES items (id))")
    [warning] = command(verified(made), "switch", Steps(dry_run=True)).warnings
    assert warning.startswith("tags stays, and has a foreign key to items")


@pytest.mark.parametrize("shards", [(1, 2), (2, 1)])
def test_excluded_columns_rule_out_reverse_replication_where_a_row_can_change_shard(cluster, shards):
    rule = ("hash", "n")
    made = cluster(*shards, source_rule=rule, target_rule=rule, exclude_columns={"*": ["secret"]})
    made.each_source(
        "CREATE TABLE loose (id INT PRIMARY KEY, n BIGINT NOT NULL, secret INT)",
        "CREATE TABLE fixed (id INT, n BIGINT, secret INT, PRIMARY KEY (id, n))",
    )
    with pytest.raises(ConfigError, match=r"loose is sharded by n.*--no-reverse") as refusal:
        command(verified(made), "switch", leave_behind=True)
    assert "fixed" not in str(refusal.value)
    assert command(made, "switch", Steps(dry_run=True), leave_behind=True, no_reverse=True).taken


@pytest.mark.slow
def test_a_keyrange_names_the_shards_that_take_its_writes(cluster, cli):
    made = with_items(cluster(2, ["-40", "40-80", "80-"]))
    for name, new_side in (("switch", "new (-40, 40-80)"), ("reverse", "old (-80)")):
        assert f"{new_side} takes the writes of keyrange -80." in cli(made, name, "move", "--yes", "--keyrange=-80").out
