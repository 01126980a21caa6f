"""The sensor: find new and unfinished tables, get them into the graph, and have their missing partitions copied.

It also reports the work that no Dagster run recorded: that of `shardferry run`, or of a run that died after its commit.
"""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import dagster as dg

from shardferry.assets.events import change_events, snapshot_metadata, unreported_changes
from shardferry.assets.execution import blocked_lines, open_move, sensor_state_of, summary
from shardferry.assets.layout import AssetLayout, partition_of
from shardferry.assets.names import Names
from shardferry.assets.shared_store import require_lasting_store, store_tags
from shardferry.assets.stream import is_quick_recopy
from shardferry.connectors.registry import target_side
from shardferry.engine.retry import backoff_seconds
from shardferry.engine.status import StreamView, pending_work
from shardferry.errors import ServerError, ShardferryError
from shardferry.pipelines.active_runs import ActiveRuns, find_active_runs
from shardferry.pipelines.jobs import partitions_config
from shardferry.pipelines.reloading import GraphState, digest_of, update_graph
from shardferry.pipelines.schedules import why_idle
from shardferry.pipelines.webserver import DIGEST_LABEL, UnansweredError, Webserver, find_webserver
from shardferry.planning.catalog import Catalog
from shardferry.planning.discovery import discover
from shardferry.planning.move import Move
from shardferry.resources import ConnectionsResource
from shardferry.state.identity import store_id
from shardferry.state.sensor_state import Launch, Partition, SensorState

_TICK_SECONDS = 5
# How often the source's tables are listed, for a workflow that is started and for one that is not.
_DISCOVERY_SECONDS, _IDLE_DISCOVERY_SECONDS = 8.0, 30.0
# Listing takes time on every shard, so with many tables it is done less often.
_DISCOVERY_SECONDS_PER_TABLE = 0.025
# Each report is a write to Dagster's event log, and a tick must stay short. The rest wait for the next.
_MIN_REPORTS, _REPORT_SECONDS = 50, 1.5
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
            tick = _Tick(context.instance, names, move, catalog, sensor_state, active_runs)
            idle = [view for view in views if not tick.is_being_copied(view) and not view.paused]
            tick.report_copies(idle)
            tick.report_changes(views)
            request = None if idle_reason else tick.launch_due(views, idle, graph, layout)
        notes = [*tick.notes, idle_reason] if idle_reason else tick.notes
        if graph.is_reloading:
            notes.append("Reloading the code location.")
        problems = ([graph.problem] if graph.problem else []) + blocked_lines(catalog.entries.values())
        if request is not None:
            context.log.info(summary(notes + problems))
            return dg.SensorResult(run_requests=[request], cursor=cursor)
        if not notes and any(view.is_pending for view in views):
            notes.append("Every unfinished copy is under way, or paused.")
        return dg.SensorResult(skip_reason=summary(notes + problems) or "Nothing to copy.", cursor=cursor)

    return sensor


