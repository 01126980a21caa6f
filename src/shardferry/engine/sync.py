"""A whole workflow without Dagster: discover, copy, catch up; once, or until stopped."""

import itertools
import logging
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace

from shardferry.engine.reporting import Outcome, merge_outcomes
from shardferry.engine.retry import FOR_EVER, back_off, patiently
from shardferry.engine.reverse import follow_way_back
from shardferry.engine.runner import catch_up, follow_source, snapshot
from shardferry.engine.session import can_follow_all, connections_by_source
from shardferry.engine.snapshot import CATCH_UP_SECONDS
from shardferry.engine.status import pending_work
from shardferry.errors import TransientError
from shardferry.planning.discovery import discover
from shardferry.planning.move import Move
from shardferry.planning.streams import Stream

_log = logging.getLogger(__name__)
_WAIT_SECONDS = 0.5
_DISCOVER_SECONDS = 5.0
_LOOK_SECONDS = 10.0
# A table can need a new copy as soon as it has one, if its changes keep being unreadable.
_MAX_COPIES = 5
_LONGEST_RETRY_SECONDS = 300.0

_Outcomes = dict[tuple[str, Stream], Outcome]


def sync(move: Move) -> list[Outcome]:
    """Finish every snapshot and catch up to the present.

    It waits for tables that another run is writing, and for those that are paused while it runs. Tables that
    were paused before it began are passed over.
    """
    _begin(move, move.workflow.retry_seconds)
    paused_before = {(work.table, work.stream) for work in pending_work(move, include_live=True) if work.paused}
    outcomes: _Outcomes = {}
    goals: dict[str, str] = {}
    copies_made: Counter[str] = Counter()
    announced: set[tuple[str, str]] = set()
    # Tables believed to be copied go straight to the catch-up, which says if they are not. Otherwise it would
    # queue behind a snapshot that only waits for a target that is down.
    to_copy = {work.table for work in pending_work(move)} if move.workflow.mode == "stream" else None
    while True:
        copied = _snapshot_while_catching_up(move, to_copy) if to_copy != set() else []
        copies_made.update({o.table for o in copied if o.result in ("done", "blocked")})
        merge_outcomes(outcomes, copied)
        if any(outcome.rows for outcome in copied):
            goals.clear()
        stuck = {(o.table, o.stream): o for o in copied if o.result in ("blocked", "busy")}
        caught = [] if move.stop.is_set() else catch_up(move, goals=goals, carry_counters=True)
        merge_outcomes(outcomes, caught)
        # The catch-up can only say that these are unfinished. The snapshot knows why.
        failed = {key: o for key, o in stuck.items() if outcomes[key].result == "pending"}
        outcomes |= {key: replace(outcomes[key], result=o.result, reason=o.reason) for key, o in failed.items()}
        if move.stop.is_set():
            break
        waiting = [
            o
            for key, o in outcomes.items()
            if o.result == "busy" or (o.result == "paused" and key not in paused_before)
        ]
        again = [o for o in outcomes.values() if o.result == "pending" and copies_made[o.table] < _MAX_COPIES]
        # A unique index can fail on a row that the catch-up has since moved on.
        again += [o for o in failed.values() if o.status.state == "indexing" and copies_made[o.table] < 2]
        to_copy = {o.table for o in again + waiting} & move.catalog().runnable.keys()
        if not to_copy:
            break
        for table, reason in sorted({(o.table, o.reason or "") for o in waiting} - announced):
            announced.add((table, reason))
            _log.warning("Waiting for %s: %s", table, reason)
        if not again:
            move.stop.wait(_WAIT_SECONDS)
    if any(outcome.result == "blocked" for outcome in outcomes.values()):
        try:
            discover(move)  # A table may have been dropped meanwhile, which is no failure.
        except TransientError as error:
            _log.warning("%s", error)
    _record_errors(move, outcomes)
    return [outcome for outcome in outcomes.values() if outcome.table in move.catalog(fresh=False).planned]


