"""The sensor that keeps the status asset and the tables' checks current.

It reads the control store alone, so it needs neither a shard nor a worker. It is separate from the table sensor, whose
ticks fail or stall while the source is down.
"""

import hashlib
import json
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

import dagster as dg

from shardferry.assets.check_results import STATE, Result, workflow_state
from shardferry.assets.check_sync import CheckSync
from shardferry.assets.execution import open_move
from shardferry.assets.layout import AssetLayout
from shardferry.assets.names import Names
from shardferry.assets.status import most_urgent, status_of
from shardferry.assets.targets import TargetView, read_tables, source_views
from shardferry.engine.status import seconds_left
from shardferry.errors import ShardferryError
from shardferry.resources import ConnectionsResource

# The daemon looks at its sensors every 5 s, so a tick comes every 10 to 15 s.
_TICK_SECONDS = 9
# New figures are recorded at most this often, and a status that has not changed at all is repeated this often.
_FIGURES_SECONDS, _REPEAT_SECONDS = 15, 600
# The time left is reckoned from this many ticks.
_SAMPLES = 6


@dataclass
class _Cursor:
    """What was last recorded, and when."""

    states: str = ""
    figures: str = ""
    at: float = 0.0
    # For each target table that is being copied, the time and the percentage at the last ticks.
    samples: dict[str, list[tuple[float, float]]] = field(default_factory=dict)

    def is_due(self, states: object, figures: object) -> bool:
        """If so, it takes these for recorded."""
        new, age = (_digest(states), _digest(figures)), time.time() - self.at
        if new[0] == self.states and 0 <= age < (_REPEAT_SECONDS if new[1] == self.figures else _FIGURES_SECONDS):
            return False
        (self.states, self.figures), self.at = new, time.time()
        return True

    def estimate(self, tables: Iterable[TargetView]) -> dict[str, float]:
        """Adds this tick's samples, and returns the seconds left of each copy that has moved."""
        now = time.time()
        copying = {table.name: table.percent or 0.0 for table in tables if table.state == "copying"}
        self.samples = {
            name: [*self.samples.get(name, ()), (now, percent)][-_SAMPLES:] for name, percent in copying.items()
        }
        left = {name: seconds_left(each[0][1], each[-1][1], now - each[0][0]) for name, each in self.samples.items()}
        return {name: seconds for name, seconds in left.items() if seconds is not None}


def status_sensor(
    names: Names, connections: ConnectionsResource, layout: AssetLayout, *, has_stream: bool
) -> dg.SensorDefinition:
    check = dg.AssetCheckKey(names.status, STATE)

    @dg.sensor(
        name=names.status_sensor,
        description="Keeps the status asset and the tables' checks current, whether or not anything is running.",
        minimum_interval_seconds=_TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        cursor = _Cursor(**json.loads(context.cursor or "{}"))
        try:
            with open_move(connections, context.instance) as move:
                tables = read_tables(move)
                listed = {row.name for row in most_urgent(tables.values())}
                status = status_of(move, names, tables, cursor.estimate(tables[n].without_held() for n in listed))
                metadata, state = status.metadata, workflow_state(move, source_views(tables), names)
                states = status.states
                sync = CheckSync(context.instance, names, move, tables)
                sync.sync_tables(layout.tables)
                if has_stream:
                    sync.sync_stream()
        except ShardferryError as error:
            # A tick that failed would leave the last status in view, and green.
            state = Result(dg.AssetCheckSeverity.ERROR, [f"The status cannot be read: {error}"])
            states = metadata = {"workflow": "unknown", "error": str(error)}
        events: list[dg.AssetObservation | dg.AssetMaterialization | dg.AssetCheckEvaluation] = []
        if cursor.is_due([states, state.revision], metadata):
            # Dagster takes a runless result to be about the last materialization, if that is runless too.
            events = [dg.AssetMaterialization(names.status, metadata=metadata), state.evaluation(names, check, None)]
        note = "Recorded the status." if events else "The status has not changed."
        return dg.SensorResult(skip_reason=note, asset_events=events, cursor=json.dumps(asdict(cursor)))

    return sensor


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
