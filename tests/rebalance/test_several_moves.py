"""Moves at once and one after another in the same databases, edits of the config, and a lost control store."""

import pytest

from shardferry.errors import ConfigError, ShardferryError
from shardferry.routes import Routes
from support.cluster import Database
from support.cutovers import command, verified
from support.rebalances import SCHEMA, TABLES, modulo, refused
from support.restores import delete_store


def with_workflow(made, name, source, target, tenants):
    """Has the config's `move` stand for another workflow, with a control store of its own."""
    made.config["state"] = f"sqlite:///{name}.db"
    made.config["workflows"] = {name: {"source": source, "target": target, "tenants": tenants}}
    return name


def whole_move(cli, made, name, *commands):
    for each in commands or ("run", "verify", "switch", "complete"):
        words = each.split()
        result = cli(made, words[0], name, *words[1:], *(["--yes"] if words[0] not in ("run", "verify") else []))
        assert result.code == 0, result


def route(made, user, name="move"):
    with Routes.open(name, made.path) as routes:
        return routes.shard_for("orders", user).keyspace


def add_third_pod(made):
    a = made.databases["a"]
    a.run(f"CREATE DATABASE {a.name}c")
    third = made.databases["c"] = Database(a.server, f"{a.name}c")
    third.run(*SCHEMA)
    made.config["keyspaces"]["third"] = {**made.config["keyspaces"]["new"], "url": third.url}


@pytest.mark.slow
def test_the_fence_outlives_complete_until_a_later_move_brings_the_keys_back(shop, cli):
    made = verified(shop())
    a = made.databases["a"]
    command(made, "switch")
    command(made, "complete")
    assert made.refuses("a", 7) and made.refuses("a", 12) and not made.refuses("a", 8)
    assert refused(a, "INSERT INTO notes VALUES (1, 701, 0)")

    whole_move(
        cli, made, with_workflow(made, "rehearsal", "new", "old", [7]), "run", "verify", "switch", "reverse", "cancel"
    )
    assert (made.takers(7), made.takers(12)) == (["b"], ["b"])
    whole_move(cli, made, with_workflow(made, "back", "new", "old", [7]))
    assert (made.takers(7), made.takers(12)) == (["a"], ["b"])
    assert not refused(a, "UPDATE notes SET n = 1 WHERE id = 702")
    whole_move(cli, made, with_workflow(made, "rest", "new", "old", [12]))
    assert (made.takers(7), made.takers(12)) == (["a"], ["a"])
    made.assert_rows(on_old=True, on_new=False)


@pytest.mark.slow
def test_two_workflows_move_other_tenants_at_once_and_a_third_may_not_move_the_same(shop, cli):
    made = shop()
    made.config["workflows"] = {
        name: {"source": source, "target": target, "tenants": [tenant]}
        for name, source, target, tenant in (("x", "old", "new", 7), ("y", "old", "new", 12), ("z", "new", "old", 31))
    }
    assert cli(made, "check").code == 0
    for each in ("run", "verify", "switch"):
        runs = [made.start(each, name, *["--yes"] * (each == "switch")) for name in "xyz"]
        assert [(run.communicate()[1], run.returncode)[1] for run in runs] == [0] * 3, each
    made.config["workflows"]["same"] = {"source": "old", "target": "new", "tenants": [8, 7]}
    assert "workflow x moves some of the same rows" in cli(made, "check", "same").out
    assert cli(made, "run", "same").code == 1
    whole_move(cli, made, "same", "cancel")
    whole_move(cli, made, "z", "reverse", "cancel")
    whole_move(cli, made, "x", "complete")
    whole_move(cli, made, "y", "complete")
    made.assert_rows(on_old=False, on_new=True)
    whole_move(cli, made, "x", "complete --drop --unfence")
    a = made.databases["a"]
    for table in TABLES:
        assert sorted(a.run(f"SELECT * FROM _{table}_old")) == made.expected(table, lambda user: user == 12)
    assert (made.takers(7), made.takers(12)) == (["a", "b"], ["b"])


@pytest.mark.slow
def test_an_edit_of_the_tenants_is_refused_and_cancel_goes_by_what_was_copied(shop):
    made = shop()
    made.sync()
    made.workflow["tenants"] = [7, 31]
    assert "now moves other rows" in made.try_sync()["orders"]
    command(made, "cancel")
    made.assert_rows(on_old=True, on_new=False)


@pytest.mark.slow
@pytest.mark.parametrize("last", ["switch", "complete"])
@pytest.mark.parametrize(
    "job", ["tenants", pytest.param("one more", marks=pytest.mark.soak), pytest.param("split", marks=pytest.mark.soak)]
)
def test_a_lost_control_store_is_rebuilt(shop, job, last):
    made = verified(shop(job))
    for name in dict.fromkeys(["switch", last]):
        command(made, name)
    delete_store(made)
    made.try_sync()
    with pytest.raises(ShardferryError, match="shardferry recover move"):
        route(made, 7)
    command(made, "recover")
    if last == "switch":
        command(made, "reverse")
        command(made, "cancel")
    else:
        with pytest.raises(ConfigError, match="has been completed"):
            command(made, "cancel")
    made.assert_rows(on_old=last == "switch", on_new=last == "complete")


