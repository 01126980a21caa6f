"""Tell the control store, the observer and the caller how each table is doing on each stream."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from shardferry.errors import ShardferryError
from shardferry.planning.catalog import reason_of
from shardferry.planning.move import Move
from shardferry.planning.streams import Stream
from shardferry.state import StreamStatus

Result = Literal["done", "pending", "paused", "busy", "blocked"]


@dataclass(frozen=True)
class Outcome:
    """What one call did for a table on a stream.

    `pending` has a copy or indexes still to do, and `busy` belongs to another run. The figures are this call's.
    """

    table: str
    stream: Stream
    result: Result
    status: StreamStatus
    reason: str | None = None
    rows: int = 0
    bytes: int = 0
    # Keys read again by the catch-up, whether their rows stayed, went, or belong to another target.
    keys: int = 0
    seconds: float = 0.0


def merge_outcomes(outcomes: dict[tuple[str, Stream], Outcome], new: Iterable[Outcome]) -> None:
    """The newer result stands, and the figures add up."""
    for outcome in new:
        old = outcomes.get(key := (outcome.table, outcome.stream))
        names = ("rows", "bytes", "keys", "seconds") if old else ()
        outcomes[key] = replace(outcome, **{name: getattr(old, name) + getattr(outcome, name) for name in names})


class Report:
    """For one source shard. It outlives retries, so that their figures add up."""

    def __init__(self, move: Move, source: str) -> None:
        self._move, self._source = move, source
        self._statuses: dict[tuple[str, str], StreamStatus] = {}
        self._outcomes: dict[tuple[str, str], Outcome] = {}
        self._unsaved: set[tuple[str, str]] = set()
        self._saved_at = 0.0
        self.reload()

    def reload(self) -> None:
        stored = {
            (status.table, status.target): status for status in self._move.store.statuses(self._move.name, self._source)
        }
        self._statuses = stored | {key: self._statuses[key] for key in self._unsaved}

    def status(self, table: str, target: str) -> StreamStatus:
        return self._statuses.get((table, target)) or StreamStatus(table, self._source, target)

    def update(self, table: str, target: str, **changes: Any) -> None:
        old = self.status(table, target)
        if (new := replace(old, **changes)) != old:
            self._statuses[table, target] = new
            self._unsaved.add((table, target))
            if self._move.observer:
                self._move.observer(new)

    def count(self, table: str, target: str, **figures: float) -> None:
        old = self._outcome(table, target)
        self._outcomes[table, target] = replace(old, **{name: getattr(old, name) + n for name, n in figures.items()})

    def conclude(
        self, table: str, target: str, result: Result, reason: str | None = None, *, lasting: bool = True
    ) -> None:
        """A `lasting` block is stored, and shown until the table next makes progress or its version changes."""
        old = self._outcome(table, target)
        if (old.result, old.reason) != (result, reason) or (table, target) not in self._outcomes:
            self._outcomes[table, target] = replace(old, result=result, reason=reason)
        if result == "blocked" and lasting:
            spec = self._move.catalog(fresh=False).planned.get(table)
            self.update(table, target, error=reason, error_version=str(spec and spec.version))

    def show_fault(self, target: str | None, error: ShardferryError) -> None:
        """Store what holds up a target's copied tables, or every target's, while it is being retried."""
        self.reload()
        specs = self._move.catalog(fresh=False).runnable
        for (table, name), status in list(self._statuses.items()):
            # Only progress clears the error, so leave out those that are not meant to make any.
            is_due = table in specs and self._source not in specs[table].idle and self.result(table, name) != "paused"
            if is_due and target in (None, name) and status.state in ("live", "indexing"):
                version = str((status.fingerprint, status.generation))
                self.update(table, name, error=reason_of(error), error_version=version)
        self.save(now=True)

    def targets_begun(self) -> set[str]:
        return {target for (_, target), status in self._statuses.items() if status.copy_began_at}

    def headway(self, target: str | None) -> int:
        """A figure that changes whenever work is committed to this target, or to any."""
        return sum(
            outcome.rows + outcome.keys + self.status(*key).scanned
            for key, outcome in self._outcomes.items()
            if target in (None, key[1])
        )

    def result(self, table: str, target: str) -> Result:
        return self._outcome(table, target).result

    def blocked(self) -> set[tuple[str, str]]:
        return {key for key, outcome in self._outcomes.items() if outcome.result == "blocked"}

    def outcomes(self) -> list[Outcome]:
        return [replace(outcome, status=self.status(*key)) for key, outcome in self._outcomes.items()]

    def save(self, *, now: bool = False) -> None:
        """Otherwise about twice a second, and less often with thousands of rows to write."""
        if self._unsaved and (now or time.monotonic() - self._saved_at > 0.5 + len(self._unsaved) / 500):
            self._move.store.save_statuses(self._move.name, [self._statuses[key] for key in self._unsaved])
            self._unsaved.clear()
            self._saved_at = time.monotonic()

    def _outcome(self, table: str, target: str) -> Outcome:
        found = self._outcomes.get((table, target))
        return found or Outcome(table, Stream(self._source, target), "pending", self.status(table, target))
