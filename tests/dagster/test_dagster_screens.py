"""What the UI shows, asked through GraphQL of a real webserver as its pages ask, against `shardferry status`."""

import json
from pathlib import Path

import dagster as dg
import pytest
import yaml

from shardferry.local.server import free_port
from support.dagster_runs import QUIET, SPLIT, failure, fill, range_tags
from support.dagster_servers import eventually, graphql, is_listening, running

WORKSPACE = Path(__file__).parents[2] / "workspace.yaml"
ORDERS = dg.AssetKey(["move", "orders"])
COLOURS = {"blocked": "red", "paused": "yellow"}
_ENTRIES = """metadataEntries { label
  ... on TextMetadataEntry { text } ... on IntMetadataEntry { intValue } ... on BoolMetadataEntry { boolValue }
  ... on FloatMetadataEntry { floatValue } ... on JsonMetadataEntry { jsonString }
  ... on TableMetadataEntry { table { records } } }"""
_ASSET = f"""description {_ENTRIES} assetMaterializations(limit: 1) {{ {_ENTRIES} }}
  partitionStats {{ numMaterialized numFailed }}
  assetChecksOrError {{ ... on AssetChecks {{ checks {{ name
    executionForLatestMaterialization {{ status evaluation {{ severity description {_ENTRIES} }} }}
    partitionStatuses {{ ... on AssetCheckDefaultPartitionStatuses {{
      failedPartitions executionFailedPartitions succeededPartitions }} }} }} }} }}"""


def values(holder):
    found = {}
    for entry in holder["metadataEntries"]:
        value = next((value for name, value in entry.items() if name != "label"), None)
        found[entry["label"]] = [*map(json.loads, value["records"])] if "table" in entry else value
    return found


class Page:
    """An asset's Overview and Checks tab."""

    def __init__(self, port, name):
        query = f'{{ assetNodeOrError(assetKey: {{path: ["move", "{name}"]}}) {{ ... on AssetNode {{ {_ASSET} }} }} }}'
        node = graphql(port, query)["assetNodeOrError"]
        self.description, self.partitions = node["description"], node["partitionStats"]
        self.metadata = values(node) | next(map(values, node["assetMaterializations"]), {})
        self.checks = {check["name"]: check for check in node["assetChecksOrError"]["checks"]}

    def colour(self, check):
        match self.checks[check]["executionForLatestMaterialization"]:
            case {"status": "SUCCEEDED"}:
                return "green"
            case {"status": "FAILED", "evaluation": {"severity": "WARN"}}:
                return "yellow"
            case {"status": "FAILED" | "EXECUTION_FAILED"}:
                return "red"
        return "grey"

    def says(self, check):
        return self.checks[check]["executionForLatestMaterialization"]["evaluation"]["description"]

    def red_partitions(self):
        statuses = self.checks["verify"]["partitionStatuses"]
        return statuses["failedPartitions"] + statuses["executionFailedPartitions"]


@pytest.fixture
def screens(cluster, project, dagster_home, cli):
    """A project with a webserver. Its ticks and runs are made in this process, so that a test knows when."""
    c, port = cluster(2, 4, max_lag_seconds=3600, row_filters={"users": "n > 0"}), free_port()
    c.config["dagster"] = {"url": f"http://127.0.0.1:{port}", "location": "shardferry"}
    for table in ("orders", "users"):
        fill(c, table)
    p = project(c)
    p.port, p.page = port, lambda name: Page(port, name)

    def agreed():
        """After the sensors' ticks: asserts that the pages agree with `status`, and returns the status asset's."""
        p.sense()
        p.load()
        before = cli(c, "status", "move", "--json").json
        p.tick("status_sensor", is_first=True)
        p.tick("lag_sensor", is_first=True)
        after, page = cli(c, "status", "move", "--json").json, p.page("move_status")
        rows = {row["table"]: row for row in page.metadata["tables"]}
        assert rows.keys() == after["tables"].keys()
        assert f"move: {page.metadata['workflow']}\n" in cli(c, "status", "move").out
        for name, table in after["tables"].items():
            assert rows[name]["state"] == table["state"] and p.page(name).colour("state") == COLOURS.get(
                table["state"], "green"
            )
            assert rows[name]["rows"] == sum(stream["rows"] for stream in table["streams"])
        lags = [
            [s["lag_seconds"] or 0 for t in each["tables"].values() for s in t["streams"]] for each in (before, after)
        ]
        checked = values(p.page("move_stream").checks["lag"]["executionForLatestMaterialization"]["evaluation"])
        for shown in (page.metadata, checked):
            assert max(lags[0]) <= shown.get("lag_seconds", 0) <= max(lags[1])
        return page

    p.agreed = agreed
    command = ["dagster_webserver", "-w", WORKSPACE, "-h", "127.0.0.1", "-p", port]
    with running(command, dagster_home, c.path, c.folder / "dagster.log"):
        eventually(lambda: is_listening(port))
        yield p


def launch(p, config=None, *, succeeds=True):
    """The Materialize button of `orders`, which takes the checks along."""
    checks = {dg.AssetCheckKey(ORDERS, name) for name in ("verify", "state")}
    job = p.defs.resolve_implicit_global_asset_job_def().get_subset(
        asset_selection={ORDERS}, asset_check_selection=checks
    )
    ops = {"ops": {op: {"config": each} for op, each in (config or {}).items()}}
    result = job.execute_in_process(QUIET | ops, p.instance, tags=range_tags(SPLIT[0], SPLIT[-1]), raise_on_error=False)
    assert result.success == succeeds, failure(result)
    return result


