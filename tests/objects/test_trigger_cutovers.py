"""What stands in the way of a trigger is known to `check`, and refused by `switch` before anything changes."""

import pytest

from shardferry.cutover import Steps
from shardferry.errors import ConfigError, ShardferryError
from shardferry.sharding import KeyRange
from support.application import documented_grants, new_account, run_as, triggers_in, trusting_function_creators
from support.cutovers import ITEMS, command, verified, with_items, writable
from support.replica import admin

LOG = "CREATE TABLE log (id INT AUTO_INCREMENT PRIMARY KEY, item BIGINT)"
LOGS = "CREATE {} TRIGGER logs AFTER INSERT ON items FOR EACH ROW INSERT INTO log (item) VALUES (NEW.id)"


def predicted(cli, c):
    """By cause, the remedy of each refusal that `check` foresees."""
    findings = cli(c, "check", "--json").json["findings"]
    return {each["cause"]: each["remedy"] for each in findings if each["cause"].startswith("`switch` will refuse")}


@pytest.mark.parametrize(
    ("statements", "workflow", "cause"),
    [
        ([LOG, LOGS.format("")], {"tables": {"ignore": ["log"]}}, "trigger logs needs table log"),
        (
            [
                "CREATE FUNCTION twice(n INT) RETURNS INT DETERMINISTIC RETURN 2 * n",
                "CREATE TRIGGER t BEFORE INSERT ON items FOR EACH ROW SET NEW.n = twice(NEW.n)",
            ],
            {"tables": {"ignore": ["twice"]}},
            "trigger t needs function twice",
        ),
        (
            [LOG, "CREATE PROCEDURE p() DELETE FROM log", "CREATE TRIGGER t AFTER INSERT ON items FOR EACH ROW CALL p"],
            {"tables": {"ignore": ["log"]}},
            "trigger t needs procedure p",
        ),
        ([LOG, LOGS.format("")], {"exclude_columns": {"log": ["item"]}}, "uses log.item, which is excluded"),
    ],
)
def test_a_trigger_that_would_fail_on_the_target_is_refused(cluster, cli, statements, workflow, cause):
    c = cluster(**workflow)
    c.source.run(ITEMS, *statements)
    assert any(cause in each for each in predicted(cli, c))
    with pytest.raises(ShardferryError, match=cause):
        command(verified(c), "switch", no_reverse=True, leave_behind=True)
    assert writable(c)[0] == ["-"]


def test_a_function_that_the_account_may_not_even_list_is_still_missed(cluster, cli, mysql):
    c = cluster()
    user = run_as(c, *documented_grants("cutover.md"))
    c.source.run(ITEMS, "CREATE FUNCTION twice(n INT) RETURNS INT DETERMINISTIC RETURN 2 * n")
    body = "SET NEW.n = twice(COALESCE(CAST(NEW.n AS DECIMAL(5)), (SELECT COUNT(*) FROM DUAL WHERE 1 IN (1)), NOW()))"
    c.source.run(f"CREATE DEFINER={user} TRIGGER t BEFORE INSERT ON items FOR EACH ROW {body}")
    with trusting_function_creators(mysql):
        assert [cause.split()[6:8] for cause in predicted(cli, c) if " needs " in cause] == [["function", "twice,"]]
        with pytest.raises(ShardferryError, match="needs function twice"):
            command(verified(c), "switch", no_reverse=True)


@pytest.mark.slow
@pytest.mark.parametrize("is_root", [False, True])
def test_a_reversible_switch_needs_the_grants_that_check_prints(cluster, cli, mysql, is_root):
    c = cluster()
    definer = "CURRENT_USER" if is_root else new_account([c.source, c.target], ("ALL", False))
    c.source.run(ITEMS, LOG, LOGS.format(f"DEFINER={definer}"))
    run_as(c, *documented_grants("cutover.md"))
    before = triggers_in(c.source)
    with trusting_function_creators(mysql):
        [(cause, remedy)] = predicted(cli, c).items()
        assert "trigger logs could not be created again" in cause
        with pytest.raises(ConfigError, match=r"SET_ANY_DEFINER.*--no-reverse"):
            command(verified(c), "switch")
        admin(mysql, *remedy.removeprefix("Run: ").split(";")[:-1])
        assert predicted(cli, c) == {}
        command(c, "switch")
        assert triggers_in(c.target) == before
        command(c, "reverse")
    assert triggers_in(c.source) == before


@pytest.mark.slow
def test_a_definer_without_rights_on_the_target_is_replaced_there_and_comes_back(cluster, mysql):
    c = cluster()
    definer = new_account([c.source], ("ALL", False))
    c.source.run(ITEMS, LOG, LOGS.format(f"DEFINER={definer}"))
    user, before = run_as(c, *documented_grants("cutover.md", "schema-objects.md")), triggers_in(c.source)
    with trusting_function_creators(mysql):
        warnings = " ".join(command(verified(c), "switch").warnings)
        assert f"trigger logs will run as {user}@%, and not as {definer}@%" in warnings
        c.target.run("INSERT INTO items VALUES (1, 0)")
        command(c, "reverse")
    assert (triggers_in(c.source), c.source.run("SELECT item FROM log")) == (before, [(1,)])


