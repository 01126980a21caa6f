"""`check` knows the limits of the bucket vindexes and of `parent` rules."""

import re

import pytest

from shardferry.connectors.registry import open_source
from shardferry.planning.discovery import discover
from shardferry.planning.preflight_rows import unmappable_rows
from shardferry.planning.routing import Route
from support.buckets import ONE, counted, listed, sharded

MOD2 = counted("mod", 2)
NONE_NOW = "and no row to be copied has that now"


def findings(cli, c):
    """By table and level, the causes with their remedies. Those about the split and the switch are left out."""
    found = {}
    for each in cli(c, "check", "--json").json["findings"]:
        if not re.search("holds only within each shard|^`switch`|is dropped|could not be tried", each["cause"]):
            found.setdefault((each["table"], each["level"]), []).append(f"{each['cause']} | {each['remedy']}")
    return found


def assert_found(found, expected):
    assert found.keys() == expected.keys(), found
    for place, parts in expected.items():
        assert all(part in " ".join(found[place]) for part in parts), found[place]


def create(database, **tables):
    for name, (kind, *values) in tables.items():
        database.run(f"CREATE TABLE {name} (id INT PRIMARY KEY, k {kind})")
        database.insert(name, [*enumerate(values, 1)])


def test_values_that_a_counted_vindex_cannot_map(cluster, cli):
    def java(kind):
        return counted("java_hash", 2, type=kind).rule("k")

    rules = {
        "placed": MOD2.rule("k", null_shard="db1"),
        "floored": counted("mod", 2, negative="floor").rule("k"),
        "wide": java("int"),
        "wider": java("long"),
        "fits": java("long"),
    }
    c = sharded(cluster, ONE, MOD2, "k", rules)
    create(
        c.source,
        nulls=("INT UNSIGNED", None),
        may=("INT UNSIGNED", 1),
        placed=("INT UNSIGNED", None),
        negative=("INT NOT NULL", 1, -1),
        floored=("INT NOT NULL", -1),
        texts=("VARCHAR(9) NOT NULL", "12", "x"),
        wide=("BIGINT NOT NULL", 1, 2**31),
        wider=("BIGINT UNSIGNED NOT NULL", 2**63),
        fits=("BIGINT NOT NULL", -(2**63), 2**63 - 1),
    )
    found = findings(cli, c)
    assert "xxhash" not in str(found)
    expected = {
        ("nulls", "error"): ["id=1, k=NULL cannot be mapped by mod(k, count: 2)", "`null_shard`"],
        ("may", "warning"): [f"k allows NULL, which mod(k, count: 2) cannot map, {NONE_NOW}", "`null_shard`"],
        ("negative", "error"): ["id=2, k=-1", "`negative: floor`"],
        ("texts", "warning"): ["k is varchar(9)", "Use the vindex crc32"],
        ("texts", "error"): ["id=2, k='x'", "it is no integer"],
        ("wide", "error"): ["id=2, k=2147483648", "out of the range of Java's int"],
        ("wider", "error"): ["k=9223372036854775808", "out of the range of Java's long"],
    }
    assert_found(found, expected)


def test_values_that_no_shard_owns(cluster, cli):
    c = sharded(cluster, ONE, listed("0..99", "100..255"), "k")
    create(
        c.source,
        above=("INT NOT NULL", 2, 256),
        below=("TINYINT NOT NULL", -1),
        fits=("TINYINT UNSIGNED NOT NULL", 255),
    )
    unowned = "no shard owns it"
    assert_found(findings(cli, c), {("above", "error"): ["k=256", unowned], ("below", "error"): ["k=-1", unowned]})


def test_the_top_of_a_table_is_searched_when_time_runs_out_below(cluster):
    c = sharded(cluster, ONE, listed("..99", "100..4999"))
    c.source.run("CREATE TABLE t (id INT PRIMARY KEY)")
    c.source.insert("t", [(id,) for id in range(5001)])
    with c.move() as move:
        catalog, source = discover(move), open_source(move.workflow.source.shards[0], move.workflow)
        routes = {"t": Route(catalog, catalog.planned["t"], source.describe("t"), "-")}
        source.close()
        [finding] = unmappable_rows(catalog, routes, table_seconds=0)
    assert finding.cause == "the row with id=5000 cannot be mapped by identity(id)"


