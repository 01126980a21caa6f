"""The sensor: find new and unfinished tables, get them into the graph, and have their missing partitions copied."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import dagster as dg

from shardferry.assets.check_results import why_idle
from shardferry.assets.dagster_private import AssetJob
from shardferry.assets.execution import open_move, sensor_state_of
from shardferry.assets.layout import AssetLayout, flow_key
from shardferry.assets.names import Names
from shardferry.assets.shared_store import require_lasting_store, store_tags
from shardferry.assets.stream import is_quick_recopy
from shardferry.assets.targets import PartitionView, Tables, flows_of, partitions_of, read_tables
from shardferry.assets.text import blocked_lines, summary, with_jobs
from shardferry.engine.retry import backoff_seconds
from shardferry.engine.status import StreamView
from shardferry.pipelines.active_runs import ActiveRuns, find_active_runs
from shardferry.pipelines.backfills import Backfills, plan_runs
from shardferry.pipelines.jobs import partitions_config
from shardferry.pipelines.reloading import GraphState, digest_of, update_graph
from shardferry.pipelines.reports import Reporter, listed
from shardferry.pipelines.webserver import DIGEST_LABEL, find_webserver
from shardferry.planning.catalog import Catalog
from shardferry.planning.discovery import discover
from shardferry.planning.move import Move
from shardferry.resources import ConnectionsResource
from shardferry.state.identity import store_id
from shardferry.state.sensor_state import FlowKey, Launch, SensorState

# The daemon looks at its sensors every 5 s. At 5 here, it would often find that a little less had passed, and skip.
_TICK_SECONDS = 4
# How often the source's tables are listed, for a workflow that is started and for one that is not.
_DISCOVERY_SECONDS, _IDLE_DISCOVERY_SECONDS = 8.0, 30.0
# Listing takes time on every shard, so with many tables it is done less often.
_DISCOVERY_SECONDS_PER_TABLE = 0.025
_retry_seconds = partial(backoff_seconds, first=60.0, longest=1800.0)
_Views = list[StreamView]
_Partitions = list[PartitionView]


def table_sensor(
    names: Names,
    connections: ConnectionsResource,
    layout: AssetLayout,
    jobs: Sequence[AssetJob | dg.JobDefinition],
    digest: str,
) -> dg.SensorDefinition:
    launched = {names.of("copy"), *(names.of(f"snapshot{group.suffix}") for group in layout.groups)}

    @dg.sensor(
        name=names.of("sensor"),
        description="Brings new tables into the graph and, once the workflow is started, has them copied.",
        jobs=[job for job in jobs if job.name in launched],
        minimum_interval_seconds=_TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        metadata={DIGEST_LABEL: digest},
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        config = connections.config.load()
        with open_move(connections, context.instance) as move:
            idle_reason, sensor_state = why_idle(move), sensor_state_of(move, names, context.instance)
            cursor = require_lasting_store(move.store, names, context.cursor)
            backfills = Backfills(context.instance, names, sensor_state)
            backfills.store_launched()
            notes = backfills.end_paused()
            interval = _IDLE_DISCOVERY_SECONDS if idle_reason else _DISCOVERY_SECONDS
            catalog = discover(move, max_age=interval + _DISCOVERY_SECONDS_PER_TABLE * len(move.catalog().planned))
            webserver = find_webserver(config.dagster, context)
            wanted = digest_of(config, catalog, store_id(move.store))
            graph = update_graph(webserver, sensor_state, names.of("sensor"), loaded=digest, wanted=wanted)
            catalog.check()
            # Read the runs before the statuses, or a run that ends in between would seem to have done nothing.
            active_runs = find_active_runs(context.instance, names, layout, move, context.log)
            tables = read_tables(move)
            catalog = move.catalog(fresh=False)
            views = [view for view in flows_of(tables) if view.table in catalog.planned]
            idle = [view for view in views if not _is_being_copied(catalog, active_runs, view)]
            reporter = Reporter(context.instance, names, move, tables, sensor_state, active_runs)
            reporter.forget_failed(layout)
            notes += reporter.report_copies(idle) + reporter.report_changes()
            requests: list[dg.RunRequest] = []
            if idle_reason is None:
                due, waiting = _due(catalog, sensor_state, views, [view for view in idle if not view.paused])
                requests, launches = _launch(move, catalog, backfills, layout, *_split(tables, due, graph, layout))
                notes += launches + waiting
            else:
                notes.append(idle_reason)
        if graph.is_reloading:
            notes.append("Reloading the code location.")
        problems = ([graph.problem] if graph.problem else []) + blocked_lines(catalog.entries.values())
        if requests:
            context.log.info(with_jobs(summary(notes + problems), names))
            return dg.SensorResult(run_requests=requests, cursor=cursor)
        if not notes and any(view.is_pending for view in views):
            notes.append("Every unfinished copy is under way, or paused.")
        return dg.SensorResult(
            skip_reason=with_jobs(summary(notes + problems), names) or "Nothing to copy.", cursor=cursor
        )

    return sensor


def _is_being_copied(catalog: Catalog, active_runs: ActiveRuns, view: StreamView) -> bool:
    return active_runs.is_copying(catalog.target_of(view.table).name, view.stream) or (
        view.is_pending and active_runs.is_streaming(view.stream) and is_quick_recopy(catalog, view)
    )


def _due(catalog: Catalog, sensor_state: SensorState, views: _Views, idle: _Views) -> tuple[_Views, list[str]]:
    """The flows to launch now, and a note on those whose last launch failed too recently."""
    # A pause ends a run without any fault, so it must not count as an attempt.
    versions = _versions(catalog, (view for view in views if view.is_pending and not view.paused))
    launches = sensor_state.launches()
    obsolete = {key for key, launch in launches.items() if versions.get(key) != launch.version}
    sensor_state.save_launches({}, obsolete)
    due, waiting, now = [], {}, time.time()
    for view in (view for view in idle if view.is_pending):
        launch = None if flow_key(view) in obsolete else launches.get(flow_key(view))
        if launch is None or (left := launch.at + _retry_seconds(launch.attempts) - now) <= 0:
            due.append(view)
        else:
            why = view.reason or "its run did not finish it"
            waiting[view.table] = f"{view.table} is tried again in {left:.0f} s, after attempt {launch.attempts}: {why}"
    return due, list(waiting.values())


def _split(tables: Tables, due: _Views, graph: GraphState, layout: AssetLayout) -> tuple[_Partitions, _Partitions]:
    """The partitions that a backfill can take, and those left to a plain run. During a reload those wait for assets.

    Each has only its flows that are due.
    """
    backfill, plain, keys = [], [], {*map(flow_key, due)}
    for partition in partitions_of(tables):
        if not (flows := tuple(flow for flow in partition.flows if flow_key(flow) in keys)):
            continue
        if graph.is_served and layout.has(partition.table, partition.stream):
            backfill.append(replace(partition, flows=flows))
        elif not graph.is_reloading:
            plain.append(replace(partition, flows=flows))
    return backfill, plain


def _save_attempts(catalog: Catalog, sensor_state: SensorState, views: _Views) -> None:
    attempts, now = {key: launch.attempts for key, launch in sensor_state.launches().items()}, time.time()
    versions = _versions(catalog, views)
    sensor_state.save_launches({key: Launch(versions[key], attempts.get(key, 0) + 1, now) for key in versions})


def _launch(
    move: Move, catalog: Catalog, backfills: Backfills, layout: AssetLayout, backfill: _Partitions, plain: _Partitions
) -> tuple[list[dg.RunRequest], list[str]]:
    """Returns the requests for a backfill's runs and for a plain run, and notes."""
    runs, names = plan_runs(layout, backfill), backfills.names
    in_runs = {(table, stream) for run in runs for table in run.tables for stream in run.streams}
    backfill = [each for each in backfill if (each.table, each.stream) in in_runs]
    if not backfill and not plain:
        return [], []
    # Save the attempt first: if this tick dies, a late retry is better than a second launch.
    _save_attempts(catalog, backfills.sensor_state, [flow for each in backfill + plain for flow in each.flows])
    requests, notes, tags = list[dg.RunRequest](), [], store_tags(move.store)
    if runs:
        backfill_id, requests = backfills.launch(runs, tags)
        notes.append(f"Launched backfill {backfill_id}: {listed(backfill)}.")
    if plain:
        config = partitions_config(names, "copy", _keys_by_table(plain))
        requests.append(dg.RunRequest(job_name=names.of("copy"), run_config=config, tags=tags))
        notes.append(f"Launched a run in place of a backfill: {listed(plain)}.")
    return requests, notes


def _versions(catalog: Catalog, views: Iterable[StreamView]) -> dict[FlowKey, str]:
    return {flow_key(view): str(catalog.planned[view.table].version) for view in views}


def _keys_by_table(partitions: _Partitions) -> dict[str, list[str]]:
    """By source table."""
    keys: dict[str, list[str]] = {}
    for flow in (flow for partition in partitions for flow in partition.flows):
        keys.setdefault(flow.table, []).append(flow.stream.key)
    return keys
