"""The ops behind the checks: `verify` on each table, `state` on every asset, and `lag` on the stream."""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import dagster as dg

from shardferry.assets import check_results as results
from shardferry.assets.check_results import LAG, STATE, VERIFY, Result
from shardferry.assets.check_sync import CheckSync
from shardferry.assets.dagster_private import latest_materialization
from shardferry.assets.events import Tables, flows_of, read_tables, report_changes, snapshot_metadata
from shardferry.assets.execution import Event, Step, open_step
from shardferry.assets.layout import TableGroup, partitions_def, streams_in_run
from shardferry.assets.names import Names
from shardferry.assets.text import markdown, trouble_lines
from shardferry.model.flow import Scope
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
        scope, repair = Scope(chosen, streams_in_run(op, group.streams)), op.op_config["repair"]
        # Dagster adds an asset's checks to every launch of it, and a verification reads both sides whole.
        moves_rows = not {*tables, names.stream}.isdisjoint(op.job_def.asset_layer.executable_asset_keys)
        with open_step(op, names) as step:
            if moves_rows and not repair:
                step.log.info("Nothing is verified in a run that moves rows. Use `shardferry verify`.")
                yield from _last_verdicts(step, scope)
            else:
                yield from report_verdicts(step, step.run(lambda: verify(step.engine, scope, repair=repair)))

    return check


def _last_verdicts(step: Step, scope: Scope) -> Iterator[Event]:
    tables = read_tables(step.move)
    stored = stored_verdicts(step.move, (table for name, table in tables.items() if scope.has_table(name)))
    verdicts = [verdict for each in stored.values() for stream, verdict in each.items() if scope.has_stream(stream)]
    yield from (_evaluation(step, verdict) for verdict in verdicts)
    for name, each in stored.items():
        _record_table(step, tables, name, results.table_verdict(tables[name], each))


def report_verdicts(step: Step, verdicts: Sequence[Verdict]) -> Iterator[Event]:
    """Record the result of each partition and of each table, and fail unless all have passed."""
    workflow, tables = step.move.workflow, read_tables(step.move)
    verified = {(v.table, v.stream): v for v in verdicts if v.table in tables and tables[v.table].streams}
    views = [view for view in flows_of(tables) if (view.table, view.stream) in verified]
    # A verification may catch a stream up. Report those changes first: a later materialization would hide the results.
    yield from report_changes(step, tables, views)
    # In snapshot mode no catch-up will report the repaired rows.
    if workflow.target.capabilities.feeds_assets and workflow.mode == "snapshot":
        for view in (view for view in views if verified[view.table, view.stream].repaired):
            key, metadata = step.names.table(view.table), snapshot_metadata(workflow.target, tables[view.table], view)
            yield dg.AssetMaterialization(key, "A repair changed its rows.", metadata, view.stream.key)
    stored = stored_verdicts(step.move, tables.values())
    for verdict in verified.values():
        # A verification that was refused or cut short changes no verdict.
        last = stored.get(verdict.table, {}).get(verdict.stream) if verdict.error else None
        yield _evaluation(step, last or verdict)
    for name in dict.fromkeys(table for table, _ in verified):
        _record_table(step, tables, name, results.table_verdict(tables[name], stored.get(name, {})))
    rows, repaired = sum(v.rows for v in verdicts), sum(v.repaired for v in verdicts)
    step.log.info(f"Compared {rows:,} rows in {len(verdicts):,} partitions, and repaired {repaired:,}.")
    if failures := [(verdict.table, verdict.stream, verdict.failure) for verdict in verdicts if verdict.failure]:
        differing = [verdict for verdict in verdicts if verdict.differs]
        remedy = [results.how_to_repair(sorted({verdict.table for verdict in differing}))] if differing else []
        samples = [f"For example, in {v.table}: {v.samples[0]}" for v in differing if v.samples][:3]
        raise step.failure([*remedy, *samples, *trouble_lines("has not passed", failures)], allow_retries=False)


def _evaluation(step: Step, verdict: Verdict) -> dg.AssetCheckEvaluation:
    """An AssetCheckResult would get a partition only in a run that has just one."""
    key, partition = dg.AssetCheckKey(step.names.table(verdict.table), VERIFY), verdict.stream.key
    target = latest_materialization(step.instance, key.asset_key, partition)
    return results.partition_verdict(verdict).evaluation(step.names, key, target, partition)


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
        return results.workflow_state(step.move, views.values(), names)

    description = (
        "Fails while a table is blocked or differs. Warns while one is paused, or the workflow is not started."
    )
    return _store_checks(names, op, STATE, [key], description, result)


def lag_check(names: Names, bound: float) -> dg.AssetChecksDefinition:
    def result(step: Step, views: Tables, _: dg.AssetKey) -> Result:
        return results.lag_result(step.move, views.values())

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
