"""How long a cutover may queue for a lock, and how long it then pauses.

The application's queries queue behind our waiting request. So each try is short, and is followed by a far longer pause.
"""

import time
from collections.abc import Callable

FIRST_TRY_SECONDS = 0.25
_SHORTEST_TRY_SECONDS = 0.1
_BRIEF_TRY_SECONDS = 0.04
LONGEST_TRY_SECONDS = 4
# The application is to lose at most a tenth of the time. The rest is room for ending a try, which is not instant.
_PAUSE_FACTOR = 12
POLL_SECONDS = 0.05


class Backoff:
    """The lengths of the tries at one lock and of the pauses between them, up to a `time.monotonic()` deadline."""

    def __init__(self, deadline: float, *, waits_per_try: int = 1, is_brief: bool = False) -> None:
        """With `is_brief`, tries are too short to be noticed for the first half of the time, and then grow."""
        self._brief_until = (time.monotonic() + deadline) / 2 if is_brief else 0.0
        self._deadline, self._waits_per_try = deadline, waits_per_try
        self._seconds = FIRST_TRY_SECONDS
        self._pause_until = 0.0

    @property
    def seconds(self) -> float:
        """How long the next try may wait. Near the deadline it shrinks, since there is less time left to pause in."""
        if time.monotonic() < self._brief_until:
            return _BRIEF_TRY_SECONDS
        affordable = (self._deadline - time.monotonic()) / (_PAUSE_FACTOR + 1) / self._waits_per_try
        return max(_SHORTEST_TRY_SECONDS, min(self._seconds, affordable))

    def lengthen(self) -> None:
        """Call it after a try has timed out, so that a table with longer transactions can be locked too."""
        if time.monotonic() >= self._brief_until:
            self._seconds = min(2 * self._seconds, LONGEST_TRY_SECONDS)

    def pause(self, stalled_seconds: float, is_free: Callable[[], bool]) -> bool:
        """Sleep after a try that kept others waiting for this long. Returns whether there is time for another.

        The pause ends early once `is_free`, which must keep nobody waiting. If the next try fails all the same, the
        rest of this pause is added to the next, which is then served in full.
        """
        now = time.monotonic()
        may_end_early = self._pause_until <= now
        self._pause_until = max(now, self._pause_until) + stalled_seconds * _PAUSE_FACTOR
        while (left := min(self._pause_until, self._deadline) - time.monotonic()) > 0:
            time.sleep(min(left, POLL_SECONDS))
            # Call `is_free` even in a pause that must run in full: it raises as soon as its connection is closed.
            if is_free() and may_end_early:
                break
        return time.monotonic() < self._deadline
