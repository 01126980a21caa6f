"""The stream's lag check."""

import time
from dataclasses import replace

import dagster as dg
import pytest

from support.dagster_runs import SPLIT, fill


def age(c, seconds, table, target):
    """As if its last catch-up had been so long ago."""
    with c.move() as move:
        [status] = [s for s in move.store.statuses("move") if (s.table, s.target) == (table, target)]
        move.store.save_statuses("move", [replace(status, caught_up_at=time.time() - seconds)])


@pytest.mark.slow
def test_the_lag_check_fails_while_nothing_runs_and_the_source_is_away(cluster, project, monkeypatch):
    monkeypatch.setattr("shardferry.pipelines.lag._REPEAT_SECONDS", float("inf"))
    monkeypatch.setattr("shardferry.pipelines.lag._TOLERANCE_SECONDS", 300)
    c, cursor = cluster(2, 4, max_lag_seconds=3600), None
    for table in ("orders", "[x](y)"):
        fill(c, table)
    p = project(c)

    def tick():
        nonlocal cursor
        with dg.build_sensor_context(p.instance, cursor, repository_def=p.repository) as context:
            result = p.repository.get_sensor_def("move_lag_sensor").evaluate_tick(context)
        cursor = result.cursor
        for event in result.asset_events:
            p.instance.report_runless_asset_event(event)
        return result.asset_events

    [first] = tick()
    assert first.passed and first.asset_check_key == dg.AssetCheckKey(dg.AssetKey(["move", "move_stream"]), "lag")
    p.run("snapshot")
    p.run("stream")
    [fresh] = tick()
    assert fresh.passed and fresh.target_materialization_data is not None
    assert tick() == []

    p.run("stop")
    age(c, 5000, "[x](y)", "40-80")
    shards = c.config["keyspaces"]["old"]["shards"]
    c.config["keyspaces"]["old"]["shards"] = {name: url.replace("root@", "nobody@") for name, url in shards.items()}
    assert c.path.exists()
    [late] = tick()
    shown = {name: value.value for name, value in late.metadata.items()}
    assert not late.passed and late.severity == dg.AssetCheckSeverity.ERROR
    assert (shown["table"], shown["stream"], shown["partitions_behind"]) == ("[x](y)", SPLIT[1], 1)
    assert 5000 <= shown["lag_seconds"] < 5300
    assert late.description.startswith(r"\[x\](y) is furthest behind") and "is stopped" in late.description

    # The figure follows `status` while the verdict stays the same.
    age(c, 4000, "[x](y)", "40-80")
    [nearer] = tick()
    assert not nearer.passed and 4000 <= nearer.metadata["lag_seconds"].value < 4300
    assert tick() == []

    by_hand = dg.define_asset_job("by_hand", dg.AssetSelection.checks(late.asset_check_key))
    job = dg.Definitions.merge(p.defs, dg.Definitions(jobs=[by_hand])).resolve_job_def("by_hand")
    assert [each.passed for each in job.execute_in_process(instance=p.instance).get_asset_check_evaluations()] == [
        False
    ]

    c.config["keyspaces"]["old"]["shards"] = shards
    assert c.path.exists()
    p.run("stream")
    assert [each.passed for each in tick()] == [True]


def test_there_is_no_lag_check_without_a_bound(cluster, project):
    c = cluster()
    fill(c, "orders")
    repository = project(c).repository
    assert {sensor.name for sensor in repository.sensor_defs} == {"move_sensor", "move_status_sensor"}
    assert {key.name for key in repository.asset_graph.asset_check_keys} == {"verify", "state"}
