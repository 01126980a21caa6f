"""The mark that a move leaves on each target table, so that another move of the same name leaves the table alone."""

import hashlib
import json
from collections.abc import Collection
from typing import NamedTuple, Self

from shardferry.errors import TableError
from shardferry.model.workflow import Keyspace, Workflow
from shardferry.state import ControlStore


class Mark(NamedTuple):
    """The identity of the move that filled a table. It is stored as a JSON array, so the fields' order is fixed.

    A table that was filled in the first stored format has no mark until its next commit.
    """

    move_id: str
    # A digest of the source's addresses.
    source: str

    @classmethod
    def of(cls, workflow: Workflow) -> Self:
        return cls(workflow.move_id, address_of(workflow.source))

    def is_same_move(self, other: Self) -> bool:
        """The id survives a change of the source's URL, and the address survives the loss of the control store."""
        return self.move_id == other.move_id or self.source == other.source


def address_of(keyspace: Keyspace) -> str:
    places = [(shard.name, shard.primary.address if shard.primary else keyspace.lake) for shard in keyspace.shards]
    return hashlib.sha256(json.dumps(places).encode()).hexdigest()[:16]


def may_remove(workflow: Workflow, store: ControlStore, table: str, marks: Collection[Mark | None]) -> bool:
    """Whether `cancel` may remove a table with these marks. An unmarked one is ours if the store recorded its copy."""
    if not all(Mark.of(workflow).is_same_move(mark) for mark in marks if mark):
        return False
    return None not in marks or store.has_copied(workflow.name, table)


def taken_by_namesake(workflow: str, table: str) -> TableError:
    return TableError(
        f"another move that is also named {workflow}, with another source, has filled it on the target",
        remedy="Give this workflow another target. If it is the same move, and has a new control store and a new"
        f" source URL, run `shardferry recover {workflow}`.",
        table=table,
    )
