"""Each lake table's columns, present and removed. It is a copy for `status`: the table itself is authoritative."""

from collections.abc import Mapping
from dataclasses import dataclass

from shardferry.database import upsert, writing
from shardferry.model.stored import from_stored, stored, to_stored
from shardferry.state.store import ControlStore
from shardferry.state.tables import lake_columns


@stored("columns at version is_assumed")
@dataclass(frozen=True)
class Removal:
    """Columns that one commit took out of a lake table, or blanked. Its earlier versions still hold their values."""

    # By name: the digest of the expression that had computed it, or "" for a column of the source's.
    columns: Mapping[str, str]
    at: float
    # The Delta version of that commit.
    version: int
    # Whether the commit only noted that an earlier release may have removed them.
    is_assumed: bool = False


@stored("present removals needed_by")
@dataclass(frozen=True)
class LakeColumns:
    """One lake table's columns, as of its last schema change or `compact`."""

    # As `Removal.columns`.
    present: Mapping[str, str]
    # Those whose values are not yet erased. None if the table keeps no note of them.
    removals: tuple[Removal, ...] | None
    # The source tables whose unfinished copies kept the last `compact` from erasing them.
    needed_by: tuple[str, ...] = ()


def load_columns(store: ControlStore, workflow: str) -> dict[str, LakeColumns]:
    """By name in the lake."""
    return {row.table_name: from_stored(LakeColumns, row.state) for row in store.read(lake_columns, workflow)}


def store_columns(store: ControlStore, workflow: str, table: str, columns: LakeColumns) -> None:
    with writing(store.engine) as connection:
        upsert(connection, lake_columns, [{"workflow": workflow, "table_name": table, "state": to_stored(columns)}])


def forget_columns(store: ControlStore, workflow: str, table: str) -> None:
    with writing(store.engine) as connection:
        connection.execute(lake_columns.delete().filter_by(workflow=workflow, table_name=table))
