"""The continuous stream: its schedule, and its runs."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import dagster as dg
import pytest
from dagster._core.test_utils import freeze_time

from shardferry.assets import following
from shardferry.assets.execution import sensor_state_of
from shardferry.assets.names import Names
from shardferry.config import load_config
from shardferry.errors import ConfigError
from support.cluster import wait_for
from support.dagster_runs import SPLIT, Project, asked, fill, range_tags

FOLLOWS = {"shardferry/work": "follow", "dagster/schedule_name": "move_schedule"}


@pytest.fixture(autouse=True)
def quick_reports(monkeypatch):
    for name, value in (("_LOOK_SECONDS", 0.1), ("_CHANGES_SECONDS", 0), ("_REPORTING_SHARE", 0.5)):
        monkeypatch.setattr(following, name, value)


@contextmanager
def scheduled(p):
    """Runs what the schedule asks for, in a thread. The block's end stops the workflow, and so the run."""
    [request] = p.schedule().run_requests
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(p.run, "stream", tags=request.tags)
        try:
            yield run
        finally:
            with p.cluster.move() as move:
                move.set_started(False)
    run.result()


def await_update(c, table, n):
    c.each_source(f"UPDATE {table} SET n = {n}")
    wait_for(lambda: all(t.value(f"SELECT MIN(n) = {n} AND MAX(n) = {n} FROM {table}") for t in c.targets.values()))


def started(p, seconds_ago, tags=FOLLOWS):
    """A run that nothing executes."""
    run = p.leave_run("stream", dg.DagsterRunStatus.STARTING, tags)
    with freeze_time(time.time() - seconds_ago):
        p.instance.report_dagster_event(dg.DagsterEvent("PIPELINE_START", run.job_name), run.run_id)
    return run


@pytest.mark.slow
def test_one_run_follows_through_new_tables_pauses_and_a_new_config_until_a_stop(cluster, project):
    c = cluster(2, 4)
    fill(c, "orders")
    p = project(c)
    p.run("snapshot")
    with scheduled(p) as run:
        await_update(c, "orders", 1)
        wait_for(lambda: p.statuses("move_stream") == dict.fromkeys(SPLIT, "materialized"))

        fill(c, "later")
        tick = p.sense()
        assert asked(tick) == {"later": SPLIT}
        p.execute(tick.run_requests[0])
        await_update(c, "later", 2)

        p.run("pause", {"tables": ["orders"]})
        wait_for(lambda: all("orders" in each.get("paused_tables", ()) for each in p.metadata("move_stream").values()))
        wait_for(lambda: all(view.lag > 2 for view in c.views()["orders"].streams))
        c.each_source("UPDATE orders SET n = id")
        await_update(c, "later", 3)
        assert c.target.value("SELECT MAX(n) FROM orders") == 1
        p.run("resume", {"tables": ["orders"]})

        # A launch by hand ends, once the follower has brought the target as far.
        assert len(p.run("stream").get_asset_materialization_events()) == len(SPLIT)
        c.assert_equal()

        c.workflow["row_filters"] = {"orders": "id > 20"}
        assert c.path.exists()
        p.execute(p.sense().run_requests[0])
        await_update(c, "orders", 4)
        c.assert_equal("orders", where="id > 20")
        assert not run.done()
    assert "The run ends: move is stopped" in p.said(run.result())


@pytest.mark.slow
def test_a_run_follows_a_switch_and_ends_when_the_move_is_complete(cluster, project):
    c = cluster(1, 2)
    fill(c, "orders")
    p = project(c)
    p.run("snapshot")

    def await_direction(text):
        wait_for(lambda: {each["direction"] for each in p.metadata("move_stream").values()} == {text})

    with scheduled(p) as run:
        await_direction("old to new")
        p.run("verify")
        p.run("switch", {"dry_run": False, "timeout": 120})
        for target in c.targets.values():
            target.run("UPDATE orders SET n = -1")
        wait_for(lambda: c.source.value("SELECT MAX(n) FROM orders") == -1)
        await_direction("new to old (reverse replication)")
        p.run("complete", {"dry_run": False, "timeout": 120})
        assert "The run ends" in p.said(run.result(120))
    await_direction("none: the move is complete")


def test_a_lakes_changes_are_announced_while_the_run_lasts_and_keep_their_verdict(lake, project):
    c = lake(1, row_filters={"orders": "n < 1000"})
    fill(c, "orders")
    p = project(c)
    p.run("snapshot")
    p.run("verify")
    with scheduled(p) as run:
        c.source.run("INSERT INTO orders VALUES (100, 1), (101, 1), (102, 5000)")
        wait_for(lambda: len(p.materializations("orders")) == 2)
        shown = p.metadata("orders")["-_to_-"]
        assert shown["dagster/row_count"] == c.source.value("SELECT COUNT(*) FROM orders WHERE n < 1000")
        assert shown["row_filter"] == "n < 1000 (from config)"
        wait_for(lambda: p.shown_check("orders", "verify"))
        assert p.shown_check("orders", "verify").passed and not run.done()
    p.tick("status_sensor")
    assert p.metadata("move_status")[None]["writes"].startswith("This workflow only reads old")


