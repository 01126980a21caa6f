"""A config that describes the source wrongly is explained, loses no row, and needs nothing but its correction."""

from dataclasses import replace

import pytest

from shardferry.connectors.registry import open_source, open_target
from shardferry.connectors.target import Write
from shardferry.errors import LeaseError
from shardferry.model.flow import Stream
from shardferry.model.schema import Alteration, rows_of
from shardferry.planning.routing import Route
from support.buckets import ONE, Layout, counted, hashed, listed, sharded
from support.cluster import Database
from support.engine import snapshot
from support.servers import MySQLServer

IDS = range(1, 49)
MOD2, MOD4 = counted("mod", 2), counted("mod", 4)
# The application's buckets, of which 7 is hardly used.
EIGHT = Layout("mod", {"db0": [0, 1, 2, 7], "db1": [3, 4, 5, 6]}, {"count": 8})


def make(cluster, old, new, ids=IDS, tables=("t", "u"), **options):
    c = sharded(cluster, old, new, **options)
    for table in tables:
        c.each_source(f"CREATE TABLE {table} (id INT UNSIGNED PRIMARY KEY, v INT)")
        c.insert(table, [(id, id) for id in ids])
    return c


def shards(c):
    return c.config["keyspaces"]["old"]["shards"]


def swap(c, one, other):
    found = shards(c)
    if isinstance(found[one], dict):
        found[one]["url"], found[other]["url"] = found[other]["url"], found[one]["url"]
    else:
        found[one], found[other] = found[other], found[one]


def describe(c, layout):
    urls = {name: database.url for name, database in c.sources.items()}
    c.config["keyspaces"]["old"] = layout.keyspace(urls, {"*": layout.rule("id")})


def findings(cli, c, level="error"):
    return [each for each in cli(c, "check", "--json").json["findings"] if each["level"] == level]


def assert_moved(c, *tables):
    for table in tables:
        rows = [row for database in c.sources.values() for row in database.run(f"SELECT id, v FROM {table}")]
        for name, database in c.targets.items():
            expected = [row for row in rows if len(c.targets) == 1 or c.new.shard_of(row[0]) == name]
            assert sorted(database.run(f"SELECT id, v FROM {table}")) == sorted(expected), (table, name)


def assert_untouched(c):
    names = ", ".join(f"'{database.name}'" for database in c.targets.values())
    sql = f"SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA IN ({names})"
    assert not [name for (name,) in c.source.run(sql) if not name.startswith("_shardferry_")]


@pytest.mark.slow
def test_two_of_four_databases_swapped(cluster, cli):
    c = make(cluster, MOD4, MOD2)
    c.each_source("CREATE TABLE nothing (id INT UNSIGNED PRIMARY KEY, v INT)")
    swap(c, "db1", "db2")
    cause = (
        "the databases of keyspace old seem to be listed in another order: by their rows, db1 is the one now listed as"
        " db2, db2 is the one now listed as db1"
    )
    result = cli(c, "run")
    assert result.code == 1 and cause in " ".join((result.out + result.err).split())
    assert_untouched(c)
    [finding] = findings(cli, c)
    assert (finding["cause"], finding["table"], finding["shard"]) == (cause, None, None)
    assert finding["remedy"].index(c.sources["db1"].name) < finding["remedy"].index(c.sources["db2"].name)
    swap(c, "db1", "db2")
    assert cli(c, "run").code == 0
    assert_moved(c, "t", "u", "nothing")
    assert findings(cli, c) == []


def test_a_database_without_rows_takes_the_place_that_is_left(cluster, cli):
    c = make(cluster, listed("..99", "100..199", "200.."), ONE, ids=[1, 2, 101, 102], tables=["t"])
    swap(c, "db1", "db2")
    [finding] = findings(cli, c)
    assert finding["cause"].endswith("db1 is the one now listed as db2, db2 is the one now listed as db1")


