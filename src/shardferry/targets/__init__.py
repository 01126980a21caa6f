"""Where rows go."""

from shardferry.config import Shard, Workflow
from shardferry.errors import ConfigError, ServerError
from shardferry.mysql.connection import NO_SUCH_DATABASE
from shardferry.targets.base import Target
from shardferry.targets.fence import WAY_BACK, Fence
from shardferry.targets.mysql.fence import MySQLFence
from shardferry.targets.mysql.structure import user_made_types
from shardferry.targets.mysql.target import MySQLTarget
from shardferry.targets.mysql.way_back import WayBackTarget


def open_target(workflow: Workflow, source: str, shard: Shard) -> Target:
    """The end, on `shard`, of the stream from the source shard named `source`."""
    if shard.primary is None:
        raise ConfigError("a lake cannot be a target yet", remedy="Name a MySQL keyspace.", workflow=workflow.name)
    kind = WayBackTarget if workflow.name.endswith(WAY_BACK) else MySQLTarget
    return kind(workflow.name, source, shard.primary, shard.replica, workflow.lease_seconds)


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
