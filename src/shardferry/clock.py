"""Time, as the engine sees it. Tests of scheduling give it a clock that never really waits."""

import threading
import time


class Clock:
    """The machine's real clocks."""

    def now(self) -> float:
        """Seconds on a clock that never goes back, for intervals and deadlines."""
        return time.monotonic()

    def wall_time(self) -> float:
        """Seconds since 1970, for times that are stored and shown."""
        return time.time()

    def wait(self, event: threading.Event, seconds: float) -> bool:
        """Wait until the event is set or the time has passed. Returns whether it is set."""
        return event.wait(seconds)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
