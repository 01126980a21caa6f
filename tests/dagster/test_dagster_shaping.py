"""Renamed, merged and masked tables: one asset for each of the target's tables, and nothing untrue or secret in it."""

import hashlib
import json

import dagster as dg
import pandas as pd
import pytest
from dagster._core.remote_representation.external_data import RepositorySnap
from dagster._serdes import serialize_value

from shardferry.assets.execution import Step
from shardferry.pipelines import build_definitions
from support.dagster_runs import QUIET, SPLIT, asked, failure, fill

LEFT, RIGHT = PARTS = ["-80_to_-", "80-_to_-"]
MERGE = {"orders_*": "orders"}
ADDRESS, SALT = "ann.planted@example.com", "pepper-4711"


def table_assets(defs):
    specs = defs.resolve_all_asset_specs()
    return {spec.key.path[-1]: spec for spec in specs if "dagster/table_name" in spec.metadata}


def columns(spec):
    return {column.name: column for column in spec.metadata["dagster/column_schema"].columns}


def lineage(spec):
    deps = spec.metadata["dagster/column_lineage"].deps_by_column
    return {column: [".".join([*dep.asset_key.path, dep.column_name]) for dep in each] for column, each in deps.items()}


def load(defs, instance, table, **metadata):
    """What a downstream asset gets from the IO manager, or its run's failure."""
    got = []

    @dg.asset(ins={"rows": dg.AssetIn(["move", table], metadata=metadata)})
    def downstream(rows: pd.DataFrame) -> None:
        got.append(rows)

    job = dg.Definitions.merge(defs, dg.Definitions(assets=[downstream])).resolve_implicit_global_asset_job_def()
    result = job.execute_in_process(QUIET, instance, asset_selection=[downstream.key], raise_on_error=False)
    return got[0] if result.success else failure(result)


def status_rows(p):
    p.tick("status_sensor", is_first=True)
    _, metadata = p.materializations("move_status")[-1]
    return {record.data["table"]: record.data for record in metadata["tables"].records}


@pytest.mark.slow
def test_a_merged_table_is_one_asset_which_the_sensor_brings_new_members_into(lake, project, instance):
    c = lake(2, rename=MERGE)
    unlisted = table_assets(build_definitions(c.path))
    for table in ("orders_00", "orders_01", "users"):
        fill(c, table)
    p = project(c)
    assets = table_assets(p.defs)
    assert (unlisted.keys(), assets.keys()) == ({"orders"}, {"orders", "users"})
    assert unlisted["orders"].partitions_def == assets["orders"].partitions_def
    assert lineage(assets["orders"]) == {"id": ["old.orders_*.id"], "n": ["old.orders_*.n"]}
    assert not {"dagster/column_lineage", "source_tables"} & assets["users"].metadata.keys()

    p.run("copy", {"partitions": {"orders_00": []}})
    assert p.statuses("orders") == {}
    p.run("snapshot", {"row_filters": {"orders_*": "n <= 30"}}, op="move_tables")
    shown = p.metadata("orders")
    assert shown.keys() == {*PARTS} and sum(each["rows"] for each in shown.values()) == 60
    assert (shown[LEFT]["dagster/row_count"], shown[LEFT]["members"]) == (60, "2 source tables: orders_00, orders_01")
    assert shown[LEFT]["row_filter"] == "n <= 30 (from run config)"
    assert {name: column.type for name, column in columns(assets["orders"]).items()} == {
        field.name: field.type.type for field in c.delta("orders").schema().fields
    }
    p.run("tables_reset_filters", {"tables": ["orders_*"]})
    c.sync()
    p.run("verify")
    assert sum(each.metadata["rows"].value for each in p.checks("orders").values()) == 80
    assert "Recorded copies that no run had: 2 partitions of orders" in p.sense().skip_message

    fill(c, "orders_02")
    tick = p.sense()
    assert asked(tick) == {"orders_02": PARTS}
    p.tick("status_sensor")
    assert "orders_02: it has not been verified" in p.shown_check("orders", "verify").description
    p.execute(*tick.run_requests)
    assert p.metadata("orders")[RIGHT]["dagster/row_count"] == 120
    # It would say that the graph is out of date, if the new member had changed it.
    assert p.sense().skip_message == "Nothing to copy."
    assert status_rows(p)["orders_00 and 2 more → orders"]["rows"] == 120

    before = len(p.materializations("orders"))
    c.source.run("UPDATE orders_01 SET n = 0", "UPDATE orders_02 SET n = 0")
    p.run("stream")
    assert [key for key, _ in p.materializations("orders")[before:]] == [LEFT]
    rows = load(p.defs, instance, "orders")
    assert rows.groupby("_source_table").size().to_dict() == {"orders_00": 40, "orders_01": 40, "orders_02": 40}
    assert (rows["n"] == 0).sum() == 2 * c.source.count("orders_01")


