"""`check` finds the rows that a vindex cannot map, and reports the tables that are already blocked."""

import json
import re

import pytest

from shardferry.connectors.registry import open_source
from shardferry.planning.discovery import discover
from shardferry.planning.preflight_rows import unmappable_rows
from shardferry.planning.routing import Route
from support.mariadb import find_mariadbd
from support.servers import MySQLServer
from support.sqlite import Files


def findings(cli, c):
    """The level, shard and cause of each, but for those about the split's unique indexes and the switch."""
    result = cli(c, "check", "--json")
    found = [(each["level"], each["shard"], each["cause"]) for each in result.json["findings"]]
    assert result.code == any(level == "error" for level, *_ in found)
    return [each for each in found if not re.search("holds only within each shard|^`switch`", each[2])]


def errors(cli, c):
    return [cause for level, _, cause in findings(cli, c) if level == "error"]


@pytest.mark.slow
def test_null_is_an_error_where_a_row_has_it_and_otherwise_a_warning(cluster, cli):
    c = cluster(2, 2, target_rule=("hash", "owner"))
    c.each_source("CREATE TABLE t (id INT PRIMARY KEY, owner INT)")
    c.insert("t", [(1, 1), (2, 2), (4, 4)])
    allows = ("warning", None, "owner allows NULL, which hash(owner) cannot map, and no row to be copied has that now")
    assert findings(cli, c) == [allows]
    c.sources["80-"].run("UPDATE t SET owner = NULL WHERE id = 4")
    has = ("error", "source 80-", "the row with id=4, owner=NULL cannot be mapped by hash(owner)")
    assert findings(cli, c) == [has]
    assert has[2] in c.try_sync()["t"]
    assert findings(cli, c) == [has]
    for kind in ("row_filters", "initial_snapshot_filters"):
        c.workflow[kind] = {"t": "id <> 4 -- not this one"}
        assert findings(cli, c) == [allows]
        del c.workflow[kind]


@pytest.mark.parametrize(
    ("vindex", "kind", "good", "bad"),
    [
        ("numeric", "BIGINT NOT NULL", "1", "-5"),
        ("hash", "VARCHAR(9) NOT NULL", "'12'", "'x1'"),
        ("binary", "VARBINARY(9) NOT NULL", "'a'", "''"),
        ("hash", "DECIMAL(30) NOT NULL", "7", str(2**64)),
    ],
)
def test_other_values_that_cannot_be_mapped(cluster, cli, vindex, kind, good, bad):
    c = cluster(1, 2, target_rule=(vindex, "k"))
    c.source.run(f"CREATE TABLE t (id INT PRIMARY KEY, k {kind})", f"INSERT INTO t VALUES (1, {good})")
    assert errors(cli, c) == []
    c.source.run(f"INSERT INTO t VALUES (2, {bad})")
    assert errors(cli, c) == [f"the row with id=2, k={bad} cannot be mapped by {vindex}(k)"]


def test_a_name_that_is_no_region(cluster, cli):
    c = cluster(1, 2)
    (c.folder / "regions.json").write_text(json.dumps({"France": 1}))
    params = {"region_bytes": 1, "region_map": "regions.json"}
    c.config["keyspaces"]["new"]["sharding"]["*"] = {
        "vindex": "region_json",
        "columns": ["id", "land"],
        "params": params,
    }
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY, land CHAR(9) NOT NULL)", "INSERT INTO t VALUES (1, 'France')")
    assert errors(cli, c) == []
    c.source.run("INSERT INTO t VALUES (2, 'france')")
    assert errors(cli, c) == ["the row with id=2, land='france' cannot be mapped by region_json(id, land)"]


def test_a_vindex_that_maps_null_gives_no_finding(cluster, cli):
    c = cluster(1, 2, target_rule=("xxhash", "owner"))
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY, owner INT)", "INSERT INTO t VALUES (1, NULL)")
    assert findings(cli, c) == []
    c.sync()


def test_a_merge_needs_the_rule_of_the_source_to_map_every_row(cluster, cli):
    c = cluster(2, 1, source_rule=("hash", "owner"))
    c.each_source("CREATE TABLE t (id INT PRIMARY KEY, owner INT)")
    c.source.run("INSERT INTO t VALUES (1, NULL)")
    [cause] = errors(cli, c)
    assert "id=1, owner=NULL" in cause and cause in c.try_sync()["t"]


def test_sqlite_shards(cli, tmp_path):
    c = Files(tmp_path, 1, 2)
    c.source.run("CREATE TABLE a (id INTEGER PRIMARY KEY); CREATE TABLE b (id INTEGER, k INTEGER PRIMARY KEY)")
    c.source.run("INSERT INTO a VALUES (1); INSERT INTO b VALUES (1, 1), (NULL, 2)")
    assert findings(cli, c) == [("error", "source", "the row with k=2, id=NULL cannot be mapped by hash(id)")]


