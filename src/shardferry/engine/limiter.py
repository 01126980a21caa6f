"""Bound a process's memory by limiting how many large batches of changes it holds at once."""

import threading
from collections import deque

from shardferry.clock import Clock

_POLL_SECONDS = 0.2


class BatchLimiter:
    """A semaphore that serves workers in order of arrival, and frees a slot that has been held for too long."""

    def __init__(self, slots: int, expiry_seconds: float, clock: Clock) -> None:
        self._slots, self._expiry_seconds, self._clock = slots, expiry_seconds, clock
        self._changed = threading.Condition()
        self.waiting: deque[object] = deque()
        self._acquired_at: dict[object, float] = {}

    def try_acquire(self, holder: object) -> bool:
        """Returns whether the holder has a slot, new or old."""
        with self._changed:
            now = self._clock.now()
            in_use = sum(now - since < self._expiry_seconds for since in self._acquired_at.values())
            if in_use < self._slots and (not self.waiting or self.waiting[0] is holder):
                self._acquired_at.setdefault(holder, now)
            return holder in self._acquired_at

    def acquire(self, holder: object, stop: threading.Event) -> bool:
        """Waits for a slot. Returns False if stopped first."""
        with self._changed:
            self.waiting.append(holder)
            try:
                while not stop.is_set():
                    if self.try_acquire(holder):
                        return True
                    self._changed.wait(_POLL_SECONDS)
                return False
            finally:
                self.waiting.remove(holder)
                self._changed.notify_all()

    def release(self, holder: object) -> None:
        with self._changed:
            if self._acquired_at.pop(holder, None) is not None:
                self._changed.notify_all()
