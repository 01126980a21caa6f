"""The sensor with a real webserver, and `shardferry dev`."""

import os
import re
import signal
import socket
from pathlib import Path

import dagster as dg
import pytest

from shardferry.assets.names import RANGE_END_TAG, RANGE_START_TAG
from shardferry.local.server import free_port
from support.dagster_runs import SPLIT, asked, fill
from support.dagster_servers import backfilled, eventually, graphql, is_listening, running, shown_assets

WORKSPACE = Path(__file__).parents[2] / "workspace.yaml"


@pytest.mark.early
def test_the_sensor_has_a_new_table_loaded_into_the_graph_and_backfilled(cluster, instance, dagster_home, monkeypatch):
    c, port = cluster(2, 4), free_port()
    c.config["dagster"] = {"url": f"http://127.0.0.1:{port}"}
    fill(c, "orders")
    # Nothing has listed the source's tables, so the code location is loaded with no asset.
    with c.move() as move:
        move.set_started(True)
    monkeypatch.setenv("PYTHONPATH", str(WORKSPACE.with_name("tests")), prepend=os.pathsep)
    log = c.folder / "dagster.log"
    with running(["support.dagster_quick_server", WORKSPACE, port], dagster_home, c.path, log) as server:
        eventually(lambda: server.poll() is not None or any(run.is_finished for run in instance.get_runs()))
        assert [(run.is_success, "dagster/backfill" in run.tags) for run in instance.get_runs()] == [(True, True)], (
            log.read_text()
        )
        assert shown_assets(port) == {"orders": 4, "move_stream": 0}
        [backfill] = eventually(lambda: [each for each in instance.get_backfills() if each.backfill_end_timestamp])
        assert (backfill.status.name, backfill.tags["dagster/sensor_name"]) == ("COMPLETED_SUCCESS", "move_sensor")
        [sensor] = [state for state in instance.all_instigator_state() if state.name == "move_sensor"]
        ticks = instance.get_ticks(sensor.instigator_origin_id, sensor.selector_id)
        assert [(tick.status.name, tick.run_ids) for tick in ticks if tick.run_ids] == [
            ("SUCCESS", instance.get_run_ids())
        ]
    assert backfilled(instance) == [{"orders": set(SPLIT)}]
    c.assert_equal()


@pytest.mark.soak
def test_new_tables_become_materialized_assets_while_another_streams(cluster, instance, dagster_home):
    c, port = cluster(2, 4, tables={"ignore": ["extra"]}), free_port()
    c.config["dagster"] = {"url": f"http://127.0.0.1:{port}"}
    for table in ("orders", "extra"):
        fill(c, table)
    command = ["dagster", "dev", "-w", WORKSPACE, "-h", "127.0.0.1", "-p", port]

    def await_materialized(table):
        eventually(lambda: shown_assets(port).get(table) == 4)
        c.assert_equal(table)

    with running(command, dagster_home, c.path, c.folder / "dagster.log"):
        # The control store is new, and the workflow is not started.
        eventually(lambda: is_listening(port) and shown_assets(port) == {"orders": 0, "move_stream": 0})
        assert instance.get_runs() == [] and instance.get_backfills() == []
        assert c.target.count("orders") == 0

        # Stopped meanwhile, or a tick in the middle of this copy would rightly backfill the unfinished table.
        with c.move() as move:
            move.set_started(False)
            c.sync()
            move.set_started(True)
        copies = c.copies("orders")
        eventually(lambda: shown_assets(port).get("orders") == 4)

        c.each_source("UPDATE orders SET n = -1")
        fill(c, "created")
        await_materialized("created")
        assert c.start("tables", "add", "move", "extra").wait() == 0
        await_materialized("extra")

        eventually(lambda: all(target.value("SELECT MAX(n) FROM orders") == -1 for target in c.targets.values()))
        c.assert_equal()
        assert c.copies("orders") == copies
        eventually(lambda: len(instance.get_backfills()) == 2)
        assert backfilled(instance) == [{"created": set(SPLIT)}, {"extra": set(SPLIT)}]
        runs = instance.get_runs()
        assert {run.job_name for run in runs if "dagster/backfill" not in run.tags} == {"move_stream"}
        assert not [run for run in runs if run.is_failure]


