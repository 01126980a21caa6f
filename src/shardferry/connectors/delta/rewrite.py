"""Apply a write to one source shard's files. Those that hold its keys are rewritten, or get a deletion vector."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from shardferry.connectors.delta.codec import RowCodec, concatenate
from shardferry.connectors.delta.files import FILE_BYTES, DataFile, Folder, Positions, in_key_order
from shardferry.connectors.delta.layout import Layout, is_worth_rewriting
from shardferry.connectors.delta.row_groups import Footers, WantedKeys, within_bounds
from shardferry.connectors.delta.vectors import serialize
from shardferry.connectors.target import Write


@dataclass
class Change:
    """The files that one write adds and removes. One that gets a new vector is in both lists."""

    added: list[DataFile] = field(default_factory=list)
    removed: list[DataFile] = field(default_factory=list)
    # Values that their column's type could not hold.
    nulled: int = 0
    # The time spent on rewriting files that deletion vectors would have left alone.
    rewrite_seconds: float = 0.0


@dataclass(frozen=True)
class _Found:
    """The live rows of one file that have a write's keys."""

    file: DataFile
    positions: Positions
    # As `RowCodec.ids` gives them.
    ids: pa.Array


class Rewrite:
    """One write to a shard's files. Readers see none of the new files until the caller commits the Change."""

    def __init__(
        self, folder: Folder, codec: RowCodec, shard: str, files: Sequence[DataFile], layout: Layout, footers: Footers
    ) -> None:
        self._folder, self._codec, self._shard, self._files = folder, codec, shard, files
        self._layout, self._footers = layout, footers
        self.change = Change()

    def append(self, write: Write) -> Change:
        """Add rows whose keys are known to be new. A copy's first chunks are small, so each absorbs the last file."""
        for number, rows in enumerate(self._groups(write.add)):
            last = self._files[-1] if self._files and number == 0 else None
            if last and self._layout.absorbs(last, rows):
                self.change.removed.append(last)
                rows = concatenate([self._folder.read(last), rows], self._codec.schema)
            self._add(rows)
        return self.change

    def apply(self, write: Write) -> Change:
        """Delete the rows with the write's keys, and add its rows."""
        codec = self._codec
        if write.remove_all:
            self.change.removed += self._files
            self._files = ()
            return self.append(write)
        keys = [rows.select(codec.table.key) for rows in chain(write.remove, write.add)]
        if not any(batch.num_rows for batch in keys):
            return self.change
        found, groups = [*self._find(pa.concat_tables(keys))], self._groups(self._unique(write.add))
        new = next(groups, codec.schema.empty_table())
        if self._layout.has_vectors and found:
            if self._is_replay(found, new):
                found, new = [], new[:0]
            found = self._delete_by_vectors(found)
        # The first group's rows go back into the files that held them, which keeps the files' ranges apart.
        began = time.monotonic()
        for each in found:
            returns = pc.is_in(self._ids(new), each.ids)
            returning, new = in_key_order(new.filter(returns), codec.table.key), new.filter(pc.invert(returns))
            self._replace(each, returning)
        if found and not self._layout.has_vectors:
            self.change.rewrite_seconds = time.monotonic() - began
        for rows in chain([new], groups):
            self._add(rows)
        return self.change

    def _find(self, keys: pa.Table) -> Iterator[_Found]:
        """It reads only the key columns, and only of the row groups whose statistics admit one of the keys."""
        codec = self._codec
        if not (files := within_bounds(self._files, codec.first_key_values(keys))):
            return
        ids, wanted = codec.ids(keys).unique(), WantedKeys(codec.stored_keys(keys))
        for file in files:
            footer = self._footers.of(file, codec.key_schema)
            if groups := [number for number, group in enumerate(footer.groups) if wanted.may_be_in(group)]:
                stored, positions = self._folder.read_groups(file, groups, codec.stored_names(codec.key))
                held = self._ids(stored)
                if (is_wanted := pc.is_in(held, ids)).true_count:
                    yield _Found(file, positions[is_wanted.to_numpy(zero_copy_only=False)], held.filter(is_wanted))

    def _is_replay(self, found: Sequence[_Found], new: pa.Table) -> bool:
        """Whether the rows found are just the new ones. It reads whole rows only until it meets one that differs."""
        if sum(len(each.positions) for each in found) != new.num_rows:
            return False
        places = pc.index_in(pa.concat_arrays([each.ids for each in found]), self._ids(new))
        if places.null_count or len(places.unique()) != len(places):
            return False
        start, schema = 0, self._codec.schema
        for each in found:
            ends = np.cumsum([group.rows for group in self._footers.of(each.file, self._codec.key_schema).groups])
            for group, count in zip(*np.unique(np.searchsorted(ends, each.positions, "right"), return_counts=True)):
                stored, positions = self._folder.read_groups(each.file, [int(group)])
                old, returning = _aligned(stored, new.take(places[start : start + count]), schema)
                if not _same(old, pa.array(np.isin(positions, each.positions)), returning):
                    return False
                start += int(count)
        return True

    def _delete_by_vectors(self, found: Sequence[_Found]) -> list[_Found]:
        """Returns those that are left, because their files are better rewritten."""
        left, vectors = [], {}
        for each in found:
            deleted = self._folder.deleted(each.file) | BitMap64(each.positions.tolist())
            if is_worth_rewriting(each.file, len(each.positions), len(serialize(deleted))):
                left.append(each)
            else:
                vectors[each.file] = deleted
        if vectors:
            self.change.removed += vectors
            self.change.added += self._folder.write_vectors(vectors)
        return left

    def _replace(self, found: _Found, returning: pa.Table) -> None:
        old, positions = self._folder.read_groups(found.file, None)
        old, returning = _aligned(old, returning, self._codec.schema)
        is_deleted = pa.array(np.isin(positions, found.positions))
        # Keep the file if its rows come back unchanged, as after a replay or a change to an excluded column. Otherwise
        # downstream assets would run for nothing.
        if not _same(old, is_deleted, returning):
            self.change.removed.append(found.file)
            rows = pa.concat_tables([old.filter(pc.invert(is_deleted)), returning])
            del old  # Sorting makes another copy of the file.
            self._add(rows)

    def _ids(self, stored: pa.Table) -> pa.Array:
        return self._codec.ids(self._codec.decode(stored, self._codec.key))

    def _unique(self, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Drop repeated rows. Two spellings of a key, or two lists of keys, can bring the same row twice."""
        keys = [rows.select(self._codec.table.key) for rows in batches]
        if not keys or _is_rising(self._codec.first_key_values(pa.concat_tables(keys))):
            yield from batches
            return
        every = pa.concat_arrays([self._codec.ids(rows) for rows in keys])
        is_first, start = pc.index_in(every, every).to_numpy() == np.arange(len(every)), 0
        for rows in batches:
            keep, start = is_first[start : start + rows.num_rows], start + rows.num_rows
            yield rows if keep.all() else rows.filter(keep)

    def _groups(self, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """The rows in the lake's types, in groups of about one file's size."""
        pieces: list[pa.Table] = []

        def hand_over() -> pa.Table:
            # Keep no reference to the rows, so that the caller can free them.
            group = concatenate(pieces, self._codec.schema)
            pieces.clear()
            return group

        size = 0
        for rows in batches:
            stored, nulled = self._codec.encode(rows)
            self.change.nulled += nulled
            pieces.append(stored)
            if (size := size + stored.nbytes) >= FILE_BYTES:
                yield hand_over()
                size = 0
        if pieces:
            yield hand_over()

    def _add(self, rows: pa.Table) -> None:
        for piece in self._layout.pieces(rows, self._codec.table.key, self._files):
            self.change.added.append(self._folder.write(self._shard, piece, self._codec.table.key))


def _is_rising(values: pa.Array) -> bool:
    return not values.null_count and not pc.less(values[:-1], values[1:]).false_count


def _aligned(one: pa.Table, other: pa.Table, schema: pa.Schema) -> tuple[pa.Table, pa.Table]:
    """Both with the same columns."""
    one = concatenate([one, other[:0]], schema)
    return one, concatenate([one[:0], other], schema)


def _same(one: pa.Table, chosen: pa.Array, other: pa.Table) -> bool:
    """Whether the `chosen` rows of `one` equal `other` bit for bit. Arrow's own comparison takes -0.0 for 0.0."""

    def bits(array: pa.Array) -> list[pa.Array]:
        if pa.types.is_list(array.type):
            return [array.value_lengths(), *bits(array.flatten())]
        return [array.view(pa.binary(array.type.byte_width)) if pa.types.is_floating(array.type) else array]

    return chosen.true_count == other.num_rows and all(
        bits(a.combine_chunks().filter(chosen)) == bits(b.combine_chunks()) for a, b in zip(one.columns, other.columns)
    )
