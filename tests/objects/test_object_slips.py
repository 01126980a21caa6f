"""Definitions that change, clash or go missing around a cutover: none is lost, and none comes back unasked."""

import re

import pytest

from shardferry.cutover import Steps
from shardferry.engine import objects
from shardferry.errors import ConfigError, ShardferryError
from support.application import (
    documented_grants,
    enabled_events,
    new_account,
    objects_in,
    run_as,
    triggers_in,
    trusting_function_creators,
)
from support.cutovers import ITEMS, command, kill_at, verified, with_items, writable
from support.mariadb import find_mariadbd
from support.replica import admin
from support.servers import MySQLServer

soak = pytest.mark.soak
EVENT = "CREATE EVENT e ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DO DELETE FROM items"
ADDS_ONE = "CREATE TRIGGER t BEFORE INSERT ON items FOR EACH ROW SET NEW.n = NEW.n + 1"
TIMES = "CREATE {} FUNCTION f(n INT) RETURNS INT DETERMINISTIC RETURN {} * n"
CALLS = "CREATE {} TRIGGER t BEFORE INSERT ON items FOR EACH ROW SET NEW.n = f(NEW.n)"


def test_a_definer_whose_privileges_cannot_be_read_is_tried(cluster, cli, mysql):
    c = cluster()
    user = new_account([c.source], ("ALL", False))
    definer = f"DEFINER={user}"
    c.source.run(ITEMS, TIMES.format(definer, 2), CALLS.format(definer), f"CREATE {definer} VIEW v AS TABLE items")
    run_as(c, *documented_grants("cutover.md", "schema-objects.md"))
    with trusting_function_creators(mysql):
        assert f"the privileges of definer {user}@% on the target cannot be read" in cli(c, "check").out
        with pytest.raises(ShardferryError, match=f"needs function f, and its definer {user}@% lacks privileges"):
            command(verified(c), "switch")
        admin(mysql, f"GRANT EXECUTE, TRIGGER ON {c.target.name}.* TO {user}")
        warnings = " ".join(command(c, "switch").warnings)
        assert "view v may fail" in warnings and "trigger t will run as" in warnings
        admin(mysql, f"GRANT SELECT, UPDATE ON {c.target.name}.* TO {user}")
        assert c.target.run("INSERT INTO items VALUES (1, 4)", "TABLE v") == [(1, 8)]
    assert objects_in(c.target) == {"f", "v"}


@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        ("DROP FUNCTION f", "trigger t needs function f, which is not in keyspace old"),
        ("CREATE TRIGGER t BEFORE INSERT ON stays FOR EACH ROW DO 0", "table stays has a trigger of that name"),
    ],
)
def test_reverse_refuses_a_source_on_which_its_trigger_would_fail(cluster, slip, cause):
    c = with_items(cluster(tables={"include": ["items"]}))
    c.source.run("CREATE TABLE stays (n INT)", TIMES.format("", 2), CALLS.format(""))
    command(c, "switch")
    c.source.run(slip)
    before = triggers_in(c.source)
    with pytest.raises(ShardferryError, match=cause):
        command(c, "reverse")
    assert (writable(c), triggers_in(c.source)) == (([], ["-"]), before)


@pytest.mark.slow
def test_complete_leaves_an_object_that_has_a_retired_name(cluster):
    c = with_items(cluster(tables={"ignore": ["_p_*"]}))
    c.source.run("CREATE PROCEDURE p() SELECT * FROM items", "CREATE PROCEDURE _p_old() SELECT 'mine'")
    command(c, "switch")
    assert "the name _p_old is taken" in " ".join(command(c, "complete").warnings)
    command(c, "complete", drop=True)
    assert (objects_in(c.source), c.source.value("CALL _p_old()")) == ({"p", "_p_old"}, "mine")


@soak
def test_an_event_that_was_disabled_on_the_target_stays_so(cluster):
    c = with_items(cluster())
    c.source.run(EVENT)
    command(c, "switch")
    c.target.run("ALTER EVENT e DISABLE")
    for name in ("reverse", "recover", "switch"):
        command(c, name)
        assert enabled_events(c.source) == enabled_events(verified(c).target if name != "switch" else c.target) == set()


