"""Turns at work of which only a few may be in hand at once."""

import threading
import time
from collections import deque

# Its holder may be waiting for a target that is stuck. That must not hold up other shards for good.
_LAPSE_SECONDS = 30.0
_POLL_SECONDS = 0.2


class Turns:
    """Given in the order in which they were asked for. One that is held for long no longer counts."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._changed = threading.Condition()
        self._queue: deque[object] = deque()
        self._taken_at: dict[object, float] = {}

    def take_if_free(self, holder: object) -> bool:
        """Returns whether the holder has a turn, new or old."""
        with self._changed:
            now = time.monotonic()
            is_next = not self._queue or self._queue[0] is holder
            if is_next and sum(now - since < _LAPSE_SECONDS for since in self._taken_at.values()) < self._count:
                self._taken_at.setdefault(holder, now)
            return holder in self._taken_at

    def take(self, holder: object, stop: threading.Event) -> bool:
        """Waits for a turn. Returns False if stopped first."""
        with self._changed:
            self._queue.append(holder)
            try:
                while not stop.is_set():
                    if self.take_if_free(holder):
                        return True
                    self._changed.wait(_POLL_SECONDS)
                return False
            finally:
                self._queue.remove(holder)
                self._changed.notify_all()

    def give_back(self, holder: object) -> None:
        with self._changed:
            if self._taken_at.pop(holder, None) is not None:
                self._changed.notify_all()
