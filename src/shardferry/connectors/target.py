"""What the engine needs from a target."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import pyarrow as pa

from shardferry.connectors.conversion import Conversion
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.moving_rows import MovingRows
from shardferry.model.schema import Alteration, Column, ServerLoad, Table


@dataclass(frozen=True)
class Compaction:
    """What compacting one table did."""

    files_merged: int = 0
    files_written: int = 0
    files_deleted: int = 0


@dataclass(frozen=True)
class Owners:
    """A way to tell which source shard a row came from, by the values in `columns`."""

    columns: tuple[Column, ...]
    of: Callable[[pa.Table], list[str | None]]
    # Set where `of` asks the source shards. This asks only the given ones: a shard whose copy has yet to begin owns no
    # row, and would never remove one that was left for it.
    among: Callable[[pa.Table, Collection[str]], list[str | None]] | None = None


@dataclass(frozen=True)
class Destination:
    """One source table's rows on one target shard. `Shard.renames` gives the table's name there."""

    table: Table
    # Lower-cased names of the columns that are never read. They include those that computed columns replace.
    excluded: frozenset[str]
    # Every source shard that feeds it.
    sources: tuple[str, ...]
    # Says where its rows come from and how they are placed. Rows placed one way cannot be mixed with another.
    placement: str
    # Set where a row's values tell which of several sources it came from.
    owners: Owners | None = None
    # The names of the foreign keys whose parent rows are always on this shard too.
    local_foreign_keys: frozenset[str] = frozenset()
    # In reverse replication: whether it holds rows that a filter kept from moving, and that must stay.
    keeps_other_rows: bool = False
    # For a target that stores real types, and not the source's own forms.
    conversion: Conversion | None = None
    # Whether an initial filter keeps a copy from reading all the rows that belong here.
    is_filtered: bool = False
    # Set if the table is in use, and holds resident rows. It is then never altered, and only these rows are written.
    moving: MovingRows | None = None
    # In a merged table: every source table that feeds it now, this one included.
    members: tuple[str, ...] = ()

    @property
    def is_merge(self) -> bool:
        """Whether the target's table also has rows of another source shard or table, or may get them."""
        return len(self.sources) > 1 or bool(self.members)

    @property
    def has_source_column(self) -> bool:
        """Whether each row must name its source, since nothing else tells where it came from."""
        return self.is_merge and self.owners is None


@dataclass(frozen=True)
class Tally:
    """The figures of a table's present copy that only the target knows."""

    # Values that their column's type could not hold, and that were written as NULL.
    nulled: int = 0
    # When a catch-up last made a difference to its rows.
    changed_at: float | None = None
    # How many of this stream's live rows readers see now, if the target knows without counting them.
    rows: int | None = None
    # How long its last commit spent on writing unchanged rows again, which `Capabilities.rewrite_remedy` would spare.
    rewrite_seconds: float = 0.0


@dataclass(frozen=True)
class Write:
    """One change: remove this stream's rows with these keys, or all, then add rows, replacing their keys."""

    destination: Destination
    remove: Iterable[pa.Table] = ()
    add: Iterable[pa.Table] = ()
    remove_all: bool = False
    # The source shard whose rows these are, if not this stream's.
    source: str | None = None
    # In a merged table: the member whose rows these are, if not the destination's own.
    member: str | None = None
    # Whether the commit may raise TableLocked, in place of waiting long for this table.
    may_put_off: bool = False


@dataclass(frozen=True)
class Collision:
    """Rows on the target that hold a key or a unique value, in `columns`, that an added row needs."""

    destination: Destination
    columns: tuple[Column, ...]
    # Their key and `columns`.
    rows: pa.Table
    owner: str | None
    # The high watermark of the source shard that owns them, from its checkpoint.
    high_watermark: str | None = None
    # In a merged table: the source table that they came from.
    member: str | None = None


# Called with the colliding rows locked. It returns to let the target delete them, or raises to roll the commit back.
Arbiter = Callable[[Collision], None]


class Target(Protocol):
    """The target's end of one stream. Writes need a claim on their table, and raise LeaseError once it is lost.

    Set `endpoint` on each ServerError, so that the engine can go on with the other targets.
    """

    # The fewest seconds that a follower leaves between batches.
    pace: float

    def checkpoints(self) -> dict[str, Checkpoint]: ...

    def claim(self, tables: Collection[str]) -> dict[str, Checkpoint | None]:
        """Become the one writer of these tables. The result leaves out those that a living run owns.

        A name need not be a table's: a follower also claims one that stands for the whole stream.
        """

    def release(self, tables: Collection[str]) -> None: ...

    def prepare(self, destination: Destination, alteration: Alteration) -> bool:
        """Create the table, or give it this structure. Returns whether the alteration has left its values right."""

    def commit(self, writes: Iterable[Write], checkpoints: Mapping[str, Checkpoint], arbiter: Arbiter) -> None:
        """All of it, or nothing. A TableError names the table that stood in the way.

        Apply each write before taking the next, and iterate anew for each attempt: the arbiter may add to them.
        """

    def keys_after(self, destination: Destination, cursor: str | None, limit: int) -> tuple[pa.Table, str | None]:
        """This stream's keys among the next `limit` rows, and the cursor to go on from; None at the end."""

    def keys_matching(
        self, destination: Destination, columns: Sequence[Column], values: pa.Table
    ) -> Iterator[pa.Table]:
        """This stream's keys of the rows that hold one of `values` in `columns`."""

    def distinct(self, destination: Destination, columns: Sequence[Column]) -> Iterator[pa.Table]: ...

    def unfinished(self) -> set[str]:
        """The tables whose rows are all in, and that still lack indexes or constraints."""

    def finish(self, table: str) -> None:
        """Add what the table lacks, if its rows are all in. It may take as long as a copy."""

    def raise_counter(self, table: str, next_id: int) -> None: ...

    def tally(self, table: str) -> Tally | None: ...

    def server_load(self) -> ServerLoad: ...

    def close(self) -> None:
        """Disconnect, and release every claim."""


@runtime_checkable
class Partitioning(Protocol):
    """A target whose tables can have the source's partitions."""

    def empty_partitions(self, destination: Destination, names: Collection[str]) -> bool:
        """Remove all rows from these partitions of `destination.table`, at a cost that does not grow with their number.

        Returns False, having changed nothing, unless the table has those very partitions and only this stream's rows.
        """


MAX_LOADERS = 8


@runtime_checkable
class ParallelLoading(Protocol):
    """A target that can load several chunks, or batches of new rows, at once."""

    @property
    def loaders(self) -> int:
        """How many calls of `commit_in_order` may run at once."""

    def add_loader(self) -> None:
        """Open one more connection, which lasts until the target is closed."""

    def commit_in_order(
        self, writes: Sequence[Write], checkpoints: Mapping[str, Checkpoint], may_commit: Callable[[], bool]
    ) -> bool:
        """Apply the writes now, and commit them with the checkpoints once `may_commit` has returned True.

        Returns False, having changed nothing, if it returns False or anything stands in the rows' way.
        """