@soak
def test_an_event_that_was_created_on_the_target_runs_whenever_that_takes_the_writes(cluster):
    c = with_items(cluster())
    command(c, "switch")
    c.target.run(EVENT)
    command(c, "reverse")
    assert enabled_events(c.target) == set()
    command(verified(c), "switch")
    assert enabled_events(c.target) == {"e"}


@soak
def test_an_event_that_arrives_after_the_switch_is_named_and_kept(cluster, cli, mysql):
    c = with_items(cluster())
    c.source.run(EVENT)
    user = run_as(c, *documented_grants("cutover.md"))
    with trusting_function_creators(mysql):
        command(c, "switch")
        admin(mysql, f"GRANT ALL ON *.* TO {user}")
        c.sync()
        assert "event e (moved): the switch did not hand it over" in cli(c, "status").out
        assert "event e stays on the source" in " ".join(command(c, "complete", drop=True).warnings)
    assert (enabled_events(c.source), objects_in(c.target), enabled_events(c.target)) == ({"e"}, {"e"}, set())


@soak
def test_a_trigger_that_was_dropped_on_the_target_does_not_come_back_with_a_rollback(cluster):
    c = with_items(cluster())
    c.source.run(ADDS_ONE)
    command(c, "switch")
    c.target.run("DROP TRIGGER t")
    command(c, "reverse")
    kill_at(verified(c), "switch", "record the commit point")
    command(c, "recover")
    assert (triggers_in(c.source), writable(c)) == ([], (["-"], []))


@soak
def test_recover_keeps_and_names_a_trigger_that_was_changed_on_the_target(cluster, mysql):
    c = with_items(cluster(1, 2))
    c.source.run(ADDS_ONE)
    before = triggers_in(c.source)
    command(c, "switch")
    kept, lost = c.targets.values()
    kept.run("DROP TRIGGER t", f"{ADDS_ONE}00")
    admin(mysql, f"DROP DATABASE {lost.name}", f"CREATE DATABASE {lost.name}")
    assert "trigger t on target shard -80 differs from the source's" in " ".join(command(c, "recover").warnings)
    assert (triggers_in(c.source), triggers_in(kept)) == (before, [])
    assert "NEW.n + 100" in kept.value("SELECT record FROM _shardferry_objects WHERE name = 'triggers'")


def test_a_routine_that_changes_during_the_switch_rolls_it_back(cluster):
    c = cluster()
    c.source.run(ITEMS, TIMES.format("", 2))
    steps = Steps(observer=lambda step: step == "catch up" and c.source.run("DROP FUNCTION f", TIMES.format("", 3)))
    with pytest.raises(ShardferryError, match="has just been changed"):
        command(verified(c), "switch", steps)
    command(c, "switch")
    assert c.target.value("SELECT f(1)") == 3


@soak
def test_a_worker_that_has_read_an_older_definition_cannot_undo_the_switchs(cluster, monkeypatch):
    c = cluster()
    c.source.run(ITEMS, TIMES.format("", 2))
    with verified(c).move() as move:
        older = objects.read_sources(move.catalog(), ["-"], move.connections)
        c.source.run("DROP FUNCTION f", TIMES.format("", 3))
        monkeypatch.setattr(objects, "read_sources", lambda *_: older)
        seen = []

        def work(step):
            if step.startswith("record that a switch"):
                objects.move_objects(move)
                seen.append(c.target.value("SELECT f(1)"))

        command(c, "switch", Steps(observer=work))
    assert (seen, c.target.value("SELECT f(1)")) == ([2], 3)


def test_a_source_whose_database_is_gone_takes_no_object_with_it(cluster, mysql):
    c = cluster()
    c.source.run(ITEMS, TIMES.format("", 2))
    c.sync()
    admin(mysql, f"DROP DATABASE {c.source.name}")
    with c.move() as move:
        objects.move_objects(move)
    assert objects_in(c.target) == {"f"}


