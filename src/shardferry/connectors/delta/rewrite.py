"""Apply a write to one origin's files. Those that hold its keys are rewritten, or get a deletion vector."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from shardferry.connectors.delta.codec import RowCodec, concatenate, in_file_sizes
from shardferry.connectors.delta.columns import has_added
from shardferry.connectors.delta.file_writer import FileWriter, in_key_order
from shardferry.connectors.delta.files import DataFile, Folder, Positions
from shardferry.connectors.delta.layout import Layout, is_worth_rewriting
from shardferry.connectors.delta.origin import Origin
from shardferry.connectors.delta.row_groups import Footers, WantedKeys, within_bounds
from shardferry.connectors.delta.row_times import as_deleted, as_synced, count_deleted, is_deleted, present_time
from shardferry.connectors.delta.vectors import serialize
from shardferry.connectors.target import Write
from shardferry.model.schema import DELETED_AT, SYNCED_AT


@dataclass
class Change:
    """The files that one write adds and removes. One that gets a new vector is in both lists."""

    added: list[DataFile] = field(default_factory=list)
    removed: list[DataFile] = field(default_factory=list)
    # Values that their column's type could not hold.
    nulled: int = 0
    # The time spent on rewriting files that deletion vectors would have left alone.
    rewrite_seconds: float = 0.0
    # How many more rows are kept as deleted. It is negative if more keys have come back than gone.
    kept: int = 0


@dataclass(frozen=True)
class _Found:
    """The rows of one file that a write replaces or deletes."""

    file: DataFile
    positions: Positions
    # As `RowCodec.ids` gives them.
    ids: pa.Array
    # Those of the positions whose rows are to be kept as deleted.
    going: Positions


class Rewrite:
    """One write to an origin's files. Readers see none of the new files until the caller commits the Change."""

    def __init__(
        self,
        folder: Folder,
        codec: RowCodec,
        origin: Origin,
        files: Sequence[DataFile],
        layout: Layout,
        footers: Footers,
    ) -> None:
        self._folder, self._codec, self._files = folder, codec, files
        self._writer = FileWriter(folder, origin, codec.schema, codec.table.key)
        self._keeps_deleted, self._now = has_added(codec.schema, DELETED_AT), present_time()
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
        """Delete the rows with the write's keys, or keep them as deleted, and add its rows."""
        codec = self._codec
        if write.remove_all:
            self._remove_live_rows()
            return self.append(write)
        removed, added = ([rows.select(codec.table.key) for rows in each] for each in (write.remove, write.add))
        if not any(batch.num_rows for batch in chain(removed, added)):
            return self.change
        keys = pa.concat_tables([*removed, *added])
        found = [*self._find(keys, keys[sum(batch.num_rows for batch in removed) :])]
        groups = self._groups(self._unique(write.add))
        new = next(groups, codec.schema.empty_table())
        masked: list[_Found] = []
        if self._layout.has_vectors and found:
            if self._is_replay(found, new):
                found, new = [], new[:0]
            masked, found = self._delete_by_vectors(found)
        # The first group's rows go back into the files that held them, which keeps the files' ranges apart.
        began = time.monotonic()
        for each in found:
            returns = pc.is_in(self._ids(new), each.ids)
            returning, new = in_key_order(new.filter(returns), codec.table.key), new.filter(pc.invert(returns))
            self._replace(each, returning)
        if found and not self._layout.has_vectors:
            self.change.rewrite_seconds = time.monotonic() - began
        going = (self._read_going(each) for each in masked if len(each.going))
        for rows in chain(in_file_sizes(chain([new], going), codec.schema), groups):
            self._add(rows)
        return self.change

    def _remove_live_rows(self) -> None:
        """For a table without a key. It keeps no further rows as deleted, and holds on to any from when it had one."""
        for file in self._files:
            kept = count_deleted(self._folder, [file]) if self._keeps_deleted else 0
            if 0 < kept < file.live_rows:
                rows = self._folder.read(file)
                self._add(concatenate([rows.filter(is_deleted(rows))], self._codec.schema))
            if not kept or kept < file.live_rows:
                self.change.removed.append(file)
        self._files = ()

    def _find(self, keys: pa.Table, added: pa.Table) -> Iterator[_Found]:
        """It reads only the key columns, and only of the row groups whose statistics admit one of the keys.

        `added` are those of the keys for which the write has a row.
        """
        codec = self._codec
        if not (files := within_bounds(self._files, codec.first_key_values(keys))):
            return
        ids, wanted = codec.ids(keys).unique(), WantedKeys(codec.stored_keys(keys))
        added_ids = codec.ids(added) if self._keeps_deleted else None
        names = codec.stored_names(codec.key) + ([DELETED_AT] if self._keeps_deleted else [])
        for file in files:
            footer = self._footers.of(file, codec.key_schema)
            if not (groups := [number for number, group in enumerate(footer.groups) if wanted.may_be_in(group)]):
                continue
            stored, positions = self._folder.read_groups(file, groups, names)
            held = self._ids(stored)
            is_wanted, going = _mask(pc.is_in(held, ids)), positions[:0]
            if added_ids is not None and is_wanted.any():
                was_deleted, is_added = _mask(is_deleted(stored)), _mask(pc.is_in(held, added_ids))
                # A row that is deleted already stays as it is, unless its key has come back.
                is_wanted &= is_added | ~was_deleted
                going = positions[is_wanted & ~is_added]
                self.change.kept += len(going) - int((is_added & was_deleted).sum())
            if is_wanted.any():
                yield _Found(file, positions[is_wanted], held.filter(is_wanted), going)

    def _groups_of(self, file: DataFile, positions: Positions) -> Positions:
        """The row group of each position."""
        ends = np.cumsum([group.rows for group in self._footers.of(file, self._codec.key_schema).groups])
        return np.searchsorted(ends, positions, "right")

    def _read_going(self, found: _Found) -> pa.Table:
        groups = np.unique(self._groups_of(found.file, found.going)).tolist()
        rows, positions = self._folder.read_groups(found.file, groups)
        return as_deleted(rows.filter(np.isin(positions, found.going)), self._codec.schema, self._now)

    def _is_replay(self, found: Sequence[_Found], new: pa.Table) -> bool:
        """Whether the rows found are just the new ones. It reads whole rows only until it meets one that differs."""
        if sum(len(each.positions) for each in found) != new.num_rows:
            return False
        places = pc.index_in(pa.concat_arrays([each.ids for each in found]), self._ids(new))
        if places.null_count or len(places.unique()) != len(places):
            return False
        start, schema = 0, self._codec.schema
        for each in found:
            for group, count in zip(*np.unique(self._groups_of(each.file, each.positions), return_counts=True)):
                stored, positions = self._folder.read_groups(each.file, [int(group)])
                old, returning = _aligned(stored, new.take(places[start : start + count]), schema)
                if not _same(old, pa.array(np.isin(positions, each.positions)), returning, schema):
                    return False
                start += int(count)
        return True

    def _delete_by_vectors(self, found: Sequence[_Found]) -> tuple[list[_Found], list[_Found]]:
        """Returns those that got a vector, and those that are left because their files are better rewritten."""
        masked, left, vectors = [], [], {}
        for each in found:
            deleted = self._folder.deleted(each.file) | BitMap64(each.positions.tolist())
            if is_worth_rewriting(each.file, len(each.positions), len(serialize(deleted))):
                left.append(each)
            else:
                masked.append(each)
                vectors[each.file] = deleted
        if vectors:
            self.change.removed += vectors
            self.change.added += self._folder.write_vectors(vectors)
        return masked, left

    def _replace(self, found: _Found, returning: pa.Table) -> None:
        schema = self._codec.schema
        old, positions = self._folder.read_groups(found.file, None)
        old, returning = _aligned(old, returning, schema)
        is_found = pa.array(np.isin(positions, found.positions))
        # Keep the file if its rows come back unchanged, as after a replay or a change to an excluded column. Otherwise
        # downstream assets would run for nothing.
        if not _same(old, is_found, returning, schema):
            self.change.removed.append(found.file)
            rows = pa.concat_tables([old.filter(pc.invert(is_found)), returning])
            if len(found.going):
                going = as_deleted(old.filter(np.isin(positions, found.going)), schema, self._now)
                rows = pa.concat_tables([rows, going])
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
        return in_file_sizes(map(self._encode, batches), self._codec.schema)

    def _encode(self, rows: pa.Table) -> pa.Table:
        stored, nulled = self._codec.encode(rows)
        self.change.nulled += nulled
        return as_synced(stored, self._codec.schema, self._now)

    def _add(self, rows: pa.Table) -> None:
        for piece in self._layout.pieces(rows, self._codec.table.key, self._files):
            self.change.added.append(self._writer.write(piece))


