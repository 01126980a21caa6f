"""Run shifts: one per source shard, several at once, and again after a fault that may pass."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from shardferry.engine.reporting import Outcome, Report, merge_outcomes
from shardferry.engine.retry import FOR_EVER, Failures, Retrier, patiently
from shardferry.engine.reverse import with_idle_streams
from shardferry.engine.session import ShardSession, connections_by_source, wanted_targets
from shardferry.engine.snapshot import snapshot_shard
from shardferry.engine.streaming import catch_up_shard, follow_shard
from shardferry.errors import TransientError
from shardferry.planning.capacity import most_workers
from shardferry.planning.catalog import reason_of
from shardferry.planning.move import Move
from shardferry.planning.span_settings import spans_by_table, strictest
from shardferry.planning.streams import Stream

# On each source shard.
_LARGE_BYTES = 8 << 20
_TURN_SECONDS, _LAKE_TURN_SECONDS = 0.5, 5.0

# None stands for all.
_Tables = Collection[str] | None
_Work = Callable[[ShardSession, _Tables], None]


def snapshot(
    move: Move, *, tables: Collection[str] | None = None, streams: Collection[Stream] | None = None
) -> list[Outcome]:
    """Finish the copies of the discovered tables, or of some, on every stream or on some.

    A failure is an outcome and not an exception, so that it hides no success. Finished work is a quick no-op.
    """
    sources = _sources(move, tables, streams)
    widest = max(connections_by_source(move.catalog(), streams).values(), default=1)
    # Room is left for a catch-up, or the tables that finish early could fall out of the binlog.
    workers = max(1, min(most_workers(move.workflow), move.workflow.max_connections // widest - 1))
    shares = _share_out(move, tables, workers // max(1, len(sources)))
    outcomes = _each_shard(move, sources, shares, streams, snapshot_shard, workers)
    if len(shares) > 1 and not move.stop.is_set():
        # A foreign key waits for its parent, which another share may have finished last.
        merged = {(outcome.table, outcome.stream): outcome for outcome in outcomes}
        done = {outcome.table for outcome in outcomes} - {o.table for o in outcomes if o.result != "done"}
        merge_outcomes(merged, _each_shard(move, sources, [done], streams, snapshot_shard, workers))
        outcomes = list(merged.values())
    return with_idle_streams(move, tables, streams, outcomes)


def _share_out(move: Move, tables: _Tables, workers: int) -> Sequence[_Tables]:
    """Even shares of the tables, for the workers on one source shard. Only a large table is worth a worker."""
    catalog = move.catalog()
    sizes = {name: catalog.entries[name].facts.bytes for name in catalog.planned if tables is None or name in tables}
    large = [name for name, size in sizes.items() if size >= _LARGE_BYTES * len(move.workflow.source.shards)]
    if min(workers, len(large)) < 2:
        return [tables]
    spans = spans_by_table(move)
    shares: list[set[str]] = [sizes.keys() - large, *(set() for _ in range(min(workers, len(large)) - 1))]
    loads = [sum(sizes[name] for name in share) for share in shares]
    for name in sorted(large, key=lambda name: (-strictest(spans.get(name, ())).priority, -sizes[name])):
        lightest = loads.index(min(loads))
        shares[lightest].add(name)
        loads[lightest] += sizes[name]
    return shares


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

    def work(shift: ShardSession, tables: _Tables) -> None:
        goal = fixed.setdefault(f"{move.name}/{shift.name}", shift.source.high_watermark())
        catch_up_shard(shift, tables, goal, carry_counters=carry_counters)

    outcomes = _each_shard(move, _sources(move, tables, streams), [tables], streams, work, most_workers(move.workflow))
    return with_idle_streams(
        move, tables, streams, outcomes, lambda back, on: catch_up(back, tables=tables, streams=on, goals=fixed)
    )


def follow_source(move: Move, source: str) -> list[Outcome]:
    """Catch one source shard up until `move.stop` is set, or a fault comes that cannot pass."""
    return _run_shard(move, source, None, None, lambda shift, _: follow_shard(shift), patience=FOR_EVER)


def _sources(move: Move, tables: _Tables, streams: Collection[Stream] | None) -> list[str]:
    catalog = move.catalog()
    catalog.check()
    wanted = None if streams is None else frozenset(streams)
    plans = {
        id(s.plan.streams): s.plan.streams for name, s in catalog.planned.items() if tables is None or name in tables
    }
    return [*dict.fromkeys(s.source for group in plans.values() for s in group if wanted is None or s in wanted)]


def _each_shard(
    move: Move,
    sources: Sequence[str],
    shares: Sequence[_Tables],
    streams: Collection[Stream] | None,
    work: _Work,
    workers: int,
) -> list[Outcome]:
    wanted = None if streams is None else frozenset(streams)
    with ThreadPoolExecutor(workers, "shard") as pool:
        futures = [
            pool.submit(_run_shard, move, source, tables, wanted, work, move.workflow.retry_seconds)
            for source in sources
            for tables in shares
        ]
        try:
            return [outcome for future in futures for outcome in future.result()]
        except TransientError:
            # The control store is out of reach. The caller may try again, so its other work is not stopped.
            pool.shutdown(cancel_futures=True)
            raise
        except BaseException:
            move.stop.set()
            raise


def _run_shard(
    move: Move,
    source: str,
    tables: Collection[str] | None,
    streams: Collection[Stream] | None,
    work: _Work,
    patience: float,
) -> list[Outcome]:
    report = patiently(move, patience, lambda: Report(move, source))
    retrier = Retrier(move, source, streams, report, patience)
    # A follower's shift ends well only to give up its connections for a while.
    pause = move.workflow.target.capabilities.seconds_between_sessions
    while not (failures := retrier.run(lambda shift: work(shift, tables))):
        if patience != FOR_EVER or move.stop.wait(pause):
            break
    conclude = partial(_conclude, move, source, tables, streams, report, failures, follows=patience == FOR_EVER)
    # After a fault that did not pass, the patience is spent.
    return patiently(move, 0 if failures else patience, conclude)


def _conclude(
    move: Move,
    source: str,
    tables: _Tables,
    streams: Collection[Stream] | None,
    report: Report,
    failures: Failures,
    *,
    follows: bool,
) -> list[Outcome]:
    catalog = move.catalog()
    for name, spec in catalog.planned.items():
        for target in wanted_targets(spec, source, streams) if tables is None or name in tables else ():
            failure = failures.get(target) or failures.get(None)
            if blocked := catalog.entries[name].blocked:
                report.conclude(name, target, "blocked", blocked, lasting=False)
            elif failure and (report.result(name, target) == "pending" or follows):
                report.conclude(name, target, "blocked", reason_of(failure))
            else:
                report.count(name, target)
                if move.workflow.mode != "stream" and report.result(name, target) == "done":
                    # No catch-up will come to clear the error of a run that could not reach a server.
                    report.update(name, target, error=None)
    report.save(now=True)
    return [outcome for outcome in report.outcomes() if outcome.table in catalog.planned]
