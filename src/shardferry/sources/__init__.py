"""Where rows come from. Each kind's code is loaded when a workflow first needs it."""

from collections.abc import Mapping
from typing import NamedTuple, cast

from shardferry.config import Shard, Workflow
from shardferry.config.kinds import Kind
from shardferry.conversion import Conversion
from shardferry.drivers import load
from shardferry.sources.base import Source


class _Parts(NamedTuple):
    package: str
    prefix: str

    def load(self, module: str, suffix: str) -> type:
        return cast(type, load(f"sources.{self.package}.{module}:{self.prefix}{suffix}"))


# A kind's package has `source.XSource`, `audit.XSourceAudit` and `conversion.XConversion`.
PARTS: Mapping[Kind, _Parts] = {
    "mysql": _Parts("mysql", "MySQL"),
    "postgresql": _Parts("postgres", "Postgres"),
    "mongodb": _Parts("mongo", "Mongo"),
    "sqlite": _Parts("sql", "Sql"),
    "sql": _Parts("sql", "Sql"),
}


def open_source(shard: Shard, workflow: Workflow | None = None, *, for_audit: bool = False) -> Source:
    """The shard as `workflow` reads it. MySQL needs none, except for reverse replication."""
    parts = PARTS[shard.kind]
    made = parts.load("audit", "SourceAudit") if for_audit else parts.load("source", "Source")
    return cast(Source, made(shard, workflow))


def conversion_for(workflow: Workflow) -> Conversion | None:
    """None where the target takes the source's values as they are."""
    if workflow.target.kind == workflow.source.kind:
        return None
    return cast(Conversion, PARTS[workflow.source.kind].load("conversion", "Conversion")())