@pytest.mark.slow
def test_a_held_member_is_shown_with_its_difference_and_hides_nothing_of_the_others(lake, project):
    c = lake(2, rename=MERGE)
    for table in ("orders_00", "orders_01", "orders_02"):
        fill(c, table)
    c.each_source("ALTER TABLE orders_00 ADD odd INT")
    p = project(c)
    assert "odd" not in columns(table_assets(p.defs)["orders"])
    result = p.run("snapshot", succeeds=False)
    assert "orders_00 is blocked" in failure(result)
    [observation] = [event.event_specific_data.asset_observation for event in result.get_asset_observation_events()]
    assert "80 copied; its source tables: 1 blocked, 2 live" in observation.metadata["progress"].value
    c.source.run("UPDATE orders_01 SET n = 0")
    p.run("stream", succeeds=False)
    p.sense()
    assert p.statuses("orders") == dict.fromkeys(PARTS, "failed")
    rows = status_rows(p)
    assert "odd" in rows["orders_00 → orders"]["note"]
    assert [rows["orders_01 and 1 more → orders"][each] for each in ("state", "rows")] == ["live", 80]
    merged = p.materializations("move_status")[-1][1]["merged_tables"]
    assert merged.startswith("orders merges 3 tables: 1 blocked, 2 live. orders_00 is blocked")
    check = p.shown_check("orders", "state")
    assert not check.passed and "odd" in check.description and "1 blocked, 2 live" in check.description

    c.each_source("ALTER TABLE orders_00 DROP odd")
    p.execute(*p.sense().run_requests)
    assert p.statuses("orders") == dict.fromkeys(PARTS, "materialized")

    # Once the table has been whole, downstream assets go on hearing of the other members' changes.
    c.each_source("CREATE TABLE orders_03 (id BIGINT PRIMARY KEY, n TEXT)")
    before = len(p.materializations("orders"))
    c.source.run("UPDATE orders_01 SET n = 1")
    p.run("stream", succeeds=False)
    assert [key for key, _ in p.materializations("orders")[before:]] == [LEFT]
    [last] = p.instance.fetch_materializations(dg.AssetKey(["move", "orders"]), 1).records
    assert last.asset_materialization.description.endswith("not up to date: orders_03.")
    p.run("verify", succeeds=False)
    check = p.shown_check("orders", "verify")
    assert "orders_03: it is blocked" in check.description and check.metadata["rows"].value == 120
    assert "Equal in 3 of its 4 source tables" in check.description


@pytest.mark.slow
def test_tables_have_their_new_names_in_mysql_and_a_difference_names_its_member(cluster, project):
    c = cluster(2, 4, rename={"users": "people", "log_*": "log"})
    c.config["keyspaces"]["new"]["sharding"] = {name: {"vindex": "hash", "column": "id"} for name in ("people", "log")}
    assert table_assets(build_definitions(c.path))["people"].partitions_def.get_partition_keys() == SPLIT
    for table in ("users", "log_a"):
        fill(c, table)
    c.each_source("CREATE TABLE log_b (id BIGINT PRIMARY KEY, n INT NOT NULL)")
    c.insert("log_b", [(100 + n, n) for n in range(40)])
    p = project(c)
    assets = table_assets(p.defs)
    assert assets.keys() == {"people", "log"}
    assert assets["people"].metadata["dagster/table_name"] == "new.people"
    assert lineage(assets["people"])["n"] == ["old.users.n"]
    p.run("snapshot")
    assert p.statuses("people") == p.statuses("log") == dict.fromkeys(SPLIT, "materialized")
    assert [sum(target.count(name) for target in c.targets.values()) for name in ("people", "log")] == [40, 80]
    c.targets["-40"].run("UPDATE people SET n = -1 LIMIT 1", "UPDATE log SET n = -1 WHERE id < 100 LIMIT 1")
    p.run("verify", succeeds=False)
    assert "To repair users" in p.shown_check("people", "verify").description
    assert "log_a: rows differ: 1 changed" in p.shown_check("log", "verify").description
    assert [key for key, check in p.checks("log").items() if not check.passed] == ["-80_to_-40"]
    assert "users → people" in status_rows(p)


