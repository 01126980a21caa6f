"""The snapshot assets: one for each table, with a partition for each of its streams."""

from collections import Counter
from collections.abc import Iterator

import dagster as dg

from shardferry.assets.copies import finished_partitions, note_reported
from shardferry.assets.execution import Step, blocked_lines, open_step, summary
from shardferry.assets.filters import apply_filters, filter_schema
from shardferry.assets.layout import TableGroup, partitions_def, streams_in_run
from shardferry.assets.metadata import kinds_of, table_description, table_metadata
from shardferry.assets.names import Names
from shardferry.assets.results import Event, record
from shardferry.engine.report import Outcome
from shardferry.engine.run import Copied
from shardferry.model.flow import Scope
from shardferry.planning.catalog import Catalog
from shardferry.planning.discovery import discover
from shardferry.resources.lake import TABLE_LABEL

# Each partition costs Dagster two events, and storing those is most of a small run's time.
_TABLE_PARTITIONS_PER_RUN = 2000


def snapshot_assets(names: Names, catalog: Catalog, group: TableGroup) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=names.of(f"tables{group.suffix}"),
        specs=[_spec(names, catalog, table) for table in group.tables],
        partitions_def=partitions_def(group.streams),
        backfill_policy=_backfill_policy(group),
        can_subset=True,
        config_schema=filter_schema(catalog.workflow),
        required_resource_keys={names.resource},
    )
    def copy(context: dg.AssetExecutionContext) -> Iterator[Event]:
        selected, streams = context.selected_asset_keys, streams_in_run(context, group.streams)
        tables = {table for table in group.tables if names.table(table) in selected}
        run_config = context.op_execution_context.op_config
        with open_step(context, names) as step:
            move = step.move

            def work() -> list[Outcome]:
                discover(move).check()
                if changed := apply_filters(move, catalog.workflow, run_config):
                    step.log.info(f"The filters have changed for: {', '.join(changed)}.")
                move.note_launch()
                return step.drive(Scope(tables, streams), Copied())

            outcomes = step.run(work)
            finished = finished_partitions(step, outcomes)
            for table, partitions in finished.items():
                yield from record(context, names.table(table), partitions)
            note_reported(step, outcomes, finished)
            step.conclude(outcomes)
            _explain_absent(step, tables)

    return copy


def _explain_absent(step: Step, tables: set[str]) -> None:
    """Report the tables that had assets when the definitions were loaded, and have no plan now."""
    catalog = step.move.catalog()
    entries = {table: catalog.entries.get(table) for table in sorted(tables - catalog.planned.keys())}
    for table, entry in entries.items():
        if not (entry and entry.blocked):
            step.log.warning(f"{table} is skipped: {entry.reason if entry else 'it was dropped on the source'}")
    if blocked := blocked_lines(entries.values()):
        raise dg.Failure(summary(blocked))


def _spec(names: Names, catalog: Catalog, table: str) -> dg.AssetSpec:
    # A run keeps the assets that it was launched with, and the table may have gone since.
    spec = catalog.planned.get(table)
    asset = dg.AssetSpec(
        names.table(table),
        description=table_description(catalog, spec) if spec else None,
        metadata=table_metadata(catalog, spec) if spec else None,
        group_name=names.base,
        kinds=kinds_of(catalog.workflow),
        skippable=True,
    )
    if not catalog.workflow.target.capabilities.feeds_assets:
        return asset
    return asset.merge_attributes(metadata={TABLE_LABEL: table}).with_io_manager_key(names.io_manager)


def _backfill_policy(group: TableGroup) -> dg.BackfillPolicy:
    """A run reads a source shard once for all its targets, so a run must have room for all of them."""
    widest = max(Counter(stream.source for stream in group.streams).values())
    limit = max(_TABLE_PARTITIONS_PER_RUN // len(group.tables) // widest, 1) * widest
    return dg.BackfillPolicy.single_run() if limit >= len(group.streams) else dg.BackfillPolicy.multi_run(limit)
