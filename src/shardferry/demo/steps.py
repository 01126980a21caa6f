"""The demo, step by step."""

import tempfile
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import dagster as dg

from shardferry.config import Config, load_config
from shardferry.demo import shop
from shardferry.demo.comparison import compare, revenue_on_source
from shardferry.demo.jobs import logged, run_job
from shardferry.demo.writer import Writer
from shardferry.errors import ConfigError, ShardferryError
from shardferry.lake import read_table
from shardferry.local.mysqld import LocalMySQL, find_mysqld, free_port
from shardferry.pipelines import build_definitions
from shardferry.pipelines.dev_server import configured_port, dev_server, is_free, own_home, url_of
from shardferry.routes import Routes
from shardferry.state import ControlStore
from shardferry.workflow.catalog import Catalog
from shardferry.workflow.discovery import discover
from shardferry.workflow.move import Move

_WRITE_SECONDS = 1.0


@dataclass(frozen=True)
class Stage:
    """What every step works with."""

    server: LocalMySQL
    config: Config
    instance: dg.DagsterInstance
    writer: Writer
    catalog: Catalog
    definitions: dg.Definitions


def run_demo(*, ui: bool = False, port: int | None = None) -> None:
    """Raises ShardferryError if a run fails or the two sides differ. However it ends, it leaves nothing behind."""
    if port and not ui:
        raise ConfigError("--port is the port of the UI", remedy="Add --ui.")
    if port and not is_free(port):
        raise ConfigError(f"port {port} is in use, or not open to this user", remedy="Choose another.")
    began = time.monotonic()
    with _stage() as stage:
        for step in (_plan, _move, _compare, _query, _verify, *(() if ui else (_switch, _compare))):
            step(stage)
        _say(f"\nDone in {time.monotonic() - began:.0f} s.")
        if ui:
            _serve(stage, port)
    _say("The servers are stopped." + ("" if ui else " To see it in Dagster, run `shardferry demo --ui`."))


@contextmanager
def _stage() -> Iterator[Stage]:
    program = find_mysqld(_say)
    _say(f"Starting MySQL ({program})")
    with (
        tempfile.TemporaryDirectory(prefix="shardferry-demo-") as name,
        LocalMySQL(program, Path(name) / "mysql") as server,
    ):
        _say(f"Seeding a shop on {len(shop.SOURCES)} shards: {shop.CUSTOMERS:,} customers and {shop.ORDERS:,} orders")
        shop.seed(server)
        config = load_config(shop.write_config(server, Path(name)))
        with ControlStore(config.state_url) as store, dg.DagsterInstance.from_config(str(own_home(config))) as instance:
            catalogs = {name: discover(Move(workflow, store)) for name, workflow in config.workflows.items()}
            writer = Writer(server, Routes(config.workflow(shop.WORKFLOW), store))
            yield Stage(server, config, instance, writer, catalogs[shop.WORKFLOW], build_definitions(config))


def _plan(stage: Stage) -> None:
    catalog = stage.catalog
    _say(f"\nThe plan, from {len(shop.SOURCES)} shards to {len(shop.TARGETS)}")
    for name, spec in catalog.planned.items():
        _say(f"  {name:<10} {len(spec.plan.streams)} streams, {spec.plan.pruned} pairs pruned: {spec.plan.reason}")
    _say(f"  Dagster's partitions: {', '.join(stream.key for stream in catalog.streams)}")


def _move(stage: Stage) -> None:
    _say("\nMoving it through Dagster, and into a lake too, while a writer inserts, updates and deletes")
    with stage.writer.writing(per_second=200):
        for job in (f"{shop.WORKFLOW}_snapshot", f"{shop.LAKE_WORKFLOW}_snapshot", f"{shop.WORKFLOW}_stream"):
            _move_rows(stage, job)
    _say(f"  The writer has stopped, after {stage.writer.changes:,} changes")
    for workflow in (shop.WORKFLOW, shop.LAKE_WORKFLOW):
        _move_rows(stage, f"{workflow}_stream")


