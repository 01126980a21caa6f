"""Where rows go. Each kind's code is loaded when a workflow first needs it."""

from typing import cast

from shardferry.config import Shard, Workflow
from shardferry.drivers import load
from shardferry.errors import ServerError
from shardferry.mysql.connection import NO_SUCH_DATABASE
from shardferry.state import ControlStore
from shardferry.state.lake import saved_positions as lake_positions
from shardferry.targets.base import Target
from shardferry.targets.fence import Fence, FenceState
from shardferry.targets.marks import Mark
from shardferry.targets.mysql.fence import MySQLFence
from shardferry.targets.mysql.fence_record import peek
from shardferry.targets.mysql.structure import user_made_types
from shardferry.targets.mysql.target import MySQLTarget, marks_on
from shardferry.targets.mysql.way_back import WayBackTarget

Marks = dict[str, set[Mark | None]]


def open_target(workflow: Workflow, source: str, shard: Shard, store: ControlStore) -> Target:
    """The end, on `shard`, of the stream from the source shard named `source`."""
    if shard.primary is None:
        return cast(Target, load("targets.lake.target:LakeTarget")(workflow, source, store))
    if shard.kind == "sqlite":
        return cast(Target, load("targets.sqlite.target:SqliteTarget")(workflow, source, shard, store))
    if workflow.is_reverse:
        return WayBackTarget(workflow, source, shard, None)
    return MySQLTarget(workflow, source, shard, Mark.of(workflow))


def read_marks(workflow: Workflow, shard: Shard, store: ControlStore) -> Marks:
    """The marks on each table that a workflow of this name has filled on the shard. It writes nothing."""
    if shard.kind == "mysql":
        return marks_on(workflow, shard)
    if shard.kind == "sqlite":
        return cast(Marks, load("targets.sqlite.records:read_marks")(workflow, shard))
    return cast(Marks, load("targets.lake.ownership:read_marks")(workflow, store))


def peek_at_fence(workflow: Workflow, shard: Shard) -> FenceState:
    """The state of the fence that `open_fence` would give, read without its lock."""
    assert shard.primary is not None
    return peek(shard.primary, workflow.name)


def open_fence(workflow: Workflow, shard: Shard) -> Fence | None:
    """The fence of a MySQL shard that this workflow's streams write, or None if its database does not exist."""
    assert shard.primary is not None
    try:
        return MySQLFence(workflow.name, shard.primary, workflow.lease_seconds)
    except ServerError as error:
        if error.code != NO_SUCH_DATABASE:
            raise
        return None


def declared_types(shard: Shard) -> dict[str, dict[str, str]]:
    """Column types by table, where the user and not the source decided them. It writes nothing."""
    return user_made_types(shard.primary) if shard.primary and shard.kind == "mysql" else {}


def saved_positions(workflow: Workflow, source: str, store: ControlStore) -> dict[str, set[str]]:
    """By table, every position that the streams from this source shard could go on from after a crash."""
    assert workflow.target.kind == "lake", "the sources that need to know go only into a lake"
    return lake_positions(store, workflow.name, source)


def rows_at_risk(workflow: Workflow, store: ControlStore) -> list[str]:
    """What `remove_copies` would destroy that may exist nowhere else, in one line for each table. It writes nothing."""
    return cast(list[str], load(f"targets.{workflow.target.kind}.upkeep:rows_at_risk")(workflow, store))


def remove_copies(workflow: Workflow, store: ControlStore, *, allow_data_loss: bool = False) -> list[str]:
    """Delete the tables that the workflow made on a target that has no fence, and return their names.

    Without `allow_data_loss`, it refuses while there are `rows_at_risk`.
    """
    remove = load(f"targets.{workflow.target.kind}.upkeep:remove_tables")
    return cast(list[str], remove(workflow, store, allow_data_loss=allow_data_loss))
