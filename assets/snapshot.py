"""The snapshot assets: one for each table, with a partition for each of its streams."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg
import pyarrow as pa

from shardferry.assets.copying import copy_and_report
from shardferry.assets.events import Metadata, intact_copies
from shardferry.assets.execution import Event, Step, open_step
from shardferry.assets.filters import Prefilled, apply_filters, filter_metadata, filter_schema
from shardferry.assets.layout import TableGroup, partitions_def, streams_in_run
from shardferry.assets.names import Names
from shardferry.assets.text import blocked_lines, explain_partitions, markdown
from shardferry.config import Workflow
from shardferry.connectors.registry import conversion_for
from shardferry.engine.run import Copied
from shardferry.errors import ConfigError
from shardferry.model.flow import Scope
from shardferry.planning.catalog import Catalog, TableSpec
from shardferry.planning.discovery import discover
from shardferry.planning.rule_text import rule_texts
from shardferry.planning.split_changes import table_changes
from shardferry.resources.lake import TABLE_LABEL

_DELTA_NAMES = {
    pa.int8(): "byte",
    pa.int16(): "short",
    pa.int32(): "integer",
    pa.int64(): "long",
    pa.date32(): "date",
}


def snapshot_assets(names: Names, catalog: Catalog, group: TableGroup, prefilled: Prefilled) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=names.of(f"tables{group.suffix}"),
        specs=[_spec(names, catalog, table) for table in group.tables],
        partitions_def=partitions_def(group.streams),
        backfill_policy=_backfill_policy(group),
        can_subset=True,
        config_schema=filter_schema(prefilled),
        required_resource_keys={names.resource},
        pool=names.pool_for("snapshot"),
    )
    def copy(context: dg.AssetExecutionContext) -> Iterator[Event]:
        selected, streams = context.selected_asset_keys, streams_in_run(context, group.streams)
        tables = {table for table in group.tables if names.table(table) in selected}
        scope = Scope(tables, streams)
        with open_step(context, names) as step:
            try:
                step.run(lambda: _prepare(step, context.op_execution_context.op_config, prefilled, tables))
            except ConfigError:
                yield from intact_copies(step, scope)
                raise
            yield from copy_and_report(step, lambda: step.drive(scope, Copied()), context)
            _explain_absent(step, tables)

    return copy


def _prepare(step: Step, config: Mapping[str, Any], prefilled: Prefilled, tables: set[str]) -> None:
    discover(step.move).check()
    apply_filters(step, config, prefilled, tables)
    step.move.note_launch()


def _explain_absent(step: Step, tables: set[str]) -> None:
    """Report the tables that had assets when the definitions were loaded, and have no plan now."""
    catalog = step.move.catalog()
    entries = {table: catalog.entries.get(table) for table in sorted(tables - catalog.planned.keys())}
    for table, entry in entries.items():
        if not (entry and entry.blocked):
            step.log.warning(f"{table} is skipped: {entry.reason if entry else 'it was dropped on the source'}")
    if blocked := blocked_lines(entries.values()):
        raise step.failure(blocked)


def _backfill_policy(group: TableGroup) -> dg.BackfillPolicy:
    limit = group.partitions_per_run
    return dg.BackfillPolicy.single_run() if limit >= len(group.streams) else dg.BackfillPolicy.multi_run(limit)


def _spec(names: Names, catalog: Catalog, table: str) -> dg.AssetSpec:
    # A run keeps the assets that it was launched with, and the table may have gone since.
    spec = catalog.planned.get(table)
    asset = names.spec(
        "table",
        table,
        description=_table_description(catalog, spec) if spec else None,
        metadata=_table_metadata(catalog, spec) if spec else None,
        kinds=kinds_of(catalog.workflow),
        skippable=True,
    )
    if not catalog.workflow.target.capabilities.feeds_assets:
        return asset
    return asset.merge_attributes(metadata={TABLE_LABEL: table}).with_io_manager_key(names.io_manager)


def kinds_of(workflow: Workflow) -> set[str]:
    """The asset kinds, which choose the icons that Dagster shows: those of the target."""
    return set(workflow.target.capabilities.icons or [workflow.target.kind])


def _table_description(catalog: Catalog, spec: TableSpec) -> str:
    workflow, plan = catalog.workflow, spec.plan
    source_rule, target_rule = rule_texts(workflow, plan)
    paragraphs = [
        f"The snapshot of {spec.name}, from {workflow.source.name} to {workflow.target.name}.",
        f"Source rule: {source_rule}.",
        f"Target rule: {target_rule}.",
        explain_partitions(plan.streams),
        f"Of {len(plan.streams) + plan.pruned:,} shard pairs, {plan.pruned:,} are pruned: {plan.reason}.",
        *(f"On the target, {finding.cause}." for finding in table_changes(catalog, spec)),
    ]
    return "\n\n".join(map(markdown, paragraphs))


def _table_metadata(catalog: Catalog, spec: TableSpec) -> Metadata:
    source_rule, target_rule = rule_texts(catalog.workflow, spec.plan)
    metadata: Metadata = {
        "dagster/table_name": f"{catalog.workflow.target.name}.{spec.name}",
        "source_rule": source_rule,
        "target_rule": target_rule,
        "streams": len(spec.plan.streams),
        "pruned": spec.plan.pruned,
        "reason": spec.plan.reason,
        **filter_metadata(spec),
    }
    kept = [column for column in catalog.entries[spec.name].facts.columns if column.name.lower() not in spec.excluded]
    if not kept:
        return metadata  # Its plan is only presumed.
    if conversion := conversion_for(catalog.workflow):
        columns = [dg.TableColumn(column.name, _delta_name(conversion.arrow_type(column))) for column in kept]
        columns.append(dg.TableColumn("_source_shard", "string", "The source shard that has the row."))
    else:
        columns = [
            dg.TableColumn(column.name, column.type, constraints=dg.TableColumnConstraints(nullable=column.nullable))
            for column in kept
        ]
    return metadata | {"dagster/column_schema": dg.TableSchema(columns)}


def _delta_name(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    if pa.types.is_timestamp(kind):
        return "timestamp" if kind.tz else "timestamp_ntz"
    return _DELTA_NAMES.get(kind, str(kind))
