"""`shard_for` and `routes --json` under each kind of rule, against the server and the oracle."""

import json

import pytest

from shardferry.errors import ConfigError
from shardferry.planning.discovery import discover
from shardferry.routes import Routes
from shardferry.sharding.charsets import CODECS, encoded
from support.buckets import ONE, Layout, counted, listed, sharded
from support.routing import documented_router

NUMBERS = [0, 1, 5, 42, 2**31 - 1, -1, -8, -(2**31)]
TEXTS = ["", "a", "Zoë", "polygenelubricants", "a😀"]


def discovered(made):
    with made.move() as move:
        discover(move)
    return Routes.open("move", made.path)


def test_each_function_agrees_with_the_oracle(cluster, cli):
    cases = {
        "floor": ("BIGINT", counted("mod", 3, negative="floor"), NUMBERS),
        "absolute": ("BIGINT", counted("mod", 3, negative="abs"), NUMBERS),
        "crc_number": ("BIGINT", counted("crc32", 3), NUMBERS),
        "crc_text": ("VARCHAR(30)", counted("crc32", 3), TEXTS),
        "java_int": ("INT", counted("java_hash", 3, type="int"), NUMBERS),
        "java_long": ("BIGINT", counted("java_hash", 3, type="long"), [*NUMBERS, 2**63 - 1, -(2**40)]),
        "java_string": ("VARCHAR(30)", counted("java_hash", 3, type="string"), TEXTS),
        "number": ("BIGINT", listed(0, 1, 2), [0, 1, 2]),
        "bytes": ("VARBINARY(9)", listed(0, 1, 2), ["0", "1", "2"]),
    }
    made = sharded(cluster, counted("mod", 3), ONE, rules={name: case[1].rule("id") for name, case in cases.items()})
    made.each_source(
        *(f"CREATE TABLE {name} (id {case[0]} PRIMARY KEY)" for name, case in cases.items()),
        "CREATE TABLE plain (id INT PRIMARY KEY)",
    )
    with discovered(made) as routes:
        printed, route = cli(made, "routes", "move", "--json").json, documented_router()
        for table, (_, layout, keys) in cases.items():
            for key in keys:
                assert routes.shard_for(table, key).shard == layout.shard_of(key), (table, key)
                assert route(printed, table, key)["database"] == made.sources[layout.shard_of(key)].name, (table, key)
        assert (routes.shard_for("plain", 4).owns, routes.shard_for("plain", 4).keyrange) == (("1",), None)
        for table, key in (("number", 3), ("bytes", "01"), ("plain", -1)):
            with pytest.raises(ConfigError, match="no shard of keyspace old owns it"):
                routes.shard_for(table, key)
        with pytest.raises(ConfigError, match="None needs a `null_shard`"):
            routes.shard_for("plain", None)
    with pytest.raises(LookupError):
        route(printed, "number", 3)


def test_crc32_hashes_the_columns_own_bytes(cluster):
    cases = {
        "padded": ("INT(8) ZEROFILL", range(1, 9)),
        "latin": ("VARCHAR(9) CHARSET latin1", ["é", "€uro", "Zoë", "ñu", "ß"]),
        "wide": ("CHAR(9) CHARSET utf16", ["a", "b ", "é", "😀", 12]),
        "chinese": ("VARCHAR(9) CHARSET gbk", ["a", "bc"]),
    }
    made = sharded(cluster, Layout("crc32", {"db0": ["..499"], "db1": ["*"]}, {"count": 1000}), ONE)
    made.each_source(*(f"CREATE TABLE {name} (id {kind})" for name, (kind, _) in cases.items()))
    with discovered(made) as routes:
        for table, (_, keys) in cases.items():
            for key in keys:
                made.source.run(f"DELETE FROM {table}")
                made.source.insert(table, [(key,)])
                bucket = made.source.value(f"SELECT CRC32(id) % 1000 FROM {table}")
                assert routes.shard_for(table, key).shard == f"db{bucket // 500}", (table, key)
        for table in ("latin", "chinese"):
            with pytest.raises(ConfigError, match=r"bytes in .* are not known"):
                routes.shard_for(table, "中")


def test_texts_are_encoded_as_the_server_does(cluster):
    database = cluster().source
    characters = [*map(chr, range(0x500)), *map(chr, range(0x2010, 0x2600)), "😀"]
    charsets = {name for name, *_ in database.run("SHOW CHARACTER SET")} - {"binary"}
    assert charsets >= CODECS.keys()
    for charset in charsets:
        text = "".join(each for each in characters if encoded(each, charset) is not None)
        stored = database.value(f"SELECT BINARY CONVERT(_utf8mb4 x'{text.encode().hex()}' USING {charset})")
        assert "a" in text and encoded(text, charset) == stored, charset


def test_none_is_routed_where_it_has_one_meaning(cluster):
    rules = {
        "parts": {"parent": "items", "join": {"item": "id"}, "null_shard": "db1"},
        "bolts": {"parent": "parts", "join": {"part": "id"}, "null_shard": "db0"},
    }
    made = sharded(cluster, counted("mod", 2), ONE, "owner", rules)
    tables = {"items": "owner", "parts": "item", "bolts": "part"}
    made.each_source(*(f"CREATE TABLE {name} (id INT PRIMARY KEY, {column} INT)" for name, column in tables.items()))
    with discovered(made) as routes:
        assert [routes.shard_for("bolts", owner).shard for owner in (4, 7)] == ["db0", "db1"]
        assert routes.shard_for("parts", None).shard == "db1"
        with pytest.raises(ConfigError, match="None may mean"):
            routes.shard_for("bolts", None)


def test_a_single_shard_takes_only_what_it_owns_and_lists_it_once(cluster, cli):
    tenants = [2**60 + 1, *range(1000, 1100)]
    made = sharded(cluster, listed(tenants), ONE)
    made.config["keyspaces"]["old"]["sharding"] = {"*": made.old.rule("id")}
    made.source.run("CREATE TABLE a (id BIGINT PRIMARY KEY)", "CREATE TABLE b (id BIGINT PRIMARY KEY)")
    with discovered(made) as routes:
        assert routes.shard_for("a", 2**60 + 1).shard == "db0"
        with pytest.raises(ConfigError, match="no shard"):
            routes.shard_for("a", 2**60)
    assert cli(made, "routes", "--json").out.count(f'"{2**60 + 1}"') == 1
    assert "1002 and 97 more" in cli(made, "routes").out


def test_vitess_rules_are_printed_with_their_maps_and_no_account(cluster, cli):
    made = cluster(2, 1)
    (made.folder / "regions.json").write_text(json.dumps({"de": 1, "us": 200}))
    params = {"region_bytes": 1, "region_map": "regions.json"}
    made.config["keyspaces"]["old"]["sharding"]["b"] = {
        "vindex": "region_json",
        "columns": ["id", "land"],
        "params": params,
    }
    made.each_source(*(f"CREATE TABLE {name} (id BIGINT PRIMARY KEY, land CHAR(2))" for name in "ab"))
    discovered(made).close()
    keyspace = cli(made, "routes", "move", "--json").json["keyspaces"]["old"]
    assert (keyspace["rules"]["a"]["vindex"], keyspace["rules"]["a"]["buckets"]) == ("hash", None)
    assert keyspace["rules"]["b"]["params"] == {"region_bytes": 1, "region_map": {"de": 1, "us": 200}}
    assert keyspace["shards"]["-80"] == {
        "host": "127.0.0.1",
        "port": made.source.server.port,
        "socket": None,
        "database": made.source.name,
        "keyrange": "-80",
        "owns": None,
    }
