"""Whether a table that was rebuilt on the target, while that took the writes, still has the source's rows.

Without the fence's triggers, the server's metadata shows no difference between an ALTER and a dump that was loaded with
the binlog off. So the rows are compared. One may differ only if the target's binlog has a change of it that reverse
replication has yet to carry back.
"""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

import pyarrow as pa

from shardferry.connectors.source import Request, SchemaChanged, Selection, Source, TableChanges
from shardferry.cutover.shard_reads import open_primary
from shardferry.errors import TableError
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.moving_rows import MovingRows
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import values_of
from shardferry.model.workflow import Shard
from shardferry.planning.catalog import Catalog
from shardferry.sharding import Reference
from shardferry.state.cutovers import Cutover, LeftBehind

_ROWS_PER_CHUNK = 2000
_KEYS_PER_READ = 200_000
# The comparison ends once so many rows differ, since their keys are held in memory.
_MAX_DIFFERING = 200_000
_Values = tuple[bytes | None, ...]
# A shard's connection, and the table as it is compared there.
_Reader = tuple[Source, Selection]


def lacks_source_rows(
    catalog: Catalog, cutover: Cutover, name: str, carried_back: Mapping[str, Sequence[Checkpoint]]
) -> bool:
    """`carried_back` has, by target shard, the table's checkpoints in reverse replication, read before this call."""
    workflow, behind = catalog.workflow, (cutover.left_behind or {}).get(name, LeftBehind())
    leaving = [(shard, catalog.moving_on(shard.name, is_source=True).get(name)) for shard in workflow.giving.shards]
    # In a shared database only the moving rows go, and a reference table has none.
    leaving = [(shard, moving) for shard, moving in leaving if moving or not workflow.is_shared(shard)]
    arriving = [(shard, catalog.moving_on(shard.name, is_source=False).get(name)) for shard in workflow.taking.shards]
    if not leaving:
        return False
    with ExitStack() as stack:
        sources, targets = (_open(stack, shards, name) for shards in (leaving, arriving))
        readers = [*sources.values(), *targets.values()]
        if len(readers) < len(leaving) + len(arriving) or len({each.table.key for _, each in readers}) > 1:
            return True
        uncopied = {*behind.excluded, *(column.lower() for table, column in cutover.target_only if table == name)}
        names = set.intersection(*({c.name.lower() for c in each.columns} for _, each in readers)) - uncopied
        ours = [_narrowed(reader, names, behind.row_filter) for reader in sources.values()]
        theirs = [_narrowed(reader, names, ()) for reader in targets.values()]
        try:
            if not ours[0][1].table.key:
                is_reference = name in catalog.planned and isinstance(catalog.planned[name].plan.source_rule, Reference)
                return _checksum(ours[:1] if is_reference else ours, behind) != _checksum(theirs, LeftBehind())
            differing = _differing(ours, theirs, behind)
            if len(differing) < _MAX_DIFFERING:
                for shard, checkpoints in carried_back.items():
                    for checkpoint in checkpoints if differing else ():
                        differing -= _pending(targets[shard][0], checkpoint, differing, ours)
            return bool(differing)
        except SchemaChanged:
            cause = "it was altered while its rows were compared"
            raise TableError(cause, remedy="Run the command again.", table=name) from None


def _open(stack: ExitStack, shards: Sequence[tuple[Shard, MovingRows | None]], name: str) -> dict[str, _Reader]:
    """By shard, for those that have the table."""
    found = {}
    for shard, moving in shards:
        source = stack.enter_context(open_primary(shard))
        if table := source.describe(name):
            columns = tuple(column for column in table.columns if not column.generated or column.name in table.key)
            found[shard.name] = source, Selection(table, columns, moving=moving)
    return found


def _narrowed(reader: _Reader, names: Collection[str], row_filter: tuple[str, ...]) -> _Reader:
    """To these columns, in an order that all shards share."""
    source, selection = reader
    columns = sorted((c for c in selection.columns if c.name.lower() in names), key=lambda c: c.name.lower())
    return source, replace(selection, columns=tuple(columns), row_filter=row_filter)


def _batches(reader: _Reader, behind: LeftBehind) -> Iterator[pa.Table]:
    (source, selection), cursor = reader, None
    while True:
        chunk = source.read_chunk(selection, cursor, _ROWS_PER_CHUNK, behind.initial_filter, behind.clock)
        yield from chunk.rows
        if chunk.is_last:
            return
        cursor = chunk.cursor


def _rows(batch: pa.Table, selection: Selection) -> list[_Values]:
    return values_of(batch, (column.field for column in selection.columns))


def _checksum(readers: Sequence[_Reader], behind: LeftBehind) -> int:
    """Of the rows of a table with no key, in any order."""
    rows = (row for reader in readers for batch in _batches(reader, behind) for row in _rows(batch, reader[1]))
    return sum(int.from_bytes(hashlib.sha256(repr(row).encode()).digest()) for row in rows)


def _differing(sources: Sequence[_Reader], targets: Sequence[_Reader], behind: LeftBehind) -> set[_Values]:
    """The keys of the source's rows that no target shard has with the same values."""
    found: set[_Values] = set()
    for reader in sources:
        key = reader[1].table.key
        for batch in _batches(reader, behind):
            unmatched = dict(zip(_rows(batch, reader[1]), values_of(batch, key)))
            for target, selection in targets:
                for rows in target.read_matching(selection, selection.table.key_columns, batch.select(key)):
                    for row in _rows(rows, selection):
                        unmatched.pop(row, None)
            found.update(unmatched.values())
            if len(found) >= _MAX_DIFFERING:
                return found
    return found


def _pending(target: Source, checkpoint: Checkpoint, keys: set[_Values], sources: Sequence[_Reader]) -> set[_Values]:
    """Those of the keys whose rows the target has changed since the checkpoint, also by a cascade."""
    found: set[_Values] = set()
    for change in _changes_since(target, checkpoint):
        changed = RowBuffer().extend(change.keys)
        for suspects in change.suspects:
            for source, selection in sources:
                columns = selection.table.select(column.name for column in suspects.columns)
                only_keys = replace(selection, columns=selection.table.key_columns)
                for values in suspects.values or ():
                    changed.extend(source.read_matching(only_keys, columns, values))
        for batch in changed:
            found |= keys.intersection(values_of(batch, checkpoint.table.key))
    return found


def _changes_since(target: Source, checkpoint: Checkpoint) -> Iterator[TableChanges]:
    """As far as the binlog shows them row by row."""
    request = Request(checkpoint.table, checkpoint.position or "", _KEYS_PER_READ)
    while True:
        with target.changes([request]) as changes:
            [change] = changes.tables
        if change.is_usable:
            yield change
            if changes.reached_present:
                return
            request = replace(request, position=change.position)
            continue
        followed = target.follow(request.table, request.position) if change.altered else None
        if not (followed and followed.start and followed.alteration.keeps_rows):
            return
        if followed.start.table == request.table or followed.start.table.key != checkpoint.table.key:
            return
        request = replace(request, table=followed.start.table)
