"""The schedules. They are on from the start, and launch nothing until the workflow is started."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import dagster as dg

from shardferry.assets.check_results import why_idle
from shardferry.assets.dagster_private import AssetJob
from shardferry.assets.execution import open_move
from shardferry.assets.layout import AssetLayout, range_tags, ranges
from shardferry.assets.names import FOLLOW, WORK_TAG, Names
from shardferry.assets.shared_store import store_tags
from shardferry.assets.targets import partitions_of, read_tables
from shardferry.assets.text import with_jobs
from shardferry.config import Workflow
from shardferry.engine.status import table_views
from shardferry.formatting import duration
from shardferry.model.flow import Stream
from shardferry.model.workflow_settings import HANDOVER_SECONDS
from shardferry.pipelines.active_runs import ActiveRuns, find_active_runs
from shardferry.pipelines.jobs import partitions_config
from shardferry.planning.move import Move
from shardferry.resources import ConnectionsResource

_STREAMS_PER_RUN = 256
# Not midnight, which is when a daily refresh begins.
_COMPACT_CRON = "0 3 * * *"
_UNFINISHED = dg.SkipReason("The last run has not finished.")
_Job = AssetJob | dg.JobDefinition
_Decision = dg.RunRequest | list[dg.RunRequest] | dg.SkipReason
_Decide = Callable[[Move, ActiveRuns], _Decision]


def schedules_for(
    jobs: Sequence[_Job], names: Names, connections: ConnectionsResource, layout: AssetLayout, workflow: Workflow
) -> Iterator[dg.ScheduleDefinition]:
    """A schedule for each of the jobs that has a cron expression. No workflow has both `stream` and `refresh`."""

    def define(name: str, job: _Job, cron: str, decide: _Decide, description: str) -> dg.ScheduleDefinition:
        running = dg.DefaultScheduleStatus.RUNNING

        @dg.schedule(cron, name=names.of(name), description=description, job=job, default_status=running)
        def schedule(context: dg.ScheduleEvaluationContext) -> _Decision:
            with open_move(connections, context.instance) as move:
                if reason := why_idle(move):
                    return dg.SkipReason(with_jobs(reason, names))
                return decide(move, find_active_runs(context.instance, names, layout, move, context.log))

        return schedule

    for job in jobs:
        if job.name == names.of("stream") and workflow.schedule:
            description = (
                "Keeps a run following the source, and starts its successor before it ends."
                if workflow.is_continuous
                else "Catches up each stream that has copied tables, is not paused, and has no run under way."
            )
            yield define("schedule", job, workflow.schedule, partial(_stream_runs, layout), description)
        elif job.name == names.of("refresh") and workflow.schedule:
            description = "Copies every table again, unless a copy is under way."
            yield define("schedule", job, workflow.schedule, _refresh_run, description)
        elif job.name == names.of("verify") and workflow.verify_schedule:
            description = "Verifies the partitions that are copied, and neither paused nor switched."
            yield define("verify_schedule", job, workflow.verify_schedule, _verify_run, description)
        elif job.name == names.of("compact"):
            description = "Compacts and vacuums the lake once a day."
            yield define("compact_schedule", job, _COMPACT_CRON, _compact_run, description)


def _stream_runs(layout: AssetLayout, move: Move, active_runs: ActiveRuns) -> _Decision:
    views = [view for table in table_views(move) for view in table.streams]
    # On a switched stream a run does the reverse replication, if there is any.
    returning = move.catalog().cutover.returning_targets
    views = [view for view in views if view.state != "switched" or view.stream.target in returning]
    ready = {v.stream for v in views if not v.paused and (v.status.caught_up_at or not v.is_pending)}
    ready &= {*layout.streams}
    if not ready:
        return dg.SkipReason("Every table is paused, not yet copied, or switched without reverse replication.")
    if move.workflow.is_continuous:
        return _following_run(layout, move, active_runs, ready)
    due, tags = {stream for stream in ready if not active_runs.is_streaming(stream)}, store_tags(move.store)
    # Dagster compares a schedule's run keys only within one tick, so the next tick may use them again.
    runs = ranges(layout.streams, due, _STREAMS_PER_RUN)
    return [dg.RunRequest(run[0].key, tags=tags | range_tags(run)) for run in runs] or _UNFINISHED


def _following_run(layout: AssetLayout, move: Move, active_runs: ActiveRuns, ready: set[Stream]) -> _Decision:
    left = max(active_runs.followers, default=0) + move.workflow.stream_run_seconds - time.time()
    if left == math.inf:
        return dg.SkipReason("The stream's next run has yet to start.")
    if left > HANDOVER_SECONDS:
        return dg.SkipReason(f"A run is following the source, for another {duration(left)}.")
    # A run that found no slot catches up instead, and such runs must not pile up.
    if not active_runs.followers and all(map(active_runs.is_streaming, ready)):
        return _UNFINISHED
    # The run follows every stream. Dagster shows those of its range as under way, so that has no paused one.
    first = next(ranges(layout.streams, ready, _STREAMS_PER_RUN))
    # The priority keeps a queue of backfill runs from delaying the handover.
    return dg.RunRequest(tags=store_tags(move.store) | range_tags(first) | {WORK_TAG: FOLLOW, "dagster/priority": "1"})


def _refresh_run(move: Move, active_runs: ActiveRuns) -> _Decision:
    partitions = partitions_of(read_tables(move))
    if active_runs.has_job("refresh") or any(active_runs.is_copying(each.table, each.stream) for each in partitions):
        return dg.SkipReason("The last copy has not finished.")
    return dg.RunRequest(tags=store_tags(move.store))


def _verify_run(move: Move, active_runs: ActiveRuns) -> _Decision:
    if active_runs.has_job("verify"):
        return _UNFINISHED
    tables, idle = table_views(move), move.catalog().cutover.idle_sources
    partitions = {}
    for table in tables:
        ready = [v.stream.key for v in table.streams if not (v.is_pending or v.paused or v.stream.source in idle)]
        if ready:
            partitions[table.name] = [] if len(ready) == len(table.streams) else ready
    if not partitions:
        return dg.SkipReason("Every table is paused, switched or not yet copied.")
    config = partitions_config(active_runs.names, "verify", partitions)
    return dg.RunRequest(run_config=config, tags=store_tags(move.store))


def _compact_run(move: Move, active_runs: ActiveRuns) -> _Decision:
    if active_runs.has_job("compact"):
        return _UNFINISHED
    return dg.RunRequest(tags=store_tags(move.store))
