"""The snapshot assets: one for each target table, with a partition for each of its streams."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from shardferry.assets.copying import copy_and_report
from shardferry.assets.events import intact_copies
from shardferry.assets.execution import Event, Step, open_step
from shardferry.assets.filters import Prefilled, apply_filters, filter_schema
from shardferry.assets.layout import TableGroup, partitions_def, streams_in_run
from shardferry.assets.names import Names
from shardferry.assets.table_definition import table_spec
from shardferry.assets.targets import members_of, read_tables
from shardferry.assets.text import blocked_lines
from shardferry.engine.report import Outcome
from shardferry.engine.run import Copied
from shardferry.errors import ConfigError
from shardferry.model.flow import Scope, Stream
from shardferry.planning.catalog import Catalog
from shardferry.planning.discovery import discover


def snapshot_assets(names: Names, catalog: Catalog, group: TableGroup, prefilled: Prefilled) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=names.of(f"tables{group.suffix}"),
        specs=[table_spec(names, catalog, table) for table in group.tables],
        partitions_def=partitions_def(group.streams),
        backfill_policy=_backfill_policy(group),
        can_subset=True,
        config_schema=filter_schema(prefilled),
        required_resource_keys={names.resource},
        pool=names.pool_for("snapshot"),
    )
    def copy(context: dg.AssetExecutionContext) -> Iterator[Event]:
        selected, streams = context.selected_asset_keys, streams_in_run(context, group.streams)
        targets = {table for table in group.tables if names.table(table) in selected}
        with open_step(context, names) as step:
            try:
                step.run(lambda: _prepare(step, context.op_execution_context.op_config, prefilled, targets))
            except ConfigError:
                yield from intact_copies(step, targets, streams)
                raise
            yield from copy_and_report(step, lambda: _copy_members(step, targets, streams), context)
            _explain_absent(step, targets)

    return copy


def _prepare(step: Step, config: Mapping[str, Any], prefilled: Prefilled, targets: set[str]) -> None:
    catalog = discover(step.move)
    catalog.check()
    apply_filters(step, config, prefilled, members_of(catalog, targets))
    step.move.note_launch()


def _copy_members(step: Step, targets: set[str], streams: Sequence[Stream]) -> list[Outcome]:
    """A member that is created meanwhile is copied too, or its partitions would be left unmaterialized."""
    outcomes, tried = list[Outcome](), set[str]()
    while members := members_of(step.move.catalog(), targets) - tried:
        outcomes += step.drive(Scope(members, streams), Copied())
        tried |= members
    return outcomes


def _explain_absent(step: Step, targets: set[str]) -> None:
    """Report the tables that had assets when the definitions were loaded and have no plan now, and such members."""
    tables, rename, unplanned = read_tables(step.move), step.move.workflow.rename, []
    for name in sorted(targets):
        if name in tables:
            unplanned += [member.entry for member in tables[name].members if not member.entry.spec]
        elif (new := rename.target_of(name).name) != name:
            step.log.warning(f"{name} is skipped: it is now renamed to {new}")
        else:
            why = "no source table goes to it" if rename else "it was dropped on the source"
            step.log.warning(f"{name} is skipped: {why}")
    for entry in unplanned:
        if not entry.blocked:
            step.log.warning(f"{entry.facts.name} is skipped: {entry.reason}")
    if blocked := blocked_lines(unplanned):
        raise step.failure(blocked)


def _backfill_policy(group: TableGroup) -> dg.BackfillPolicy:
    limit = group.partitions_per_run
    return dg.BackfillPolicy.single_run() if limit >= len(group.streams) else dg.BackfillPolicy.multi_run(limit)
