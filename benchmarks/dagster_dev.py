"""A case's workflow under `shardferry dev`, with Dagster's real daemon."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg

from benchmarks.rig import Rig, shardferry
from benchmarks.sheet import WrongResult
from shardferry.config import load_config
from shardferry.local.server import free_port
from shardferry.pipelines.dev_server import dev_server, own_home

_TIMEOUT_SECONDS = 1800


@contextmanager
def started_in_dagster(rig: Rig, path: Path) -> Iterator[dg.DagsterInstance]:
    rig.measure(shardferry("plan", path))
    config = load_config(path)
    home = own_home(config)
    with (
        dg.DagsterInstance.from_config(str(home)) as instance,
        (path.parent / "dagster.log").open("wb") as log,
        dev_server(config, home, free_port(), log),
    ):
        # Only now: a sensor that ticks before the webserver listens launches a plain run, and no backfill.
        rig.measure(shardferry("start", path))
        yield instance


def await_dagster(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise WrongResult(f"Dagster had not finished after {_TIMEOUT_SECONDS} s")
        time.sleep(0.5)
