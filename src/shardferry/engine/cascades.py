"""Find the keys of the rows that a foreign key's ON DELETE or ON UPDATE may have changed. MySQL logs none of them.

The log names a deleted customer, and the targets still have that customer's orders. Those that the source no longer has
are the parents of the items that went too, and so on down. That finds every item only if the targets got no order from
a read after the delete, or else lost its items together with it. Where that is not certain, all of the items' order
ids are compared with the source.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from shardferry.connectors.source import Suspects
from shardferry.engine.batch import Part
from shardferry.engine.moved_rows import keys_in
from shardferry.engine.session import ParentReads, ShardSession, StreamWriter
from shardferry.errors import blaming
from shardferry.model.checkpoint import Checkpoint, Phase
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import Column, ForeignKey, rows_of, values_of

_Key = tuple[bytes | None, ...]


@dataclass(eq=False)
class _Link:
    """A foreign key with ON DELETE, whose parent rows can be deleted by a cascade and are all in this batch."""

    child: Part
    key: ForeignKey
    parents: list[Part]
    # A delete that none of these covers has left its parent rows on the targets, or took their children with them.
    high_watermarks: frozenset[str]

    def values(self, parent_keys: Iterable[_Key]) -> pa.Table:
        """What the children of these parents hold in the foreign key's columns."""
        parent = self.parents[0].route.table
        places = [parent.key_columns.index(column) for column in parent.select(self.key.parent_columns)]
        fields = [column.field for column in self.columns]
        return rows_of(fields, {tuple(key[place] for place in places) for key in parent_keys})

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.child.route.table.select(self.key.columns)


