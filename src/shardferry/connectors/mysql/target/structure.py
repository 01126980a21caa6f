"""Create a table on the target, or take on one that the user made."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import replace

from shardferry.connectors.mysql import catalog
from shardferry.connectors.mysql.connection import NO_SUCH_DATABASE, Connection, ignoring
from shardferry.connectors.mysql.generated_keys import stop_generating_keys
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.target import checkpoints
from shardferry.connectors.mysql.target.dialects import collation_on
from shardferry.connectors.mysql.target.records import (
    Record,
    read_declared_types,
    read_record,
    structure_lock,
    write_record,
)
from shardferry.connectors.mysql.target.schema_changes import alter, follow_schema
from shardferry.connectors.mysql.target.shape import MARKER, MARKER_PART, Shape, is_marked, shape_of
from shardferry.connectors.mysql.values import widens
from shardferry.connectors.target import Destination
from shardferry.errors import TableError
from shardferry.model.schema import OWN_PREFIX, Alteration, Table
from shardferry.model.workflow import Shard

_LOCK_SECONDS = 30
_START_OVER = "Drop the table on the target to copy it anew"


def prepare(
    connection: Connection, workflow: str, token: str, destination: Destination, alteration: Alteration
) -> bool:
    name = destination.table.name
    stop_generating_keys(connection)
    shape = shape_of(destination, mariadb=connection.is_mariadb)
    fresh = Record(
        workflow=workflow,
        placement=destination.placement,
        sources=list(destination.sources),
        parts={label: part.text for label, part in shape.parts.items()},
        options=shape.options,
        partitioning=shape.partitioning,
        has_key=bool(destination.table.key),
    )
    with structure_lock(connection, name, _LOCK_SECONDS):
        record = read_record(connection, name)
        existing = catalog.describe(connection, connection.database, name)
        if existing is None:
            checkpoints.forget(connection, name, token)
            _create(connection, destination, shape, fresh)
            return False
        # Look for rows before checkpoints: another stream may save a checkpoint and then a chunk at any moment.
        has_rows = bool(connection.query(f"SELECT 1 FROM {quote(name)} LIMIT 1"))
        has_begun = record is not None and bool(checkpoints.phases(connection, record.workflow, [name]))
        if has_rows and not has_begun:
            raise TableError(
                "the target's table already holds rows that shardferry did not put there",
                remedy="Empty, drop or rename it on the target.",
            )
        if record is not None and record.workflow == workflow and record.has_key != fresh.has_key:
            record = _follow_key(connection, destination, existing, record)
        if record is not None and (record.workflow, record.placement) == (workflow, destination.placement):
            return follow_schema(connection, destination, shape, record, alteration)
        if record is not None and has_begun:
            if record.workflow != workflow:
                raise TableError(
                    f"workflow {record.workflow} writes this table on the target",
                    remedy="Let one of the two ignore it.",
                )
            raise TableError(
                f"its rows on the target came {record.placement}, and would now come {destination.placement}",
                remedy=f"Restore the config. Or: {_START_OVER.lower()}.",
            )
        # An empty table of ours that never got its deferred indexes still needs them.
        _adopt(connection, destination, existing, replace(fresh, deferred=record.deferred) if record else fresh)
        return False


def _follow_key(connection: Connection, destination: Destination, existing: Table, record: Record) -> Record:
    """In a merge, rows are told apart by their sharding column while the table has a key, and by a mark while not."""
    shorter, longer = sorted([record.placement, destination.placement], key=len)
    if not f"{longer},".startswith(f"{shorter},"):
        return record
    if is_marked(destination) and shorter != longer:
        _add_marker(connection, existing)
        # No source would ever replace the unmarked rows, and each is about to send all of its rows.
        connection.execute(f"DELETE FROM {quote(existing.name)} WHERE {quote(MARKER)} = ''")
    record = replace(record, placement=destination.placement, has_key=bool(destination.table.key))
    write_record(connection, existing.name, record)
    return record


def _add_marker(connection: Connection, existing: Table) -> None:
    if all(column.name != MARKER for column in existing.columns):
        alter(connection, existing.name, f"ADD {MARKER_PART.text}")


def _create(connection: Connection, destination: Destination, shape: Shape, record: Record) -> None:
    later = {
        label: part
        for label, part in shape.parts.items()
        if part.kind in ("unique", "index") and label not in shape.needed
    }
    lines = [part.text for label, part in shape.parts.items() if label not in later]
    if is_marked(destination):
        lines.insert(len(shape.columns), MARKER_PART.text)
    # Write the record first: a table without one would pass for the user's, and never get its deferred indexes.
    deferred = {label: f"ADD {part.text}" for label, part in later.items()}
    write_record(
        connection, destination.table.name, replace(record, deferred=deferred, foreign_keys=shape.foreign_keys)
    )
    body = ",\n".join(lines)
    connection.execute(
        f"CREATE TABLE {quote(destination.table.name)} (\n{body}\n) ENGINE=InnoDB {shape.options} {shape.partitioning}"
    )


def _adopt(connection: Connection, destination: Destination, existing: Table, record: Record) -> None:
    name = existing.name
    if problem := unfit(connection, destination, existing, record.parts):
        raise TableError(
            f"the table that is on the target {problem}",
            remedy=f"Alter it to match the source. Or: {_START_OVER.lower()}.",
        )
    if is_marked(destination):
        _add_marker(connection, existing)
    types = {column.name.lower(): column.type for column in destination.table.columns}
    declared = {c.name: c.type for c in existing.columns if types.get(c.name.lower(), c.type) != c.type}
    write_record(connection, name, replace(record, user_made=True, declared_types=declared))


def unfit(connection: Connection, destination: Destination, existing: Table, parts: Collection[str]) -> str | None:
    """Why rows would not arrive unchanged. Most of these would raise no error when loading."""
    source = destination.table
    theirs = {column.name.lower(): column for column in existing.columns}
    for column in source.columns:
        if f"column:{column.name.lower()}" not in parts or (column.generated and column.name not in source.key):
            continue
        other = theirs.get(column.name.lower())
        if other is None:
            return f"has no column {column.name}"
        # A NULL that does not fit is reported by the load.
        if not widens(column, replace(other, nullable=True)):
            kinds = [
                " ".join(filter(None, [c.type, c.charset, "generated" if c.generated else ""])) for c in (other, column)
            ]
            return f"has {column.name} as {kinds[0]}, which cannot hold every {kinds[1]} unchanged"
        if column.name in source.key and other.collation != collation_on(
            column.collation, mariadb=connection.is_mariadb
        ):
            return f"compares key column {column.name} by {other.collation}, and the source by {column.collation}"
    if source.key and {c.lower() for c in existing.key} != {c.lower() for c in source.key}:
        return f"does not have ({', '.join(source.key)}) as its key"
    where = "FROM information_schema.{} WHERE {}_SCHEMA = DATABASE() AND {} = %s"
    if connection.value("SELECT ENGINE " + where.format("TABLES", "TABLE", "TABLE_NAME"), existing.name) != "InnoDB":
        return "is not InnoDB, so its rows could not commit with their progress"
    sql = "SELECT TRIGGER_NAME " + where.format("TRIGGERS", "TRIGGER", "EVENT_OBJECT_TABLE")
    triggers = [name for name in connection.column(sql, existing.name) if not name.startswith(OWN_PREFIX)]
    return f"has trigger {triggers[0]}, which would fire for every copied row" if triggers else None


def user_made_types(shard: Shard) -> dict[str, dict[str, str]]:
    """By table, the column types that the user chose: for a table that we have not yet taken on, all of them."""
    with ignoring(NO_SUCH_DATABASE), closing(Connection(shard.writer)) as connection:
        # Read the names before the records, since a table of ours is recorded before it is created.
        names, ours = catalog.table_names(connection), read_declared_types(connection)
        found = {name: ours[name] for name in names & ours.keys()}
        if others := names - ours.keys():
            sql = "SELECT TABLE_NAME, COLUMN_NAME, COLUMN_TYPE FROM information_schema.COLUMNS"
            sql += " WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME IN %s"
            for table, column, kind in connection.query(sql, sorted(others)):
                if table in others:  # IN may ignore case.
                    found.setdefault(table, {})[column] = kind
        return found
    return {}
