"""Apply a write to one source shard's files, by rewriting those that hold its keys and no others."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.delta.codec import RowCodec, concatenate
from shardferry.connectors.delta.files import FILE_BYTES, DataFile, Folder, in_key_order
from shardferry.connectors.target import Write

_TINY_FILE_BYTES = 256 << 10


@dataclass
class Change:
    """The files that one write adds and removes."""

    added: list[DataFile] = field(default_factory=list)
    removed: list[DataFile] = field(default_factory=list)
    # Values that their column's type could not hold.
    nulled: int = 0


class Rewrite:
    """One write to a shard's files. Readers see none of the new files until the caller commits the Change."""

    def __init__(self, folder: Folder, codec: RowCodec, shard: str, files: Sequence[DataFile]) -> None:
        self._folder, self._codec, self._shard, self._files = folder, codec, shard, files
        self.change = Change()

    def append(self, write: Write) -> Change:
        """Add rows whose keys are known to be new. A copy's first chunks are small, so each absorbs the last file."""
        for number, rows in enumerate(self._groups(write.add)):
            last = self._files[-1] if self._files and number == 0 else None
            if last and _is_worth_merging(last, rows):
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
        wanted = pa.concat_tables(keys)
        to_delete, groups = codec.ids(wanted).unique(), self._groups(self._unique(write.add))
        # The first group's rows go back into the files that held them, which keeps the files' ranges apart.
        new = next(groups, codec.schema.empty_table())
        for file in self._candidates(codec.first_key_values(wanted)):
            held = codec.ids(codec.read(self._folder, file, codec.key))
            if (is_deleted := pc.is_in(held, to_delete)).true_count:
                returns = pc.is_in(codec.ids(codec.decode(new, codec.key)), held.filter(is_deleted))
                returning, new = in_key_order(new.filter(returns), codec.table.key), new.filter(pc.invert(returns))
                self._replace(file, is_deleted, returning)
        for rows in chain([new], groups):
            self._add(rows)
        return self.change

    def _replace(self, file: DataFile, is_deleted: pa.Array, returning: pa.Table) -> None:
        schema = self._codec.schema
        old = concatenate([self._folder.read(file), returning[:0]], schema)
        returning = concatenate([old[:0], returning], schema)
        # Keep the file if its rows come back unchanged, as after a replay or a change to an excluded column. Otherwise
        # downstream assets would run for nothing.
        if not _same(old, is_deleted, returning):
            self.change.removed.append(file)
            rows = pa.concat_tables([old.filter(pc.invert(is_deleted)), returning])
            del old  # Sorting makes another copy of the file.
            self._add(rows)

    def _candidates(self, values: pa.Array) -> Iterator[DataFile]:
        """The files whose bounds may include one of these values of the first key column."""
        ordered = [] if values.null_count else values.unique().sort().to_pylist()
        for file in self._files:
            bounds = None if values.null_count else file.bounds
            if bounds is None or bisect_left(ordered, bounds[0]) < bisect_right(ordered, bounds[1]):
                yield file

    def _unique(self, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Drop repeated rows. Two spellings of a key, or two lists of keys, can bring the same row twice."""
        ids = [self._codec.ids(rows) for rows in batches]
        if not ids:
            return
        every = pa.concat_arrays(ids)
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
        if rows.num_rows:
            self.change.added.append(self._folder.write(self._shard, rows, self._codec.table.key))


def _is_worth_merging(file: DataFile, rows: pa.Table) -> bool:
    return file.rows < FILE_BYTES // 500 and (file.size < _TINY_FILE_BYTES or file.rows * 2 < rows.num_rows)


def _same(one: pa.Table, chosen: pa.Array, other: pa.Table) -> bool:
    """Whether the `chosen` rows of `one` equal `other` bit for bit. Arrow's own comparison takes -0.0 for 0.0."""

    def bits(array: pa.Array) -> list[pa.Array]:
        if pa.types.is_list(array.type):
            return [array.value_lengths(), *bits(array.flatten())]
        return [array.view(pa.binary(array.type.byte_width)) if pa.types.is_floating(array.type) else array]

    return chosen.true_count == other.num_rows and all(
        bits(a.combine_chunks().filter(chosen)) == bits(b.combine_chunks()) for a, b in zip(one.columns, other.columns)
    )
