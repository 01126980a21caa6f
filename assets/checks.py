"""The ops behind the checks: `verify` on each table, `state` on every asset, and `lag` on the stream."""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import dagster as dg

from shardferry.assets import check_results as results
from shardferry.assets.check_results import LAG, STATE, VERIFY, Result
from shardferry.assets.check_sync import CheckSync
from shardferry.assets.dagster_private import latest_materialization
from shardferry.assets.events import report_changes, snapshot_metadata
from shardferry.assets.execution import Event, Step, open_step
from shardferry.assets.layout import TableGroup, partitions_def, streams_in_run
from shardferry.assets.names import Names
from shardferry.assets.targets import Tables, TargetView, members_of, partitions_of, read_tables, source_views
from shardferry.assets.text import markdown, trouble_lines
from shardferry.assets.verify_results import by_partition, partition_verdict, table_verdict
from shardferry.model.flow import Scope, Stream
from shardferry.planning.discovery import discover
from shardferry.verify import Verdict, stored_verdicts, verify

REPAIR = {"repair": dg.Field(bool, False, description="Verify, and write the differing rows again from the source.")}


def verify_checks(names: Names, group: TableGroup) -> dg.AssetChecksDefinition:
    description = markdown(
        f"Compares source and target row by row. Run it with the job {names.of('verify')}. A launch of the table only"
        " shows its last verdict again."
    )
    partitions, tables = partitions_def(group.streams), {names.table(table): table for table in group.tables}
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        specs = [dg.AssetCheckSpec(VERIFY, asset=k, description=description, partitions_def=partitions) for k in tables]

    @dg.multi_asset_check(
        name=names.of(f"checks{group.suffix}"),
        specs=specs,
        can_subset=True,
        config_schema=REPAIR,
        required_resource_keys={names.resource},
    )
    def check(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        op = context.op_execution_context
        chosen = {tables[key.asset_key] for key in context.selected_asset_check_keys}
        streams, repair = streams_in_run(op, group.streams), op.op_config["repair"]
        # Dagster adds an asset's checks to every launch of it, and a verification reads both sides whole.
        moves_rows = not {*tables, names.stream}.isdisjoint(op.job_def.asset_layer.executable_asset_keys)
        with open_step(op, names) as step:
            if moves_rows and not repair:
                step.log.info("Nothing is verified in a run that moves rows. Use `shardferry verify`.")
                yield from _last_verdicts(step, chosen, streams)
            else:
                yield from report_verdicts(step, step.run(lambda: _verify(step, chosen, streams, repair=repair)))

    return check


def _verify(step: Step, targets: Collection[str], streams: Collection[Stream], *, repair: bool) -> list[Verdict]:
    catalog = discover(step.move, max_age=step.engine.runtime.tuning.discover_seconds)
    return verify(step.engine, Scope(members_of(catalog, targets), streams), repair=repair)


def _last_verdicts(step: Step, targets: Collection[str], streams: Collection[Stream]) -> Iterator[Event]:
    tables, streams = read_tables(step.move), set(streams)
    chosen = [table for name, table in tables.items() if name in targets]
    stored = stored_verdicts(step.move, (member for table in chosen for member in table.members))
    for table in chosen:
        if verdicts := by_partition(table, stored):
            yield from (_evaluation(step, table, each) for stream, each in verdicts.items() if stream in streams)
            _record_table(step, tables, table.name, table_verdict(table, verdicts))


def report_verdicts(step: Step, verdicts: Sequence[Verdict]) -> Iterator[Event]:
    """Record the result of each partition and of each table, and fail unless all have passed."""
    workflow, tables = step.move.workflow, read_tables(step.move)
    verified = {(verdict.table, verdict.stream) for verdict in verdicts}
    partitions = [p for p in partitions_of(tables) if any((f.table, f.stream) in verified for f in p.flows)]
    # A verification may catch a stream up. Report those changes first: a later materialization would hide the results.
    yield from report_changes(step, tables, partitions)
    # In snapshot mode no catch-up will report the repaired rows.
    if workflow.target.capabilities.feeds_assets and workflow.mode == "snapshot":
        changed = {(verdict.table, verdict.stream) for verdict in verdicts if verdict.repaired}
        for each in (p for p in partitions if p.is_copied and any((f.table, f.stream) in changed for f in p.flows)):
            key, metadata = step.names.table(each.table), snapshot_metadata(workflow.target, tables[each.table], each)
            yield dg.AssetMaterialization(key, "A repair changed its rows.", metadata, each.stream.key)
    stored = stored_verdicts(step.move, source_views(tables))
    latest = {name: dict(each) for name, each in stored.items()}
    for verdict in verdicts:
        # A verification that was refused or cut short changes no verdict.
        if not (verdict.error and verdict.stream in stored.get(verdict.table, ())):
            latest.setdefault(verdict.table, {})[verdict.stream] = verdict
    shown = {name: by_partition(tables[name], latest) for name in dict.fromkeys(each.table for each in partitions)}
    for partition in partitions:
        yield _evaluation(step, tables[partition.table], shown[partition.table][partition.stream])
    for name in shown:
        _record_table(step, tables, name, table_verdict(tables[name], by_partition(tables[name], stored)))
    compared = len({(workflow.rename.target_of(verdict.table).name, verdict.stream) for verdict in verdicts})
    rows, repaired = sum(v.rows for v in verdicts), sum(v.repaired for v in verdicts)
    step.log.info(f"Compared {rows:,} rows in {compared:,} partitions, and repaired {repaired:,}.")
    if failures := [(verdict.table, verdict.stream, verdict.failure) for verdict in verdicts if verdict.failure]:
        differing = [verdict for verdict in verdicts if verdict.differs]
        remedy = [results.how_to_repair(sorted({verdict.table for verdict in differing}))] if differing else []
        samples = [f"For example, in {v.table}: {v.samples[0]}" for v in differing if v.samples][:3]
        raise step.failure([*remedy, *samples, *trouble_lines("has not passed", failures)], allow_retries=False)


def _evaluation(step: Step, table: TargetView, verdicts: Sequence[Verdict]) -> dg.AssetCheckEvaluation:
    """Of one partition. An AssetCheckResult would get a partition only in a run that has just one."""
    key, partition = dg.AssetCheckKey(step.names.table(table.name), VERIFY), verdicts[0].stream.key
    target = latest_materialization(step.instance, key.asset_key, partition)
    return partition_verdict(table, verdicts).evaluation(step.names, key, target, partition)


def _record_table(step: Step, tables: Tables, name: str, result: Result) -> None:
    """Without the run's id, so that it is the check's newest record even if the run planned one with no partition."""
    key = dg.AssetCheckKey(step.names.table(name), VERIFY)
    target = latest_materialization(step.instance, key.asset_key)
    CheckSync(step.instance, step.names, step.move, tables).record(key, result, target)


def table_state_checks(names: Names, group: TableGroup) -> dg.AssetChecksDefinition:
    tables = {names.table(table): table for table in group.tables}

    def result(step: Step, views: Tables, key: dg.AssetKey) -> Result:
        view = views.get(tables[key])
        return results.table_state(view, names) if view else Result(None, ["The source no longer has the table."])

    description = "Fails while the table is blocked, and warns while it is paused."
    return _store_checks(names, f"table_states{group.suffix}", STATE, tables, description, result)


def workflow_state_check(names: Names, op: str, key: dg.AssetKey) -> dg.AssetChecksDefinition:
    def result(step: Step, views: Tables, _: dg.AssetKey) -> Result:
        return results.workflow_state(step.move, source_views(views), names)

    description = (
        "Fails while a table is blocked or differs. Warns while one is paused, or the workflow is not started."
    )
    return _store_checks(names, op, STATE, [key], description, result)


def lag_check(names: Names, bound: float) -> dg.AssetChecksDefinition:
    def result(step: Step, views: Tables, _: dg.AssetKey) -> Result:
        return results.lag_result(step.move, source_views(views))

    return _store_checks(names, "lag_check", LAG, [names.stream], f"No table is more than {bound:g} s behind.", result)


def _store_checks(
    names: Names,
    op: str,
    name: str,
    keys: Collection[dg.AssetKey],
    description: str,
    result: Callable[[Step, Tables, dg.AssetKey], Result],
) -> dg.AssetChecksDefinition:
    """Checks that read only the control store. A sensor keeps them current, so this op need never run."""

    @dg.multi_asset_check(
        name=names.of(op),
        specs=[dg.AssetCheckSpec(name, asset=key, description=description) for key in keys],
        can_subset=True,
        required_resource_keys={names.resource},
    )
    def check(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        with open_step(context.op_execution_context, names) as step:
            views = read_tables(step.move)
            for key in context.selected_asset_check_keys:
                found = result(step, views, key.asset_key).evaluation(names, key, None)
                yield dg.AssetCheckResult(
                    asset_key=key.asset_key,
                    passed=found.passed,
                    metadata=found.metadata,
                    severity=found.severity,
                    description=found.description,
                )

    return check
