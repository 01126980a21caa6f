"""Find the rows and columns that exist nowhere else, before `complete --drop` or `cancel` removes them."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from shardferry.connectors.damage import Damage, damaged_tables
from shardferry.connectors.fence import Fence
from shardferry.connectors.registry import fencing, open_source, open_target
from shardferry.connectors.source import HistoryLost
from shardferry.connectors.target import Target
from shardferry.cutover.missing_rows import count_missing
from shardferry.cutover.steps import listed
from shardferry.errors import ServerError, TableError, TransientError
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.workflow import Keyspace
from shardferry.planning.catalog import Catalog
from shardferry.planning.move import Move
from shardferry.planning.reverse import reversed_workflow
from shardferry.planning.streams import Stream
from shardferry.sharding import Reference
from shardferry.state import Choice
from shardferry.state.blocks import load_blocks
from shardferry.state.cutovers import Cutover, LeftBehind

_log = logging.getLogger(__name__)


def left_behind(move: Move, catalog: Catalog) -> dict[str, LeftBehind]:
    """What the filters and excluded columns now in force leave on the source."""
    clocks: dict[str, float] = {}
    for status in move.store.statuses(move.name):
        if status.copy_began_at:
            clocks[status.table] = min(status.copy_began_at, clocks.get(status.table, status.copy_began_at))
    return {
        name: LeftBehind(
            spec.row_filter.conditions, spec.initial_filter.conditions, clocks.get(name, 0), (*sorted(spec.excluded),)
        )
        for name, spec in catalog.planned.items()
        if spec.conditions or spec.excluded
    }


@dataclass
class TargetHistory:
    """What has happened to the target since the switch that the source's tables did not follow."""

    losses: list[str] = field(default_factory=list)
    # The tables of which the binlog cannot tell.
    unknown: set[str] = field(default_factory=set)
    # By target shard, the moment up to which this is known.
    bookmarks: dict[str, str] = field(default_factory=dict)


def target_history(move: Move, cutover: Cutover) -> TargetHistory:
    """`complete` removes the checkpoints, so once it has begun, only its bookmarks are left to go by."""
    found, workflow = TargetHistory(), move.workflow
    for stream in () if cutover.ending else move.catalog().streams:
        # Unlike a bookmark, a checkpoint from before the switch cannot tell an OPTIMIZE TABLE from a restore.
        if stream.target not in cutover.switched_at:
            for name in damage_on(move, stream).keys() & {*cutover.tables}:
                found.losses.append(f"on target shard {stream.target}, {name} was restored or rebuilt after the switch")
    for shard in workflow.target.shards:
        has_reverse = not cutover.ending and shard.name not in cutover.one_way
        back = [_progress(move, shard.name, s.name, is_reverse=True) for s in workflow.source.shards if has_reverse]
        with closing(fencing(workflow.target.kind).open_write_history(shard)) as history:
            earlier = cutover.switched_at.get(shard.name)
            now = history.bookmark(cutover.tables, is_ending=True)
            since: dict[str, Sequence[str | None]] = {}
            for name in cutover.tables:
                # A reverse stream stops at a TRUNCATE, so none lies before its checkpoint.
                checkpoints = [(p.position, p.high_watermark) for each in back if (p := each.get(name))]
                switched = earlier and history.narrowed(earlier, name)
                since[name] = [b for each in checkpoints for b in history.bookmarks_at(switched, *each)] or [switched]
            history.watch(since, only_losses=True)
            for name, change in history.changes_by_others().items():
                found.losses.append(f"on target shard {shard.name}, {name} may lack rows that the source has: {change}")
            if unknown := history.unknown():
                found.unknown |= unknown
            else:
                found.bookmarks[shard.name] = now
    return found


def damage_on(move: Move, stream: Stream) -> dict[str, Damage]:
    with closing(_open(move, stream.source, stream.target)) as target:
        target.checkpoints()
        return damaged_tables(target)


