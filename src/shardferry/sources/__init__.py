"""Where rows come from."""

from shardferry.config import Shard
from shardferry.sources.base import Source
from shardferry.sources.mysql.source import MySQLSource


def open_source(shard: Shard) -> Source:
    return MySQLSource(shard)