@pytest.mark.parametrize("kind", ["mysql", pytest.param("mariadb", marks=pytest.mark.soak)])
def test_a_search_that_runs_out_of_time_says_so(cluster, mysql, kind, request, tmp_path):
    server = mysql
    if kind == "mariadb":
        server = MySQLServer(find_mariadbd(), tmp_path / "mariadb").__enter__()
        request.addfinalizer(server.__exit__)
    c = cluster(1, 2, server=server, target_rule=("hash", "owner"))
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY, owner INT)", "INSERT INTO t VALUES (1, NULL)")
    with c.move() as move, c.source.connect() as holder:
        catalog, source = discover(move), open_source(move.workflow.source.shards[0], move.workflow)
        routes = {"t": Route(catalog, catalog.planned["t"], source.describe("t"), "-")}
        source.close()
        holder.cursor().execute("LOCK TABLES t WRITE")
        [finding] = unmappable_rows(catalog, routes, table_seconds=0.05)
    assert finding.level == "warning" and finding.cause.endswith("the search for such a row did not finish")


@pytest.mark.soak
def test_a_blocked_table_is_an_error_until_a_run_gets_past_it(cluster, cli):
    c = cluster(2, 1, source_rule=None)
    c.each_source("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE fine (id INT PRIMARY KEY)")
    c.source.run("INSERT INTO t VALUES (1)")
    c.sync()
    c.sources["80-"].run("INSERT INTO t VALUES (1)")
    assert findings(cli, c) == []
    reason = c.try_sync()["t"]
    assert "both have a row with id=1" in reason
    c.sources["80-"].run("DELETE FROM t")
    [finding] = [each for each in cli(c, "check", "--json").json["findings"] if each["level"] == "error"]
    assert finding["table"] == "t"
    assert finding["cause"] == f"it is blocked on source shard 80-: {reason}"
    assert "`shardferry run move`" in finding["remedy"]
    assert cli(c, "run", "move").code == 0
    assert findings(cli, c) == []


def test_a_block_outlasts_its_cause_until_the_next_run(cluster, cli):
    c = cluster(1, 2, target_rule=("hash", "owner"))
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY, owner INT)", "INSERT INTO t VALUES (1, NULL)")
    reason = c.try_sync()["t"]
    c.source.run("DELETE FROM t")
    assert errors(cli, c) == [f"it is blocked: {reason}"]
    assert cli(c, "check").out.endswith("1 error came from the last run, and only the next run can clear that.\n")
    c.sync()
    assert errors(cli, c) == []


def test_blocked_reverse_replication_is_an_error(cluster, cli):
    c = cluster()
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY)")
    for command in (["run"], ["verify"], ["switch", "move", "--yes"]):
        assert cli(c, *command).code == 0
    c.target.run("ALTER TABLE t ADD n INT", "INSERT INTO t VALUES (1, 1)")
    assert cli(c, "run").code == 1
    [cause] = errors(cli, c)
    assert cause.startswith("it is blocked: in reverse replication: the target has gained column n")
    assert cli(c, "complete", "move", "--yes").code == 0
    assert errors(cli, c) == []


def test_a_cause_that_check_finds_itself_is_reported_once(cluster, cli):
    c = cluster(row_filters={"filtered": "stauts = 1"})
    names = ("filtered", "narrow", "taken")
    c.source.run(*(f"CREATE TABLE {name} (id BIGINT PRIMARY KEY)" for name in names))
    c.source.run(f"CREATE DATABASE {c.target.name}")
    c.target.run("CREATE TABLE narrow (id INT PRIMARY KEY)", "CREATE TABLE taken (id BIGINT PRIMARY KEY)")
    c.target.run("INSERT INTO taken VALUES (1)")
    before = errors(cli, c)
    assert len(before) == 3 and c.try_sync().keys() == {*names}
    assert errors(cli, c) == before


@pytest.mark.soak
def test_a_side_with_one_shard_is_not_named_by_a_dash(cluster, cli):
    c = cluster()
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY)")
    c.sync()
    shards = {"-80": c.target.url, "80-": f"{c.target.url}_absent"}
    c.config["keyspaces"]["new"] = {"shards": shards, "sharding": {"*": {"vindex": "hash", "column": "id"}}}
    try:
        said = cli(c, "run", "move").err
    finally:
        c.source.run(f"DROP DATABASE IF EXISTS {c.target.name}_absent")
    assert "was filled as the only shard of the target, and the config now has it as shard -80" in said
