"""What a verification needs from a target."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Protocol, cast, runtime_checkable

import pyarrow as pa

from shardferry.audit import Reader, View
from shardferry.config import Shard, Workflow
from shardferry.drivers import load
from shardferry.schema import Column
from shardferry.state import ControlStore
from shardferry.targets.base import Arbiter, Destination, Progress, Write
from shardferry.targets.mysql.audit import MySQLTargetAudit


class Mender(Protocol):
    """Writes one stream's rows of one table, while the stream's own writer waits."""

    def commit(self, writes: Iterable[Write], progress: Mapping[str, Progress], arbiter: Arbiter) -> None:
        """As `Target.commit`, but of the progress it saves only the horizon."""


class TargetAudit(Reader, Protocol):
    """One target shard, with the rows of all its sources. For use by one thread at a time."""

    # The most keys to mend at once.
    repair_keys: int

    def comparable(self, destination: Destination) -> tuple[Column, ...]:
        """The source's columns whose values the target should have. Call it before reading the table."""

    def instant(self) -> AbstractContextManager[None]:
        """Until the block ends, reads see one instant."""

    def mending(self, source: str, progress: Progress) -> AbstractContextManager[Mender]:
        """Needs no claim. Rows that are read from the source inside the block are safe to write beside a follower.

        Raises TableError if the table is no longer at the copy and layout of `progress`.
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


def open_target_audit(workflow: Workflow, shard: Shard, store: ControlStore) -> TargetAudit:
    """It is also a Pager or a Pairer."""
    if shard.primary is None:
        return cast(TargetAudit, load("targets.lake.audit:LakeAudit")(workflow, store))
    if shard.kind == "sqlite":
        return cast(TargetAudit, load("targets.sqlite.audit:SqliteTargetAudit")(workflow, shard, store))
    return MySQLTargetAudit(workflow.name, shard.primary, workflow.lease_seconds)
