"""`complete`: end a switched move for good. That is recorded first, so that workers stop and a rerun can finish."""

from collections.abc import Mapping
from functools import partial

from shardferry.connectors.fence import Fence, retired_name
from shardferry.cutover.command import Command, running
from shardferry.cutover.data_loss import left_behind, only_on_source, target_history
from shardferry.cutover.downstream import block_readers, warn_of_readers
from shardferry.cutover.ending_objects import objects_to_retire, retire_objects
from shardferry.cutover.readiness import lasting_fence
from shardferry.cutover.route_hook import run_hook_if_due
from shardferry.cutover.shared_rows import removal_obstacles, retire_rows, shared_only
from shardferry.cutover.sides import ShardSet
from shardferry.cutover.steps import TIMEOUT_SECONDS, Steps, listed, refuse, require_consent
from shardferry.errors import ShardferryError
from shardferry.formatting import shard_text
from shardferry.model.workflow import REVERSE_SUFFIX
from shardferry.planning.fence_survey import Survey
from shardferry.planning.move import Move
from shardferry.state import ControlStore
from shardferry.state.cutovers import Cutover, forget_statuses

_KEEP_OR_DROP = (
    "Leave out --drop to keep the source's tables under other names. With --allow-data-loss they are dropped."
)


def complete(
    move: Move,
    steps: Steps | None = None,
    *,
    drop: bool = False,
    unfence: bool = False,
    timeout: float = TIMEOUT_SECONDS,
    allow_data_loss: bool = False,
) -> Steps:
    """End replication for good. The source tables are renamed, or dropped; a later call can drop the renamed ones.

    A source that stays in use keeps its tables, and gives up the moved rows. It refuses their keys until `unfence`.
    """
    with running(move, "complete", steps, timeout) as command:
        _end_move(move, command, drop=drop, allow_data_loss=allow_data_loss)
        if unfence:
            sources = command.sides.source
            shared = shared_only(sources.fences(sources.names))
            is_new = bool(command.steps.dry_run and command.steps.taken)
            if fenced := {name: f for name, f in shared.items() if is_new or f.shared_rows.has_lasting_fence()}:
                what = f"stop refusing the moved keys on {ShardSet(sources, fenced)}"
                command.on_each(what, fenced, lambda fence, by: fence.shared_rows.remove_lasting_fence(by))
            if shared and not command.record.now.is_unfenced:
                command.record.change("record that the source has no fence", is_unfenced=True)
        elif command.steps.taken and (note := lasting_fence(move.workflow, command.record.now)):
            command.steps.warnings.append(note.rstrip("."))
    return command.steps


