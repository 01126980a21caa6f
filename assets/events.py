"""The materializations that tell Dagster of finished copies and of changed rows, and their metadata."""

import time
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import dagster as dg

from shardferry.assets.dagster_private import latest_materialization
from shardferry.assets.execution import Event, Step
from shardferry.assets.filters import filter_metadata
from shardferry.assets.layout import flow_key, is_partitioned
from shardferry.assets.names import Names
from shardferry.assets.targets import HELD, PartitionView, Tables, TargetView, partitions_of, read_tables
from shardferry.assets.text import shard_pair, summary
from shardferry.config import Keyspace
from shardferry.connectors.registry import target_side
from shardferry.cutover.steps import listed
from shardferry.engine.report import Outcome
from shardferry.engine.status import StreamView
from shardferry.formatting import plural
from shardferry.model.flow import Stream
from shardferry.planning.move import Move
from shardferry.planning.span_settings import strictest_of
from shardferry.spans import SpanConfig
from shardferry.state import StreamStatus
from shardferry.state.sensor_state import FlowKey, SensorState

Metadata = dict[str, Any]
_T = TypeVar("_T")
# Each event is a write to Dagster's event log, and a tick or a report must stay short. The rest wait for the next.
_MIN_REPORTS, _REPORT_SECONDS = 50, 1.5


def in_time(items: Iterable[_T]) -> Iterator[_T]:
    """As many of the items as one tick has time to report."""
    deadline = time.monotonic() + _REPORT_SECONDS
    for count, item in enumerate(items):
        if count >= _MIN_REPORTS and time.monotonic() > deadline:
            return
        yield item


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
) -> Generator[Event, None, set[str]]:
    """Record the partitions that these outcomes have finished, and return their target tables.

    Without `context`, a table need have no asset.
    """
    if not any(outcome.is_done for outcome in outcomes):
        return set()
    target, tables = step.move.workflow.target, read_tables(step.move)
    by_flow = {(outcome.table, outcome.stream.key): outcome for outcome in outcomes}
    finished: dict[str, dict[str, Metadata]] = {}
    statuses: dict[FlowKey, StreamStatus] = {}
    for partition in _visible(step, [each for each in partitions_of(tables) if _is_finished(each, by_flow)]):
        ours = [by_flow[key] for key in map(flow_key, partition.flows) if key in by_flow]
        metadata = snapshot_metadata(target, tables[partition.table], partition, ours)
        finished.setdefault(partition.table, {})[partition.stream.key] = metadata
        statuses |= {flow_key(flow): by_flow.get(flow_key(flow), flow).status for flow in partition.flows}
    for table, partitions in finished.items():
        yield from partition_events(step.names.table(table), partitions, context)
    step.sensor_state.save_reported_copies(statuses, with_changes=target.capabilities.feeds_assets)
    return set(finished)


def _is_finished(partition: PartitionView, outcomes: Mapping[FlowKey, Outcome]) -> bool:
    """Whether the run has worked on it, every member is copied, and none is paused."""

    def is_copied(flow: StreamView) -> bool:
        outcome = outcomes.get(flow_key(flow))
        return outcome.is_done if outcome else not flow.is_pending and flow.state != "blocked"

    is_ours = any(flow_key(flow) in outcomes for flow in partition.flows)
    return is_ours and not partition.blocked_members and all(is_copied(f) and not f.paused for f in partition.flows)


def _visible(step: Step, partitions: Sequence[PartitionView]) -> list[PartitionView]:
    visible, hidden = split_by_visibility(step.move, partitions)
    if waiting := sorted({partition.table for partition in hidden}):
        step.log.info(summary([f"{table} is recorded once its other shards are copied too." for table in waiting]))
    return visible


def split_by_visibility(
    move: Move, partitions: Sequence[PartitionView]
) -> tuple[list[PartitionView], list[PartitionView]]:
    """The copied partitions that readers see, and those in which a lake's refresh waits for the other shards."""
    members = {flow.table for partition in partitions for flow in partition.flows}
    unpublished = target_side(move.workflow.target.kind).unpublished(move.workflow, move.store, members)
    visible, hidden = list[PartitionView](), list[PartitionView]()
    for partition in partitions:
        is_hidden = any((flow.table, flow.stream.source) in unpublished for flow in partition.flows)
        (hidden if is_hidden else visible).append(partition)
    return visible, hidden


def intact_copies(step: Step, targets: Collection[str], streams: Collection[Stream]) -> Iterator[Event]:
    """Record again the copies that were already finished, or a launch that is refused would mark them failed."""
    tables, reported, streams = read_tables(step.move), step.sensor_state.reported(), set(streams)
    for partition in partitions_of(tables):
        is_intact = partition.is_copied and not partition.is_blocked
        is_known = all(reported.get(flow_key(flow)) == flow.status.copy_began_at for flow in partition.flows)
        if is_intact and is_known and partition.table in targets and partition.stream in streams:
            metadata = snapshot_metadata(step.move.workflow.target, tables[partition.table], partition)
            key, description = step.names.table(partition.table), "Unchanged: the launch was refused."
            yield dg.AssetMaterialization(key, description, metadata, partition.stream.key)