@soak
def test_a_triggers_table_that_is_not_replicated_is_named(cluster):
    c = with_items(cluster(tables={"include": ["items"]}))
    for side in (c.source, c.target):
        side.run("CREATE TABLE log (id INT)")
    logs = "CREATE TRIGGER t AFTER INSERT ON items FOR EACH ROW INSERT INTO {}.log VALUES (NEW.id)"
    c.source.run(logs.format(c.target.name))
    with pytest.raises(ConfigError, match=r"in the target's own database.*--no-reverse"):
        command(c, "switch")
    c.source.run("DROP TRIGGER t", logs.format(c.source.name))
    assert "trigger t uses table log, which is not replicated" in " ".join(command(c, "switch").warnings)


@soak
def test_a_trigger_needs_no_more_than_it_did_without_reverse_replication(cluster, mysql):
    """Its table's own TRIGGER privilege is enough, and another table's column may have an excluded one's name."""
    c = cluster(exclude_columns={"items": ["n"]})
    counts = "CREATE TRIGGER t AFTER INSERT ON items FOR EACH ROW UPDATE totals SET n = n + 1"
    c.source.run(ITEMS, "CREATE TABLE totals (id INT PRIMARY KEY, n INT)", "INSERT INTO totals VALUES (1, 0)", counts)
    verified(c)
    user = run_as(c, *((names.replace(", TRIGGER", ""), scope) for names, scope in documented_grants("cutover.md")))
    tables = (f"{side.name}.{table}" for side in (c.source, c.target) for table in ("items", "totals"))
    admin(mysql, *(f"GRANT TRIGGER ON {table} TO {user}" for table in tables))
    with trusting_function_creators(mysql):
        command(c, "switch", no_reverse=True, leave_behind=True)
    assert c.target.run("INSERT INTO items VALUES (1)", "SELECT n FROM totals") == [(1,)]


@pytest.mark.parametrize("server", ["mysql", pytest.param("mariadb", marks=soak)])
def test_text_in_other_character_sets_and_modes_arrives_as_it_is(cluster, request, server):
    c = cluster(server=request.getfixturevalue(server))
    c.source.run(ITEMS, "CREATE TABLE `é` (id INT PRIMARY KEY)")
    counts = f"RETURN (SELECT CONCAT('表', COUNT(*)) FROM {c.source.name}.items WHERE 'a' = 'a')"
    for charset, mode, statement in [
        ("sjis", "", f"CREATE FUNCTION counted() RETURNS VARCHAR(9) CHARSET utf8mb4 READS SQL DATA {counts}"),
        ("latin1", "", "CREATE PROCEDURE inner_comment() CREATE TEMPORARY TABLE x (a INT\n    COMMENT 'é')"),
        ("latin1", "NO_BACKSLASH_ESCAPES", "CREATE PROCEDURE commented() COMMENT 'é\\b''c\nd' SELECT * FROM `é`"),
        ("latin1", "NO_BACKSLASH_ESCAPES", EVENT.replace(" DO ", " COMMENT 'a\\b' DO ")),
    ]:
        with c.source.connect() as client:
            client.query(f"SET NAMES {charset}, sql_mode = '{mode}'")
            client.query(statement.encode(charset))
    c.sync()
    c.source.run("INSERT INTO items VALUES (1, 1)")
    assert c.target.value("SELECT counted()") == "表0"
    for sql in (
        "SELECT ROUTINE_NAME, ROUTINE_COMMENT, ROUTINE_DEFINITION FROM information_schema.ROUTINES"
        " WHERE ROUTINE_SCHEMA = DATABASE() AND ROUTINE_TYPE = 'PROCEDURE' ORDER BY 1",
        "SELECT EVENT_COMMENT FROM information_schema.EVENTS WHERE EVENT_SCHEMA = DATABASE()",
    ):
        assert c.target.run(sql) == c.source.run(sql)
    c.workflow["tables"] = {"ignore": ["é"]}
    assert "procedure commented is not moved: it needs table é" in " ".join(command(verified(c), "switch").warnings)


