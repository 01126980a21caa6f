"""What a cutover needs from a shard's primary, on either side."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

# Added to a workflow's name, it names the workflow of the reverse streams. No config's name holds a dot.
WAY_BACK = ".reverse"


@dataclass(frozen=True)
class Trigger:
    """One of the user's triggers."""

    name: str
    table: str
    # The account whose rights it runs with.
    definer: str
    # In the server's own terms: what creates it, and the session that this needs.
    statement: str = field(repr=False)
    session: tuple[str, ...] = field(repr=False)


class Fence(Protocol):
    """Decides who may write a shard's moved tables: applications while it is open, its stream while it is closed.

    Only one exists for a shard and workflow at a time. Deadlines are in `time.monotonic()`, and passing one
    raises TimeoutError.
    """

    def install(self, tables: Collection[str], refusal: str | None, deadline: float) -> None:
        """Guard just these tables. A new fence is closed if there is a `refusal` for applications to be told."""

    def hold(self, refusal: str | None, deadline: float) -> None:
        """Wait for the writers in flight, and keep all others waiting. It changes nothing until `settle`.

        Afterwards the shard's horizon covers every write so far. The hold ends if this process dies.
        """

    def settle(self) -> None:
        """Make lasting what `hold` prepared: closed with its refusal, or else open."""

    def let_go(self) -> None:
        """End a hold with nothing changed."""

    def is_closed(self) -> bool | None:
        """None until it is installed."""

    def unguarded(self, tables: Collection[str]) -> list[str]: ...

    def rivals(self, tables: Collection[str]) -> list[tuple[str, str]]:
        """Workflow and table, for each of these that another workflow's fence has closed here."""

    def evict_writers(self) -> None:
        """End every worker's claims here, and its connection. It then writes nothing that it had read before."""

    def triggers(self, tables: Collection[str]) -> list[Trigger]:
        """The user's triggers on these tables, in the order in which they fire."""

    def create_triggers(self, triggers: Sequence[Trigger], deadline: float) -> None:
        """They run with the rights of `account`."""

    def drop_triggers(self, names: Collection[str], deadline: float) -> None: ...

    def account(self) -> str: ...

    def counters(self, tables: Collection[str]) -> dict[str, int]:
        """The next auto-increment id of each table that has such a column."""

    def raise_counter(self, table: str, next_id: int, deadline: float) -> None: ...

    def id_series(self) -> tuple[int, int]:
        """The step between the ids that this server hands out, and the first."""

    def existing(self, tables: Collection[str]) -> set[str]: ...

    def dependants(self, tables: Collection[str]) -> list[tuple[str, str]]:
        """Child and parent, for each other table that has a foreign key to one of these."""

    def filled_tables(self) -> dict[str, bool]:
        """The tables that the stream fills, and whether it also created each."""

    def rename(self, table: str, name: str, deadline: float) -> None: ...

    def drop(self, table: str, deadline: float) -> None: ...

    def empty(self, table: str, deadline: float) -> None: ...

    def drop_marker(self, table: str, deadline: float) -> None:
        """Remove the column that tells which source each row came from, if we added one."""

    def remove(self, deadline: float) -> None:
        """Take away the fence, and all else that the workflow keeps about itself here."""

    def close(self) -> None:
        """Safe from another thread. It ends a hold."""
