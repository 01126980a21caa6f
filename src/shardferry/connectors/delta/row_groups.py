"""Tell from a Parquet file's footer which of its row groups may hold a key. Our files are sorted by key."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardferry.connectors.delta.codec import KEPT_PREFIX
from shardferry.connectors.delta.file_writer import MEMORY_BYTES_KEY
from shardferry.connectors.delta.files import PLAIN_TYPES, DataFile, Folder


@dataclass(frozen=True, slots=True)
class RowGroup:
    """A row group's number of rows, and its least and greatest value in each key column: None where unknown."""

    rows: int
    least: tuple[Any, ...]
    greatest: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Footer:
    """What we need of a file's footer."""

    groups: list[RowGroup]
    # The size of its rows in memory. 0 if the file does not say.
    memory_bytes: int

    @property
    def has_key_ranges(self) -> bool:
        return all(group.least and None not in group.least for group in self.groups)


class Footers:
    """Reads each file's footer once. It keeps a few hundred bytes for each row group."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._read: dict[tuple[str, pa.Schema], Footer] = {}

    def of(self, file: DataFile, key: pa.Schema) -> Footer:
        """`key` has the key's columns, with the types that the table gives them."""
        if (file.path, key) not in self._read:
            with self._folder.parquet(file.path) as parquet:
                self._read[file.path, key] = _footer(parquet, key)
        return self._read[file.path, key]

    def keep_only(self, files: Collection[DataFile]) -> None:
        paths = {file.path for file in files}
        for gone in [entry for entry in self._read if entry[0] not in paths]:
            del self._read[gone]


class WantedKeys:
    """Keys to look for. `columns` has their values as files store them, or None for a column where that is unknown."""

    def __init__(self, columns: Sequence[pa.Array | None]) -> None:
        self._columns = {
            index: values.cast(kind)
            for index, values in enumerate(columns)
            if values is not None and not values.null_count and (kind := _compared_as(values.type)) is not None
        }
        self._sorted: dict[tuple[int, ...], tuple[range, Callable[[int], tuple[Any, ...]]]] = {}

    def may_be_in(self, group: RowGroup) -> bool:
        """A key in the group sorts between the tuple of its least values and that of its greatest, in any columns."""
        known = tuple(index for index in self._columns if group.least[index] is not None)
        if not known:
            return True
        if known not in self._sorted:
            self._sorted[known] = _in_order([self._columns[index] for index in known])
        places, key_at = self._sorted[known]
        first = bisect_left(places, tuple(group.least[index] for index in known), key=key_at)
        return first < len(places) and key_at(first) <= tuple(group.greatest[index] for index in known)


def within_bounds(files: Sequence[DataFile], values: pa.Array) -> list[DataFile]:
    """The files whose bounds in the Delta log may include one of these values of the first key column."""
    if values.null_count or all(file.bounds is None for file in files):
        return [*files]
    places, key_at = _in_order([values])

    def has_any(least: Any, greatest: Any) -> bool:
        first = bisect_left(places, (least,), key=key_at)
        return first < len(places) and key_at(first) <= (greatest,)

    return [file for file in files if file.bounds is None or has_any(*file.bounds)]


def _in_order(columns: Sequence[pa.Array]) -> tuple[range, Callable[[int], tuple[Any, ...]]]:
    """The keys' places in sorted order, and the key at each. Only the few that a search visits become objects."""
    keys = pa.table(columns, names=[str(number) for number in range(len(columns))])
    keys = keys.take(pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]))
    arrays = keys.columns
    return range(keys.num_rows), cache(lambda place: tuple(array[place].as_py() for array in arrays))


def _compared_as(kind: pa.DataType) -> pa.DataType | None:
    """The type of the values in Parquet's statistics. None for floats, whose statistics leave NaN out."""
    if pa.types.is_string(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return pa.large_binary()
    if pa.types.is_timestamp(kind):
        return pa.int64()
    if pa.types.is_date32(kind):
        return pa.int32()
    return kind if pa.types.is_signed_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_boolean(kind) else None


def _footer(parquet: pq.ParquetFile, key: pa.Schema) -> Footer:
    metadata = parquet.metadata
    # A nested column has several leaves, whose paths could be taken for the name of a column with a dot in it.
    leaves = [metadata.schema.column(index) for index in range(metadata.num_columns)]
    places = {leaf.name: index for index, leaf in enumerate(leaves) if leaf.name == leaf.path}
    types = {field.name: PLAIN_TYPES.get(field.type, field.type) for field in parquet.schema_arrow}
    usable = {
        field.name
        for field in key
        if field.name in places and types[field.name] == field.type and _compared_as(field.type) is not None
    }
    groups = []
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        ranges = [_range(group, field, places) if field.name in usable else (None, None) for field in key]
        groups.append(RowGroup(group.num_rows, tuple(low for low, _ in ranges), tuple(high for _, high in ranges)))
    return Footer(groups, int((metadata.metadata or {}).get(MEMORY_BYTES_KEY.encode(), 0)))


def _range(group: pq.RowGroupMetaData, field: pa.Field, places: dict[str, int]) -> tuple[Any, Any]:
    if KEPT_PREFIX + field.name in places:
        kept = group.column(places[KEPT_PREFIX + field.name]).statistics
        if kept is None or kept.null_count != group.num_rows:
            return None, None  # Some of these keys are not the values that the column shows.
    found = group.column(places[field.name]).statistics
    if found is None or not found.has_min_max:
        return None, None
    return (found.min, found.max) if pa.types.is_decimal(field.type) else (found.min_raw, found.max_raw)