def _move_rows(stage: Stage, name: str) -> None:
    began = time.monotonic()
    result = run_job(stage.definitions.resolve_job_def(name), stage.instance)
    made = [event.materialization for event in result.get_asset_materialization_events()]
    # A lake's catch-up also announces the tables that it changed, and those events count no rows.
    counts = [each.metadata["rows"].value for each in made if "rows" in each.metadata]
    rows = sum(count for count in counts if isinstance(count, int))
    _say(f"  {name:<17} {len(counts):>2} partitions, {rows:>6,} rows, {time.monotonic() - began:.1f} s")


def _query(stage: Stage) -> None:
    _say(f"\nAsking the lake with pandas. It has the orders where {shop.LAKE_FILTER}")
    orders, customers = (
        read_table(shop.LAKE_WORKFLOW, table, config=stage.config, format="pandas") for table in ("orders", "customers")
    )
    _say('  orders.merge(customers, on="customer_id").groupby("country")["total"].agg(["count", "sum"])')
    revenue = orders.merge(customers, on="customer_id").groupby("country")["total"].agg(["count", "sum"])
    _say(textwrap.indent(revenue.to_string(), "  "))
    if {country: (count, total) for country, count, total in revenue.itertuples()} != revenue_on_source(stage.server):
        raise ShardferryError("the lake and the source give different answers", remedy="This is a bug.")
    _say("  The same query in SQL on the source agrees.")


def _verify(stage: Stage) -> None:
    _say("\nVerifying, as a switch requires")
    result = run_job(stage.definitions.resolve_job_def(f"{shop.WORKFLOW}_verify"), stage.instance)
    for line in logged(stage.instance, result):
        _say(f"  {line}")


def _switch(stage: Stage) -> None:
    _say("\nSwitching to the new shards, while the writer writes and follows the routes")
    with stage.writer.writing(per_second=200):
        job = stage.definitions.resolve_job_def(f"{shop.WORKFLOW}_switch")
        for line in logged(stage.instance, run_job(job, stage.instance, {"dry_run": False})):
            _say(f"  {line}")
        time.sleep(_WRITE_SECONDS)
    _say(f"  The writer made {stage.writer.changes_on_target:,} changes on the new shards. A stream takes them back")
    _move_rows(stage, f"{shop.WORKFLOW}_stream")


def _compare(stage: Stage) -> None:
    _say("\nComparing every row, and the shard that it is on")
    _say(f"  {'table':<10}" + "".join(f"{title:>9}" for title in ("source", *shop.TARGETS, "missing", "extra")))
    comparisons = compare(stage.server)
    for c in comparisons:
        _say(
            f"  {c.table:<10}"
            + "".join(f"{n:>9,}" for n in (c.source_rows, *c.target_rows.values(), c.missing, c.extra))
        )
    if differing := [c.table for c in comparisons if c.missing or c.extra]:
        raise ShardferryError(f"source and target differ in {', '.join(differing)}", remedy="This is a bug.")
    _say("  Source and target match.")


def _serve(stage: Stage, port: int | None) -> None:
    usual, log_path = configured_port(stage.config), stage.config.path.with_name("dagster.log")
    port = port or (usual if is_free(usual) else free_port())
    _say("\nStarting Dagster's UI")
    with log_path.open("wb") as log, suppress(KeyboardInterrupt):
        try:
            with dev_server(stage.config, own_home(stage.config), port, log) as server, stage.writer.writing(20):
                _say(f"Dagster is at {url_of(port)}. The writer goes on, and the schedule catches up every minute.")
                _say(f"  For other commands: export SHARDFERRY_CONFIG={stage.config.path}")
                _say(f"  The source shards:  {', '.join(map(stage.server.url, shop.SOURCES.values()))}")
                _say(f"  To switch:          shardferry switch {shop.WORKFLOW}, or the job {shop.WORKFLOW}_switch")
                _say("Press Ctrl-C to stop.")
                raise ShardferryError(f"Dagster ended with status {server.wait()}")
        except ShardferryError as error:
            # The log is about to be deleted with everything else.
            tail = log_path.read_text(errors="replace").splitlines()[-15:]
            raise ShardferryError("\n".join([f"{error.cause}:", *tail])) from None


def _say(text: str) -> None:
    print(text, flush=True)
