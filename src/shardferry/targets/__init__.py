"""Where rows go."""

from shardferry.config import Shard, Workflow
from shardferry.errors import ConfigError
from shardferry.targets.base import Target
from shardferry.targets.mysql.structure import user_made_types
from shardferry.targets.mysql.target import MySQLTarget


def open_target(workflow: Workflow, source: str, shard: Shard) -> Target:
    """The end, on `shard`, of the stream from the source shard named `source`."""
    if shard.primary is None:
        raise ConfigError("a lake cannot be a target yet", remedy="Name a MySQL keyspace.", workflow=workflow.name)
    return MySQLTarget(workflow.name, source, shard.primary, shard.replica, workflow.lease_seconds)


def declared_types(shard: Shard) -> dict[str, dict[str, str]]:
    """Column types by table, where the user and not the source decided them. It writes nothing."""
    return {} if shard.primary is None else user_made_types(shard.primary)
