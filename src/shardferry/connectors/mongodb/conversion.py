"""A collection's two columns, which are both text already."""

from collections.abc import Collection

import pyarrow as pa

from shardferry.connectors.conversion import Conversion
from shardferry.errors import TableError
from shardferry.model.schema import Column, Table

ID, DOCUMENT = Column("_id", "json", nullable=False), Column("document", "json", nullable=False)


class MongoConversion(Conversion):
    """The type mapping of a MongoDB source, whose own form is Extended JSON."""

    def columns(self, table: Table, excluded: Collection[str]) -> tuple[Column, ...]:
        if fields := sorted({*excluded} - {DOCUMENT.name}):
            # Refuse it: where a wildcard applies the exclusion, the field would otherwise be copied without warning.
            raise TableError(
                f"exclude_columns names {fields[0]}, but a document is copied whole",
                remedy="Take it out of exclude_columns, or ignore the collection.",
            )
        return tuple(column for column in table.columns if column.name not in excluded)

    def arrow_type(self, column: Column) -> pa.DataType:
        return pa.string()

    def to_arrow(self, column: Column, values: pa.Array) -> pa.Array:
        return values.cast(pa.string())

    def from_arrow(self, column: Column, values: pa.Array) -> pa.Array:
        return values.cast(pa.large_binary())
