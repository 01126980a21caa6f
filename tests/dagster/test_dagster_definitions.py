"""What is in the graph."""

import dataclasses
import re
import runpy

import dagster as dg
import pytest
from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext
from dagster._core.definitions.reconstruct import ReconstructableJob, ReconstructableRepository
from dagster._core.execution.api import create_execution_plan, execute_run

from shardferry.config import load_config
from shardferry.errors import ConfigError
from shardferry.local.server import free_port
from shardferry.pipelines import build_definitions
from support.dagster_runs import QUIET, SPLIT, fill, range_tags

CODE_LOCATION = "shardferry.pipelines.definitions"


def keys(defs):
    return {key.to_user_string() for key in defs.resolve_asset_graph().get_all_asset_keys()}


def spec(defs, *path):
    return defs.resolve_asset_graph().get(dg.AssetKey(list(path)))


@pytest.mark.slow
def test_pruned_pairs_are_no_partitions_and_each_asset_says_why(cluster, project):
    c = cluster(2, 4, exclude_columns={"orders": ["n"]})
    for table in ("orders", "users", "by_n"):
        fill(c, table, 0)
    c.config["keyspaces"]["new"]["sharding"]["by_n"] = {"vindex": "hash", "column": "n"}
    p = project(c)
    assert keys(p.defs) == {"move/orders", "move/users", "move/by_n", "move/move_stream", "move/move_status"}
    orders, by_n, stream = (spec(p.defs, "move", name) for name in ("orders", "by_n", "move_stream"))
    every_pair = [f"{s}_to_{t}" for s in ("-80", "80-") for t in ("-40", "40-80", "80-c0", "c0-")]
    assert orders.partitions_def.get_partition_keys() == SPLIT
    assert by_n.partitions_def.get_partition_keys() == stream.partitions_def.get_partition_keys() == every_pair
    assert (orders.metadata["pruned"], by_n.metadata["pruned"]) == (4, 0)
    assert "both sides shard by hash(id)" in orders.metadata["reason"]
    assert [(column.name, column.type) for column in orders.metadata["dagster/column_schema"].columns] == [
        ("id", "bigint")
    ]
    assert {key.path[-1] for key in stream.parent_keys} == {"orders", "users", "by_n"}
    # The UI and GraphQL give a run its job's `tags`.
    assert p.repository.get_job("move_verify").tags == {"shardferry/workflow": "move", "shardferry/work": "verify"}
    [other] = [job.name for job in p.defs.jobs if job.name.startswith("move_snapshot_")]
    p.run("snapshot")
    p.run(other.removeprefix("move_"))
    p.run("stream")
    c.assert_equal("users")
    assert sum(target.count("by_n") for target in c.targets.values()) == 0
    assert p.metadata("move_stream").keys() == set(every_pair)


@pytest.mark.slow
def test_odd_names_get_keys_of_their_own_and_stay_text(cluster, project):
    c = cluster()
    tables = ["a-b", "a_b", "a b", "move_stream", "move_tables", "move_status", "заказы", "[x](y) <b>*", "class"]
    for table in tables:
        fill(c, table, 3)
    p = project(c)
    by_table = {
        node.metadata["dagster/table_name"].removeprefix("new."): node
        for node in p.defs.resolve_asset_graph().asset_nodes
        if "dagster/table_name" in node.metadata
    }
    assert sorted(by_table) == sorted(tables)
    assert len(keys(p.defs)) == len(tables) + 2
    assert by_table["move_status"].key.path == ["move", "move_status"]
    assert all(re.fullmatch(r"move/\w+", key, re.ASCII) for key in keys(p.defs))
    assert by_table["a_b"].key.path == ["move", "a_b"]
    # printf a-b | sha256sum
    assert by_table["a-b"].key.path == ["move", "a_b_d44362d6"]
    assert r"\[x\](y) \<b>\*" in by_table["[x](y) <b>*"].description
    assert len(p.run("snapshot").get_asset_materialization_events()) == len(tables)
    p.run("stream")
    c.assert_equal()


@pytest.mark.slow
def test_the_stream_of_many_tables_depends_on_one_hub(cluster, project):
    c = cluster()
    for number in range(37):
        fill(c, f"t{number}", 1)
    p = project(c)
    assert spec(p.defs, "move", "move_stream").parent_keys == {dg.AssetKey(["move", "move_tables"])}
    assert len(spec(p.defs, "move", "move_tables").parent_keys) == 37
    p.run("snapshot", tables=["t0"])
    p.run("stream")
    assert c.target.tables() == ["t0"]
    assert p.metadata("move_stream")["-_to_-"]["tables"] == 1


