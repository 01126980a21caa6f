"""The two times that a lake may add to a row: `_synced_at`, and `_deleted_at` for a row that is kept as deleted.

A kept row is an ordinary row to Delta, and may lie in any file. Only its `_deleted_at` tells it from a live one.
"""

import datetime
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.delta.codec import concatenate
from shardferry.connectors.delta.columns import TIME_TYPE, has_added
from shardferry.connectors.delta.files import DataFile, Folder, Positions
from shardferry.errors import TableError
from shardferry.formatting import plural
from shardferry.model.schema import DELETED_AT, SYNCED_AT

_log = logging.getLogger(__name__)


def present_time() -> pa.Scalar:
    return pa.scalar(datetime.datetime.now(datetime.UTC), TIME_TYPE)


def as_synced(rows: pa.Table, schema: pa.Schema, now: pa.Scalar) -> pa.Table:
    """The source's rows with their `_synced_at`, if the table has that column."""
    if not has_added(schema, SYNCED_AT):
        return rows
    return rows.append_column(SYNCED_AT, pa.repeat(now, rows.num_rows))


def as_deleted(rows: pa.Table, schema: pa.Schema, now: pa.Scalar) -> pa.Table:
    """A file's rows, to be kept as deleted. Those that are deleted already keep their times."""
    rows = concatenate([rows], schema)
    was_deleted = is_deleted(rows)
    for name in (DELETED_AT, SYNCED_AT):
        if has_added(schema, name):
            times = pc.if_else(was_deleted, rows[name], now)
            rows = rows.set_column(rows.column_names.index(name), schema.field(name), times)
    return rows


def is_deleted(rows: pa.Table) -> pa.Array:
    """For a table that keeps deleted rows. A file from before it did so lacks the column."""
    if DELETED_AT not in rows.column_names:
        return pa.repeat(False, rows.num_rows)
    return rows[DELETED_AT].combine_chunks().is_valid()


def read_live(
    folder: Folder, file: DataFile, schema: pa.Schema, columns: Sequence[str] | None = None
) -> tuple[pa.Table, Positions]:
    """As `Folder.read_groups` of all groups, without the rows that are kept as deleted."""
    if not has_added(schema, DELETED_AT):
        return folder.read_groups(file, None, columns)
    rows, positions = folder.read_groups(file, None, columns and [*columns, DELETED_AT])
    is_live = ~np.array(is_deleted(rows), bool)
    return rows.filter(is_live), positions[is_live]


def count_deleted(folder: Folder, files: Iterable[DataFile]) -> int:
    """How many rows these files keep as deleted. Rows under another writer's vector count too, as we cannot read it."""
    count = 0
    for file in files:
        readable = replace(file, vector=None) if file.vector and file.vector.path is None else file
        try:
            with folder.parquet(file.path) as parquet:
                has_column = DELETED_AT in parquet.schema_arrow.names
            count += is_deleted(folder.read(readable, [DELETED_AT])).true_count if has_column else 0
        except FileNotFoundError:
            _log.warning("%s/%s is gone, with any deleted rows that it kept", folder.uri, file.path)
    return count


def require_no_deleted_rows(folder: Folder, files: Iterable[DataFile], lost_key_column: str | None = None) -> None:
    """Before a table stops keeping them, or its key loses a column, so that live rows would take their keys."""
    cause, undo = "`lake_keep_deleted` is off", "Turn it on again."
    if lost_key_column:
        cause, undo = f"its key no longer has {lost_key_column}", "Save them, since live rows may now have their keys."
    if count := count_deleted(folder, files):
        raise TableError(
            f"{cause}, and {folder.uri} keeps {plural(count, 'deleted row')}, of which the source has no copy",
            remedy=f"{undo} To give those rows up, run `shardferry compact`, and delete them with deltalake's"
            f' `DeltaTable(path).delete("{DELETED_AT} IS NOT NULL")`.',
        )
