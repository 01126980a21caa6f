"""CDC on one source shard: claim its copied tables, and catch them up once or until stopped."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from shardferry.engine.catch_up import ChangeApplier, Claimed, LockTimeout
from shardferry.engine.lifecycle import CLAIMED_ELSEWHERE, UP_TO_DATE, BuildIndexes, is_copied, next_action
from shardferry.engine.log_retention import acknowledge
from shardferry.engine.pacing import is_paced, rest_seconds
from shardferry.engine.report import Outcome
from shardferry.engine.schema_changes import carry_counter
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.engine.throttle import Throttler
from shardferry.errors import TableError
from shardferry.model.checkpoint import Checkpoint, Phase
from shardferry.model.schema import OWN_PREFIX
from shardferry.planning.catalog import TableSpec
from shardferry.planning.connection_budget import can_follow_all

_log = logging.getLogger(__name__)
# A name that a follower claims like a table, so that each stream has only one follower. If two shared out a
# stream's tables they would commit them separately, and the target would show halves of transactions.
_FOLLOWER_CLAIM = f"{OWN_PREFIX}stream"


def catch_up_shard(session: ShardSession, goal: str, *, carry_counters: bool) -> None:
    throttler = Throttler(session)
    claimed = _claim(session, throttler, goal)
    applier = ChangeApplier(session, throttler, claimed)
    try:
        applier.catch_up(goal)
    except LockTimeout:
        _conclude(session, throttler, {name: each for name, each in claimed.items() if name not in applier.locked})
        raise
    if carry_counters:
        for name in applier.changed:
            carry_counter(session.source, name, [writer for writer in claimed[name][1] if name in writer.checkpoints])
    _conclude(session, throttler, claimed)


def reach_watermark(session: ShardSession, throttler: Throttler, watermark: str) -> list[Outcome]:
    """Catch up the tables that the session has already claimed, with no other query. Writers may be waiting."""
    claimed = {name: (spec, session.writers_of(spec)) for name, spec in session.catalog().planned.items()}
    ChangeApplier(session, throttler, claimed).catch_up(watermark)
    return session.report.outcomes()


def follow_shard(session: ShardSession, on_paced: Callable[[frozenset[str]], None]) -> None:
    """Until stopped, or the workflow's streams change. Where shards must share too few connections, for one batch.

    It leaves the paced tables to its caller, and tells `on_paced` which those are.
    """
    runtime, tuning, report, throttler = session.runtime, session.runtime.tuning, session.report, Throttler(session)
    catalog = session.catalog(fresh=True)
    keeps_connections = can_follow_all(catalog)
    claimed_at = saved_at = retried_at = -math.inf
    claimed: Claimed = {}
    reported: dict[str, float] = {}
    while not runtime.stop.is_set():
        now, goal, expects_backlog = runtime.clock.now(), session.source.high_watermark(), False
        has_taken_over = _take_over(session)
        if has_taken_over or now - claimed_at > tuning.claim_seconds:
            if session.catalog(fresh=True).streams != catalog.streams:
                return
            report.reload()
            retry = now - retried_at > tuning.blocked_retry_seconds
            before = _claimed_flows(session) | report.blocked()
            claimed = _claim(session, throttler, goal, retry_blocked=retry, as_follower=True)
            on_paced(frozenset(name for writer in session.writers.values() for name in writer.paced))
            caught_up = (report.status(*flow).caught_up_at or 0 for flow in _claimed_flows(session) - before)
            expects_backlog = any(runtime.clock.wall_time() - at > tuning.backlog_seconds for at in caught_up)
            for target, (error, failed_at) in session.unreachable.items():
                if reported.get(target) != failed_at:
                    reported[target] = failed_at
                    _log.warning("%s. The other targets go on.", str(error.at(workflow=runtime.move.name)).rstrip("."))
                    report.show_fault(target, error)
            claimed_at, retried_at = now, now if retry else retried_at
        save_idle = now - saved_at > tuning.idle_save_seconds
        applier = ChangeApplier(session, throttler, claimed)
        applier.catch_up(goal, save_idle=save_idle, expects_backlog=expects_backlog, awaits_locks=False)
        if save_idle or applier.has_seen_ddl:
            _conclude(session, throttler, claimed)
            saved_at = now if save_idle else saved_at
        report.save(now=not keeps_connections)
        if not keeps_connections:
            return
        stands_by = not claimed and any(writer.has_other_follower for writer in session.writers.values())
        idle = tuning.takeover_seconds if stands_by else tuning.poll_seconds
        runtime.sleep(_seconds_to_next_batch(session, applier.rewrite_seconds) if applier.changed else idle)


def _seconds_to_next_batch(session: ShardSession, rewrite_seconds: Mapping[tuple[str, str], float]) -> float:
    """The targets' pace, or longer where commits have spent too long on rewriting. It then says what would help."""
    runtime, pace = session.runtime, max(writer.target.pace for writer in session.writers.values())
    if (rest := rest_seconds(sum(rewrite_seconds.values()), runtime.tuning)) <= pace:
        return pace
    remedy = session.workflow.target.capabilities.rewrite_remedy
    note = f"its commits are slowed down, since each rewrites whole files; `{remedy}` would avoid that"
    for table, target in rewrite_seconds:
        session.report.update(table, target, note=note)
        if (warning := f"{runtime.move.name}/{table}: {note}") not in runtime.warned:
            runtime.warned.add(warning)
            _log.warning("%s", warning)
    session.report.save(now=True)
    return rest


