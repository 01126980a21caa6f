"""What an engine has written so far, for a caller that reports while a run lasts."""

import threading
from collections import Counter, defaultdict
from collections.abc import Mapping

from shardferry.model.flow import Stream


class Totals:
    """By flow, the sums of `Outcome`'s figures over all of an engine's runs. Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._figures: dict[tuple[str, Stream], Counter[str]] = defaultdict(Counter)

    def add(self, table: str, stream: Stream, figures: Mapping[str, float]) -> None:
        with self._lock:
            self._figures[table, stream].update(figures)

    def read(self) -> dict[tuple[str, Stream], Counter[str]]:
        with self._lock:
            return {flow: figures.copy() for flow, figures in self._figures.items()}
