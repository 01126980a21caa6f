"""Views, routines and events reach the target as they are, are followed, and are named when they stay behind."""

import subprocess
import sys

import pytest

from support import release
from support.application import (
    OBJECTS,
    documented_grants,
    enabled_events,
    new_account,
    objects_in,
    open_shop,
    run_as,
    trusting_function_creators,
)
from support.cluster import wait_for
from support.cutovers import command, verified, with_items
from support.replica import admin, executed

soak = pytest.mark.soak
DESCRIBED = (
    "SELECT TABLE_NAME, DEFINER, SECURITY_TYPE, CHECK_OPTION, CHARACTER_SET_CLIENT, COLLATION_CONNECTION"
    " FROM information_schema.VIEWS WHERE TABLE_SCHEMA = DATABASE() ORDER BY 1",
    "SELECT ROUTINE_NAME, DEFINER, SECURITY_TYPE, SQL_MODE, ROUTINE_COMMENT, IS_DETERMINISTIC, CHARACTER_SET_CLIENT,"
    " COLLATION_CONNECTION, DATABASE_COLLATION FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE()"
    " ORDER BY 1",
    "SELECT EVENT_NAME, DEFINER, SQL_MODE, TIME_ZONE, STARTS, INTERVAL_VALUE, EVENT_COMMENT, CHARACTER_SET_CLIENT"
    " FROM information_schema.EVENTS WHERE EVENT_SCHEMA = DATABASE() ORDER BY 1",
    "SELECT DEFAULT_CHARACTER_SET_NAME, DEFAULT_COLLATION_NAME FROM information_schema.SCHEMATA"
    " WHERE SCHEMA_NAME = DATABASE()",
)


def warnings_of(cli, c):
    """The causes that `check` gives, which `plan` must give too."""
    checked = cli(c, "check", "--json")
    assert checked.code == 0, checked
    causes = {each["cause"]: each["remedy"] for each in checked.json["findings"]}
    planned = {each["cause"] for each in cli(c, "plan", "move", "--json").json["warnings"]}
    assert planned <= causes.keys()
    assert {cause for cause in causes if " is not moved" in cause and "`switch`" not in cause} <= planned
    return causes


def not_moved(cli, c):
    found = (cause.partition(" is not moved: ") for cause in warnings_of(cli, c))
    return {name: why for name, is_named, why in found if is_named}


@pytest.mark.slow
@pytest.mark.parametrize("server", ["mysql", pytest.param("mariadb", marks=soak)])
def test_each_keeps_its_definer_and_settings_and_names_the_targets_database(cluster, request, server):
    c = cluster(1, 2, server=request.getfixturevalue(server))
    db, definer = c.source.name, new_account([c.source, *c.targets.values()], ("ALL", False))
    c.source.run(f"ALTER DATABASE {db} COLLATE latin1_german1_ci", "CREATE TABLE t (id INT PRIMARY KEY)")
    c.source.insert("t", [(n,) for n in range(1, 9)])
    with c.source.connect() as old_client:
        for statement in (
            "SET NAMES latin1, time_zone = '+05:30', sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PIPES_AS_CONCAT'",
            f"""CREATE DEFINER={definer} FUNCTION "café"() RETURNS VARCHAR(99) READS SQL DATA COMMENT 'crème'
                RETURN (SELECT 'é\\' || COUNT(*) || '{db}.t' FROM "{db}"."t" -- {db}.t\n)""",
            f"""CREATE DEFINER={definer} VIEW "vé" AS SELECT id, 'é' AS "é" FROM {db}.t WITH CHECK OPTION""",
            f"CREATE PROCEDURE aliased() SELECT {db}.id FROM {db}.t AS {db} ORDER BY {db}.id",
            f"CREATE DEFINER={definer} EVENT purge_all ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' COMMENT 'à' DO DO 0",
        ):
            old_client.query(statement.encode("latin1"))
    c.source.run(f"ALTER DATABASE {db} COLLATE utf8mb4_unicode_ci")
    c.sync()
    for target in c.targets.values():
        ids = target.run("SELECT id FROM t ORDER BY id")
        assert 0 < len(ids) < 8
        assert [target.run(sql) for sql in DESCRIBED] == [c.source.run(sql) for sql in DESCRIBED]
        assert target.value("SELECT café()") == f"é\\{len(ids)}{db}.t"
        assert target.run("SELECT id, é FROM vé ORDER BY id") == [(n, "é") for (n,) in ids]
        assert target.run("CALL aliased()") == ids
        assert enabled_events(target) == set()
    events = c.source.run(DESCRIBED[2])
    command(verified(c), "switch")
    assert [enabled_events(each) for each in (c.source, *c.targets.values())] == [set(), {"purge_all"}, {"purge_all"}]
    assert c.target.run(DESCRIBED[2]) == c.source.run(DESCRIBED[2]) == events


