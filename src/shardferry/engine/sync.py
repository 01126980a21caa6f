"""Repeat copy passes and catch-up passes until nothing is left that this run can do."""

import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

from shardferry.engine.objects import move_objects
from shardferry.engine.passes import catch_up_pass, copy_pass
from shardferry.engine.report import Outcome, merged
from shardferry.engine.retry import RetryPolicy
from shardferry.engine.runtime import Runtime
from shardferry.engine.status import pending_work
from shardferry.errors import ShardferryError, TransientError
from shardferry.model.flow import Scope
from shardferry.planning.connection_budget import connections_by_source
from shardferry.planning.discovery import discover
from shardferry.planning.foreign_key_scans import ForeignKeyScanner
from shardferry.planning.move import Move
from shardferry.planning.shaping_warnings import shaping_warnings

_log = logging.getLogger(__name__)
# A table can need a new copy as soon as it has one, if its changes keep being unreadable.
_MAX_COPIES = 5


def copy_all(runtime: Runtime, scope: Scope) -> list[Outcome]:
    """Finish the scope's copies, and wait for those that other runs are making."""
    outcomes = copy_pass(runtime, scope)
    while busy := [outcome for outcome in outcomes if outcome.is_claimed_elsewhere]:
        if runtime.sleep(2 * runtime.tuning.wait_seconds):
            break
        outcomes = merged(outcomes, copy_pass(runtime, Scope({o.table for o in busy}, {o.stream for o in busy})))
    if any(outcome.state == "blocked" for outcome in outcomes):
        _rediscover(runtime.move)
    ForeignKeyScanner(runtime.move, runtime.stop, scope).work()
    move_objects(runtime.move, scope)
    return outcomes


def catch_up_all(runtime: Runtime, scope: Scope, *, carry_counters: bool) -> list[Outcome]:
    """Catch up the scope's copied tables, and wait for those that other runs are writing to get as far."""
    goals: dict[tuple[str, str], str] = {}
    outcomes = catch_up_pass(runtime, scope, goals=goals, carry_counters=carry_counters)
    while busy := {outcome.stream for outcome in outcomes if outcome.is_claimed_elsewhere}:
        if runtime.sleep(2 * runtime.tuning.wait_seconds):
            break
        again = catch_up_pass(runtime, replace(scope, streams=busy), goals=goals, carry_counters=carry_counters)
        # A table that has left the workflow meanwhile has no new outcome, and must not be waited for.
        outcomes = merged((outcome for outcome in outcomes if not outcome.is_claimed_elsewhere), again)
    if carry_counters:
        move_objects(runtime.move, scope)
    return outcomes


def _rediscover(move: Move) -> None:
    """A blocked table may have been dropped meanwhile, which is no failure. A source that is down hides no outcome."""
    try:
        discover(move)
    except TransientError as error:
        _log.warning("%s", error)


