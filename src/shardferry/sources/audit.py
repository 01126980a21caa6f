"""What a verification needs from a source."""

from typing import Protocol, cast

from shardferry.audit import Pager, Reader
from shardferry.config import Shard, Workflow
from shardferry.sources import open_source
from shardferry.sources.base import Source


class SourceAudit(Source, Reader, Pager, Protocol):
    """Its reads belong inside `instant` or `changes`. It writes nothing."""


def open_source_audit(shard: Shard, workflow: Workflow | None = None) -> SourceAudit:
    return cast(SourceAudit, open_source(shard, workflow, for_audit=True))
