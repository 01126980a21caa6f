"""What a verification asks of both sides. It reads values in ways of its own, so as not to share the copy's faults."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Literal, Protocol, runtime_checkable

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.source import Selection, Source
from shardferry.connectors.target import Arbiter, Destination, Write
from shardferry.errors import TableError
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.moving_rows import MovingRows
from shardferry.model.schema import Column, Table

# On a source under an initial filter: `1` for a row that matches it.
WANTED = "\0wanted"
# On a target that marks its rows: the source shard that each came from.
OWNER = "\0owner"
# In a page, a reader may give this in place of every `seen` field: bytes that differ whenever any of those would.
PACKED = "\0packed"
Sought = Literal["null", "negative"]


def require_same_copy(saved: Checkpoint | None, verified: Checkpoint) -> Checkpoint:
    """A repair must not write into another copy or schema of the table than the one that was compared."""
    if saved is None or not saved.is_same_live_copy(verified):
        raise TableError("it was altered or copied again during the repair", remedy="Verify it again.")
    return saved


def seen(column: Column) -> str:
    """The field whose bytes differ whenever the column's stored values do."""
    return f"{column.name}\0seen"


def spelled(values: pa.Array) -> pa.Array:
    """Values of a real Arrow type as bytes that a source can also arrive at without the copy's conversion."""
    kind = values.type
    if pa.types.is_list(kind):
        return _spelled_lists(values)
    if pa.types.is_floating(kind):
        values = values.cast(pa.float64()).view(pa.int64())
    elif pa.types.is_decimal(kind):
        values = values.view(pa.decimal128(38, 0))
    elif pa.types.is_timestamp(kind) and kind.tz:
        values = values.cast(pa.int64())
    return (values if pa.types.is_binary(kind) else values.cast(pa.large_string())).cast(pa.large_binary())


def _spelled_lists(lists: pa.Array) -> pa.Array:
    items, comma = spelled(lists.values), pa.scalar(b",", pa.large_binary())
    lengths = pc.binary_length(items).cast(pa.large_string()).cast(pa.large_binary())
    items = pc.binary_join_element_wise(lengths, items, pa.scalar(b":", pa.large_binary())).fill_null(b"NULL")
    joined = pc.binary_join(pa.ListArray.from_arrays(lists.offsets, items), comma)
    return pc.if_else(lists.is_valid(), joined, pa.scalar(None, pa.large_binary()))


@dataclass(frozen=True)
class View:
    """What to read of a table. A target has no use for the filters."""

    table: Table
    # In the source's own form, under their usual fields, to find and place rows by.
    placing: tuple[Column, ...]
    compared: tuple[Column, ...]
    row_filter: tuple[str, ...] = ()
    initial_filter: tuple[str, ...] = ()
    # The initial filter's "now".
    clock: float = 0.0
    has_source_column: bool = False
    # Into a lake: the source shard whose rows are meant. Values are then seen as `spelled` gives them, and keys are
    # in their canonical form.
    lake_shard: str | None = None
    # In a shared database of a rebalance, on either side.
    moving: MovingRows | None = None
    # On a source: as in `Selection`.
    expressions: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)


@dataclass(frozen=True)
class Page:
    """The rows of one range of keys."""

    rows: pa.Table
    # Where the limit cut it short, if it did.
    cursor: str | None


class Reader(Protocol):
    """A verify reader that can look rows up by key."""

    def lookup(self, view: View, keys: pa.Table | None) -> pa.Table:
        """The rows with these keys, as the database compares keys; or all rows."""


@runtime_checkable
class Pager(Protocol):
    """A verify reader that can page through a table in the source's key order."""

    def page(self, view: View, after: str | None, up_to: str | None, limit: int) -> Page:
        """Pass over up to `limit` rows between two cursors, in key order. Both sides understand the same cursors."""


class SourceVerifyReader(Source, Reader, Pager, Protocol):
    """A source as a verification reads it. Its reads belong inside `instant` or `changes`, and it writes nothing."""


@runtime_checkable
class Searcher(Protocol):
    """A source's verify reader whose server can look for a value within a time limit, by an index if it has one."""

    def search(
        self, selection: Selection, initial_filter: Sequence[str], column: Column, sought: Sought, seconds: float
    ) -> pa.Table | None:
        """At most one row with such a value in the column, or None if time ran out."""


class RepairWriter(Protocol):
    """A writer of one stream's rows of one table, for which the stream's own writer waits."""

    def commit(self, writes: Iterable[Write], checkpoints: Mapping[str, Checkpoint], arbiter: Arbiter) -> None:
        """As `Target.commit`, but of the checkpoint it saves only the high watermark."""


class TargetVerifyReader(Reader, Protocol):
    """One target shard, with the rows of all its sources. For use by one thread at a time."""

    # The most keys to repair at once.
    repair_keys: int

    def comparable(self, destination: Destination) -> tuple[Column, ...]:
        """The source's columns whose values the target should have. Call it before reading the table."""

    def instant(self) -> AbstractContextManager[None]:
        """Until the block ends, reads see one instant."""

    def repairing(self, source: str, checkpoint: Checkpoint) -> AbstractContextManager[RepairWriter]:
        """Needs no claim. Rows that are read from the source inside the block are safe to write beside a follower.

        Raises TableError if the table is no longer at the copy and schema of `checkpoint`.
        """

    def remove_unowned(self, destination: Destination, keys: pa.Table | None) -> None:
        """Delete the rows that came from none of the table's sources: those with these keys, or all."""

    def close(self) -> None: ...


@runtime_checkable
class Pairer(Protocol):
    """A target that is no Pager, since it cannot order keys as the source does."""

    def pair(self, view: View, keys: pa.Table) -> pa.Table:
        """As `lookup`, for keys that have not been paired before. It remembers the rows."""

    def unpaired(self, view: View) -> Iterator[pa.Table]:
        """The keys of at least all the rows that `pair` has not returned."""
