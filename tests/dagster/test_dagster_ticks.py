"""The schedule, and the sensor where it has no webserver."""

import time
from types import SimpleNamespace

import dagster as dg
import pytest
from dagster._core.test_utils import freeze_time

from shardferry.assets.execution import sensor_state_of
from shardferry.assets.names import Names
from shardferry.pipelines import sensor
from support.dagster_runs import SPLIT, Project, asked, fill, range_tags

STARTED = dg.DagsterRunStatus.STARTED


def ranges(tick):
    ends = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")
    return [tuple(request.tags[end] for end in ends) for request in tick.run_requests]


def test_nothing_is_launched_unless_the_workflow_is_started(cluster, project):
    c = cluster(2, 4)
    fill(c, "orders")
    p = project(c)
    for tick in (p.sense(), p.schedule()):
        assert not tick.run_requests and "shardferry start move" in tick.skip_message
    p.run("start")
    assert "not yet copied" in p.schedule().skip_message
    p.execute(p.sense().run_requests[0])
    assert ranges(p.schedule()) == [(SPLIT[0], SPLIT[-1])]
    p.run("stop")
    fill(c, "later")
    p.run("stream")
    assert not p.sense().run_requests and not p.schedule().run_requests


def test_the_schedule_waits_for_living_runs_and_not_for_dead_ones(cluster, project):
    c = cluster(2, 4, schedule="* * * * *")
    fill(c, "orders")
    p = project(c)
    snapshot = p.run("snapshot")
    with freeze_time(time.time() - 3600):
        old = p.leave_run("stream", STARTED)
        p.instance.add_run_tags(old.run_id, range_tags(SPLIT[0], SPLIT[1]))
    with c.move() as move:
        sensor_state = sensor_state_of(move, Names("move"), p.instance)
        assert list(sensor_state.heartbeats()) == [snapshot.run_id]
        sensor_state.beat(old.run_id, time.time())
        assert ranges(p.schedule()) == [(SPLIT[2], SPLIT[3])]
        p.leave_run("stream", STARTED, range_tags(SPLIT[2], SPLIT[3]))
        assert p.schedule().skip_message == "The last run has not finished."
        sensor_state.beat(old.run_id, time.time() - 3000)
    assert ranges(p.schedule()) == [(SPLIT[0], SPLIT[1])]
    assert p.instance.get_run_by_id(old.run_id).status == dg.DagsterRunStatus.FAILURE


def test_in_snapshot_mode_the_schedule_copies_again(cluster, project):
    c = cluster(2, 4, mode="snapshot", schedule="@daily")
    fill(c, "orders")
    p = project(c)
    assert {key.path[-1] for key in p.repository.asset_graph.get_all_asset_keys()} == {"orders", "move_status"}
    assert not p.schedule().run_requests
    p.run("snapshot")
    c.each_source("UPDATE orders SET n = 0", "DELETE FROM orders WHERE id < 9")
    assert len(p.schedule().run_requests) == 1
    p.run(p.repository.get_schedule_def("move_schedule").job_name.removeprefix("move_"))
    c.assert_equal()
    assert sorted(key for key, _ in p.materializations("orders")) == sorted(SPLIT * 2)
    assert p.sense().skip_message == "Nothing to copy."
    p.leave_run("refresh", STARTED)
    assert p.schedule().skip_message == "The last copy has not finished."


def test_with_no_webserver_a_new_table_is_copied_by_a_plain_run_once(cluster, project):
    c = cluster(2, 4)
    fill(c, "orders")
    p = project(c)
    p.run("snapshot", partition=SPLIT[0])
    p.leave_run("snapshot", STARTED, {"dagster/partition": SPLIT[1]})
    fill(c, "later")
    tick = p.sense()
    assert asked(tick) == {"later": SPLIT, "orders": SPLIT[2:]}
    again = p.sense()
    assert not again.run_requests
    assert "no webserver" in again.skip_message
    p.execute(tick.run_requests[0])
    c.assert_equal("later")
    assert not p.sense().run_requests
    p.load()
    assert p.statuses("later") == dict.fromkeys(SPLIT, "materialized")
    assert len(p.materializations("later")) == 4


def test_failures_are_retried_ever_more_slowly(cluster, project, monkeypatch):
    c = cluster()
    fill(c, "orders")
    c.source.run(f"CREATE DATABASE {c.target.name}")
    c.target.run("CREATE TABLE orders (id BIGINT PRIMARY KEY, n INT NOT NULL)", "INSERT INTO orders VALUES (0, 0)")
    p = project(c)
    p.run("start")
    clock = SimpleNamespace(now=time.time())
    monkeypatch.setattr(sensor, "time", SimpleNamespace(time=lambda: clock.now, monotonic=time.monotonic))
    p.execute(p.sense().run_requests[0], succeeds=False)
    for attempt, wait in enumerate((60, 120), 1):
        clock.now += wait - 1
        assert f"orders is tried again in 1 s, after attempt {attempt}" in p.sense().skip_message
        clock.now += 2
        p.execute(p.sense().run_requests[0], succeeds=False)
    c.target.run("DELETE FROM orders")
    # A new request does not wait.
    p.run("tables_resnapshot", {"tables": ["orders"]})
    p.execute(p.sense().run_requests[0])
    c.assert_equal()


@pytest.mark.slow
def test_copies_made_by_the_command_line_are_reported_once_to_each_dagster(cluster, project):
    c = cluster(2, 4)
    fill(c, "orders")
    p = project(c)
    c.sync()
    assert "4 partitions of orders" in p.sense().skip_message
    assert p.sense().skip_message == "Nothing to copy."
    assert [(key, shown["rows"]) for key, shown in p.materializations("orders")] == [
        (key, target.count("orders")) for key, target in zip(SPLIT, c.targets.values())
    ]
    p.run("tables_resnapshot", {"tables": ["orders"]})
    c.sync()
    p.sense()
    assert len(p.materializations("orders")) == 8
    with dg.instance_for_test() as second:
        other = Project(c, second)
        other.sense()
        assert other.statuses("orders") == dict.fromkeys(SPLIT, "materialized")
