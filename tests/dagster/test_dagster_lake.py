"""A lake's tables as assets: what is announced when, and what downstream assets get."""

import runpy
import shutil
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest

from shardferry.pipelines import build_definitions
from support.dagster_runs import QUIET, failure, fill, range_tags
from support.engine import catch_up
from support.lake import soak_with_vectors

LEFT, RIGHT = PARTS = ["-80_to_-", "80-_to_-"]
EXAMPLE = Path(__file__).parents[2] / "examples" / "lake_revenue"


def announced(p, table):
    return [key for key, _ in p.materializations(table)]


@pytest.mark.slow
@soak_with_vectors
def test_a_catch_up_announces_the_partitions_that_it_changed_and_no_other(lake, project):
    c = lake(2, row_filters={"orders": "n < 1000"})
    fill(c, "orders")
    fill(c, "users")
    p = project(c)
    p.run("snapshot")
    left, right = c.sources.values()
    left.run("UPDATE orders SET n = -n")
    right.run("INSERT INTO orders VALUES (5000, 5000)", "UPDATE users SET n = n + 1", "UPDATE users SET n = n - 1")
    p.run("stream")
    p.run("stream")
    assert p.sense().skip_message == "Nothing to copy."
    assert (announced(p, "orders")[2:], announced(p, "users")[2:]) == ([LEFT], [])

    right.run("DELETE FROM users LIMIT 1")
    c.sync()
    tick = p.sense()
    assert "1 partition of users" in tick.skip_message and not tick.run_requests
    assert p.sense().skip_message == "Nothing to copy."
    assert announced(p, "users")[2:] == [RIGHT]

    # What a run leaves that dies right after its commit: the lake has the rows, and nothing else has heard.
    right.run("UPDATE orders SET n = 0 WHERE n < 1000")
    with c.move() as move:
        before = move.store.statuses("move")
        c.sync()
        move.store.save_statuses("move", before)
    p.run("stream")
    assert (announced(p, "orders")[2:], announced(p, "users")[2:]) == ([LEFT, RIGHT], [RIGHT])

    right.run("UPDATE users SET n = 0")
    p.run("verify")
    assert announced(p, "users")[2:] == [RIGHT, RIGHT]

    files = len(c.files("orders"))
    left.run("INSERT INTO orders VALUES (6000, 1)")
    p.run("stream")
    assert len(c.files("orders")) > files
    assert len(p.schedule("compact_schedule").run_requests) == 1
    p.run("compact")
    assert len(c.files("orders")) == 2
    c.assert_equal("orders", where="n < 1000")
    p.sense()
    assert announced(p, "orders")[2:] == [LEFT, RIGHT, LEFT]
    p.leave_run("compact", dg.DagsterRunStatus.STARTED)
    assert p.schedule("compact_schedule").skip_message == "The last run has not finished."


@pytest.mark.slow
def test_a_refresh_is_announced_only_when_readers_see_it(lake, project):
    c = lake(2, mode="snapshot")
    fill(c, "orders")
    p = project(c)
    p.run("snapshot")
    c.each_source("UPDATE orders SET n = 0")
    p.run("tables_resnapshot", {"tables": ["orders"]})
    for _ in ("the copy", "a rerun"):
        p.run("snapshot", partition=LEFT)
    p.sense()
    assert 0 not in c.read("orders")["n"].to_pylist()
    assert announced(p, "orders")[2:] == []
    p.run("snapshot", partition=RIGHT)
    c.assert_equal()
    p.sense()
    assert announced(p, "orders")[2:] == [RIGHT, LEFT]
    c.source.run("UPDATE orders SET n = 1 LIMIT 1")
    p.run("verify", {"repair": True})
    c.assert_equal()
    assert announced(p, "orders")[4:] == [LEFT]


