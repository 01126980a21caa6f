"""The sensor's backfills, and the ending of a backfill that has met a paused table.

Dagster's daemon looks for a new backfill only every 30 s. So a tick asks for a backfill's runs itself, and the next
tick stores the backfill, which the daemon then follows to its end. Stored any sooner it could be taken for stalled.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import dagster as dg

from shardferry.assets import dagster_private as private
from shardferry.assets.dagster_private import BackfillStatus
from shardferry.assets.layout import AssetLayout, TableGroup, range_tags, ranges
from shardferry.assets.names import BACKFILL_TAG, Names
from shardferry.assets.targets import PartitionView
from shardferry.model.flow import Stream
from shardferry.pipelines.active_runs import has_runs_to_launch
from shardferry.state.sensor_state import LaunchedBackfill, SensorState

# To create a run Dagster stores an event for each table's partition, and other sensors may have to wait for that.
# What is left over goes in the next tick's backfill.
_MAX_RUNS, _MAX_PARTITIONS = 25, 2000
_SENSOR_TAG = "dagster/sensor_name"


@dataclass(frozen=True)
class PlannedRun:
    """Some target tables of one group, on a range of its partitions."""

    group: TableGroup
    tables: Sequence[str]
    streams: Sequence[Stream]


def plan_runs(layout: AssetLayout, due: Collection[PartitionView]) -> list[PlannedRun]:
    wanted = defaultdict(set)
    for partition in due:
        wanted[partition.table].add(partition.stream)

    def runs() -> Iterator[PlannedRun]:
        for group in layout.groups:
            alike = defaultdict(list)
            for table in (table for table in group.tables if table in wanted):
                alike[frozenset(wanted[table])].append(table)
            for streams, tables in alike.items():
                for part in ranges(group.streams, streams, group.partitions_per_run):
                    yield PlannedRun(group, tables, part)

    planned, partitions = list[PlannedRun](), 0
    for run in islice(runs(), _MAX_RUNS):
        partitions += len(run.tables) * len(run.streams)
        if planned and partitions > _MAX_PARTITIONS:
            break
        planned.append(run)
    return planned


@dataclass(frozen=True)
class Backfills:
    """The part of a sensor tick that deals with backfills."""

    instance: dg.DagsterInstance
    names: Names
    sensor_state: SensorState

    def launch(self, runs: Sequence[PlannedRun], tags: Mapping[str, str]) -> tuple[str, list[dg.RunRequest]]:
        """Returns the new backfill's id, and its runs for the tick to ask for."""
        id, partitions = private.make_new_backfill_id(), defaultdict[str, list[str]](list)
        for run in runs:
            for table in run.tables:
                partitions[table] += [stream.key for stream in run.streams]
        launched = LaunchedBackfill(dict(partitions), private.event_log_end(self.instance), time.time())
        self.sensor_state.save_launched_backfill(id, launched)
        return id, [
            dg.RunRequest(
                job_name=self.names.of(f"snapshot{run.group.suffix}"),
                asset_selection=[*map(self.names.table, run.tables)],
                asset_check_keys=[],
                tags={**tags, **range_tags(run.streams), BACKFILL_TAG: id},
            )
            for run in runs
        ]

    def store_launched(self) -> None:
        names = self.names
        for id, launched in self.sensor_state.launched_backfills().items():
            # A tick that failed, or was only a preview, has launched nothing.
            if self._runs(id) and self.instance.get_backfill(id) is None:
                private.add_launched_backfill(
                    self.instance,
                    id,
                    {names.table(table): keys for table, keys in launched.partitions.items()},
                    tags=names.tags_for("copy") | {_SENSOR_TAG: names.of("sensor")},
                    title=f"Missing partitions of {names.workflow}",
                    at=launched.at,
                    storage_id=launched.storage_id,
                )
            self.sensor_state.forget_launched_backfill(id)

    def end_paused(self) -> list[str]:
        """Dagster calls a backfill failed if a run skipped any of its partitions. Returns notes for the tick."""
        notes = []
        for id, tables in self.sensor_state.paused_backfills().items():
            backfill, runs = self.instance.get_backfill(id), self._runs(id)
            status = backfill and backfill.status
            is_under_way = backfill is not None and (
                has_runs_to_launch(backfill) or not all(r.is_finished for r in runs)
            )
            if status == BackfillStatus.REQUESTED and is_under_way:
                continue
            is_open = status in (BackfillStatus.REQUESTED, BackfillStatus.COMPLETED_FAILED)
            if backfill and is_open and all(run.is_success for run in runs):
                notes.append(f"Backfill {id} is canceled, since it has paused tables: {tables}.")
                resume = f"The job {self.names.of('resume')} resumes them, and the sensor then finishes their copies."
                private.cancel_backfill(self.instance, backfill, f"Paused: {tables}. {resume}")
                # Look once more at the next tick, since the daemon may have been about to mark it as failed.
                continue
            self.sensor_state.forget_paused_backfill(id)
        return notes

    def _runs(self, backfill_id: str) -> Sequence[dg.DagsterRun]:
        return self.instance.get_runs(dg.RunsFilter(tags={BACKFILL_TAG: backfill_id}))
