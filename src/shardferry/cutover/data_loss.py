"""Find the rows and columns that exist nowhere else, before `complete --drop` or `cancel` removes them."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import pyarrow as pa

from shardferry.connectors.fence import Fence
from shardferry.connectors.registry import open_source
from shardferry.connectors.source import HistoryLost, SchemaChanged, Selection, Source
from shardferry.connectors.write_history import WriteHistory
from shardferry.cutover.rebuilt_tables import lacks_source_rows
from shardferry.cutover.shard_reads import open_history, open_primary, read_checkpoints, read_damage
from shardferry.cutover.steps import listed
from shardferry.errors import ServerError, TableError, TransientError
from shardferry.formatting import shard_text
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.flow import Stream
from shardferry.model.moving_rows import MovingRows
from shardferry.model.schema import values_of
from shardferry.model.workflow import Keyspace, Shard, Workflow
from shardferry.planning.catalog import Catalog
from shardferry.planning.reverse import reversed_workflow
from shardferry.sharding import Reference
from shardferry.state import Choice, ControlStore
from shardferry.state.blocks import load_blocks
from shardferry.state.cutovers import Cutover, LeftBehind

_log = logging.getLogger(__name__)
_KEYS_PER_CHUNK = 20_000
# A shard, and in a shared database its moved rows. And the way to read those rows' keys.
_Part = tuple[Shard, MovingRows | None]
_Keys = tuple[Source, Selection]


def left_behind(catalog: Catalog, store: ControlStore) -> dict[str, LeftBehind]:
    """What the filters and excluded columns now in force leave on the source."""
    clocks: dict[str, float] = {}
    for status in store.statuses(catalog.workflow.name):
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
    """The losses on the target since the switch, such as a TRUNCATE, which reverse replication did not repeat."""

    losses: list[str] = field(default_factory=list)
    # The tables for which the binlog does not show whether rows were lost.
    unknown: set[str] = field(default_factory=set)
    # By target shard, the moment up to which this is known.
    bookmarks: dict[str, str] = field(default_factory=dict)


def target_history(workflow: Workflow, store: ControlStore, catalog: Catalog, cutover: Cutover) -> TargetHistory:
    """`complete` removes the checkpoints, so once it has begun, only its bookmarks are left to go by."""
    found, reverse = TargetHistory(), reversed_workflow(workflow)
    for stream in catalog.streams:
        # Only for want of a bookmark: a checkpoint from before the switch cannot tell OPTIMIZE TABLE from a restore.
        if not cutover.ending and stream.target not in cutover.switched_at:
            for name in read_damage(workflow, store, stream).keys() & {*cutover.tables}:
                found.losses.append(
                    f"on {shard_text(stream.target, 'target')}, {name} was restored or rebuilt after the switch"
                )
    # By table, the shards on which it was altered, rebuilt or restored. By shard, the reverse streams' checkpoints.
    rebuilt: dict[str, list[str]] = defaultdict(list)
    carried_back: dict[str, list[dict[str, Checkpoint]]] = {}
    for shard in workflow.taking.shards:
        back = []
        if not cutover.ending and shard.name not in cutover.one_way:
            back = [read_checkpoints(reverse, store, Stream(shard.name, s.name)) for s in workflow.giving.shards]
        carried_back[shard.name] = back
        with open_history(shard) as history:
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
                found.losses.append(
                    f"on {shard_text(shard.name, 'target')}, {name} may lack rows that the source has: {change}"
                )
            unknown = history.unknown()
            for name in _altered(history, earlier, unknown) if earlier and not cutover.ending else ():
                rebuilt[name].append(shard.name)
                unknown.remove(name)
            found.unknown |= unknown
            if not unknown:
                found.bookmarks[shard.name] = now
    for name, shards in rebuilt.items():
        positions = {shard: [each[name] for each in back if name in each] for shard, back in carried_back.items()}
        if lacks_source_rows(catalog, cutover, name, positions):
            found.losses.append(
                f"on {shard_text(listed(shards), 'target')}, {name} may lack rows that the source has: it was altered,"
                " rebuilt or restored, and its rows differ from the source's in ways that reverse replication is not"
                " known to carry back. If that is only behind, catch it up with `shardferry run` before you complete"
                " the move"
            )
    return found


def _altered(history: WriteHistory, earlier: str, tables: Collection[str]) -> list[str]:
    now, narrowed = history.bookmark(tables), history.narrowed
    return [name for name in sorted(tables) if history.were_altered(narrowed(earlier, name), narrowed(now, name))]


def only_on_source(
    catalog: Catalog,
    left: Mapping[str, LeftBehind],
    sources: Mapping[str, Fence],
    names: Mapping[str, str],
    unknown: Collection[str],
) -> Iterator[str]:
    """What dropping the source's tables would lose. `names` maps each, renamed or not, to its name on the target.

    For the `unknown` tables, every key is compared. For the others, only the rows that `left` describes are counted.
    """
    workflow = catalog.workflow
    on_source, on_target = _columns(workflow.giving), _columns(workflow.taking)
    in_shared = {s: (f.shared_rows.fenced(), f.shared_rows.kept()) if f.is_shared else None for s, f in sources.items()}
    for dropped, name in names.items():
        # By shard. In a shared database only the moved rows go, and a reference table has none.
        moved_rows = {s: (by[dropped != name].get(name) if by else None) for s, by in in_shared.items()}
        holders = {shard: f for shard, f in sources.items() if dropped in on_source[shard] and f.has_rows(dropped)}
        holders = {shard: f for shard, f in holders.items() if not f.is_shared or moved_rows[shard]}
        if not holders:
            continue
        if lacking := [shard for shard, tables in on_target.items() if name not in tables]:
            yield f"{name} is gone from {shard_text(listed(lacking), 'target')}"
            continue
        behind = left.get(name, LeftBehind())
        if name in unknown:
            is_reference = name in catalog.planned and isinstance(catalog.planned[name].plan.source_rule, Reference)
            shards = [*holders][:1] if is_reference else [*holders]
            arriving = catalog.planned[name].plan.arriving if name in catalog.planned else {}
            ours = [(workflow.source.shard(shard), moved_rows[shard]) for shard in shards]
            theirs = [(shard, arriving.get(shard.name)) for shard in workflow.taking.shards]
            if count := _count_missing(ours, dropped, theirs, name):
                yield f"{_rows_exist(count, name)}: never copied, or lost or deleted on the target since"
        elif behind.row_filter or behind.initial_filter:
            yield from _filtered_rows(dropped, name, behind, [*holders.values()])
        moved = set.intersection(*({c.lower() for c in tables[name]} for tables in on_target.values()))
        moved -= {*behind.excluded}
        columns = {column: None for tables in on_source.values() for column in tables.get(dropped, ())}
        if stayed := [f"{name}.{column}" for column in columns if column.lower() not in moved]:
            yield f"the values of {', '.join(stayed)} exist only on the source"


def only_on_target(
    workflow: Workflow, store: ControlStore, catalog: Catalog, present: Collection[str]
) -> Iterator[str]:
    """What removing the target's tables would lose. `present` are the MySQL target shards whose database exists."""
    choices = store.choices(workflow.name)
    blocks = [block for block in load_blocks(store, workflow.name) if block.kind == "lost_history"]
    lost = {block.table for block in blocks if block.generation == choices.get(block.table, Choice()).generation}
    for stream in catalog.streams:
        if workflow.mode == "stream" and (stream.target in present or not workflow.target.capabilities.cuts_over):
            try:
                lost |= _unnoticed_losses(workflow, store, catalog, stream)
            except ServerError as error:
                _log.warning("Cannot tell whether the source has been restored: %s", error.at(shard=stream.source))
                break
    if lost:
        yield f"the target holds changes to {listed(sorted(lost))} that the source has lost"


