"""Which shards a rebalance touches, its routes, and the configs that it refuses."""

import json
import sys

import pytest

from shardferry.config import load_config
from shardferry.errors import ConfigError
from shardferry.routes import Routes
from support.buckets import Layout, counted, hashed, listed
from support.cutovers import command, verified
from support.rebalances import pod

NOWHERE = "mysql://root@127.0.0.1:1/{}"
FIVE = Layout("hash", dict.fromkeys(["-40", "40-80", "80-c0", "c0-e0", "e0-"]))


def streams(cli, made, table="orders"):
    return [
        f"{each['source']}>{each['target']}"
        for each in cli(made, "plan", "move", "--json").json["tables"][table]["streams"]
    ]


def homes(made, users):
    with Routes.open("move", made.path) as routes:
        return {user: routes.shard_for("items", user).shard for user in users}


@pytest.mark.slow
def test_a_split_of_one_shard_never_connects_to_the_others_and_routes_all(shop, cli):
    made = shop("split", old=hashed(4), new=FIVE)
    for keyspace in made.config["keyspaces"].values():
        keyspace["shards"] |= {name: NOWHERE.format(f"db{name[:2]}") for name in ("-40", "40-80", "80-c0")}
    assert streams(cli, made) == streams(cli, made, "countries") == ["c0->c0-e0", "c0->e0-"]
    for words in (
        "check",
        "run",
        "verify move",
        "switch move -y",
        "reverse move -y",
        "switch move -y",
        "complete move -y",
    ):
        result = cli(made, *words.split())
        assert (result.code, "127.0.0.1:1" in result.out + result.err) == (0, False), result
        layout = FIVE if words.startswith(("switch", "complete")) else made.old
        assert homes(made, range(200)) == {user: layout.shard_of(user) for user in range(200)}
    made.assert_rows(on_old=False, on_new=True)


@pytest.mark.slow
def test_doubling_has_one_stream_for_each_old_shard_and_switches_pair_by_pair(shop, cli):
    made = verified(shop("double"))
    assert streams(cli, made) == streams(cli, made, "notes") == ["db0>db2", "db1>db3"]
    assert sum(outcome.rows for outcome in made.outcomes if outcome.table == "users") == 10
    command(made, "switch", shards=["db0"])
    assert homes(made, range(4)) == {0: "db0", 1: "db1", 2: "db2", 3: "db1"}
    assert (made.takers(2), made.takers(3)) == (["db2"], ["db1"])
    command(made, "switch")
    assert homes(made, range(4)) == {user: f"db{user}" for user in range(4)}


@pytest.mark.slow
def test_a_database_that_gives_and_takes_rows_echoes_none(shop, cli):
    made = shop("one more")
    assert streams(cli, made) == ["db0>db1", "db0>db2", "db1>db0", "db1>db2"]
    made.sync()
    made.sync()
    assert [(each.rows, each.deletes) for each in made.outcomes if each.rows or each.deletes] == []


@pytest.mark.slow
def test_tenants_choose_their_shards_under_any_vindex(shop, cli):
    old, new = (Layout("hash", dict.fromkeys(names)) for names in (["-40", "40-80", "80-c0", "c0-"], ["-80", "80-"]))
    made = shop(old=old, new=new, tenants=[1, 4], others={})
    assert streams(cli, made) == [f"{old.shard_of(user)}>{new.shard_of(user)}" for user in (1, 4)]
    command(verified(made), "switch", shards=[old.shard_of(1)])
    assert homes(made, [1, 4]) == {1: new.shard_of(1), 4: old.shard_of(4)}
    with pytest.raises(ConfigError, match="none of the workflow's `tenants`"):
        homes(made, [2])
    command(made, "switch")
    command(made, "complete")
    made.assert_rows(on_old=False, on_new=True)


@pytest.mark.slow
def test_a_tenant_gets_a_new_database_by_owns(shop):
    made = verified(shop("double", old=pod("db0"), new=listed("*", [7, "11..13"])))
    command(made, "switch")
    command(made, "complete")
    made.assert_rows(on_old=False, on_new=True)
    assert made.databases["db1"].count("users") == 4 and made.databases["db1"].count("countries") == 2


