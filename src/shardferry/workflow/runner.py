"""Run shifts: one per source shard, several at once, and again after a fault that may pass."""

import logging
import random
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

from shardferry.errors import LeaseError, ServerError, ShardferryError, TransientError
from shardferry.planning import Stream
from shardferry.workflow.catalog import reason_of
from shardferry.workflow.move import Move
from shardferry.workflow.reporting import Outcome, Report
from shardferry.workflow.shift import Shift, wanted_targets
from shardferry.workflow.snapshot import snapshot_shard
from shardferry.workflow.streaming import catch_up_shard, follow_shard

_log = logging.getLogger(__name__)
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.1, 10.0
# A server that has never answered is more likely misspelled than restarting.
_FIRST_CONTACT_SECONDS = 3.0
# A shift that ran this long before it failed had recovered, so its fault is a new one.
_RECOVERED_SECONDS = 30.0


def snapshot(
    move: Move, *, tables: Collection[str] | None = None, streams: Collection[Stream] | None = None
) -> list[Outcome]:
    """Finish the copies of the discovered tables, or of some, on every stream or on some.

    A failure is an outcome and not an exception, so that it hides no success. Finished work is a quick no-op.
    """
    return _each_shard(move, tables, streams, lambda shift: snapshot_shard(shift, tables))


def catch_up(
    move: Move,
    *,
    tables: Collection[str] | None = None,
    streams: Collection[Stream] | None = None,
    goals: dict[str, str] | None = None,
    carry_counters: bool = False,
) -> list[Outcome]:
    """Bring the copied tables to the source's present. One that now needs a new copy, or indexes, is `pending`.

    Calls that share a `goals` dictionary take the first one's present as theirs.
    """
    if move.workflow.mode != "stream":
        return []
    fixed = {} if goals is None else goals

    def work(shift: Shift) -> None:
        goal = fixed.setdefault(shift.name, shift.source.horizon())
        catch_up_shard(shift, tables, goal, carry_counters=carry_counters)

    return _each_shard(move, tables, streams, work)


def follow_source(move: Move, source: str) -> list[Outcome]:
    """Catch one source shard up until `move.stop` is set, or a fault comes that cannot pass."""
    return _run_shard(move, source, None, None, follow_shard, patience=float("inf"))


def _each_shard(
    move: Move, tables: Collection[str] | None, streams: Collection[Stream] | None, work: Callable[[Shift], None]
) -> list[Outcome]:
    catalog = move.catalog()
    catalog.check()
    wanted = None if streams is None else frozenset(streams)
    plans = {
        id(s.plan.streams): s.plan.streams for name, s in catalog.planned.items() if tables is None or name in tables
    }
    sources = dict.fromkeys(s.source for group in plans.values() for s in group if wanted is None or s in wanted)
    with ThreadPoolExecutor(move.workflow.parallelism, "shard") as pool:
        futures = [
            pool.submit(_run_shard, move, source, tables, wanted, work, move.workflow.retry_seconds)
            for source in sources
        ]
        try:
            return [outcome for future in futures for outcome in future.result()]
        except BaseException:
            move.stop.set()
            raise


def _run_shard(
    move: Move,
    source: str,
    tables: Collection[str] | None,
    streams: Collection[Stream] | None,
    work: Callable[[Shift], None],
    patience: float,
) -> list[Outcome]:
    report = Report(move, source)
    failures = _with_retries(move, lambda reached: Shift(move, source, streams, report, reached), work, patience)
    catalog = move.catalog()
    for name, spec in catalog.planned.items():
        for target in wanted_targets(spec, source, streams) if tables is None or name in tables else ():
            failure = failures.get(target) or failures.get(None)
            if blocked := catalog.entries[name].blocked:
                report.conclude(name, target, "blocked", blocked, lasting=False)
            elif failure and (report.result(name, target) == "pending" or patience == float("inf")):
                report.conclude(name, target, "blocked", reason_of(failure))
            else:
                report.count(name, target)
    report.save(now=True)
    return [outcome for outcome in report.outcomes() if outcome.table in catalog.planned]


def _with_retries(
    move: Move, open_shift: Callable[[set[str]], Shift], work: Callable[[Shift], None], patience: float
) -> dict[str | None, ShardferryError]:
    """Returns the faults that did not pass: by target shard, or under None for the whole shift."""
    reached: set[str] = set()
    failing_since, wait = None, _FIRST_WAIT_SECONDS
    while True:
        began, shift = time.monotonic(), None
        failures: dict[str | None, ShardferryError]
        try:
            with open_shift(reached) as shift:
                work(shift)
                failures = {target: error for target, (error, _) in shift.unreachable.items()}
        except (ServerError, LeaseError) as error:
            failures = {None: error}
        now = time.monotonic()
        if failing_since is None or (
            None in failures and shift and shift.has_advanced and now - began > _RECOVERED_SECONDS
        ):
            failing_since, wait = now, _FIRST_WAIT_SECONDS
        passing = [
            error
            for target, error in failures.items()
            if isinstance(error, TransientError | LeaseError)
            and now - failing_since
            < (patience if _was_reached(target, reached) else min(patience, _FIRST_CONTACT_SECONDS))
        ]
        if not passing or move.stop.is_set():
            return failures
        _log.warning("%s Trying again in %.1f s.", str(passing[0].at(workflow=move.name)).rstrip(".") + ".", wait)
        move.stop.wait(wait * random.uniform(0.8, 1.2))
        wait = min(wait * 2, _LONGEST_WAIT_SECONDS)


def _was_reached(target: str | None, reached: set[str]) -> bool:
    return bool(reached) if target is None else f"target {target}" in reached
