"""The sensor: find new and unfinished tables, get them into the graph, and have their missing partitions copied."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

import dagster as dg

from shardferry.assets.execution import open_move, sensor_state_of, summary
from shardferry.assets.layout import AssetLayout, keys_of
from shardferry.assets.names import Names
from shardferry.assets.shared_store import require_lasting_store, store_tags
from shardferry.assets.stream import is_quick_recopy
from shardferry.engine.status import StreamView, pending_work
from shardferry.errors import ServerError
from shardferry.pipelines.active_runs import ActiveRuns, in_flight
from shardferry.pipelines.jobs import copy_config
from shardferry.pipelines.reloading import Graph, digest_of, update_graph
from shardferry.pipelines.reports import listed, report_changes, report_copies
from shardferry.pipelines.schedules import why_idle
from shardferry.pipelines.webserver import DIGEST_LABEL, UnansweredError, find_webserver
from shardferry.planning.catalog import Catalog
from shardferry.planning.discovery import discover
from shardferry.planning.streams import Stream
from shardferry.resources import ConnectionsResource
from shardferry.state import ControlStore
from shardferry.state.sensor_state import Launch, Partition, SensorState
from shardferry.state.stamps import store_id

_TICK_SECONDS = 5
# How often the source's tables are listed, for a workflow that is started and for one that is not.
_LOOK_SECONDS, _IDLE_LOOK_SECONDS = 8.0, 30.0
# Listing takes time on every shard, so with many tables it is done less often.
_LOOK_SECONDS_PER_TABLE = 0.025
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 60.0, 1800.0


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
            idle_reason, journal = why_idle(move, names), sensor_state_of(move, names, context.instance)
            cursor = require_lasting_store(move.store, names, context.cursor)
            interval = _IDLE_LOOK_SECONDS if idle_reason else _LOOK_SECONDS
            catalog = discover(move, max_age=interval + _LOOK_SECONDS_PER_TABLE * len(layout.tables))
            webserver = find_webserver(config.dagster, context)
            wanted = digest_of(config, catalog, store_id(move.store))
            graph = update_graph(webserver, journal, names.of("sensor"), loaded=digest, wanted=wanted)
            catalog.check()
            # Before the statuses, so that a run which ends in between is not taken for one that did nothing.
            active_runs = in_flight(context.instance, names, layout, journal, context.log)
            views = pending_work(move, include_live=True)
            catalog = move.catalog(fresh=False)
            views = [view for view in views if view.table in catalog.planned]
            idle = [view for view in views if not _is_taken(catalog, active_runs, view) and not view.paused]
            notes = report_copies(context.instance, names, move, journal, active_runs, idle)
            notes += report_changes(context.instance, names, move, journal, active_runs, views)
            requests: list[dg.RunRequest] = []
            if idle_reason is None:
                due, waiting = _due(catalog, journal, views, idle)
                requests, launched = _launch(names, catalog, layout, graph, journal, move.store, due)
                notes += launched + waiting
            else:
                notes.append(idle_reason)
        notes += ["Reloading the code location."] * graph.is_reloading
        problems = [graph.problem] if graph.problem else []
        problems += [f"{name} is blocked: {entry.blocked}" for name, entry in catalog.entries.items() if entry.blocked]
        if requests:
            context.log.info(summary(notes + problems))
            return dg.SensorResult(run_requests=requests, cursor=cursor)
        if not notes and any(view.is_pending for view in views):
            notes.append("Every unfinished copy is under way, or paused.")
        return dg.SensorResult(skip_reason=summary(notes + problems) or "Nothing to copy.", cursor=cursor)

    return sensor


def _is_taken(catalog: Catalog, active_runs: ActiveRuns, view: StreamView) -> bool:
    return active_runs.is_copying(view.table, view.stream) or (
        view.is_pending and active_runs.is_streaming(view.stream) and is_quick_recopy(catalog, view)
    )


def _due(
    catalog: Catalog, journal: SensorState, views: Sequence[StreamView], idle: Sequence[StreamView]
) -> tuple[list[StreamView], list[str]]:
    """The partitions to launch now, and a note on those whose last launch failed too recently."""
    # A pause ends a run without any fault, so it must not count as an attempt.
    versions = {_partition(v): str(catalog.planned[v.table].version) for v in views if v.is_pending and not v.paused}
    launches = journal.launches()
    over = {key for key, launch in launches.items() if versions.get(key) != launch.version}
    journal.save_launches({}, over)
    due, waiting, now = [], {}, time.time()
    for view in (view for view in idle if view.is_pending):
        launch = None if _partition(view) in over else launches.get(_partition(view))
        if launch is None or (left := launch.at + _back_off(launch.attempts) - now) <= 0:
            due.append(view)
        else:
            why = view.reason or "its run did not finish it"
            waiting[view.table] = f"{view.table} is tried again in {left:.0f} s, after attempt {launch.attempts}: {why}"
    return due, list(waiting.values())


def _back_off(attempts: int) -> float:
    return min(_FIRST_RETRY_SECONDS * 2.0 ** min(attempts - 1, 20), _LONGEST_RETRY_SECONDS)


def _launch(
    names: Names,
    catalog: Catalog,
    layout: AssetLayout,
    graph: Graph,
    journal: SensorState,
    store: ControlStore,
    due: Sequence[StreamView],
) -> tuple[list[dg.RunRequest], list[str]]:
    """A backfill where the graph allows one. Otherwise a plain run, unless a reload is about to."""
    backfill = [view for view in due if graph.webserver and layout.has(view.table, view.stream)]
    in_backfill = set(map(_partition, backfill))
    plain = [] if graph.is_reloading else [view for view in due if _partition(view) not in in_backfill]
    if not backfill and not plain:
        return [], []
    # Stored first: if this tick dies, a late retry is better than a second launch.
    attempts, now = {key: launch.attempts for key, launch in journal.launches().items()}, time.time()
    journal.save_launches(
        {
            _partition(view): Launch(
                str(catalog.planned[view.table].version), attempts.get(_partition(view), 0) + 1, now
            )
            for view in backfill + plain
        }
    )
    notes, tags = [], store_tags(store)
    if backfill and graph.webserver:
        partitions = {names.table(table): keys_of(streams) for table, streams in _by_table(backfill).items()}
        try:
            backfill_id = graph.webserver.backfill(
                partitions, names.tags_for("copy") | tags, f"Missing partitions of {names.workflow}"
            )
            notes.append(f"Launched backfill {backfill_id}: {listed(backfill)}.")
        except UnansweredError as error:
            notes.append(str(error))
        except ServerError as error:
            notes.append(str(error))
            plain += backfill
    if not plain:
        return [], notes
    request = dg.RunRequest(run_config=copy_config(names, _by_table(plain)), tags=tags)
    return [request], [*notes, f"Launched a run in place of a backfill: {listed(plain)}."]


def _partition(view: StreamView) -> Partition:
    return view.table, view.stream.key


def _by_table(views: Iterable[StreamView]) -> dict[str, list[Stream]]:
    streams = defaultdict(list)
    for view in views:
        streams[view.table].append(view.stream)
    return streams
