"""How far each workflow's cutover has come. There is one record per workflow, saved by compare-and-swap."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from sqlalchemy import Connection, select

from shardferry.database import reading, upsert, writing
from shardferry.errors import LeaseError
from shardferry.model.objects import ObjectName
from shardferry.model.stored import damaged, from_stored, stored, to_stored
from shardferry.state import tables
from shardferry.state.store import ControlStore


@stored("command sources targets decided triggers")
@dataclass(frozen=True)
class Handover:
    """A switch or reverse that has begun and not ended. `sources` and `targets` are as in the config."""

    command: Literal["switch", "reverse"]
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    # Whether it has passed the commit point.
    decided: bool = False
    # The user's triggers. It creates them on the new side, and drops them on the side that ends up without the writes.
    triggers: tuple[str, ...] = ()


@stored("row_filter initial_filter clock excluded")
@dataclass(frozen=True)
class LeftBehind:
    """The filters and excluded columns of one table at its switch. The config may change before `complete`."""

    row_filter: tuple[str, ...] = ()
    initial_filter: tuple[str, ...] = ()
    # The earliest time that a copy took as "now" in the initial filter.
    clock: float = 0.0
    # The excluded columns, in lower case.
    excluded: tuple[str, ...] = ()


@stored(
    "serial sources targets one_way tables target_only handover has_fences ending has_renamed began_at left_behind "
    "switched_at fenced_at only_on_source retired_objects moving is_unfenced"
)
@dataclass(frozen=True)
class Cutover:
    """The record of which shards take a workflow's writes. Each fenced shard keeps a copy of it."""

    # Rises with every change, so that a command cannot save once another has taken over.
    serial: int = 0
    # The source shards that have been switched, and the target shards that now take their writes.
    sources: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    # The targets that were switched to with --no-reverse.
    one_way: tuple[str, ...] = ()
    # The moved tables. The choice is fixed for as long as anything is switched.
    tables: tuple[str, ...] = ()
    # Table and column, for each column that only the target has.
    target_only: tuple[tuple[str, str], ...] = ()
    handover: Handover | None = None
    # Whether a source may hold a fence. Until it does, no source is ever written to.
    has_fences: bool = False
    ending: Literal["completing", "completed", "cancelling", "cancelled"] | None = None
    # Whether `complete` has renamed source tables, which `complete --drop` may then drop.
    has_renamed: bool = False
    # When the latest switch, reverse or `recover` began. It orders this record with the copies on the shards.
    began_at: float = 0.0
    # By table, for those with a filter or excluded columns. None if that was not recorded, or has been lost.
    left_behind: Mapping[str, LeftBehind] | None = field(default=None, hash=False)
    # By target shard, a bookmark in its history: from when it was switched to, and then from when `complete` began.
    switched_at: Mapping[str, str] = field(default_factory=dict, hash=False)
    # By source shard, a bookmark in its history from when it was fenced.
    fenced_at: Mapping[str, str] = field(default_factory=dict, hash=False)
    # Other reasons why the source tables may hold rows that the target lacks.
    only_on_source: tuple[str, ...] = ()
    # The source's views, routines and events that `complete` renames or drops.
    retired_objects: tuple[ObjectName, ...] = ()
    # In a rebalance: by table, a digest of its streams and moving rows. It is fixed for as long as `tables` is.
    moving: Mapping[str, str] = field(default_factory=dict, hash=False)
    # Whether `complete --unfence` has removed the lasting fence from the shared source shards.
    is_unfenced: bool = False

    def to_json(self) -> dict[str, Any]:
        return to_stored(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        # Every release has stored these. Without them, the defaults would say that nothing is switched.
        if missing := {"sources", "targets", "handover"} - data.keys():
            raise damaged(cls, f"it lacks {', '.join(sorted(missing))}")
        return from_stored(cls, data)

    @property
    def age_order(self) -> tuple[float, bool, bool]:
        """Of two records of one move, the later has the greater value."""
        is_decided = self.handover is None or self.handover.decided
        return self.began_at, is_decided, self.is_completed

    @property
    def is_completed(self) -> bool:
        return self.ending in ("completing", "completed")

    @property
    def is_cancelled(self) -> bool:
        return self.ending in ("cancelling", "cancelled")

    @property
    def idle_sources(self) -> frozenset[str]:
        """The source shards whose forward streams no worker may touch."""
        return frozenset(self.sources + (self.handover.sources if self.handover else ()))

    @property
    def returning_targets(self) -> frozenset[str]:
        """The target shards whose writes reverse replication must carry back to the source."""
        idle = self.one_way + (self.handover.targets if self.handover else ())
        return frozenset(() if self.ending else self.targets) - {*idle}


def load_cutover(store: ControlStore, workflow: str) -> Cutover:
    with reading(store.engine) as connection:
        return read_cutover(connection, workflow)


def read_cutover(connection: Connection, workflow: str) -> Cutover:
    data = connection.scalar(select(tables.cutovers.c.cutover).filter_by(workflow=workflow))
    return Cutover() if data is None else Cutover.from_json(data)


def save_cutover(store: ControlStore, workflow: str, changed: Cutover) -> Cutover:
    """`changed` still has the serial that it was read with. Raises LeaseError if the record has moved on since."""
    saved = replace(changed, serial=changed.serial + 1)
    with store.revising(workflow) as connection:
        if read_cutover(connection, workflow).serial != changed.serial:
            remedy = "See `shardferry status`."
            raise LeaseError("another cutover command has taken over", remedy=remedy, workflow=workflow)
        upsert(connection, tables.cutovers, [{"workflow": workflow, "cutover": saved.to_json()}])
    return saved


def forget_statuses(store: ControlStore, *workflows: str) -> None:
    with writing(store.engine) as connection:
        connection.execute(tables.stream_status.delete().where(tables.stream_status.c.workflow.in_(workflows)))