def _unnoticed_losses(workflow: Workflow, store: ControlStore, catalog: Catalog, stream: Stream) -> set[str]:
    """The tables that are ahead of a source which was restored from a backup, though no run has found that yet."""
    by_watermark: dict[str, set[str]] = defaultdict(set)
    for name, checkpoint in read_checkpoints(workflow, store, stream).items():
        spec = catalog.planned.get(name)
        if checkpoint.high_watermark and spec and checkpoint.generation >= spec.generation:
            by_watermark[checkpoint.high_watermark].add(name)
    lost = set()
    with closing(open_source(workflow.source.shard(stream.source), workflow)) as source:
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
    # With an initial filter the count is an upper bound, since a rejected row is copied once it changes.
    if count:
        bound = "up to " if behind.initial_filter else ""
        yield f"{bound}{_rows_exist(count, name)}, since its filter rejects them"


def _rows_exist(count: int, table: str) -> str:
    rows = f"1 row of {table} exists" if count == 1 else f"{count:,} rows of {table} exist"
    return f"{rows} only on the source"


def _columns(keyspace: Keyspace) -> dict[str, dict[str, list[str]]]:
    """By shard and table, the columns that are not generated."""
    found = {}
    for shard in keyspace.shards:
        with open_primary(shard) as source:
            listings = source.list_tables()
        found[shard.name] = {each.name: [c.name for c in each.columns if not c.generated] for each in listings}
    return found


def _count_missing(source: Sequence[_Part], table: str, target: Sequence[_Part], name: str) -> int:
    """The rows of the source's `table` whose key is in `name` on no target shard. It reads every key, so is slow."""
    with ExitStack() as stack:

        def open_all(parts: Sequence[_Part], table: str) -> list[_Keys]:
            readers = [(stack.enter_context(open_primary(shard)), moving) for shard, moving in parts]
            described = ((reader, reader.describe(table), moving) for reader, moving in readers)
            # For a table with no key, its first column.
            return [(r, Selection(t, t.key_columns or t.columns[:1], moving=moving)) for r, t, moving in described if t]

        sources, targets = open_all(source, table), open_all(target, name)
        try:
            has_shared_key = len({each.table.key for _, each in (*sources, *targets)}) <= 1
            if not has_shared_key or not all(each.table.key for _, each in sources):
                # The sides share no key, so only their row counts can be compared.
                return max(0, _count(sources) - _count(targets))
            return sum(_count_absent(keys, targets) for each in sources for keys in _keys(*each))
        except SchemaChanged:
            cause = "it was altered while its rows were compared"
            raise TableError(cause, remedy="Run the command again.", table=name) from None


def _keys(reader: Source, selection: Selection) -> Iterator[pa.Table]:
    cursor = None
    while True:
        chunk = reader.read_chunk(selection, cursor, _KEYS_PER_CHUNK, (), 0)
        yield from chunk.rows
        if chunk.is_last:
            return
        cursor = chunk.cursor


def _count(shards: Sequence[_Keys]) -> int:
    return sum(keys.num_rows for each in shards for keys in _keys(*each))


def _count_absent(keys: pa.Table, targets: Sequence[_Keys]) -> int:
    absent = set(values_of(keys, keys.column_names))
    for reader, selection in targets:
        for found in reader.read_matching(selection, selection.columns, keys):
            absent.difference_update(values_of(found, selection.table.key))
    return len(absent)