def test_definitions_load_while_every_database_is_away(cluster, project):
    c = cluster()
    fill(c, "orders", 0)
    p, closed = project(c), free_port()
    for name, keyspace in c.config["keyspaces"].items():
        keyspace["shards"] = {"-": f"mysql://root@127.0.0.1:{closed}/{name}"}
    p.load(discovers=False)
    assert keys(p.defs) == {"move/orders", "move/move_stream", "move/move_status"}


def test_two_sets_merge_with_a_users_own(cluster, project, instance):
    one, two = cluster(), cluster()
    for c, count in ((one, 2), (two, 3)):
        fill(c, "orders", count)
        project(c)
    # Only the loaded config knows where its control store is.
    loaded = dataclasses.replace(load_config(two.path), path=two.folder / "gone.yaml")

    @dg.asset(deps=[dg.AssetKey(["eu", "move", "orders"])])
    def report(rate: dg.ResourceParam[int]):
        return dg.MaterializeResult(metadata={"rate": rate})

    defs = dg.Definitions.merge(
        dg.Definitions(assets=[report], resources={"rate": 3}, executor=dg.multiprocess_executor),
        build_definitions(str(one.path), key_prefix="eu"),
        build_definitions(loaded, key_prefix=["us", "west-1"]),
    )
    dg.Definitions.validate_loadable(defs)
    assert keys(defs) == {"report"} | {
        f"{prefix}/move/{name}" for prefix in ("eu", "us/west-1") for name in ("orders", "move_stream", "move_status")
    }
    for job in (job.name for job in defs.jobs if job.name.endswith("move_snapshot")):
        assert defs.resolve_job_def(job).execute_in_process(QUIET, instance, partition_key="-_to_-").success
    assert (one.target.count("orders"), two.target.count("orders")) == (2, 3)
    with pytest.raises(ConfigError, match="cannot be a key prefix"):
        build_definitions(one.path, key_prefix="a b")


def test_workflows_whose_names_differ_by_a_hyphen_load_together(cluster, cli):
    c = cluster()
    fill(c, "orders", 0)
    c.config["keyspaces"]["third"] = {"url": c.target.url + "_b"}
    c.config["workflows"] = {"a-b": c.workflow, "a_b": c.workflow | {"target": "third"}}
    assert cli(c, "plan").code == 0
    defs = build_definitions(c.path)
    dg.Definitions.validate_loadable(defs)
    assert keys(defs) == {f"{w}/{name}" for w in ("a-b", "a_b") for name in ("orders", f"{w}_stream", f"{w}_status")}


def test_workflows_that_are_named_like_anothers_status_or_state_load_together(cluster):
    c = cluster(tables={"include": ["orders"]})
    c.config["workflows"] = {}
    for name in ("shop", "shop_status", "shop_state"):
        c.config["keyspaces"][name] = {"url": f"{c.target.url}_{name}"}
        c.config["workflows"][name] = c.workflow | {"target": name}
    repository = build_definitions(c.path).get_repository_def()
    repository.load_all_definitions()
    assert repository.get_sensor_def("shop_status_sensor").description.startswith("Brings new tables")
    assert len(repository.sensor_defs) == 6


def test_with_no_config_the_code_location_says_how_to_get_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SHARDFERRY_CONFIG", raising=False)
    [node] = runpy.run_module(CODE_LOCATION)["defs"].resolve_asset_graph().asset_nodes
    assert "shardferry demo --ui" in node.description
    assert "SHARDFERRY_CONFIG" in node.description
    assert list(tmp_path.iterdir()) == []


def test_a_run_keeps_its_plan_when_tables_come_and_go_before_it_starts(cluster, project, instance, monkeypatch):
    # Loading as a run does sets this for the whole process.
    monkeypatch.setattr(DefinitionsLoadContext, "_instance", None)
    c = cluster(2, 4)
    for table in ("stays", "goes"):
        fill(c, table)
    p = project(c)
    location = c.folder / "location.py"
    location.write_text(
        f"from shardferry.pipelines import build_definitions\ndefs = build_definitions({str(c.path)!r})"
    )
    job = ReconstructableJob(ReconstructableRepository.for_file(str(location), "defs"), "move_snapshot")
    load_data = job.repository.get_definition().repository_load_data
    plan = create_execution_plan(job, QUIET, repository_load_data=load_data)
    run = instance.create_run_for_job(
        job.get_definition(), plan, run_config=QUIET, tags=range_tags(SPLIT[0], SPLIT[-1])
    )
    fill(c, "comes")
    c.each_source("DROP TABLE goes")
    p.load()
    assert execute_run(job.with_repository_load_data(load_data), run, instance).success
    assert c.target.tables() == ["stays"]
    assert p.metadata("stays").keys() == set(SPLIT)
