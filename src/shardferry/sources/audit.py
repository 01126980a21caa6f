"""What a verification needs from a source."""

from typing import Protocol

from shardferry.audit import Pager, Reader
from shardferry.config import Shard
from shardferry.sources.base import Source
from shardferry.sources.mysql.audit import MySQLSourceAudit


class SourceAudit(Source, Reader, Pager, Protocol):
    """Its reads belong inside `instant` or `changes`. It writes nothing."""


def open_source_audit(shard: Shard) -> SourceAudit:
    return MySQLSourceAudit(shard)