@soak
@pytest.mark.parametrize(
    ("servers", "body", "cause"),
    [
        ("mysql mariadb", "DO UUID_TO_BIN(UUID())", r"it calls UUID_TO_BIN\(\), which"),
        ("mariadb mysql", "DO JSON_COMPACT('1')", r"it calls JSON_COMPACT\(\), which"),
        ("mariadb mysql", "FOR i IN 1..2 DO DO i; END FOR", "its definition is refused"),
    ],
)
def test_sql_that_the_target_does_not_understand_is_known_before_the_copy(cluster, cli, request, servers, body, cause):
    one, other = map(request.getfixturevalue, servers.split())
    c = cluster(server=one, target_server=other)
    trigger = f"CREATE TRIGGER t BEFORE INSERT ON items FOR EACH ROW BEGIN {body}; END"
    c.source.run(ITEMS, trigger, f"CREATE PROCEDURE p() BEGIN {body}; END", "CREATE PROCEDURE fine() DO CONCAT(NOW())")
    before = other.databases()
    said = cli(c, "check").out
    assert re.search(f"procedure p is not moved: {cause}", said) and re.search(f"t cannot be moved: {cause}", said)
    assert other.databases() == before
    with pytest.raises(ShardferryError, match=cause):
        command(verified(c), "switch", Steps(dry_run=True))
    assert objects_in(c.target) == {"fine"}


def test_a_definer_that_could_not_run_its_triggers_body_is_replaced(cluster, cli, mysql):
    c = cluster()
    user = new_account([c.source], ("ALL", False))
    admin(mysql, f"GRANT TRIGGER ON {c.target.name}.* TO {user}")
    logs = f"CREATE DEFINER={user} TRIGGER t AFTER INSERT ON items FOR EACH ROW INSERT INTO log VALUES (NEW.id)"
    c.source.run(ITEMS, "CREATE TABLE log (id INT PRIMARY KEY)", logs)
    assert f"its definer {user}@% lacks INSERT, SELECT on" in cli(c, "check").out
    command(verified(c), "switch")
    assert c.target.run("INSERT INTO items VALUES (1, 1)", "SELECT * FROM log") == [(1,)]


def test_objects_of_other_databases_that_use_a_moved_table_are_named(cluster, cli):
    c, other = cluster(), cluster().source
    c.source.run(ITEMS)
    items = f"{c.source.name}.items"
    other.run(ITEMS, f"CREATE VIEW v AS SELECT * FROM {items}", f"CREATE PROCEDURE p() DELETE FROM {items}_2")
    other.run(f"CREATE TRIGGER t AFTER INSERT ON items FOR EACH ROW DELETE FROM {items}")
    named = re.findall(r"(\w+ \S+) stays on the source's server", cli(c, "check").out)
    assert named == [f"trigger {other.name}.t", f"view {other.name}.v"]


@soak
def test_views_and_triggers_go_to_a_target_that_folds_names_and_back(cluster, tmp_path):
    with MySQLServer(find_mariadbd(), tmp_path / "folding", ["--lower-case-table-names=1"]) as server:
        c = cluster(target_server=server)
        c.source.run(ITEMS.replace("items", "Items"), "CREATE VIEW MyView AS SELECT * FROM Items")
        c.source.run(ADDS_ONE.replace("items", "Items"))
        before = triggers_in(c.source)
        command(verified(c), "switch")
        c.target.run("INSERT INTO Items VALUES (1, 1)", "CREATE PROCEDURE added() DO 0")
        warnings = [each for each in command(c, "reverse").warnings if " on the target" in each]
        assert [each.split(",")[0] for each in warnings] == ["procedure added was created on the target"]
        assert (triggers_in(c.source), triggers_in(c.target)) == (before, [])
        assert c.source.run("SELECT * FROM MyView") == [(1, 2)]
