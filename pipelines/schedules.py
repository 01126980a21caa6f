"""The schedules. They are on from the start, and launch nothing until the workflow is started."""

import dagster as dg

from shardferry.assets.execution import open_move, sensor_state_of
from shardferry.assets.layout import AssetLayout, ranges
from shardferry.assets.names import Names
from shardferry.assets.shared_store import store_tags
from shardferry.engine.status import table_views
from shardferry.pipelines.active_runs import RANGE_END_TAG, RANGE_START_TAG, in_flight
from shardferry.pipelines.jobs import AssetJob
from shardferry.planning.move import Move
from shardferry.resources import ConnectionsResource

_STREAMS_PER_RUN = 256


def why_idle(move: Move, names: Names) -> str | None:
    """Why no schedule or sensor may launch anything, if that is so."""
    start = f"Run `shardferry start {names.workflow}`, or the job {names.of('start')}."
    match move.catalog().cutover.ending:
        case "completed":
            return f"{names.workflow} is complete."
        case "cancelled":
            return f"{names.workflow} was cancelled, and can begin again. {start}"
        case "completing" | "cancelling" as ending:
            command = "complete" if ending == "completing" else "cancel"
            return f"`{command}` has begun on {names.workflow}. If it was cut short, run it again."
    return None if move.is_started else f"{names.workflow} is not started. {start}"


def stream_schedule(
    names: Names, connections: ConnectionsResource, cron: str, layout: AssetLayout, job: AssetJob
) -> dg.ScheduleDefinition:
    @dg.schedule(
        cron_schedule=cron,
        name=names.of("schedule"),
        description="Catches up each stream that has copied tables, is not paused, and has no run under way.",
        job=job,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        with open_move(connections, context.instance) as move:
            if reason := why_idle(move, names):
                return dg.SkipReason(reason)
            active_runs = in_flight(
                context.instance, names, layout, sensor_state_of(move, names, context.instance), context.log
            )
            views = [view for table in table_views(move) for view in table.streams]
            returning = move.catalog().cutover.returning_targets
            tags = store_tags(move.store)
        # A switched stream's run carries the writes back, if there is a way back.
        views = [view for view in views if view.state != "switched" or view.stream.target in returning]
        ready = {v.stream for v in views if not v.paused and (v.status.caught_up_at or not v.is_pending)}
        due = {stream for stream in ready if not active_runs.is_streaming(stream)}
        runs = [
            stretch[start : start + _STREAMS_PER_RUN]
            for stretch in ranges(layout.streams, due)
            for start in range(0, len(stretch), _STREAMS_PER_RUN)
        ]
        if not runs:
            return dg.SkipReason(
                "The last run has not finished."
                if ready
                else "Every table is paused, not yet copied, or switched with no way back."
            )
        # Dagster compares the run keys of a schedule only within one tick.
        return [
            dg.RunRequest(run[0].key, tags=tags | {RANGE_START_TAG: run[0].key, RANGE_END_TAG: run[-1].key})
            for run in runs
        ]

    return schedule


def refresh_schedule(
    names: Names, connections: ConnectionsResource, cron: str, layout: AssetLayout, job: dg.JobDefinition
) -> dg.ScheduleDefinition:
    @dg.schedule(
        cron_schedule=cron,
        name=names.of("schedule"),
        description="Copies every table again, unless a copy is under way.",
        job=job,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        with open_move(connections, context.instance) as move:
            if reason := why_idle(move, names):
                return dg.SkipReason(reason)
            active_runs = in_flight(
                context.instance, names, layout, sensor_state_of(move, names, context.instance), context.log
            )
            views = [view for table in table_views(move) for view in table.streams]
            tags = store_tags(move.store)
        if active_runs.is_refreshing or any(active_runs.is_copying(view.table, view.stream) for view in views):
            return dg.SkipReason("The last copy has not finished.")
        return dg.RunRequest(tags=tags)

    return schedule
