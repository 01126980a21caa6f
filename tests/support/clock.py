"""Clocks that spare a test the engine's waits."""

import heapq
import itertools
import threading

from shardferry.clock import Clock

_EPOCH = 1_800_000_000
# An engine that retries or waits for ever fails its test at this time.
_LAST_SECOND = 20_000
# Setting an Event does not notify the clock, so a thread that waits for the others looks at its Event this often.
_REAL_POLL_SECONDS = 0.05
_LONG_WAIT_SECONDS, _HURRIED_SECONDS = 3, 0.1


class HurriedClock(Clock):
    """The real clock, except that long waits end early. A lake's follower would gather changes for 5 s each time."""

    def wait(self, event, seconds):
        return event.wait(seconds if seconds < _LONG_WAIT_SECONDS else _HURRIED_SECONDS)


class FakeClock(Clock):
    """A clock for tests of scheduling, which starts at 0, and moves only by jumping to the end of a wait.

    It jumps once as many threads are waiting as `threads` says, and wakes only the one whose wait ends first. So the
    threads run one at a time, in the same order in every run of a test.
    """

    def __init__(self):
        self.threads = 1
        self._now = 0.0
        self._changed = threading.Condition()
        self._order = itertools.count()
        self._waiting = []
        self._alarms = []

    def at(self, time, action):
        """Call `action` when the clock reaches this time, before any wait that ends then."""
        with self._changed:
            heapq.heappush(self._alarms, (time, next(self._order), action))

    def now(self):
        return self._now

    def wall_time(self):
        return _EPOCH + self._now

    def sleep(self, seconds):
        self.wait(threading.Event(), seconds)

    def wait(self, event, seconds):
        with self._changed:
            end = self._now + seconds
            assert end < _LAST_SECOND, "the run does not end"
            # Of two waits that end together, the shorter is first, whichever thread came first.
            ours = end, seconds, next(self._order)
            self._waiting.append(ours)
            self._changed.notify_all()
            try:
                while not event.is_set():
                    if len(self._waiting) < self.threads or ours != min(self._waiting):
                        self._changed.wait(_REAL_POLL_SECONDS)
                    elif self._alarms and self._alarms[0][0] <= end:
                        time, _, action = heapq.heappop(self._alarms)
                        self._now = max(self._now, time)
                        action()
                        self._changed.notify_all()
                    else:
                        self._now = end
                        return False
                return True
            finally:
                self._waiting.remove(ours)
