"""The last verification of each table on each stream, and the place of one that was cut short."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from shardferry.database import upsert, writing
from shardferry.state import tables
from shardferry.state.store import ControlStore

# Table, source shard, target shard.
Place = tuple[str, str, str]
Part = Literal["result", "checkpoint"]


def read_verifications(store: ControlStore, workflow: str, part: Part, table: str | None = None) -> dict[Place, Any]:
    rows = store.read(tables.verifications, workflow, table_name=table)
    return {(r.table_name, r.source_shard, r.target_shard): getattr(r, part) for r in rows if getattr(r, part)}


def save_verifications(store: ControlStore, workflow: str, changes: Mapping[Place, Mapping[Part, Any]]) -> None:
    """A part that is left out stays as it was."""
    with writing(store.engine) as connection:
        for (table, source, target), parts in sorted(changes.items()):
            key = {"workflow": workflow, "table_name": table, "source_shard": source, "target_shard": target}
            upsert(connection, tables.verifications, [key | {str(part): value for part, value in parts.items()}])


def forget_verifications(store: ControlStore, workflow: str) -> None:
    with writing(store.engine) as connection:
        connection.execute(tables.verifications.delete().filter_by(workflow=workflow))


def local_folder(store: ControlStore) -> Path:
    """Where files that belong with the store go: beside it, or under the current folder if it is on a server."""
    url = store.engine.url
    is_file = url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:")
    return Path(url.database or "").parent if is_file else Path(".shardferry").absolute()
