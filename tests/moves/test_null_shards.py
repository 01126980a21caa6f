"""Rows whose sharding value is NULL, or has no shard."""

import pytest

from shardferry.errors import ConfigError
from support.buckets import counted, hashed, listed, sharded
from support.cutovers import command, rows, verified
from support.verifying import run_verify

MOD_2, MOD_4 = counted("mod", 2), counted("mod", 4)
KEYED, KEYLESS = "CREATE TABLE t (id INT PRIMARY KEY, owner INT)", "CREATE TABLE t (id INT, owner INT)"


def ids(databases):
    return [[id for (id,) in database.run("SELECT id FROM t ORDER BY id")] for database in databases.values()]


def with_null_shards(c, **names):
    for keyspace, name in names.items():
        c.config["keyspaces"][keyspace]["sharding"]["*"]["null_shard"] = name
    return c


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "null_shards"),
    [(MOD_2, MOD_4, {"old": "db0", "new": "db3"}), (hashed(2), hashed(4), {"old": "-80", "new": "c0-"})],
)
def test_nulls_go_to_the_null_shard_and_come_back_to_the_sources(cluster, old, new, null_shards):
    c = with_null_shards(sharded(cluster, old, new, "owner"), **null_shards)
    c.each_source(KEYED)
    c.source.run("INSERT INTO t VALUES (1, NULL), (2, NULL)")
    assert len(verified(c).views()["t"].streams) == 5
    assert ids(c.targets) == [[], [], [], [1, 2]]
    command(c, "switch")
    c.targets[null_shards["new"]].run("DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (3, NULL)")
    c.sync()
    assert ids(c.sources) == [[2, 3], []]


@pytest.mark.slow
def test_a_table_without_a_key_gets_its_nulls_back_once(cluster):
    c = with_null_shards(sharded(cluster, MOD_2, MOD_4, "owner"), old="db0", new="db2")
    c.each_source(KEYLESS)
    c.source.run("INSERT INTO t VALUES (1, NULL), (2, 0)")
    command(verified(c), "switch")
    c.targets["db2"].run("INSERT INTO t VALUES (3, NULL)")
    c.sync()
    assert ids(c.sources) == [[1, 2, 3], []]


def test_nulls_may_lie_on_any_shard_of_a_source_that_names_none_but_cannot_go_back(cluster):
    c = with_null_shards(sharded(cluster, MOD_2, MOD_4, "owner"), new="db3")
    c.each_source(KEYED)
    c.sources["db0"].run("INSERT INTO t VALUES (1, NULL), (2, NULL), (5, 2)")
    c.sources["db1"].run("INSERT INTO t VALUES (3, NULL), (4, 3)")
    c.sync()
    c.sources["db0"].run("DELETE FROM t WHERE id IN (1, 2)")
    c.sources["db1"].run("INSERT INTO t VALUES (2, NULL)")
    c.sync()
    assert ids(c.targets) == [[], [], [5], [2, 3, 4]]
    run_verify(c, passes=True)
    with pytest.raises(ConfigError, match="the rule of t has no null_shard in keyspace old"):
        command(c, "switch")


@pytest.mark.parametrize(
    ("old", "new", "owner", "remedy"),
    [
        (MOD_2, MOD_4, None, "add `null_shard` to the rule in keyspace new"),
        (MOD_2, MOD_4, -2, "add `negative: floor` or `negative: abs`"),
        # No target shard owns any value of the first source shard, which must be read all the same.
        (listed("..9", "10.."), listed("10..19", "20.."), 5, "no shard owns it"),
    ],
)
def test_a_row_that_no_shard_owns_blocks_the_table_with_its_key(cluster, old, new, owner, remedy):
    c = sharded(cluster, old, new, "owner")
    c.each_source(KEYED)
    c.source.insert("t", [(7, owner)])
    reason = c.try_sync()["t"]
    assert f"the row with id=7, owner={'NULL' if owner is None else owner} cannot be mapped" in reason
    assert remedy in reason
    assert rows(c.targets, "t") == []
