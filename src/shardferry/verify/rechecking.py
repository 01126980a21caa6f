"""Tell real differences from rows in flight.

A row that has not changed on the source since the target's saved position must be equal on both, so a difference
in it is real. Any other is looked at again once the stream has moved on. A hot row is never at rest, but the
stream keeps writing it: there, a difference is real if it stays the same, value for value, however often that is.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field, replace

from shardferry.connectors.source import Request, SchemaChanged
from shardferry.connectors.verify import View
from shardferry.engine.log_retention import retaining
from shardferry.engine.run import CaughtUp
from shardferry.errors import TableError
from shardferry.model.flow import Scope, Stream
from shardferry.model.schema import rows_of, values_of
from shardferry.verify.comparing import Difference, Key
from shardferry.verify.readers import TableCheck

# A hot row's difference is real once it has stayed the same for so many rounds. A two-valued column that is merely
# changing at random does that about once in 4**11 times.
_STUCK_ROUNDS = 12
_FEWEST_ROUNDS = 3
_MAX_CHANGED_KEYS = 50_000
_POLL_SECONDS = 0.05
_CATCH_UP_SECONDS = 1.0
# A follower saves the position of an idle table only every few seconds.
_MIN_STALL_SECONDS = 30.0


@dataclass
class Rechecked:
    """The differences that proved real, and the count of rows that changed too often to compare whole."""

    differences: list[Difference] = field(default_factory=list)
    hot: int = 0
    # The rows compared, and those that an initial filter left out, in the first round.
    rows: int = 0
    left_out: int = 0


@dataclass(frozen=True)
class _Look:
    """One comparison of the suspect rows, with the keys that the stream has yet to apply."""

    differences: dict[Key, list[Difference]]
    rows: int
    left_out: int
    # The keys that changed after `position`. None where any may have.
    moving: Collection[Key] | None
    position: str | None


def recheck(check: TableCheck, stream: Stream, keys: Collection[Key] | None) -> Rechecked:
    """The real differences among these keys, or in the whole of a table that has none. May raise SchemaChanged."""
    runtime, source = check.readers.engine.runtime, check.readers.sources[stream.source]
    mover, rechecked = _StreamMover(check, stream), Rechecked()
    streaks: dict[Key, Counter[Hashable]] = defaultdict(Counter)
    pending, goal, rounds = None if keys is None else set(keys), None, 0
    while True:
        mover.drive()
        with retaining(source):
            look = _look(check, stream, None if keys is None else pending)
        if goal is None:
            rechecked.rows, rechecked.left_out = look.rows, look.left_out
        pending = {key for key in look.differences if pending is None or key in pending}
        real = set() if look.moving is None else pending.difference(look.moving)
        # Count a round only once the stream has applied every change that the previous round could see.
        if pending - real and (goal is None or source.has_reached(look.position or "", goal)):
            goal, rounds = source.high_watermark(), rounds + 1
            for key in pending - real:
                marks = (mark for difference in look.differences[key] for mark in difference.marks)
                streaks[key] = Counter({mark: streaks[key][mark] + 1 for mark in marks})
                longest = max(streaks[key].values())
                if longest >= _STUCK_ROUNDS:
                    real.add(key)
                    look.differences[key] = [_stuck(each, streaks[key]) for each in look.differences[key]]
                elif longest == 1 and rounds >= _FEWEST_ROUNDS:
                    pending.remove(key)
                    rechecked.hot += 1
        rechecked.differences += [d for key, found in look.differences.items() if key in real for d in found]
        pending -= real
        if not pending:
            return rechecked
        mover.require_movement(look.position)
        check.throttle({}, {})
        runtime.sleep(_POLL_SECONDS)


def _stuck(difference: Difference, streaks: Counter[Hashable]) -> Difference:
    return replace(difference, values=tuple(each for each in difference.values if streaks[each] >= _STUCK_ROUNDS))


class _StreamMover:
    """The catch-ups that keep a stream moving during a recheck, unless another run is writing it."""

    def __init__(self, check: TableCheck, stream: Stream) -> None:
        self._engine, self._table, self._stream = check.readers.engine, check.spec.name, stream
        self._not_before, self._moved_at = 0.0, time.monotonic()
        self._position: str | None = None
        self._blocked: str | None = None

    def drive(self) -> None:
        if time.monotonic() < self._not_before:
            return
        # All tables, or the target would show a part of a transaction.
        for outcome in self._engine.outcomes(Scope(streams=[self._stream]), until=CaughtUp()):
            if outcome.table == self._table:
                self._blocked = outcome.reason if outcome.state == "blocked" else None
                self._not_before = time.monotonic() + (_CATCH_UP_SECONDS if outcome.is_claimed_elsewhere else 0)

    def require_movement(self, position: str | None) -> None:
        if self._blocked:
            raise TableError(f"rows are in flight, and the stream is blocked: {self._blocked}")
        if position != self._position:
            self._position, self._moved_at = position, time.monotonic()
        workflow = self._engine.move.workflow
        timeout = max(_MIN_STALL_SECONDS, workflow.retry_seconds, workflow.lease_seconds)
        if time.monotonic() - self._moved_at > timeout:
            raise TableError(
                f"rows are in flight, and the run that writes the table has not moved for {timeout:.0f} s",
                remedy="See `shardferry status`, and verify again once it moves.",
            )


def _look(check: TableCheck, stream: Stream, wanted: Collection[Key] | None) -> _Look:
    """The order matters: the position, then the target's rows, then the source's with all changes up to them."""
    readers, began = check.readers, check.checkpoint[stream]
    source, target = readers.sources[stream.source], readers.targets[stream.target]
    checkpoint = readers.checkpoint(check.spec, stream, fresh=True)
    if checkpoint is None or not checkpoint.is_same_live_copy(began):
        raise SchemaChanged
    table = checkpoint.table
    ours, theirs = (
        replace(view, is_thorough=True) for view in (check.source_view(stream), check.target_view(stream.target))
    )
    keys = None if wanted is None else rows_of(table.key, wanted)
    moving: set[Key] | None = set()
    # Wait out a lock on the source's table now, while the target's is not held.
    with source.instant(table):
        pass
    with target.instant():
        found = target.lookup(theirs, keys)
        if checkpoint.position is None:
            with source.instant(table):
                expected = source.lookup(ours, keys)
        else:
            with source.changes([Request(table, checkpoint.position, _MAX_CHANGED_KEYS)]) as changes:
                [change] = changes.tables
                if change.error:
                    raise change.error
                if not change.is_usable:
                    raise SchemaChanged
                expected = source.lookup(ours, keys)
                if change.suspects or not changes.reached_present or (change.changed and not table.key):
                    moving = None
                else:
                    # The log may spell a key otherwise than a read does, so the databases say which rows it means.
                    only_keys = View(table, table.key_columns, (), lake_shard=ours.lake_shard)
                    moving = {
                        key
                        for batch in change.keys
                        for reader in (source, target)
                        for key in values_of(reader.lookup(only_keys, batch), table.key)
                    }
    expected = check.expected(expected, [stream])[stream]
    comparison = check.compare(stream, expected, check.found(found, [stream])[stream])
    differences = defaultdict(list)
    for difference in comparison.differences:
        differences[difference.key].append(difference)
    return _Look(differences, expected.num_rows, comparison.left_out, moving, checkpoint.position)
