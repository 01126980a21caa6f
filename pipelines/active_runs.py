"""What Dagster is already doing for a workflow, whoever launched it."""

import logging
import time
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import product

import dagster as dg

from shardferry.assets.dagster_private import Backfill, unfinished_backfills
from shardferry.assets.layout import AssetLayout, keys_of
from shardferry.assets.names import RANGE_END_TAG, RANGE_START_TAG, WORKFLOW_TAG, Names
from shardferry.model.flow import Stream
from shardferry.pipelines.jobs import op_name
from shardferry.state.sensor_state import SensorState

# How long a run may be silent before its host counts as dead. A queued run has no host yet.
_MAX_SILENT_SECONDS = {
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

    def has_job(self, job: str) -> bool:
        return self.names.of(job) in self.jobs

    def is_copying(self, table: str, stream: Stream) -> bool:
        return self.has_job("refresh") or self._has(self.names.table(table), stream)

    def is_streaming(self, stream: Stream) -> bool:
        return self._has(self.names.stream, stream)

    def _has(self, key: dg.AssetKey, stream: Stream) -> bool:
        return (key, stream.key) in self.claims or (key, None) in self.claims


def find_active_runs(
    instance: dg.DagsterInstance, names: Names, layout: AssetLayout, sensor_state: SensorState, log: logging.Logger
) -> ActiveRuns:
    """Also marks this workflow's runs as failed if their host has died, which frees their place in the queue.

    Taking a live run for dead harms no rows: the engine's leases let only one run write.
    """
    active_runs, streams = ActiveRuns(names), _streams_by_asset(names, layout)
    jobs = {names.of(f"snapshot{group.suffix}"): [*map(names.table, group.tables)] for group in layout.groups}
    jobs[names.of("stream")] = [names.stream]
    # Read backfills before runs, so that a partition whose run is launched in between is not missed.
    for backfill in unfinished_backfills(instance):
        active_runs.claims.update(_still_to_launch(backfill, jobs, streams.keys()))
    for run in _living_runs(instance, names, streams.keys(), sensor_state, log):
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
    instance: dg.DagsterInstance, names: Names, ours: Set[dg.AssetKey], sensor_state: SensorState, log: logging.Logger
) -> Iterator[dg.DagsterRun]:
    beats = sensor_state.heartbeats()
    records = instance.get_run_records(dg.RunsFilter(statuses=list(_MAX_SILENT_SECONDS)))
    sensor_state.forget_heartbeats(beats.keys() - {record.dagster_run.run_id for record in records})
    for record in records:
        run, limit = record.dagster_run, _MAX_SILENT_SECONDS.get(record.dagster_run.status, 0)
        silence = time.time() - max(record.update_timestamp.timestamp(), beats.get(run.run_id, 0))
        if silence >= limit:
            # Before and after our step there is no heartbeat, and Dagster may be storing events for minutes.
            for last in instance.get_records_for_run(run.run_id, limit=1, ascending=False).records:
                silence = min(silence, time.time() - last.timestamp)
        is_ours = run.tags.get(WORKFLOW_TAG) == names.base or (run.asset_selection and run.asset_selection <= ours)
        if silence < limit:
            yield run
        elif is_ours and run.status in _MAX_SILENT_SECONDS:
            note = f"Run {run.run_id} has shown no sign of life for {silence:.0f} s. Its work will be launched again."
            log.warning(note)
            instance.report_run_failed(run, note)


def _still_to_launch(
    backfill: Backfill, jobs: dict[str, list[dg.AssetKey]], ours: Set[dg.AssetKey]
) -> Iterator[_Claim]:
    if data := backfill.asset_backfill_data:
        for asset in ours & data.target_subset.asset_keys:
            wanted, requested, failed = (
                set(found.get_partition_keys()) if (found := each.partitions_subsets_by_asset_key.get(asset)) else set()
                for each in (data.target_subset, data.requested_subset, data.failed_and_downstream_subset)
            )
            yield from ((asset, key) for key in wanted - requested - failed)
    else:
        assets = backfill.asset_selection or jobs.get(backfill.job_name or "", ())
        partitions: Sequence[str | None] = backfill.partition_names or ()
        yield from product(assets, partitions or [None])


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
