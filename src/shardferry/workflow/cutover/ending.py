"""The two ends of a move. Each is recorded first, so that workers stand back and a rerun goes on with it."""

import hashlib
import time
from collections.abc import Callable, Mapping
from functools import partial

from shardferry import targets
from shardferry.errors import ConfigError, ShardferryError
from shardferry.state.cutovers import forget_statuses
from shardferry.targets.fence import WAY_BACK, Fence
from shardferry.workflow.cutover.recovery import recover
from shardferry.workflow.cutover.session import session
from shardferry.workflow.cutover.steps import TIMEOUT_SECONDS, Record, Steps, listed
from shardferry.workflow.keeping import release_log
from shardferry.workflow.move import POLL_SECONDS, Move

_LONGEST_NAME = 64


def complete(move: Move, steps: Steps | None = None, *, drop: bool = False, timeout: float = TIMEOUT_SECONDS) -> Steps:
    """End replication for good. The source tables are renamed, or dropped; a later call can drop the renamed ones."""
    steps = steps or Steps()
    with session(move, steps, "complete", timeout) as (record, sides):
        recover(move, record, sides, steps, timeout)
        cutover, take = record.now, partial(_take, steps, timeout)
        if waiting := [name for name in sides.source.names if name not in cutover.sources]:
            cause = f"cannot complete: source shard {listed(waiting)} still takes the writes"
            raise ShardferryError(cause, remedy="Run `shardferry switch` first.")
        if cutover.ending == "completed" and not (drop and cutover.has_renamed):
            return steps
        sources, new = sides.source.fences(sides.source.names), sides.target.fences(sides.target.names)
        retired = {table: retired_name(table) for table in cutover.tables}
        # Once it is complete, a table under one of the old names is somebody else's.
        live = {} if cutover.ending == "completed" else retired
        doomed = [*live, *(retired.values() if cutover.has_renamed else ())] if drop else []
        for shard, fence in sources.items():
            _check_retiring(shard, fence, {} if drop else live, doomed)
        if live:
            has_renamed = cutover.has_renamed or not drop
            record.change(
                "record that the move can no longer be reversed", ending="completing", has_renamed=has_renamed
            )
            take("stop the reverse streams", sources, lambda fence, _: fence.evict_writers())
        for shard, fence in sources.items():
            present = fence.existing([*retired, *retired.values()])
            for table in (table for table in (doomed if drop else live) if table in present):
                what = f"drop {table}" if drop else f"rename {table} to {retired[table]}"
                take(f"{what} on source shard {shard}", {shard: fence}, partial(_retire, table, drop))
        if live:
            take("remove the fence and the progress from the source", sources, lambda fence, by: fence.remove(by))
            take("remove the fence, the progress and any marker column from the target", new, _release)
        record.change("record that the move is complete", ending="completed", has_renamed=not drop)
        steps.take("stop the workflow's schedule", partial(_stand_down, move))
    return steps


