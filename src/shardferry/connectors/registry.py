"""Every connector, and the way to open a shard through the one for its kind."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

from shardferry.connectors import delta, mongodb, mysql, postgres, sqlalchemy, sqlite
from shardferry.connectors.base import Connector, Fencing, SourceSide, TargetSide
from shardferry.connectors.conversion import Conversion
from shardferry.connectors.objects import SchemaObjects
from shardferry.connectors.renaming.fencing import with_renames
from shardferry.connectors.renaming.source import RenamedSource
from shardferry.connectors.source import Source
from shardferry.connectors.target import Target
from shardferry.errors import ConfigError
from shardferry.model.workflow import Endpoint, Shard, Workflow
from shardferry.state import ControlStore

_Side = TypeVar("_Side")
CONNECTORS: dict[str, Connector] = {
    package.CONNECTOR.capabilities.kind: package.CONNECTOR
    for package in (mysql, postgres, mongodb, sqlite, sqlalchemy, delta)
}


def connector_for(scheme: str) -> Connector:
    """Whatever follows a `+` names a driver. A scheme that no connector claims is left to SQLAlchemy."""
    name = scheme.partition("+")[0]
    return next((each for each in CONNECTORS.values() if name in each.schemes), sqlalchemy.CONNECTOR)


@cache
def source_side(kind: str) -> SourceSide:
    return _load(CONNECTORS[kind], CONNECTORS[kind].source)


@cache
def target_side(kind: str) -> TargetSide:
    return _load(CONNECTORS[kind], CONNECTORS[kind].target)


@cache
def fencing(kind: str) -> Fencing:
    found = target_side(kind).fencing
    assert found is not None, "only a kind that cuts over is fenced"
    return with_renames(found)


def open_source(shard: Shard, workflow: Workflow | None = None) -> Source:
    """The shard as `workflow` reads it. A cutover also reads its target shards this way, with no workflow."""
    source = source_side(shard.kind).open(shard, workflow)
    return RenamedSource(source, shard.renames) if shard.renames else source


def open_target(workflow: Workflow, source: str, shard: Shard, store: ControlStore) -> Target:
    """The end, on `shard`, of the stream from the source shard named `source`."""
    return target_side(shard.kind).open(workflow, source, shard, store)


def open_objects(workflow: Workflow, endpoint: Endpoint) -> SchemaObjects:
    """A source or target database of a workflow that `moves_objects`. To read a target's records, it needs its id."""
    opener = target_side(workflow.target.kind).open_objects
    assert opener is not None
    return opener(workflow, endpoint)


def conversion_for(workflow: Workflow) -> Conversion | None:
    """None where the target takes the source's values as they are."""
    return None if workflow.target.kind == workflow.source.kind else source_side(workflow.source.kind).conversion()


def _load(connector: Connector, side: Callable[[], _Side] | None) -> _Side:
    assert side is not None, "the config refuses a keyspace in a role that its kind cannot have"
    try:
        return side()
    except ModuleNotFoundError as error:
        driver = (error.name or "").partition(".")[0]
        if driver not in connector.driver_modules:
            raise
        raise ConfigError(
            f"this kind of database needs the driver {driver}, which is not installed",
            remedy=f"Install the extra: pip install 'shardferry[{connector.extra}]'",
        ) from None