@soak_with_vectors
def test_downstream_assets_get_the_table_or_their_partition(lake, project, instance):
    c = lake(2)
    c.each_source(
        "CREATE TABLE `my-orders` (id BIGINT PRIMARY KEY, day DATE, big BIGINT UNSIGNED, note VARCHAR(9), at DATETIME,"
        " stamp TIMESTAMP NULL, tiny TINYINT, f FLOAT, d DOUBLE, raw BLOB, kind ENUM('a'), doc JSON)"
    )
    left, right = c.sources.values()
    left.run("SET sql_mode = ''", "INSERT INTO `my-orders` (id, day) VALUES (1, '0000-00-00'), (2, '2020-01-02')")
    right.run("INSERT INTO `my-orders` (id) VALUES (1), (3)")
    p = project(c)
    p.run("snapshot")
    [node] = [node for node in p.repository.asset_graph.asset_nodes if "dagster/table_name" in node.metadata]
    assert {key: shown["nulled"] for key, shown in p.materializations(node.key.path[-1])} == {LEFT: 1, RIGHT: 0}
    assert "deltalake" in node.kinds
    assert {column.name: column.type for column in node.metadata["dagster/column_schema"].columns} == {
        field.name: field.type.type for field in c.delta("my-orders").schema().fields
    }
    key, got = node.key.with_prefix("eu"), {}

    def reader(name, partitions=None, **metadata):
        @dg.asset(name=name, ins={"rows": dg.AssetIn(key, metadata=metadata)}, partitions_def=partitions)
        def read(rows: pd.DataFrame) -> None:
            got[name] = sorted(rows.itertuples(index=False, name=None))

        return read

    readers = [
        reader("whole", columns=["_source_shard", "id"]),
        reader("part", dg.StaticPartitionsDefinition(PARTS), columns=["id"]),
        reader("some", columns=["id"], where="id > 1"),
        reader("wrong", columns=["idd"]),
        reader("text", columns="id"),
    ]
    defs = dg.Definitions.merge(dg.Definitions(assets=readers), build_definitions(c.path, key_prefix="eu"))

    def run(name, **options):
        job = defs.resolve_implicit_global_asset_job_def()
        selection = [dg.AssetKey(name)]
        return job.execute_in_process(QUIET, instance, asset_selection=selection, raise_on_error=False, **options)

    for result in (run("whole"), run("part", partition_key=RIGHT), run("some")):
        assert result.success, failure(result)
    assert got == {
        "whole": [("-80", 1), ("-80", 2), ("80-", 1), ("80-", 3)],
        "part": [(1,), (3,)],
        "some": [(2,), (3,)],
    }
    assert "no column idd" in failure(run("wrong"))
    assert "list of one or more column names" in failure(run("text"))


def test_the_example_refreshes_after_a_change_and_not_after_an_idle_catch_up(lake, instance, cli, monkeypatch):
    c = lake(2)
    c.each_source(
        "CREATE TABLE orders (order_id INT PRIMARY KEY, status VARCHAR(9), total DECIMAL(8, 2))",
        "INSERT INTO orders VALUES (1, 'paid', 1.10), (2, 'void', 5), (3, 'placed', 0.25)",
    )
    folder = shutil.copytree(EXAMPLE, c.folder / "example", ignore=shutil.ignore_patterns("lake", ".*"))
    for number, source in enumerate(c.sources.values()):
        monkeypatch.setenv(f"COMMERCE_{number}_URL", source.url)
    assert cli(None, "start", "to_lake", "-c", str(folder / "shardferry.yaml")).code == 0
    defs, cursor = runpy.run_path(str(folder / "definitions.py"))["defs"], None
    report = dg.AssetKey("revenue_by_status")

    @dg.asset(deps=[dg.AssetKey(["to_lake", "orders"])], automation_condition=dg.AutomationCondition.eager())
    def plain(): ...

    defs = dg.Definitions.merge(defs, dg.Definitions(assets=[plain]))

    def requested_after(job):
        nonlocal cursor
        if job:
            defs.resolve_job_def(f"to_lake_{job}").execute_in_process(QUIET, instance, tags=range_tags(*PARTS))
        result = dg.evaluate_automation_conditions(defs, instance, cursor=cursor)
        cursor = result.cursor
        keys = defs.resolve_asset_graph().get_all_asset_keys()
        return {key.path[-1] for key in keys if result.get_num_requested(key)}

    def revenue():
        job = defs.resolve_implicit_global_asset_job_def()
        result = job.execute_in_process(QUIET, instance, asset_selection=[report])
        return {status: str(total) for status, total in result.asset_value(report).itertuples(index=False)}

    assert not requested_after(None)
    assert requested_after("snapshot") == {"plain", "revenue_by_status"}
    assert revenue() == {"paid": "2.20", "placed": "0.50"}
    assert not requested_after("stream")
    c.source.run("UPDATE orders SET status = 'paid' WHERE order_id = 2")
    assert requested_after("stream") == {"plain", "revenue_by_status"}
    assert revenue() == {"paid": "7.20", "placed": "0.50"}
    # With no tick between the report's own run and the change.
    c.source.run("DELETE FROM orders WHERE order_id = 3")
    assert "revenue_by_status" in requested_after("stream")
    assert revenue() == {"paid": "7.20", "placed": "0.25"}
    assert not requested_after("stream")


@pytest.mark.parametrize("by_sensor", [False, True])
def test_a_dropped_partitions_rows_are_deleted_and_that_is_announced(lake, project, by_sensor):
    c = lake()
    bounds = "PARTITION old VALUES LESS THAN (10), PARTITION new VALUES LESS THAN MAXVALUE"
    c.source.run(f"CREATE TABLE events (id INT PRIMARY KEY) PARTITION BY RANGE (id) ({bounds})")
    c.insert("events", [(n,) for n in range(30)])
    p = project(c)
    p.run("snapshot")
    c.source.run("ALTER TABLE events DROP PARTITION old")
    if by_sensor:
        # As the continuous stream does, which leaves all copies to the sensor.
        with c.engine() as engine:
            catch_up(engine)
        assert c.views()["events"].note == "deleting the rows that went with ALTER TABLE events DROP PARTITION old"
        p.execute(*p.sense().run_requests)
    else:
        p.run("stream")
    c.assert_equal()
    assert p.sense().skip_message == "Nothing to copy."
    assert [metadata["dagster/row_count"] for _, metadata in p.materializations("events")] == [30, 20]
