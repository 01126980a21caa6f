"""What the workers of one direction of a workflow share."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from shardferry.clock import Clock
from shardferry.engine.limiter import BatchLimiter
from shardferry.engine.primaries import SharedPrimaries
from shardferry.engine.retry import RetryPolicy
from shardferry.engine.totals import Totals
from shardferry.engine.tuning import Tuning
from shardferry.planning.connection_budget import max_workers
from shardferry.planning.move import Move
from shardferry.state import StreamStatus

Observer = Callable[[StreamStatus], object]


@dataclass(frozen=True)
class Runtime:
    """A move, and the signals and limits under which this process works on it."""

    move: Move
    stop: threading.Event
    clock: Clock
    tuning: Tuning
    limiter: BatchLimiter
    primaries: SharedPrimaries
    # Each is called with each new status, in the worker's thread.
    observers: tuple[Observer, ...] = ()
    totals: Totals = field(default_factory=Totals)
    # The causes that have been warned of, and need no second warning.
    warned: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, move: Move, stop: threading.Event, clock: Clock, tuning: Tuning) -> Self:
        slots = max(1, max_workers(move.workflow) // move.workflow.target.capabilities.worker_cost)
        limiter = BatchLimiter(slots, tuning.batch_slot_seconds, clock)
        return cls(move, stop, clock, tuning, limiter, SharedPrimaries(move.connections))

    def sleep(self, seconds: float) -> bool:
        """Returns whether the run has been stopped, which also ends the sleep."""
        return self.clock.wait(self.stop, seconds)

    def retry_policy(self, timeout: float | None = None) -> RetryPolicy:
        """With the workflow's `retry_seconds`, unless another timeout is given."""
        timeout = self.move.workflow.retry_seconds if timeout is None else timeout
        return RetryPolicy(self.move.name, timeout, self.stop, self.clock, self.tuning)
