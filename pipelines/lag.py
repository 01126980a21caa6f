"""The sensor that keeps the `lag` check current. A check inside the stream's run would fall silent with the stream."""

import json
import time

import dagster as dg

from shardferry.assets.execution import open_move
from shardferry.assets.lag import evaluate_lag
from shardferry.assets.names import Names
from shardferry.resources import ConnectionsResource

_TICK_SECONDS = 15
# A result that has not changed is recorded again this often, to refresh its figure.
_REPEAT_SECONDS = 300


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
            found = evaluate_lag(context.instance, names, move)
        # Dagster drops a result from view at the asset's next materialization.
        target = found.target_materialization_data
        cursor = json.dumps([found.passed, target and target.storage_id, time.time() // _REPEAT_SECONDS])
        if cursor == context.cursor:
            return dg.SensorResult(skip_reason=f"The check still {'passes' if found.passed else 'fails'}.")
        return dg.SensorResult(asset_events=[found], cursor=cursor)

    return sensor
