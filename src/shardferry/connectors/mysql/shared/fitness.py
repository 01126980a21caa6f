"""Whether moving rows can be written into a table that is in use, just as that table is."""

import re
from dataclasses import replace

from shardferry.connectors.mysql import catalog, table_names, values
from shardferry.connectors.mysql.connection import NO_SUCH_TABLE, Connection, ignoring
from shardferry.connectors.mysql.definition import option_values, parse_definition
from shardferry.connectors.mysql.objects.reading import user_triggers
from shardferry.connectors.mysql.shared.conditions import by_index
from shardferry.connectors.mysql.shared.entries import read_entries
from shardferry.connectors.mysql.shared.ownership import OwnRows
from shardferry.connectors.mysql.target import all_streams, records
from shardferry.connectors.mysql.target.doc_ids import declared_doc_id
from shardferry.connectors.mysql.target.schema_changes import DDL_SECONDS
from shardferry.errors import TableError
from shardferry.model.moving_rows import MovingRows
from shardferry.model.schema import Column, Table, differences, show_row
from shardferry.sharding.moving_buckets import overlap

_NEVER_ALTERED = "A table in use is never altered: make the two alike yourself. It then goes on by itself."


def require_fit(connection: Connection, source: Table) -> Table:
    """Returns the target's table. Raises TableError, with the difference, unless it is like the source's."""
    target = catalog.describe(connection, connection.database, source.name)
    if target is None:
        raise TableError(
            f"{connection.endpoint} has no such table, and none is created in a database that is in use",
            remedy="Create it there as the source has it, as by `mysqldump --no-data --skip-triggers`. For a database"
            " that is to hold only the moving rows, see docs/guides/rebalancing.md.",
        )
    for table in (source, target):
        require_movable(table)
    for how in differences(*([*map(_without_width, table.columns)] for table in (source, target))).values():
        raise TableError(
            how.replace("the first", "the source").replace("the second", "the target"), remedy=_NEVER_ALTERED
        )
    if source.key != target.key:
        cause = f"its key is ({', '.join(source.key)}) on the source and ({', '.join(target.key)}) on the target"
        raise TableError(cause, remedy=_NEVER_ALTERED)
    known = {replace(key, name="") for key in source.foreign_keys}
    for key in (key for key in target.foreign_keys if key.actions and replace(key, name="") not in known):
        raise TableError(f"only the target has {key} {key.actions}", remedy=_NEVER_ALTERED)
    return target


def require_movable(table: Table) -> None:
    """What a table needs on either side, if some of its rows are to move while others stay."""
    if not table.key:
        cause = "it has no usable key, so its moving rows cannot be picked out one by one"
        raise TableError(cause, remedy="Add a primary key, on both sides.")
    if (engine := option_values(parse_definition(table.definition).options).get("ENGINE")) != "InnoDB":
        raise TableError(f"it is {engine}, so a refused write would not be undone", remedy="Convert it to InnoDB.")
    if column := declared_doc_id(table):
        cause = f"it declares {column.name}, which InnoDB takes only in rising order"
        raise TableError(cause, remedy="Rename the column, on both sides.")


def require_no_trigger(connection: Connection, table: str) -> None:
    """Call it after a write, whose metadata lock keeps a trigger from being created before the commit."""
    for trigger in user_triggers(connection, table):
        raise TableError(
            f"{trigger} in {connection.endpoint} would fire for each row that is copied or removed, and a trigger in a"
            " database that stays in use is never disabled",
            remedy="Drop it until the move is complete, or move whole shards to new databases.",
        )


def require_no_other_move(connection: Connection, workflow: str, table: str, moving: MovingRows) -> None:
    """Two moves may write one table only if they have no row in common."""
    record = records.read_record(connection, table) if table_names.existing(connection, [records.TABLES]) else None
    if record and all_streams.phases(connection, record.workflow, [table]):
        raise TableError(
            f"workflow {record.workflow} is filling the whole table", remedy="Complete or cancel it first."
        )
    for entry in read_entries(connection, "fenced"):
        if entry.table != table or entry.moving is None:
            continue
        if entry.stream == workflow and entry.moving != moving:
            raise changed_rows(table)
        if entry.workflow != workflow and overlap(entry.moving, moving):
            cause = f"workflow {entry.workflow} moves some of the same rows into or out of {connection.endpoint}"
            raise TableError(cause, remedy="Complete or cancel it first.")


def require_no_tenants(connection: Connection, table: str) -> None:
    """For a move of the whole table, which would take a rebalance's rows for stale ones of its own."""
    for entry in (entry for entry in read_entries(connection, "fenced") if entry.table == table and entry.moving):
        raise TableError(
            f"workflow {entry.workflow} moves some of its rows on the target", remedy="Complete or cancel it first."
        )


def changed_rows(table: str) -> TableError:
    return TableError(
        "the config now moves other rows than those with which the move began",
        remedy="Restore `tenants` and the shards' `owns`, and give further rows a workflow of their own. Or cancel the"
        " move, and run it anew.",
        table=table,
    )


def rows_already_there(connection: Connection, workflow: str, table: Table, moving: MovingRows) -> TableError | None:
    """The error, if the table has moving rows though no stream of the workflow has begun to copy it."""
    # Look for rows before checkpoints: another stream may save a checkpoint and then a chunk at any moment.
    found = None
    # A parent table that is missing has an error of its own.
    with ignoring(NO_SUCH_TABLE), connection.waiting_up_to(DDL_SECONDS):
        found = OwnRows(connection, table, moving).select((), f"WHERE {by_index(moving)} LIMIT 1")
    if not found or has_begun(connection, workflow, table.name):
        return None
    shown = show_row(found, values.fields([*table.key_columns, *table.select(moving.own_columns)]))
    return TableError(
        f"{connection.endpoint} already has rows for the moving keys, such as the one with {shown}",
        remedy="Delete them there if they are left over. If they are in use, the config is wrong about where they lie.",
    )


def has_begun(connection: Connection, workflow: str, table: str) -> bool:
    return table in all_streams.read_marks(connection, workflow)


def _without_width(column: Column) -> Column:
    """MariaDB prints `bigint(20)` for `bigint`."""
    return (
        column if "zerofill" in column.type else replace(column, type=re.sub(r"^(\w*int)\(\d+\)", r"\1", column.type))
    )
