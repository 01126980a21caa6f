"""Whether a SQL database is fit to be a source."""

from contextlib import closing

from shardferry.config import Shard, Workflow
from shardferry.errors import ShardferryError
from shardferry.findings import Examination, Finding
from shardferry.sources.sql.source import SqlSource
from shardferry.sql.connection import identity_of


def examine_source(workflow: Workflow, shard: Shard) -> Examination:
    try:
        with closing(SqlSource(shard, workflow)) as source:
            source.list_tables()
    except ShardferryError as error:
        return Examination((Finding.of(error),), is_readable=False)
    return Examination((), identity_of(shard.reader))
