"""What 1,000 small tables cost in Dagster and in the engine, and what 256 shards cost the planner."""

import sys
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import dagster as dg
from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, modes
from dagster._core.execution.backfill import BULK_ACTION_TERMINAL_STATUSES, BulkActionsFilter

from benchmarks.dagster_dev import await_dagster, started_in_dagster
from benchmarks.rig import Rig, keyspace, shardferry, sql
from benchmarks.sheet import Sheet, require_equal
from benchmarks.tables import NARROW
from shardferry.assets.execution import sensor_state_of
from shardferry.assets.names import Names
from shardferry.config import load_config
from shardferry.model.flow import Stream
from shardferry.model.schema import Column
from shardferry.pipelines import build_definitions
from shardferry.pipelines.dev_server import own_home
from shardferry.planning.catalog import build_catalog
from shardferry.planning.move import Move
from shardferry.state import ControlStore, TableFacts

_OLD, _NEW = ["many_old0", "many_old1"], ["many_new0", "many_new1", "many_new2", "many_new3"]
_ROWS = range(1, 41)
_LOAD = """
from shardferry.pipelines.definitions import defs
repository = defs.get_repository_def()
repository.load_all_definitions()
print(len(repository.asset_graph.get_all_asset_keys()))
"""
# What a code server does next, for the webserver.
_DESCRIBE = """
from dagster import serialize_value
from dagster._core.remote_representation.external_data import RepositorySnap
serialize_value(RepositorySnap.from_def(repository, defer_snapshots=True))
"""


def thousand_tables(rig: Rig, sheet: Sheet) -> None:
    """The tables are copied once. The rest is repeated."""
    tables, path = _many(rig, sheet)
    with _counting_connections(rig, sheet):
        sheet.record("first copy by `run`, once, s", rig.measure(shardferry("run", path)).seconds)
    _check(rig, tables)
    _at_rest(rig, sheet, path, len(tables))
    for name in (
        "load the definitions, s",
        "sensor tick, s",
        "status tick, s",
        "idle catch-up by `run`, s",
        "idle catch-up job, s",
    ):
        sheet.at_most(name, sheet.median(name), 5)


def first_backfill(rig: Rig, sheet: Sheet) -> None:
    """Made once, by the sensor and the daemon of `shardferry dev`, on Dagster's SQLite storage."""
    tables, path = _many(rig, sheet)
    with _counting_connections(rig, sheet), started_in_dagster(rig, path) as instance:
        with _timed(sheet, "first backfill, once"):
            await_dagster(lambda: _backfilled_partitions(instance) == len(tables) * len(_NEW))
        runs = instance.get_runs()
        require_equal("runs", {(run.is_success, "dagster/backfill" in run.tags) for run in runs}, {(True, True)})
        made = sum(len(instance.get_materialized_partitions(dg.AssetKey(["move", table]))) for table in tables)
        shown = instance.fetch_materializations(dg.AssetKey(["move", "move_status"]), 10_000, ascending=True).records
    require_equal("materialized partitions", made, len(tables) * len(_NEW))
    _check(rig, tables)
    sheet.at_most("runs", len(runs), 99)
    gaps = [later.timestamp - earlier.timestamp for earlier, later in pairwise(shown)]
    sheet.at_most("longest wait for a new status, s", max(gaps), 30)


def _backfilled_partitions(instance: dg.DagsterInstance) -> int:
    """Those of the backfills that have ended."""
    ended = instance.get_backfills(BulkActionsFilter(statuses=BULK_ACTION_TERMINAL_STATUSES))
    return sum(each.asset_backfill_data.target_subset.num_partitions_and_non_partitioned_assets for each in ended)


def new_table(rig: Rig, sheet: Sheet) -> None:
    sheet.work = f"From CREATE TABLE to its 4 materialized partitions, for {len(_ROWS)} rows"
    tables = [f"t{number}" for number in range(rig.runs + 1)]
    _create(rig, tables[:1])
    with started_in_dagster(rig, _config(rig)) as instance:

        def await_copy(table: str) -> None:
            await_dagster(lambda: len(instance.get_materialized_partitions(dg.AssetKey(["move", table]))) == len(_NEW))

        await_copy(tables[0])
        for number, table in enumerate(tables[1:]):
            # So that the tables are created at different points between the sensor's ticks.
            time.sleep(7 * number % 10)
            with _timed(sheet, "a new table"):
                _create(rig, [table])
                await_copy(table)
    _check(rig, tables)
    sheet.at_most("the slowest, s", max(sheet.samples["a new table, s"]), 45)


def wide_plan(rig: Rig, sheet: Sheet) -> None:
    """No server is asked. Unlike rules prune nothing, and so give each table all 65,536 pairs."""
    tables = rig.sized(1000)
    sheet.work = f"Plan {tables:,} tables from 256 shards to 256"
    columns = tuple(Column(name, "bigint", False) for name in ("customer_id", "n"))
    facts = {f"t{number}": TableFacts(f"t{number}", columns) for number in range(tables)}
    for run in range(rig.runs):
        for name, column, streams in (("alike", "customer_id", 256), ("unlike", "n", 256 * 256)):
            # The planner remembers a layout by its shards' names, so each run spells them longer.
            edges = ["", *(f"{n:02x}{'00' * run}" for n in range(1, 256)), ""]
            old, new = (
                {
                    "shards": {f"{a}-{b}": f"mysql://app@{side}/db{a}" for a, b in pairwise(edges)},
                    "sharding": {"*": {"vindex": "hash", "column": by}},
                }
                for side, by in (("old.invalid", "customer_id"), ("new.invalid", column))
            )
            workflow = load_config(rig.config("plan", old, new)).workflow("move")
            began = time.perf_counter()
            catalog = build_catalog(workflow, facts, {}, {})
            found = len(catalog.streams)
            sheet.record(f"sharded {name}, s", time.perf_counter() - began)
            require_equal("streams", found, streams)
            require_equal("plans", Counter(len(s.plan.streams) for s in catalog.planned.values()), {streams: tables})
    for name in ("sharded alike, s", "sharded unlike, s"):
        sheet.at_most(name, sheet.median(name), 1)


