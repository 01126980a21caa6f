"""`switch` and `reverse`: their checks, the handover, and what follows once the write pause has ended."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from functools import partial

from shardferry.cutover import checks
from shardferry.cutover.command import Command, running
from shardferry.cutover.drift import TargetDrift, written_while_fenced
from shardferry.cutover.foreign_keys import decide_foreign_keys
from shardferry.cutover.handover import HandoverRun
from shardferry.cutover.open_fences import drop_open_triggers, dropping_triggers_on_failure
from shardferry.cutover.orphans import report_orphans_after_reverse, report_orphans_after_switch
from shardferry.cutover.rebalance_checks import compare_references_after_switch
from shardferry.cutover.reference_copies import MAKE_ALIKE, rows_not_carried_back
from shardferry.cutover.route_hook import run_route_hook
from shardferry.cutover.shard_groups import plan_handover
from shardferry.cutover.steps import TIMEOUT_SECONDS, Steps, require_consent, warn_of
from shardferry.engine.status import table_views
from shardferry.errors import ConfigError
from shardferry.planning.discovery import discover
from shardferry.planning.move import Move
from shardferry.planning.split_changes import split_changes
from shardferry.sharding import KeyRange
from shardferry.verify import unverified


def switch(
    move: Move,
    steps: Steps | None = None,
    *,
    keyrange: KeyRange | None = None,
    shards: Collection[str] | None = None,
    timeout: float = TIMEOUT_SECONDS,
    leave_behind: bool = False,
    no_reverse: bool = False,
) -> Steps:
    """Have the target take the writes. An interrupted handover is ended first, and what is switched stays so."""
    with running(move, "switch", steps, timeout) as command, dropping_triggers_on_failure(command):
        _lock_and_recover(command)
        catalog = discover(move)
        catalog.check()
        if handover := plan_handover(catalog, command.record.now, "switch", keyrange, shards):
            command.sides.require_fit()
            streams = [stream for stream in catalog.streams if stream.source in handover.sources]
            unready = checks.unready_tables(catalog, handover, table_views(move), unverified(move, streams))
            plan = checks.check_switch(command, catalog, handover, unready, leave_behind, no_reverse)
            warn_of(command.steps, split_changes(decide_foreign_keys(command, move, handover)))
            with closing(TargetDrift(catalog, move.store, handover)) as drift:
                old, new = command.sides.old_and_new(handover)
                drift.check(old.fences.values(), new.fences, command.steps)
                HandoverRun(command, catalog, handover, plan, drift).run()
    run_route_hook(move, "switch", command.steps, timeout)
    drop_open_triggers(command)
    compare_references_after_switch(move, command.steps)
    report_orphans_after_switch(move, catalog, command.steps)
    return command.steps


def reverse(
    move: Move,
    steps: Steps | None = None,
    *,
    keyrange: KeyRange | None = None,
    shards: Collection[str] | None = None,
    timeout: float = TIMEOUT_SECONDS,
    allow_data_loss: bool = False,
) -> Steps:
    """Have the source take the writes again, once it has those that the target took."""
    with running(move, "reverse", steps, timeout) as command, dropping_triggers_on_failure(command):
        _lock_and_recover(command)
        steps, catalog = command.steps, move.catalog()
        if handover := plan_handover(catalog, command.record.now, "reverse", keyrange, shards):
            command.sides.require_fit()
            plan = checks.check_reverse(command, catalog, handover)
            stranded = partial(rows_not_carried_back, catalog, command.record.now, handover)
            require_consent("reverse", stranded(), MAKE_ALIKE, steps, is_given=allow_data_loss)
            if not allow_data_loss:
                plan = replace(plan, stranded_rows=stranded)
            with closing(TargetDrift(catalog, move.store, handover)) as drift:
                for table, change in written_while_fenced(command.sides.workflow, move.store, catalog, handover):
                    steps.warnings.append(f"{table} was changed on the fenced source, and not on the target: {change}")
                    for target in handover.targets:
                        drift.void(target, [table], f"since it was verified, on the fenced source {change}")
                HandoverRun(command, catalog, handover, plan, drift).run()
    run_route_hook(move, "reverse", steps, timeout)
    drop_open_triggers(command)
    report_orphans_after_reverse(move, catalog, steps)
    return steps


def _lock_and_recover(command: Command) -> None:
    """Lock every fence, end an interrupted handover, and refuse a move that has ended or whose fences disagree."""
    record = command.record
    if not record.now.handover and not record.now.ending:
        command.sides.lock_all()
        record.reload()
    if record.now.ending:
        command.require_agreement(needs_all=False)
        state = "cancelled" if record.now.is_cancelled else "completed"
        unfinished = {"cancelling": "cancel", "completing": "complete"}.get(record.now.ending)
        advice = f", but `{unfinished}` was interrupted. Run it again to finish" if unfinished else ""
        raise ConfigError(f"cannot {command.name}: the move has been {state}{advice}")
    command.end_interrupted()
    command.sides.lock_all()
    command.require_agreement()