@pytest.mark.soak
def test_a_server_that_cannot_reload_is_named_and_its_tables_are_copied_anyway(cluster, project, dagster_home):
    c, code_port, port = cluster(2, 4), free_port(), free_port()
    c.config["dagster"] = {"url": f"http://127.0.0.1:{port}", "location": "fixed"}
    fill(c, "orders")
    p, log = project(c), c.folder / "dagster.log"
    assert "cannot be reached" in p.sense().skip_message
    p.run("snapshot", partition=SPLIT[1])
    workspace = c.folder / "workspace.yaml"
    workspace.write_text(f"load_from: [grpc_server: {{host: 127.0.0.1, port: {code_port}, location_name: fixed}}]")
    code = ["dagster", "api", "grpc", "-m", "shardferry.pipelines.definitions", "-h", "127.0.0.1", "-p", code_port]
    with running(code, dagster_home, c.path, log):
        eventually(lambda: is_listening(code_port))
        with running(["dagster_webserver", "-w", workspace, "-h", "127.0.0.1", "-p", port], dagster_home, c.path, log):
            eventually(lambda: is_listening(port) and "orders" in shown_assets(port))
            requests = p.sense().run_requests
            assert [(each.tags[RANGE_START_TAG], each.tags[RANGE_END_TAG]) for each in requests] == [
                (SPLIT[0], SPLIT[0]),
                (SPLIT[2], SPLIT[3]),
            ]
            # No daemon runs them. They stay in the way of a second backfill, even for a new version of the table.
            for request in requests:
                p.leave_run("snapshot", dg.DagsterRunStatus.NOT_STARTED, request.tags)
            p.run("tables_resnapshot", {"tables": ["orders"]})
            [request] = p.sense().run_requests
            assert request.tags[RANGE_START_TAG] == request.tags[RANGE_END_TAG] == SPLIT[1]
            assert backfilled(p.instance) == [{"orders": {SPLIT[0], SPLIT[2], SPLIT[3]}}]

            fill(c, "later")
            tick = p.sense()
            assert asked(tick) == {"later": SPLIT}
            assert "Reloading the code location changed nothing" in p.sense().skip_message
    p.execute(tick.run_requests[0])
    c.assert_equal("later")


@pytest.mark.soak
def test_dev_finds_the_tables_first_keeps_its_history_and_stops_everything(cluster):
    c, port = cluster(2, 4), free_port()
    c.config["dagster"] = {"url": f"http://127.0.0.1:{port}"}
    fill(c, "orders")
    environment = {name: value for name, value in os.environ.items() if name != "DAGSTER_HOME"}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = c.start("dev", "--port", str(taken.getsockname()[1]), env=environment)
        assert "--port" in refused.communicate()[1] and refused.returncode == 2
    process = c.start("dev", env=environment)
    try:
        assert any(f"Dagster is at http://127.0.0.1:{port}" in line for line in process.stdout)
        assert eventually(lambda: shown_assets(port)) == {"orders": 0, "move_stream": 0}
    finally:
        process.terminate()
        # The pipes close only when every process that inherited them has ended.
        process.communicate(timeout=120)
    assert process.returncode == 0 and not is_listening(port)
    with dg.DagsterInstance.from_config(str(c.folder / ".shardferry" / "dagster")) as instance:
        assert not instance.telemetry_enabled


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_a_following_run_is_replaced_when_it_is_terminated_or_killed(cluster, instance, dagster_home):
    c, port = cluster(2, 4), free_port()
    c.config["dagster"] = {"url": f"http://127.0.0.1:{port}"}
    fill(c, "orders")
    c.sync()
    following = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED], tags={"shardferry/work": "follow"})

    def follower(n):
        """The one run, once it has carried a change."""
        c.each_source(f"UPDATE orders SET n = {n}")
        eventually(lambda: all(target.value("SELECT MAX(n) FROM orders") == n for target in c.targets.values()))
        [run] = instance.get_runs(following)
        said = "\n".join(entry.message for entry in instance.all_logs(run.run_id))
        return run.run_id, int(re.search(r"Started process for run \(pid: (\d+)\)", said)[1])

    command = ["dagster", "dev", "-w", WORKSPACE, "-h", "127.0.0.1", "-p", port]
    with running(command, dagster_home, c.path, c.folder / "dagster.log"):
        first, _ = follower(-1)
        graphql(port, f'mutation {{ terminateRun(runId: "{first}") {{ __typename }} }}')
        eventually(lambda: instance.get_run_by_id(first).is_finished)
        assert instance.get_run_by_id(first).status == dg.DagsterRunStatus.CANCELED

        second, pid = follower(-2)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: instance.get_run_by_id(second).is_failure)

        evicted, pid = follower(-3)
        os.kill(pid, signal.SIGTERM)
        eventually(lambda: instance.get_run_by_id(evicted).is_finished)
        assert instance.get_run_by_id(evicted).is_success

        third, _ = follower(-4)
        assert c.start("stop", "move").wait() == 0
        eventually(lambda: instance.get_run_by_id(third).is_success)
        assert shown_assets(port) == {"orders": 4, "move_stream": 4}
    c.assert_equal()
