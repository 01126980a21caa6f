"""What `complete` and `cancel` do in a database that stays in use: take the move's rows out, and no others."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from functools import partial

from shardferry.connectors.fence import Fence, Pace, retired_name
from shardferry.connectors.registry import open_source
from shardferry.cutover.command import Command
from shardferry.cutover.shard_reads import open_primary
from shardferry.cutover.sides import Side
from shardferry.formatting import shard_text
from shardferry.model.schema import ServerLoad
from shardferry.model.workflow import Shard
from shardferry.planning.catalog import reason_of
from shardferry.planning.move import Move
from shardferry.planning.pacing import await_rows, spans_of

# Each is one transaction, which holds its rows' locks for some milliseconds.
_BATCH_ROWS = 500


def shared_only(fences: Mapping[str, Fence]) -> dict[str, Fence]:
    return {name: fence for name, fence in fences.items() if fence.is_shared}


def removal_obstacles(fences: Mapping[str, Fence], side: str, tables: Collection[str], *, keep: bool) -> Iterator[str]:
    for shard, fence in shared_only(fences).items():
        for error in fence.shared_rows.obstacles(tables, keep=keep):
            yield f"on {shard_text(shard, side)}, {error.table}: {reason_of(error)}"


def retire_rows(move: Move, command: Command, fence: Fence, *, drop: bool, is_live: bool) -> None:
    """For `complete`, on a source shard. Unless `is_live`, only the rows that an earlier call has kept are left."""
    rows, where, cutover = fence.shared_rows, shard_text(fence.shard, "source"), command.record.now
    side, take = command.sides.source, command.steps.take
    moved = [table for table in rows.fenced() if table in cutover.tables] if is_live else []
    if moved:
        what = f"fence the moved keys on {where} for good"
        command.on_each(what, {fence.shard: fence}, lambda _, by: rows.fence_for_good(side.refusal_of(fence), by))
    # Once some rows are kept, all are: a kept child is found only through its kept parent.
    keep = not drop or cutover.has_renamed
    for table in moved:
        what = (
            f"move the moved rows of {table} into {retired_name(table)}"
            if keep
            else f"delete the moved rows of {table}"
        )
        take(f"{what} on {where}", partial(rows.remove_rows, table, _pace(move, side, fence, table), keep=keep))
    for table in rows.kept() if drop else ():
        what = f"delete the moved rows from {retired_name(table)} on {where}"
        take(what, rows.drop_kept_rows, table, _pace(move, side, fence, table))


def delete_copies(move: Move, command: Command, fence: Fence, tables: Collection[str]) -> None:
    """For `cancel`, on a target shard. A table is forgotten once it is done, so that no rerun deletes there again."""
    rows, side = fence.shared_rows, command.sides.target

    def delete(table: str) -> None:
        rows.remove_rows(table, _pace(move, side, fence, table), keep=False)
        fence.forget_tables([table])

    for table in (table for table in rows.fenced() if table in tables):
        command.steps.take(f"delete the copied rows of {table} on {shard_text(fence.shard, 'target')}", delete, table)


def _pace(move: Move, side: Side, fence: Fence, table: str) -> Pace:
    load, spans = partial(_load_of, side.keyspace.shard(fence.shard)), partial(spans_of, move, table)
    what = f"The removal of rows from {table}"
    return lambda left: await_rows(move, what, spans, load, min(left, _BATCH_ROWS), _sleep)


def _load_of(shard: Shard) -> ServerLoad:
    """The primary's running threads, and the replica's lag."""
    with open_primary(shard) as primary:
        load = primary.server_load()
    if shard.replica is None:
        return load
    with closing(open_source(shard)) as replica:
        return ServerLoad(load.threads_running, replica.server_load().replica_lag)


def _sleep(seconds: float) -> bool:
    time.sleep(seconds)
    return False
