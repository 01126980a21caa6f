"""The jobs that verify a workflow and compact its lake, and their schedules."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from shardferry.assets.checks import REPAIR, evaluations
from shardferry.assets.execution import Step, open_move, sensor_state_of, summary
from shardferry.assets.layout import AssetLayout
from shardferry.assets.names import Names
from shardferry.assets.shared_store import store_tags
from shardferry.engine.status import table_views
from shardferry.pipelines.active_runs import in_flight
from shardferry.pipelines.jobs import asked_partitions, event_job, op_name, plain_job
from shardferry.pipelines.schedules import why_idle
from shardferry.planning.discovery import discover
from shardferry.planning.move import Move
from shardferry.resources import ConnectionsResource
from shardferry.verify import Verdict, verify

# Not midnight, which is when a daily refresh begins.
_COMPACT_CRON = "0 3 * * *"


def verify_job(names: Names) -> dg.JobDefinition:
    help_text = "Partition keys by table. An empty list is all of them, and no table at all is every table."
    schema = REPAIR | {"partitions": dg.Field({str: [str]}, {}, description=help_text)}
    return event_job(names, "verify", "Compare source and target, and record each table's check.", schema, _verify)


def compact_job(names: Names) -> dg.JobDefinition:
    schema = {"tables": dg.Field([str], [], description="Names or patterns. An empty list is every table.")}
    return plain_job(names, "compact", "Merge the lake's small files, and delete the expired ones.", schema, _compact)


def verify_schedule(
    names: Names, connections: ConnectionsResource, cron: str, layout: AssetLayout, job: dg.JobDefinition
) -> dg.ScheduleDefinition:
    @dg.schedule(
        cron_schedule=cron,
        name=names.of("verify_schedule"),
        description="Verifies the partitions that are copied, and neither paused nor switched.",
        job=job,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        with open_move(connections, context.instance) as move:
            if reason := _why_not(context, move, names, layout, job):
                return dg.SkipReason(reason)
            tables = [table for table in table_views(move) if table.streams]
            idle = move.catalog().cutover.idle_sources
            tags = store_tags(move.store)
        partitions = {}
        for table in tables:
            ready = [v.stream.key for v in table.streams if not (v.is_pending or v.paused or v.stream.source in idle)]
            if ready:
                partitions[table.name] = [] if len(ready) == len(table.streams) else ready
        if not partitions:
            return dg.SkipReason("Every table is paused, switched or not yet copied.")
        config = {"ops": {op_name(names, "verify"): {"config": {"partitions": partitions}}}}
        return dg.RunRequest(run_config=config, tags=tags)

    return schedule


def compact_schedule(
    names: Names, connections: ConnectionsResource, layout: AssetLayout, job: dg.JobDefinition
) -> dg.ScheduleDefinition:
    @dg.schedule(
        cron_schedule=_COMPACT_CRON,
        name=names.of("compact_schedule"),
        description="Compacts and vacuums the lake once a day.",
        job=job,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        with open_move(connections, context.instance) as move:
            reason = _why_not(context, move, names, layout, job)
            return dg.SkipReason(reason) if reason else dg.RunRequest(tags=store_tags(move.store))

    return schedule


def _why_not(
    context: dg.ScheduleEvaluationContext, move: Move, names: Names, layout: AssetLayout, job: dg.JobDefinition
) -> str | None:
    if reason := why_idle(move, names):
        return reason
    active_runs = in_flight(
        context.instance, names, layout, sensor_state_of(move, names, context.instance), context.log
    )
    return "The last run has not finished." if job.name in active_runs.jobs else None


def _verdicts(step: Step, config: Mapping[str, Any]) -> list[Verdict]:
    move, repair = step.move, config["repair"]
    if not config["partitions"]:
        return verify(move, repair=repair)
    asked = asked_partitions(step, discover(move), config["partitions"]).items()
    return [v for where, tables in asked for v in verify(move, tables=tables, streams=where, repair=repair)]


def _verify(step: Step, config: Mapping[str, Any]) -> Iterator[dg.AssetCheckEvaluation | dg.AssetMaterialization]:
    verdicts = step.run(lambda: _verdicts(step, config))
    planned = step.move.catalog().planned
    yield from evaluations(step, [verdict for verdict in verdicts if verdict.table in planned])
    failures = defaultdict(list)
    for verdict in verdicts:
        if verdict.failure:
            failures[verdict.table, verdict.failure].append(verdict.stream.key)
    rows, repaired = sum(v.rows for v in verdicts), sum(v.repaired for v in verdicts)
    step.log.info(f"Compared {rows:,} rows in {len(verdicts):,} partitions, and repaired {repaired:,}.")
    if failures:
        lines = [
            f"{table} has not passed on {', '.join(keys) if len(keys) <= 4 else f'{len(keys):,} streams'}: {why}"
            for (table, why), keys in failures.items()
        ]
        raise dg.Failure(summary(lines), allow_retries=False)


def _compact(step: Step, config: Mapping[str, Any]) -> None:
    # Imported when needed: a move between MySQL shards need not wait for Delta to load.
    from shardferry.engine.compaction import compact

    lines = [
        f"{table}: merged {done.files_merged:,} files into {done.files_written:,}, and deleted {done.files_deleted:,}."
        for table, done in compact(step.move, config["tables"]).items()
        if done.files_merged or done.files_deleted
    ]
    step.log.info(summary(lines) or "Nothing to merge or delete.")
