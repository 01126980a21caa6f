"""The materializations that tell Dagster of finished copies and of changed rows, and their metadata."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from shardferry.assets.execution import Step, summary
from shardferry.assets.layout import is_partitioned, partition_of
from shardferry.assets.names import Names
from shardferry.config import Keyspace
from shardferry.connectors.registry import target_side
from shardferry.engine.report import Outcome
from shardferry.engine.status import StreamView, pending_work
from shardferry.planning.catalog import Catalog
from shardferry.state.sensor_state import SensorState

Metadata = dict[str, Any]
Event = dg.MaterializeResult[None] | dg.AssetMaterialization | dg.AssetCheckEvaluation


def partition_events(
    key: dg.AssetKey, finished: Mapping[str, Metadata], context: dg.AssetExecutionContext | None
) -> Iterator[Event]:
    """Record just the finished partitions. `context` is None in a step other than the asset's own.

    A MaterializeResult marks every partition of the run's range, so a part of a range takes separate events.
    """
    if context and is_partitioned(context) and finished.keys() == set(context.partition_keys):
        for partition, metadata in finished.items():
            context.add_asset_metadata(metadata, asset_key=key, partition_key=partition)
        yield dg.MaterializeResult(asset_key=key)
    else:
        for partition, metadata in finished.items():
            yield dg.AssetMaterialization(key, partition=partition, metadata=metadata)


def copy_events(
    step: Step, outcomes: Sequence[Outcome], context: dg.AssetExecutionContext | None = None
) -> Iterator[Event]:
    """Record the finished copies, and then save them as reported. Without `context`, a table need have no asset."""
    finished = _finished_copies(step, outcomes)
    for table, partitions in finished.items():
        yield from partition_events(step.names.table(table), partitions, context)
    statuses = {(o.table, o.stream.key): o.status for o in outcomes if o.stream.key in finished.get(o.table, ())}
    step.sensor_state.save_reported_copies(statuses, with_changes=step.move.workflow.target.capabilities.feeds_assets)


def _finished_copies(step: Step, outcomes: Iterable[Outcome]) -> dict[str, dict[str, Metadata]]:
    """The metadata of each copy that is done, visible to readers and not paused, by table and partition key."""
    move, catalog = step.move, step.move.catalog()
    done = {(o.table, o.stream): o for o in outcomes if o.is_done and o.table in catalog.planned}
    if not done:
        return {}
    hidden = target_side(move.workflow.target.kind).unpublished(move.workflow, move.store, {table for table, _ in done})
    if waiting := sorted({table for table, stream in done if (table, stream.source) in hidden}):
        step.log.info(summary([f"{table} is recorded once its other shards are copied too." for table in waiting]))
    finished: dict[str, dict[str, Metadata]] = {}
    for view in pending_work(move, include_live=True):
        outcome = done.get((view.table, view.stream))
        if outcome and not view.paused and (view.table, view.stream.source) not in hidden:
            finished.setdefault(view.table, {})[view.stream.key] = snapshot_metadata(catalog, view, outcome)
    return finished


def snapshot_metadata(catalog: Catalog, view: StreamView, outcome: Outcome | None) -> Metadata:
    """`rows` and `bytes` are the whole copy's. `outcome` is None for a copy that no Dagster run made."""
    spec, status = catalog.planned[view.table], view.status
    metadata: Metadata = {"rows": status.rows, "bytes": status.bytes}
    if catalog.workflow.target.capabilities.feeds_assets:
        metadata["nulled"] = status.nulled
    if outcome:
        metadata |= {"rows_in_this_run": outcome.rows, "rows_per_second": rate(outcome.rows, outcome.seconds)}
    metadata |= position_and_lag([view]) | {"span_settings": dg.MetadataValue.json(view.settings.to_json())}
    filters = {"row_filter": spec.row_filter, "initial_snapshot_filter": spec.initial_filter}
    return metadata | {name: f"{f} (from {f.origin})" for name, f in filters.items() if f.conditions}


def unreported_changes(target: Keyspace, sensor_state: SensorState, views: Iterable[StreamView]) -> list[StreamView]:
    """The lake partitions that changed after their last materialization, except those that await a new copy."""
    if not target.capabilities.feeds_assets:
        return []
    reported = sensor_state.reported_changes()
    return [v for v in views if not v.is_pending and v.status.changed_at not in (None, reported.get(partition_of(v)))]


def change_events(
    names: Names, sensor_state: SensorState, changed: Iterable[StreamView]
) -> Iterator[dg.AssetMaterialization]:
    """A change is saved as reported only after its event is yielded, so a crash may repeat an event but loses none."""
    for view in changed:
        changed_at = dg.MetadataValue.timestamp(float(view.status.changed_at or 0))
        yield dg.AssetMaterialization(
            names.table(view.table),
            description="A catch-up changed its rows.",
            partition=view.stream.key,
            metadata={"changed_at": changed_at, "nulled": view.status.nulled, **position_and_lag([view])},
        )
        sensor_state.save_reported_changes({partition_of(view): view.status.changed_at})


def report_changes(step: Step, views: Iterable[StreamView]) -> Iterator[Event]:
    changed = unreported_changes(step.move.workflow.target, step.sensor_state, views)
    return change_events(step.names, step.sensor_state, changed)


def position_and_lag(views: Sequence[StreamView]) -> Metadata:
    """Those of the view that is furthest behind."""
    last = max((view for view in views if view.lag is not None), key=lambda view: view.lag or 0, default=None)
    if last is None:
        return {}
    return {"position": last.status.position or "", "lag_seconds": round(last.lag or 0.0, 3)}


def rate(rows: int, seconds: float) -> float:
    return round(rows / seconds, 1) if seconds > 0 else 0.0