def _many(rig: Rig, sheet: Sheet) -> tuple[list[str], Path]:
    tables = [f"t{number}" for number in range(rig.sized(1000))]
    sheet.work = f"{len(tables):,} tables of {len(_ROWS)} narrow rows, from 2 shards to 4"
    _create(rig, tables)
    return tables, _config(rig)


def _config(rig: Rig) -> Path:
    return rig.config("many", keyspace(rig.source, _OLD), keyspace(rig.target, _NEW), schedule=None)


def _numbers(databases: list[str], database: str) -> list[int]:
    """The rows that belong there, by Vitess's `hash` as worked out here and not by shardferry."""
    des = Cipher(TripleDES(bytes(24)), modes.ECB()).encryptor()
    ids = {n: des.update((zlib.crc32(str(n).encode()) % 100_000).to_bytes(8, "big")) for n in _ROWS}
    return [n for n in _ROWS if databases[ids[n][0] * len(databases) // 256] == database]


def _create(rig: Rig, tables: list[str]) -> None:
    for database in _OLD:
        numbers = " UNION ALL ".join(f"SELECT {n} AS i" for n in _numbers(_OLD, database))
        steps = (
            f"CREATE TABLE {{}} ({NARROW.definition})",
            f"INSERT INTO {{}} SELECT {NARROW.values} FROM ({numbers}) n",
        )
        statements = (step.format(f"{database}.{table}") for table in tables for step in steps)
        sql(rig.source, f"CREATE DATABASE IF NOT EXISTS {database}", *statements)


def _check(rig: Rig, tables: list[str]) -> None:
    """Every source table has the same rows."""
    rows = {row[0]: row for database in _OLD for row in sql(rig.source, f"SELECT * FROM {database}.{tables[0]}")}
    for database in _NEW:
        expected = [rows[n] for n in _numbers(_NEW, database)]
        with rig.target.connect(database) as connection, connection.cursor() as cursor:
            for table in tables:
                cursor.execute(f"SELECT * FROM {table} ORDER BY 1")
                require_equal(f"{database}.{table}", [*cursor.fetchall()], expected)


@contextmanager
def _counting_connections(rig: Rig, sheet: Sheet) -> Iterator[None]:
    for server in (rig.source, rig.target):
        sql(server, "FLUSH STATUS")
    yield
    for side, server in (("source", rig.source), ("target", rig.target)):
        [(_, most)] = sql(server, "SHOW GLOBAL STATUS LIKE 'Max_used_connections'")
        sheet.record(f"most {side} connections at once", int(most))


def _at_rest(rig: Rig, sheet: Sheet, path: Path, tables: int) -> None:
    """A tick and a job are timed inside a process that has loaded the definitions, as Dagster's code server has."""
    config = load_config(path)
    repository = build_definitions(path).get_repository_def()
    job, sensor = repository.get_job("move_stream"), repository.get_sensor_def("move_sensor")
    streams = {"dagster/asset_partition_range_start": "-80_to_-40", "dagster/asset_partition_range_end": "80-_to_c0-"}
    quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
    with dg.DagsterInstance.from_config(str(own_home(config))) as instance, ControlStore(config.state_url) as store:
        # As if Dagster had made the copies. Otherwise the sensor would first spend many ticks on recording them.
        sensor_state = sensor_state_of(Move(config.workflow("move"), store), Names("move"), instance)
        sensor_state.save_reported(
            {(s.table, Stream(s.source, s.target).key): s.copy_began_at for s in store.statuses("move")}
        )
        for _ in range(rig.runs):
            for name, program in (("load the definitions", _LOAD), ("load and describe them", _LOAD + _DESCRIBE)):
                loaded = rig.measure([sys.executable, "-c", program], {"SHARDFERRY_CONFIG": str(path)})
                require_equal("assets, with the stream, the hub and the status", int(loaded.output), tables + 3)
                sheet.record(f"{name}, s", loaded.seconds)

            # The slowest kind of tick is timed: one that is due to list the tables on every shard.
            with store.engine.begin() as connection:
                connection.exec_driver_sql("UPDATE workflows SET discovered_at = 0")
            with dg.build_sensor_context(instance, repository_def=repository) as context, _timed(sheet, "sensor tick"):
                tick = sensor.evaluate_tick(context)
            require_equal("the tick", tick.skip_message, "Nothing to copy.")

            with dg.build_sensor_context(instance, repository_def=repository) as context, _timed(sheet, "status tick"):
                status, _ = repository.get_sensor_def("move_status_sensor").evaluate_tick(context).asset_events
            sheet.record("status event, kB", len(dg.serialize_value(status)) / 1000)

            sheet.record("idle catch-up by `run`, s", rig.measure(shardferry("run", path)).seconds)
            with _timed(sheet, "idle catch-up job"):
                result = job.execute_in_process(quiet, instance, tags=streams)
            made = [event.materialization.metadata for event in result.get_asset_materialization_events()]
            require_equal("the catch-up", [(m["tables"].value, m["rows"].value) for m in made], [(tables, 0)] * 4)


@contextmanager
def _timed(sheet: Sheet, name: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    sheet.record(f"{name}, s", time.perf_counter() - began)
