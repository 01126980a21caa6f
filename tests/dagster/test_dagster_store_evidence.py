"""Runs and ticks notice a control store that they do not share, though the launcher is Dagster's own."""

import shutil
import sqlite3
from contextlib import closing

import dagster as dg
import pytest

from shardferry.errors import ConfigError
from shardferry.local.server import free_port
from support.dagster_runs import failure, fill
from support.dagster_servers import eventually, graphql, is_listening, running, shown_assets

TAG = "shardferry/store"


def started(cluster, project, **workflow):
    c = cluster(**workflow)
    fill(c, "orders")
    p = project(c)
    p.run("start")
    return c, p


def delete_store(c):
    shutil.rmtree(c.folder / ".shardferry")


def execute(p, request, **options):
    [(op, entry)] = request.run_config["ops"].items()
    return p.run("copy", entry["config"], op=op, tags=request.tags, **options)


def test_a_run_refuses_a_store_that_its_tick_did_not_see_and_the_next_tick_works(cluster, project):
    c, p = started(cluster, project)
    [request] = p.sense().run_requests
    delete_store(c)
    message = failure(execute(p, request, succeeds=False))
    assert "another control store than the tick" in message and "state: postgresql://" in message
    assert c.target.count("orders") == 0 and c.views() == {}

    # By hand, from definitions that were loaded from the old store.
    assert "reload the code location" in failure(p.run("start", succeeds=False))
    with c.move() as move:
        move.set_started(True)
    tick = p.sense()
    execute(p, tick.run_requests[0])
    c.assert_equal()
    p.load()
    p.run("stop")


def test_a_copy_of_the_store_is_not_the_store(cluster, project):
    c, p = started(cluster, project)
    [file] = (c.folder / ".shardferry").glob("*.db")
    with closing(sqlite3.connect(file)) as original, closing(sqlite3.connect(c.folder / "copy.db")) as copy:
        original.backup(copy)
    [request] = p.sense().run_requests
    c.config["state"] = f"sqlite:///{c.folder}/copy.db"
    assert c.path
    assert "another control store" in failure(execute(p, request, succeeds=False))
    assert "another control store" in failure(p.run("stop", tags={TAG: "nonsense"}, succeeds=False))


@pytest.mark.parametrize("mode", ["stream", "snapshot"])
def test_every_schedule_passes_the_receipt_on(lake, project, mode):
    c, p = started(lake, project, mode=mode, schedule="* * * * *", verify_schedule="0 * * * *")
    c.sync()
    for name in ("schedule", "verify_schedule", "compact_schedule"):
        [request] = p.schedule(name).run_requests
        assert request.tags[TAG]
    p.run("compact", tags=request.tags)


def test_ticks_that_keep_finding_a_new_store_fail_and_recover_once_it_lasts(cluster, project, postgres_url):
    c = cluster()
    fill(c, "orders")
    p = project(c)

    def tick(cursor):
        with dg.build_sensor_context(p.instance, cursor=cursor, repository_def=p.repository) as context:
            return p.repository.get_sensor_def("move_sensor").evaluate_tick(context).cursor

    cursor = tick(tick(None))
    delete_store(c)
    cursor = tick(cursor)
    for _ in range(2):
        delete_store(c)
        with pytest.raises(ConfigError, match="changed at each of the last two ticks"):
            tick(cursor)
    cursor = tick(tick(cursor))
    c.config["state"] = postgres_url
    assert c.path
    cursor = tick(tick(cursor))
    assert tick(cursor) == cursor


# Each run's process gets a store of its own, as a container would, under Dagster's default launcher.
DEFINITIONS = """
import multiprocessing, os, pathlib
from shardferry.pipelines import build_definitions

folder = pathlib.Path(__file__).parent
is_apart = multiprocessing.parent_process() is not None and not (folder / "shared").exists()
os.environ["STORE"] = f"sqlite:///{folder}/{os.getpid() if is_apart else 'state'}.db"
defs = build_definitions(folder / "shardferry.yaml")
"""
MATERIALIZE = """mutation { launchRun(executionParams: {
  selector: {repositoryLocationName: "own", repositoryName: "__repository__", jobName: "__ASSET_JOB",
             assetSelection: [{path: ["move", "orders"]}]},
  executionMetadata: {tags: [{key: "dagster/partition", value: "-_to_-"}]}}) {
  __typename ... on Error { message } ... on LaunchRunSuccess { run { runId } } } }"""


@pytest.mark.soak
def test_backfills_and_launches_by_hand_in_a_real_deployment(cluster, instance, dagster_home, monkeypatch):
    c, port = cluster(), free_port()
    fill(c, "orders")
    c.config |= {"dagster": {"url": f"http://127.0.0.1:{port}"}, "state": "${STORE}"}
    monkeypatch.setenv("STORE", f"sqlite:///{c.folder}/state.db")
    assert c.start("start", "move").wait() == 0
    (c.folder / "own.py").write_text(DEFINITIONS)
    (c.folder / "workspace.yaml").write_text("load_from: [python_file: {relative_path: own.py, location_name: own}]")

    def ended(run_id):
        eventually(lambda: instance.get_run_by_id(run_id).is_finished)
        events = instance.all_logs(run_id, of_type=dg.DagsterEventType.STEP_FAILURE)
        return " ".join(event.dagster_event.step_failure_data.error.to_string() for event in events)

    def by_hand():
        return ended(graphql(port, MATERIALIZE)["launchRun"]["run"]["runId"])

    command = ["dagster", "dev", "-w", "workspace.yaml", "-h", "127.0.0.1", "-p", port]
    with running(command, dagster_home, c.path, c.folder / "dagster.log"):
        eventually(lambda: is_listening(port) and "orders" in shown_assets(port))
        run = eventually(lambda: [run for run in instance.get_runs() if "dagster/backfill" in run.tags])[0]
        assert "another control store than the tick" in ended(run.run_id)
        assert "another control store than the code location" in by_hand()
        assert c.target.count("orders") == 0
        (c.folder / "shared").touch()
        assert by_hand() == ""
        c.assert_equal()
