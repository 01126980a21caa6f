"""The demo, step by step."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import dagster as dg
from shardferry.config import Config, load_config
from shardferry.demo import shop
from shardferry.demo.comparison import compare
from shardferry.demo.writer import Writer
from shardferry.errors import ConfigError, ShardferryError
from shardferry.local.mysqld import LocalMySQL, find_mysqld, free_port
from shardferry.pipelines import build_definitions
from shardferry.pipelines.dev_server import configured_port, dev_server, is_free, own_home, url_of
from shardferry.pipelines.flights import RANGE_END_TAG, RANGE_START_TAG
from shardferry.state import ControlStore
from shardferry.workflow.discovery import discover
from shardferry.workflow.move import Move

_QUIET = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}


@dataclass(frozen=True)
class Stage:
    """What every step works with."""

    server: LocalMySQL
    config: Config
    instance: dg.DagsterInstance
    writer: Writer


def run_demo(*, ui: bool = False, port: int | None = None) -> None:
    """Raises ShardferryError if a run fails or the two sides differ. However it ends, it leaves nothing behind."""
    if port and not ui:
        raise ConfigError("--port is the port of the UI", remedy="Add --ui.")
    if port and not is_free(port):
        raise ConfigError(f"port {port} is in use, or not open to this user", remedy="Choose another.")
    began = time.monotonic()
    with _stage() as stage:
        for step in (_plan, _move, _compare):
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
        with dg.DagsterInstance.from_config(str(own_home(config))) as instance:
            yield Stage(server, config, instance, Writer(server))


def _plan(stage: Stage) -> None:
    with ControlStore(stage.config.state_url) as store:
        catalog = discover(Move(stage.config.workflow(shop.WORKFLOW), store))
    _say(f"\nThe plan, from {len(shop.SOURCES)} shards to {len(shop.TARGETS)}")
    for name, spec in catalog.planned.items():
        _say(f"  {name:<10} {len(spec.plan.streams)} streams, {spec.plan.pruned} pairs pruned: {spec.plan.reason}")
    _say(f"  Dagster's partitions: {', '.join(stream.key for stream in catalog.streams)}")


def _move(stage: Stage) -> None:
    definitions = build_definitions(stage.config)
    _say("\nMoving it through Dagster, while a writer inserts, updates and deletes")
    with stage.writer.writing(per_second=200):
        for job in ("snapshot", "stream", "stream"):
            _run_job(stage, definitions, f"{shop.WORKFLOW}_{job}")
    _say(f"  The writer has stopped, after {stage.writer.changes:,} changes")
    _run_job(stage, definitions, f"{shop.WORKFLOW}_stream")


def _run_job(stage: Stage, definitions: dg.Definitions, name: str) -> None:
    """For all of its partitions, in one run."""
    job, began = definitions.resolve_job_def(name), time.monotonic()
    assert job.partitions_def is not None
    keys = job.partitions_def.get_partition_keys()
    tags = {RANGE_START_TAG: keys[0], RANGE_END_TAG: keys[-1]}
    # In the main thread, Dagster would take Ctrl-C for a failure of the run. These runs are short, so let them end.
    with ThreadPoolExecutor(1, "run") as pool:
        result = pool.submit(job.execute_in_process, _QUIET, stage.instance, tags=tags, raise_on_error=False).result()
    if not result.success:
        errors = [event.step_failure_data.error_display_string for event in result.get_step_failure_events()]
        raise ShardferryError(f"the job {name} failed: {' '.join(errors)}")
    made = [event.materialization for event in result.get_asset_materialization_events()]
    rows = sum(value for each in made if isinstance(value := each.metadata["rows"].value, int))
    _say(f"  {name:<17} {len(made):>2} partitions, {rows:>6,} rows, {time.monotonic() - began:.1f} s")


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
                _say("Press Ctrl-C to stop.")
                raise ShardferryError(f"Dagster ended with status {server.wait()}")
        except ShardferryError as error:
            # The log is about to be deleted with everything else.
            tail = log_path.read_text(errors="replace").splitlines()[-15:]
            raise ShardferryError("\n".join([f"{error.cause}:", *tail])) from None


def _say(text: str) -> None:
    print(text, flush=True)