@pytest.mark.slow
def test_changes_are_followed_and_a_definition_of_the_targets_own_is_left_alone(cluster, cli):
    c = with_items(cluster())
    c.source.run(*(f"CREATE VIEW {name} AS SELECT 1 AS n" for name in ("changed", "dropped", "edited", "same", "own")))
    c.source.run("CREATE PROCEDURE p() SELECT 1")
    c.target.run("CREATE VIEW same AS SELECT 1 AS n", "CREATE VIEW own AS SELECT 7 AS n")
    c.sync()
    c.target.run("CREATE OR REPLACE VIEW edited AS SELECT 8 AS n")
    c.source.run(*(f"CREATE OR REPLACE VIEW {name} AS SELECT 2 AS n" for name in ("edited", "same", "own")))
    c.source.run("ALTER TABLE items ADD m INT DEFAULT 2", "ALTER VIEW changed AS SELECT MAX(m) AS n FROM items")
    c.source.run("DROP VIEW dropped", "DROP PROCEDURE p", "CREATE PROCEDURE p() SELECT 2")
    c.sync()
    found = {name: c.target.value(f"SELECT n FROM {name}") for name in objects_in(c.target) - {"p"}}
    assert (found, c.target.value("CALL p()")) == ({"changed": 2, "edited": 8, "same": 2, "own": 7}, 2)
    reasons = {"view edited": "it has been changed on the target", "view own": "the target has another of its name"}
    assert not_moved(cli, c) == reasons
    shown = cli(c, "status", "move", "--json").json["objects"]
    assert {f"view {each['name']}": each["reason"] for each in shown if each["state"] != "moved"} == reasons
    assert "Views, routines and events: 3 moved, 2 not moved." in cli(c, "status").out
    assert "view edited stays on the target" in " ".join(command(c, "cancel").warnings)
    assert objects_in(c.target) == {"edited", "same", "own"}
    assert objects_in(c.source) == {"changed", "edited", "same", "own", "p"}


def test_a_run_with_nothing_to_do_and_check_write_nothing(cluster, cli, mysql):
    c = cluster()
    open_shop(c)
    before = executed(mysql)
    warnings_of(cli, c)
    assert executed(mysql) == before
    c.sync()
    created = c.target.run("SELECT ROUTINE_NAME, CREATED FROM information_schema.ROUTINES")
    c.target.run("ALTER TABLE _shardferry_objects ADD written TIMESTAMP(6) DEFAULT NOW(6)")
    written = c.target.run("SELECT * FROM _shardferry_objects")
    c.sync()
    assert c.target.run("SELECT * FROM _shardferry_objects") == written
    assert c.target.run("SELECT ROUTINE_NAME, CREATED FROM information_schema.ROUTINES") == created


@soak
def test_a_follower_follows_them(cluster):
    c = with_items(cluster())
    c.start("run", "--follow")
    c.source.run("CREATE VIEW v AS SELECT * FROM items")
    wait_for(lambda: objects_in(c.target) == {"v"})
    c.source.run("DROP VIEW v")
    wait_for(lambda: objects_in(c.target) == set())