def _take_over(session: ShardSession) -> bool:
    """Ask again for the streams that another follower had. Returns whether that got any."""
    won = [_claim_stream(writer) for writer in session.writers.values() if writer.has_other_follower]
    return any(won)


def _claim_stream(writer: StreamWriter) -> bool:
    writer.has_other_follower = not writer.target.claim([_FOLLOWER_CLAIM])
    return not writer.has_other_follower


def _claimed_flows(session: ShardSession) -> set[tuple[str, str]]:
    return {(name, writer.name) for writer in session.writers.values() for name in writer.claimed}


def _claim(
    session: ShardSession, throttler: Throttler, goal: str, *, retry_blocked: bool = True, as_follower: bool = False
) -> Claimed:
    """Hold a claim on every copied table that is not paused, and on no other. A follower leaves out the paced ones."""
    specs = {name: s for name, s in session.catalog(fresh=True).runnable.items() if session.scope.has_table(name)}
    wanted: dict[StreamWriter, set[str]] = defaultdict(set)
    for name, spec in specs.items():
        for writer in throttler.unpaused(spec, session.writers_of(spec)):
            if retry_blocked or session.report.outcome(name, writer.name).state != "blocked":
                wanted[writer].add(name)
    claimed: Claimed = {}
    for writer in session.writers.values():
        if as_follower:
            writer.release(
                [name for name, each in writer.checkpoints.items() if is_paced(each, session.runtime.tuning)]
            )
        writer.release({n for n in writer.claimed if n not in wanted[writer] or not writer.has_copied(specs[n])})
        writer.paced = {
            name: checkpoint
            for name, checkpoint in writer.paced.items()
            if name in wanted[writer] and _is_still_paced(session, writer, specs[name], checkpoint)
        }
        if missing := wanted[writer] - writer.claimed - writer.paced.keys():
            _claim_on(session, writer, {name: specs[name] for name in missing}, goal, as_follower=as_follower)
        for name in writer.claimed:
            claimed.setdefault(name, (specs[name], []))[1].append(writer)
    return claimed


def _is_still_paced(session: ShardSession, writer: StreamWriter, spec: TableSpec, checkpoint: Checkpoint) -> bool:
    """By its status, since reading a lake's checkpoints again would open every table."""
    status = session.report.status(spec.name, writer.name)
    is_same_copy = status.copy_began_at == checkpoint.clock and checkpoint.version == spec.version
    return is_same_copy and is_paced(
        replace(checkpoint, scanned=status.scanned, bytes=status.bytes), session.runtime.tuning
    )


def _claim_on(
    session: ShardSession, writer: StreamWriter, specs: dict[str, TableSpec], goal: str, *, as_follower: bool
) -> None:
    report, saved = session.report, writer.target.checkpoints()
    copied = [name for name, spec in specs.items() if is_copied(spec.flow(writer.stream), saved.get(name))]
    may_claim = bool(copied) and (not as_follower or _claim_stream(writer))
    paced = {name for name in copied if may_claim and as_follower and is_paced(saved[name], session.runtime.tuning)}
    won = writer.claim([name for name in copied if name not in paced]) if may_claim else set()
    history_errors: dict[str | None, TableError] = {}
    # In the order of their copies, so that the source can check their history in one pass over its log.
    for name in sorted(specs, key=lambda name: saved[name].clock if name in saved else 0):
        flow, checkpoint = specs[name].flow(writer.stream), (writer.checkpoints if name in won else saved).get(name)
        action = next_action(flow, checkpoint)
        if checkpoint is None or not is_copied(flow, checkpoint):
            report.conclude(name, writer.name, replace(action, reason="its snapshot has not finished"))
            is_status_stale = report.status(name, writer.name).state in ("live", "indexing")
            if is_status_stale and (checkpoint is None or checkpoint.phase != Phase.LIVE):
                report.update(name, writer.name, state="copying" if checkpoint else "waiting")
            writer.release([name])
        elif name in paced:
            writer.paced[name] = checkpoint
            report.conclude(name, writer.name, UP_TO_DATE)
        elif name not in won:
            is_there = session.source.has_reached(checkpoint.position or "", goal)
            report.conclude(name, writer.name, UP_TO_DATE if is_there else CLAIMED_ELSEWHERE)
        else:
            report.conclude(name, writer.name, action)
            try:
                if checkpoint.high_watermark not in history_errors:
                    session.check_history(checkpoint)
            except TableError as error:
                history_errors[checkpoint.high_watermark] = error
            if checkpoint.high_watermark in history_errors:
                session.block(name, [writer], history_errors[checkpoint.high_watermark])


def _conclude(session: ShardSession, throttler: Throttler, claimed: Claimed) -> None:
    """After a catch-up: let the source release its log, and report what each table is left with."""
    acknowledge(session.runtime.move, session.name, session.source)
    unindexed = {writer: writer.target.unfinished() for writer in session.writers.values() if writer.claimed}
    for name, (spec, writers) in claimed.items():
        for writer in throttler.unpaused(spec, [writer for writer in writers if name in writer.claimed]):
            flow = spec.flow(writer.stream, lacks_indexes=name in unindexed[writer])
            action = next_action(flow, writer.checkpoints.get(name))
            if not writer.has_copied(spec):
                writer.release([name])  # A schema change has begun a new copy, which a copy pass will make.
            elif isinstance(action, BuildIndexes) or throttler.may_go_on(spec, [writer]):
                session.report.update(name, writer.name, state=action.state)
                session.report.conclude(name, writer.name, action if isinstance(action, BuildIndexes) else UP_TO_DATE)