@pytest.mark.parametrize(
    ("old", "new", "what"),
    [
        (counted("java_hash", 2, type="string"), counted("java_hash", 4, type="string"), "java_hash of a text"),
        (
            Layout("hash", {"-80": None, "80-": None}),
            Layout("hash", {"-80": None, "80-c0": None, "c0-": None}),
            "the hash vindex",
        ),
    ],
)
def test_a_function_that_sql_cannot_compute_is_refused_with_the_alternative(shop, cli, old, new, what):
    made = shop("double", old=old, new=new)
    if "80-" in made.sources:
        made.config["keyspaces"]["new"]["shards"]["80-c0"] = made.sources["80-"].url
    result = cli(made, "check")
    assert result.code == 1
    assert f"SQL cannot compute {what}" in result.out and "Move whole shards" in result.out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tenants": []}, "`tenants` is empty"),
        ({"tenants": None}, "`tenants` is empty"),
        ({"tenants": "7, 12"}, "a list"),
        ({"mode": "snapshot"}, "`mode: stream`"),
        ({"row_filters": {"orders": "n > 0"}}, "with no `row_filters`"),
        ({"exclude_columns": {"orders": ["n"]}}, "with no `exclude_columns`"),
        ({"target": "lake"}, "use `row_filters`"),
        ({"target": "old"}, "tenant 7 would not move"),
        ({"source": "new", "target": "bare"}, "says which column holds a row's tenant"),
        ({"target": "listed"}, "gives tenant 12 no shard of keyspace listed"),
        ({"route_hook": "./update --pod 2"}, "a list"),
    ],
)
def test_a_bad_config_names_its_line_and_cause(tmp_path, change, message):
    rules = {"*": {"vindex": "identity", "column": "user_id"}}
    keyspaces = {
        "old": {"url": NOWHERE.format("a"), "sharding": rules},
        "new": {"url": NOWHERE.format("b")},
        "bare": {"url": NOWHERE.format("c")},
        "listed": listed(7, 8).keyspace({name: NOWHERE.format(name) for name in ("db0", "db1")}, rules),
        "lake": {"lake": "lake"},
    }
    workflow = {"source": "old", "target": "new", "tenants": [7, 12]} | change
    (tmp_path / "shardferry.yaml").write_text(
        json.dumps({"keyspaces": keyspaces, "workflows": {"w": workflow}}, indent=1)
    )
    with pytest.raises(ConfigError, match=r"shardferry.yaml\D+\d+") as error:
        load_config(tmp_path)
    assert message in str(error.value)


HOOK = """
import pathlib, sys
with open("calls", "a") as calls:
    calls.write(sys.argv[1] + "\\t" + sys.stdin.read())
sys.exit(3 * pathlib.Path("broken").exists())
"""


@pytest.mark.slow
def test_the_route_hook_gets_the_routes_with_no_shell_and_a_rerun_repeats_it(shop, cli):
    made = verified(shop(route_hook=[sys.executable, "-c", HOOK, "$HOME; s3cret"]))

    def calls():
        path = made.folder / "calls"
        return [line.split("\t") for line in path.read_text().splitlines()] if path.exists() else []

    assert cli(made, "switch", "move", "--dry-run").code == 0
    assert calls() == []
    (made.folder / "broken").touch()
    failed = cli(made, "switch", "move", "--yes")
    assert (failed.code, made.takers(7)) == (1, ["b"])
    assert "ended with status 3" in failed.err and "s3cret" not in failed.out + failed.err
    assert "has not been given the present routes" in cli(made, "status").out
    assert "cannot complete: the route_hook" in cli(made, "complete", "move", "--yes").err
    (made.folder / "broken").unlink()
    assert cli(made, "switch", "move", "--yes").code == 0
    assert json.loads(calls()[-1][1]) == cli(made, "routes", "move", "--json").json
    assert cli(made, "reverse", "move", "--yes").code == 0
    assert {argument for argument, _ in calls()} == {"$HOME; s3cret"}
    routes = [json.loads(text) for _, text in calls()]
    assert [(each["tenants"], each["tables"]["orders"][0]["keyspace"]) for each in routes] == [
        (["7", "12"], keyspace) for keyspace in ("new", "new", "new", "old")
    ]
    made.workflow["route_hook"] = ["sh", "absent.sh"]
    said = cli(made, "check").out
    assert "script absent.sh does not exist" in said and "1 warning will stop `switch`" in said
    made.workflow["route_hook"] = ["./absent"]
    assert "does not exist" in cli(made, "switch", "move", "--yes").err
    assert "cannot be started: No such file" in cli(made, "reverse", "move", "--yes").err
