"""A whole application works unchanged through every cutover, also when the commands are killed."""

import re

import pytest

from shardferry import cutover
from support.application import (
    OBJECTS,
    Renters,
    assert_books_balance,
    documented_grants,
    enabled_events,
    objects_in,
    open_shop,
    run_as,
    triggers_in,
    trusting_function_creators,
)
from support.cluster import wait_for
from support.cutovers import command, kill_at, verified
from support.replica import admin

soak = pytest.mark.soak


def await_tick(database):
    last = database.value("SELECT COALESCE(MAX(id), 0) FROM ticks")
    wait_for(lambda: database.run(f"SELECT 1 FROM ticks WHERE id > {last} AND side = DATABASE()"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "servers",
    [
        "mysql mysql",
        *(pytest.param(each, marks=soak) for each in ("mysql other_mysql", "mariadb mariadb", "mysql mariadb")),
        pytest.param("mariadb mysql", marks=soak),
    ],
)
def test_switch_reverse_switch_and_complete_under_writes_with_the_documented_grants(cluster, cli, request, servers):
    one, other = map(request.getfixturevalue, servers.split())
    c = cluster(server=one, target_server=other)
    definer = open_shop(c, ticks=True)
    grants = documented_grants("cutover.md", "schema-objects.md")
    user = run_as(c, *(grant for grant in grants if "SHOW_ROUTINE" not in grant[0]))
    for server in {one, other}:
        extra = ["SET USER ON *.*", "SELECT ON mysql.proc"] if server.is_mariadb else [f"{grants[-1][0]} ON *.*"]
        admin(server, *(f"GRANT {each} TO {user}" for each in extra))
    triggers = triggers_in(c.source)

    def hand_over(name, new, old):
        result = cli(c, name, "move", "--yes")
        assert result.code == 0, result
        assert not re.search("trigger|view|event|function|procedure", result.err.replace("the fence's triggers", ""))
        renters.await_rentals("new" if new is c.target else "old")
        await_tick(new)
        assert [each[:2] for each in triggers_in(new)] == [each[:2] for each in triggers]
        assert (triggers_in(old), enabled_events(new), enabled_events(old)) == ([], {"tick"}, set())

    with trusting_function_creators(one, other):
        findings = cli(c, "check", "--json").json["findings"]
        assert [each for each in findings if re.search("`switch` will|`complete`|moved|may fail", each["cause"])] == []
        follower = c.start("run", "--follow")
        with Renters(c, definer) as renters:
            renters.await_rentals("old")
            wait_for(lambda: {view.state for view in c.views().values() if view.entry.chosen} == {"live"})
            assert cli(c, "verify", "move").code == 0
            hand_over("switch", c.target, c.source)
            hand_over("reverse", c.source, c.target)
            assert triggers_in(c.source) == triggers
            assert cli(c, "verify", "move").code == 0
            hand_over("switch", c.target, c.source)
            assert cli(c, "complete", "move", "--yes").code == 0
            renters.await_rentals("new")
        follower.terminate()
        assert_books_balance(c.target, renters.rentals)
        assert c.target.run("SELECT at FROM ticks GROUP BY at HAVING COUNT(DISTINCT side) > 1") == []
        assert objects_in(c.source) == {f"_{name}_old" for name in OBJECTS}
        assert cli(c, "complete", "move", "--drop", "--yes").code == 0
    assert (objects_in(c.source), c.source.run("SHOW TABLES"), objects_in(c.target)) == (set(), [], OBJECTS)
    assert "_shardferry" not in str(c.target.run("SHOW TABLES"))
    await_tick(c.target)


def steps_of(cluster, name):
    return command(cluster, name, cutover.Steps(dry_run=True)).taken


def assert_takes_writes(c, database, triggers, rentals):
    """It has the triggers and the event, the other side has neither, and a rental reaches both sides once."""
    other = c.source if database is c.target else c.target
    assert (triggers_in(database), triggers_in(other)) == (triggers, [])
    assert (enabled_events(database), enabled_events(other)) == ({"tick"}, set())
    rentals[len(rentals) + 1] = 2, 4
    database.run(f"CALL rent({len(rentals)}, 2, 4)")
    c.try_sync()
    for each in (database, other):
        assert_books_balance(each, rentals)


@pytest.mark.slow
@pytest.mark.parametrize(
    "wanted", ["^save the triggers", pytest.param(".", marks=soak)], ids=["one step", "every step"]
)
def test_a_kill_loses_no_definition(cluster, wanted):
    c = cluster()
    open_shop(c)
    triggers, rentals = triggers_in(verified(c).source), {}
    command(c, "switch")
    reversing = steps_of(c, "reverse")
    command(c, "reverse")
    switching = steps_of(c, "switch")
    pairs = [pair for pair in zip(switching, reversing, strict=True) if re.search(wanted, pair[0])]
    assert pairs
    for forward, back in pairs:
        verified(c)
        for name, step, side in (("switch", forward, c.target), ("reverse", back, c.source)):
            kill_at(c, name, step)
            c.try_sync()
            command(c, name)
            assert_takes_writes(c, side, triggers, rentals)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "step", "side"),
    [
        pytest.param("switch", "save the triggers", "target", marks=soak),
        pytest.param("switch", "enable the events", "target", marks=soak),
        pytest.param("switch", "record the commit point", "source", marks=soak),
        ("reverse", "save the triggers", "source"),
        pytest.param("reverse", "record the commit point", None, marks=soak),
        pytest.param("reverse", "start the streams", None, marks=soak),
        pytest.param("switch", "start the streams", "source", marks=soak),
        pytest.param("switch", "drain the streams", "source", marks=soak),
    ],
)
def test_recover_finds_the_definitions_after_a_kill_and_the_loss_of_the_control_store(cluster, name, step, side):
    c = cluster()
    open_shop(c)
    triggers, rentals = triggers_in(verified(c).source), {1: (2, 4)}
    if name == "reverse":
        command(c, "switch")
    (c.target if name == "reverse" else c.source).run("CALL rent(1, 2, 4)")
    kill_at(c, name, step)
    with c.move() as move:
        path = move.store.engine.url.database
    for each in c.folder.rglob(f"{path.rpartition('/')[2]}*"):
        each.unlink()
    command(c, "recover")
    with c.move() as move:
        found = "target" if move.catalog().cutover.sources else "source"
    assert found == (side or found)
    assert_takes_writes(c, getattr(c, found), triggers, rentals)
