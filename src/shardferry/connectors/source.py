"""What the engine needs from a source. Cursors, positions and watermarks are strings that only the source reads."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Protocol, runtime_checkable

import pyarrow as pa

from shardferry.errors import TableError, TableLocked
from shardferry.model.ancestry import Ancestry
from shardferry.model.moving_rows import MovingRows
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import Alteration, Column, Computed, ServerLoad, Table
from shardferry.model.workflow import Expression


class GapError(TableError):
    """The source no longer has some changes that the table needs."""


class HistoryLost(TableError):
    """The source has lost changes that the target has, as in a restore, and waiting cannot bring them back."""

    def __init__(self, cause: str) -> None:
        remedy = "To take the source's rows as the truth, run `shardferry tables resnapshot` for the table."
        super().__init__(cause, remedy=remedy)


class SchemaChanged(Exception):
    """The table is no longer as described. Not a failure: the caller follows the change and reads again."""


@dataclass(frozen=True)
class Listing:
    """A table as the source's catalog shows it. Sizes are estimates."""

    name: str
    columns: tuple[Column, ...]
    rows: int
    bytes: int
    # Why it can never be replicated, such as that it is a view.
    left_out: str | None = None
    # Whether `left_out` is only a guess from its name, which the user can overrule.
    is_doubtful: bool = False
    # Whether it is a view, which a workflow may move with the other schema objects.
    is_object: bool = False


@dataclass(frozen=True)
class Selection:
    """The columns and rows of a table that are replicated."""

    table: Table
    columns: tuple[Column, ...]
    row_filter: tuple[str, ...] = ()
    # In a shared database of a rebalance. A chunk's `limit` then counts only these rows, where an index finds them.
    moving: MovingRows | None = None
    # The SQL of the computed columns, by their lower-cased names. A column of that name is read by it.
    expressions: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)


@dataclass(frozen=True)
class Start:
    """Where a copy begins. Every change that a later read can miss comes after `position`."""

    table: Table
    position: str | None
    # The source's time, which an initial filter takes as "now" for the whole copy. It also identifies the copy, so
    # it must differ from one call to the next.
    clock: float


@dataclass(frozen=True)
class Chunk:
    """The rows of one step of a copy, and the cursor to go on from."""

    rows: RowBuffer
    cursor: str | None
    # Rows passed over, with those that a filter left out.
    scanned: int
    is_last: bool


@dataclass(frozen=True)
class Suspects:
    """Rows that a cascade may have changed without their being logged: those holding one of `values` in `columns`.

    Without `values`: those holding, on a target, a value that no source row holds any more.
    """

    columns: tuple[Column, ...]
    values: RowBuffer | None
    # Whether the change may have set the columns to NULL.
    nulled: bool = False
    # Set if the values are unknown only because a cascade deleted the parent rows that held them. It tells whether a
    # high watermark covers any of the transactions that did so.
    is_covered_by: Callable[[str], bool] | None = None


@dataclass(frozen=True)
class Request:
    """A question to the source: which of this table's keys have changed since this position."""

    table: Table
    position: str
    # The batch ends with the transaction that brings this table to so many changed keys.
    limit: int
    # Whether the table's error may be TableLocked, so that its lock does not hold up other tables.
    may_put_off: bool = False


@dataclass
class TableChanges:
    """What happened to one table since its position."""

    # Safe to save once the rest is applied.
    position: str
    keys: RowBuffer = field(default_factory=RowBuffer)
    suspects: list[Suspects] = field(default_factory=list)
    # Whether any row may have changed. For a table with no key, this is all that is known.
    changed: bool = False
    # Whether every change is known to be the insert of a key. Two such batches in a row then share no key.
    only_inserts: bool = False
    # Its definition changed: call `follow`, and ask again.
    altered: bool = False
    # Why the changed rows cannot be told, so that only a new copy can correct the table.
    needs_copy: str | None = None
    error: TableError | None = None

    @property
    def is_usable(self) -> bool:
        return not (self.altered or self.needs_copy or self.error)


@dataclass(frozen=True)
class Changes:
    """One batch of changes, with an entry for each table asked about. Unless all are usable, none may be applied."""

    tables: list[TableChanges]
    # False when a backlog remains.
    reached_present: bool
    # What `stamped_watermark` would give for reads in this batch, where the source has learned that on the way.
    high_watermark: str | None = None


@dataclass(frozen=True)
class Followed:
    """A table's schema after the DDL since some position, with what that DDL did."""

    # None when the table is gone. If the values were kept, its position is the one that was asked about.
    start: Start | None
    alteration: Alteration
    # The table in a form whose changed keys can be asked for from the position passed in, where there is one.
    traced: Table | None = None
    # The same, with the rows that have moved with their ancestors. It is apart, since those may prove unreadable.
    traced_with_ancestors: Table | None = None


