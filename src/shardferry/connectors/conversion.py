"""How a source's values become typed Arrow values, for a target of another kind.

Rows travel in the source's *own form*: each value as the bytes that the source gave for it.
"""

from collections.abc import Collection
from typing import Protocol

import pyarrow as pa

from shardferry.model.schema import Column, Table, among_columns


class Conversion(Protocol):
    """The type mapping of one kind of source. A class that inherits from it gets the defaults here."""

    def columns(self, table: Table, excluded: Collection[str]) -> tuple[Column, ...]:
        """The columns to store, with the computed ones, each in the form in which it must be read.

        `excluded` is in lower case, and has the columns that computed ones replace.
        """
        kept = (column for column in table.columns if column.name.lower() not in excluded)
        return among_columns(table.columns, kept, (each.column for each in table.computed))

    def arrow_type(self, column: Column) -> pa.DataType:
        """The column's type on the target. It must be a type that Delta Lake has."""

    def to_arrow(self, column: Column, values: pa.Array) -> pa.Array:
        """Convert own forms, of a column that `columns` returned. A value that the type cannot hold becomes NULL."""

    def from_arrow(self, column: Column, values: pa.Array) -> pa.Array:
        """Convert back to the own form. It may be inexact: compare the result with `canonical` where that matters."""

    def canonical(self, column: Column, values: pa.Array) -> pa.Array:
        """Own forms, spelled so that the same stored value always has the same bytes."""
        return values

    def first_value(self, table: Table, column: Column) -> pa.Scalar | None:
        """What the existing rows got when this column was added, or None if that cannot be told."""
        return None

    def generation(self, table: Table, column: Column) -> str:
        """How a generated column is defined, where a target of the source's own kind would compute it."""
        return ""
