"""The stream's `lag` check. It reads the control store alone, so it needs neither a shard nor a worker."""

from collections.abc import Iterator

import dagster as dg

from shardferry.assets.dagster_private import latest_materialization
from shardferry.assets.execution import open_step
from shardferry.assets.metadata import Metadata, markdown
from shardferry.assets.names import Names
from shardferry.engine.status import table_views
from shardferry.planning.move import Move

CHECK = "lag"


def lag_check(names: Names, bound: float) -> dg.AssetChecksDefinition:
    @dg.multi_asset_check(
        name=names.of("lag_check"),
        specs=[dg.AssetCheckSpec(CHECK, asset=names.stream, description=f"No table is more than {bound:g} s behind.")],
        required_resource_keys={names.resource},
    )
    def check(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        with open_step(context.op_execution_context, names) as step:
            found = evaluate_lag(step.instance, names, step.move)
        yield dg.AssetCheckResult(
            passed=found.passed, metadata=found.metadata, severity=found.severity, description=found.description
        )

    return check


def evaluate_lag(instance: dg.DagsterInstance, names: Names, move: Move) -> dg.AssetCheckEvaluation:
    """A table's lag is the time since it was last known to be caught up, so it grows while nothing runs."""
    bound = move.workflow.max_lag_seconds
    lags = [(lag, view) for table in table_views(move) for view in table.streams if (lag := view.lag) is not None]
    late = [view for lag, view in lags if bound is not None and lag > bound]
    metadata: Metadata = {"max_lag_seconds": bound, "partitions_behind": len(late)}
    description = "No table is being streamed."
    if lags:
        lag, worst = max(lags, key=lambda pair: pair[0])
        metadata |= {"lag_seconds": round(lag, 3), "table": worst.table, "stream": worst.stream.key}
        description = f"{worst.table} is furthest behind: {lag:,.0f} s, on {worst.stream.key}."
        if late and not move.is_started:
            description += " The workflow is stopped."
        if late and worst.reason:
            description += f" It is {worst.state}: {worst.reason}"
    return dg.AssetCheckEvaluation(
        names.stream,
        CHECK,
        not late,
        metadata=metadata,
        target_materialization_data=latest_materialization(instance, names.stream),
        severity=dg.AssetCheckSeverity.ERROR,
        description=markdown(description),
    )