def test_swapped_keyranges_are_a_warning_where_nothing_relies_on_them(cluster, cli, tmp_path):
    c = make(cluster, hashed(2), hashed(2))
    swap(c, "-80", "80-")
    [finding] = findings(cli, c)
    assert finding["cause"].endswith("-80 is the one now listed as 80-, 80- is the one now listed as -80")
    c.config["keyspaces"]["new"] = {"lake": str(tmp_path / "lake")}
    assert findings(cli, c) == []
    assert finding["cause"] in [each["cause"] for each in findings(cli, c, "warning")]
    c.sync()


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        (
            Layout("mod", {"db0": [0, 1], "db1": [2, 3]}, {"count": 4}),
            "mod(id, count: 4) of keyspace old seems wrong: 48 of 96",
        ),
        pytest.param(counted("crc32", 2), "crc32(id, count: 2) of keyspace old seems wrong", marks=pytest.mark.soak),
    ],
)
def test_a_wrong_count_or_function(cluster, cli, wrong, said):
    c = make(cluster, MOD2, ONE)
    describe(c, wrong)
    assert [said in reason for reason in c.try_sync().values()] == [True, True]
    assert_untouched(c)
    [finding] = findings(cli, c)
    assert said in finding["cause"] and "rows of t, u" in finding["cause"]
    describe(c, MOD2)
    c.sync()
    assert_moved(c, "t", "u")