def launchpad(p, job):
    selector = f'repositoryLocationName: "shardferry", repositoryName: "__repository__", pipelineName: "move_{job}"'
    fields = "... on RunConfigSchema { rootDefaultYaml }"
    query = f"{{ schema: runConfigSchemaOrError(selector: {{{selector}}}) {{ {fields} }} }}"
    [op] = yaml.safe_load(graphql(p.port, query)["schema"]["rootDefaultYaml"])["ops"].values()
    return op["config"]


@pytest.mark.slow
@pytest.mark.early
def test_the_screens_agree_with_status_from_the_first_copy_to_complete(screens):
    p, c = screens, screens.cluster
    page = p.agreed()
    assert (page.metadata["workflow"], page.colour("state")) == ("not started", "yellow")
    assert "\\" not in p.page("orders").description + p.page("move_stream").description
    assert "-80_to_-40 holds the rows that go from source shard -80 to target shard -40" in p.page("orders").description

    p.run("snapshot")
    p.run("stream")
    page = p.agreed()
    assert (page.metadata["workflow"], page.colour("state"), page.metadata["ready_to_switch"]) == (
        "started",
        "green",
        False,
    )
    assert p.page("orders").metadata["dagster/row_count"] == 40

    # One row differs, in a partition that is not the last.
    damaged = c.targets["40-80"]
    key = damaged.value("SELECT MIN(id) FROM orders")
    damaged.run(f"UPDATE orders SET n = -1 WHERE id = {key}")
    assert "the job move_repair" in failure(p.run("verify", succeeds=False))
    for act in (lambda: None, lambda: launch(p), lambda: p.run("verify", {"partitions": {"orders": SPLIT[3:]}})):
        act()
        orders = p.page("orders")
        assert (orders.colour("verify"), orders.red_partitions()) == ("red", [SPLIT[1]])
        assert f"id={key}" in orders.says("verify") and "the job move_repair" in orders.says("verify")
    page = p.agreed()
    assert (page.colour("state"), page.metadata["tables"][0]["note"]) == ("red", "its rows differ")
    launch(p, {"move_checks": {"repair": True}})
    c.assert_equal()
    assert (p.page("orders").colour("verify"), p.page("orders").red_partitions()) == ("green", [])

    # A filter with a typo.
    assert "nope" in failure(launch(p, {"move_tables": {"row_filters": {"orders": "nope = 1"}}}, succeeds=False))
    assert p.page("orders").partitions == {"numMaterialized": 4, "numFailed": 0}
    assert p.agreed().metadata["ready_to_switch"]
    assert (p.page("orders").colour("verify"), p.page("orders").red_partitions()) == ("green", [])

    p.run("pause", {"tables": ["orders"]})
    p.run("stream")
    page = p.agreed()
    assert (page.colour("state"), page.metadata["ready_to_switch"]) == ("yellow", False)
    assert "the job move_resume" in p.page("orders").says("state") and "paused" not in str(p.page("orders").metadata)
    assert "orders" in p.page("move_stream").metadata["paused_tables"]
    p.run("resume", {"tables": ["orders"]})

    cutover = {"timeout": 120, "leave_behind": True}
    p.run("switch", cutover | {"dry_run": False, "keyrange": "-80"})
    page = p.agreed()
    assert (
        page.metadata["writes"]
        == "new (the target) takes the writes on shard -40, 40-80, and old (the source) on shard 80-."
    )
    assert {row["note"] for row in page.metadata["tables"]} == {"switched on 2 of 4 shard pairs"}
    p.run("reverse", {"dry_run": False, "timeout": 120})
    for dry_run, side in ((True, "old (the source)"), (False, "new (the target)")):
        result = p.run("switch", cutover | {"dry_run": dry_run})
        tags = graphql(
            p.port, f'{{ runOrError(runId: "{result.run_id}") {{ ... on Run {{ tags {{ key value }} }} }} }}'
        )
        assert {"key": "shardferry/dry_run", "value": str(dry_run).lower()} in tags["runOrError"]["tags"]
        last = [entry for entry in p.instance.all_logs(result.run_id) if not entry.is_dagster_event][-1]
        assert last.user_message.endswith(f"{side} takes the writes.") and ("dry run" in last.user_message) == dry_run
    p.run("stream")
    assert p.agreed().metadata["writes"] == "new (the target) takes the writes."
    assert p.page("move_stream").description.startswith("Applies the changes of new to old (reverse replication)")
    assert p.page("move_stream").metadata["direction"] == "new to old (reverse replication)"

    p.run("complete", {"dry_run": False})
    page = p.agreed()
    assert (page.metadata["workflow"], page.colour("state")) == ("completed", "green")
    assert p.page("move_stream").description.startswith("The move is complete")


@pytest.mark.soak
def test_the_launchpad_and_the_pages_show_the_filter_in_force(screens):
    p, c = screens, screens.cluster
    p.run("snapshot", {"row_filters": {"users": "n > 30"}})
    p.run("stream")
    [users] = [row for row in p.agreed().metadata["tables"] if row["table"] == "users"]
    assert users["filter"] == p.page("users").metadata["row_filter"] == "n > 30 (from run config)"
    assert launchpad(p, "snapshot")["row_filters"] == {"users": "n > 30"}
    p.run("snapshot", launchpad(p, "snapshot") | {"row_filters": {"users": "n > 0"}})
    c.assert_equal()
    p.agreed()
    assert launchpad(p, "snapshot")["row_filters"] == {"users": "n > 0"}
    assert "no table is named" in failure(p.run("spans_unset", launchpad(p, "spans_unset"), succeeds=False))
