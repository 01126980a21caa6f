"""Each workflow's move id, which tells it from a workflow of the same name in another config."""

from typing import NamedTuple

from sqlalchemy import select

from shardferry.database import upsert, writing
from shardferry.state import tables
from shardferry.state.store import ControlStore


class KnownMove(NamedTuple):
    """A workflow's move id, as the control store remembers it."""

    move_id: str
    # A digest of the target's addresses when the id was last looked for there.
    target: str


def load_move(store: ControlStore, workflow: str) -> KnownMove | None:
    rows = store.read(tables.moves, workflow)
    return KnownMove(rows[0].move_id, rows[0].target) if rows else None


def save_move(store: ControlStore, workflow: str, seen: KnownMove | None, new: KnownMove) -> KnownMove:
    """Replace `seen` with `new`. If another process has replaced it first, its entry stays and is returned."""
    with writing(store.engine, lock=workflow) as connection:
        row = connection.execute(select(tables.moves).filter_by(workflow=workflow)).first()
        if row and (stored := KnownMove(row.move_id, row.target)) != seen:
            return stored
        upsert(connection, tables.moves, [{"workflow": workflow, "move_id": new.move_id, "target": new.target}])
    return new
