"""Verdicts, partitions and backfills that Dagster by itself would show wrongly, and how they are put right."""

from types import SimpleNamespace

import dagster as dg
import pytest
from dagster._core.execution.backfill import BulkActionStatus

from shardferry.assets.dagster_private import add_launched_backfill, event_log_end
from shardferry.assets.layout import AssetLayout, TableGroup
from shardferry.model.flow import Stream
from shardferry.pipelines.backfills import plan_runs
from support.dagster_runs import QUIET, SPLIT, failure, fill, range_tags


@pytest.mark.slow
def test_verdicts_of_the_command_line_are_shown_and_an_unfinished_verification_hides_none(cluster, project, cli):
    c = cluster(2, 4)
    fill(c, "orders")
    p = project(c)
    p.run("snapshot")

    def shown():
        p.tick("status_sensor")
        check = p.shown_check("orders", "verify")
        failed = [key for key, each in p.checks("orders").items() if not each.passed]
        return check and (check.passed or check.severity.name), failed

    assert shown() == (None, [])
    for _ in range(2):
        c.targets["40-80"].run("DELETE FROM orders LIMIT 1")
        assert cli(c, "verify").code == 1
        assert shown() == ("ERROR", [SPLIT[1]])
        assert cli(c, "verify", "--repair").code == 0
        assert shown() == (True, [])

    c.targets["40-80"].run("DELETE FROM orders LIMIT 1")
    p.run("verify", succeeds=False)
    p.run("pause", {"tables": ["orders"], "keyrange": "40-80"})
    assert "paused" in failure(p.run("repair", succeeds=False))
    assert shown() == ("ERROR", [SPLIT[1]])
    p.run("resume", {"tables": ["orders"]})
    p.run("repair")
    c.assert_equal()
    assert shown() == (True, [])

    p.run("pause", {"tables": ["orders"]})
    p.run("verify", succeeds=False)
    assert shown() == (True, [])
    p.run("resume", {"tables": ["orders"]})
    c.targets["40-80"].run("DELETE FROM orders LIMIT 1")
    assert cli(c, "verify").code == 1
    assert shown() == ("ERROR", [SPLIT[1]]) and p.checks("orders")[SPLIT[1]].metadata["missing"].value == 1

    before = event_log_end(p.instance)
    status_events = p.tick("status_sensor").asset_events
    assert event_log_end(p.instance) == before + len(status_events)

    p.run("tables_resnapshot", {"tables": ["orders"]})
    p.run("snapshot")
    assert shown()[0] == "WARN"

    p.run("tables_remove", {"tables": ["orders"]})
    p.tick("status_sensor")
    assert p.shown_check("orders", "state").description.startswith("orders is not replicated")


@pytest.mark.slow
def test_a_whole_copy_does_not_stay_red_after_a_failed_run_and_a_blocked_one_does(cluster, project):
    c = cluster(2, 4)
    for table in ("orders", "broken"):
        fill(c, table)
    p = project(c)
    p.run("snapshot")
    shards = c.config["keyspaces"]["old"]["shards"]
    c.config["keyspaces"]["old"]["shards"] = {name: url.replace("root@", "nobody@") for name, url in shards.items()}
    assert c.path.exists()
    mine = dg.define_asset_job("nightly", ["move/orders", "move/broken"])
    job = dg.Definitions.merge(p.defs, dg.Definitions(jobs=[mine])).resolve_job_def("nightly")
    job.execute_in_process(QUIET, p.instance, tags=range_tags(SPLIT[0], SPLIT[-1]), raise_on_error=False)
    assert p.statuses("orders") == dict.fromkeys(SPLIT, "failed")

    c.config["keyspaces"]["old"]["shards"] = shards
    c.sources["80-"].run("ALTER TABLE broken ADD extra INT")
    p.sense()
    assert p.statuses("orders") == dict.fromkeys(SPLIT, "materialized")
    assert p.statuses("broken") == dict.fromkeys(SPLIT, "failed")
    c.sources["-80"].run("ALTER TABLE broken ADD extra INT")
    p.sense()
    p.sense()
    assert p.statuses("broken") == dict.fromkeys(SPLIT, "materialized")
    assert len(p.materializations("orders")) == 8


@pytest.mark.parametrize("is_copied", [False, True])
@pytest.mark.parametrize("status", [BulkActionStatus.REQUESTED, BulkActionStatus.COMPLETED_FAILED])
def test_a_backfill_of_a_paused_table_is_canceled_and_says_why(cluster, project, is_copied, status):
    c = cluster(2, 4)
    fill(c, "orders")
    p = project(c)
    if is_copied:
        p.run("snapshot")
    p.run("pause", {"tables": ["orders"]})
    partitions = {dg.AssetKey(["move", "orders"]): SPLIT}
    add_launched_backfill(p.instance, "id", partitions, tags={}, title="By hand", at=0.0, storage_id=0)
    result = p.run("snapshot", tags=range_tags(SPLIT[0], SPLIT[-1]) | {"dagster/backfill": "id"})
    assert p.instance.get_run_by_id(result.run_id).tags["shardferry/paused"] == "orders"
    p.instance.update_backfill(p.instance.get_backfill("id").with_status(status))
    p.sense()
    backfill = p.instance.get_backfill("id")
    assert backfill.status == BulkActionStatus.CANCELING
    assert backfill.description.startswith("Paused: orders. The job move_resume")


@pytest.mark.parametrize("tables, expected", [(3, [2, 2]), (1000, [2])])
def test_one_tick_launches_a_bounded_number_of_partitions(tables, expected):
    streams, names = tuple(Stream(source, target) for source in "abc" for target in "xy"), [*map(str, range(tables))]
    layout = AssetLayout((TableGroup(streams, tuple(names)),), streams)
    due = [SimpleNamespace(table=name, stream=stream) for name in names for stream in streams if stream.source != "b"]
    assert [len(run.streams) for run in plan_runs(layout, due)] == expected