def test_a_wrong_column_blocks_only_its_table(cluster):
    c = make(cluster, MOD2, ONE, tables=["t"])
    c.each_source("CREATE TABLE u (id INT UNSIGNED PRIMARY KEY, v INT UNSIGNED NOT NULL)")
    c.insert("u", [(id, id // 2) for id in IDS], sharded_by=1)
    assert list(c.try_sync()) == ["u"]
    c.config["keyspaces"]["old"]["sharding"]["u"] = MOD2.rule("v")
    c.sync()
    assert_moved(c, "t", "u")


def test_a_stray_row_at_the_top_of_a_large_table(cluster, cli):
    c = make(cluster, listed("..9999", "10000.."), ONE, ids=range(1, 6001), tables=["t"])
    c.sources["db0"].insert("t", [(10_001, 0)])
    [finding] = findings(cli, c)
    assert finding["cause"] == "the row with id=10001 does not belong on source shard db0 by identity(id)"
    assert finding["remedy"].startswith("The rule gives the row shard db1.")
    c.workflow["row_filters"] = {"t": "v > 0"}
    assert findings(cli, c) == []


@pytest.mark.slow
def test_a_rare_bucket_that_is_found_wrong_during_the_copy(cluster):
    new = Layout("mod", {"a": [0, 1, 2], "b": [3, 4, 7], "c": [5, 6]}, {"count": 8})
    common = [id for id in range(3000) if id % 8 != 7]
    c = make(cluster, EIGHT, new, ids=common)
    c.each_source("CREATE TABLE keyless (id INT UNSIGNED NOT NULL, v INT)")
    c.insert("keyless", [(id, id) for id in common[:20]])
    c.insert("t", [(2807, 0)])
    describe(c, Layout("mod", {"db0": [0, 1, 2], "db1": [3, 4, 5, 6, 7]}, {"count": 8}))
    [(table, reason)] = c.try_sync().items()
    assert table == "t" and "id=2807 does not belong on source shard db0" in reason
    assert c.targets["a"].count("t") > 0
    c.each_source("DELETE FROM u WHERE id < 100")
    describe(c, EIGHT)
    c.sync()
    assert_moved(c, "t", "u", "keyless")
    c.insert("keyless", [(7, 7)])
    c.sync()
    assert_moved(c, "keyless")


def test_a_source_that_brought_rows_is_never_dropped_from_a_table(cluster):
    right = Layout("mod", {"a": [0, 1, 2], "b": [3, 4, 5, 6, 7]}, {"count": 8})
    c = make(cluster, EIGHT, right, ids=[*range(7), *range(8, 15), 7], tables=["t"])
    c.sync()
    describe(c, Layout("mod", {"db0": [0, 1, 2], "db1": [3, 4, 5, 6, 7]}, {"count": 8}))
    assert c.try_sync()
    assert c.targets["b"].run("SELECT id FROM t WHERE id = 7")
    describe(c, EIGHT)
    c.sync()
    assert_moved(c, "t")


def test_a_slip_in_owns_that_only_one_stream_has_run_under_costs_no_row(cluster):
    c = make(cluster, EIGHT, ONE, ids=[*range(7), *range(8, 15), *range(16, 23), 7], tables=["t"])
    c.sync()
    describe(c, Layout("mod", {"db0": [0, 1, 2], "db1": [3, 4, 5, 6, 7]}, {"count": 8}))
    with c.engine() as engine:
        snapshot(engine, streams=[Stream("db1", "-")])
    describe(c, EIGHT)
    c.sync()
    assert_moved(c, "t")


def test_empty_tables_take_a_new_placement_and_shut_out_the_old_streams(cluster):
    c = make(cluster, MOD2, MOD2, ids=[], tables=["t"])
    swap(c, "db0", "db1")
    c.sync()
    with c.move() as move:
        workflow, catalog = move.identified(), move.catalog()
        source = open_source(workflow.source.shard("db0"), workflow)
        route = Route(catalog, catalog.planned["t"], source.describe("t"), "db0")
        old = open_target(workflow, "db0", workflow.target.shard("db0"), move.store)
        new = open_target(workflow, "db1", workflow.target.shard("db0"), move.store)
        try:
            checkpoints = old.claim(["t"])
            new.claim(["t"])
            destination = route.destination("db0")
            new.prepare(replace(destination, sources=("db1",), placement="from db1 (x) to db0"), Alteration())
            with pytest.raises(LeaseError):
                old.commit([Write(destination, add=[rows_of(["id", "v"], [(b"2", b"2")])])], checkpoints, None)
        finally:
            for each in (source, old, new):
                each.close()
    swap(c, "db0", "db1")
    c.insert("t", [(id, id) for id in IDS])
    c.sync()
    assert_moved(c, "t")


def test_a_table_that_is_no_reference_table(cluster, cli):
    c = make(cluster, MOD2, ONE, tables=["t"], rules={"t": "reference"})
    cause = (
        "it is a reference table, whose copies differ: the row with id=1 on source shard db1 is missing on db0, which"
        " is read in its place"
    )
    assert cause in c.try_sync()["t"]
    assert [each["cause"] for each in findings(cli, c)] == [cause]
    describe(c, MOD2)
    c.sync()
    assert_moved(c, "t")


def test_copies_of_a_reference_table_that_have_drifted(cluster, cli):
    c = make(cluster, MOD2, ONE, ids=[], tables=["t"], rules={"t": "reference"})
    c.each_source("INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)")
    c.sources["db1"].run("UPDATE t SET v = 0 WHERE id = 2")
    assert any("id=2 on source shard db1 has other values on db0" in f["cause"] for f in findings(cli, c, "warning"))
    c.sources["db1"].run("INSERT INTO t VALUES (4, 4)")
    [finding] = findings(cli, c)
    assert "id=4 on source shard db1 is missing on db0" in finding["cause"]


def test_children_that_do_not_lie_with_their_parents(cluster, cli):
    child = {"parent": "t", "join": {"v": "id"}, "null_shard": "db0"}
    c = make(cluster, MOD2, MOD2, tables=["t"], rules={"u": child})
    c.each_source("CREATE TABLE u (id INT UNSIGNED PRIMARY KEY, v INT UNSIGNED NOT NULL, KEY (v))")
    c.insert("u", [(id, 1) for id in IDS])
    cause = (
        "its rows do not seem to lie with their parents in t: 24 of 24 sampled on source shard db0 have theirs on"
        " another shard, as the row with id=2, v=1 has on db1"
    )
    assert [each["cause"] for each in findings(cli, c)] == [cause]
    [(table, reason)] = c.try_sync().items()
    assert table == "u" and cause in reason


@pytest.mark.soak
def test_databases_of_one_name_on_two_servers(cluster, mysql, tmp_path):
    with MySQLServer(mysql.program, tmp_path / "second") as server:
        c = sharded(cluster, MOD2, ONE)
        c.sources["db1"] = Database(server, c.source.name)
        with server.connect() as connection:
            connection.cursor().execute(f"CREATE DATABASE {c.source.name}")
        describe(c, MOD2)
        c.each_source(*(f"CREATE TABLE {name} (id INT UNSIGNED PRIMARY KEY, v INT)" for name in ("t", "nothing")))
        c.insert("t", [(id, id) for id in IDS])
        swap(c, "db0", "db1")
        assert ["another order" in reason for reason in c.try_sync().values()] == [True, True]
        swap(c, "db0", "db1")
        c.sync()
        assert_moved(c, "t", "nothing")
        c.sources["db1"].disconnect()


@pytest.mark.parametrize("new_name", [None, "odd"])
def test_a_source_whose_rows_came_by_the_log_is_neither_dropped_nor_renamed(cluster, new_name):
    c = make(cluster, listed(0, 1, "*"), ONE, ids=[0], tables=["t"])
    c.sync()
    c.insert("t", [(1, 1)])
    c.sync()
    taken = shards(c).pop("db1")
    shards(c).update({new_name: taken} if new_name else {})
    assert "Restore the config" in c.try_sync()["t"]
    assert c.target.count("t") == 2
