"""The status asset and its sensor, and the reports of a copy that is under way."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import dagster as dg
import pytest

from shardferry.assets import copying
from shardferry.local.server import free_port
from shardferry.model.schema import Column
from shardferry.pipelines import status_sensor
from shardferry.state import StreamStatus, TableFacts
from support.cluster import wait_for
from support.dagster_runs import Project, fill
from support.oracle import even

ERROR, WARN = dg.AssetCheckSeverity.ERROR, dg.AssetCheckSeverity.WARN


def status(p):
    """After a tick: the asset's metadata, with each table as a list of rows, and its check."""
    p.tick("status_sensor")
    shown = p.materializations("move_status")[-1][1]
    tables = {name: [row.data for row in shown[name].records] for name in ("tables", "shard_pairs") if name in shown}
    return shown | tables, p.shown_check("move_status", "state")


def test_it_shows_tables_with_no_asset_and_works_while_every_server_is_away(cluster, project):
    c = cluster(2, 4, tables={"ignore": ["logs"]}, row_filters={"orders": "n > 10"})
    for table in ("orders", "logs"):
        fill(c, table)
    c.each_source("CREATE TABLE unplaced (k INT PRIMARY KEY)")
    p = project(c)
    p.run("snapshot")
    p.run("stop")
    copied = sum(source.value("SELECT COUNT(*) FROM orders WHERE n > 10") for source in c.sources.values())
    for keyspace in c.config["keyspaces"].values():
        keyspace["shards"] = {name: url.replace("root@", "nobody@") for name, url in keyspace["shards"].items()}
    assert c.path.exists()

    shown, check = status(p)
    assert (shown["workflow"], shown["writes"]) == ("stopped", "old (the source) takes the writes.")
    assert [(row["table"], row["state"], row["percent"], row["rows"], row["filter"]) for row in shown["tables"]] == [
        ("unplaced", "blocked", None, None, ""),
        ("orders", "live", 100, copied, "n > 10"),
        ("logs", "not replicated", None, None, ""),
    ]
    assert "it has no column id" in shown["tables"][0]["note"]
    assert [list(row.values()) for row in shown["shard_pairs"]] == [
        ["-80", "live", "live", "pruned", "pruned"],
        ["80-", "pruned", "pruned", "live", "live"],
    ]
    assert not shown["ready_to_switch"]
    assert "unplaced is blocked" in shown["missing_for_switch"] and "the job move_verify" in shown["missing_for_switch"]
    assert (check.passed, check.severity) == (False, ERROR)

    p.run("tables_remove", {"tables": ["unplaced"]})
    _, check = status(p)
    assert (check.passed, check.severity) == (False, WARN) and "the job move_start" in check.description

    c.config["state"] = f"postgresql://app:s3cret@127.0.0.1:{free_port()}/state"
    assert c.path.exists()
    shown, check = status(p)
    assert (shown["workflow"], check.severity) == ("unknown", ERROR)
    assert "control store" in check.description and "s3cret" not in check.description + shown["error"]


@pytest.mark.slow
def test_its_size_and_event_rate_are_bounded_with_1000_tables(cluster, instance, monkeypatch):
    c = cluster()
    for name, count in (("old", 2), ("new", 16)):
        shards = {shard: f"mysql://nobody@127.0.0.1:1/{name}{index}" for index, shard in enumerate(even(count))}
        c.config["keyspaces"][name] = {"shards": shards, "sharding": {"*": {"vindex": "hash", "column": "id"}}}
    # With definitions that have no table, since loading 1,000 takes seconds. The asset lists them all the same.
    p = Project(c, instance, discovers=False)
    facts = [TableFacts(f"t{number:03}", (Column("id", "bigint"),)) for number in range(1000)]
    with c.move() as move:
        move.store.save_facts("move", facts, ())
        move.set_started(True)
        spec = move.catalog().planned["t999"]
        source, target = spec.plan.streams[0].source, spec.plan.streams[0].target
        failed = StreamStatus("t999", source, target, error="x" * 100_000, error_version=str(spec.version))
        move.store.save_statuses("move", [failed])
    shown, check = status(p)
    assert shown["summary"] == "1,000 tables: 1 blocked, 999 waiting" and shown["tables"][0]["table"] == "t999"
    assert len(shown["tables"]) == 50 and shown["more_tables"].startswith("950 tables: 950 waiting")
    assert shown["shard_pairs"][0] == {"source shard": "-80", "target shards": "8 pruned, 7 waiting, 1 blocked"}
    [record] = instance.fetch_materializations(dg.AssetKey(["move", "move_status"]), 10).records
    assert len(dg.serialize_value(record.event_log_entry)) + len(dg.serialize_value(check)) < 25_000
    assert p.tick("status_sensor").asset_events == []


