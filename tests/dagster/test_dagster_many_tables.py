"""What must not grow with the number of tables. benchmarks/cases/many_tables.py has the times."""

import dagster as dg
import pytest
from dagster._core.definitions.automation_tick_evaluation_context import build_run_requests_with_backfill_policies
from dagster._core.definitions.events import AssetKeyPartitionKey

from shardferry.model.schema import Column
from shardferry.pipelines import build_definitions
from shardferry.state import TableFacts
from support.dagster_runs import SPLIT, fill


def status(c, name):
    return int(c.source.run(f"SHOW GLOBAL STATUS LIKE '{name}'")[0][1])


def binlog_readers(c):
    summary = "performance_schema.events_statements_summary_global_by_event_name"
    return c.source.value(f"SELECT SUM(COUNT_STAR) FROM {summary} WHERE EVENT_NAME LIKE 'statement/com/Binlog Dump%'")


@pytest.mark.soak
def test_connections_and_binlog_readers_are_not_taken_for_each_table(cluster, project):
    c, tables = cluster(2, 1), [f"t{number}" for number in range(30)]
    for table in tables:
        fill(c, table, 8)
    p = project(c)
    idle = status(c, "Threads_connected")
    c.source.run("FLUSH STATUS")
    p.run("snapshot")
    # One for each table on each source shard would be 60.
    assert status(c, "Max_used_connections") - idle < 30

    c.each_source(*(f"UPDATE {table} SET n = -n" for table in tables))
    readers, connections = binlog_readers(c), status(c, "Connections")
    p.run("stream")
    # Each source shard's log is read up to the snapshot, and again for what came meanwhile.
    assert 2 <= binlog_readers(c) - readers <= 4
    assert status(c, "Connections") - connections < 30
    c.assert_equal()


def test_the_first_backfill_of_a_thousand_tables_takes_a_run_for_each_source_shard(cluster, instance):
    c = cluster(2, 4)
    with c.move() as move:
        move.store.save_facts("move", [TableFacts(f"t{n}", (Column("id", "bigint"),)) for n in range(1000)], ())
    graph = build_definitions(c.path).resolve_asset_graph()
    wanted = {AssetKeyPartitionKey(dg.AssetKey(["move", f"t{n}"]), key) for n in range(1000) for key in SPLIT}
    requests = build_run_requests_with_backfill_policies(wanted, graph, instance)
    assert sorted(request.partition_key_range for request in requests) == [tuple(SPLIT[:2]), tuple(SPLIT[2:])]
    assert [len(request.asset_selection) for request in requests] == [1000, 1000]