class Source(Protocol):
    """One source shard, for use by one thread at a time."""

    def list_tables(self) -> list[Listing]: ...

    def describe(self, name: str) -> Table | None: ...

    def next_id(self, name: str) -> int | None:
        """The table's auto-increment counter."""

    def try_filter(self, name: str, condition: str, *, lasting: bool) -> None:
        """Raise TableError unless this is one valid expression; a lasting one may depend on its row alone."""

    def start(self, name: str, *, streaming: bool) -> Start | None: ...

    def read_chunk(
        self, selection: Selection, cursor: str | None, limit: int, initial_filter: Sequence[str], clock: float
    ) -> Chunk:
        """Pass over up to `limit` rows after the cursor; a table with no key is one chunk. May raise SchemaChanged."""

    def changes(self, requests: Sequence[Request]) -> AbstractContextManager[Changes]:
        """What changed in each table since its position.

        Until the block ends, reads see one instant, at which all of these changes have happened.
        """

    def instant(self, table: Table) -> AbstractContextManager[None]:
        """Until the block ends, reads of this table see one instant. May raise SchemaChanged."""

    def read_matching(self, selection: Selection, columns: Sequence[Column], values: pa.Table) -> Iterator[pa.Table]:
        """The rows that hold one of `values` in `columns`."""

    def read_all(self, selection: Selection) -> Iterator[pa.Table]: ...

    def follow(self, table: Table, position: str) -> Followed:
        """Find out how the table's definition has changed since this position."""

    def high_watermark(self) -> str:
        """The end of the log now. It covers every change that a read so far can have seen."""

    def stamped_watermark(self) -> str:
        """The watermark to save with rows that were just read.

        A restored source gives the same log positions to other changes, so it also identifies the last change.
        """

    def has_reached(self, position: str, high_watermark: str) -> bool: ...

    def check_history(self, high_watermark: str) -> None:
        """Raise TableError if the source lacks changes that it once showed: HistoryLost if they are gone for good."""

    def show_position(self, position: str) -> str: ...

    def server_load(self) -> ServerLoad: ...

    def close(self) -> None: ...


@runtime_checkable
class ParentLookUps(Protocol):
    """A source whose reads take an InheritedColumn, so that rows can be placed with their parents."""

    def start_child(self, name: str, ancestry: Ancestry, *, streaming: bool) -> Start | None:
        """As `start`. The table's changed keys then include those of the rows whose ancestors move, come or go."""


def start_table(source: Source, name: str, ancestry: Ancestry | None, *, streaming: bool) -> Start | None:
    if ancestry is None:
        return source.start(name, streaming=streaming)
    assert isinstance(source, ParentLookUps)
    return source.start_child(name, ancestry, streaming=streaming)


@runtime_checkable
class ComputesColumns(Protocol):
    """A source that evaluates `computed_columns`."""

    def computed_column(self, table: Table, expression: Expression) -> Computed:
        """Ask the server for its type. Raises TableError unless it is one expression that depends on its row alone.

        A column that it replaces gives it its spelling. The error's cause reads on from "computed column NAME".
        """


def with_computed_columns(source: Source, table: Table, expressions: Sequence[Expression]) -> Table:
    """The table with `computed` filled in. Raises TableError, with the file and line of the expression at fault."""
    computed = []
    for each in expressions:
        assert isinstance(source, ComputesColumns)
        try:
            computed.append(source.computed_column(table, each))
        except TableLocked:
            raise
        except TableError as error:
            cause = f"{each.origin}: computed column {each.column} {error.cause}"
            raise TableError(cause, remedy=error.remedy, table=table.name) from None
    return replace(table, computed=tuple(computed)) if computed or table.computed else table


@dataclass(frozen=True)
class RetainedLog:
    """The log that a source holds for one workflow."""

    # What holds it, in the source's words.
    holder: str
    # None once the source has given it up.
    bytes: int | None


@runtime_checkable
class LogRetention(Protocol):
    """A source that holds its log for the workflow until told to let go, and not for a fixed time."""

    def retaining(self) -> AbstractContextManager[None]:
        """Until the block ends, no run lets go of anything: a position can be taken, and then saved."""

    def acknowledge(self, saved: Callable[[], Collection[str]]) -> None:
        """Let go of what none of the `saved` positions needs. It may do nothing, and leave that to a later call."""

    def held(self) -> RetainedLog | None: ...

    def release(self) -> None:
        """Hold nothing any more."""
