"""Assets, partitions and jobs where shards own buckets, and children lie with their parents."""

import dagster as dg
import pytest

from shardferry.config import load_config
from shardferry.pipelines import build_definitions
from shardferry.pipelines.reloading import digest_of
from support.buckets import ONE, counted, listed, sharded
from support.dagster_runs import failure
from support.listed_shop import list_tables, shop

TWO, FOUR = counted("mod", 2), counted("mod", 4)
DOUBLING = ["db0_to_db0", "db0_to_db2", "db1_to_db1", "db1_to_db3"]
WITH_ORPHANS = sorted([*DOUBLING, "db1_to_db0"])


def asset(c, table):
    return build_definitions(c.path).get_repository_def().asset_graph.get(dg.AssetKey(["move", table]))


@pytest.mark.parametrize("join", [{}, {"join": {"order_id": "id"}}])
@pytest.mark.parametrize(
    ("old", "new", "user_id", "partitions"),
    [
        (TWO, FOUR, "bigint", WITH_ORPHANS),
        (
            listed(["de", "fr"], "us"),
            listed("de", "fr", "us"),
            "varbinary(2)",
            ["db0_to_db0", "db0_to_db1", "db1_to_db0", "db1_to_db2"],
        ),
    ],
)
def test_a_named_child_has_its_partitions_before_the_source_is_listed(tmp_path, old, new, user_id, partitions, join):
    c = shop(tmp_path, old, new, null_shard="db0", tables=["notes"])
    c.config["keyspaces"]["new"]["sharding"]["items"] |= join
    assert asset(c, "notes").partitions_def.get_partition_keys() == partitions
    list_tables(c, user_id)
    assert asset(c, "notes").partitions_def.get_partition_keys() == partitions


def test_a_child_may_be_joined_by_the_text_that_shards_its_parent(tmp_path):
    c = shop(tmp_path, ONE, listed("de", "*"), tables=["items"])
    c.config["keyspaces"]["new"]["sharding"]["items"]["join"] = {"owner": "user_id"}
    assert asset(c, "items").partitions_def.get_partition_keys() == ["-_to_db0", "-_to_db1"]


def test_an_asset_shows_its_rules_and_a_reload_notices_a_change(tmp_path):
    digests = set()
    for column in ("user_id", "<b>_x*"):
        c = shop(tmp_path, ONE, FOUR, tables=["orders"])
        c.config["keyspaces"]["new"]["sharding"]["orders"]["column"] = column
        with c.move() as move:
            digests.add(digest_of(load_config(c.path), move.catalog(), "store"))
    assert len(digests) == 2
    shown = asset(c, "orders")
    assert r"Target rule: mod(\<b>\_x\*, count: 4)." in shown.description
    assert (shown.metadata["source_rule"], shown.metadata["target_rule"]) == ("not sharded", "mod(<b>_x*, count: 4)")


@pytest.mark.slow
def test_a_child_with_more_partitions_than_its_parent_is_copied_and_streamed(cluster, project):
    def items(layout):
        return {"parent": "orders", "join": {"order_id": "id"}, **({"null_shard": "db0"} if layout is FOUR else {})}

    c = sharded(cluster, TWO, FOUR, "user_id", {"items": items}, schedule="* * * * *")
    c.each_source(
        "CREATE TABLE orders (id INT PRIMARY KEY, user_id INT NOT NULL)",
        "CREATE TABLE items (id INT PRIMARY KEY, order_id INT)",
    )
    c.insert("orders", [(id, id) for id in range(20)], sharded_by=1)
    c.insert("items", [(id, id // 2) for id in range(50)], sharded_by=1)  # the last ten are orphans

    def assert_placed():
        users = dict(row for source in c.sources.values() for row in source.run("SELECT * FROM orders"))
        items = sorted(row for source in c.sources.values() for row in source.run("SELECT * FROM items"))
        for bucket, target in enumerate(c.targets.values()):
            assert dict(target.run("SELECT * FROM orders")) == {id: u for id, u in users.items() if u % 4 == bucket}
            assert sorted(target.run("SELECT * FROM items")) == [r for r in items if users.get(r[1], 0) % 4 == bucket]

    def backfill():
        for job in p.repository.get_all_jobs():
            if job.name.startswith("move_snapshot"):
                p.run(job.name.removeprefix("move_"))

    p = project(c)
    assert "--shard db0" in failure(p.run("pause", {"tables": ["*"], "keyrange": "80-"}, succeeds=False))
    said = p.said(p.run("pause", {"tables": ["items"], "shard": "db0"}))
    assert "items is paused on db0_to_db0, db1_to_db0: paused by span /move/items/db0" in said
    backfill()
    assert p.statuses("orders") == dict.fromkeys(DOUBLING, "materialized")
    assert p.statuses("items") == dict.fromkeys(DOUBLING[1:], "materialized")
    assert c.targets["db0"].count("items") == 0

    p.run("resume", {"tables": ["items"], "shard": "db0"})
    backfill()
    assert p.statuses("items") == dict.fromkeys(WITH_ORPHANS, "materialized")
    assert p.metadata("items")["db1_to_db0"]["rows"] == 4
    assert_placed()

    c.each_source("UPDATE orders SET user_id = user_id + 2 WHERE id < 6", "DELETE FROM orders WHERE id IN (7, 10)")
    p.run("stream")
    assert p.statuses("move_stream") == dict.fromkeys(WITH_ORPHANS, "materialized")
    assert_placed()

    said = p.said(p.run("spans_set", {"table": "orders", "shard": "db1", "settings": {"priority": 2}}))
    assert "/move/orders/db1 {" in said and "/move/orders/db2..db3 {" in said
    assert "/move/orders/- {" in p.said(p.run("spans_unset", {"table": "orders", "shard": "db1"}))
