"""With `lake_keep_deleted`: before a new copy replaces an origin's files, save the rows that it has not brought."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.delta.codec import KEPT_PREFIX, concatenate, in_file_sizes
from shardferry.connectors.delta.columns import data_schema
from shardferry.connectors.delta.file_writer import FileWriter
from shardferry.connectors.delta.files import DamagedVector, DataFile, Folder
from shardferry.connectors.delta.layout import Layout
from shardferry.connectors.delta.log import DeltaLog
from shardferry.connectors.delta.origin import Origin
from shardferry.connectors.delta.row_groups import Footers, WantedKeys, within_bounds
from shardferry.connectors.delta.row_times import as_deleted, is_deleted, present_time

_log = logging.getLogger(__name__)
_SEPARATOR = pa.scalar(b":", pa.large_binary())


def carry_over(log: DeltaLog, origin: Origin, new: Sequence[DataFile], footers: Footers) -> list[DataFile] | None:
    """Write, as deleted, those of the origin's rows whose keys are not in the new files. It holds two files in memory.

    Returns None if another writer has replaced one of the origin's files meanwhile.
    """
    assert log.owner is not None
    schema, old, now = data_schema(log.schema), log.files(origin), present_time()
    key = pa.schema([schema.field(name) for name in log.owner.key if name in schema.names])
    missing = []

    def left_behind() -> Iterator[pa.Table]:
        for file in old:
            try:
                rows = concatenate([_read(log.folder, file)], schema)
            except FileNotFoundError:
                missing.append(file)
                continue
            yield as_deleted(rows.filter(_is_left_behind(log.folder, rows, key, new, footers)), schema, now)

    writer, layout = FileWriter(log.folder, origin, schema, key.names), Layout.of(old, with_vectors=log.writes_vectors)
    groups = in_file_sizes(left_behind(), schema)
    written = [writer.write(piece) for rows in groups for piece in layout.pieces(rows, key.names, old)]
    if missing and not (log.refresh() and log.files(origin) == old):
        return None
    for file in missing:
        _log.warning("%s/%s is gone, so none of its rows can be kept as deleted", log.folder.uri, file.path)
    return written


def _read(folder: Folder, file: DataFile) -> pa.Table:
    try:
        return folder.read(file)
    except DamagedVector as error:
        # A new copy is the remedy for that, so it must not fail. Keeping too much is better than losing a kept row.
        _log.warning("%s, so earlier versions of some deleted rows are kept too", error.cause)
        return folder.read(replace(file, vector=None))


def _is_left_behind(
    folder: Folder, rows: pa.Table, key: pa.Schema, new: Sequence[DataFile], footers: Footers
) -> pa.Array:
    """A live row without a key, as in a table that has just got one, is taken to be among the new rows."""
    if not key or not rows.num_rows:
        return is_deleted(rows)
    ids, values = _ids(rows, key), [rows[name].combine_chunks() for name in key.names]
    is_left, wanted = pc.or_(ids.is_valid(), is_deleted(rows)), WantedKeys(values)
    names = [prefix + name for name in key.names for prefix in ("", KEPT_PREFIX)]
    for file in within_bounds(new, values[0]):
        if groups := [n for n, group in enumerate(footers.of(file, key).groups) if wanted.may_be_in(group)]:
            theirs = _ids(folder.read_groups(file, groups, names)[0], key)
            is_left = pc.and_not(is_left, pc.is_in(ids, theirs, skip_nulls=True))
    return is_left


def _ids(rows: pa.Table, key: pa.Schema) -> pa.Array:
    """One byte string for each key, by the values that readers see. The own form stands in where they see NULL.

    Own forms alone would not do, since the DDL that called for the new copy may have changed them.
    """
    parts = []
    for name in key.names:
        values = rows[name].combine_chunks()
        if pa.types.is_timestamp(values.type):
            values = values.cast(pa.int64())  # As text it would need the system's time zones.
        is_bytes = pa.types.is_binary(values.type)
        part = (values if is_bytes else values.cast(pa.large_string())).cast(pa.large_binary())
        if KEPT_PREFIX + name in rows.column_names:
            part = pc.coalesce(part, rows[KEPT_PREFIX + name].combine_chunks().cast(pa.large_binary()))
        parts += [pc.binary_length(part).cast(pa.string()).cast(pa.large_binary()), part]
    return pc.binary_join_element_wise(*parts, _SEPARATOR)
