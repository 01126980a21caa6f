"""Report to Dagster the work that no run recorded: that of `shardferry run`, or of a run that died after its commit."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import dagster as dg

from shardferry.assets.events import change_events, snapshot_metadata, unreported_changes
from shardferry.assets.layout import partition_of
from shardferry.assets.names import Names
from shardferry.connectors.registry import target_side
from shardferry.engine.status import StreamView
from shardferry.errors import ShardferryError
from shardferry.pipelines.active_runs import ActiveRuns
from shardferry.planning.move import Move
from shardferry.state.sensor_state import SensorState

# Each report is a write to Dagster's event log, and a tick must stay short. The rest wait for the next.
_MIN_REPORTS, _REPORT_SECONDS = 50, 1.5


@dataclass(frozen=True)
class Reporter:
    """The part of a sensor tick that reports runless materializations. Its methods return notes for the tick."""

    instance: dg.DagsterInstance
    names: Names
    move: Move
    sensor_state: SensorState
    active_runs: ActiveRuns

    def report_copies(self, idle: Sequence[StreamView]) -> list[str]:
        reported, catalog, workflow = self.sensor_state.reported(), self.move.catalog(fresh=False), self.move.workflow
        unknown = [
            view
            for view in idle
            if not view.is_pending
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
        for view in _in_time([view for view in unknown if (view.table, view.stream.source) not in hidden]):
            key, metadata = self.names.table(view.table), snapshot_metadata(catalog, view, None)
            event = dg.AssetMaterialization(key, partition=view.stream.key, metadata=metadata)
            self.instance.report_runless_asset_event(event)
            self.sensor_state.save_reported_copies({partition_of(view): view.status}, with_changes=with_changes)
            recorded.append(view)
        return [f"Recorded copies that no run had: {listed(recorded)}."] if recorded else []

    def report_changes(self, views: Sequence[StreamView]) -> list[str]:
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
        return [f"Recorded changes that no run had: {listed(changed[:count])}."] if count else []


def _in_time(views: Sequence[StreamView]) -> Iterator[StreamView]:
    deadline = time.monotonic() + _REPORT_SECONDS
    for count, view in enumerate(views):
        if count >= _MIN_REPORTS and time.monotonic() > deadline:
            return
        yield view


def listed(views: Sequence[StreamView]) -> str:
    tables = list(dict.fromkeys(view.table for view in views))
    named = ", ".join(tables) if len(tables) <= 5 else f"{len(tables):,} tables"
    return f"{len(views):,} partition{'s' if len(views) > 1 else ''} of {named}"
