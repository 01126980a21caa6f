"""Apply a write to one source shard's files, by rewriting those that hold its keys and no others."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.delta.files import FILE_BYTES, DataFile, Folder, in_key_order
from shardferry.connectors.delta.forms import Form, joined
from shardferry.connectors.target import Write

_TINY_FILE_BYTES = 256 << 10


@dataclass
class Change:
    added: list[DataFile] = field(default_factory=list)
    removed: list[DataFile] = field(default_factory=list)
    # Values that their column's type could not hold.
    nulled: int = 0


class Rewrite:
    """Writes new files and reports them. Nothing changes for a reader until the caller commits."""

    def __init__(self, folder: Folder, form: Form, shard: str, files: Sequence[DataFile]) -> None:
        self._folder, self._form, self._shard, self._files = folder, form, shard, files
        self.change = Change()

    def append(self, write: Write) -> Change:
        """For rows whose keys are known to be new. A copy's first chunks are small, so each takes in the one before."""
        for number, rows in enumerate(self._groups(write.add)):
            last = self._files[-1] if self._files and number == 0 else None
            if (
                last
                and last.rows < FILE_BYTES // 500
                and (last.size < _TINY_FILE_BYTES or last.rows * 2 < rows.num_rows)
            ):
                self.change.removed.append(last)
                rows = joined([self._folder.read(last), rows], self._form.schema)
            self._add(rows)
        return self.change

    def apply(self, write: Write) -> Change:
        form = self._form
        if write.remove_all:
            self.change.removed += self._files
            self._files = ()
            return self.append(write)
        keys = [rows.select(form.table.key) for rows in chain(write.remove, write.add)]
        if not any(batch.num_rows for batch in keys):
            return self.change
        wanted = pa.concat_tables(keys)
        doomed, groups = form.ids(wanted).unique(), self._groups(self._unique(write.add))
        # The first group's rows go back into the files that held them, which keeps the files' ranges apart.
        new = next(groups, form.schema.empty_table())
        for file in self._candidates(form.first_key_values(wanted)):
            held = form.ids(form.own(self._folder.read(file, form.stored_names(form.key)), form.key))
            if (is_doomed := pc.is_in(held, doomed)).true_count:
                returns = pc.is_in(form.ids(form.own(new, form.key)), held.filter(is_doomed))
                returning, new = in_key_order(new.filter(returns), form.table.key), new.filter(pc.invert(returns))
                self._replace(file, is_doomed, returning)
        for rows in chain([new], groups):
            self._add(rows)
        return self.change

    def _replace(self, file: DataFile, is_doomed: pa.Array, returning: pa.Table) -> None:
        schema = self._form.schema
        old = joined([self._folder.read(file), returning[:0]], schema)
        returning = joined([old[:0], returning], schema)
        # A replay, or a change to an excluded column, must not look like news to whatever is downstream.
        if not _same(old, is_doomed, returning):
            self.change.removed.append(file)
            rows = pa.concat_tables([old.filter(pc.invert(is_doomed)), returning])
            del old  # Sorting makes another copy of the file.
            self._add(rows)

    def _candidates(self, values: pa.Array) -> Iterator[DataFile]:
        ordered = [] if values.null_count else values.unique().sort().to_pylist()
        for file in self._files:
            bounds = None if values.null_count else file.bounds
            if bounds is None or bisect_left(ordered, bounds[0]) < bisect_right(ordered, bounds[1]):
                yield file

    def _unique(self, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Two spellings of a key, or two lists of keys, can bring the same row twice."""
        ids = [self._form.ids(rows) for rows in batches]
        if not ids:
            return
        every = pa.concat_arrays(ids)
        is_first, start = pc.index_in(every, every).to_numpy() == np.arange(len(every)), 0
        for rows in batches:
            keep, start = is_first[start : start + rows.num_rows], start + rows.num_rows
            yield rows if keep.all() else rows.filter(keep)

    def _groups(self, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
        pieces: list[pa.Table] = []

        def hand_over() -> pa.Table:
            # Keeping none of it, so that the caller can free it.
            group = joined(pieces, self._form.schema)
            pieces.clear()
            return group

        size = 0
        for rows in batches:
            stored, nulled = self._form.stored(rows)
            self.change.nulled += nulled
            pieces.append(stored)
            if (size := size + stored.nbytes) >= FILE_BYTES:
                yield hand_over()
                size = 0
        if pieces:
            yield hand_over()

    def _add(self, rows: pa.Table) -> None:
        if rows.num_rows:
            self.change.added.append(self._folder.write(self._shard, rows, self._form.table.key))


def _same(one: pa.Table, chosen: pa.Array, other: pa.Table) -> bool:
    """Whether the chosen rows of one are the other's, bit for bit: Arrow's test takes a negative zero for a zero."""

    def bits(array: pa.Array) -> list[pa.Array]:
        if pa.types.is_list(array.type):
            return [array.value_lengths(), *bits(array.flatten())]
        return [array.view(pa.binary(array.type.byte_width)) if pa.types.is_floating(array.type) else array]

    return chosen.true_count == other.num_rows and all(
        bits(a.combine_chunks().filter(chosen)) == bits(b.combine_chunks()) for a, b in zip(one.columns, other.columns)
    )
