"""Tables that were placed by a ZEROFILL column's padded text, as `zerofill: keep` still places them."""

import hashlib
import json

import pytest

from shardferry.errors import ConfigError
from shardferry.routes import Routes
from support.cutovers import command, verified
from support.oracle import shard_of

IDS = range(1, 41)
XXHASH = ("xxhash", "id")


def padded(id):
    return f"{id:08}"


def keep_zeros(c, *sides):
    for side in ("old", "new"):
        for rule in c.config["keyspaces"][side].get("sharding", {}).values():
            rule["params"] = {"zerofill": "keep"} if side in sides else {}


def make(cluster, sources, targets, *retaining):
    c = cluster(sources, targets, source_rule=XXHASH, target_rule=XXHASH)
    c.each_source("CREATE TABLE t (id INT(8) UNSIGNED ZEROFILL PRIMARY KEY)", "CREATE TABLE plain (id INT PRIMARY KEY)")
    for id in IDS:
        c.source_of(padded(id)).insert("t", [(id,)])
    c.insert("plain", [(id,) for id in IDS])
    keep_zeros(c, *retaining)
    return c


def assert_placed(databases, spell, ids=IDS):
    found = sorted((id, shard) for shard, database in databases.items() for (id,) in database.run("SELECT id FROM t"))
    assert found == [(id, shard_of(databases, "xxhash", spell(id))) for id in ids]


def assert_routed(c, databases, spell):
    with Routes.open("move", c.path) as routes:
        assert [routes.shard_for("t", id).shard for id in IDS] == [shard_of(databases, "xxhash", spell(i)) for i in IDS]


def assert_not_routed(c, why):
    with Routes.open("move", c.path) as routes:
        with pytest.raises(ConfigError, match=why):
            routes.shard_for("t", 42)
        assert routes.shard_for("plain", 42).shard


@pytest.mark.slow
def test_a_table_placed_with_the_padding_is_copied_again_alone_and_loses_its_pass(cluster, cli):
    c = verified(make(cluster, 1, 2, "new"))
    assert_placed(c.targets, padded)
    # What a release that always hashed the padding has stored.
    digest = [[[], []], [], [None, 'xxhash("id")'], False, "stream", [["-", c.source.name], "-80", "80-"]]
    stored = {view.status.fingerprint for table in c.views().values() for view in table.streams}
    assert stored == {hashlib.sha256(json.dumps(digest).encode()).hexdigest()[:16]}
    assert "with the zeros that ZEROFILL adds" in cli(c, "check").out
    plain = c.copies("plain")

    keep_zeros(c)
    assert c.views()["t"].reason == "it is to be copied again"
    assert "t is waiting" in cli(c, "switch", "move", "--yes").err
    c.sync()
    assert_placed(c.targets, str)
    refused = cli(c, "switch", "move", "--yes").err
    assert "t has no passing verification" in refused and "plain" not in refused and c.copies("plain") == plain


@pytest.mark.slow
def test_a_switched_table_is_blocked_until_the_config_says_how_it_lies(cluster, cli):
    c = verified(make(cluster, 1, 2, "new"))
    command(c, "switch")
    c.targets[shard_of(c.targets, "xxhash", padded(41))].insert("t", [(41,)])
    for target in c.targets.values():
        target.run("DELETE FROM t WHERE id <= 20")

    keep_zeros(c)
    assert "Add `zerofill: keep`" in c.views()["t"].reason and c.views()["plain"].state == "switched"
    for arguments in (["run"], ["check"], ["reverse", "move", "--yes"]):
        assert cli(c, *arguments).code != 0, arguments
    assert_not_routed(c, "Add `zerofill: keep`")

    keep_zeros(c, "new")
    assert_routed(c, c.targets, padded)
    command(c, "reverse")
    assert_placed(c.sources, padded, range(21, 42))


def test_a_source_placed_with_the_padding_is_named_and_can_be_resharded(cluster):
    c = make(cluster, 2, 2)
    assert "`zerofill: keep`" in c.try_sync()["t"]
    assert_not_routed(c, "no copy has shown")
    plain = c.copies("plain")

    keep_zeros(c, "old")
    c.sync()
    assert_placed(c.targets, str)
    assert_routed(c, c.sources, padded)
    assert c.copies("plain") == plain


def test_a_merge_never_tells_its_rows_apart_in_two_ways(cluster):
    c = make(cluster, 2, 1, "old")
    c.sync()
    copies = c.copies("t")
    keep_zeros(c)
    assert "without `zerofill: keep`" in c.try_sync()["t"]
    keep_zeros(c, "old")
    c.sync()
    assert_placed(c.targets, str)
    assert c.copies("t") == copies


@pytest.mark.parametrize(("vindex", "kind"), [("hash", "INT(8) ZEROFILL"), ("xxhash", "INT(1) ZEROFILL")])
def test_a_table_whose_ids_do_not_depend_on_the_padding_keeps_its_fingerprint(cluster, vindex, kind):
    c = cluster(1, 2, target_rule=(vindex, "id"))
    c.source.run(f"CREATE TABLE t (id {kind} PRIMARY KEY)", "CREATE TABLE plain (id INT PRIMARY KEY)")
    c.sync()
    assert len({view.status.fingerprint for table in c.views().values() for view in table.streams}) == 1


def test_a_lake_keeps_its_copy(lake):
    c = make(lambda sources, _, **rules: lake(sources, source_rule=XXHASH), 2, None, "old")
    c.sync()
    copies = c.copies("t")
    keep_zeros(c)
    c.sync()
    assert c.copies("t") == copies and c.count("t") == len(IDS)


def test_a_wider_zerofill_decimal_moves_the_rows_that_are_placed_with_the_padding(cluster):
    c = cluster(1, 2, target_rule=XXHASH)
    c.source.run("CREATE TABLE t (id DECIMAL(8,0) ZEROFILL, n INT PRIMARY KEY)")
    c.source.insert("t", [(id, id) for id in IDS])
    keep_zeros(c, "new")
    c.sync()
    c.source.run("ALTER TABLE t MODIFY id DECIMAL(10,0) ZEROFILL")
    c.sync()
    assert_placed(c.targets, lambda id: f"{id:010}")


def test_check_names_the_columns_whose_equal_values_may_hash_apart(cluster, cli):
    c = cluster(1, 2, target_rule=("xxhash", "k"))
    kinds = {"a": "FLOAT", "b": "VARCHAR(9)", "c": "VARCHAR(9) COLLATE utf8mb4_bin", "d": "INT ZEROFILL"}
    c.source.run(*(f"CREATE TABLE {name} (id INT PRIMARY KEY, k {kind})" for name, kind in kinds.items()))
    result = cli(c, "check")
    said = " ".join(result.out.split())
    assert result.code == 0 and said.count("xxhash(k)") == 2 and "several spellings" in said and "ignores case" in said
