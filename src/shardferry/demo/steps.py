"""The demo, step by step."""

import subprocess
import tempfile
import textwrap
import time
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

import dagster as dg

from shardferry.assets.names import Names
from shardferry.config import Config, load_config
from shardferry.demo import shop
from shardferry.demo.comparison import compare, hashed_emails_on_source, revenue_on_source
from shardferry.demo.jobs import Jobs, say
from shardferry.demo.shop import SqliteFiles
from shardferry.demo.writer import Writer
from shardferry.errors import ConfigError, ShardferryError
from shardferry.lake import read_table
from shardferry.local.mysqld import LocalMySQL, find_mysqld
from shardferry.local.server import free_port
from shardferry.pipelines import build_definitions
from shardferry.pipelines.dev_server import configured_port, dev_server, is_free, own_home, require_free, url_of
from shardferry.planning.catalog import Catalog
from shardferry.planning.discovery import discover
from shardferry.planning.move import Move
from shardferry.routes import Routes
from shardferry.state import ControlStore

_WRITE_SECONDS = 1.0


def run_demo(*, ui: bool, port: int | None, sqlite: bool) -> None:
    """Raises ShardferryError if a run fails or the two sides differ. However it ends, it leaves nothing behind."""
    if port and not ui:
        raise ConfigError("--port is the port of the UI", remedy="Add --ui.")
    if port:
        require_free(port, "Choose another.")
    began = time.monotonic()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shardferry-demo-")))
        server = (None if sqlite else _start_mysql(folder, stack)) or SqliteFiles(folder)
        if isinstance(server, SqliteFiles):
            say("Using SQLite files as shards. They keep no log of changes, so there is no stream and no switch")
        say(f"Seeding a shop on {len(shop.SOURCES)} shards: {shop.CUSTOMERS:,} customers and {shop.ORDERS:,} orders")
        shop.seed(server)
        config = load_config(shop.write_config(server, folder))
        store = stack.enter_context(ControlStore(config.state_url))
        instance = stack.enter_context(dg.DagsterInstance.from_config(str(own_home(config))))
        catalogs = {name: discover(Move(workflow, store)) for name, workflow in config.workflows.items()}
        jobs, writer = Jobs(build_definitions(config), instance), None
        _plan(catalogs[shop.WORKFLOW])
        if isinstance(server, SqliteFiles):
            _copy_and_refresh(jobs, server)
        else:
            writer = Writer(server, Routes(config.workflow(shop.WORKFLOW), store))
            _move(jobs, writer)
        _compare(server)
        _query(server, config)
        if writer:
            _show_mask(server, config)
        say("\nVerifying" + (", as a switch requires" if writer else ""))
        jobs.run_and_show_log(f"{shop.WORKFLOW}_verify")
        if writer and not ui:
            _switch(jobs, writer)
            _compare(server)
        say(f"\nDone in {time.monotonic() - began:.0f} s.")
        if ui:
            _serve(config, writer, port)
    again = "" if ui else f" To see it in Dagster, run `shardferry demo --ui{' --sqlite' if sqlite else ''}`."
    say(("The servers are stopped." if writer else "The files are deleted.") + again)


def _start_mysql(folder: Path, stack: ExitStack) -> LocalMySQL | None:
    try:
        program = find_mysqld(say)
        say(f"Starting MySQL ({program})")
        return stack.enter_context(LocalMySQL(program, folder / "mysql"))
    except (ShardferryError, OSError, subprocess.TimeoutExpired) as error:
        say(f"No MySQL can be had here: {error}")
        return None


def _plan(catalog: Catalog) -> None:
    say(f"\nThe plan, from {len(shop.SOURCES)} shards to {len(shop.TARGETS)}")
    for name, spec in catalog.planned.items():
        say(f"  {name:<10} {len(spec.plan.streams)} streams, {spec.plan.pruned} pairs pruned: {spec.plan.reason}")
    say(f"  Dagster's partitions: {', '.join(stream.key for stream in catalog.streams)}")


def _move(jobs: Jobs, writer: Writer) -> None:
    say("\nMoving it through Dagster, and into a lake too, while a writer inserts, updates and deletes")
    with writer.writing(per_second=200):
        for job in (f"{shop.WORKFLOW}_snapshot", f"{shop.LAKE_WORKFLOW}_snapshot", f"{shop.WORKFLOW}_stream"):
            jobs.move_rows(job)
    say(f"  The writer has stopped, after {writer.changes:,} changes")
    for workflow in (shop.WORKFLOW, shop.LAKE_WORKFLOW):
        jobs.move_rows(f"{workflow}_stream")


