"""Abandon a move. That is recorded first, so that workers stand back and a rerun goes on with it."""

import time
from collections.abc import Mapping
from functools import partial

from shardferry.connectors.fence import Fence, FenceState
from shardferry.connectors.marks import may_remove
from shardferry.connectors.registry import target_side
from shardferry.cutover.command import session
from shardferry.cutover.data_loss import only_on_target
from shardferry.cutover.interrupted import end_interrupted
from shardferry.cutover.sides import Sides
from shardferry.cutover.steps import TIMEOUT_SECONDS, Record, Steps, listed, require_consent, take_on_each
from shardferry.engine.log_retention import release_log
from shardferry.errors import ConfigError, ShardferryError
from shardferry.model.workflow import REVERSE_SUFFIX
from shardferry.planning.fence_survey import Survey, copied_tables, require_agreement
from shardferry.planning.move import POLL_SECONDS, Move
from shardferry.state.blocks import save_blocks
from shardferry.state.cutovers import forget_statuses


def cancel(
    move: Move, steps: Steps | None = None, *, timeout: float = TIMEOUT_SECONDS, allow_data_loss: bool = False
) -> Steps:
    """Abandon a move that is not switched. The source's tables, and whatever else the target holds, are left alone."""
    steps = steps or Steps()
    with session(move, steps, "cancel", timeout) as (record, sides):
        end_interrupted(move, record, sides, steps, timeout, command="cancel")
        workflow = sides.workflow
        is_fenced = workflow.target.capabilities.cuts_over
        if record.now.is_completed:
            raise ConfigError("cannot cancel: the move has been completed")
        new = sides.target.present(sides.target.names) if is_fenced and record.now.ending != "cancelled" else {}
        has_fences = record.now.has_fences or any(fence.is_closed() is not None for fence in new.values())
        sources = sides.source.present(sides.source.names) if has_fences else {}
        require_agreement(move, "cancel", needs_all=record.now.ending != "cancelled")
        if record.now.ending == "cancelled":
            return steps
        if record.now.targets:
            cause = f"cannot cancel: target shard {listed(record.now.targets)} takes the writes, and they would be lost"
            raise ShardferryError(cause, remedy="Run `shardferry reverse` first.")
        remedy = "Save those rows first. With --allow-data-loss they are dropped."
        removal = target_side(workflow.target.kind).removal
        losses = [*only_on_target(move, new), *(removal.rows_at_risk(workflow, move.store) if removal else ())]
        require_consent("cancel", losses, remedy, steps, is_given=allow_data_loss)
        if dropped := sorted(name for name in copied_tables(move) if _is_gone_from_source(move, name)):
            steps.warnings.append(f"the source no longer has {listed(dropped)}, so the target's copy may be the last")
        _stop_writers(move, record, steps)
        if removal is None:
            _clear_databases(move, record, sides, sources, steps, timeout)
        else:
            steps.take(removal.step, partial(removal.remove_tables, workflow, move.store, allow_data_loss))
        for each in workflow.source.shards if workflow.source.capabilities.retains_log else ():
            steps.take(f"drop the replication slot on source shard {each.name}", partial(release_log, workflow, each))
        steps.take("forget the streams' status", partial(_forget, move))
        record.change("record that the move is cancelled", ending="cancelled", has_fences=False)
    return steps


def _is_gone_from_source(move: Move, table: str) -> bool:
    entry = move.catalog(fresh=False).entries.get(table)
    return entry is not None and entry.facts.dropped


def _clear_databases(
    move: Move, record: Record, sides: Sides, sources: Mapping[str, Fence], steps: Steps, timeout: float
) -> None:
    take = partial(take_on_each, steps, timeout)
    # A worker may have created a database before it noticed.
    sides.target.forget_absent()
    new = sides.target.present(sides.target.names)
    take("end the connections of writers that are left", new, lambda fence, _: fence.evict_writers())
    found = Survey(sides.workflow, _states(sources), _states(new))
    # The source first: only the target's marks can show a later attempt that its fence is this move's.
    ours = {name: fence for name, fence in sources.items() if found.owns_source(name, record.now)}
    if others := [name for name in sources if name not in ours]:
        steps.warnings.append(
            f"the fence on source shard {listed(others)} stays, since it belongs to another move named {move.name}"
        )
    if ours:
        take("remove shardferry's own tables and triggers from the source", ours, lambda f, by: f.remove(by))
    unshared = {}
    for shard, fence in new.items():
        filled = fence.filled_tables()
        own = [name for name, table in filled.items() if may_remove(sides.workflow, move.store, name, table.marks)]
        for name in own:
            is_created = filled[name].is_created_by_us
            what = f"drop {name}" if is_created else f"empty {name}, which shardferry did not create,"
            take(f"{what} on target shard {shard}", {shard: fence}, partial(_take_away, name, is_created))
        if others := [name for name in filled if name not in own]:
            steps.warnings.append(
                f"{listed(others)} stays on target shard {shard}, since another move named {move.name} filled it. If"
                f" that is this move under an earlier control store, run `shardferry run {move.name}` and cancel again"
            )
            take(f"forget this move's tables on target shard {shard}", {shard: fence}, partial(_forget_tables, own))
        else:
            unshared[shard] = fence
    if unshared:
        take("remove shardferry's own tables and triggers from the target", unshared, lambda f, by: f.remove(by))


def _states(fences: Mapping[str, Fence]) -> dict[str, FenceState]:
    return {name: fence.state() for name, fence in fences.items()}


def _take_away(table: str, is_created_by_us: bool, fence: Fence, deadline: float) -> None:
    """A table of the user's was empty when the copy began."""
    if is_created_by_us:
        fence.drop(table, deadline)
    else:
        fence.empty(table, deadline)
        fence.drop_marker(table, deadline)


def _forget_tables(tables: list[str], fence: Fence, _: float) -> None:
    fence.forget_tables(tables)


def _stop_writers(move: Move, record: Record, steps: Steps) -> None:
    def stop() -> None:
        move.set_started(False)
        # After this long, no worker begins anything under the old choice of tables.
        time.sleep(POLL_SECONDS * 1.5)

    record.change("record that the move is being cancelled", ending="cancelling")
    steps.take("stop the workflow, and let its writers notice", stop)


def _forget(move: Move) -> None:
    forget_statuses(move.store, move.name, move.name + REVERSE_SUFFIX)
    save_blocks(move.store, move.name, [], replacing=["lost_history", "moved_away"])
