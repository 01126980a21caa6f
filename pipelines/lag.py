"""The stream's `lag` check, and the sensor that keeps it current.

The check reads the control store alone, so it needs neither a shard nor a worker. It has a sensor because a check
inside the stream's run would fall silent with the stream.
"""

import json
import time
from collections.abc import Iterator

import dagster as dg

from shardferry.assets.dagster_private import latest_materialization
from shardferry.assets.events import Metadata
from shardferry.assets.execution import markdown, open_move, open_step
from shardferry.assets.names import Names
from shardferry.engine.status import table_views
from shardferry.planning.move import Move
from shardferry.resources import ConnectionsResource

_CHECK = "lag"
_TICK_SECONDS = 15
# A result that has not changed is recorded again this often, to refresh its figure.
_REPEAT_SECONDS = 300


def lag_check(names: Names, bound: float) -> dg.AssetChecksDefinition:
    @dg.multi_asset_check(
        name=names.of("lag_check"),
        specs=[dg.AssetCheckSpec(_CHECK, asset=names.stream, description=f"No table is more than {bound:g} s behind.")],
        required_resource_keys={names.resource},
    )
    def check(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        with open_step(context.op_execution_context, names) as step:
            found = _evaluate(step.instance, names, step.move)
        yield dg.AssetCheckResult(
            passed=found.passed, metadata=found.metadata, severity=found.severity, description=found.description
        )

    return check


def lag_sensor(names: Names, connections: ConnectionsResource) -> dg.SensorDefinition:
    """It is separate from the table sensor, whose ticks fail or stall while the source is down."""

    @dg.sensor(
        name=names.of("lag_sensor"),
        description="Records the stream's lag check, whether or not anything is running.",
        minimum_interval_seconds=_TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        with open_move(connections, context.instance) as move:
            found = _evaluate(context.instance, names, move)
        # Dagster drops a result from view at the asset's next materialization.
        target = found.target_materialization_data
        cursor = json.dumps([found.passed, target and target.storage_id, time.time() // _REPEAT_SECONDS])
        if cursor == context.cursor:
            return dg.SensorResult(skip_reason=f"The check still {'passes' if found.passed else 'fails'}.")
        return dg.SensorResult(asset_events=[found], cursor=cursor)

    return sensor


def _evaluate(instance: dg.DagsterInstance, names: Names, move: Move) -> dg.AssetCheckEvaluation:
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
        _CHECK,
        not late,
        metadata=metadata,
        target_materialization_data=latest_materialization(instance, names.stream),
        severity=dg.AssetCheckSeverity.ERROR,
        description=markdown(description),
    )
