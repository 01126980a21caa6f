"""What Dagster's sensor remembers between ticks."""

import random

from shardferry.state import ControlStore
from shardferry.state.sensor_state import SensorState


def test_times_come_back_to_the_last_bit(store_url):
    """One that did not would be announced again at every tick. SQLite reads the first as 1798189966.3020191."""
    chance = random.Random(0)
    times = [1798189966.302019, *(1.8e9 + chance.random() * 1e6 for _ in range(2000))]
    saved = {(f"t{number}", "-_to_-"): at for number, at in enumerate(times)}
    with ControlStore(store_url) as store:
        sensor_state = SensorState(store, "move", "")
        sensor_state.save_reported(saved | {("unknown", "-_to_-"): None})
        sensor_state.save_reported_changes(saved)
        assert sensor_state.reported() == saved | {("unknown", "-_to_-"): None}
        assert sensor_state.reported_changes() == saved
