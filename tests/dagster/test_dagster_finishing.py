"""Verification as asset checks, and the cutover as jobs."""

import dagster as dg
import pytest

from shardferry.config import load_config
from shardferry.errors import ConfigError
from support.dagster_runs import QUIET, SPLIT, asked, failure, fill, range_tags

ORDERS = dg.AssetKey(["move", "orders"])
REAL, DRY = {"dry_run": False}, {"dry_run": True}


def passed(p):
    return {key: evaluation.passed for key, evaluation in p.checks("orders").items()}


def as_the_ui_does(p, assets, **options):
    job = p.defs.resolve_implicit_global_asset_job_def()
    subset = job.get_subset(asset_selection=set(assets), asset_check_selection={dg.AssetCheckKey(ORDERS, "verify")})
    return subset.execute_in_process(QUIET, p.instance, **options)


def scheduled_stream(p):
    [request] = p.schedule().run_requests
    assert request.tags["dagster/schedule_name"] == "move_schedule"
    p.run("stream", tags=request.tags)


@pytest.mark.slow
def test_each_partition_has_a_check_that_only_a_verification_runs(cluster, project):
    c = cluster(2, 4, verify_schedule="@weekly")
    fill(c, "orders")
    p = project(c)
    p.run("start")
    assert "not yet copied" in p.schedule("verify_schedule").skip_message
    # A backfill's run has the checks of its assets.
    as_the_ui_does(p, [ORDERS], tags=range_tags(SPLIT[0], SPLIT[-1]))
    p.run("snapshot")
    p.run("stream")
    assert p.checks("orders") == {}

    damaged = c.targets["40-80"]
    damaged.run("UPDATE orders SET n = -1 LIMIT 2")
    [request] = p.schedule("verify_schedule").run_requests
    result = p.run("verify", request.run_config["ops"]["move_verify_op"]["config"], succeeds=False)
    assert f"orders has not passed on {SPLIT[1]}: rows differ: 2 changed" in failure(result)
    assert passed(p) == {key: key != SPLIT[1] for key in SPLIT}
    shown = p.checks("orders")[SPLIT[1]]
    assert (shown.metadata["changed"].value, shown.metadata["rows"].value) == (2, damaged.count("orders"))
    assert shown.target_materialization_data is not None

    p.run("verify", {"repair": True})
    c.assert_equal()
    assert passed(p) == dict.fromkeys(SPLIT, True)

    c.targets["-40"].run("DELETE FROM orders LIMIT 1")
    c.targets["c0-"].run("DELETE FROM orders LIMIT 1")
    assert not as_the_ui_does(p, [], partition_key=SPLIT[0], raise_on_error=False).success
    assert passed(p) == {key: key != SPLIT[0] for key in SPLIT}
    assert not as_the_ui_does(p, [], tags=range_tags(SPLIT[2], SPLIT[3]), raise_on_error=False).success
    assert passed(p) == {key: key in SPLIT[1:3] for key in SPLIT}


def test_a_bad_verify_schedule_is_refused(cluster):
    with pytest.raises(ConfigError, match="not a cron expression"):
        load_config(cluster(verify_schedule="weekly").path)


@pytest.mark.soak
def test_the_schedule_and_the_sensor_follow_a_cutover(cluster, project):
    c = cluster(1, 2, schedule="* * * * *", verify_schedule="@daily")
    fill(c, "orders")
    p = project(c)
    p.run("snapshot")
    assert "verif" in failure(p.run("switch", REAL, succeeds=False))
    p.run("verify")
    with pytest.raises(dg.DagsterInvalidConfigError):
        p.run("switch")
    assert "`switch` would:" in p.said(p.run("switch", DRY))
    c.source.run("UPDATE orders SET n = 7")
    assert "Writes paused for" in p.said(p.run("switch", REAL | {"timeout": 120}))

    for target in c.targets.values():
        target.run("UPDATE orders SET n = n + 1")
    fill(c, "later")
    assert not p.sense().run_requests
    assert not p.schedule("verify_schedule").run_requests
    scheduled_stream(p)
    assert c.source.value("SELECT COUNT(*) FROM orders WHERE n = 8") == 40
    assert c.target.tables() == ["orders"]
    c.source.run("DROP TABLE later")

    p.run("reverse", REAL | {"timeout": 120})
    c.source.run("UPDATE orders SET n = 9")
    scheduled_stream(p)
    c.assert_equal("orders")
    p.run("verify")
    p.run("switch", REAL | {"timeout": 120, "no_reverse": True})
    assert "without reverse replication" in p.schedule().skip_message
    p.run("complete", REAL | {"drop": True})
    assert c.source.tables() == []
    p.run("start")
    for tick in (p.schedule(), p.schedule("verify_schedule"), p.sense()):
        assert not tick.run_requests and "move is complete" in tick.skip_message


@pytest.mark.soak
def test_nothing_is_launched_after_a_cancel_until_start(cluster, project):
    c = cluster(2, 4)
    fill(c, "orders")
    p = project(c)
    p.run("snapshot")
    p.run("cancel", DRY)
    c.assert_equal()
    p.run("cancel", REAL)
    p.run("stream")
    for tick in (p.schedule(), p.sense()):
        assert not tick.run_requests and "was cancelled" in tick.skip_message
    assert c.target.tables() == []
    p.run("start")
    tick = p.sense()
    assert asked(tick) == {"orders": SPLIT}
    p.execute(tick.run_requests[0])
    c.assert_equal()
