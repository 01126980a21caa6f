"""The sensor that keeps the stream's `lag` check current. A check inside the stream's run would fall silent with it."""

import json
import time

import dagster as dg

from shardferry.assets.check_results import LAG, lag_result
from shardferry.assets.dagster_private import latest_materialization
from shardferry.assets.execution import open_move
from shardferry.assets.names import Names
from shardferry.engine.status import table_views
from shardferry.resources import ConnectionsResource

_TICK_SECONDS = 14
# The figure is recorded again once it is off by this many seconds and this share, or is this old.
_TOLERANCE_SECONDS, _TOLERANCE_SHARE, _REPEAT_SECONDS = 1.0, 0.02, 300


def lag_sensor(names: Names, connections: ConnectionsResource) -> dg.SensorDefinition:
    """It reads the control store alone, so it needs neither a shard nor a worker."""

    @dg.sensor(
        name=names.of("lag_sensor"),
        description="Records the stream's lag check, whether or not anything is running.",
        minimum_interval_seconds=_TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        with open_move(connections, context.instance) as move:
            result = lag_result(move, table_views(move))
        # Dagster drops a result from view at the asset's next materialization.
        target, lag = latest_materialization(context.instance, names.stream), result.metadata.get("lag_seconds", 0)
        state = [result.severity is None, target and target.storage_id, time.time() // _REPEAT_SECONDS]
        *last_state, last_lag = json.loads(context.cursor or "[0]")
        if state == last_state and abs(lag - last_lag) < max(_TOLERANCE_SECONDS, _TOLERANCE_SHARE * lag):
            return dg.SensorResult(skip_reason=f"The check still {'passes' if state[0] else 'fails'}.")
        evaluation = result.evaluation(names, dg.AssetCheckKey(names.stream, LAG), target)
        return dg.SensorResult(asset_events=[evaluation], cursor=json.dumps([*state, lag]))

    return sensor
