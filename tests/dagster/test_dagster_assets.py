"""What runs of the assets do, and what Dagster records of them."""

import threading

import dagster as dg
import pytest

from shardferry.assets import stream
from support.cluster import wait_for
from support.dagster_runs import SPLIT, asked, failure, fill, range_tags


def test_snapshot_and_stream_move_rows_and_show_their_figures(cluster, project):
    c = cluster(2, 4, spans=[{"table": "orders", "keyrange": "80-", "max_rows_per_second": 90_000}])
    fill(c, "orders", 200)
    fill(c, "users")
    p = project(c)
    p.run("snapshot", tables=["orders"], partition=SPLIT[1])
    assert [target.count("orders") > 0 for target in c.targets.values()] == [False, True, False, False]
    assert p.statuses("orders") == {SPLIT[1]: "materialized"}
    assert p.statuses("users") == {}

    p.run("snapshot")
    c.assert_equal()
    shown = p.metadata("orders")
    for key, target in zip(SPLIT, c.targets.values()):
        assert shown[key]["rows"] == target.count("orders")
        assert shown[key]["rows_in_this_run"] == (0 if key == SPLIT[1] else target.count("orders"))
        assert (shown[key]["rows_per_second"] > 0) == (key != SPLIT[1])
        assert shown[key]["bytes"] > 0 and shown[key]["lag_seconds"] >= 0
        assert shown[key]["position"].startswith(c.source.value("SELECT @@server_uuid"))
    assert [shown[key]["span_settings"]["max_rows_per_second"] for key in SPLIT] == [None, None, 90_000, 90_000]

    c.each_source("UPDATE orders SET n = -n WHERE id <= 50", "DELETE FROM users WHERE id = 1")
    p.run("stream")
    c.assert_equal()
    shown = p.metadata("move_stream")
    for key, target in zip(SPLIT, c.targets.values()):
        assert shown[key]["rows"] == target.value("SELECT COUNT(*) FROM orders WHERE n < 0")
        assert shown[key]["deletes"] == (c.sources[key.partition("_to_")[0]] is c.source_of(1))
        assert shown[key]["tables"] == 2
        assert {"bytes", "rows_per_second", "position", "lag_seconds", "span_settings"} <= shown[key].keys()


def test_a_bad_table_fails_the_run_after_the_others_are_recorded(cluster, project):
    c = cluster(2, 4)
    for table in ("bad", "good"):
        fill(c, table)
    p = project(c)
    c.sources["80-"].run("DROP TABLE bad")
    assert "bad is blocked" in (message := failure(p.run("snapshot", succeeds=False)))
    assert "missing on source shard 80-" in message
    assert p.statuses("good") == dict.fromkeys(SPLIT, "materialized")
    assert p.statuses("bad") == dict.fromkeys(SPLIT, "failed")
    c.each_source("UPDATE good SET n = 0")
    assert "bad is blocked" in failure(p.run("stream", succeeds=False))
    c.assert_equal("good")


@pytest.mark.slow
def test_a_paused_partition_of_a_range_is_neither_failed_nor_materialized(cluster, project):
    c = cluster(2, 4, schedule="* * * * *")
    fill(c, "orders")
    p = project(c)
    p.run("spans_set", {"table": "orders", "keyrange": "80-c0", "settings": {"paused": True}})
    others = dict.fromkeys([SPLIT[0], SPLIT[1], SPLIT[3]], "materialized")
    p.run("snapshot")
    p.run("snapshot", partition=SPLIT[2])
    p.run("stream")
    assert p.statuses("orders") == p.statuses("move_stream") == others
    assert c.targets["80-c0"].count("orders") == 0
    assert not p.sense().run_requests
    assert [request.tags["dagster/asset_partition_range_end"] for request in p.schedule().run_requests] == [
        SPLIT[1],
        SPLIT[3],
    ]

    p.run("spans_unset", {"table": "orders"})
    tick = p.sense()
    assert asked(tick) == {"orders": [SPLIT[2]]}
    p.execute(tick.run_requests[0])
    assert p.statuses("orders") == dict.fromkeys(SPLIT, "materialized")
    c.assert_equal()

    p.run("spans_set", {"settings": {"paused": True}})
    for job in ("snapshot", "stream"):
        assert p.run(job).get_asset_materialization_events() == []


def test_the_stream_copies_a_small_table_again_and_leaves_the_rest_to_the_sensor(cluster, project, monkeypatch):
    c = cluster(2, 4)
    fill(c, "orders")
    p = project(c)
    p.run("snapshot")
    fill(c, "fresh")
    c.each_source("TRUNCATE orders")
    c.insert("orders", [(i, 0) for i in range(100, 120)])
    p.run("stream")
    c.assert_equal("orders")
    assert c.target.tables() == ["orders"]
    assert list(p.metadata("move_stream")[SPLIT[0]]["skipped_tables"]) == ["fresh"]

    monkeypatch.setattr(stream, "_QUICK_BYTES", 0)
    p.run("tables_resnapshot", {"tables": ["orders"]})
    copies = c.copies("orders")
    p.run("stream")
    assert c.copies("orders") == copies
    assert asked(p.sense()) == {"fresh": SPLIT, "orders": SPLIT}


