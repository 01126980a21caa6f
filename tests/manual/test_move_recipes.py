"""The recipes that move rows between MySQL servers, while each customer places an order after every command."""

import json

from support.oracle import shard_of
from support.routing import documented_router

CUSTOMERS = range(1, 25)


def move(shop, terminal, recipe, old, new):
    """`old` and `new` give each customer's host. Returns, by command, its output and the hosts that took the orders."""
    shop.prepare({*old.values(), *new.values()}, old)
    seen = {}
    for command, output in terminal.follow(recipe):
        seen[command] = output, {customer: shop.order(customer, old[customer], new[customer]) for customer in old}
        if command.startswith("shardferry verify"):
            assert [process.poll() for process in terminal.running] == [None], "the follower has ended"
    shop.assert_rows(new)
    return seen


def test_move_a_database_to_a_new_server(shop, terminal):
    old, new = dict.fromkeys(CUSTOMERS, "old"), dict.fromkeys(CUSTOMERS, "new")
    seen = move(shop, terminal, "new-server.md", old, new)
    assert seen["shardferry switch move --dry-run"][1] == seen["shardferry reverse move"][1] == old
    assert seen["shardferry switch move"][1] == new
    assert shop["old"].tables() == ["_countries_old", "_customers_old", "_order_items_old", "_orders_old"]


def test_shard_one_database(shop, terminal):
    old, new = dict.fromkeys(CUSTOMERS, "old"), {customer: f"new{customer % 4}" for customer in CUSTOMERS}
    seen = move(shop, terminal, "shard-a-database.md", old, new)
    assert seen["shardferry switch move"][1] == new
    assert "holds only within each shard" in seen["shardferry check"][0]


def test_double_the_shards(shop, terminal):
    old, new = ({customer: f"db{customer % count}" for customer in CUSTOMERS} for count in (4, 8))
    seen = move(shop, terminal, "double-the-shards.md", old, new)
    assert "4 streams" in seen["shardferry plan"][0]
    assert seen["shardferry switch double --shard db0"][1] == old | {4: "db4", 12: "db4", 20: "db4"}
    assert seen["shardferry switch double"][1] == new
    assert shop["db0"].run("SELECT id FROM _customers_old ORDER BY id") == [(4,), (12,), (20,)]
    assert shop["db0"].run("SHOW TRIGGERS") == []


def test_split_a_hot_shard(shop, terminal):
    """The three other shards have no database here, and the account has no privilege on one."""
    hosts = {"-c0": None, "c0-e0": "db4", "e0-": "db5"}
    new = {customer: host for customer in range(1, 80) if (host := hosts[shard_of(hosts, "hash", customer)])}
    assert {*new.values()} == {"db4", "db5"}
    seen = move(shop, terminal, "split-a-shard.md", dict.fromkeys(new, "db3"), new)
    assert "2 streams" in seen["shardferry plan"][0]
    assert seen["shardferry switch split"][1] == new
    assert all(shard in seen["shardferry routes split"][0] for shard in ("-40", "40-80", "80-c0", "c0-e0", "e0-"))


def test_move_a_tenant(shop, terminal):
    old = {customer: "pod1" if customer < 16 else "pod2" for customer in CUSTOMERS}
    new = old | {7: "pod2", 12: "pod2"}
    seen = move(shop, terminal, "move-a-tenant.md", old, new)
    assert (seen["shardferry verify acme"][1], seen["shardferry switch acme"][1]) == (old, new)
    assert shop["pod1"].run("SELECT id FROM _customers_old ORDER BY id") == [(7,), (12,)]
    routes = json.loads((terminal.folder / "routes.json").read_text())
    assert [documented_router()(routes, "orders", tenant)["database"] for tenant in (7, 12)] == ["pod2_shop"] * 2
