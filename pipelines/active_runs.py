"""What Dagster is already doing for a workflow, whoever launched it."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import product

import dagster as dg

from shardferry.assets.dagster_private import Backfill, unfinished_backfills
from shardferry.assets.execution import sensor_state_of
from shardferry.assets.following import is_launched_to_follow
from shardferry.assets.layout import AssetLayout, keys_of
from shardferry.assets.names import RANGE_END_TAG, RANGE_START_TAG, WORKFLOW_TAG, Names
from shardferry.model.flow import Stream
from shardferry.pipelines.jobs import op_name
from shardferry.planning.move import Move
from shardferry.state.sensor_state import SensorState

# How long a run may be silent before its host counts as dead. A queued run has no host yet.
_MAX_SILENT_SECONDS = {
    dg.DagsterRunStatus.QUEUED: float("inf"),
    dg.DagsterRunStatus.NOT_STARTED: 600.0,
    dg.DagsterRunStatus.STARTING: 600.0,
    dg.DagsterRunStatus.STARTED: 90.0,
    dg.DagsterRunStatus.CANCELING: 90.0,
}
# A follower that has been silent this long gets a successor at once, which does no harm if it is alive after all.
_DOUBTFUL_SECONDS = 20.0

# An asset and one of its partition keys; None is all of them.
_Claim = tuple[dg.AssetKey, str | None]


@dataclass
class ActiveRuns:
    """The partitions that a living run or a backfill has yet to finish."""

    names: Names
    claims: set[_Claim] = field(default_factory=set)
    # The names of the jobs that have a living run.
    jobs: set[str] = field(default_factory=set)
    # When each run of the continuous stream started, or infinity if it has yet to. They have no claims.
    followers: list[float] = field(default_factory=list)

    def has_job(self, job: str) -> bool:
        return self.names.of(job) in self.jobs

    def is_copying(self, table: str, stream: Stream) -> bool:
        """`table` is the name on the target. A run for one member of a merged table counts for all."""
        return self.has_job("refresh") or self._has(self.names.table(table), stream)

    def is_streaming(self, stream: Stream) -> bool:
        return self._has(self.names.stream, stream)

    def _has(self, key: dg.AssetKey, stream: Stream) -> bool:
        return (key, stream.key) in self.claims or (key, None) in self.claims


def find_active_runs(
    instance: dg.DagsterInstance, names: Names, layout: AssetLayout, move: Move, log: logging.Logger
) -> ActiveRuns:
    """Also marks this workflow's runs as failed if their host has died, which frees their place in the queue.

    Taking a live run for dead harms no rows: the engine's leases let only one run write.
    """
    sensor_state = sensor_state_of(move, names, instance)
    active_runs, streams = ActiveRuns(names), _streams_by_asset(names, layout)
    jobs = {names.of(f"snapshot{group.suffix}"): [*map(names.table, group.tables)] for group in layout.groups}
    jobs[names.of("stream")] = [names.stream]
    # Read backfills before runs, so that a partition whose run is launched in between is not missed.
    for backfill in unfinished_backfills(instance):
        active_runs.claims.update(_still_to_launch(backfill, jobs, streams.keys()))
    for record, silence in _living_runs(instance, names, streams.keys(), sensor_state, log):
        run = record.dagster_run
        active_runs.jobs.add(run.job_name)
        if run.job_name == names.of("stream") and is_launched_to_follow(run):
            if record.start_time is None:
                active_runs.followers.append(math.inf)
            elif run.status == dg.DagsterRunStatus.STARTED and silence < _DOUBTFUL_SECONDS:
                active_runs.followers.append(record.start_time)
        elif run.job_name == names.of("copy"):
            asked = run.run_config.get("ops", {}).get(op_name(names, "copy"), {})  # type: ignore[attr-defined]
            for table, keys in asked.get("config", {}).get("partitions", {}).items():
                asset = names.table(move.workflow.rename.target_of(table).name)
                active_runs.claims.update((asset, key) for key in keys or [None])
        else:
            for asset in [*(run.asset_selection or [])] or jobs.get(run.job_name, []):
                active_runs.claims.update((asset, key) for key in _partitions(run, streams.get(asset, ())))
    return active_runs


def failed_partitions(
    instance: dg.DagsterInstance, names: Names, layout: AssetLayout, runs: Iterable[dg.DagsterRun]
) -> Iterator[tuple[str, str]]:
    """The target tables' partitions that these failed runs planned and did not materialize, which Dagster shows red."""
    streams, tables = _streams_by_asset(names, layout), {names.table(table): table for table in layout.tables}
    for run in runs:
        # From its events, since a job of the user's own may have the tables too.
        plans = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED)
        assets = tables.keys() & {entry.get_dagster_event().asset_key for entry in plans}
        planned = {(asset, key) for asset in assets for key in _partitions(run, streams[asset])}
        if planned:
            made = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION)
            planned -= {(each.asset_key, each.partition) for entry in made if (each := entry.asset_materialization)}
        yield from ((tables[asset], key) for asset, key in planned if key)


def has_runs_to_launch(backfill: Backfill) -> bool:
    data = backfill.asset_backfill_data
    return (
        data is None
        or bool(backfill.submitting_run_requests)
        or bool((data.target_subset - data.requested_subset).asset_keys)
    )


def _living_runs(
    instance: dg.DagsterInstance, names: Names, ours: Set[dg.AssetKey], sensor_state: SensorState, log: logging.Logger
) -> Iterator[tuple[dg.RunRecord, float]]:
    """Each with the seconds for which it has been silent."""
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
            yield record, silence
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
