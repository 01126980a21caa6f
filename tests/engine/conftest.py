"""The engine between in-memory servers, on a fake clock."""

from contextlib import ExitStack

import pytest

from support.memory.simulation import Simulation


@pytest.fixture
def simulate(tmp_path):
    """Makes a Simulation, which lasts until the test ends."""
    with ExitStack() as closing:
        yield lambda tables, **options: Simulation(tmp_path, closing, tables, **options)
