"""Find the rows and columns that exist nowhere else, before `complete --drop` or `cancel` removes them."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import replace

from shardferry.config import Keyspace
from shardferry.errors import ServerError, TableError, TransientError
from shardferry.planning import Stream
from shardferry.sources import open_source
from shardferry.sources.base import HistoryLost
from shardferry.sources.write_history import open_write_history
from shardferry.state import Choice
from shardferry.state.blocks import load_blocks
from shardferry.state.cutovers import Cutover, LeftBehind
from shardferry.targets import open_target
from shardferry.targets.base import Progress, Target
from shardferry.targets.damage import damaged_tables
from shardferry.targets.fence import Fence
from shardferry.workflow.catalog import Catalog
from shardferry.workflow.cutover.steps import Steps, listed
from shardferry.workflow.move import Move
from shardferry.workflow.way_back import reversed_workflow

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


def lost_on_target(move: Move, cutover: Cutover, steps: Steps) -> Iterator[str]:
    """What has happened to the target since the switch that the source's tables did not follow."""
    workflow, catalog = move.identified(), move.catalog()
    for shard in workflow.target.shards:
        for stream in (stream for stream in catalog.streams if stream.target == shard.name):
            yield from _forward_checkpoints_tell(move, cutover, stream)
        sources = () if shard.name in cutover.one_way else workflow.source.shards
        back = [_progress(move, shard.name, source.name, is_reverse=True) for source in sources]
        with closing(open_write_history(shard)) as history:
            switched_at = cutover.switched_at.get(shard.name)
            since: dict[str, list[str | None]] = {}
            for name in cutover.tables:
                # A reverse stream stops at a TRUNCATE, so none lies before its checkpoint.
                checkpoints = [(p.position, p.horizon) for found in back if (p := found.get(name))]
                since[name] = [b for each in checkpoints for b in history.bookmarks_at(switched_at, *each)] or [
                    switched_at
                ]
            history.watch(since, only_losses=True)
            for name, change in history.changes_by_others().items():
                yield f"on target shard {shard.name}, {name} may lack rows that the source has: {change}"
            if unknown := sorted(history.unknown()):
                steps.warnings.append(
                    f"the binlog of target shard {shard.name} cannot show whether {listed(unknown)} was truncated or"
                    " restored since the switch"
                )


def _forward_checkpoints_tell(move: Move, cutover: Cutover, stream: Stream) -> Iterator[str]:
    with closing(_open(move, stream.source, stream.target)) as target:
        progress, damaged = target.progress(), damaged_tables(target)
    planned = move.catalog().planned
    for name in cutover.tables:
        if name in damaged:
            yield f"on target shard {stream.target}, {name} was restored or rebuilt after the switch"
        # A switch in the first format did not record its filters.
        is_unrecorded = not cutover.began_at and name in planned and name in progress
        if is_unrecorded and progress[name].fingerprint != planned[name].fingerprint:
            yield f"{name} was copied under other filters or settings than the config now has"


def only_on_source(
    move: Move, cutover: Cutover, sources: Mapping[str, Fence], targets: Mapping[str, Fence], names: Mapping[str, str]
) -> Iterator[str]:
    """`names` gives, for each table that is to be dropped, the moved table that it is or was."""
    yield from cutover.only_on_source
    left = cutover.left_behind if cutover.began_at else left_behind(move, move.catalog())
    old, new = (_columns(keyspace) for keyspace in (move.workflow.source, move.workflow.target))
    for doomed, name in names.items():
        holders = [fence for shard, fence in sources.items() if doomed in old[shard] and fence.has_rows(doomed)]
        if not holders:
            continue
        if lacking := [shard for shard in targets if name not in new[shard]]:
            yield f"{name} is gone from target shard {listed(lacking)}"
            continue
        behind = left.get(name, LeftBehind())
        if behind.row_filter or behind.initial_filter:
            yield from _filtered_rows(doomed, name, behind, holders)
        elif not any(fence.has_rows(name) for fence in targets.values()):
            yield f"{name} has rows on the source, and none on the target"
        moved = set.intersection(*({c.lower() for c in tables[name]} for tables in new.values())) - {*behind.excluded}
        columns = {column: None for tables in old.values() for column in tables.get(doomed, ())}
        if stayed := [f"{name}.{column}" for column in columns if column.lower() not in moved]:
            yield f"the values of {', '.join(stayed)} exist only on the source"


def only_on_target(move: Move, present: Collection[str]) -> Iterator[str]:
    """`present` are the MySQL target shards whose database exists."""
    choices = move.store.choices(move.name)
    blocks = [block for block in load_blocks(move.store, move.name) if block.kind == "lost_history"]
    lost = {block.table for block in blocks if block.generation == choices.get(block.table, Choice()).generation}
    catalog, is_fenced = move.catalog(), move.workflow.target.traits.cuts_over
    for stream in catalog.streams if move.workflow.mode == "stream" else ():
        try:
            lost |= _unnoticed_losses(move, catalog, stream) if stream.target in present or not is_fenced else set()
        except ServerError as error:
            _log.warning("Cannot tell whether the source has been restored: %s", error.at(shard=stream.source))
            break
    if lost:
        yield f"the target holds changes to {listed(sorted(lost))} that the source has lost"


def _unnoticed_losses(move: Move, catalog: Catalog, stream: Stream) -> set[str]:
    by_horizon: dict[str, set[str]] = defaultdict(set)
    for name, progress in _progress(move, stream.source, stream.target).items():
        if progress.horizon and name in catalog.planned and progress.generation >= catalog.planned[name].generation:
            by_horizon[progress.horizon].add(name)
    lost = set()
    with closing(open_source(move.workflow.source.shard(stream.source), move.identified())) as source:
        for horizon, names in by_horizon.items():
            try:
                source.check_history(horizon)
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
    if count and behind.initial_filter:
        yield f"up to {count:,} rows of {name} exist only on the source, since its filters reject them"
    elif count:
        rows = "1 row" if count == 1 else f"{count:,} rows"
        yield f"{rows} of {name} exist{'s' * (count == 1)} only on the source, since its filter kept them from moving"


def _columns(keyspace: Keyspace) -> dict[str, dict[str, list[str]]]:
    """By shard and table, the columns that hold values of their own."""
    found = {}
    for shard in keyspace.shards:
        with closing(open_source(replace(shard, replica=None))) as source:
            listings = source.list_tables()
        found[shard.name] = {each.name: [c.name for c in each.columns if not c.generated] for each in listings}
    return found


def _progress(move: Move, source: str, target: str, *, is_reverse: bool = False) -> dict[str, Progress]:
    with closing(_open(move, source, target, is_reverse=is_reverse)) as opened:
        return opened.progress()


def _open(move: Move, source: str, target: str, *, is_reverse: bool = False) -> Target:
    workflow = reversed_workflow(move.workflow) if is_reverse else move.identified()
    return open_target(workflow, source, workflow.target.shard(target), move.store)
