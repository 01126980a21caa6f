"""What a table looks like, in terms that sources, targets and workflows share.

Rows travel as Arrow tables of nullable `large_binary` columns, named by `Column.field`, that hold each value in
the source's own form. Only the source knows what the bytes mean.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Self

import pyarrow as pa

from shardferry.errors import TableError
from shardferry.model.stored import UNLESS_EMPTY, stored

# Names that start with this belong to shardferry, and are never replicated.
OWN_PREFIX = "_shardferry_"
# A move that began in the first stored format has an id that starts with this, and keeps the names that it had.
FIRST_FORMAT = "v1-"
# The columns that a target may add to a table.
SOURCE_SHARD, SOURCE_TABLE, DELETED_AT, SYNCED_AT = ADDED_COLUMNS = (
    "_source_shard",
    "_source_table",
    "_deleted_at",
    "_synced_at",
)
INTEGER_KINDS = ("tinyint", "smallint", "mediumint", "int", "bigint")


@stored("name type nullable charset collation generated as_text is_coded")
@dataclass(frozen=True)
class Column:
    """A column of a source table, in the source's own terms."""

    name: str
    type: str
    nullable: bool = True
    charset: str | None = None
    collation: str | None = None
    generated: bool = False
    # Whether it is read as the text that an application sees, and not in its own form. See `text`.
    as_text: bool = False
    # Whether values are read in an encoding of the connector's, and not as the text that an application sees.
    is_coded: bool = False

    @cached_property
    def kind(self) -> str:
        """The type without its size or attributes: `varchar`, `bigint`."""
        return re.split(r"[ (]", self.type, maxsplit=1)[0]

    @property
    def signed(self) -> bool:
        return self.kind in (*INTEGER_KINDS, "integer") and "unsigned" not in self.type

    @property
    def field(self) -> str:
        """Its name in a batch of rows. No column name can hold a NUL, so the text form never collides."""
        return f"{self.name}\0text" if self.as_text else self.name

    def text(self) -> Self:
        """The column as an application sees it, which is what a vindex hashes."""
        same = self.kind not in ("enum", "set", "bit", "float") and (self.charset or "utf8").startswith("utf8")
        return self if same and not self.is_coded else replace(self, as_text=True)


@stored("column inputs digest")
@dataclass(frozen=True)
class Computed:
    """A column that the source computes, with the type that it gives it. The SQL may hold a salt, and is not here."""

    column: Column
    # The table's columns that the expression names.
    inputs: tuple[str, ...]
    # As `Expression.digest`.
    digest: str


@stored("name columns parent parent_columns parent_schema on_delete on_update")
@dataclass(frozen=True)
class ForeignKey:
    """A foreign key of a source table. `on_delete` and `on_update` are set only where they change its rows."""

    name: str
    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]
    # Set when the parent lives in another schema.
    parent_schema: str | None = None
    on_delete: str | None = None
    on_update: str | None = None

    @property
    def actions(self) -> str:
        """What it does to its rows, in SQL's words: `ON DELETE CASCADE`. Empty if it only refuses."""
        actions = {"DELETE": self.on_delete, "UPDATE": self.on_update}
        return " ".join(f"ON {event} {action}" for event, action in actions.items() if action)

    def __str__(self) -> str:
        parent = f"{self.parent_schema}.{self.parent}" if self.parent_schema else self.parent
        return f"foreign key {self.name} ({', '.join(self.columns)}) to {parent} ({', '.join(self.parent_columns)})"


@stored("name parts")
@dataclass(frozen=True)
class UniqueIndex:
    """A unique index of a source table, or its primary key."""

    # None for the primary key.
    name: str | None
    # A whole column's name, a prefix such as `email(10)`, or `an expression`.
    parts: tuple[str, ...]

    def __str__(self) -> str:
        return f"{f'unique index {self.name}' if self.name else 'the primary key'} ({', '.join(self.parts)})"


