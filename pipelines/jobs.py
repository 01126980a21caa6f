"""The jobs that move rows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from shardferry.assets.copies import materializations
from shardferry.assets.dagster_private import AssetJob
from shardferry.assets.execution import Step, open_step
from shardferry.assets.names import Names
from shardferry.engine.report import Outcome
from shardferry.engine.run import Copied
from shardferry.errors import ConfigError
from shardferry.model.flow import Scope, Stream
from shardferry.planning.catalog import Catalog
from shardferry.planning.discovery import discover
from shardferry.planning.table_selection import find_tables, resnapshot_tables

OpConfig = Mapping[str, Any]
# The body of a job. It gets the op's config, and returns the outcomes of its copies, if it makes any.
Work = Callable[[Step, OpConfig], list[Outcome] | None]
JobEvent = dg.AssetMaterialization | dg.AssetCheckEvaluation
_Events = Callable[[Step, OpConfig], Iterator[JobEvent]]


def asset_job(names: Names, name: str, keys: Sequence[dg.AssetKey], description: str) -> AssetJob:
    return dg.define_asset_job(
        names.of(name),
        dg.AssetSelection.assets(*keys).without_checks(),
        description=description,
        run_tags=names.tags_for(name),
        executor_def=dg.in_process_executor,
    )


def op_name(names: Names, job: str) -> str:
    """Dagster refuses an op that has its job's name."""
    return names.of(f"{job}_op")


def plain_job(names: Names, name: str, description: str, schema: OpConfig, work: Work) -> dg.JobDefinition:
    """A job of one op, which does not depend on the assets in the graph."""

    def events(step: Step, config: OpConfig) -> Iterator[JobEvent]:
        if outcomes := step.run(lambda: work(step, config)):
            yield from materializations(step, outcomes)
            step.conclude(outcomes)

    return event_job(names, name, description, schema, events)


def event_job(names: Names, name: str, description: str, schema: OpConfig, events: _Events) -> dg.JobDefinition:
    """A plain job that yields its own events, and calls `Step.run` itself."""

    @dg.op(
        name=op_name(names, name),
        description=description,
        config_schema=dict(schema),
        out=dg.Out(dg.Nothing),
        required_resource_keys={names.resource},
    )
    def operation(context: dg.OpExecutionContext) -> Iterator[JobEvent | dg.Output[None]]:
        with open_step(context, names) as step:
            yield from events(step, context.op_config)
        yield dg.Output(None)

    @dg.job(
        name=names.of(name), description=description, run_tags=names.tags_for(name), executor_def=dg.in_process_executor
    )
    def job() -> None:
        operation()

    return job


def copy_job(names: Names) -> dg.JobDefinition:
    partitions = dg.Field({str: [str]}, description="Partition keys by table. An empty list is all of them.")
    description = "Finish the copies of tables, also of those that have no asset yet."
    return plain_job(names, "copy", description, {"partitions": partitions}, _copy)


def partitions_config(names: Names, job: str, partitions: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """The run config that gives the copy or verify job its partition keys, by table."""
    return {"ops": {op_name(names, job): {"config": {"partitions": partitions}}}}


def refresh_job(names: Names) -> dg.JobDefinition:
    return plain_job(names, "refresh", "Copy every table again, in place.", {}, _refresh)


def asked_partitions(
    step: Step, catalog: Catalog, partitions: Mapping[str, Sequence[str]]
) -> dict[frozenset[Stream], set[str]]:
    """Resolve the run config's partition keys by table. Returns the tables, grouped by the streams asked for."""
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
    tables = asked_partitions(step, discover(step.move), config["partitions"])
    step.move.note_launch()
    return [outcome for where, group in tables.items() for outcome in step.drive(Scope(group, where), Copied())]


def _refresh(step: Step, _: OpConfig) -> list[Outcome]:
    catalog = discover(step.move)
    catalog.check()
    step.move.note_launch()
    return step.drive(Scope(resnapshot_tables(step.move, ["*"])), Copied()) if catalog.planned else []