def cancel(move: Move, steps: Steps | None = None, *, timeout: float = TIMEOUT_SECONDS) -> Steps:
    """Abandon a move that is not switched. The source's tables, and whatever else the target holds, are left alone."""
    steps = steps or Steps()
    with session(move, steps, "cancel", timeout) as (record, sides):
        recover(move, record, sides, steps, timeout)
        take, workflow = partial(_take, steps, timeout), move.workflow
        is_fenced = workflow.target.traits.cuts_over
        if record.now.ending in ("completing", "completed"):
            raise ConfigError("cannot cancel: the move has been completed")
        if record.now.ending == "cancelled":
            return steps
        new = sides.target.present(sides.target.names) if is_fenced else {}
        sources = sides.source.present(sides.source.names) if record.now.has_fences else {}
        if taking := record.now.targets or [name for name, fence in new.items() if fence.is_closed() is False]:
            cause = f"cannot cancel: target shard {listed(taking)} takes the writes, and they would be lost"
            raise ShardferryError(cause, remedy="Run `shardferry reverse` first.")
        _stop_writers(move, record, steps)
        if not is_fenced:
            whose = "lake" if workflow.target.lake else "target"
            steps.take(f"remove the {whose}'s tables", lambda: targets.remove_copies(workflow, move.store))
        else:
            # A worker may have created a database before it noticed.
            sides.target.forget_absent()
            new = sides.target.present(sides.target.names)
            take("end the connections of writers that are left", new, lambda fence, _: fence.evict_writers())
        for shard, fence in new.items():
            for table, is_ours in fence.filled_tables().items():
                what = f"drop {table}" if is_ours else f"empty {table}, which shardferry did not create,"
                take(f"{what} on target shard {shard}", {shard: fence}, partial(_take_away, table, is_ours))
        for name, fences in (("target", new), ("source", sources)):
            if fences:
                take(f"remove shardferry's own tables and triggers from the {name}", fences, lambda f, by: f.remove(by))
        for each in workflow.source.shards if workflow.source.traits.keeps_log else ():
            steps.take(f"drop the replication slot on source shard {each.name}", partial(release_log, workflow, each))
        steps.take("forget the streams' status", lambda: forget_statuses(move.store, move.name, move.name + WAY_BACK))
        record.change("record that the move is cancelled", ending="cancelled", has_fences=False)
    return steps


def retired_name(table: str) -> str:
    name = f"_{table}_old"
    if len(name) <= _LONGEST_NAME:
        return name
    suffix = f"_{hashlib.sha256(table.encode()).hexdigest()[:8]}_old"
    return name[: _LONGEST_NAME - len(suffix)] + suffix


def _take(
    steps: Steps, timeout: float, what: str, fences: Mapping[str, Fence], action: Callable[[Fence, float], None]
) -> None:
    """Each shard may wait `timeout` for its locks. The work itself takes as long as it takes."""

    def on_each() -> None:
        for shard, fence in fences.items():
            try:
                action(fence, time.monotonic() + timeout)
            except ShardferryError as error:
                raise error.at(shard=shard) from error.__cause__

    steps.take(what, on_each)


def _check_retiring(shard: str, fence: Fence, renames: Mapping[str, str], doomed: list[str]) -> None:
    present = fence.existing([*renames, *renames.values()])
    for table, name in renames.items():
        if {table, name} <= present:
            cause = f"cannot complete: the name {name} is taken"
            raise ShardferryError(cause, remedy="Rename or drop that table.", shard=shard, table=table)
    for child, parent in fence.dependants(doomed):
        cause = f"cannot drop it: {child} stays, and has a foreign key to it"
        raise ShardferryError(cause, remedy="Drop that key, or leave out --drop.", shard=shard, table=parent)


def _retire(table: str, drop: bool, fence: Fence, deadline: float) -> None:
    if drop:
        fence.drop(table, deadline)
    else:
        fence.rename(table, retired_name(table), deadline)


def _release(fence: Fence, deadline: float) -> None:
    fence.evict_writers()
    for table in fence.filled_tables():
        fence.drop_marker(table, deadline)
    fence.remove(deadline)


def _take_away(table: str, is_ours: bool, fence: Fence, deadline: float) -> None:
    """A table of the user's was empty when the copy began."""
    if is_ours:
        fence.drop(table, deadline)
    else:
        fence.empty(table, deadline)
        fence.drop_marker(table, deadline)


def _stop_writers(move: Move, record: Record, steps: Steps) -> None:
    def stop() -> None:
        move.set_started(False)
        # After this long, no worker begins anything under the old choice of tables.
        time.sleep(POLL_SECONDS * 1.5)

    record.change("record that the move is being cancelled", ending="cancelling")
    steps.take("stop the workflow, and let its writers notice", stop)


def _stand_down(move: Move) -> None:
    move.set_started(False)
    forget_statuses(move.store, move.name + WAY_BACK)
