"""Report to Dagster the work that no run recorded: that of `shardferry run`, or of a run that failed."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import dagster as dg

from shardferry.assets.check_sync import CheckSync
from shardferry.assets.events import Changes, in_time, snapshot_metadata, split_by_visibility
from shardferry.assets.layout import AssetLayout, flow_key
from shardferry.assets.names import Names
from shardferry.assets.targets import PartitionView, Tables, partitions_of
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
            red = set(failed_partitions(self.instance, self.names, layout, runs))
            partitions = (each for each in partitions_of(self.tables) if (each.table, each.stream.key) in red)
            self.sensor_state.forget_reported([flow_key(flow) for each in partitions for flow in each.flows])
            self.sensor_state.save_failures_seen(max(record.update_timestamp.timestamp() for record in records))

    def report_copies(self, idle: Collection[StreamView]) -> list[str]:
        """`idle` are the flows that no run is copying."""
        reported, target, idle_keys = self.sensor_state.reported(), self.move.workflow.target, {*map(flow_key, idle)}

        def is_unknown(flow: StreamView) -> bool:
            # A stream run records the new copies that it makes when it ends.
            is_left_to_run = flow_key(flow) in reported and self.active_runs.is_streaming(flow.stream)
            return reported.get(flow_key(flow)) != flow.status.copy_began_at and not is_left_to_run

        unknown = [
            partition
            for partition in partitions_of(self.tables)
            if partition.is_copied and not partition.is_blocked
            if idle_keys.issuperset(map(flow_key, partition.flows)) and any(map(is_unknown, partition.flows))
        ]
        try:
            visible, _ = split_by_visibility(self.move, unknown)
        except ShardferryError as error:
            return [f"Finished copies are not recorded while the lake cannot be read: {error}"]
        recorded = []
        for partition in in_time(visible):
            metadata = snapshot_metadata(target, self.tables[partition.table], partition)
            event = dg.AssetMaterialization(self.names.table(partition.table), None, metadata, partition.stream.key)
            self.instance.report_runless_asset_event(event)
            statuses = {flow_key(flow): flow.status for flow in partition.flows}
            self.sensor_state.save_reported_copies(statuses, with_changes=target.capabilities.feeds_assets)
            recorded.append(partition)
        self._sync_checks(recorded)
        return [f"Recorded copies that no run had: {listed(recorded)}."] if recorded else []

    def report_changes(self) -> list[str]:
        """A run that is under way records its own partitions."""
        runs, partitions = self.active_runs, [] if self.active_runs.followers else partitions_of(self.tables)
        idle = (p for p in partitions if not (runs.is_streaming(p.stream) or runs.is_copying(p.table, p.stream)))
        changes = Changes(self.instance, self.names, self.move.workflow.target, self.sensor_state, self.tables)
        changed, count = changes.unreported(idle), 0
        for event in changes.events(in_time(changed)):
            self.instance.report_runless_asset_event(event)
            count += 1
        self._sync_checks(changed[:count])
        return [f"Recorded changes that no run had: {listed(changed[:count])}."] if count else []

    def _sync_checks(self, recorded: Sequence[PartitionView]) -> None:
        CheckSync(self.instance, self.names, self.move, self.tables).sync_tables({each.table for each in recorded})


def listed(partitions: Sequence[PartitionView]) -> str:
    tables = list(dict.fromkeys(partition.table for partition in partitions))
    named = ", ".join(tables) if len(tables) <= 5 else f"{len(tables):,} tables"
    return f"{len(partitions):,} partition{'s' if len(partitions) > 1 else ''} of {named}"
