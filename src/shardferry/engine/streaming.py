"""The catch-up of a source shard's live tables: once, or until stopped."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection

from shardferry.engine.catch_up import CatchUp
from shardferry.engine.log_retention import acknowledge
from shardferry.engine.schema_changes import carry_counter
from shardferry.engine.session import ShardSession, StreamWriter, can_follow_all
from shardferry.engine.snapshot import is_live
from shardferry.engine.throttle import Throttler
from shardferry.errors import TableError
from shardferry.model.schema import OWN_PREFIX
from shardferry.planning.catalog import TableSpec

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.1
_CLAIM_SECONDS = 2.0
# Saving a position is itself a transaction, and the source may share the target's server: done at every poll,
# it would keep an idle stream busy for ever.
_IDLE_SAVE_SECONDS = 5.0
_BLOCKED_RETRY_SECONDS = 10.0
# A table left alone for so long may have much of the log to read.
_BACKLOG_SECONDS = 10.0
# Claimed like a table. Two followers that shared out a stream's tables would commit them apart for good, and so
# show halves of transactions.
_TURN = f"{OWN_PREFIX}stream"

_Work = dict[str, tuple[TableSpec, list[StreamWriter]]]


def catch_up_shard(shift: ShardSession, tables: Collection[str] | None, goal: str, *, carry_counters: bool) -> None:
    throttler = Throttler(shift)
    work = _claim(shift, throttler, tables, goal)
    catch_up = CatchUp(shift, throttler, work)
    catch_up.run(goal)
    for name in catch_up.changed if carry_counters else ():
        carry_counter(shift, name, [lane for lane in work[name][1] if name in lane.progress])
    _conclude(shift, throttler, work)


def follow_shard(shift: ShardSession) -> None:
    """Until stopped, or its streams change. Where shards must take turns with the connections, for one batch."""
    throttler, stop = Throttler(shift), shift.move.stop
    catalog = shift.move.catalog()
    streams, may_stay = catalog.streams, can_follow_all(catalog)
    claimed_at = saved_at = retried_at = -float("inf")
    work: _Work = {}
    shown: dict[str, float] = {}
    while not stop.is_set():
        now, goal, expects_backlog = time.monotonic(), shift.source.high_watermark(), False
        if now - claimed_at > _CLAIM_SECONDS:
            retry = now - retried_at > _BLOCKED_RETRY_SECONDS
            if shift.move.catalog().streams != streams:
                return
            shift.report.reload()
            tried = _claimed(shift) | shift.report.blocked()
            work = _claim(shift, throttler, None, goal, retry_blocked=retry, needs_turn=True)
            caught_up = (shift.report.status(*key).caught_up_at or 0 for key in _claimed(shift) - tried)
            expects_backlog = any(time.time() - at > _BACKLOG_SECONDS for at in caught_up)
            for target, (error, failed_at) in shift.unreachable.items():
                if shown.get(target) != failed_at:
                    shown[target] = failed_at
                    _log.warning("%s. The other targets go on.", str(error.at(workflow=shift.move.name)).rstrip("."))
                    shift.report.show_fault(target, error)
            claimed_at, retried_at = now, now if retry else retried_at
        save_idle = now - saved_at > _IDLE_SAVE_SECONDS
        catch_up = CatchUp(shift, throttler, work)
        catch_up.run(goal, save_idle=save_idle, expects_backlog=expects_backlog, awaits_locks=False)
        if save_idle or catch_up.altered:
            _conclude(shift, throttler, work)
            saved_at = now if save_idle else saved_at
        shift.report.save(now=not may_stay)
        if not may_stay:
            return
        stop.wait(max(lane.target.pace for lane in shift.open_lanes) if catch_up.changed else _POLL_SECONDS)


def _claimed(shift: ShardSession) -> set[tuple[str, str]]:
    return {(name, lane.name) for lane in shift.open_lanes for name in lane.claimed}


def _claim(
    shift: ShardSession,
    throttler: Throttler,
    tables: Collection[str] | None,
    goal: str,
    *,
    retry_blocked: bool = True,
    needs_turn: bool = False,
) -> _Work:
    """Hold every live table that is not paused, and no other."""
    report = shift.report
    specs = {name: spec for name, spec in shift.move.catalog().runnable.items() if tables is None or name in tables}
    wanted: dict[StreamWriter, set[str]] = defaultdict(set)
    for name, spec in specs.items():
        for lane in throttler.unpaused(spec, shift.lanes(spec)):
            if retry_blocked or report.result(name, lane.name) != "blocked":
                wanted[lane].add(name)
    work: _Work = {}
    for lane in shift.open_lanes:
        lane.release({n for n in lane.claimed if n not in wanted[lane] or not is_live(lane.progress.get(n), specs[n])})
        if missing := wanted[lane] - lane.claimed:
            _claim_on(shift, lane, {name: specs[name] for name in missing}, goal, needs_turn=needs_turn)
        for name in lane.claimed:
            work.setdefault(name, (specs[name], []))[1].append(lane)
    return work


def _claim_on(
    shift: ShardSession, lane: StreamWriter, specs: dict[str, TableSpec], goal: str, *, needs_turn: bool
) -> None:
    report, found = shift.report, lane.target.checkpoints()
    live = [name for name, spec in specs.items() if is_live(found.get(name), spec)]
    won = lane.claim(live) if live and (not needs_turn or lane.target.claim([_TURN])) else set()
    refusals: dict[str | None, TableError] = {}
    # In the order of their copies, so that a source can check their history in one pass over its log.
    for name, spec in sorted(specs.items(), key=lambda item: found[item[0]].clock if item[0] in found else 0):
        progress = lane.progress.get(name) if name in won else found.get(name)
        if progress is None or not is_live(progress, spec):
            report.conclude(name, lane.name, "pending", "its snapshot has not finished")
            if report.status(name, lane.name).state in ("live", "indexing") and (
                progress is None or progress.phase != "live"
            ):
                report.update(name, lane.name, state="copying" if progress else "waiting")
            lane.release([name])
        elif name not in won:
            is_there = shift.source.has_reached(progress.position or "", goal)
            report.conclude(name, lane.name, *(("done", None) if is_there else ("busy", "another run is writing it")))
        else:
            report.conclude(name, lane.name, "pending")
            try:
                if progress.high_watermark not in refusals:
                    shift.check_history(progress)
            except TableError as error:
                refusals[progress.high_watermark] = error
            if progress.high_watermark in refusals:
                shift.block(name, [lane], refusals[progress.high_watermark])


def _conclude(shift: ShardSession, throttler: Throttler, work: _Work) -> None:
    report = shift.report
    acknowledge(shift.move, shift.name, shift.source)
    unfinished = {lane: lane.target.unfinished() for lane in shift.open_lanes if lane.claimed}
    for name, (spec, lanes) in work.items():
        for lane in throttler.unpaused(spec, [lane for lane in lanes if name in lane.claimed]):
            if not is_live(lane.progress.get(name), spec):
                lane.release([name])
            elif name in unfinished[lane]:
                report.update(name, lane.name, state="indexing")
                report.conclude(name, lane.name, "pending", "it has indexes or constraints to add")
            elif throttler.may_go_on(spec, [lane]):
                report.update(name, lane.name, state="live")
                report.conclude(name, lane.name, "done")