def test_orphans_and_joins_without_an_index(cluster, cli):
    def child(parent="p", **more):
        return {"parent": parent, "join": {"k": "id"}, **more}

    rules = {name: child() for name in ("orphan", "nulls", "may", "sound", "middle")}
    rules |= {"placed": child(null_shard="db0"), "leaf": child("middle", null_shard="db0")}
    c = sharded(cluster, ONE, counted("mod", 2, negative="abs"), "id", rules, tables={"ignore": ["middle"]})
    refers = "FOREIGN KEY (k) REFERENCES p (id)"
    create(
        c.source,
        p=("INT", 1),
        orphan=("INT NOT NULL, KEY (k)", 1, 9),
        nulls=(f"INT, {refers}", None),
        may=("INT, KEY (k, id)", 1),
        sound=(f"INT NOT NULL, {refers}", 1),
        placed=("INT, KEY (id, k)", None, 9),
        middle=("INT NOT NULL", 1),
        leaf=("INT, KEY (k)", 1),
    )
    scans = ["no index begins with (k), so finding the rows that follow a change in p scans the table"]
    expected = {
        ("orphan", "error"): ["the row with id=2, k=9 has no parent in p", "`null_shard`"],
        ("nulls", "error"): ["the row with id=1, k=NULL has no parent in p"],
        ("may", "warning"): [
            f"k allows NULL, which leads to no parent in p, {NONE_NOW}",
            f"no foreign key keeps a row from losing its parent in p, {NONE_NOW}",
        ],
        ("placed", "warning"): scans,
        ("middle", "warning"): scans,
    }
    assert_found(findings(cli, c), expected)


def test_spellings_that_hash_apart(cluster, cli):
    string = counted("java_hash", 2, type="string").rule("k")
    c = sharded(cluster, ONE, counted("crc32", 2), "k", {"java": string, "java_padded": string})
    padded, caseless = ("INT(8) ZEROFILL NOT NULL", 1), ("VARCHAR(9) NOT NULL", "a")
    create(c.source, crc=caseless, java=caseless, padded=padded, java_padded=padded)
    create(c.source, exact=("VARCHAR(9) COLLATE utf8mb4_bin NOT NULL", "a"))
    found = findings(cli, c)
    assert "zerofill: keep" not in str(found)
    expected = {
        ("crc", "warning"): ["k ignores case, and crc32(k, count: 2) does not"],
        ("java", "warning"): ["k ignores case, and java_hash(k, count: 2, type: string) does not"],
        ("padded", "warning"): ["with the zeros that ZEROFILL adds, as MySQL's CRC32 does"],
    }
    assert_found(found, expected)


@pytest.mark.parametrize("target", ["mysql", "lake"])
def test_a_source_with_every_kind_of_rule(cluster, cli, tmp_path, target):
    rules = {"lands": "reference", "items": {"parent": "t"}, "unfit": MOD2.rule("k")}
    c = sharded(cluster, MOD2, ONE, "id", rules)
    if target == "lake":
        c.config["keyspaces"]["new"] = {"lake": str(tmp_path / "lake")}
    c.each_source(
        "CREATE TABLE t (id INT UNSIGNED PRIMARY KEY)",
        "CREATE TABLE items (n INT PRIMARY KEY, t INT UNSIGNED, FOREIGN KEY (t) REFERENCES t (id))",
        "CREATE TABLE unfit (id INT PRIMARY KEY, k DOUBLE)",
        "CREATE TABLE keyless (id INT UNSIGNED NOT NULL)",
        "CREATE TABLE lands (name TEXT, kind ENUM('a'), ratio FLOAT)",
        "INSERT INTO lands VALUES ('x', 'a', 0.1)",
    )
    c.insert("t", [(1,), (2,)])
    c.insert("items", [(1, 1), (2, 2)])
    keyless = ["it has no usable key"]
    unfit = ["the source's rule is not used, so nothing is pruned", "k is double, which the mod vindex cannot take"]
    expected = {("unfit", "warning"): unfit, ("keyless", "warning"): keyless, ("lands", "warning"): keyless}
    assert_found(findings(cli, c), expected)
