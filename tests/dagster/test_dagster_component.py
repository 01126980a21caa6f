"""The component: in the example project, under `dg`, and with no control store or server."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest
import yaml

from shardferry import ShardferryComponent
from shardferry.errors import ConfigError
from shardferry.local.server import free_port
from shardferry.pipelines import build_definitions
from support.dagster_runs import QUIET, SPLIT, fill, range_tags

EXAMPLE = Path(__file__).parents[2] / "examples" / "dg_project"


def load(c, component=ShardferryComponent, **attributes):
    attributes = {"config": str(c.path), **attributes}
    return component.from_attributes_dict(attributes=attributes).build_defs(dg.ComponentTree.for_test().load_context)


def assets(defs):
    return {node.key.to_user_string(): node for node in defs.resolve_asset_graph().asset_nodes}


@pytest.fixture
def dg_cli(tmp_path):
    """Runs `dg` in a copy of the example."""
    folder = shutil.copytree(EXAMPLE, tmp_path / "project")
    (tmp_path / "dg.toml").write_text("[cli.telemetry]\nenabled = false\n")
    environment = os.environ | {
        "PYTHONPATH": str(folder / "src"),
        "DG_CLI_CONFIG": str(tmp_path / "dg.toml"),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        "DAGSTER_DG_UPDATE_CHECK_ENABLED": "0",
    }

    def run(*arguments):
        command = [Path(sys.executable).with_name("dg"), *arguments]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run.defs = folder / "src" / "shop_analytics" / "defs"
    return run


@pytest.mark.slow
@pytest.mark.early
def test_dg_finds_the_component_and_checks_the_example_with_no_server(dg_cli):
    assert "shardferry.ShardferryComponent" in dg_cli("list", "components", "--json")
    assert "All definitions loaded successfully" in dg_cli("check", "defs")
    listed = {asset["asset_key"]: asset for asset in json.loads(dg_cli("list", "defs", "--json"))["assets"]}
    own = {f"raw/{name}" for name in ("customers", "orders", "to_lake_stream", "to_lake_status")}
    assert listed.keys() == own | {"revenue_by_status"}
    assert {listed[key]["group_name"] for key in own} == {"analytics"}


@pytest.mark.soak
def test_dg_scaffolds_a_component_that_loads(dg_cli):
    shutil.move(dg_cli.defs / "replication" / "shardferry.yaml", dg_cli.defs.parents[2] / "mine.yaml")
    shutil.rmtree(dg_cli.defs / "replication")
    (dg_cli.defs / "revenue.py").unlink()
    for options, expected in (((), "shardferry.yaml"), (("--config", "mine.yaml"), "../../../../mine.yaml")):
        dg_cli("scaffold", "defs", "shardferry.ShardferryComponent", "ferry", *options)
        assert yaml.safe_load((dg_cli.defs / "ferry" / "defs.yaml").read_text())["attributes"] == {"config": expected}
        assert "to_lake/orders" in dg_cli("list", "defs", "--json")
        shutil.rmtree(dg_cli.defs / "ferry")


@pytest.mark.slow
def test_exact_names_have_their_assets_with_no_store_and_no_server(cluster, project):
    c = cluster(2, 4, tables={"include": ["orders", "old.users", "log*"]}, exclude_columns={"orders": ["n"]})
    for table in ("orders", "users", "logs"):
        fill(c, table)
    for state in (f"postgresql://nobody@127.0.0.1:{free_port()}/state", "sqlite:///new.db"):
        c.config["state"] = state
        defs = load(c)
        dg.Definitions.validate_loadable(defs)
        assert assets(defs).keys() == {"move/orders", "move/users", "move/move_stream", "move/move_status"}
        assert assets(defs)["move/orders"].partitions_def.get_partition_keys() == SPLIT
    p = project(c)
    assert defs.resolve_job_def("move_snapshot").execute_in_process(QUIET, p.instance, tags=range_tags(*SPLIT[::3]))
    c.assert_equal("users")
    assert "move/logs" in assets(p.defs)

    for job, config in (("tables_remove", {"tables": ["orders"]}), ("cancel", {"dry_run": False})):
        p.run(job, config)
        p.load()
        assert assets(p.defs).keys() >= {"move/orders", "move/users", "move/move_stream"}
        p.run("stop")
        assert "out of date" not in p.sense().skip_message
    assert "move/logs" not in assets(p.defs)


def test_a_translation_and_an_override_reach_every_event(cluster, project):
    class Owned(ShardferryComponent):
        def get_asset_spec(self, asset):
            return super().get_asset_spec(asset).merge_attributes(tags={"part": asset.kind})

    c = cluster()
    fill(c, "orders")
    p = project(c)
    p.defs = load(c, Owned, translation={"key": "{{ source }}/{{ name }}"}, pools={"copy": "reads", "verify": None})
    p.repository = p.defs.get_repository_def()
    assert {key: node.tags["part"] for key, node in assets(p.defs).items()} == {
        "old/orders": "table",
        "old/move_stream": "stream",
        "old/move_status": "status",
    }
    pools = {
        job: p.repository.get_job(f"move_{job}").nodes[0].definition.pool
        for job in ("snapshot", "copy", "stream", "verify", "pause")
    }
    assert pools == {"snapshot": "reads", "copy": "reads", "stream": "shardferry_stream", "verify": None, "pause": None}
    # This one has no asset yet.
    fill(c, "a-b")
    p.run("copy", {"partitions": {"*": []}})
    for job in ("stream", "verify"):
        p.run(job)
    p.tick("status_sensor")
    recorded = {key.to_user_string() for key in p.instance.all_asset_keys()}
    assert recorded == {"old/orders", "old/a_b_d44362d6", "old/move_stream", "old/move_status"}


@pytest.mark.parametrize(
    "attributes, message",
    [
        ({"translation": {"key": "one"}}, "gives both move_status and orders the key one"),
        ({"translation": {"partitions_def": {"type": "static", "partition_keys": ["a"]}}}, "sets its partitions"),
        ({"pools": {"cpy": "x"}}, "Did you mean 'copy'"),
        ({"config": "absent.yaml"}, "absent.yaml"),
    ],
)
def test_a_mistake_in_the_attributes_is_named(cluster, attributes, message):
    with pytest.raises(ConfigError, match=message):
        load(cluster(tables={"include": ["orders"]}), **attributes)


@pytest.mark.parametrize(
    "schedule, hours",
    [
        ({}, 1 / 60),
        ({"schedule": "@daily"}, 24),
        ({"schedule": "*/5 9-17 * * 1-5"}, 63 + 5 / 60),
        ({"schedule": None}, None),
    ],
)
def test_the_streams_freshness_follows_the_schedules_longest_gap(cluster, schedule, hours):
    c = cluster(tables={"include": ["orders"]}, **schedule)
    policy = assets(build_definitions(c.path))["move/move_stream"].freshness_policy
    late = hours and pytest.approx(hours * 3600 + 300)
    assert (policy and policy.warn_window.to_timedelta().total_seconds()) == late


def test_a_users_job_over_the_whole_group_runs_with_its_own_config(cluster, project):
    c = cluster()
    fill(c, "orders")
    p = project(c)
    config = {"ops": {"move_tables": {"config": {"row_filters": {"orders": "n > 5"}}}}}
    mine = dg.Definitions(jobs=[dg.define_asset_job("mine", dg.AssetSelection.groups("move"), config=config)])
    job = dg.Definitions.merge(p.defs, mine).resolve_job_def("mine")
    assert job.execute_in_process(instance=p.instance, partition_key="-_to_-").success
    c.assert_equal(where="n > 5")


def test_a_stream_does_not_keep_the_only_slot_of_its_pool(cluster, project):
    c = cluster()
    fill(c, "orders")
    p = project(c)
    p.run("snapshot")
    p.repository = load(c).get_repository_def()
    p.instance.event_log_storage.set_concurrency_slots("shardferry_stream", 1)
    [request] = p.schedule().run_requests
    assert "since the limit of the pool shardferry_stream is 1" in p.said(p.run("stream", tags=request.tags))
