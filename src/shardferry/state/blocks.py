"""Blocks that are stored, because a later run could not detect them again, or status must show them with no run."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from shardferry.database import upsert
from shardferry.state import tables
from shardferry.state.store import ControlStore

# lost_history  The source has lost changes that the target has. It lasts until a new copy is asked for.
# moved_away    Another workflow has moved the table out of this one's source.
# fences        The fences on the servers disagree with the control store.
# routes        As `fences`, and the stored routes cannot be trusted either.
# misdescribed  A sample of the source's rows contradicts its `sharding`. Discovery lifts it once the two agree.
# other_writer  Another workflow of the config would write the same lake table. Discovery lifts it.
# route_hook    The hook has not been given the present routes. It holds no table.
BlockKind = Literal["lost_history", "moved_away", "fences", "routes", "misdescribed", "other_writer", "route_hook"]
FENCE_KINDS: tuple[BlockKind, ...] = ("fences", "routes")
EVERY_TABLE = ""


@dataclass(frozen=True)
class Block:
    """A stored reason why one table, or every table, of a workflow must not run."""

    kind: BlockKind
    reason: str
    table: str = EVERY_TABLE
    # The table's latest request for a new copy when it was blocked.
    generation: int = 0


def load_blocks(store: ControlStore, workflow: str) -> list[Block]:
    rows = store.read(tables.blocks, workflow)
    return [Block(row.kind, row.reason, row.table_name, row.generation) for row in rows]


def save_blocks(
    store: ControlStore, workflow: str, blocks: Collection[Block], *, replacing: Collection[BlockKind] = ()
) -> None:
    """Add these blocks, after removing every block of the kinds in `replacing`."""
    table = tables.blocks
    rows = [
        {"workflow": workflow, "kind": b.kind, "table_name": b.table, "generation": b.generation, "reason": b.reason}
        for b in blocks
    ]
    with store.revising(workflow) as connection:
        connection.execute(table.delete().where(table.c.workflow == workflow, table.c.kind.in_(replacing)))
        upsert(connection, table, rows)
