"""The jobs that copy, verify and compact, and the makers of a workflow's other jobs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from shardferry.assets.checks import REPAIR, report_verdicts
from shardferry.assets.copying import copy_and_report
from shardferry.assets.dagster_private import AssetJob
from shardferry.assets.execution import Event, Step, open_step
from shardferry.assets.names import Names
from shardferry.assets.text import summary
from shardferry.config import Workflow
from shardferry.engine.removed_values import remaining_values
from shardferry.engine.report import Outcome
from shardferry.engine.run import Copied
from shardferry.errors import ConfigError
from shardferry.model.flow import Scope, Stream
from shardferry.planning.discovery import discover
from shardferry.planning.table_selection import find_tables, resnapshot_tables
from shardferry.verify import Verdict, verify

OpConfig = Mapping[str, Any]
# The body of a job. It gets the op's config.
Work = Callable[[Step, OpConfig], None]
_Events = Callable[[Step, OpConfig], Iterator[Event]]

_PARTITIONS_HELP = "Partition keys by source table. An empty list is all of them"
_COPY = {"partitions": dg.Field({str: [str]}, description=f"{_PARTITIONS_HELP}.")}
_REPAIR = {
    "partitions": dg.Field({str: [str]}, {}, description=f"{_PARTITIONS_HELP}, and no table at all is every table.")
}
_VERIFY = REPAIR | _REPAIR
_COMPACT = {"tables": dg.Field([str], [], description="Names or patterns. An empty list is every table.")}


def asset_job(names: Names, name: str, keys: Sequence[dg.AssetKey], description: str) -> AssetJob:
    return dg.define_asset_job(
        names.of(name),
        dg.AssetSelection.assets(*keys).without_checks(),
        description=description,
        # A launch from the UI or GraphQL takes `tags`, and one by a tick takes `run_tags`.
        tags=names.tags_for(name),
        run_tags=names.tags_for(name),
        executor_def=dg.in_process_executor,
    )


def op_name(names: Names, job: str) -> str:
    """Dagster refuses an op that has its job's name."""
    return names.of(f"{job}_op")


def plain_job(names: Names, name: str, description: str, schema: OpConfig, work: Work) -> dg.JobDefinition:
    """A job of one op, which does not depend on the assets in the graph."""

    def events(step: Step, config: OpConfig) -> Iterator[Event]:
        step.run(lambda: work(step, config))
        yield from ()

    return _event_job(names, name, description, schema, events)


def _copy_job(
    names: Names, name: str, description: str, schema: OpConfig, copy: Callable[[Step, OpConfig], list[Outcome]]
) -> dg.JobDefinition:
    return _event_job(
        names, name, description, schema, lambda step, config: copy_and_report(step, lambda: copy(step, config))
    )


def _event_job(names: Names, name: str, description: str, schema: OpConfig, events: _Events) -> dg.JobDefinition:
    """A plain job that yields its own events, and calls `Step.run` itself."""

    @dg.op(
        name=op_name(names, name),
        description=description,
        config_schema=dict(schema),
        out=dg.Out(dg.Nothing),
        required_resource_keys={names.resource},
        pool=names.pool_for(name),
    )
    def operation(context: dg.OpExecutionContext) -> Iterator[Event | dg.Output[None]]:
        with open_step(context, names) as step:
            yield from events(step, context.op_config)
        yield dg.Output(None)

    @dg.job(
        name=names.of(name),
        description=description,
        tags=names.tags_for(name),
        run_tags=names.tags_for(name),
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        operation()

    return job


def partitions_config(names: Names, job: str, partitions: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """The run config that gives the copy or verify job its partition keys, by table."""
    return {"ops": {op_name(names, job): {"config": {"partitions": partitions}}}}


def data_jobs(names: Names, workflow: Workflow) -> list[dg.JobDefinition]:
    """The jobs that read or write rows, apart from those of the assets."""
    jobs = [
        _copy_job(names, "copy", "Finish the copies of tables, also of those that have no asset yet.", _COPY, _copy),
        _event_job(names, "verify", "Compare source and target, and record each table's check.", _VERIFY, _verify),
        _event_job(names, "repair", "Verify, and write the differing rows again from the source.", _REPAIR, _repair),
    ]
    if workflow.target.capabilities.needs_compaction:
        description = "Merge the lake's small files, and delete the expired ones."
        jobs.append(plain_job(names, "compact", description, _COMPACT, _compact))
    if workflow.mode == "snapshot":
        jobs.append(_copy_job(names, "refresh", "Copy every table again, in place.", {}, _refresh))
    return jobs


def _asked_partitions(step: Step, partitions: Mapping[str, Sequence[str]]) -> dict[frozenset[Stream], set[str]]:
    """Resolve the run config's partition keys by table. Returns the tables, grouped by the streams asked for."""
    catalog = discover(step.move)
    catalog.check()
    tables: dict[frozenset[Stream], set[str]] = defaultdict(set)
    for pattern, keys in partitions.items():
        for table in find_tables(catalog, [pattern], catalog.planned):
            entry = catalog.entries[table]
            if entry.spec is None:
                step.log.warning(f"{table} is skipped: {entry.blocked or entry.reason}")
                continue
            streams = {stream.key: stream for stream in entry.spec.plan.streams}
            if unknown := [key for key in keys if key not in streams]:
                remedy = "See `shardferry plan` for its streams."
                raise ConfigError(f"it has no partition {unknown[0]}", remedy=remedy, table=table)
            tables[frozenset(streams[key] for key in keys or streams)].add(table)
    return tables


def _copy(step: Step, config: OpConfig) -> list[Outcome]:
    tables = _asked_partitions(step, config["partitions"])
    step.move.note_launch()
    return [outcome for where, group in tables.items() for outcome in step.drive(Scope(group, where), Copied())]


def _refresh(step: Step, _: OpConfig) -> list[Outcome]:
    catalog = discover(step.move)
    catalog.check()
    step.move.note_launch()
    return step.drive(Scope(resnapshot_tables(step.move, ["*"])), Copied()) if catalog.planned else []


def _verdicts(step: Step, config: OpConfig) -> list[Verdict]:
    engine, repair = step.engine, config["repair"]
    if not config["partitions"]:
        return verify(engine, repair=repair)
    asked = _asked_partitions(step, config["partitions"]).items()
    return [v for where, tables in asked for v in verify(engine, Scope(tables, where), repair=repair)]


def _verify(step: Step, config: OpConfig) -> Iterator[Event]:
    return report_verdicts(step, step.run(lambda: _verdicts(step, config)))


def _repair(step: Step, config: OpConfig) -> Iterator[Event]:
    return _verify(step, {**config, "repair": True})


def _compact(step: Step, config: OpConfig) -> None:
    # Imported when needed: a move between MySQL shards need not wait for Delta to load.
    from shardferry.engine.compaction import compact

    lines = [
        f"{table}: merged {done.files_merged:,} files into {done.files_written:,}, and deleted {done.files_deleted:,}."
        for table, done in compact(step.move, config["tables"]).items()
        if done.files_merged or done.files_deleted
    ]
    step.log.info(summary(lines) or "Nothing to merge or delete.")
    if remaining := [each.sentence for each in remaining_values(step.move).values()]:
        step.log.info(summary(remaining))