def snapshot_metadata(
    target: Keyspace, table: TargetView, partition: PartitionView, outcomes: Sequence[Outcome] = ()
) -> Metadata:
    """`rows` and `bytes` are the whole copy's, on this stream. There are no `outcomes` for a copy that no run made."""
    statuses = [flow.status for flow in partition.flows]
    metadata = _table_metadata(table, partition.stream)
    metadata |= {"rows": sum(status.rows for status in statuses), "bytes": sum(status.bytes for status in statuses)}
    if target.capabilities.feeds_assets:
        metadata["nulled"] = sum(status.nulled for status in statuses)
    if outcomes:
        rows, seconds = sum(each.rows for each in outcomes), sum(each.seconds for each in outcomes)
        metadata |= {"rows_in_this_run": rows, "rows_per_second": rate(rows, seconds)}
    settings = limits(strictest_of([flow.settings for flow in partition.flows]))
    return metadata | position_and_lag(partition.flows) | {"span_settings": dg.MetadataValue.json(settings)}


def _table_metadata(table: TargetView, stream: Stream) -> Metadata:
    """An asset's Overview shows the last materialization alone, so each one has what holds for the whole table."""
    metadata: Metadata = {"dagster/row_count": table.rows, **filter_metadata(table.specs)}
    if table.is_merged:
        names = [member.name for member in table.members]
        shown = ", ".join(names) if len(names) < 4 else f"{names[0]}, {names[1]} … {names[-1]}"
        metadata["members"] = f"{plural(len(names), 'source table')}: {shown}"
    return metadata | {"partition": describe_stream(stream)}


def describe_stream(stream: Stream) -> str:
    return f"{shard_pair(stream)}; the figures below are of this pair alone"


def limits(settings: SpanConfig) -> Metadata:
    """Without `paused`: a pause makes no materialization, so the last one would go on saying `false`."""
    return {name: value for name, value in settings.to_json().items() if name != "paused"}


@dataclass(frozen=True)
class Changes:
    """Announces the changes that catch-ups have made to a lake's tables, which downstream assets wait for."""

    instance: dg.DagsterInstance
    names: Names
    target: Keyspace
    sensor_state: SensorState
    tables: Tables

    @classmethod
    def of(cls, step: Step, tables: Tables) -> Self:
        return cls(step.instance, step.names, step.move.workflow.target, step.sensor_state, tables)

    def unreported(self, partitions: Iterable[PartitionView]) -> list[PartitionView]:
        """Those that changed after their last materialization, except those that await a copy.

        Those that were reported longest ago come first, or busy tables could fill every report.
        """
        if not self.target.capabilities.feeds_assets:
            return []
        reported = self.sensor_state.reported_changes()

        def has_changed(flow: StreamView) -> bool:
            return flow.status.changed_at not in (None, reported.get(flow_key(flow)))

        changed = (each for each in partitions if any(map(has_changed, _copied(each))) and self._may_report(each))
        return sorted(changed, key=lambda each: max(reported.get(flow_key(flow)) or 0 for flow in each.flows))

    def events(self, changed: Iterable[PartitionView]) -> Generator[dg.AssetMaterialization, None, set[str]]:
        """Returns the tables. A change is saved after its event, so a crash may repeat one but loses none."""
        reported = set()
        for partition in changed:
            flows, description = _copied(partition), "A catch-up changed its rows."
            if held := sorted({*partition.blocked_members, *(f.table for f in partition.flows if f.is_pending)}):
                description += f" Blocked or paused, and so not up to date: {listed(held)}."
            changed_at = dg.MetadataValue.timestamp(float(max(flow.status.changed_at or 0 for flow in flows)))
            metadata = _table_metadata(self.tables[partition.table], partition.stream)
            metadata |= {"changed_at": changed_at, "nulled": sum(flow.status.nulled for flow in partition.flows)}
            yield dg.AssetMaterialization(
                self.names.table(partition.table),
                description=description,
                partition=partition.stream.key,
                metadata=metadata | position_and_lag(partition.flows),
            )
            self.sensor_state.save_reported_changes({flow_key(flow): flow.status.changed_at for flow in flows})
            reported.add(partition.table)
        return reported

    def _may_report(self, partition: PartitionView) -> bool:
        """A held member must not hide the others' changes. But no change may be what first materializes a partition."""
        if partition.is_copied:
            return True
        if any(flow.is_pending and flow.state not in HELD for flow in partition.flows):
            return False
        key = self.names.table(partition.table)
        return latest_materialization(self.instance, key, partition.stream.key) is not None


def _copied(partition: PartitionView) -> list[StreamView]:
    return [flow for flow in partition.flows if not flow.is_pending and flow.table not in partition.blocked_members]


def report_changes(step: Step, tables: Tables, partitions: Iterable[PartitionView]) -> Generator[Event, None, set[str]]:
    changes = Changes.of(step, tables)
    return changes.events(changes.unreported(partitions))


def position_and_lag(views: Sequence[StreamView]) -> Metadata:
    """Those of the view that is furthest behind."""
    last = max((view for view in views if view.lag is not None), key=lambda view: view.lag or 0, default=None)
    if last is None:
        return {}
    return {"position": last.status.position or "", "lag_seconds": round(last.lag or 0.0, 3)}


def rate(rows: int, seconds: float) -> float:
    return round(rows / seconds, 1) if seconds > 0 else 0.0