def only_on_source(
    move: Move, cutover: Cutover, sources: Mapping[str, Fence], names: Mapping[str, str], unknown: Collection[str]
) -> Iterator[str]:
    """`names` gives, for each table that is to be dropped, the moved table that it is or was.

    The rows of the `unknown` ones are compared, as are all where the switch's filters were not recorded.
    """
    workflow, catalog = move.workflow, move.catalog()
    left = left_behind(move, catalog) if cutover.left_behind is None else cutover.left_behind
    old, new = _columns(workflow.source), _columns(workflow.target)
    for doomed, name in names.items():
        holders = {shard: fence for shard, fence in sources.items() if doomed in old[shard] and fence.has_rows(doomed)}
        if not holders:
            continue
        if lacking := [shard for shard, tables in new.items() if name not in tables]:
            yield f"{name} is gone from target shard {listed(lacking)}"
            continue
        behind = left.get(name, LeftBehind())
        if name in unknown or cutover.left_behind is None:
            is_reference = name in catalog.planned and isinstance(catalog.planned[name].plan.source_rule, Reference)
            shards = [*holders][:1] if is_reference else [*holders]
            if count := count_missing(workflow.source, shards, doomed, workflow.target, name):
                yield f"{_rows_exist(count, name)}: never copied, or lost or deleted on the target since"
        elif behind.row_filter or behind.initial_filter:
            yield from _filtered_rows(doomed, name, behind, [*holders.values()])
        moved = set.intersection(*({c.lower() for c in tables[name]} for tables in new.values())) - {*behind.excluded}
        columns = {column: None for tables in old.values() for column in tables.get(doomed, ())}
        if stayed := [f"{name}.{column}" for column in columns if column.lower() not in moved]:
            yield f"the values of {', '.join(stayed)} exist only on the source"


def only_on_target(move: Move, present: Collection[str]) -> Iterator[str]:
    """`present` are the MySQL target shards whose database exists."""
    choices = move.store.choices(move.name)
    blocks = [block for block in load_blocks(move.store, move.name) if block.kind == "lost_history"]
    lost = {block.table for block in blocks if block.generation == choices.get(block.table, Choice()).generation}
    catalog, is_fenced = move.catalog(), move.workflow.target.capabilities.cuts_over
    for stream in catalog.streams if move.workflow.mode == "stream" else ():
        try:
            lost |= _unnoticed_losses(move, catalog, stream) if stream.target in present or not is_fenced else set()
        except ServerError as error:
            _log.warning("Cannot tell whether the source has been restored: %s", error.at(shard=stream.source))
            break
    if lost:
        yield f"the target holds changes to {listed(sorted(lost))} that the source has lost"


def _unnoticed_losses(move: Move, catalog: Catalog, stream: Stream) -> set[str]:
    by_watermark: dict[str, set[str]] = defaultdict(set)
    for name, progress in _progress(move, stream.source, stream.target).items():
        if (
            progress.high_watermark
            and name in catalog.planned
            and progress.generation >= catalog.planned[name].generation
        ):
            by_watermark[progress.high_watermark].add(name)
    lost = set()
    with closing(open_source(move.workflow.source.shard(stream.source), move.identified())) as source:
        for high_watermark, names in by_watermark.items():
            try:
                source.check_history(high_watermark)
            except HistoryLost:
                lost |= names
            except TableError as error:
                _log.warning("Cannot tell whether the source has been restored: %s", error.cause)
                break
    return lost


def _filtered_rows(table: str, name: str, behind: LeftBehind, holders: list[Fence]) -> Iterator[str]:
    conditions = [*behind.row_filter, *behind.initial_filter]
    try:
        count = sum(fence.count_rejected(table, name, conditions, behind.clock) for fence in holders)
    except TransientError:
        raise
    except ServerError as error:
        yield f"the rows of {name} that its filter rejects were never copied, and cannot be counted: {error.cause}"
        return
    # A row that an initial filter rejects is copied once it changes.
    if count:
        yield f"{'up to ' * bool(behind.initial_filter)}{_rows_exist(count, name)}, since its filter rejects them"


def _rows_exist(count: int, table: str) -> str:
    rows = f"1 row of {table} exists" if count == 1 else f"{count:,} rows of {table} exist"
    return f"{rows} only on the source"


def _columns(keyspace: Keyspace) -> dict[str, dict[str, list[str]]]:
    """By shard and table, the columns that hold values of their own."""
    found = {}
    for shard in keyspace.shards:
        with closing(open_source(replace(shard, replica=None))) as source:
            listings = source.list_tables()
        found[shard.name] = {each.name: [c.name for c in each.columns if not c.generated] for each in listings}
    return found


def _progress(move: Move, source: str, target: str, *, is_reverse: bool = False) -> dict[str, Checkpoint]:
    with closing(_open(move, source, target, is_reverse=is_reverse)) as opened:
        return opened.checkpoints()


def _open(move: Move, source: str, target: str, *, is_reverse: bool = False) -> Target:
    workflow = reversed_workflow(move.workflow) if is_reverse else move.identified()
    return open_target(workflow, source, workflow.target.shard(target), move.store)