@pytest.mark.slow
def test_a_merged_tables_partitions_are_those_of_all_its_members(lake, project):
    c = lake(2, rename=MERGE)
    c.config["keyspaces"]["old"]["sharding"]["orders_00"] = "reference"
    c.each_source(
        "CREATE TABLE orders_00 (id BIGINT PRIMARY KEY, n INT NOT NULL)", "INSERT INTO orders_00 VALUES (1, 1)"
    )
    p = project(c)
    assert table_assets(p.defs)["orders"].partitions_def.get_partition_keys() == [LEFT]
    for table in ("orders_01", "orders_02"):
        fill(c, table)
    assert "The graph is out of date" in p.sense().skip_message
    p.load()
    rule = table_assets(p.defs)["orders"].metadata["source_rule"]
    assert rule == "for orders_00: reference; for the others: hash(id)"
    assert table_assets(p.defs)["orders"].partitions_def.get_partition_keys() == PARTS

    p.run("tables_remove", {"tables": ["orders_00"]})
    p.run("snapshot")
    assert {key: shown["dagster/row_count"] for key, shown in p.metadata("orders").items()} == {LEFT: 80, RIGHT: 80}
    c.each_source("DROP TABLE orders_02")
    p.run("stream")
    p.tick("status_sensor")
    assert "not counted in its figures: orders_00, orders_02" in p.shown_check("orders", "state").description


@pytest.mark.slow
def test_a_member_that_appears_during_a_run_is_copied_by_it_and_a_refresh_takes_all(lake, project, monkeypatch):
    c = lake(2, rename=MERGE, mode="snapshot")
    fill(c, "orders_00")
    p, drive = project(c), Step.drive

    def drive_and_add_a_member(step, scope, until):
        if "orders_01" not in c.source.tables():
            fill(c, "orders_01")
            p.discover()
        return drive(step, scope, until)

    monkeypatch.setattr(Step, "drive", drive_and_add_a_member)
    p.run("snapshot")
    assert [shown["dagster/row_count"] for _, shown in p.materializations("orders")] == [80, 80]
    c.each_source("DELETE FROM orders_00 WHERE id > 10", "DELETE FROM orders_01 WHERE id > 20")
    p.run("refresh")
    assert [shown["dagster/row_count"] for _, shown in p.materializations("orders")] == [80, 80, 30, 30]


def test_merged_tables_of_postgres_have_their_assets_before_any_server_is_asked(tmp_path):
    keyspaces = {"old": {"url": "postgresql://nobody@127.0.0.1/shop"}, "new": {"lake": "./lake"}}
    rename = {"tenant_*.orders": "orders", "log_*": "archive.log", "users": "people", "secrets": "unused"}
    workflow = {"source": "old", "target": "new", "rename": rename, "tables": {"ignore": ["secrets"]}}
    (tmp_path / "shardferry.yaml").write_text(json.dumps({"keyspaces": keyspaces, "workflows": {"move": workflow}}))
    assets = table_assets(build_definitions(tmp_path / "shardferry.yaml"))
    assert {name: spec.metadata["source_tables"] for name, spec in assets.items()} == {
        "orders": "tenant_*.orders",
        "archive__log": "log_*",
        "people": "public.users",
    }


