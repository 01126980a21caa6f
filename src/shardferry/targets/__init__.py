"""Where rows go."""

from shardferry.config import Shard, Workflow
from shardferry.errors import ServerError
from shardferry.mysql.connection import NO_SUCH_DATABASE
from shardferry.state import ControlStore
from shardferry.targets.base import Target
from shardferry.targets.fence import WAY_BACK, Fence
from shardferry.targets.mysql.fence import MySQLFence
from shardferry.targets.mysql.structure import user_made_types
from shardferry.targets.mysql.target import MySQLTarget
from shardferry.targets.mysql.way_back import WayBackTarget


def open_target(workflow: Workflow, source: str, shard: Shard, store: ControlStore) -> Target:
    """The end, on `shard`, of the stream from the source shard named `source`."""
    if shard.primary is None:
        # Imported when needed: a move between MySQL shards need not wait for Delta to load.
        from shardferry.targets.lake.target import LakeTarget

        return LakeTarget(workflow, source, store)
    kind = WayBackTarget if workflow.name.endswith(WAY_BACK) else MySQLTarget
    return kind(workflow.name, source, shard.name, shard.primary, shard.replica, workflow.lease_seconds)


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
    return {} if shard.primary is None else user_made_types(shard.primary)


def remove_lake_tables(workflow: Workflow, store: ControlStore) -> list[str]:
    """Delete the lake tables that the workflow made, and return their names."""
    from shardferry.targets.lake.upkeep import remove_tables

    return remove_tables(workflow, store)
