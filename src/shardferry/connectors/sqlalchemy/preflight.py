"""Whether a SQL database is fit to be a source."""

from contextlib import closing

from shardferry.connectors.sqlalchemy.connection import identity_of
from shardferry.connectors.sqlalchemy.source import SqlSource
from shardferry.errors import ShardferryError
from shardferry.model.findings import Finding, PreflightResult
from shardferry.model.workflow import Shard, Workflow


def preflight_source(workflow: Workflow, shard: Shard) -> PreflightResult:
    try:
        with closing(SqlSource(shard, workflow)) as source:
            source.list_tables()
    except ShardferryError as error:
        return PreflightResult((Finding.of(error),), is_readable=False)
    return PreflightResult((), identity_of(shard.reader))