@stored("name columns key definition foreign_keys unique_columns notes computed")
@dataclass(frozen=True)
class Table:
    """A source table at one moment. `key` is empty when no key identifies its rows."""

    name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    # The source's own statement that would create the table.
    definition: str
    foreign_keys: tuple[ForeignKey, ...] = ()
    # Every column that takes part in a unique index.
    unique_columns: tuple[str, ...] = ()
    # Whatever the source needs to read this table's changes. Opaque to everyone else.
    notes: str = ""
    # The workflow's computed columns, which `columns` and `definition` know nothing of. See `with_computed_columns`.
    computed: Annotated[tuple[Computed, ...], UNLESS_EMPTY] = ()

    def column(self, name: str) -> Column:
        """The column of this name. Case is ignored, unless two columns differ only in case."""
        found = [column for column in self.columns if column.name.lower() == name.lower()]
        if found:
            return next((column for column in found if column.name == name), found[0])
        raise TableError(f"it has no column {name}", remedy="Correct the column's name in the config.", table=self.name)

    def select(self, names: Iterable[str]) -> tuple[Column, ...]:
        return tuple(self.column(name) for name in names)

    @cached_property
    def key_columns(self) -> tuple[Column, ...]:
        return self.select(self.key)


@dataclass(frozen=True)
class RemovedRows:
    """The rows that DDL has removed from a table, as DROP PARTITION does."""

    # The lower-cased names of the old definition's partitions that held them, and no others. Empty if not known.
    partitions: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Alteration:
    """How a table differs from its last known schema."""

    # The statements that did it, as the user wrote them.
    statements: tuple[str, ...] = ()
    # Whether the rows on a target stay right, once its structure has followed and `removed_rows` are gone.
    keeps_values: bool = False
    # Old column name to new.
    renamed: Mapping[str, str] = field(default_factory=dict)
    added: tuple[str, ...] = ()
    # Every rename, with those that a target cannot follow because another column took the old name.
    moved: Mapping[str, str] = field(default_factory=dict)
    # Why the values are not kept, where no statement tells. It reads on from "copying again, since".
    reason: str | None = None
    removed_rows: RemovedRows | None = None

    @property
    def keeps_rows(self) -> bool:
        """Whether it left every row there, and as it was."""
        return self.keeps_values and self.removed_rows is None


@dataclass(frozen=True)
class ServerLoad:
    """How hard a server is working. `replica_lag` is None where there is no replica to ask."""

    threads_running: int = 0
    replica_lag: float | None = None


def among_columns(columns: Sequence[Column], kept: Iterable[Column], computed: Iterable[Column]) -> tuple[Column, ...]:
    """The kept columns, in the table's order. A computed one stands where the column that it replaces was, or last."""
    places = {column.name.lower(): place for place, column in enumerate(columns)}
    if not (computed := [*computed]):
        return tuple(kept)
    return tuple(sorted([*kept, *computed], key=lambda column: places.get(column.name.lower(), len(columns))))


def differences(one: Sequence[Column], other: Sequence[Column]) -> dict[str, str]:
    """How two shards' columns disagree, by column. Their order does not matter."""
    if one == other:
        return {}
    ours, theirs = ({column.name: column for column in columns} for columns in (one, other))
    return {
        name: f"column {name} is {_spell(ours.get(name))} on the first and {_spell(theirs.get(name))} on the second"
        for name in ours | theirs
        if ours.get(name) != theirs.get(name)
    }


def _spell(column: Column | None) -> str:
    if column is None:
        return "missing"
    return " ".join(filter(None, [column.type, column.collation, "" if column.nullable else "not null"]))


def rows_of(fields: Sequence[str], values: Collection[Sequence[bytes | None]]) -> pa.Table:
    columns = list(zip(*values)) or [() for _ in fields]
    return pa.table([pa.array(column, pa.large_binary()) for column in columns], names=list(fields))


def whole(column: pa.ChunkedArray) -> pa.Array:
    """The column as one array. `combine_chunks` alone would copy even a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def values_of(rows: pa.Table, fields: Iterable[str]) -> list[tuple[bytes | None, ...]]:
    return list(zip(*(rows[name].to_pylist() for name in fields)))


def show_row(rows: pa.Table, fields: Iterable[str], index: int = 0) -> str:
    """Some values of one row, for a message: `id=7, code='A'`."""
    shown = (f"{name.partition(chr(0))[0]}={_show(rows[name][index].as_py())}" for name in fields)
    return ", ".join(dict.fromkeys(shown))


def _show(value: bytes | None) -> str:
    if value is None:
        return "NULL"
    text = value[:100].decode(errors="replace")
    if "\ufffd" in text or not text.isprintable():
        return f"0x{value[:100].hex()}"
    return text if re.fullmatch(r"-?[\d.]+", text) else repr(text)