@pytest.mark.slow
def test_a_run_ends_at_its_time_and_the_next_goes_on(cluster, project):
    c = cluster(1, 2, stream_run_seconds=4)
    fill(c, "orders")
    p = project(c)
    p.run("snapshot")
    [request] = p.schedule().run_requests
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(p.run, "stream", tags=request.tags)
        await_update(c, "orders", 1)
        first.result(120)
    c.workflow["stream_run_seconds"] = 3600
    assert c.path.exists()
    with scheduled(p):
        await_update(c, "orders", 2)


def test_the_schedule_launches_a_successor_shortly_before_the_end_or_when_a_run_falls_silent(cluster, project):
    c = cluster(2, 4)
    fill(c, "orders")
    p = project(c)
    p.run("snapshot")

    def beat(run, seconds_ago):
        with c.move() as move:
            sensor_state_of(move, Names("move"), p.instance).beat(run.run_id, time.time() - seconds_ago)

    old = started(p, 3550)
    beat(old, 0)
    [request] = p.schedule().run_requests
    assert request.tags.items() >= (FOLLOWS | range_tags(SPLIT[0], SPLIT[-1])).items()
    queued = p.leave_run("stream", dg.DagsterRunStatus.NOT_STARTED, request.tags)
    assert p.schedule().skip_message == "The stream's next run has yet to start."
    p.instance.delete_run(queued.run_id)

    young = started(p, 1800)
    beat(young, 0)
    assert p.schedule().skip_message == "A run is following the source, for another 30 min."
    beat(young, 25)
    assert len(p.schedule().run_requests) == 1


def test_an_explicit_schedule_and_a_launch_by_hand_do_not_follow(cluster, project):
    c = cluster()
    fill(c, "orders")
    p = project(c)
    p.run("snapshot")
    tags = range_tags("-_to_-", "-_to_-")
    assert "Following" not in p.said(p.run("stream", tags=tags | {"shardferry/work": "follow"}))
    again = dg.DagsterRun("move_stream", tags=FOLLOWS, parent_run_id="a", root_run_id="a")
    assert not following.is_launched_to_follow(again)
    c.workflow["schedule"] = "* * * * *"
    p.load()
    [request] = p.schedule().run_requests
    assert "shardferry/work" not in request.tags


@pytest.mark.parametrize(
    "limits, others, follows",
    [
        ({"max_concurrent_runs": 4}, ["a"], True),
        ({"max_concurrent_runs": 4}, ["a", "b"], False),
        ({"max_concurrent_runs": 4}, ["a", "move", "b"], True),
        ({"max_concurrent_runs": 1}, [], False),
        ({"max_concurrent_runs": -1}, ["a", "b"], True),
        ({"tag_concurrency_limits": [{"key": "shardferry/workflow", "value": "move", "limit": 1}]}, [], False),
        ({"tag_concurrency_limits": [{"key": "shardferry/workflow", "value": "a", "limit": 1}]}, ["a"], True),
    ],
)
def test_streams_leave_half_of_the_run_slots_to_other_work(
    cluster, dagster_home, pooled_storage, limits, others, follows
):
    with (dagster_home / "dagster.yaml").open("a") as settings:
        settings.write(f"concurrency: {{runs: {limits}}}\n")
    c = cluster(stream_run_seconds=1)
    fill(c, "orders")
    with dg.DagsterInstance.from_config(str(dagster_home)) as instance:
        p = Project(c, instance)
        p.run("snapshot")
        [request] = p.schedule().run_requests
        for workflow in others:
            started(p, 0, FOLLOWS | {"shardferry/workflow": workflow})
        c.source.run("UPDATE orders SET n = 0")
        said = p.said(p.run("stream", tags=request.tags))
    assert ("Following the source" in said, "This run catches up and ends" in said) == (follows, not follows)
    if not follows:
        c.assert_equal()


def test_a_run_length_that_cannot_work_is_named(cluster, cli):
    for other in ({"schedule": "@hourly"}, {"mode": "snapshot"}):
        with pytest.raises(ConfigError, match="has no continuous stream"):
            load_config(cluster(stream_run_seconds=600, **other).path)
    c = cluster(stream_run_seconds=60)
    fill(c, "orders")
    assert any("stream_run_seconds is 60" in each["cause"] for each in cli(c, "check", "--json").json["findings"])
