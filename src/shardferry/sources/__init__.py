"""Where rows come from."""

from shardferry.config import Shard, Workflow
from shardferry.conversion import Conversion
from shardferry.sources.base import Source
from shardferry.sources.mysql.conversion import MySQLConversion
from shardferry.sources.mysql.source import MySQLSource


def open_source(shard: Shard) -> Source:
    return MySQLSource(shard)


def conversion_for(workflow: Workflow) -> Conversion | None:
    """None where the target takes the source's values as they are."""
    return None if workflow.target.kind == workflow.source.kind else MySQLConversion()