def _begin(move: Move, patience: float) -> None:
    """A source that has answered before gets time to come back."""
    began = time.monotonic()
    for tries in itertools.count(1):
        try:
            discover(move).check()
            break
        except TransientError as error:
            is_known = move.store.workflow(move.name).discovered_at is not None
            if not is_known or move.stop.is_set() or time.monotonic() - began >= patience:
                raise
            back_off(move, error, tries)
    move.note_launch()
    widest = max(connections_by_source(move.catalog()).values())
    if move.workflow.mode == "stream" and widest <= move.workflow.max_connections < 2 * widest:
        _log.warning(
            "%s: while a table is being copied, no other is caught up, so they can fall out of the source's log."
            " With max_connections at %d, both go on at once.",
            move.name,
            2 * widest,
        )


def _record_errors(move: Move, outcomes: _Outcomes) -> None:
    """A catch-up that succeeds clears the error of an index that failed before it."""
    catalog = move.catalog()
    lost = [
        replace(o.status, error=o.reason, error_version=str(catalog.runnable[o.table].version))
        for o in outcomes.values()
        if o.result == "blocked" and o.status.error != o.reason and o.table in catalog.runnable
    ]
    if lost:
        move.store.save_statuses(move.name, lost)


def _snapshot_while_catching_up(move: Move, tables: set[str] | None) -> list[Outcome]:
    """Tables that finish early must not fall out of the binlog while the rest are copied."""
    with ThreadPoolExecutor(1, "snapshot") as pool:
        future = pool.submit(snapshot, move, tables=tables)
        try:
            while not wait([future], CATCH_UP_SECONDS).done:
                patiently(move, move.workflow.retry_seconds, lambda: catch_up(move))
        except BaseException:
            move.stop.set()
            raise
        return future.result()


def follow(move: Move) -> list[Outcome]:
    """Stream until `move.stop` is set. New tables are copied as they appear, while the others keep streaming."""
    _begin(move, FOR_EVER)
    sources = move.workflow.source.shards if move.workflow.mode == "stream" else ()
    if sources and not can_follow_all(move.catalog()):
        needed = connections_by_source(move.catalog()).values()
        _log.warning(
            "%s: its source shards take turns, which adds lag. With max_connections at %d, all are followed at once.",
            move.name,
            sum(needed) + max(needed),
        )
    with ThreadPoolExecutor(len(sources) + 2, "follow") as pool:
        futures: list[Future[list[Outcome]]] = [pool.submit(_copy_as_needed, move)]
        futures += [pool.submit(follow_source, move, shard.name) for shard in sources]
        futures.append(pool.submit(follow_way_back, move, follow_source))
        try:
            wait(futures, return_when="FIRST_COMPLETED")
        finally:
            move.stop.set()
    outcomes: _Outcomes = {}
    for future in futures:
        merge_outcomes(outcomes, future.result())
    return list(outcomes.values())


def _copy_as_needed(move: Move) -> list[Outcome]:
    outcomes: _Outcomes = {}
    failures: Counter[tuple[str, tuple[str, int]]] = Counter()
    not_before: dict[tuple[str, tuple[str, int]], float] = {}
    look_at = 0.0 if move.workflow.mode != "stream" else FOR_EVER
    while not move.stop.is_set():
        try:
            # With no stream, nothing else would notice that a finished copy is no longer on the target.
            began = time.monotonic()
            is_time_to_look = began >= look_at
            versions = {
                name: (name, spec.version) for name, spec in discover(move, max_age=_DISCOVER_SECONDS).planned.items()
            }
            due = {
                w.table
                for w in pending_work(move, include_live=is_time_to_look)
                if not w.paused and w.table in versions and not_before.get(versions[w.table], 0) < time.monotonic()
            }
            done = snapshot(move, tables=due) if due else []
            if is_time_to_look:
                look_at = time.monotonic() + min(
                    _LONGEST_RETRY_SECONDS, max(_LOOK_SECONDS, 10 * (time.monotonic() - began))
                )
        except TransientError as error:
            _log.warning("%s", error)
            done = []
        merge_outcomes(outcomes, done)
        for key in {versions[o.table] for o in done if o.result == "blocked" and o.table in versions}:
            failures[key] += 1
            not_before[key] = time.monotonic() + min(2.0 ** min(failures[key], 10), _LONGEST_RETRY_SECONDS)
        move.stop.wait(2 * _WAIT_SECONDS)
    return list(outcomes.values())