def test_streams_that_are_no_partitions_yet_are_caught_up_too(cluster, project):
    c = cluster(2, 4)
    c.config["keyspaces"]["new"]["sharding"]["by_n*"] = {"vindex": "hash", "column": "n"}
    fill(c, "orders")
    p = project(c)
    fill(c, "by_n", 0)
    c.insert("by_n", [(i, i + 1) for i in range(1, 60)])
    p.run("copy", {"partitions": {"orders": [], "by_n": []}})
    c.each_source("UPDATE by_n SET n = n + 100")
    p.run("stream")
    c.target_rule = ("hash", "n")
    c.assert_equal("by_n")


@pytest.mark.slow
def test_filters_are_prefilled_last_through_plain_runs_and_can_be_reset(cluster, project):
    c = cluster(row_filters={"orders": "n > 10"}, initial_snapshot_filters={"ev%": "n > 30"})
    for table in ("orders", "events"):
        fill(c, table)
    p = project(c)
    assert dg.validate_run_config(p.repository.get_job("move_snapshot"))["ops"]["move_tables"]["config"] == {
        "row_filters": {"orders": "n > 10"},
        "initial_snapshot_filters": {"ev%": "n > 30"},
        "reset_filters": [],
    }
    # Naming one table replaces Dagster's whole map, and must not drop the other's filter.
    p.run("snapshot", {"row_filters": {"events": "n % 2 = 0"}, "initial_snapshot_filters": {"ev%": "n > 20"}})
    p.run("snapshot")
    c.assert_equal("orders", where="n > 10")
    c.assert_equal("events", where="n % 2 = 0 AND n > 20")
    assert p.metadata("events")["-_to_-"]["row_filter"] == "n % 2 = 0 (from run config)"
    c.source.run("INSERT INTO events VALUES (101, 101), (102, 102)")
    p.run("stream")
    c.assert_equal("events", where="n % 2 = 0 AND n > 20")

    assert "nope" in failure(p.run("snapshot", {"row_filters": {"orders": "nope = 1"}}, succeeds=False))
    p.run("snapshot", {"row_filters": {"orders": ""}})
    c.assert_equal("orders")
    p.run("snapshot", {"reset_filters": ["orders"]})
    c.assert_equal("orders", where="n > 10")

    # The Launchpad still shows the old YAML.
    c.workflow["row_filters"]["orders"] = "n > 35"
    assert c.path.exists()
    p.run("snapshot", {"row_filters": {"orders": "n > 10"}})
    c.assert_equal("orders", where="n > 35")


@pytest.mark.soak
def test_a_run_waits_for_a_copy_that_another_is_making(cluster, project):
    c = cluster(spans=[{"max_rows_per_second": 100, "chunk_bytes": 100}])
    fill(c, "orders", 500)
    p = project(c)
    other = threading.Thread(target=c.sync)
    other.start()
    wait_for(lambda: c.target.count("orders"))
    p.run("snapshot", tags=range_tags("-_to_-", "-_to_-"))
    c.assert_equal()
    other.join()
    assert p.statuses("orders") == {"-_to_-": "materialized"}


@pytest.mark.slow
def test_a_launch_with_the_yamls_filter_takes_effect_and_one_with_no_config_changes_nothing(cluster, project):
    c = cluster(row_filters={"orders": "n > 10"})
    fill(c, "orders")
    p = project(c)
    p.run("snapshot", {"row_filters": {"orders": "n > 20"}})
    p.load()
    prefilled = dg.validate_run_config(p.repository.get_job("move_snapshot"))["ops"]["move_tables"]["config"]
    assert prefilled["row_filters"] == {"orders": "n > 20"}
    p.run("snapshot", {"row_filters": {"orders": "n > 10"}})
    c.assert_equal(where="n > 10")

    # The definitions are out of date now.
    p.run("snapshot")
    assert "orders of row_filters is ignored" in p.said(p.run("snapshot", prefilled))
    c.assert_equal(where="n > 10")

    # A launch that is refused changes nothing.
    p.run("snapshot", {"row_filters": {"orders": "n > 30"}})
    p.run("snapshot", {"row_filters": {"orders": "nope"}, "reset_filters": ["orders"]}, succeeds=False)
    assert "In force for orders" in p.said(p.run("snapshot", {"reset_filters": []}))
    c.assert_equal(where="n > 30")


@pytest.mark.slow
def test_a_launch_changes_no_override_that_it_does_not_name(cluster, project):
    c = cluster(row_filters={"a*": "id > 30", "b": "id > 30"})
    for table in ("a1", "a2", "b"):
        fill(c, table)
    p = project(c)
    prefilled = dg.validate_run_config(p.repository.get_job("move_snapshot"))["ops"]["move_tables"]["config"]
    p.run("snapshot", {"row_filters": {"a*": "id > 5", "b": ""}})
    assert "b of row_filters is ignored" in p.said(p.run("snapshot", prefilled, tables=["a2"]))
    assert "only some of the entries" in failure(p.run("snapshot", {"row_filters": {"a1": "n > 6"}}, succeeds=False))
    p.run("snapshot")
    c.assert_equal("a1", "a2", where="id > 5")
    c.assert_equal("b")

    p.run("snapshot", {"row_filters": {"a*": "id > 5", "a1": "n < 35"}})
    c.assert_equal("a1", where="id > 5 AND n < 35")
    p.run("snapshot", {"row_filters": {"a1": "n < 36"}, "reset_filters": ["a1"]})
    c.assert_equal("a1", where="id > 30 AND n < 36")

    # Two entries that say the same make no new copy.
    p.run("snapshot", {"reset_filters": ["*"]})
    copies = c.copies("a1")
    p.run("snapshot", {"row_filters": {"a1": "id > 30"}})
    assert c.copies("a1") == copies
