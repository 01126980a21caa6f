"""`cancel`: abandon a move. The cancellation is recorded first, so that workers stop and a rerun can finish it."""

import time
from collections.abc import Mapping
from functools import partial

from shardferry.connectors.fence import Fence
from shardferry.connectors.marks import may_remove
from shardferry.connectors.registry import target_side
from shardferry.cutover.command import Command, running
from shardferry.cutover.data_loss import only_on_target
from shardferry.cutover.ending_objects import drop_from_target
from shardferry.cutover.route_hook import run_hook_if_due
from shardferry.cutover.shared_rows import delete_copies, removal_obstacles
from shardferry.cutover.sides import states_of
from shardferry.cutover.steps import TIMEOUT_SECONDS, Steps, listed, refuse, require_consent
from shardferry.engine.log_retention import release_log
from shardferry.errors import ConfigError, ShardferryError
from shardferry.formatting import shard_text
from shardferry.model.workflow import REVERSE_SUFFIX
from shardferry.planning.fence_survey import Survey, copied_tables
from shardferry.planning.move import POLL_SECONDS, Move
from shardferry.state import ControlStore
from shardferry.state.blocks import save_blocks
from shardferry.state.cutovers import forget_statuses
from shardferry.state.objects import forget_object_statuses


def cancel(
    move: Move, steps: Steps | None = None, *, timeout: float = TIMEOUT_SECONDS, allow_data_loss: bool = False
) -> Steps:
    """Abandon a move that is not switched. The source's tables, and whatever else the target holds, are left alone."""
    with running(move, "cancel", steps, timeout) as command:
        command.end_interrupted()
        run_hook_if_due(move, command)
        record, sides, steps = command.record, command.sides, command.steps
        workflow, store = sides.workflow, move.store
        is_fenced = workflow.target.capabilities.cuts_over
        if record.now.is_completed:
            raise ConfigError("cannot cancel: the move has been completed")
        targets = sides.target.present(sides.target.names) if is_fenced and record.now.ending != "cancelled" else {}
        has_fences = record.now.has_fences or any(fence.is_closed() is not None for fence in targets.values())
        sources = sides.source.present(sides.source.names) if has_fences else {}
        command.require_agreement(needs_all=record.now.ending != "cancelled")
        if record.now.ending == "cancelled":
            return steps
        if record.now.targets:
            cause = (
                f"cannot cancel: {shard_text(listed(record.now.targets), 'target')} takes the writes,"
                " and they would be lost"
            )
            raise ShardferryError(cause, remedy="Run `shardferry reverse` first.")
        remedy = "Save those rows first. With --allow-data-loss they are dropped."
        removal = target_side(workflow.target.kind).removal
        catalog = move.catalog()
        losses = [*only_on_target(workflow, store, catalog, targets)]
        if removal:
            losses += removal.rows_at_risk(workflow, store)
        require_consent("cancel", losses, remedy, steps, is_given=allow_data_loss)
        for name, fence in targets.items():
            refuse("cancel", removal_obstacles({name: fence}, "target", fence.filled_tables(), keep=False))
        gone = {name for name, entry in catalog.entries.items() if entry.facts.dropped}
        if dropped := sorted(gone & copied_tables(store, move.name)):
            steps.warnings.append(f"the source no longer has {listed(dropped)}, so the target's copy may be the last")
        record.change("record that the move is being cancelled", ending="cancelling")
        steps.take("stop the workflow, and let its writers notice", _stop_writers, store, move.name)
        if removal is None:
            _clear_databases(move, command, sources)
        else:
            steps.take(removal.step, removal.remove_tables, workflow, store, allow_data_loss)
        if workflow.source.capabilities.retains_log:
            for shard in workflow.source.shards:
                steps.take(
                    f"drop the replication slot on {shard_text(shard.name, 'source')}", release_log, workflow, shard
                )
        steps.take("forget the streams' status", _forget_status, store, move.name)
        record.change("record that the move is cancelled", ending="cancelled", has_fences=False)
    return steps


def _clear_databases(move: Move, command: Command, sources: Mapping[str, Fence]) -> None:
    sides, steps, take, workflow = command.sides, command.steps, command.on_each, command.sides.workflow
    # A worker may have created a target database before it noticed the cancellation.
    sides.target.forget_absent()
    targets = sides.target.present(sides.target.names)
    take("end the connections of writers that are left", targets, lambda fence, _: fence.evict_writers())
    found = Survey(workflow, states_of(sources), states_of(targets))
    # Clear the source first: a rerun needs the target's marks to tell that the source's fence is this move's.
    ours = {name: fence for name, fence in sources.items() if found.owns_source(name, command.record.now)}
    if others := [name for name in sources if name not in ours]:
        steps.warnings.append(
            f"the fence on {shard_text(listed(others), 'source')} stays, since it belongs to"
            f" another move named {workflow.name}"
        )
    if ours:
        take("remove shardferry's own tables and triggers from the source", ours, lambda f, by: f.remove(by))
    unshared = {}
    for shard, fence in targets.items():
        drop_from_target(command, shard, fence)
        filled = fence.filled_tables()
        own = [name for name, table in filled.items() if may_remove(workflow, command.store, name, table.marks)]
        if fence.is_shared:
            delete_copies(move, command, fence, own)
        for name in () if fence.is_shared else own:
            is_created, there = filled[name].is_created_by_us, workflow.rename.on_target(name)
            what = f"drop {there}" if is_created else f"empty {there}, which shardferry did not create,"
            take(f"{what} on {shard_text(shard, 'target')}", {shard: fence}, partial(_remove_table, name, is_created))
        if others := [workflow.rename.on_target(name) for name in filled if name not in own]:
            steps.warnings.append(
                f"{listed(others)} stays on {shard_text(shard, 'target')}, since another move named"
                f" {workflow.name} filled it."
                f" If that is this move under an earlier control store, run `shardferry run {workflow.name}` and"
                " cancel again"
            )
            take(
                f"forget this move's tables on {shard_text(shard, 'target')}",
                {shard: fence},
                partial(_forget_tables, own),
            )
        else:
            unshared[shard] = fence
    if unshared:
        take("remove shardferry's own tables and triggers from the target", unshared, lambda f, by: f.remove(by))


def _remove_table(table: str, is_created_by_us: bool, fence: Fence, deadline: float) -> None:
    """A table that the user made is only emptied, as it was when the copy began."""
    if is_created_by_us:
        fence.drop(table, deadline)
    else:
        fence.empty(table, deadline)
        fence.drop_marker(table, deadline)


def _forget_tables(tables: list[str], fence: Fence, _: float) -> None:
    fence.forget_tables(tables)


def _stop_writers(store: ControlStore, workflow: str) -> None:
    store.set_started(workflow, False)
    # After this long, no worker begins anything under the old choice of tables. There is no condition to wait for: a
    # worker that has read that choice, and is about to create its target's tables, holds no claim and shows nowhere.
    time.sleep(POLL_SECONDS * 1.5)


def _forget_status(store: ControlStore, workflow: str) -> None:
    forget_statuses(store, workflow, workflow + REVERSE_SUFFIX)
    forget_object_statuses(store, workflow)
    save_blocks(store, workflow, [], replacing=["lost_history", "moved_away"])
