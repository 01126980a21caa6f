"""Record what no run has: the work of `shardferry run`, or of a run that died just after it."""

import time
from collections.abc import Iterator, Sequence

import dagster as dg

from shardferry.assets.changes import change_events, unreported_changes
from shardferry.assets.metadata import snapshot_metadata
from shardferry.assets.names import Names
from shardferry.connectors.registry import target_side
from shardferry.engine.status import StreamView
from shardferry.errors import ShardferryError
from shardferry.pipelines.active_runs import ActiveRuns
from shardferry.planning.move import Move
from shardferry.state.sensor_state import SensorState

# Each report is a write to Dagster's event log, and a tick must stay short. The rest wait for the next.
_LEAST_REPORTS, _REPORT_SECONDS = 50, 1.5


def report_copies(
    instance: dg.DagsterInstance,
    names: Names,
    move: Move,
    journal: SensorState,
    active_runs: ActiveRuns,
    idle: Sequence[StreamView],
) -> list[str]:
    """Returns notes for the tick."""
    reported, catalog = journal.reported(), move.catalog(fresh=False)
    unknown = [
        view
        for view in idle
        if not view.is_pending
        and view.table in catalog.planned
        and reported.get(key := (view.table, view.stream.key)) != view.status.copy_began_at
        # A stream run records the new copies that it makes when it ends.
        and not (key in reported and active_runs.is_streaming(view.stream))
    ]
    try:
        hidden = target_side(move.workflow.target.kind).unpublished(
            move.workflow, move.store, {view.table for view in unknown}
        )
    except ShardferryError as error:
        return [f"Finished copies are not recorded while the lake cannot be read: {error}"]
    recorded = []
    for view in _in_time([view for view in unknown if (view.table, view.stream.source) not in hidden]):
        recorded.append(view)
        key, metadata = (view.table, view.stream.key), snapshot_metadata(catalog, view, None)
        instance.report_runless_asset_event(
            dg.AssetMaterialization(names.table(view.table), partition=view.stream.key, metadata=metadata)
        )
        journal.save_reported({key: view.status.copy_began_at})
        if move.workflow.target.capabilities.feeds_assets:
            journal.save_reported_changes({key: view.status.changed_at})
    return [f"Recorded copies that no run had: {listed(recorded)}."] if recorded else []


def report_changes(
    instance: dg.DagsterInstance,
    names: Names,
    move: Move,
    journal: SensorState,
    active_runs: ActiveRuns,
    views: Sequence[StreamView],
) -> list[str]:
    """Returns notes for the tick. A run that is under way records its own partitions when it ends."""
    idle = (v for v in views if not (active_runs.is_streaming(v.stream) or active_runs.is_copying(v.table, v.stream)))
    changed = unreported_changes(move, journal, idle)
    # Oldest first, or busy tables could fill every tick.
    reported = journal.reported_changes() if len(changed) > _LEAST_REPORTS else {}
    changed.sort(key=lambda v: reported.get((v.table, v.stream.key)) or 0)
    count = 0
    for event in change_events(names, journal, _in_time(changed)):
        instance.report_runless_asset_event(event)
        count += 1
    return [f"Recorded changes that no run had: {listed(changed[:count])}."] if count else []


def _in_time(views: Sequence[StreamView]) -> Iterator[StreamView]:
    deadline = time.monotonic() + _REPORT_SECONDS
    for count, view in enumerate(views):
        if count >= _LEAST_REPORTS and time.monotonic() > deadline:
            return
        yield view


def listed(views: Sequence[StreamView]) -> str:
    tables = list(dict.fromkeys(view.table for view in views))
    named = ", ".join(tables) if len(tables) <= 5 else f"{len(tables):,} tables"
    return f"{len(views):,} partition{'s' * (len(views) > 1)} of {named}"
