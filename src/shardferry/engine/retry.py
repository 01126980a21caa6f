"""The one retry policy: exponential back-off with jitter, until a timeout or a stop."""

import logging
import random
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential

from shardferry.clock import Clock
from shardferry.engine.tuning import Tuning
from shardferry.errors import ShardferryError, TransientError

_log = logging.getLogger(__name__)
_T = TypeVar("_T")


def backoff_seconds(failures: int, *, first: float, longest: float) -> float:
    """The wait after so many failures in a row, for work that is retried from a later tick or pass."""
    state = RetryCallState(Retrying(), None, (), {})
    state.attempt_number = failures
    return wait_exponential(multiplier=first, max=longest)(state)


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, TransientError)


@dataclass(frozen=True)
class RetryPolicy:
    """How one workflow retries after a fault that may pass."""

    workflow: str
    # For how long to go on failing. A follower's is infinite.
    timeout: float
    stop: threading.Event
    clock: Clock
    tuning: Tuning

    def call(
        self,
        work: Callable[[], _T],
        may_pass: Callable[[BaseException], bool] = _is_transient,
        progress: Callable[[], int] = lambda: 0,
    ) -> _T:
        """Raises the last error once the timeout has passed, or the run is stopped.

        If the figure that `progress` returns has changed during an attempt, the timeout starts again at its error.
        """
        failing_since, failures, work_done = self.clock.now(), 0, progress()

        def gives_up(_: RetryCallState) -> bool:
            nonlocal failing_since, failures, work_done
            if work_done != progress():
                failing_since, failures, work_done = self.clock.now(), 0, progress()
            failures += 1
            return self.stop.is_set() or self.clock.now() - failing_since >= self.timeout

        def back_off(state: RetryCallState) -> None:
            error = state.outcome and state.outcome.exception()
            assert isinstance(error, ShardferryError)
            self.back_off(error, failures)

        return Retrying(retry=retry_if_exception(may_pass), stop=gives_up, before_sleep=back_off, reraise=True)(work)

    def back_off(self, error: ShardferryError, failures: int) -> None:
        """Log the error, and wait."""
        wait = backoff_seconds(
            failures, first=self.tuning.first_retry_seconds, longest=self.tuning.longest_retry_seconds
        )
        _log.warning("%s. Trying again in %.1f s.", str(error.at(workflow=self.workflow)).rstrip("."), wait)
        self.clock.wait(self.stop, wait * random.uniform(0.8, 1.2))
