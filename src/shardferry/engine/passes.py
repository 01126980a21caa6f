"""One pass over a scope, on all its source shards: to finish its copies, or to catch up the finished ones.

A failure is an outcome and not an exception, so that it hides no success. Finished work is a quick no-op.
"""

from dataclasses import replace

from shardferry.engine.report import Outcome, merged
from shardferry.engine.reverse import reverse_runtime, reverse_scope, switched_outcomes, with_reverse_outcomes
from shardferry.engine.runtime import Runtime
from shardferry.engine.session import ShardSession
from shardferry.engine.snapshot import snapshot_shard
from shardferry.engine.streaming import catch_up_shard
from shardferry.engine.workers import on_each_shard
from shardferry.model.flow import Scope
from shardferry.planning.connection_budget import connections_by_source, max_workers
from shardferry.planning.span_settings import spans_by_table, strictest


def copy_pass(runtime: Runtime, scope: Scope) -> list[Outcome]:
    workflow, catalog = runtime.move.workflow, runtime.move.catalog()
    widest = max(connections_by_source(catalog, scope).values(), default=1)
    # Leave connections for a catch-up, or the tables that finish early could fall out of the source's log.
    threads = max(1, min(max_workers(workflow), workflow.max_connections // widest - 1))
    shares = _divide(runtime, scope, threads // max(1, len(catalog.sources_in(scope))))
    outcomes = on_each_shard(runtime, snapshot_shard, scope, threads, shares)
    if len(shares) > 1 and not runtime.stop.is_set():
        # A foreign key waits for its parent table, which another worker may have finished last.
        done = {o.table for o in outcomes} - {o.table for o in outcomes if not o.is_done}
        indexed = on_each_shard(runtime, snapshot_shard, scope, threads, [Scope(done, scope.streams)])
        outcomes = merged(outcomes, indexed)
    active, switched = switched_outcomes(runtime.move, scope, outcomes)
    return active + switched


def _divide(runtime: Runtime, scope: Scope, workers: int) -> list[Scope]:
    """Even shares of the tables, for the workers on one source shard. Only a large table is worth a worker."""
    catalog = runtime.move.catalog()
    sizes = {name: catalog.entries[name].facts.bytes for name in catalog.planned if scope.has_table(name)}
    threshold = runtime.tuning.large_table_bytes * len(catalog.workflow.giving.shards)
    large = [name for name, size in sizes.items() if size >= threshold]
    if min(workers, len(large)) < 2:
        return [scope]
    spans = spans_by_table(runtime.move.store, runtime.move.name)
    shares: list[set[str]] = [sizes.keys() - large, *(set() for _ in range(min(workers, len(large)) - 1))]
    loads = [sum(sizes[name] for name in share) for share in shares]
    for name in sorted(large, key=lambda name: (-strictest(spans.get(name, ())).priority, -sizes[name])):
        lightest = loads.index(min(loads))
        shares[lightest].add(name)
        loads[lightest] += sizes[name]
    return [replace(scope, tables=share) for share in shares]


def catch_up_pass(
    runtime: Runtime, scope: Scope, *, goals: dict[tuple[str, str], str] | None = None, carry_counters: bool = False
) -> list[Outcome]:
    """Bring the copied tables to each source shard's high watermark. Where a shard is switched, in reverse.

    Passes that share a `goals` dictionary aim at the watermarks that the first of them read.
    """
    move, fixed = runtime.move, {} if goals is None else goals
    if move.workflow.mode != "stream":
        return []

    def work(session: ShardSession) -> None:
        goal = fixed.setdefault((move.name, session.name), session.source.high_watermark())
        catch_up_shard(session, goal, carry_counters=carry_counters)

    outcomes = on_each_shard(runtime, work, scope, max_workers(move.workflow), [scope])
    active, switched = switched_outcomes(move, scope, outcomes)
    returning = move.catalog(fresh=False).cutover.returning_targets
    if replaced := {outcome.stream for outcome in switched if outcome.stream.target in returning}:
        reverse = reverse_runtime(runtime)
        in_reverse = replace(scope, streams=reverse_scope(move, reverse.move, replaced))
        switched = with_reverse_outcomes(switched, catch_up_pass(reverse, in_reverse, goals=fixed), reverse)
    return active + switched