def sync(runtime: Runtime, scope: Scope) -> list[Outcome]:
    """Finish every copy, and catch up.

    It waits for tables that another run is writing, and for those that are paused while it runs. Tables that
    were paused before it began are skipped.
    """
    move = runtime.move
    launch(move, runtime.retry_policy())
    views = pending_work(move, include_live=True)
    paused_before = {(view.table, view.stream) for view in views if view.paused}
    # Tables believed to be copied go straight to the catch-up, which reports it if they are not. Otherwise the
    # catch-up would queue behind a copy pass that only waits for a target that is down.
    to_copy = {v.table for v in views if v.is_pending and scope.has_table(v.table)}
    copy_scope = replace(scope, tables=to_copy) if move.workflow.mode == "stream" else scope
    outcomes: list[Outcome] = []
    last_copied: list[Outcome] = []
    goals: dict[tuple[str, str], str] = {}
    copies: Counter[str] = Counter()
    announced: set[tuple[str, str]] = set()
    scanner = ForeignKeyScanner(move, runtime.stop, scope)
    while True:
        meanwhile, copied = _copy_while_catching_up(runtime, copy_scope, scope)
        copies.update({o.table for o in copied if o.is_done or o.state == "blocked"})
        if any(outcome.rows for outcome in copied):
            goals.clear()
        caught = [] if runtime.stop.is_set() else catch_up_pass(runtime, scope, goals=goals, carry_counters=True)
        # The catch-up can only say that a copy is unfinished. The copy pass knows why.
        unfinished = {(o.table, o.stream) for o in caught if o.has_work_left}
        last_copied = merged(last_copied, copied)
        held = [o for o in last_copied if o.state == "blocked" or o.is_claimed_elsewhere]
        causes = {(o.table, o.stream): o for o in held if (o.table, o.stream) in unfinished}
        caught = [replace(o, action=causes.get((o.table, o.stream), o).action) for o in caught]
        outcomes = merged(outcomes, meanwhile, copied, caught)
        if runtime.stop.is_set():
            break
        waiting = [
            o
            for o in outcomes
            if o.is_claimed_elsewhere or (o.state == "paused" and (o.table, o.stream) not in paused_before)
        ]
        again = [o for o in outcomes if o.has_work_left and copies[o.table] < _MAX_COPIES]
        # A unique index can fail on a row that the catch-up has since changed, so it gets a second try.
        again += [o for o in causes.values() if o.status.state == "indexing" and copies[o.table] < 2]
        # So does a merged table's new member, which may have had to wait until the others had followed some DDL.
        again += [o for o in causes.values() if move.catalog().members_with(o.table) and copies[o.table] < 2]
        copy_scope = replace(scope, tables={o.table for o in again + waiting} & move.catalog().runnable.keys())
        if not copy_scope.tables:
            if scanner.work(runtime.tuning.catch_up_seconds):
                break
            # Catch up between the steps of a long scan, so that no table falls out of the source's log.
            goals.clear()
            continue
        for table, reason in sorted({(o.table, o.reason or "") for o in waiting} - announced):
            announced.add((table, reason))
            _log.warning("Waiting for %s: %s", table, reason)
        if not again:
            runtime.sleep(runtime.tuning.wait_seconds)
    move_objects(move, scope)
    _store_errors(move, [outcome for outcome in outcomes if outcome.state == "blocked"])
    return [outcome for outcome in outcomes if outcome.table in move.catalog(fresh=False).planned]


def launch(move: Move, retry: RetryPolicy) -> None:
    """Discover the tables, and mark the workflow as started. Only a source that has answered before is retried."""
    retry.call(
        lambda: discover(move).check(),
        lambda error: isinstance(error, TransientError) and move.store.workflow(move.name).discovered_at is not None,
    )
    for each in shaping_warnings(move.catalog()):
        _log.warning("%s", ShardferryError(each.cause, remedy=each.remedy, workflow=move.name, table=each.table))
    move.note_launch()
    widest = max(connections_by_source(move.catalog()).values())
    if move.workflow.mode == "stream" and widest <= move.workflow.max_connections < 2 * widest:
        _log.warning(
            "%s: while a table is being copied, no other is caught up, so they can fall out of the source's log."
            " With max_connections at %d, both go on at once.",
            move.name,
            2 * widest,
        )


def _store_errors(move: Move, blocked: list[Outcome]) -> None:
    """Store the errors again where a catch-up has cleared them, as it does that of an index that failed before it."""
    if not blocked:
        return
    _rediscover(move)
    runnable = move.catalog().runnable
    cleared = [
        replace(o.status, error=o.reason, error_version=str(runnable[o.table].version))
        for o in blocked
        if o.status.error != o.reason and o.table in runnable
    ]
    move.store.save_statuses(move.name, cleared)


def _copy_while_catching_up(runtime: Runtime, to_copy: Scope, scope: Scope) -> tuple[list[Outcome], list[Outcome]]:
    """Returns the catch-ups' outcomes, and the copy's. Tables that finish early must not fall out of the log."""
    caught: list[Outcome] = []
    if to_copy.tables == set():
        return [], []
    with ThreadPoolExecutor(1, "copy") as pool:
        copying = pool.submit(copy_pass, runtime, to_copy)
        try:
            while not wait([copying], runtime.tuning.catch_up_seconds).done:
                caught = merged(caught, runtime.retry_policy().call(lambda: catch_up_pass(runtime, scope)))
        except BaseException:
            runtime.stop.set()
            raise
        return caught, copying.result()
