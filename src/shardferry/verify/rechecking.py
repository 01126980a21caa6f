"""Tell real differences from rows in flight.

A row that has not changed on the source since the target's saved position must be equal on both, so a difference
in it is real. Any other is looked at again once the stream has moved on. A hot row is never at rest, but the
stream keeps writing it: there, a difference is real if it stays the same, value for value, however often that is.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable
from dataclasses import replace

from shardferry.connectors.source import Request, SchemaChanged
from shardferry.connectors.verify import View
from shardferry.engine.log_retention import retaining
from shardferry.engine.run import CaughtUp
from shardferry.errors import TableError
from shardferry.model.flow import Scope, Stream
from shardferry.model.schema import rows_of, values_of
from shardferry.verify.comparing import Comparison, Difference, Key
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


def recheck(check: TableCheck, stream: Stream, keys: Collection[Key] | None) -> Comparison:
    """The real differences among these keys, or in the whole of a table that has none. May raise SchemaChanged."""
    result = _recheck_stream(check, stream, keys)
    if keys is None or not check.routes[stream.source].asks_for_owners or check.checkpoints[stream].position is None:
        return result
    # A row that no source shard has may have been any one's, and its deletion may be in flight on that one's stream.
    others = [
        Stream(name, stream.target) for name in check.spec.plan.sources_of(stream.target) if name != stream.source
    ]
    unowned = {difference.key for difference in result.differences if difference.kind == "extra"}
    differences = result.differences
    for _ in range(_FEWEST_ROUNDS):
        if not (unowned and others):
            break
        for other in others:
            _await_present(check, other)
        again = _recheck_stream(check, stream, unowned).differences
        differences = [each for each in differences if each.key not in unowned] + again
        unowned = {difference.key for difference in again if difference.kind == "extra"}
    return replace(result, differences=differences)


def _await_present(check: TableCheck, stream: Stream) -> None:
    """Wait until a stream, which need not be among those verified, has all that its source has now."""
    readers, mover = check.readers, _StreamMover(check, stream)
    with readers.sessions[check.streams[0].source].primary(stream.source) as primary:
        goal = primary.high_watermark()
    while True:
        with readers.ends_of(check.spec, stream) as (source, writer):
            checkpoint = writer.target.checkpoints().get(check.spec.name)
            if checkpoint is None or source.has_reached(checkpoint.position or "", goal):
                return
        mover.require_movement(checkpoint.position)
        check.throttle({}, {})
        readers.engine.runtime.sleep(_POLL_SECONDS)
        mover.drive()


def _recheck_stream(check: TableCheck, stream: Stream, keys: Collection[Key] | None) -> Comparison:
    source, mover = check.readers.sources[stream.source], _StreamMover(check, stream)
    differences: list[Difference] = []
    # By key, for how many rounds each part of its difference has stayed the same.
    streaks: dict[Key, Counter[Hashable]] = defaultdict(Counter)
    pending, goal, rounds, hot = None if keys is None else set(keys), None, 0, 0
    while True:
        mover.drive()
        with retaining(source):
            comparison, moving, position = _look(check, stream, None if keys is None else pending)
        if rounds == 0:
            first = comparison
        by_key = defaultdict(list)
        for difference in comparison.differences:
            by_key[difference.key].append(difference)
        pending = {key for key in by_key if pending is None or key in pending}
        real = set() if moving is None else pending.difference(moving)
        # Count a round only once the stream has applied every change that the previous round could see.
        if pending - real and (goal is None or source.has_reached(position or "", goal)):
            goal, rounds = source.high_watermark(), rounds + 1
            for key in pending - real:
                symptoms = (symptom for difference in by_key[key] for symptom in difference.symptoms)
                streaks[key] = Counter({symptom: streaks[key][symptom] + 1 for symptom in symptoms})
                longest = max(streaks[key].values())
                if longest >= _STUCK_ROUNDS:
                    real.add(key)
                    by_key[key] = [_stuck(each, streaks[key]) for each in by_key[key]]
                elif longest == 1 and rounds >= _FEWEST_ROUNDS:
                    pending.remove(key)
                    hot += 1
        differences += [each for key, found in by_key.items() if key in real for each in found]
        pending -= real
        if not pending:
            return Comparison(differences, first.rows, first.left_out, hot)
        mover.require_movement(position)
        check.throttle({}, {})
        check.readers.engine.runtime.sleep(_POLL_SECONDS)


def _stuck(difference: Difference, streaks: Counter[Hashable]) -> Difference:
    """A hot row's difference, without the columns that merely keep changing."""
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


def _look(
    check: TableCheck, stream: Stream, wanted: Collection[Key] | None
) -> tuple[Comparison, set[Key] | None, str | None]:
    """Compare the rows once. Also returns the keys in flight (None if any may be), and the target's saved position.

    The order matters: the position, then the target's rows, then the source's with all changes up to them.
    """
    readers, began = check.readers, check.checkpoints[stream]
    source, target = readers.sources[stream.source], readers.targets[stream.target]
    checkpoint = readers.checkpoint(check.spec, stream, fresh=True)
    if checkpoint is None or not checkpoint.is_same_live_copy(began):
        raise SchemaChanged
    table = checkpoint.table
    ours, theirs = check.source_view(stream), check.target_view(stream.target)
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
                    named = (reader.lookup(only_keys, batch) for batch in change.keys for reader in (source, target))
                    moving = {key for rows in named for key in values_of(rows, table.key)}
    ours_alone = check.expected(expected, [stream])
    found = check.found(found, [stream], ours_alone)[stream]
    return check.compare(stream, ours_alone[stream], found), moving, checkpoint.position
