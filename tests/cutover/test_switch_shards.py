"""Switching some shards of keyspaces that own buckets."""

import pytest

from support.buckets import counted, listed, sharded
from support.cutovers import ITEMS, ROWS, Clients, command, kill_at, rows, verified, with_items, writable
from support.faults import following
from support.restores import delete_store
from support.routing import assert_routed

PARTS = "CREATE TABLE parts (serial INT PRIMARY KEY, item BIGINT, FOREIGN KEY (item) REFERENCES items (id))"
IDS = {"items": "SELECT id FROM items"}


def assert_placed(made, expected):
    for layout, databases in ((made.old, made.sources), (made.new, made.targets)):
        for name, database in databases.items():
            assert rows({name: database}) == sorted(row for row in expected if layout.shard_of(row[0]) == name)


def taking(made):
    sources, targets = writable(made)
    return [*(made.sources[name] for name in sources), *(made.targets[name] for name in targets)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "named", "half"),
    [
        (counted("mod", 2), counted("mod", 4), ["db1"], (["db0"], ["db1", "db3"])),
        pytest.param(
            counted("mod", 4),
            counted("mod", 6),
            ["db0", "db2"],
            (["db1", "db3"], ["db0", "db2", "db4"]),
            marks=pytest.mark.soak,
        ),
        pytest.param(
            counted("crc32", 4), counted("crc32", 2), ["db1", "db3"], (["db0", "db2"], ["db1"]), marks=pytest.mark.soak
        ),
    ],
)
def test_a_group_is_switched_and_reversed_under_writes(cluster, old, new, named, half):
    made = sharded(cluster, old, new)
    made.each_source("CREATE TABLE events (id BIGINT, serial BIGINT, PRIMARY KEY (id, serial))")
    with_items(made)
    with following(made), Clients(made) as clients:
        clients.await_writes("old", 5)
        command(made, "switch", shards=named, timeout=120)
        assert writable(made) == half
        clients.await_writes("new", 5)
        clients.await_writes("old", 5)
        command(made, "reverse", shards=named, timeout=120)
        assert writable(made) == ([*made.sources], [])
        clients.await_writes("old", 5)
    made.sync()
    assert_placed(made, clients.items.items())
    assert rows(made.sources, "events") == rows(made.targets, "events") == sorted(clients.events.elements())


@pytest.mark.slow
def test_the_routes_lead_to_the_rows_throughout_and_are_recovered(cluster, cli):
    old, new = counted("mod", 2, negative="floor"), counted("mod", 4, negative="floor")
    rules = {
        "parts": {"parent": "items"},
        "lands": "reference",
        "notes": lambda layout: layout.rule("owner", null_shard="db1"),
    }
    made = sharded(cluster, old, new, rules=rules)
    made.each_source(
        ITEMS,
        PARTS,
        "CREATE TABLE notes (id INT PRIMARY KEY, owner INT)",
        "CREATE TABLE lands (id INT PRIMARY KEY)",
    )
    made.insert("items", [(key, 0) for key in (-7, -6, *range(8))])
    made.insert("parts", [(3 * key + 1, key) for key in range(8)], sharded_by=1)
    made.sources["db1"].insert("notes", [(1, None), (2, 3)])
    keys = IDS | {"parts": "SELECT item FROM parts", "notes": "SELECT owner FROM notes"}
    assert_routed(verified(made), cli, made.sources.values(), keys)

    said = cli(made, "switch", "move", "--shard", "db1", "--yes").out
    assert "new (the target) takes the writes on shard db1, db3, and old (the source) on shard db0." in said
    assert_routed(made, cli, taking(made), keys)
    table = [line.split() for line in cli(made, "routes").out.splitlines()]
    assert table[0][2] == "OWNS" and " ".join(table[-1]) == "In keyspace old, OWNS lists remainders of % 2."
    assert [row[2:] for row in table if row[1] == "lands"] == [
        ["1", "new", "db1"],
        ["3", "new", "db3"],
        ["0", "old", "db0"],
    ]
    printed = cli(made, "routes", "move", "--json").json
    assert printed["keyspaces"]["new"]["rules"]["lands"] == {"kind": "reference"}
    assert printed["keyspaces"]["old"]["rules"]["parts"]["parents"] == [
        {"table": "items", "join": {"item": "id"}, "null_shard": None}
    ]
    assert {route["keyrange"] for route in printed["tables"]["items"]} == {None}

    made.targets["db3"].run("INSERT INTO items VALUES (11, 0)", "INSERT INTO parts VALUES (100, 11)")
    delete_store(made)
    assert cli(made, "recover", "move", "--yes").code == 0
    assert writable(made) == (["db0"], ["db1", "db3"]) and cli(made, "routes", "move", "--json").json == printed
    # It would join all the shards, if it were taken in.
    made.config["keyspaces"]["new"]["sharding"]["later"] = "reference"
    made.each_source("CREATE TABLE later (id INT PRIMARY KEY)")
    command(verified(made), "switch", shards=["db0"])
    assert_routed(made, cli, made.targets.values(), keys)
    assert (100, 11) in made.sources["db1"].run("SELECT * FROM parts")


@pytest.mark.soak
def test_children_are_carried_back_and_routed_after_a_recover_of_a_switched_or_completed_move(cluster, cli):
    made = sharded(cluster, counted("mod", 2), counted("mod", 3), rules={"parts": {"parent": "items"}})
    made.each_source(ITEMS, PARTS)
    made.insert("items", ROWS)
    command(verified(made), "switch")
    delete_store(made)
    assert cli(made, "recover", "move", "--yes").code == 0
    made.targets["db2"].run("INSERT INTO parts VALUES (100, 5)")
    made.sync()
    assert made.sources["db1"].run("SELECT * FROM parts") == [(100, 5)]
    command(made, "complete")
    delete_store(made)
    assert cli(made, "recover", "move", "--yes").code == 0
    assert_routed(made, cli, made.targets.values(), {"parts": "SELECT item FROM parts"})


@pytest.mark.soak
def test_the_rest_excludes_the_buckets_of_shards_that_have_no_route(cluster, cli):
    made = with_items(sharded(cluster, listed(["..9", 30], "*"), listed("*", ["..4", 30], "5..9")))
    command(made, "switch", shards=["db1"])
    assert writable(made) == (["db0"], ["db0"])
    assert_routed(made, cli, taking(made), IDS)
    command(made, "switch")
    command(made, "reverse", shards=["db0"])
    assert_routed(made, cli, taking(made), IDS)
    assert_placed(made, ROWS)


@pytest.mark.soak
@pytest.mark.parametrize("step", ["drain the streams", "lift the fence"])
def test_recover_ends_a_killed_switch_of_the_rest_and_keeps_the_switched_group(cluster, cli, step):
    made = with_items(sharded(cluster, counted("mod", 2), counted("mod", 4)))
    command(made, "switch", shards=["db1"])
    kill_at(made, "switch", step)
    delete_store(made)
    assert cli(made, "recover", "move", "--yes").code == 0
    sources, targets = writable(made)
    assert {"db1", "db3"} <= {*targets} and (sources, len(targets)) in ((["db0"], 2), ([], 4))
    assert_routed(made, cli, taking(made), IDS)
