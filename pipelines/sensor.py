"""The sensor: find new and unfinished tables, get them into the graph, and have their missing partitions copied."""

import time
from collections.abc import Iterable
from functools import partial

import dagster as dg

from shardferry.assets.execution import blocked_lines, open_move, sensor_state_of, summary
from shardferry.assets.layout import AssetLayout, partition_of
from shardferry.assets.names import Names
from shardferry.assets.shared_store import require_lasting_store, store_tags
from shardferry.assets.stream import is_quick_recopy
from shardferry.engine.retry import backoff_seconds
from shardferry.engine.status import StreamView, pending_work
from shardferry.errors import ServerError
from shardferry.pipelines.active_runs import ActiveRuns, find_active_runs
from shardferry.pipelines.jobs import partitions_config
from shardferry.pipelines.reloading import GraphState, digest_of, update_graph
from shardferry.pipelines.reports import Reporter, listed
from shardferry.pipelines.schedules import why_idle
from shardferry.pipelines.webserver import DIGEST_LABEL, UnansweredError, Webserver, find_webserver
from shardferry.planning.catalog import Catalog
from shardferry.planning.discovery import discover
from shardferry.resources import ConnectionsResource
from shardferry.state.identity import store_id
from shardferry.state.sensor_state import Launch, Partition, SensorState

_TICK_SECONDS = 5
# How often the source's tables are listed, for a workflow that is started and for one that is not.
_DISCOVERY_SECONDS, _IDLE_DISCOVERY_SECONDS = 8.0, 30.0
# Listing takes time on every shard, so with many tables it is done less often.
_DISCOVERY_SECONDS_PER_TABLE = 0.025
_retry_seconds = partial(backoff_seconds, first=60.0, longest=1800.0)
_Views = list[StreamView]


