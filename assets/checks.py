"""Verification, as an asset check on each table, with a result for each partition."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from shardferry.assets.dagster_private import latest_materialization
from shardferry.assets.events import Event, Metadata, report_changes
from shardferry.assets.execution import Step, markdown, open_step
from shardferry.assets.layout import TableGroup, partitions_def, streams_in_run
from shardferry.assets.names import Names
from shardferry.engine.status import pending_work
from shardferry.model.flow import Scope
from shardferry.verify import Verdict, verify

CHECK = "verify"
REPAIR = {"repair": dg.Field(bool, False, description="Write the differing rows again from the source.")}
_COUNTS = ("rows", "missing", "extra", "changed", "misplaced", "left_out", "hot", "repaired")


def verify_checks(names: Names, group: TableGroup) -> dg.AssetChecksDefinition:
    description = f"Compares source and target row by row. Run it with the job {names.of('verify')}."
    partitions, tables = partitions_def(group.streams), {names.table(table): table for table in group.tables}
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        specs = [dg.AssetCheckSpec(CHECK, asset=k, description=description, partitions_def=partitions) for k in tables]

    @dg.multi_asset_check(
        name=names.of(f"checks{group.suffix}"),
        specs=specs,
        can_subset=True,
        config_schema=REPAIR,
        required_resource_keys={names.resource},
    )
    def check(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        op = context.op_execution_context
        # Dagster adds an asset's checks to every backfill of it, and a verification reads both sides whole.
        if not {*tables, names.stream}.isdisjoint(op.job_def.asset_layer.executable_asset_keys):
            op.log.info(f"Nothing is verified in a run that moves rows. Use the job {names.of('verify')}.")
            return
        chosen = {tables[key.asset_key] for key in context.selected_asset_check_keys}
        streams, repair = streams_in_run(op, group.streams), op.op_config["repair"]
        with open_step(op, names) as step:
            verdicts = step.run(lambda: verify(step.engine, Scope(chosen, streams), repair=repair))
            yield from evaluations(step, verdicts)

    return check


def evaluations(step: Step, verdicts: Sequence[Verdict]) -> Iterator[Event]:
    """The check's result for each partition. An AssetCheckResult would get a partition only in a run that has just one.

    Runless events would not do either: Dagster stores one runless result for a partition, and refuses the next.
    """
    workflow, verified = step.move.workflow, {(verdict.table, verdict.stream) for verdict in verdicts}
    # A verification may catch a stream up. Report those changes first: a later materialization would hide the results.
    views = (view for view in pending_work(step.move, include_live=True) if (view.table, view.stream) in verified)
    yield from report_changes(step, views)
    for verdict in verdicts:
        key, partition = step.names.table(verdict.table), verdict.stream.key
        # In snapshot mode no catch-up will report the repaired rows.
        if verdict.repaired and workflow.target.capabilities.feeds_assets and workflow.mode == "snapshot":
            yield dg.AssetMaterialization(key, description="A repair changed its rows.", partition=partition)
        is_unknown = verdict.error and not verdict.differences
        yield dg.AssetCheckEvaluation(
            key,
            CHECK,
            verdict.passed,
            metadata=_metadata(verdict),
            target_materialization_data=latest_materialization(step.instance, key, partition),
            severity=dg.AssetCheckSeverity.WARN if is_unknown else dg.AssetCheckSeverity.ERROR,
            description=_description(verdict),
            partition=partition,
        )


def _description(verdict: Verdict) -> str:
    if verdict.error:
        return markdown(f"Not verified: {verdict.error}")
    return markdown(verdict.failure or ("The differing rows were repaired." if verdict.repaired else "Equal."))


def _metadata(verdict: Verdict) -> Metadata:
    metadata: Metadata = {name: getattr(verdict, name) for name in _COUNTS}
    if verdict.samples:
        metadata["samples"] = dg.MetadataValue.json([str(sample) for sample in verdict.samples])
    if verdict.keys_file:
        metadata["keys_file"] = dg.MetadataValue.path(verdict.keys_file)
    return metadata
