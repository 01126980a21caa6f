"""What Dagster is already doing for a workflow, whoever launched it."""

import logging
import time
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field

import dagster as dg
from dagster._core.definitions.assets.graph.asset_graph_subset import AssetGraphSubset
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus, PartitionBackfill

from shardferry.assets.layout import AssetLayout, keys_of
from shardferry.assets.names import WORKFLOW_TAG, Names
from shardferry.pipelines.jobs import op_name
from shardferry.planning.streams import Stream
from shardferry.state.sensor_state import SensorState

RANGE_START_TAG, RANGE_END_TAG = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
# How long a run may be silent before its host counts as dead. A queued run has no host yet.
_SILENT_SECONDS = {
    dg.DagsterRunStatus.QUEUED: float("inf"),
    dg.DagsterRunStatus.NOT_STARTED: 600.0,
    dg.DagsterRunStatus.STARTING: 600.0,
    dg.DagsterRunStatus.STARTED: 90.0,
    dg.DagsterRunStatus.CANCELING: 90.0,
}

# An asset and one of its partition keys; None is all of them.
_Claim = tuple[dg.AssetKey, str | None]


@dataclass
class ActiveRuns:
    """The partitions that a living run or a backfill has yet to finish."""

    names: Names
    claims: set[_Claim] = field(default_factory=set)
    # The names of the jobs that have a living run.
    jobs: set[str] = field(default_factory=set)

    @property
    def is_refreshing(self) -> bool:
        return self.names.of("refresh") in self.jobs

    def is_copying(self, table: str, stream: Stream) -> bool:
        return self.is_refreshing or self._has(self.names.table(table), stream)

    def is_streaming(self, stream: Stream) -> bool:
        return self._has(self.names.stream, stream)

    def _has(self, key: dg.AssetKey, stream: Stream) -> bool:
        return (key, stream.key) in self.claims or (key, None) in self.claims


def in_flight(
    instance: dg.DagsterInstance, names: Names, layout: AssetLayout, journal: SensorState, log: logging.Logger
) -> ActiveRuns:
    """Runs of this workflow alone whose host has died are marked as failed, which frees their place in the queue.

    A wrong verdict does no harm to rows: the engine's leases let only one run write.
    """
    active_runs, streams = ActiveRuns(names), _streams_by_asset(names, layout)
    jobs = {names.of(f"snapshot{group.suffix}"): [*map(names.table, group.tables)] for group in layout.groups}
    jobs[names.of("stream")] = [names.stream]
    # Backfills first: a partition that passes from one to its run meanwhile is then seen twice, and not missed.
    for backfill in instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED])):
        active_runs.claims.update(_still_to_launch(backfill, jobs, streams))
    for run in _living_runs(instance, names, streams.keys(), journal, log):
        active_runs.jobs.add(run.job_name)
        if run.job_name == names.of("copy"):
            asked = run.run_config.get("ops", {}).get(op_name(names, "copy"), {})  # type: ignore[attr-defined]
            for table, keys in asked.get("config", {}).get("partitions", {}).items():
                active_runs.claims.update((names.table(table), key) for key in keys or [None])
        else:
            for asset in [*(run.asset_selection or [])] or jobs.get(run.job_name, []):
                active_runs.claims.update((asset, key) for key in _partitions(run, streams.get(asset, ())))
    return active_runs


def _living_runs(
    instance: dg.DagsterInstance, names: Names, ours: Set[dg.AssetKey], journal: SensorState, log: logging.Logger
) -> Iterator[dg.DagsterRun]:
    beats = journal.heartbeats()
    records = instance.get_run_records(dg.RunsFilter(statuses=list(_SILENT_SECONDS)))
    journal.forget_heartbeats(beats.keys() - {record.dagster_run.run_id for record in records})
    for record in records:
        run = record.dagster_run
        silence = time.time() - max(record.update_timestamp.timestamp(), beats.get(run.run_id, 0))
        if silence >= _SILENT_SECONDS.get(run.status, 0):
            # Before and after our step there is no heartbeat, and Dagster may be storing events for minutes.
            for last in instance.get_records_for_run(run.run_id, limit=1, ascending=False).records:
                silence = min(silence, time.time() - last.timestamp)
        is_ours = run.tags.get(WORKFLOW_TAG) == names.base or (run.asset_selection and run.asset_selection <= ours)
        if silence < _SILENT_SECONDS.get(run.status, 0):
            yield run
        elif is_ours and run.status in _SILENT_SECONDS:
            message = (
                f"Run {run.run_id} has shown no sign of life for {silence:.0f} s. Its work will be launched again."
            )
            log.warning(message)
            instance.report_run_failed(run, message)


def _still_to_launch(
    backfill: PartitionBackfill, jobs: dict[str, list[dg.AssetKey]], ours: Collection[dg.AssetKey]
) -> Iterable[_Claim]:
    if data := backfill.asset_backfill_data:
        wanted, passed = data.target_subset, (data.requested_subset, data.failed_and_downstream_subset)

        def keys(subset: AssetGraphSubset, asset: dg.AssetKey) -> set[str]:
            found = subset.partitions_subsets_by_asset_key.get(asset)
            return set() if found is None else set(found.get_partition_keys())

        return [
            (asset, key)
            for asset in wanted.asset_keys
            if asset in ours
            for key in keys(wanted, asset).difference(*(keys(subset, asset) for subset in passed))
        ]
    assets = backfill.asset_selection or jobs.get(backfill.job_name or "", ())
    partitions: Sequence[str | None] = backfill.partition_names or ()
    return [(asset, key) for asset in assets for key in partitions or [None]]


def _partitions(run: dg.DagsterRun, keys: Sequence[str]) -> Sequence[str | None]:
    if key := run.tags.get("dagster/partition"):
        return [key]
    start, end = run.tags.get(RANGE_START_TAG), run.tags.get(RANGE_END_TAG)
    if start in keys and end in keys:
        return keys[keys.index(start) : keys.index(end) + 1]
    return [None]


def _streams_by_asset(names: Names, layout: AssetLayout) -> dict[dg.AssetKey, Sequence[str]]:
    streams: dict[dg.AssetKey, Sequence[str]] = {names.stream: keys_of(layout.streams)}
    for group in layout.groups:
        streams |= dict.fromkeys(map(names.table, group.tables), keys_of(group.streams))
    return streams
