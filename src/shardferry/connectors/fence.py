"""The write fence: what a cutover needs from a shard's primary, on the source or the target."""

import hashlib
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol

from shardferry.connectors.marks import Mark
from shardferry.connectors.objects import SchemaObjects
from shardferry.errors import TableError
from shardferry.model.moving_rows import MovingRows
from shardferry.model.objects import SchemaObject
from shardferry.model.workflow import REVERSE_SUFFIX, Shard, Workflow
from shardferry.state.cutovers import Cutover

_LONGEST_NAME = 64
# The most that a trigger's SIGNAL can say.
_REFUSAL_CHARACTERS = 128

# The moving rows of each table in a shared database. A reference table has None.
RowsByTable = Mapping[str, MovingRows | None]
NO_ROWS: RowsByTable = MappingProxyType({})
# Waits until more rows may be written, and returns how many of so many.
Pace = Callable[[int], int]


def retired_name(table: str) -> str:
    """What `complete` renames a source table or schema object to."""
    name = f"_{table}_old"
    if len(name) <= _LONGEST_NAME:
        return name
    suffix = f"_{hashlib.sha256(table.encode()).hexdigest()[:8]}_old"
    return name[: _LONGEST_NAME - len(suffix)] + suffix


def ids_can_meet(one: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether two servers, each with this auto_increment_increment and offset, can hand out the same id."""
    (step, offset), (other_step, other_offset) = one, other
    return (offset - other_offset) % math.gcd(step, other_step) == 0


def refusal_text(writer: Workflow, shard: Shard) -> str:
    """The error that applications get while `writer` writes the shard.

    A keyspace's name that does not fit is left out: cut, it could be another's.
    """
    workflow = writer.name.removesuffix(REVERSE_SUFFIX)
    move = "move" if workflow.lower() == "move" else f"move {workflow}"
    short = f"shardferry {move}: this {'row' if writer.is_shared(shard) else 'table'} takes no writes here"
    # The shard may be in that keyspace too.
    where = "its shard in keyspace" if writer.is_shared(shard) and not writer.tenants else "keyspace"
    whole = f"{short}; write to {where} {writer.source.name}"
    return whole if len(whole) <= _REFUSAL_CHARACTERS else short


class OtherFence(NamedTuple):
    """A table on which another workflow's fence is closed. Without `rows`, it refuses all writes."""

    workflow: str
    table: str
    rows: MovingRows | None


class FenceState(NamedTuple):
    """The state of one shard's fence. The default is that of a shard whose database does not exist."""

    # None where there is no fence.
    is_closed: bool | None = None
    # Every table of the database, and those that have the fence's triggers. An open fence needs none.
    tables: frozenset[str] = frozenset()
    guarded: frozenset[str] = frozenset()
    # Whether the stream that writes this shard has checkpoints here.
    has_checkpoints: bool = False
    # The move that owns the fence, that move's target addresses, and its cutover record. Early releases wrote none.
    mark: Mark | None = None
    target: str = ""
    record: Cutover | None = None
    # For an open fence without a record: the tables from which its triggers have been dropped.
    once_guarded: frozenset[str] = frozenset()
    # The names of the user's triggers on the guarded tables.
    triggers: frozenset[str] = frozenset()
    other_fences: frozenset[OtherFence] = frozenset()
    # In a shared database: the tables whose moving rows `complete` has fenced for good.
    left: frozenset[str] = frozenset()
    # The rows that other moves have taken away for good.
    left_by_others: frozenset[OtherFence] = frozenset()


class FilledTable(NamedTuple):
    """A table that a workflow of this name fills."""

    # False for a table that the user made.
    is_created_by_us: bool
    # The mark that each of its streams has left.
    marks: Collection[Mark | None]


class SharedRows(Protocol):
    """A workflow's rows in a shared database, as the database itself has them recorded. No other row is touched."""

    def fenced(self) -> dict[str, MovingRows]:
        """By table, the rows that the fence guards. Children come before their parents, the order to remove them in."""

    def kept(self) -> dict[str, MovingRows]:
        """The same for the rows that `remove_rows` has kept, as they are found in the tables' `retired_name`."""

    def obstacles(self, tables: Collection[str], *, keep: bool) -> Iterator[TableError]:
        """Why `remove_rows` would fail."""

    def remove_rows(self, table: str, pace: Pace, *, keep: bool) -> int:
        """Delete them in small transactions, and return their number. With `keep`, they go into `retired_name`."""

    def drop_kept_rows(self, table: str, pace: Pace) -> None:
        """Their table goes too, unless it has other rows."""

    def fence_for_good(self, refusal: str, deadline: float) -> None:
        """Have the fenced rows refuse applications' writes even after `Fence.remove`."""

    def has_lasting_fence(self) -> bool: ...

    def remove_lasting_fence(self, deadline: float) -> None: ...

    def keep_returned(self, deadline: float) -> None:
        """On a target: have earlier moves' lasting fences pass these rows even after `Fence.remove`."""


class Fence(Protocol):
    """A shard's write fence. While it is open, applications may write the moved tables; while closed, only streams.

    Only one exists for a shard and workflow at a time. Deadlines are in `time.monotonic()`, and passing one
    raises TimeoutError.
    """

    shard: str
    # Whether it guards only some rows, since the database holds resident rows too.
    is_shared: bool

    @property
    def shared_rows(self) -> SharedRows: ...

    @property
    def objects(self) -> SchemaObjects:
        """The shard's views, routines and events, under the same lock. Change none of them during a hold."""

    def require_fit(self) -> None:
        """Raise unless a handover is safe on this server. Ending an interrupted one, or the move, does not ask."""

    def install(
        self, tables: Collection[str], refusal: str | None, deadline: float, moving: RowsByTable = NO_ROWS
    ) -> None:
        """Guard exactly these tables. A new fence is closed if given a `refusal`, the error that applications get.

        It waits for the transactions that have written a table which was not guarded.
        In a shared database it guards the `moving` rows, and on a target goes on guarding the tables that it has.
        """

    def hold(self, refusal: str | None, deadline: float) -> None:
        """Wait for the writers in flight, and keep all others waiting. It changes nothing until `commit_hold`.

        Afterwards the shard's high watermark covers every write so far. The hold ends if this process dies.
        """

    def try_hold(self, refusal: str | None, seconds: float) -> bool:
        """One try at `hold`, behind which writers queue for this long at most. Returns whether it holds them."""

    def report_writers(self) -> str:
        """After a failed `try_hold`: describe the transactions that were in the way, and log that as a warning."""

    def commit_hold(self) -> None:
        """Commit what `hold` prepared, and end the hold. The fence is then closed if it had a refusal, or else open."""

    def let_go(self) -> None:
        """End a hold with nothing changed."""

    def is_closed(self) -> bool | None:
        """None until it is installed."""

    def state(self) -> FenceState: ...

    def write_record(self, mark: Mark, target: str, cutover: Cutover) -> None:
        """Store the move's mark and cutover record with the fence. In a hold, it takes effect with `commit_hold`."""

    def unguarded(self, tables: Collection[str]) -> list[str]: ...

    def has_triggers(self) -> bool:
        """Whether any table has a trigger of this fence."""

    def drop_own_triggers(self, deadline: float) -> None:
        """Only for an open fence. It goes on refusing its stream, and needs `install` before it can close again."""

    def evict_writers(self) -> None:
        """End every worker's claims on this shard, and its connection, so that it cannot write rows it read earlier."""

    def triggers(self, tables: Collection[str]) -> list[SchemaObject]:
        """The user's triggers on these tables, in the order in which they fire, and without their `needs`."""

    def trigger_stamps(self, tables: Collection[str]) -> set[tuple[str, ...]]:
        """A value that changes with those triggers, and is quick to read."""

    def create_triggers(self, triggers: Sequence[SchemaObject], deadline: float) -> None: ...

    def drop_triggers(self, names: Collection[str], deadline: float) -> None: ...

    def counters(self, tables: Collection[str]) -> dict[str, int]:
        """The next auto-increment id of each table that has such a column."""

    def raise_counter(self, table: str, next_id: int, deadline: float) -> None: ...

    def id_series(self) -> tuple[int, int]:
        """The server's auto_increment_increment and auto_increment_offset."""

    def existing(self, tables: Collection[str]) -> set[str]: ...

    def dependants(self, tables: Collection[str]) -> list[tuple[str, str]]:
        """Child and parent, for each other table that has a foreign key to one of these."""

    def filled_tables(self) -> dict[str, FilledTable]: ...

    def has_rows(self, table: str) -> bool: ...

    def count_rejected(self, table: str, alias: str, conditions: Sequence[str], clock: float) -> int:
        """How many rows fail one of the conditions, which know the table as `alias` and take `clock` as now."""

    def rename(self, table: str, name: str, deadline: float) -> None: ...

    def drop(self, table: str, deadline: float) -> None: ...

    def empty(self, table: str, deadline: float) -> None: ...

    def drop_marker(self, table: str, deadline: float) -> None:
        """Remove the column that tells which source each row came from, if we added one."""

    def remove(self, deadline: float) -> None:
        """Take away the fence, and all else that the workflow keeps about itself here."""

    def forget_tables(self, tables: Collection[str]) -> None:
        """Remove only the records of these tables, since the rest belongs to another move of the same name."""

    def close(self) -> None:
        """End any hold, and disconnect. It may be called from another thread."""
