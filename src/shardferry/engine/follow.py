"""A follower: one CDC worker for each source shard, and in `run --follow` a loop that copies tables as they need it."""

import logging
import math
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial

from shardferry.engine.objects import move_objects
from shardferry.engine.paced_tables import PacedTables
from shardferry.engine.passes import copy_pass
from shardferry.engine.report import Outcome, merged
from shardferry.engine.retry import backoff_seconds
from shardferry.engine.reverse import reverse_reason, reverse_runtime
from shardferry.engine.runtime import Runtime
from shardferry.engine.status import pending_work
from shardferry.engine.streaming import follow_shard
from shardferry.engine.sync import launch
from shardferry.engine.workers import ShardWorker
from shardferry.errors import TransientError
from shardferry.model.flow import EVERYTHING, Scope
from shardferry.planning.connection_budget import can_follow_all, connections_by_source
from shardferry.planning.discovery import discover
from shardferry.planning.foreign_key_scans import ForeignKeyScanner

_log = logging.getLogger(__name__)
# The back-off of a table whose copy is blocked.
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 2.0, 300.0
# A follower that makes no copies lists the source's tables only if nothing else has for this long.
_MAX_LISTING_AGE_SECONDS = 60.0
# A follower spends at most this share of its time on comparing views, routines and events.
_OBJECTS_TIME_SHARE = 0.05


def follow(runtime: Runtime) -> list[Outcome]:
    """Returns once the run is stopped, or a worker has met a fault that cannot pass."""
    return _follow(runtime, _copy_as_needed)


def follow_for(runtime: Runtime, seconds: float) -> list[Outcome]:
    """As `follow`, but it leaves every copy to other runs, and stops itself after so long."""

    def stop_at_deadline() -> None:
        runtime.sleep(seconds)
        runtime.stop.set()

    with ThreadPoolExecutor(1, "deadline") as pool:
        pool.submit(stop_at_deadline)
        try:
            return _follow(runtime, _keep_catalog_current)
        finally:
            runtime.stop.set()


def _follow(runtime: Runtime, beside: Callable[[Runtime], list[Outcome]]) -> list[Outcome]:
    move = runtime.move
    launch(move, runtime.retry_policy(math.inf))
    sources = move.workflow.giving.shards if move.workflow.mode == "stream" else ()
    if sources and not can_follow_all(move.catalog()):
        needed = connections_by_source(move.catalog()).values()
        _log.warning(
            "%s: its source shards take turns, which adds lag. With max_connections at %d, all are followed at once.",
            move.name,
            sum(needed) + max(needed),
        )
    with ThreadPoolExecutor(len(sources) + 3, "follow") as pool:
        futures = [pool.submit(beside, runtime)]
        futures += [pool.submit(_follow_source, runtime, shard.name) for shard in sources]
        futures.append(pool.submit(_follow_switched_targets, runtime))
        if move.workflow.moves_objects:
            futures.append(pool.submit(_follow_objects, runtime))
        try:
            wait(futures, return_when="FIRST_COMPLETED")
        finally:
            runtime.stop.set()
    return merged(*(future.result() for future in futures))


def _follow_source(runtime: Runtime, source: str) -> list[Outcome]:
    with PacedTables(runtime, source) as paced:
        work = partial(follow_shard, on_paced=paced.update)
        streamed = ShardWorker(runtime, source, EVERYTHING, work, follows=True).run()
    return paced.merged_with(streamed)


def _follow_switched_targets(forward: Runtime) -> list[Outcome]:
    """Start reverse replication from each target shard as soon as it is switched to."""
    reverse, move, retry = reverse_runtime(forward), forward.move, forward.retry_policy(math.inf)
    workers: dict[str, Future[list[Outcome]]] = {}
    with ThreadPoolExecutor(len(move.workflow.taking.shards), "reverse") as pool:
        try:
            while not forward.sleep(2 * forward.tuning.poll_seconds) and not any(w.done() for w in workers.values()):
                for shard in retry.call(lambda: move.catalog(fresh=False)).cutover.returning_targets - workers.keys():
                    workers[shard] = pool.submit(_follow_source, reverse, shard)
        finally:
            forward.stop.set()
    return [
        replace(o, stream=o.stream.reversed(), action=replace(o.action, reason=reverse_reason(o.reason)))
        for worker in workers.values()
        for o in worker.result()
    ]


def _follow_objects(runtime: Runtime) -> list[Outcome]:
    seconds = 0.0
    while not runtime.sleep(max(runtime.tuning.objects_seconds, seconds / _OBJECTS_TIME_SHARE)):
        began = runtime.clock.now()
        try:
            move_objects(runtime.move)
        except TransientError as error:
            _log.warning("%s", error)
        seconds = runtime.clock.now() - began
    return []


def _keep_catalog_current(runtime: Runtime) -> list[Outcome]:
    scanner = ForeignKeyScanner(runtime.move, runtime.stop)
    while not runtime.sleep(runtime.tuning.discover_seconds):
        try:
            discover(runtime.move, max_age=_MAX_LISTING_AGE_SECONDS)
            scanner.work(runtime.tuning.discover_seconds)
        except TransientError as error:
            _log.warning("%s", error)
    return []


def _copy_as_needed(runtime: Runtime) -> list[Outcome]:
    """Copy the tables that are new or need a new copy. One that is blocked is retried ever less often."""
    move, now, tuning = runtime.move, runtime.clock.now, runtime.tuning
    outcomes: list[Outcome] = []
    # By table and version, so that a changed filter or a resnapshot is tried at once.
    failures: Counter[tuple[str, tuple[str, int]]] = Counter()
    not_before: dict[tuple[str, tuple[str, int]], float] = {}
    # With no CDC worker, nothing else would notice that a finished copy is no longer on the target.
    recheck_at = math.inf if move.workflow.mode == "stream" else -math.inf
    listed_at, scanner = now(), ForeignKeyScanner(move, runtime.stop)
    while not runtime.stop.is_set():
        try:
            began = now()
            lists_tables = began - listed_at >= tuning.discover_seconds
            planned = discover(move, max_age=0 if lists_tables else math.inf).planned
            listed_at = now() if lists_tables else listed_at
            due = {
                view.table
                for view in pending_work(move, include_live=began >= recheck_at)
                if not view.paused and view.table in planned
                if not_before.get((view.table, planned[view.table].version), -math.inf) < now()
            }
            copied = copy_pass(runtime, Scope(due)) if due else []
            if began >= recheck_at:
                # Spend at most a tenth of the time on it.
                recheck_at = now() + min(_LONGEST_WAIT_SECONDS, max(tuning.recheck_seconds, 10 * (now() - began)))
            scanner.work(tuning.discover_seconds)
        except TransientError as error:
            _log.warning("%s", error)
            copied = []
        outcomes = merged(outcomes, copied)
        for key in {(o.table, planned[o.table].version) for o in copied if o.state == "blocked" and o.table in planned}:
            failures[key] += 1
            pause = backoff_seconds(failures[key], first=_FIRST_WAIT_SECONDS, longest=_LONGEST_WAIT_SECONDS)
            not_before[key] = now() + pause
        runtime.sleep(2 * tuning.wait_seconds)
    return outcomes
