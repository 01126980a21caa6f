"""Convert rows to a lake's types, and convert the columns that identify them back to the source's own form.

Most values convert back exactly. One that does not (a zero date in a key, say) is also kept in its own form, in an
extra column. That column is in the file and not in the table's schema, so no reader sees it.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.delta.columns import source_field, time_fields
from shardferry.connectors.delta.files import FILE_BYTES
from shardferry.connectors.target import Destination
from shardferry.errors import TableError
from shardferry.model.schema import SOURCE_SHARD, SOURCE_TABLE, Column, whole
from shardferry.model.workflow import Workflow

KEPT_PREFIX = "_shardferry_form_"


class RowCodec:
    """The conversion of one table's rows between the source's own form and the lake's files."""

    def __init__(self, workflow: Workflow, destination: Destination) -> None:
        assert destination.conversion is not None
        self.table, self.conversion = destination.table, destination.conversion
        self.columns = self.conversion.columns(self.table, destination.excluded)
        self.key = self.table.key_columns
        digests = {each.column.name: each.digest for each in self.table.computed}
        own = [source_field(c.name, self.conversion.arrow_type(c), digests.get(c.name)) for c in self.columns]
        times = time_fields(workflow)
        self._own_schema, self.schema = pa.schema(own), pa.schema([*own, *times])
        taken = {SOURCE_SHARD, *(field.name for field in times), *([SOURCE_TABLE] if destination.members else [])}
        if name := next((field.name for field in own if field.name.lower() in taken), None):
            raise TableError(f"it has a column named {name}, which a lake needs", remedy="Put it in exclude_columns.")
        spellings: dict[str, str] = {}
        for name in self.schema.names:
            if (first := spellings.setdefault(name.lower(), name)) != name:
                raise TableError(
                    f"its columns {first} and {name} differ only in case, which a lake cannot tell apart",
                    remedy="Rename one of them, or leave both out with exclude_columns.",
                )

    @cached_property
    def _identifying(self) -> list[Column]:
        """The columns by which rows are looked up: the key, and those of foreign keys that cascade."""
        cascading = [name for key in self.table.foreign_keys if key.actions for name in key.columns]
        columns = self.table.select(dict.fromkeys([*self.table.key, *cascading]))
        return [column for column in columns if column.name in self.schema.names]

    def encode(self, rows: pa.Table) -> tuple[pa.Table, int]:
        """The rows as a file holds them, without our times, and how many values became NULL to fit their type."""
        arrays = [self.conversion.to_arrow(column, whole(rows[column.field])) for column in self.columns]
        stored = pa.table(arrays, schema=self._own_schema)
        nulled = sum(stored[column.name].null_count - rows[column.field].null_count for column in self.columns)
        for column in self._identifying:
            own = self.conversion.canonical(column, rows[column.field].combine_chunks())
            is_same = pc.equal(self.conversion.from_arrow(column, stored[column.name].combine_chunks()), own)
            kept = pc.if_else(is_same.fill_null(False), pa.scalar(None, pa.large_binary()), own)
            if kept.null_count < len(kept):
                stored = stored.append_column(KEPT_PREFIX + column.name, kept.cast(pa.binary()))
        return stored, nulled

    def stored_names(self, columns: Sequence[Column]) -> list[str]:
        """The columns of a file that `decode` needs for these. The key's give the row count, if it has no others."""
        names = dict.fromkeys(column.name for column in [*self.key, *columns])
        return [prefix + name for name in names for prefix in ("", KEPT_PREFIX)]

    def decode(self, stored: pa.Table, columns: Sequence[Column]) -> pa.Table:
        """These columns of a file's rows, in the source's own form."""
        arrays = []
        for column in columns:
            own = self.conversion.from_arrow(column, self.values(stored, column))
            if KEPT_PREFIX + column.name in stored.column_names:
                own = pc.coalesce(stored[KEPT_PREFIX + column.name].combine_chunks().cast(pa.large_binary()), own)
            arrays.append(own)
        return pa.table(arrays, names=[column.field for column in columns])

    def values(self, stored: pa.Table, column: Column) -> pa.Array:
        """A column of a file's rows. It is all NULL in a file that was written before the column was added."""
        if column.name in stored.column_names:
            return stored[column.name].combine_chunks()
        return pa.nulls(stored.num_rows, self.conversion.arrow_type(column))

    def ids(self, rows: pa.Table, columns: Sequence[Column] | None = None) -> pa.Array:
        """One byte string per row, equal for two rows exactly when these columns (by default, the key) are."""
        arrays = [self.conversion.canonical(c, rows[c.field].combine_chunks()) for c in columns or self.key]
        if len(arrays) == 1:
            return arrays[0]
        lengths = [pc.binary_length(array).cast(pa.string()).cast(pa.large_binary()) for array in arrays]
        return pc.binary_join_element_wise(*lengths, *arrays, pa.scalar(b":", pa.large_binary()))

    @cached_property
    def key_schema(self) -> pa.Schema:
        return pa.schema([(column.name, self.conversion.arrow_type(column)) for column in self.key])

    def first_key_values(self, rows: pa.Table) -> pa.Array:
        """The first key column, typed as in the files' statistics. NULL where the own form does not give that."""
        first = self.key[0]
        if first not in self.columns:
            return pa.nulls(rows.num_rows, self.conversion.arrow_type(first))
        return self.conversion.to_arrow(first, rows[first.field].combine_chunks())

    def stored_keys(self, rows: pa.Table) -> list[pa.Array | None]:
        """Each key column as it is in those rows of a file that keep no own form. None where that cannot be told."""
        found: list[pa.Array | None] = []
        for column in self.key:
            own = rows[column.field].combine_chunks()
            if column in self.columns:
                found.append(self.conversion.to_arrow(column, own))
            else:
                # Text that the source converted to UTF-8 either has the same bytes, as ASCII does, or is also kept.
                is_text = column.charset and column.kind.endswith(("char", "text"))
                found.append(self.conversion.canonical(column, own) if is_text else None)
        return found


def concatenate(pieces: Sequence[pa.Table], schema: pa.Schema) -> pa.Table:
    """Concatenate rows from several files. A column that some of the files lack is filled with NULL."""
    return pa.concat_tables([schema.empty_table(), *pieces], promote_options="default")


def in_file_sizes(batches: Iterable[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    """The rows in groups of about one file's size."""
    pieces: list[pa.Table] = []

    def hand_over() -> pa.Table:
        # Keep no reference to the rows, so that the caller can free them.
        group = concatenate(pieces, schema)
        pieces.clear()
        return group

    size = 0
    for rows in batches:
        pieces.append(rows)
        if (size := size + rows.nbytes) >= FILE_BYTES:
            yield hand_over()
            size = 0
    if pieces:
        yield hand_over()