def test_new_figures_are_recorded_every_15_seconds_and_a_new_state_at_once(cluster, project, monkeypatch):
    c = cluster()
    fill(c, "orders")
    p = project(c)
    p.run("snapshot")
    clock = SimpleNamespace(now=time.time())
    monkeypatch.setattr(status_sensor, "time", SimpleNamespace(time=lambda: clock.now))

    def is_recorded_after(seconds):
        clock.now += seconds
        return bool(p.tick("status_sensor").asset_events)

    # The lag grows while nothing runs.
    assert [is_recorded_after(seconds) for seconds in (0, 10, 10, 10, 10)] == [True, False, True, False, True]
    p.run("stop")
    assert is_recorded_after(1)


@pytest.mark.slow
def test_a_copy_reports_its_progress_and_each_table_as_it_finishes(cluster, project, monkeypatch):
    monkeypatch.setattr(copying, "_PROGRESS_SECONDS", 0.2)
    c = cluster(1, 2, spans=[{"table": "slow", "max_rows_per_second": 50}, {"table": "quick", "priority": 1}])
    fill(c, "quick")
    fill(c, "slow", 20_000)
    c.source.run("ANALYZE TABLE slow")
    p = project(c)

    def estimates():
        records = p.instance.fetch_observations(dg.AssetKey(["move", "slow"]), 100).records
        observed = ({name: v.value for name, v in each.asset_observation.metadata.items()} for each in records)
        return [each for each in observed if "seconds_left" in each]

    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(p.run, "snapshot")
        try:
            wait_for(lambda: estimates() and len(p.statuses("quick")) == 2)
            seen = estimates()[0]
            assert 0 < seen["rows_copied"] <= sum(target.count("slow") for target in c.targets.values())
            assert 15_000 < seen["rows_expected"] < 25_000 and seen["seconds_left"] > 0
            assert abs(seen["percent"] - 100 * seen["rows_copied"] / seen["rows_expected"]) < 1
            assert status(p)[0]["tables"][0]["state"] == "copying"
        finally:
            p.run("pause", {"tables": ["slow"]})
    assert " left." in p.said(run.result())
    [last] = p.instance.fetch_observations(dg.AssetKey(["move", "slow"]), 1).records
    before = [target.count("slow") for target in c.targets.values()]
    progress = last.asset_observation.metadata["progress"].value
    assert progress.startswith("paused at") and progress.endswith(f" {sum(before):,} copied")

    p.run("spans_set", {"table": "slow", "settings": {"paused": False, "max_rows_per_second": 10**6}})
    p.run("snapshot", tables=["slow"])
    assert len(p.materializations("quick")) == 2
    for table in ("quick", "slow"):
        shown = list(p.metadata(table).values())
        assert [each["dagster/row_count"] for each in shown] == [c.source.count(table)] * 2
    written = [each["rows_in_this_run"] for each in p.metadata("quick").values()]
    assert written == [target.count("quick") for target in c.targets.values()]


def test_a_reference_table_counts_its_rows_once(cluster, project):
    c = cluster(2, 4)
    for keyspace in c.config["keyspaces"].values():
        keyspace["sharding"]["countries"] = "reference"
    c.each_source("CREATE TABLE countries (id INT PRIMARY KEY)", "INSERT INTO countries VALUES (1), (2), (3)")
    p = project(c)
    p.run("snapshot")
    assert {each["dagster/row_count"] for each in p.metadata("countries").values()} == {3}


def test_a_snapshot_run_moves_the_views_and_the_status_names_those_that_stay(cluster, project):
    c = cluster(tables={"include": ["orders", "totals", "tidy"], "ignore": ["tidy"]})
    fill(c, "orders")
    c.source.run("CREATE VIEW totals AS SELECT SUM(n) FROM orders", "CREATE PROCEDURE tidy() DELETE FROM orders")
    p = project(c)
    p.run("snapshot")
    assert c.target.run("SELECT * FROM totals") == c.source.run("SELECT * FROM totals")
    shown, _ = status(p)
    assert shown["views_routines_events"] == "1 moved, 1 not moved"
    assert [row["table"] for row in shown["tables"]] == ["orders"]
    assert [row.data for row in shown["object_notes"].records] == [
        {"object": "procedure tidy", "state": "not moved", "note": "it is ignored by tidy."}
    ]