def _end_move(move: Move, command: Command, *, drop: bool, allow_data_loss: bool) -> None:
    command.end_interrupted()
    run_hook_if_due(move, command)
    record, sides, steps, take = command.record, command.sides, command.steps, command.on_each
    workflow, store = sides.workflow, move.store
    if record.now.ending == "completed" and not (drop and record.now.has_renamed):
        return
    sides.lock_all()
    command.require_agreement()
    cutover = record.now
    if waiting := [name for name in sides.source.names if name not in cutover.sources]:
        cause = f"cannot complete: {shard_text(listed(waiting), 'source')} still takes the writes"
        raise ShardferryError(cause, remedy="Run `shardferry switch` first.")
    catalog = move.catalog()
    if not cutover.ending:
        # A blocked table may be misrouted, and after `complete` no reverse could correct that.
        unplanned = [e for name in cutover.tables if (e := catalog.entries.get(name)) and not e.spec]
        refuse("complete", [f"{e.facts.name} is blocked: {e.blocked}" for e in unplanned if e.blocked])
    sources, targets = sides.source.fences(sides.source.names), sides.target.fences(sides.target.names)
    retired = {table: retired_name(table) for table in cutover.tables}
    # Once the move is complete, a source table under one of the original names is somebody else's.
    live = {} if cutover.ending == "completed" else retired
    # By its present name on the source, each table to drop and its name on the target.
    to_drop = {table: table for table in live} if drop else {}
    if drop and cutover.has_renamed:
        to_drop |= {name: table for table, name in retired.items()}
    if cutover.ending == "completing":
        _require_still_fenced(sides.survey(), cutover)
    whole = {shard: fence for shard, fence in sources.items() if not fence.is_shared}
    refuse("complete", removal_obstacles(sources, "source", live, keep=not drop or cutover.has_renamed))
    for shard, fence in whole.items():
        _check_retiring(shard, fence, {} if drop else live, [*to_drop])
    history = target_history(workflow, store, catalog, cutover)
    losses = tuple(dict.fromkeys([*cutover.only_on_source, *history.losses]))
    if drop:
        unknown = history.unknown | _emptied(cutover, targets)
        left = cutover.left_behind
        if left is None:
            # The switch's filters were not recorded, so compare every table.
            left, unknown = left_behind(catalog, store), {*cutover.tables}
        reasons = [*losses, *only_on_source(catalog, left, sources, to_drop, unknown)]
        require_consent("drop the source's tables", reasons, _KEEP_OR_DROP, steps, is_given=allow_data_loss)
    else:
        steps.warnings += [f"{loss.rstrip('.')}. Keep the renamed table" for loss in losses]
    effect = f"will be blocked once that is {'dropped' if drop else 'renamed'}"
    readers = warn_of_readers(command, catalog, ShardSet(sides.source, whole), live, effect)
    effect = "will see the moved rows as deleted"
    warn_of_readers(command, catalog, ShardSet(sides.source, shared_only(sources)), live, effect)
    objects = (
        cutover.retired_objects if cutover.ending else objects_to_retire(command, catalog, whole, targets, drop=drop)
    )
    if live:
        record.change(
            "record that the move can no longer be reversed",
            ending="completing",
            has_renamed=cutover.has_renamed or not drop,
            # For a later --drop.
            only_on_source=losses,
            retired_objects=objects,
            switched_at=history.bookmarks,
        )
        take("record that on the target too", targets, lambda fence, _: sides.write_record(record.now, fence))
        take("stop the reverse streams", sources, lambda fence, _: fence.evict_writers())
    if readers:
        steps.take(f"block those tables in workflow {listed(readers)}", block_readers, workflow, store, readers)
    for fence in shared_only(sources).values():
        retire_rows(move, command, fence, drop=drop, is_live=bool(live))
    for shard, fence in whole.items():
        retire_objects(command, shard, fence, objects, drop=drop, is_live=bool(live))
        present = fence.existing([*retired, *retired.values()])
        for table in (table for table in (to_drop if drop else live) if table in present):
            what = f"drop {table}" if drop else f"rename {table} to {retired[table]}"
            take(f"{what} on {shard_text(shard, 'source')}", {shard: fence}, partial(_retire, table, drop))
    if live:
        what = "remove the fence and the progress from the source"
        take(
            f"{what}, but for the fence on the moved keys" if len(whole) < len(sources) else what,
            sources,
            lambda fence, by: fence.remove(by),
        )
        take("remove the fence, the progress and any marker column from the target", targets, _release_target)
    record.change("record that the move is complete", ending="completed", has_renamed=not drop)
    steps.take("stop the workflow's schedule", _stop_workflow, store, move.name)


def _emptied(cutover: Cutover, targets: Mapping[str, Fence]) -> set[str]:
    """The tables that have no row on any target shard. A TRUNCATE need not be in the binlog."""
    present = [(fence, table) for fence in targets.values() for table in fence.existing(cutover.tables)]
    return {*cutover.tables} - {table for fence, table in present if fence.has_rows(table)}


def _require_still_fenced(found: Survey, cutover: Cutover) -> None:
    """The control store may be a backup from during a `complete` that ended long ago, and the names in use again."""
    for shard, state in found.sources.items():
        if found.workflow.is_shared(found.workflow.source.shard(shard)):
            continue  # It gives up only the rows that its fence still guards.
        is_ours = found.owns_source(shard, cutover)
        unfenced = (state.tables & {*cutover.tables}) - (state.guarded if state.is_closed and is_ours else set())
        if unfenced or not is_ours:
            tables = listed(sorted(unfenced))
            what = f"{tables} is not fenced by this move" if unfenced else "the fence is another move's"
            cause = f"cannot complete: {what}, and may hold rows that the target lacks"
            raise ShardferryError(cause, remedy="Rename or drop it by hand, and run the command again.", shard=shard)


def _check_retiring(shard: str, fence: Fence, renames: Mapping[str, str], to_drop: list[str]) -> None:
    present = fence.existing([*renames, *renames.values()])
    for table, name in renames.items():
        if {table, name} <= present:
            cause = f"cannot complete: the name {name} is taken"
            raise ShardferryError(cause, remedy="Rename or drop that table.", shard=shard, table=table)
    for child, parent in fence.dependants(to_drop):
        cause = f"cannot drop it: {child} stays, and has a foreign key to it"
        raise ShardferryError(cause, remedy="Drop that key, or leave out --drop.", shard=shard, table=parent)


def _retire(table: str, drop: bool, fence: Fence, deadline: float) -> None:
    if drop:
        fence.drop(table, deadline)
    else:
        fence.rename(table, retired_name(table), deadline)


def _release_target(fence: Fence, deadline: float) -> None:
    fence.evict_writers()
    fence.shared_rows.keep_returned(deadline)
    for table in () if fence.is_shared else fence.filled_tables():
        fence.drop_marker(table, deadline)
    fence.remove(deadline)


def _stop_workflow(store: ControlStore, workflow: str) -> None:
    store.set_started(workflow, False)
    forget_statuses(store, workflow + REVERSE_SUFFIX)
