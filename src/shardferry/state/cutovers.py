"""How far each workflow's cutover has come. One record per workflow, replaced only by whoever saw it last."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from sqlalchemy import Connection, select

from shardferry.database import reading, writing
from shardferry.errors import LeaseError
from shardferry.model.schema import with_tuples
from shardferry.state import tables
from shardferry.state.store import ControlStore, revise, upsert


@dataclass(frozen=True)
class Handover:
    """A switch or reverse that has begun and not ended. Shards keep the config's roles in both."""

    command: Literal["switch", "reverse"]
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    # The point of no return.
    decided: bool = False
    # The user's triggers, which a switch creates on the target and must drop again if it rolls back.
    triggers: tuple[str, ...] = ()


@dataclass(frozen=True)
class LeftBehind:
    """What a switch left on the source of one table. The config may say otherwise by the time it is dropped."""

    row_filter: tuple[str, ...] = ()
    initial_filter: tuple[str, ...] = ()
    # The earliest time that a copy took as "now" in the initial filter.
    clock: float = 0.0
    # Lower-cased.
    excluded: tuple[str, ...] = ()


@dataclass(frozen=True)
class Cutover:
    """Which shards take a workflow's writes, and what a switch fixed. Each fenced shard keeps a copy of it."""

    # Rises with every change, so that a command which was overtaken can record nothing.
    serial: int = 0
    # The shards whose writes have gone over, and those that take them.
    sources: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    # The targets that were switched to with no way back.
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

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        handover = data["handover"] and Handover(**with_tuples(data["handover"]))
        left = data.get("left_behind")
        left = left and {table: LeftBehind(**with_tuples(each)) for table, each in left.items()}
        target_only = tuple(map(tuple, data["target_only"]))
        return cls(**with_tuples(data, handover=handover, target_only=target_only, left_behind=left))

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
        """The target shards whose writes workers are to carry back."""
        idle = self.one_way + (self.handover.targets if self.handover else ())
        return frozenset(() if self.ending else self.targets) - {*idle}


def load_cutover(store: ControlStore, workflow: str) -> Cutover:
    with reading(store.engine) as connection:
        return read_cutover(connection, workflow)


def read_cutover(connection: Connection, workflow: str) -> Cutover:
    stored = connection.scalar(select(tables.cutovers.c.cutover).filter_by(workflow=workflow))
    return Cutover() if stored is None else Cutover.from_json(stored)


def save_cutover(store: ControlStore, workflow: str, changed: Cutover) -> Cutover:
    """`changed` still has the serial that it was read with. Raises LeaseError if the record has moved on since."""
    saved = replace(changed, serial=changed.serial + 1)
    with writing(store.engine, lock=workflow) as connection:
        if read_cutover(connection, workflow).serial != changed.serial:
            raise LeaseError(
                "another cutover command has taken over", remedy="See `shardferry status`.", workflow=workflow
            )
        upsert(connection, tables.cutovers, [{"workflow": workflow, "cutover": saved.to_json()}])
        revise(connection, workflow)
    return saved


def forget_statuses(store: ControlStore, *workflows: str) -> None:
    with writing(store.engine) as connection:
        connection.execute(tables.stream_status.delete().where(tables.stream_status.c.workflow.in_(workflows)))