@dataclass(frozen=True)
class _Tick:
    """One evaluation of the sensor, once it has read the tables and the active runs."""

    instance: dg.DagsterInstance
    names: Names
    move: Move
    catalog: Catalog
    sensor_state: SensorState
    active_runs: ActiveRuns
    # What the tick tells the user.
    notes: list[str] = field(default_factory=list)

    def is_being_copied(self, view: StreamView) -> bool:
        return self.active_runs.is_copying(view.table, view.stream) or (
            view.is_pending and self.active_runs.is_streaming(view.stream) and is_quick_recopy(self.catalog, view)
        )

    def report_copies(self, idle: _Views) -> None:
        reported, workflow = self.sensor_state.reported(), self.move.workflow
        unknown = [
            view
            for view in idle
            if not view.is_pending
            and reported.get(partition_of(view)) != view.status.copy_began_at
            # A stream run records the new copies that it makes when it ends.
            and not (partition_of(view) in reported and self.active_runs.is_streaming(view.stream))
        ]
        try:
            tables = {view.table for view in unknown}
            hidden = target_side(workflow.target.kind).unpublished(workflow, self.move.store, tables)
        except ShardferryError as error:
            self.notes.append(f"Finished copies are not recorded while the lake cannot be read: {error}")
            return
        recorded, with_changes = [], workflow.target.capabilities.feeds_assets
        for view in _in_time([view for view in unknown if (view.table, view.stream.source) not in hidden]):
            key, metadata = self.names.table(view.table), snapshot_metadata(self.catalog, view, None)
            event = dg.AssetMaterialization(key, partition=view.stream.key, metadata=metadata)
            self.instance.report_runless_asset_event(event)
            self.sensor_state.save_reported_copies({partition_of(view): view.status}, with_changes=with_changes)
            recorded.append(view)
        if recorded:
            self.notes.append(f"Recorded copies that no run had: {_listed(recorded)}.")

    def report_changes(self, views: _Views) -> None:
        """A run that is under way records its own partitions when it ends."""
        runs = self.active_runs
        idle = (v for v in views if not (runs.is_streaming(v.stream) or runs.is_copying(v.table, v.stream)))
        changed = unreported_changes(self.move.workflow.target, self.sensor_state, idle)
        if len(changed) > _MIN_REPORTS:
            # Report the oldest first, or busy tables could fill every tick.
            reported = self.sensor_state.reported_changes()
            changed.sort(key=lambda view: reported.get(partition_of(view)) or 0)
        count = 0
        for event in change_events(self.names, self.sensor_state, _in_time(changed)):
            self.instance.report_runless_asset_event(event)
            count += 1
        if count:
            self.notes.append(f"Recorded changes that no run had: {_listed(changed[:count])}.")

    def launch_due(self, views: _Views, idle: _Views, graph: GraphState, layout: AssetLayout) -> dg.RunRequest | None:
        """Launch a backfill of the due partitions that have assets. Returns the request for a plain run of the rest."""
        due, waiting = self._due(views, idle)
        backfill, plain, request = [], [], None
        for view in due:
            if graph.webserver and layout.has(view.table, view.stream):
                backfill.append(view)
            elif not graph.is_reloading:  # During a reload, wait for the asset.
                plain.append(view)
        if backfill or plain:
            # Save the attempt first: if this tick dies, a late retry is better than a second launch.
            self._save_attempts(backfill + plain)
            request = self._launch(graph.webserver, backfill, plain)
        self.notes.extend(waiting)
        return request

    def _due(self, views: _Views, idle: _Views) -> tuple[_Views, list[str]]:
        """The partitions to launch now, and a note on those whose last launch failed too recently."""
        # A pause ends a run without any fault, so it must not count as an attempt.
        versions = self._versions(view for view in views if view.is_pending and not view.paused)
        launches = self.sensor_state.launches()
        obsolete = {key for key, launch in launches.items() if versions.get(key) != launch.version}
        self.sensor_state.save_launches({}, obsolete)
        due, waiting, now = [], {}, time.time()
        for view in (view for view in idle if view.is_pending):
            launch = None if partition_of(view) in obsolete else launches.get(partition_of(view))
            if launch is None or (left := launch.at + _retry_seconds(launch.attempts) - now) <= 0:
                due.append(view)
            else:
                why, after = view.reason or "its run did not finish it", f"after attempt {launch.attempts}"
                waiting[view.table] = f"{view.table} is tried again in {left:.0f} s, {after}: {why}"
        return due, list(waiting.values())

    def _save_attempts(self, views: _Views) -> None:
        attempts, now = {key: launch.attempts for key, launch in self.sensor_state.launches().items()}, time.time()
        launches = {key: Launch(v, attempts.get(key, 0) + 1, now) for key, v in self._versions(views).items()}
        self.sensor_state.save_launches(launches)

    def _launch(self, webserver: Webserver | None, backfill: _Views, plain: _Views) -> dg.RunRequest | None:
        """The plain run also takes the partitions of a backfill that the webserver refuses."""
        names, tags = self.names, store_tags(self.move.store)
        if backfill and webserver:
            partitions = {names.table(table): keys for table, keys in _keys_by_table(backfill).items()}
            title = f"Missing partitions of {names.workflow}"
            try:
                backfill_id = webserver.backfill(partitions, names.tags_for("copy") | tags, title)
                self.notes.append(f"Launched backfill {backfill_id}: {_listed(backfill)}.")
            except ServerError as error:
                self.notes.append(str(error))
                if not isinstance(error, UnansweredError):
                    plain = plain + backfill
        if not plain:
            return None
        self.notes.append(f"Launched a run in place of a backfill: {_listed(plain)}.")
        return dg.RunRequest(run_config=partitions_config(names, "copy", _keys_by_table(plain)), tags=tags)

    def _versions(self, views: Iterable[StreamView]) -> dict[Partition, str]:
        return {partition_of(view): str(self.catalog.planned[view.table].version) for view in views}


def _keys_by_table(views: _Views) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = {}
    for view in views:
        keys.setdefault(view.table, []).append(view.stream.key)
    return keys


def _in_time(views: _Views) -> Iterator[StreamView]:
    deadline = time.monotonic() + _REPORT_SECONDS
    for count, view in enumerate(views):
        if count >= _MIN_REPORTS and time.monotonic() > deadline:
            return
        yield view


def _listed(views: _Views) -> str:
    tables = list(dict.fromkeys(view.table for view in views))
    named = ", ".join(tables) if len(tables) <= 5 else f"{len(tables):,} tables"
    return f"{len(views):,} partition{'s' if len(views) > 1 else ''} of {named}"
