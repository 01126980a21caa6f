"""Keep two workflows of one config from writing the same lake table."""

import logging
import os
from collections.abc import Callable

from shardferry.errors import ShardferryError
from shardferry.model.workflow import Workflow
from shardferry.planning.catalog import Catalog
from shardferry.planning.fence_survey import copied_tables
from shardferry.planning.move import Move
from shardferry.state.blocks import Block, load_blocks, save_blocks

_log = logging.getLogger(__name__)
ONE_WRITER = "Give it another name with `rename` in one of the workflows, or add it to tables.ignore there."


def written_by(others: str, name: str, table: str) -> str:
    return f"workflow {others} writes {'it' if name == table else name} to the same target"


def block_conflicts(move: Move, list_tables: Callable[[Move], None]) -> None:
    """Block each table that another workflow would write too, unless this one has begun it already.

    `list_tables` records a workflow's source tables, unless they are known.
    """
    workflow, store, blocks = move.workflow, move.store, []
    if not workflow.target.lake:
        return
    for other in (Move(other, store) for other in move.others if _lake(other) == _lake(workflow)):
        try:
            list_tables(other)
        except ShardferryError as error:
            # The lake table itself still refuses a second writer.
            _log.warning("Workflow %s has the same lake, and its tables cannot be listed: %s", other.name, error)
        blocks += _conflicts(move.catalog(), other.catalog(), copied_tables(store, move.name))
    by_table = {block.table: block for block in blocks}
    if {*by_table.values()} != {block for block in load_blocks(store, move.name) if block.kind == "other_writer"}:
        save_blocks(store, move.name, by_table.values(), replacing=["other_writer"])


def _conflicts(ours: Catalog, theirs: Catalog, begun: set[str]) -> list[Block]:
    return [
        Block("other_writer", f"{written_by(theirs.workflow.name, name, table)}. {ONE_WRITER}", table)
        for name, tables in ours.by_target.items()
        if name in theirs.by_target and begun.isdisjoint(tables)
        for table in tables
    ]


def _lake(workflow: Workflow) -> str | None:
    lake = workflow.target.lake
    return lake and (lake if "://" in lake else os.path.realpath(lake))
