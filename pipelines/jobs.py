"""The jobs that move rows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition
from shardferry.assets.copies import finish_copies, materializations
from shardferry.assets.execution import Step, open_step
from shardferry.assets.names import Names

import dagster as dg
from shardferry.errors import ConfigError
from shardferry.planning import Stream
from shardferry.workflow.choices import find_tables, resnapshot_tables
from shardferry.workflow.discovery import discover
from shardferry.workflow.reporting import Outcome

AssetJob = UnresolvedAssetJobDefinition
# Given the op's config. It returns the copies that it made, if it makes any.
Work = Callable[[Step, Mapping[str, Any]], list[Outcome] | None]


def asset_job(names: Names, name: str, keys: Sequence[dg.AssetKey], description: str) -> AssetJob:
    return dg.define_asset_job(
        names.of(name),
        dg.AssetSelection.assets(*keys).without_checks(),
        description=description,
        run_tags=names.tags,
        executor_def=dg.in_process_executor,
    )


def op_name(names: Names, job: str) -> str:
    """Dagster refuses an op that has its job's name."""
    return names.of(f"{job}_op")


def plain_job(names: Names, name: str, description: str, schema: Mapping[str, Any], work: Work) -> dg.JobDefinition:
    """A job of one op, which does not depend on the assets in the graph."""

    @dg.op(
        name=op_name(names, name),
        description=description,
        config_schema=dict(schema),
        out=dg.Out(dg.Nothing),
        required_resource_keys={names.resource},
    )
    def operation(context: dg.OpExecutionContext) -> Iterator[dg.AssetMaterialization | dg.Output[None]]:
        with open_step(context, names) as step:
            if outcomes := step.run(lambda: work(step, context.op_config)):
                yield from materializations(step, outcomes)
                step.conclude(outcomes)
        yield dg.Output(None)

    @dg.job(name=names.of(name), description=description, run_tags=names.tags, executor_def=dg.in_process_executor)
    def job() -> None:
        operation()

    return job


def copy_job(names: Names) -> dg.JobDefinition:
    partitions = dg.Field({str: [str]}, description="Partition keys by table. An empty list is all of them.")
    description = "Finish the copies of tables, also of those that have no asset yet."
    return plain_job(names, "copy", description, {"partitions": partitions}, _copy)


def copy_config(names: Names, streams: Mapping[str, Sequence[Stream]]) -> dict[str, Any]:
    partitions = {table: [stream.key for stream in streams[table]] for table in streams}
    return {"ops": {op_name(names, "copy"): {"config": {"partitions": partitions}}}}


def refresh_job(names: Names) -> dg.JobDefinition:
    return plain_job(names, "refresh", "Copy every table again, in place.", {}, _refresh)


def _copy(step: Step, config: Mapping[str, Any]) -> list[Outcome]:
    catalog = discover(step.move)
    catalog.check()
    tables: dict[frozenset[Stream], set[str]] = defaultdict(set)
    for pattern, keys in config["partitions"].items():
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
    step.move.note_launch()
    return [outcome for where, group in tables.items() for outcome in finish_copies(step.move, group, where)]


def _refresh(step: Step, _: Mapping[str, Any]) -> list[Outcome]:
    catalog = discover(step.move)
    catalog.check()
    step.move.note_launch()
    return finish_copies(step.move, resnapshot_tables(step.move, ["*"]), None) if catalog.planned else []