@pytest.mark.slow
@pytest.mark.parametrize("tenants", [None, pytest.param([7], marks=pytest.mark.soak), [7, 12, 8]])
def test_after_a_switch_an_edit_of_the_tenants_stops_every_command_and_the_routes(shop, cli, tenants):
    made = verified(shop())
    command(made, "switch")
    made.workflow["tenants"] = tenants
    if tenants is None:
        del made.workflow["tenants"]
    for words in (
        "complete move --drop -y",
        "complete move -y",
        "switch move -y",
        "reverse move -y",
        "routes move",
        "run",
    ):
        result = cli(made, *words.split())
        assert result.code != 0 and "Restore its `tenants`" in result.out + result.err, words
    made.assert_rows(on_old=True, on_new=True)
    made.workflow["tenants"] = [12, 7]
    command(made, "complete")
    made.workflow["tenants"] = [8]
    with pytest.raises(ConfigError, match="other rows than were switched"):
        route(made, 8)
    del made.workflow["tenants"]
    with pytest.raises(ConfigError, match="began with only some rows"):
        command(made, "complete", drop=True)


def test_cancel_refuses_a_config_that_has_lost_its_tenants(shop):
    made = verified(shop())
    del made.workflow["tenants"]
    with pytest.raises(ConfigError, match="began with only some rows"):
        command(made, "cancel")
    assert made.takers(7) == ["a"]


@pytest.mark.soak
def test_complete_refuses_a_config_in_which_a_shared_database_is_no_longer_kept(shop):
    made = verified(shop("double", new=modulo(4, db0=[0], db1=[1, 3], db2=[2])))
    command(made, "switch")
    made.config["keyspaces"]["new"] = made.keyspace(modulo(4, db1=[1, 3], db2=[0, 2]))
    with pytest.raises(ConfigError, match="Restore its"):
        command(made, "complete", drop=True)
    made.assert_rows(on_old=True, on_new=True)


@pytest.mark.soak
def test_no_reverse_to_rows_that_another_move_has_taken_further(shop, cli):
    made = verified(shop())
    add_third_pod(made)
    command(made, "switch")
    made.config["workflows"]["on"] = {"source": "new", "target": "third", "tenants": [7]}
    whole_move(cli, made, "on")
    with pytest.raises(ShardferryError, match="workflow on has already moved some of the same rows"):
        command(made, "reverse")
    assert [name for name in "abc" if not made.refuses(name, 7)] == ["c"]


@pytest.mark.soak
def test_no_switch_of_a_tenant_that_another_move_has_taken_away(shop, cli):
    made = verified(shop())
    add_third_pod(made)
    made.config["workflows"]["other"] = {"source": "old", "target": "third", "tenants": [7, 8]}
    whole_move(cli, made, "other", "run")
    command(made, "switch")
    assert "workflow move has fenced" in cli(made, "switch", "other", "--yes").err
    command(made, "complete")
    whole_move(cli, made, "other", "run", "verify")
    assert "workflow move has already moved some of the same rows" in cli(made, "switch", "other", "--yes").err
    assert [name for name in "abc" if not made.refuses(name, 7)] == ["b"]


@pytest.mark.soak
def test_a_later_move_of_buckets_lifts_the_lasting_fence_only_for_those_that_come_back(shop, cli):
    made = verified(shop("double"))
    whole_move(cli, made, "move", "switch", "complete --drop")
    made.config["keyspaces"]["three"] = made.keyspace(modulo(4, db0=[0, 1], db2=[2], db3=[3]))
    made.config["workflows"]["merge"] = {"source": "new", "target": "three"}
    whole_move(cli, made, "merge")
    assert [made.refuses("db0", user) for user in (4, 1, 2, 3)] == [False, False, True, True]
    made.config["keyspaces"]["again"] = made.keyspace(modulo(8, db0=[0, 1, 5], db2=[2, 4, 6], db3=[3, 7]))
    made.config["workflows"]["again"] = {"source": "three", "target": "again"}
    whole_move(cli, made, "again")
    assert [made.refuses("db0", user) for user in (8, 1, 4, 2)] == [False, False, True, True]
    assert not made.refuses("db2", 4)


@pytest.mark.soak
def test_tenants_that_came_back_one_by_one_leave_no_trigger_and_can_move_again(shop, cli):
    made = verified(shop())
    whole_move(cli, made, "move", "switch", "complete --drop")
    for name, tenant in (("b7", 7), ("b12", 12)):
        whole_move(
            cli, made, with_workflow(made, name, "new", "old", [tenant]), "run", "verify", "switch", "complete --drop"
        )
    assert made.databases["a"].run("SHOW TRIGGERS") == []
    whole_move(cli, made, with_workflow(made, "move", "old", "new", [7, 12]))
    made.assert_rows(on_old=False, on_new=True)
    assert made.takers(7) == ["b"]


@pytest.mark.slow
def test_status_tells_of_the_lasting_fence_and_recover_knows_a_move_without_one(shop, cli):
    made = verified(shop())
    whole_move(cli, made, "move", "switch", "complete")
    assert all("shardferry complete move --unfence" in cli(made, each).out for each in ("status", "check"))
    whole_move(cli, made, "move", "complete --unfence")
    assert "--unfence" not in cli(made, "status").out
    delete_store(made)
    command(made, "recover")
    assert route(made, 7) == "new"


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["cancel", pytest.param("complete", marks=pytest.mark.soak)])
def test_a_table_that_was_renamed_keeps_a_move_from_ending(shop, ending):
    made = verified(shop())
    if ending == "complete":
        command(made, "switch")
    database = made.databases["a" if ending == "complete" else "b"]
    database.run("RENAME TABLE notes TO remarks")
    with pytest.raises(ShardferryError, match="notes: it has been renamed to remarks"):
        command(made, ending)
    database.run("RENAME TABLE remarks TO notes")
    command(made, ending)
    made.assert_rows(on_old=ending == "cancel", on_new=ending == "complete")