@pytest.mark.slow
def test_the_status_says_that_an_excluded_columns_values_remain_until_a_compaction(lake, project):
    c = lake(1, lake_retention_hours=0)
    fill(c, "users")
    c.sync()
    c.workflow["exclude_columns"] = {"users": ["n"]}
    c.sync()
    p = project(c)
    p.tick("status_sensor")
    said = p.materializations("move_status")[-1][1]["remaining_values"]
    assert "values of n remain" in said and ". The job move_compact" in said
    p.run("compact")
    p.tick("status_sensor")
    assert "remaining_values" not in p.materializations("move_status")[-1][1]


@pytest.mark.parametrize("column, is_left_behind", [("n", True), ("twice", False)])
def test_only_a_replaced_column_is_said_to_stay_behind(cluster, project, column, is_left_behind):
    c = cluster(1, 1, computed_columns={"users": {column: "n * 2"}})
    fill(c, "users")
    p = project(c)
    p.run("snapshot")
    p.run("verify")
    p.tick("status_sensor")
    next_step = p.materializations("move_status")[-1][1]["next_step"]
    assert ("replaced columns stay behind" in next_step, "leave_behind" in next_step) == (is_left_behind,) * 2


@pytest.mark.slow
def test_a_masked_column_has_its_lineage_and_neither_its_values_nor_its_salt_reach_dagster(
    lake, project, instance, dagster_home, cli, caplog
):
    masks = {"email": f"SHA2(CONCAT('{SALT}', email), 256)", "year": "YEAR(born)"}
    c = lake(1, computed_columns={"users": masks}, lake_keep_deleted=True, lake_synced_at=True)
    c.source.run(
        "CREATE TABLE users (id BIGINT PRIMARY KEY, email VARCHAR(99), born DATE)",
        f"INSERT INTO users VALUES (1, '{ADDRESS}', '1990-01-02'), (2, 'b{ADDRESS}', NULL)",
    )
    caplog.set_level("DEBUG", "shardferry")
    p = project(c)
    spec = table_assets(p.defs)["users"]
    assert lineage(spec) == {
        "id": ["old.users.id"],
        "email": ["old.users.email"],
        "born": ["old.users.born"],
        "year": ["old.users.born"],
    }
    assert columns(spec)["year"].description == "Computed on the source from users.born."
    assert "replaces the source's own email" in columns(spec)["email"].description
    p.run("snapshot")
    assert {name: column.type for name, column in columns(spec).items()} == {
        field.name: field.type.type for field in c.delta("users").schema().fields
    }
    c.source.run("DELETE FROM users WHERE id = 2")
    p.run("stream")
    assert [*load(p.defs, instance, "users")["email"]] == [hashlib.sha256((SALT + ADDRESS).encode()).hexdigest()]
    assert sorted(load(p.defs, instance, "users", include_deleted=True)["id"]) == [1, 2]
    assert "Give True or False" in load(p.defs, instance, "users", include_deleted="no")

    # A difference, and then an expression that the source refuses, are where values and SQL would be quoted.
    c.source.run("SET sql_log_bin = 0", f"UPDATE users SET email = 'c{ADDRESS}'", "SET sql_log_bin = 1")
    p.run("verify", succeeds=False)
    shown = [cli(c, *command).out for command in (["plan"], ["plan", "--json"], ["tables", "list", "move", "--json"])]
    c.source.run("ALTER TABLE users RENAME COLUMN email TO mail")
    p.run("stream", succeeds=False)
    shown += [p.sense().skip_message, repr(status_rows(p)), caplog.text]
    masks["email"] = f"SHA2(CONCAT(mail mail, '{SALT}'), 256)"
    p.load()
    shown += [failure(p.run("snapshot", succeeds=False)), repr(status_rows(p))]
    shown.append(serialize_value(RepositorySnap.from_def(p.repository)))
    stored = [path.read_bytes() for path in dagster_home.rglob("*") if path.is_file()]
    assert any(b"A catch-up changed its rows" in each for each in stored)
    for secret in (ADDRESS, SALT):
        assert not [each for each in shown if secret in each] and not any(secret.encode() in each for each in stored)
