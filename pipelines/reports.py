"""Report to Dagster the work that no run recorded: that of `shardferry run`, or of a run that failed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import dagster as dg

from shardferry.assets.check_sync import CheckSync
from shardferry.assets.events import Tables, change_events, flows_of, in_time, snapshot_metadata, unreported_changes
from shardferry.assets.layout import AssetLayout, partition_of
from shardferry.assets.names import Names
from shardferry.connectors.registry import target_side
from shardferry.engine.status import StreamView
from shardferry.errors import ShardferryError
from shardferry.pipelines.active_runs import ActiveRuns, failed_partitions
from shardferry.planning.move import Move
from shardferry.state.sensor_state import SensorState

# How far back a sensor's first tick looks for failed runs.
_FIRST_LOOK_SECONDS = 3600.0


@dataclass(frozen=True)
class Reporter:
    """The part of a sensor tick that reports runless materializations. Its methods return notes for the tick."""

    instance: dg.DagsterInstance
    names: Names
    move: Move
    tables: Tables
    sensor_state: SensorState
    active_runs: ActiveRuns

    def forget_failed(self, layout: AssetLayout) -> None:
        """Have the partitions of failed runs reported again, if their copies are whole: else they would stay red."""
        since = self.sensor_state.failures_seen_until() or time.time() - _FIRST_LOOK_SECONDS
        failed = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], updated_after=datetime.fromtimestamp(since, UTC))
        if records := self.instance.get_run_records(failed):
            runs = (record.dagster_run for record in records)
            self.sensor_state.forget_reported([*failed_partitions(self.instance, self.names, layout, runs)])
            self.sensor_state.save_failures_seen(max(record.update_timestamp.timestamp() for record in records))

    def report_copies(self, idle: Sequence[StreamView]) -> list[str]:
        reported, catalog, workflow = self.sensor_state.reported(), self.move.catalog(fresh=False), self.move.workflow
        unknown = [
            view
            for view in idle
            if not view.is_pending
            and view.state != "blocked"
            and view.table in catalog.planned
            and reported.get(partition_of(view)) != view.status.copy_began_at
            # A stream run records the new copies that it makes when it ends.
            and not (partition_of(view) in reported and self.active_runs.is_streaming(view.stream))
        ]
        try:
            tables = {view.table for view in unknown}
            hidden = target_side(workflow.target.kind).unpublished(workflow, self.move.store, tables)
        except ShardferryError as error:
            return [f"Finished copies are not recorded while the lake cannot be read: {error}"]
        recorded, with_changes = [], workflow.target.capabilities.feeds_assets
        for view in in_time([view for view in unknown if (view.table, view.stream.source) not in hidden]):
            key, metadata = (
                self.names.table(view.table),
                snapshot_metadata(workflow.target, self.tables[view.table], view),
            )
            event = dg.AssetMaterialization(key, partition=view.stream.key, metadata=metadata)
            self.instance.report_runless_asset_event(event)
            self.sensor_state.save_reported_copies({partition_of(view): view.status}, with_changes=with_changes)
            recorded.append(view)
        self._sync_checks(recorded)
        return [f"Recorded copies that no run had: {listed(recorded)}."] if recorded else []

    def report_changes(self) -> list[str]:
        """A run that is under way records its own partitions."""
        runs, views = self.active_runs, [] if self.active_runs.followers else flows_of(self.tables)
        idle = (v for v in views if not (runs.is_streaming(v.stream) or runs.is_copying(v.table, v.stream)))
        changed = unreported_changes(self.move.workflow.target, self.sensor_state, idle)
        count = 0
        for event in change_events(self.names, self.sensor_state, self.tables, in_time(changed)):
            self.instance.report_runless_asset_event(event)
            count += 1
        self._sync_checks(changed[:count])
        return [f"Recorded changes that no run had: {listed(changed[:count])}."] if count else []

    def _sync_checks(self, recorded: Sequence[StreamView]) -> None:
        CheckSync(self.instance, self.names, self.move, self.tables).sync_tables({view.table for view in recorded})


def listed(views: Sequence[StreamView]) -> str:
    tables = list(dict.fromkeys(view.table for view in views))
    named = ", ".join(tables) if len(tables) <= 5 else f"{len(tables):,} tables"
    return f"{len(views):,} partition{'s' if len(views) > 1 else ''} of {named}"