def table_sensor(
    names: Names, connections: ConnectionsResource, layout: AssetLayout, digest: str
) -> dg.SensorDefinition:
    @dg.sensor(
        name=names.of("sensor"),
        description="Brings new tables into the graph and, once the workflow is started, has them copied.",
        job_name=names.of("copy"),
        minimum_interval_seconds=_TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        metadata={DIGEST_LABEL: digest},
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        config = connections.config.load()
        with open_move(connections, context.instance) as move:
            idle_reason, sensor_state = why_idle(move, names), sensor_state_of(move, names, context.instance)
            cursor = require_lasting_store(move.store, names, context.cursor)
            interval = _IDLE_DISCOVERY_SECONDS if idle_reason else _DISCOVERY_SECONDS
            catalog = discover(move, max_age=interval + _DISCOVERY_SECONDS_PER_TABLE * len(layout.tables))
            webserver = find_webserver(config.dagster, context)
            wanted = digest_of(config, catalog, store_id(move.store))
            graph = update_graph(webserver, sensor_state, names.of("sensor"), loaded=digest, wanted=wanted)
            catalog.check()
            # Read the runs before the statuses, or a run that ends in between would seem to have done nothing.
            active_runs = find_active_runs(context.instance, names, layout, sensor_state, context.log)
            views = pending_work(move, include_live=True)
            catalog = move.catalog(fresh=False)
            views = [view for view in views if view.table in catalog.planned]
            idle = [view for view in views if not _is_being_copied(catalog, active_runs, view) and not view.paused]
            reporter = Reporter(context.instance, names, move, sensor_state, active_runs)
            notes = reporter.report_copies(idle) + reporter.report_changes(views)
            requests: list[dg.RunRequest] = []
            if idle_reason is None:
                due, waiting = _due(catalog, sensor_state, views, idle)
                backfill, plain = _split(due, graph, layout)
                if backfill or plain:
                    # Save the attempt first: if this tick dies, a late retry is better than a second launch.
                    _save_attempts(catalog, sensor_state, backfill + plain)
                    requests, launched = _launch(names, graph.webserver, backfill, plain, store_tags(move.store))
                    notes += launched
                notes += waiting
            else:
                notes.append(idle_reason)
        if graph.is_reloading:
            notes.append("Reloading the code location.")
        problems = ([graph.problem] if graph.problem else []) + blocked_lines(catalog.entries.values())
        if requests:
            context.log.info(summary(notes + problems))
            return dg.SensorResult(run_requests=requests, cursor=cursor)
        if not notes and any(view.is_pending for view in views):
            notes.append("Every unfinished copy is under way, or paused.")
        return dg.SensorResult(skip_reason=summary(notes + problems) or "Nothing to copy.", cursor=cursor)

    return sensor


def _is_being_copied(catalog: Catalog, active_runs: ActiveRuns, view: StreamView) -> bool:
    return active_runs.is_copying(view.table, view.stream) or (
        view.is_pending and active_runs.is_streaming(view.stream) and is_quick_recopy(catalog, view)
    )


def _due(catalog: Catalog, sensor_state: SensorState, views: _Views, idle: _Views) -> tuple[_Views, list[str]]:
    """The partitions to launch now, and a note on those whose last launch failed too recently."""
    # A pause ends a run without any fault, so it must not count as an attempt.
    versions = _versions(catalog, (view for view in views if view.is_pending and not view.paused))
    launches = sensor_state.launches()
    obsolete = {key for key, launch in launches.items() if versions.get(key) != launch.version}
    sensor_state.save_launches({}, obsolete)
    due, waiting, now = [], {}, time.time()
    for view in (view for view in idle if view.is_pending):
        launch = None if partition_of(view) in obsolete else launches.get(partition_of(view))
        if launch is None or (left := launch.at + _retry_seconds(launch.attempts) - now) <= 0:
            due.append(view)
        else:
            why = view.reason or "its run did not finish it"
            waiting[view.table] = f"{view.table} is tried again in {left:.0f} s, after attempt {launch.attempts}: {why}"
    return due, list(waiting.values())


def _split(due: _Views, graph: GraphState, layout: AssetLayout) -> tuple[_Views, _Views]:
    """The partitions that a backfill can take, and those left to a plain run. During a reload those wait for assets."""
    backfill, plain = [], []
    for view in due:
        if graph.webserver and layout.has(view.table, view.stream):
            backfill.append(view)
        elif not graph.is_reloading:
            plain.append(view)
    return backfill, plain


def _save_attempts(catalog: Catalog, sensor_state: SensorState, views: _Views) -> None:
    attempts, now = {key: launch.attempts for key, launch in sensor_state.launches().items()}, time.time()
    versions = _versions(catalog, views)
    sensor_state.save_launches({key: Launch(versions[key], attempts.get(key, 0) + 1, now) for key in versions})


def _launch(
    names: Names, webserver: Webserver | None, backfill: _Views, plain: _Views, tags: dict[str, str]
) -> tuple[list[dg.RunRequest], list[str]]:
    """Launch the backfill. Returns the request for the plain run, which also takes a refused backfill, and notes."""
    notes = []
    if backfill and webserver:
        partitions = {names.table(table): keys for table, keys in _keys_by_table(backfill).items()}
        title = f"Missing partitions of {names.workflow}"
        try:
            backfill_id = webserver.backfill(partitions, names.tags_for("copy") | tags, title)
            notes.append(f"Launched backfill {backfill_id}: {listed(backfill)}.")
        except UnansweredError as error:
            notes.append(str(error))
        except ServerError as error:
            notes.append(str(error))
            plain = plain + backfill
    if not plain:
        return [], notes
    request = dg.RunRequest(run_config=partitions_config(names, "copy", _keys_by_table(plain)), tags=tags)
    return [request], [*notes, f"Launched a run in place of a backfill: {listed(plain)}."]


def _versions(catalog: Catalog, views: Iterable[StreamView]) -> dict[Partition, str]:
    return {partition_of(view): str(catalog.planned[view.table].version) for view in views}


def _keys_by_table(views: _Views) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = {}
    for view in views:
        keys.setdefault(view.table, []).append(view.stream.key)
    return keys
