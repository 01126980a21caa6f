"""Short ways to run the engine in this process, and to read its outcomes."""

import pytest

from shardferry.engine.run import CaughtUp, Copied, Stopped, Synced
from shardferry.engine.tuning import Tuning
from shardferry.model.flow import Scope

# Tests wait for conditions, so the engine may look for them more often than it does in production.
_QUICK = {
    "claim_seconds": 0.5,
    "discover_seconds": 1.0,
    "blocked_retry_seconds": 2.0,
    "reconnect_seconds": 1.0,
    "longest_retry_seconds": 1.0,
    "wait_seconds": 0.2,
}
_this_test = {}


def tuning():
    return Tuning(**_QUICK | _this_test)


@pytest.fixture
def tune():
    """`tune(field=value)` sets the Tuning of the engines that the test goes on to make."""
    yield _this_test.update
    _this_test.clear()


def snapshot(engine, **scope):
    return engine.outcomes(Scope(**scope), until=Copied(waits=False))


def catch_up(engine, **scope):
    return engine.outcomes(Scope(**scope), until=CaughtUp())


def sync(engine):
    return engine.outcomes(until=Synced())


def follow(engine):
    return engine.outcomes(until=Stopped())


def result(outcome):
    """An outcome in one word, to compare several at once."""
    if outcome.is_done:
        return "done"
    return "busy" if outcome.is_claimed_elsewhere else "pending" if outcome.has_work_left else outcome.state