PARTS = (
    "CREATE TABLE orders (id INT PRIMARY KEY, address INT)",
    "CREATE TABLE address (id INT PRIMARY KEY)",
    "CREATE FUNCTION tax(n INT) RETURNS INT DETERMINISTIC RETURN n",
    "CREATE VIEW taxed AS SELECT tax(id) AS id, address FROM orders",
    "CREATE VIEW report AS SELECT * FROM taxed",
    "CREATE VIEW places AS SELECT a.id FROM orders o JOIN address a ON a.id = o.address",
    "CREATE PROCEDURE show_places() SELECT * FROM places",
    "CREATE EVENT idle ON SCHEDULE EVERY 1 DAY DO DO 0",
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tables", "moved"),
    [
        ({"include": ["orders"]}, {"tax", "taxed", "report"}),
        ({"include": ["orders", "taxed"]}, {"tax", "taxed"}),
        ({"include": ["*"], "ignore": ["tax", "idle"]}, {"places", "show_places"}),
        ({"include": ["orders", "address", "show_*"]}, {"places", "show_places"}),
    ],
)
def test_a_workflow_takes_the_objects_of_its_tables_and_names_the_rest(cluster, cli, tables, moved):
    c = cluster(tables=tables)
    c.source.run(*PARTS)
    staying = objects_in(c.source) - moved
    assert {name.split()[1] for name in not_moved(cli, c)} == staying
    assert not [cause for cause in warnings_of(cli, c) if "no table matches" in cause]
    assert objects_in(verified(c).target) == moved
    warnings = " ".join(command(c, "switch").warnings)
    assert all(f" {name} is not moved" in warnings for name in staying)
    assert enabled_events(c.source) == {"idle"}
    command(c, "complete", drop=True)
    needed = {"tax"} | ({"taxed"} if "report" in staying else set())
    assert objects_in(c.source) == staying | needed


@pytest.mark.slow
def test_a_missing_privilege_is_a_warning_that_names_the_object_and_its_grant_moves_it(cluster, cli, mysql):
    c = cluster()
    open_shop(c)
    c.source.run("DROP TRIGGER a_book", "DROP TRIGGER b_price", "DROP TRIGGER c_first")
    run_as(c, *documented_grants("cutover.md"))
    with trusting_function_creators(mysql):
        assert not_moved(cli, c).keys() == {"view y_rentals", "view x_totals", "view a_revenue"}
        assert any("may not list events" in cause for cause in warnings_of(cli, c))
        result = cli(c, "run")
        assert (result.code, "view x_totals is not moved" in result.err, objects_in(c.target)) == (0, True, set())
        # Each round of grants shows more: first the objects, then their definitions, then their definers.
        for _ in range(4):
            remedies = {remedy for remedy in warnings_of(cli, c).values() if (remedy or "").startswith("Run: GRANT")}
            if not remedies:
                break
            admin(mysql, *(grant for remedy in remedies for grant in remedy[5:].split(";")[:-1]))
        assert not_moved(cli, c) == {}
        c.sync()
    assert objects_in(c.target) == OBJECTS


def test_a_sharded_target_is_told_what_each_shard_sees_and_runs(cluster, cli):
    c = cluster(1, 2)
    c.source.run(*PARTS)
    causes = warnings_of(cli, c)
    assert "each of the 2 target shards would run event idle, on its own rows" in causes
    assert "view report sees the rows of one shard only" in causes
    assert not [cause for cause in causes if "function tax" in cause]


@pytest.mark.slow
def test_source_shards_that_merge_must_agree(cluster, cli):
    c = with_items(cluster(2, 1))
    for number, source in enumerate(c.sources.values()):
        source.run(f"CREATE VIEW own AS SELECT {number}", f"CREATE VIEW alike AS SELECT * FROM {source.name}.items")
        status = "DISABLE" if number else "ENABLE"
        source.run(
            f"CREATE EVENT e ON SCHEDULE EVERY 1 DAY STARTS '2037-01-0{number + 1}' {status} DO DELETE FROM items"
        )
    assert not_moved(cli, c) == {"view own": "source shards -80 and 80- disagree on its definition"}
    command(verified(c), "switch")
    assert (objects_in(c.target), enabled_events(c.target)) == ({"alike", "e"}, {"e"})
    command(c, "reverse")
    assert [enabled_events(each) for each in (*c.sources.values(), c.target)] == [{"e"}, set(), set()]


