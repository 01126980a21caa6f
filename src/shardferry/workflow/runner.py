"""Run shifts: one per source shard, several at once, and again after a fault that may pass."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

from shardferry.planning import Stream
from shardferry.workflow.catalog import reason_of
from shardferry.workflow.move import Move
from shardferry.workflow.reporting import Outcome, Report
from shardferry.workflow.retries import FOR_EVER, Retrier
from shardferry.workflow.shift import Shift, wanted_targets
from shardferry.workflow.snapshot import snapshot_shard
from shardferry.workflow.streaming import catch_up_shard, follow_shard
from shardferry.workflow.way_back import with_idle_streams


def snapshot(
    move: Move, *, tables: Collection[str] | None = None, streams: Collection[Stream] | None = None
) -> list[Outcome]:
    """Finish the copies of the discovered tables, or of some, on every stream or on some.

    A failure is an outcome and not an exception, so that it hides no success. Finished work is a quick no-op.
    """
    outcomes = _each_shard(move, tables, streams, lambda shift: snapshot_shard(shift, tables))
    return with_idle_streams(move, tables, streams, outcomes)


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

    outcomes = _each_shard(move, tables, streams, work)
    return with_idle_streams(
        move, tables, streams, outcomes, lambda back, on: catch_up(back, tables=tables, streams=on)
    )


def follow_source(move: Move, source: str) -> list[Outcome]:
    """Catch one source shard up until `move.stop` is set, or a fault comes that cannot pass."""
    return _run_shard(move, source, None, None, follow_shard, patience=FOR_EVER)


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
    failures = Retrier(move, source, streams, report, patience).run(work)
    catalog = move.catalog()
    for name, spec in catalog.planned.items():
        for target in wanted_targets(spec, source, streams) if tables is None or name in tables else ():
            failure = failures.get(target) or failures.get(None)
            if blocked := catalog.entries[name].blocked:
                report.conclude(name, target, "blocked", blocked, lasting=False)
            elif failure and (report.result(name, target) == "pending" or patience == FOR_EVER):
                report.conclude(name, target, "blocked", reason_of(failure))
            else:
                report.count(name, target)
                if move.workflow.mode != "stream" and report.result(name, target) == "done":
                    # No catch-up will come to clear the error of a run that could not reach a server.
                    report.update(name, target, error=None)
    report.save(now=True)
    return [outcome for outcome in report.outcomes() if outcome.table in catalog.planned]
