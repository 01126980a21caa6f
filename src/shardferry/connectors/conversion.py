"""How a source's own forms become real Arrow types, for a target that is not of the source's kind."""

from collections.abc import Collection
from typing import Protocol

import pyarrow as pa

from shardferry.model.schema import Column, Table


class Conversion(Protocol):
    def columns(self, table: Table, excluded: Collection[str]) -> tuple[Column, ...]:
        """The columns to store, each in the form in which it must be read."""

    def arrow_type(self, column: Column) -> pa.DataType:
        """Always a type that Delta Lake has."""

    def to_arrow(self, column: Column, values: pa.Array) -> pa.Array:
        """From the form that `columns` named. A value that the type cannot hold becomes NULL."""

    def from_arrow(self, column: Column, values: pa.Array) -> pa.Array:
        """A best guess at the own form. Whoever needs it exact must compare it with `canonical`."""

    def canonical(self, column: Column, values: pa.Array) -> pa.Array:
        """Own forms, spelled so that the same stored value always has the same bytes."""

    def first_value(self, table: Table, column: Column) -> pa.Scalar | None:
        """What the existing rows got when this column was added, or None if that cannot be told."""