@pytest.mark.slow
def test_triggers_that_were_changed_on_the_target_go_back_as_they_are(cluster):
    c = cluster()
    add = "CREATE TRIGGER {} BEFORE INSERT ON items FOR EACH ROW SET NEW.n = NEW.n + {}"
    c.source.run(ITEMS, add.format("changed", 1), add.format("dropped", 10))
    command(verified(c), "switch")
    c.target.run("DROP TRIGGER changed", "DROP TRIGGER dropped", add.format("changed", 2), add.format("added", 100))
    assert "trigger dropped is gone from the target" in " ".join(command(c, "reverse").warnings)
    c.source.run("INSERT INTO items VALUES (1, 0)")
    c.sync()
    assert c.source.run("SELECT n FROM items") == c.target.run("SELECT n FROM items") == [(102,)]


@pytest.mark.slow
def test_a_trigger_made_on_the_fenced_source_blocks_its_table_and_never_fires(cluster):
    c = cluster()
    c.source.run(ITEMS, LOG)
    command(verified(c), "switch")
    for side in (c.source, c.target):
        side.run(LOGS.format(""))
    c.target.run("INSERT INTO items VALUES (1, 0)")
    assert "trigger logs" in c.try_sync()["items"]
    c.source.run("DROP TRIGGER logs")
    command(c, "reverse")
    assert c.source.run("SELECT * FROM log") == [(1, 1)]
    assert [name for name, *_ in triggers_in(c.source)] == ["logs"]


def test_a_trigger_that_is_made_during_the_switch_rolls_it_back(cluster):
    c = cluster()
    c.source.run(ITEMS, LOG)
    steps = Steps(observer=lambda step: step == "catch up" and c.source.run(LOGS.format("")))
    with pytest.raises(ShardferryError, match="has just been changed"):
        command(verified(c), "switch", steps)
    assert writable(c) == (["-"], [])


@pytest.mark.slow
def test_a_split_switches_its_triggers_part_by_part(cluster):
    c = cluster(2, 4)
    c.each_source("CREATE TABLE log (id BIGINT PRIMARY KEY, n INT NOT NULL)")
    with_items(c).each_source(
        "CREATE TRIGGER logs AFTER UPDATE ON items FOR EACH ROW"
        " INSERT INTO log VALUES (NEW.id, 1) ON DUPLICATE KEY UPDATE n = n + 1"
    )

    def update_all(*databases):
        for database in databases:
            database.run("UPDATE items SET n = n + 1")
        c.sync()

    targets = [*c.targets.values()]
    command(c, "switch", keyrange=KeyRange.parse("-80"))
    update_all(*targets[:2], c.sources["80-"])
    command(c, "reverse", keyrange=KeyRange.parse("-80"))
    update_all(*c.sources.values())
    c.assert_equal()
    assert sorted(row for each in targets for row in each.run("SELECT * FROM log")) == [(n, 2) for n in range(1, 41)]


def test_check_lists_every_obstacle_before_the_first_copy(cluster, cli):
    c = cluster(["eu", "us"], 1, source_rule=None, row_filters={"notes": "n > 0"}, tables={"ignore": ["owners"]})
    c.each_source(
        "CREATE TABLE owners (id INT PRIMARY KEY)",
        "CREATE TABLE pets (id INT PRIMARY KEY, o INT, FOREIGN KEY (o) REFERENCES owners (id) ON DELETE CASCADE)",
        "CREATE TABLE notes (n INT)",
    )
    c.source.run("CREATE TRIGGER t BEFORE INSERT ON pets FOR EACH ROW DO 0")
    causes = " | ".join(predicted(cli, c))
    expected = (
        "owners does not move",
        "filtered rows of notes",
        "sharded by hand",
        "notes has no key",
        "disagree on the",
    )
    assert [each for each in expected if each not in causes] == []


@pytest.mark.soak
def test_nothing_is_carried_back_while_a_reader_keeps_the_sources_triggers_from_being_dropped(cluster):
    c = cluster()
    c.source.run(ITEMS, LOG, LOGS.format(""))
    with c.source.connect() as reader:

        def begin_reading(step):
            if step.startswith("save the triggers") and not reader.server_status & 1:
                reader.begin()
                reader.cursor().execute("SELECT * FROM items")

        with pytest.raises(ShardferryError, match="takes the writes, but none is carried"):
            command(verified(c), "switch", Steps(observer=begin_reading), timeout=2)
        c.target.run("INSERT INTO items VALUES (1, 0)")
        c.sync()
        assert c.source.count("items") == 0
    command(c, "switch")
    c.sync()
    assert c.source.run("SELECT * FROM log") == [(1, 1)]