class Cascades:
    """The cascades of one batch. Use it inside the batch's snapshot of the source."""

    def __init__(self, session: ShardSession, parts: Sequence[Part]) -> None:
        self._session, self._source = session, session.source
        by_table: dict[str, list[Part]] = defaultdict(list)
        for part in parts:
            by_table[part.route.name].append(part)
        self._links = [
            _Link(part, key, parents, self._parent_watermarks(part, key, parents))
            for part in parts
            for key in part.route.table.foreign_keys
            if key.on_delete and part.route.table.key and not key.parent_schema
            if (parents := by_table.get(key.parent)) and self._shows_deleted_rows(key, parents)
        ]

    def suspect_keys(self, part: Part, changes: Iterable[Suspects]) -> Iterator[pa.Table]:
        """The targets know which rows held the values before, and the source knows which hold them now."""
        narrowed = (replace(s, values=_NO_VALUES) if self._is_traced(part, s) else s for s in changes)
        for suspects in dict.fromkeys(replace(each, is_covered_by=None) for each in narrowed):
            columns, route = suspects.columns, part.route
            keys_only = route.select(route.table.key_columns)
            for writer in part.writers:
                for values in self._orphaned(part, writer, columns) if suspects.values is None else suspects.values:
                    yield from writer.target.keys_matching(route.destination(writer.name), columns, values)
            for values in suspects.values or ():
                yield from self._source.read_matching(keys_only, columns, values)
            for column in columns if suspects.nulled else ():
                # SET NULL can affect a row that none of these targets has: the NULL may let it pass the filter or move
                # it here from another target, or we may have deleted it since its old value collided in a unique index.
                deciding = [*route.selection.row_filter, *(c.name for c in route.placing), *route.table.unique_columns]
                if any(column.name.lower() in text.lower() for text in deciding):
                    yield from self._source.read_matching(keys_only, [column], rows_of([column.field], [(None,)]))

    def add_children_of_deleted_rows(self) -> None:
        """Once every part is read: add the keys and rows of those whose parents are gone, level by level."""
        parents = dict.fromkeys(parent for link in self._links for parent in link.parents)
        pending = deque((part, _absent(part, part.keys, part.read)) for part in parents if part.read)
        known: dict[Part, set[_Key]] = {}
        while pending:
            parent, deleted = pending.popleft()
            for link in [link for link in self._links if deleted and parent in link.parents]:
                child, route = link.child, link.child.route
                with blaming(route.name):
                    if child not in known:
                        known[child] = keys_in(child.keys, route.table.key)
                    new = keys_in(_children_on_targets(link, deleted), route.table.key) - known[child]
                    if not new:
                        continue
                    if child.read is None:
                        # The delete is further on in the log, and this snapshot has not locked the child table.
                        self._links.remove(link)
                        continue
                    keys = rows_of(route.table.key, new)
                    rows = RowBuffer().extend(
                        self._source.read_matching(route.selection, route.table.key_columns, keys)
                    )
                known[child] |= new
                child.keys.append(keys)
                child.read.extend(rows)
                pending.append((child, _absent(child, RowBuffer().extend([keys]), rows)))

    def note_committed(self) -> None:
        """Call it once every stream has committed and recorded the batch, if it deleted no row but by its keys."""
        for link in self._links:
            reads = ParentReads(link.high_watermarks, _checkpoints(link.parents))
            for writer in link.child.writers:
                self._session.parent_reads[link.child.route.name, link.key.name, writer.name] = reads

    def _shows_deleted_rows(self, key: ForeignKey, parents: Sequence[Part]) -> bool:
        """Whether cascades can delete the parent's rows, and its changed keys in this batch then name them all."""
        route = parents[0].route
        table, plan = route.table, route.spec.plan
        if not any(each.on_delete == "CASCADE" for each in table.foreign_keys):
            return False
        targets = [writer.name for part in parents for writer in part.writers]
        # In a merge, another source shard's stream may take a deleted row's place before ours has seen the delete.
        is_merged = any(route.destination(target).is_merge for target in targets)
        return (
            {name.lower() for name in key.parent_columns} <= {name.lower() for name in table.key}
            and {*targets} == {*plan.targets_of(self._session.name)}
            and all(each.phase == Phase.LIVE and each.table.key == table.key for each in _checkpoints(parents))
            and not (route.spec.conditions or route.selection.moving)
            and (not is_merged or self._session.workflow.target.capabilities.separates_sources)
        )

    def _parent_watermarks(self, child: Part, key: ForeignKey, parents: Sequence[Part]) -> frozenset[str]:
        checkpoints, watermarks = _checkpoints(parents), set[str]()
        for writer in child.writers:
            reads = self._session.parent_reads.get((child.route.name, key.name, writer.name))
            if reads is None or reads.checkpoints != checkpoints:
                return frozenset(checkpoint.high_watermark or "" for checkpoint in checkpoints)
            watermarks |= reads.high_watermarks
        return frozenset(watermarks)

    def _is_traced(self, part: Part, suspects: Suspects) -> bool:
        """Whether `add_children_of_deleted_rows` finds all these rows."""
        table, is_covered_by = part.route.table, suspects.is_covered_by
        keys = [key for key in table.foreign_keys if key.on_delete and table.select(key.columns) == suspects.columns]
        links = [link for link in self._links if link.child is part and link.key in keys]
        if is_covered_by is None or not keys or len(links) < len(keys):
            return False
        return not any(is_covered_by(watermark) for link in links for watermark in link.high_watermarks)

    def _orphaned(self, part: Part, writer: StreamWriter, columns: Sequence[Column]) -> Iterator[pa.Table]:
        """The values that rows on the target hold, and no row on the source does."""
        route, fields = part.route, [column.field for column in columns]
        for values in RowBuffer().extend(writer.target.distinct(route.destination(writer.name), columns)):
            missing = set(values_of(values, fields))
            for found in self._source.read_matching(replace(route.select(columns), row_filter=()), columns, values):
                missing.difference_update(values_of(found, fields))
            yield rows_of(fields, missing)


_NO_VALUES = RowBuffer()


def _checkpoints(parts: Sequence[Part]) -> list[Checkpoint]:
    return [checkpoint for part in parts for checkpoint in part.checkpoints]


def _absent(part: Part, keys: RowBuffer, rows: RowBuffer) -> set[_Key]:
    """Those of the keys for which no row was read."""
    key = part.route.table.key
    return set() if rows.rows == keys.rows else keys_in(keys, key) - keys_in(rows, key)


def _children_on_targets(link: _Link, parent_keys: Iterable[_Key]) -> Iterator[pa.Table]:
    values = link.values(parent_keys)
    for writer in link.child.writers:
        yield from writer.target.keys_matching(link.child.route.destination(writer.name), link.columns, values)