def _copy_and_refresh(jobs: Jobs, files: SqliteFiles) -> None:
    say("\nMoving it through Dagster, and into a lake too")
    for workflow in (shop.WORKFLOW, shop.LAKE_WORKFLOW):
        jobs.move_rows(f"{workflow}_snapshot")
    say(f"\nRefreshing both copies in place, after {files.change():,} changes to the orders")
    for workflow in (shop.WORKFLOW, shop.LAKE_WORKFLOW):
        jobs.move_rows(f"{workflow}_refresh")


def _query(server: shop.Host, config: Config) -> None:
    say(f"\nAsking the lake with pandas. It has the orders where {shop.LAKE_FILTER}")
    orders, customers = (
        read_table(shop.LAKE_WORKFLOW, table, config=config, format="pandas") for table in ("orders", "customers")
    )
    say('  orders.merge(customers, on="customer_id").groupby("country")["total"].agg(["count", "sum"])')
    revenue = orders.merge(customers, on="customer_id").groupby("country")["total"].agg(["count", "sum"])
    say(textwrap.indent(revenue.to_string(), "  "))
    in_cents = {country: (count, round(total * 100)) for country, count, total in revenue.itertuples()}
    if in_cents != revenue_on_source(server):
        raise ShardferryError("the lake and the source give different answers", remedy="This is a bug.")
    say("  The same query in SQL on the source agrees.")


def _show_mask(server: shop.Host, config: Config) -> None:
    say(f"\nThe lake masks each customer's email. The source computes {shop.LAKE_MASK}, so the lake gets no address")
    rows = read_table(shop.LAKE_WORKFLOW, "customers", config=config, columns=["customer_id", "email"])
    in_lake = sorted(zip(rows["customer_id"].to_pylist(), rows["email"].to_pylist()))
    for customer, email in in_lake[:2]:
        say(f"  {customer}  {email}")
    if in_lake != hashed_emails_on_source(server):
        raise ShardferryError("the lake's emails are not the hashes of the source's", remedy="This is a bug.")
    say(f"  All {len(in_lake):,} equal the source's addresses as Python hashes them.")


def _switch(jobs: Jobs, writer: Writer) -> None:
    say("\nSwitching to the new shards, while the writer writes and follows the routes")
    with writer.writing(per_second=200):
        jobs.run_and_show_log(f"{shop.WORKFLOW}_switch", {"dry_run": False})
        time.sleep(_WRITE_SECONDS)
    say(f"  The writer made {writer.changes_on_target:,} changes on the new shards. A stream takes them back")
    jobs.move_rows(f"{shop.WORKFLOW}_stream")


def _compare(server: shop.Host) -> None:
    say("\nComparing every row, and the shard that it is on")
    say(f"  {'table':<10}" + "".join(f"{title:>9}" for title in ("source", *shop.TARGETS, "missing", "extra")))
    comparisons = compare(server)
    for c in comparisons:
        counts = c.source_rows, *c.target_rows.values(), c.missing, c.extra
        say(f"  {c.table:<10}" + "".join(f"{count:>9,}" for count in counts))
    if differing := [c.table for c in comparisons if c.missing or c.extra]:
        raise ShardferryError(f"source and target differ in {', '.join(differing)}", remedy="This is a bug.")
    say("  Source and target match.")


def _serve(config: Config, writer: Writer | None, port: int | None) -> None:
    usual, log_path = configured_port(config), config.path.with_name("dagster.log")
    port = port or (usual if is_free(usual) else free_port())
    say("\nStarting Dagster's UI")
    with log_path.open("wb") as log, suppress(KeyboardInterrupt):
        try:
            writing = writer.writing(20) if writer else nullcontext()
            with dev_server(config, own_home(config), port, log) as server, writing:
                say(f"Dagster is at {url_of(port)}/assets/{Names(shop.WORKFLOW).status.to_user_string()}")
                if writer:
                    say("  The writer goes on, and within a minute a run follows it.")
                say(f"  For other commands: export SHARDFERRY_CONFIG={config.path}")
                shards = config.workflow(shop.WORKFLOW).source.shards
                say(f"  The source shards:  {', '.join(str(shard.reader) for shard in shards)}")
                if writer:
                    say(f"  To switch:          shardferry switch {shop.WORKFLOW}, or the job {shop.WORKFLOW}_switch")
                else:
                    say(f"  To copy again:      the job {shop.WORKFLOW}_refresh")
                say("Press Ctrl-C to stop.")
                raise ShardferryError(f"Dagster ended with status {server.wait()}")
        except ShardferryError as error:
            # The log is about to be deleted with everything else.
            tail = log_path.read_text(errors="replace").splitlines()[-15:]
            raise ShardferryError("\n".join([f"{error.cause}:", *tail])) from None
