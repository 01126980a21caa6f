"""Where a lake table's rows come from. Each origin is one Delta partition, and has one writer."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from shardferry.model.schema import SOURCE_SHARD, SOURCE_TABLE
from shardferry.model.workflow import Workflow


class Origin(NamedTuple):
    """A source shard, and in a merged table also the source table."""

    shard: str
    member: str | None = None

    @classmethod
    def of(cls, workflow: Workflow, table: str, shard: str) -> Self:
        return cls(shard, workflow.rename.target_of(table).member)

    @property
    def partition_values(self) -> dict[str, Any]:
        return {SOURCE_SHARD: self.shard} | ({} if self.member is None else {SOURCE_TABLE: self.member})

    @property
    def folder(self) -> str:
        """The folder of its data files, under the table's. Another writer may have left rows whose shard is NULL."""
        names = (f"{column}={path_name(value or '')}" for column, value in self.partition_values.items())
        return "/".join(names).replace(" ", "@0020")

    def may_have(self, partition_values: Mapping[str, str]) -> bool:
        """Whether an action of the log may be about this origin's file. A `remove` need not name its partition."""
        return all(partition_values.get(column, value) == value for column, value in self.partition_values.items())


def path_name(name: str) -> str:
    """A table's or shard's name as one harmless path segment. Distinct names stay distinct."""
    # A folder named _delta_log would make a table of the lake itself.
    return re.sub(r"(?i)^\.|^_(?=delta_log$)|[^\w.\- $]|[. ]$", lambda odd: f"@{ord(odd[0]):04x}", name)