def test_what_the_target_refuses_or_cannot_run_is_named(cluster, cli):
    c = with_items(cluster(exclude_columns={"items": ["n"]}))
    db, nobody = c.source.name, new_account([c.source], ("ALL", False))
    c.source.run(
        "CREATE VIEW counts AS SELECT n FROM items",
        "CREATE TABLE gone (id INT)",
        "CREATE VIEW broken AS SELECT * FROM gone",
        "DROP TABLE gone",
        f"CREATE DEFINER={nobody} VIEW powerless AS SELECT id FROM items",
        f"CREATE PROCEDURE dynamic() BEGIN PREPARE s FROM 'SELECT * FROM {db}.items'; EXECUTE s; END",
    )
    c.sync()
    causes = " | ".join(warnings_of(cli, c))
    assert "view counts is not moved: mysql://" in causes
    assert "view broken is not moved: it reads a table that is gone" in causes
    assert f"view powerless may fail: its definer {nobody}@% lacks SELECT on" in causes
    assert f"procedure dynamic may fail: it runs SQL from a string that names database {db}" in causes


def test_a_database_with_other_tables_keeps_its_collation(cluster, cli, mysql):
    c = cluster()
    admin(mysql, f"CREATE DATABASE {c.target.name} COLLATE latin1_bin", f"CREATE TABLE {c.target.name}.theirs (n INT)")
    with_items(c)
    assert c.target.run(DESCRIBED[3]) == [("latin1", "latin1_bin")]
    assert any("keeps its default collation latin1_bin" in cause for cause in warnings_of(cli, c))


@pytest.mark.slow
def test_what_changes_on_a_switched_target_stays_and_reverse_names_it(cluster):
    c = with_items(cluster())
    c.source.run(*(f"CREATE VIEW {name} AS SELECT id FROM items" for name in ("edited", "dropped")))
    command(c, "switch")
    c.target.run("ALTER VIEW edited AS SELECT n FROM items", "DROP VIEW dropped")
    c.target.run("CREATE EVENT added ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DO DELETE FROM items")
    c.sync()
    assert objects_in(c.target) == {"edited", "added"}
    warnings = " ".join(command(c, "reverse").warnings)
    assert all(each in warnings for each in ("edited was changed", "dropped was dropped", "added was created"))
    assert enabled_events(c.target) == set()
    c.sync()
    assert [name for name, *_ in c.target.run("SHOW COLUMNS FROM edited")] == ["n"]


@soak
@pytest.mark.skipif(not release.has_commit(release.RELEASE), reason="the release's commit is not in this checkout")
@pytest.mark.parametrize("is_switched", [False, True])
def test_a_move_that_the_release_began_gains_them(cluster, tmp_path, is_switched):
    c, environment = cluster(), release.install(release.RELEASE, tmp_path / "release")
    open_shop(c)
    c.source.run(f"ALTER DATABASE {c.source.name} COLLATE latin1_bin")
    # The release left the source's name in the triggers that it created.
    c.source.run("DROP TRIGGER a_book")
    for words in ["run", "verify move", "switch move --yes --no-reverse"][: 3 if is_switched else 1]:
        arguments = [sys.executable, "-m", "shardferry", *words.split(), "-c", c.path]
        subprocess.run(arguments, env=environment, check=True, capture_output=True, cwd=tmp_path)
    assert objects_in(c.target) == set()
    c.sync()
    assert objects_in(c.target) == OBJECTS
    if not is_switched:
        assert c.target.run(DESCRIBED[3]) == [("latin1", "latin1_bin")]
        command(verified(c), "switch")
    c.target.run("CALL rent(1, 2, 4)")
    assert c.target.value("SELECT revenue FROM a_revenue") == 12
