"""Sources and targets other than MySQL. tests/postgres moves PostgreSQL's rows through Dagster."""

import dagster as dg
import pytest

from shardferry.assets.names import Names
from support.dagster_runs import SPLIT
from support.mongo import LocalMongo, MongoFerry
from support.sqlite import Files

CUTOVER = {"move_switch", "move_reverse", "move_complete"}


def jobs(p):
    return {job.name for job in p.repository.get_all_jobs()}


def test_sqlite_shards_are_copied_refreshed_and_verified_and_have_no_cutover(tmp_path, project):
    c, odd = Files(tmp_path, 2, 4, row_filters={"t": "id > 5"}), "[a](b) <i>*"
    c.each_source(f'CREATE TABLE t (id INTEGER PRIMARY KEY, "{odd}" TEXT)')
    c.insert("t", [(n, f"row {n}") for n in range(40)])
    p = project(c)
    asset = p.repository.asset_graph.get(dg.AssetKey(["move", "t"]))
    assert asset.kinds == {"sqlite"} and not CUTOVER & jobs(p)
    # Dagster shows a column's name as plain text, so it is given as it is.
    assert [column.name for column in asset.metadata["dagster/column_schema"].columns] == ["id", odd]
    p.run("snapshot", {"row_filters": {"t": "id > 9"}})
    c.assert_equal(where="id > 9")
    c.each_source("DELETE FROM t WHERE id > 30")
    p.run("refresh")
    p.run("verify")
    c.assert_equal(where="id > 9")
    assert p.statuses("t") == dict.fromkeys(SPLIT, "materialized")


def test_names_with_a_schema_get_readable_keys_that_cannot_collide():
    names = Names("move", has_schemas=True)
    assert names.table("public.order_items").path == ["move", "public__order_items"]
    tables = ["a.b__c", "a__b.c", "a_.b", "a._b", "a.b", '"a.b".c', 'a."b.c"', "a.b c", "a.b_c"]
    assert len({names.table(table) for table in tables}) == len(tables)
    assert Names("move").table("a.b") != Names("move").table("a__b")


@pytest.mark.soak
def test_a_mongodb_filter_is_prefilled_and_overridden_in_its_own_language(tmp_path, project):
    with LocalMongo(tmp_path / "mongo") as server:
        written = {"sql": "n > 0", "mongo": '{"n": {"$gt": 5}}'}
        c, items = MongoFerry(tmp_path, server, "shop"), server.client["shop"]["items"]
        c.workflow["row_filters"] = {"items": written}
        items.insert_many([{"_id": n, "n": n} for n in range(20)])
        p = project(c)
        prefilled = dg.validate_run_config(p.repository.get_job("move_snapshot"))["ops"]["move_tables"]["config"]
        assert prefilled["row_filters"] == {"items": written["mongo"]} and not CUTOVER & jobs(p)
        p.run("snapshot", {"row_filters": {"items": '{"n": {"$gt": 9}}'}})
        items.insert_many([{"_id": 20, "n": 7}, {"_id": 21, "n": 70}])
        p.run("stream")
        assert c.count("items") == items.count_documents({"n": {"$gt": 9}}) == 11