def _mask(values: pa.Array) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
    return np.array(values, bool)


def _is_rising(values: pa.Array) -> bool:
    return not values.null_count and not pc.less(values[:-1], values[1:]).false_count


def _aligned(one: pa.Table, other: pa.Table, schema: pa.Schema) -> tuple[pa.Table, pa.Table]:
    """Both with the same columns."""
    one = concatenate([one, other[:0]], schema)
    return one, concatenate([one[:0], other], schema)


def _same(one: pa.Table, chosen: pa.Array, other: pa.Table, schema: pa.Schema) -> bool:
    """Whether the `chosen` rows of `one` equal `other` bit for bit, but for the time at which they were written.

    Arrow's own comparison takes -0.0 for 0.0.
    """
    if has_added(schema, SYNCED_AT):
        one, other = one.drop_columns(SYNCED_AT), other.drop_columns(SYNCED_AT)

    def bits(array: pa.Array) -> list[pa.Array]:
        if pa.types.is_list(array.type):
            return [array.value_lengths(), *bits(array.flatten())]
        return [array.view(pa.binary(array.type.byte_width)) if pa.types.is_floating(array.type) else array]

    return chosen.true_count == other.num_rows and all(
        bits(a.combine_chunks().filter(chosen)) == bits(b.combine_chunks()) for a, b in zip(one.columns, other.columns)
    )
