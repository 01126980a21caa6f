"""Turn finished copies into materializations."""

from collections.abc import Iterable, Iterator, Sequence

import dagster as dg

from shardferry.assets.execution import Step, summary
from shardferry.assets.metadata import Metadata, snapshot_metadata
from shardferry.connectors.registry import target_side
from shardferry.engine.report import Outcome
from shardferry.engine.status import pending_work


def finished_partitions(step: Step, outcomes: Iterable[Outcome]) -> dict[str, dict[str, Metadata]]:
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


def note_reported(step: Step, outcomes: Iterable[Outcome], finished: dict[str, dict[str, Metadata]]) -> None:
    statuses = {(o.table, o.stream.key): o.status for o in outcomes if o.stream.key in finished.get(o.table, ())}
    step.sensor_state.save_reported_copies(statuses, with_changes=step.move.workflow.target.capabilities.feeds_assets)


def materializations(step: Step, outcomes: Sequence[Outcome]) -> Iterator[dg.AssetMaterialization]:
    """The finished copies' events, for a step other than the snapshot assets. A table need not be in the graph."""
    finished = finished_partitions(step, outcomes)
    for table, partitions in finished.items():
        for key, metadata in partitions.items():
            yield dg.AssetMaterialization(step.names.table(table), partition=key, metadata=metadata)
    note_reported(step, outcomes, finished)
