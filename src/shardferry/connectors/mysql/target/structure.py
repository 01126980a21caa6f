"""Create a table on the target, or take on one that the user made."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from shardferry.connectors.mysql import catalog
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.fence.stream_guard import require_stream_may_write
from shardferry.connectors.mysql.generated_keys import stop_generating_keys
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.target import all_streams, merges, placement
from shardferry.connectors.mysql.target.limits import Limits
from shardferry.connectors.mysql.target.records import (
    Record,
    delete_record,
    other_spellings,
    read_record,
    structure_lock,
    write_record,
)
from shardferry.connectors.mysql.target.remedies import NAME_IN_USE
from shardferry.connectors.mysql.target.schema_changes import alter, follow_schema
from shardferry.connectors.mysql.target.shape import MARKER, MARKER_PART, Shape, collation_on, shape_of
from shardferry.connectors.mysql.target.trial import Trial
from shardferry.connectors.mysql.values import widens
from shardferry.connectors.target import Destination
from shardferry.errors import ServerError, TableError, TransientError
from shardferry.model.schema import OWN_PREFIX, Alteration, Column, Table

_LOCK_SECONDS = 30
_OR_START_OVER = "Or: drop the table on the target to copy it anew."


def prepare(
    connection: Connection, workflow: str, token: str, origin: str, destination: Destination, alteration: Alteration
) -> bool:
    """Create, take on or alter the table. Returns whether the rows that it holds are still right."""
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
        record, namesakes = read_record(connection, name), other_spellings(connection, name)
        existing = catalog.describe(connection, connection.database, name)
        if existing is None:
            for spelling in (name, *namesakes):
                all_streams.forget(connection, spelling, token)
                delete_record(connection, spelling)
            _require_constraint_names_free(connection, shape, fresh)
            _create(connection, destination, shape, fresh)
            return False
        if namesakes:
            raise same_table(name, namesakes[0])
        # Look for rows before checkpoints: another stream may save a checkpoint and then a chunk at any moment.
        has_rows = bool(connection.query(f"SELECT 1 FROM {quote(name)} LIMIT 1"))
        has_begun = record is not None and bool(all_streams.phases(connection, record.workflow, [name]))
        if has_rows and not has_begun:
            cause = "the target's table already holds rows that shardferry did not put there"
            raise TableError(cause, remedy="Empty, drop or rename it on the target.")
        if record is not None and record.workflow == workflow and record.has_key != fresh.has_key:
            record = _follow_key(connection, destination, existing, record)
        if record is not None and record.workflow == workflow:
            if record.placement != destination.placement:
                placement.require_may_change(connection, destination, record)
                if destination.has_source_column:
                    _add_marker(connection, existing)
                record = placement.change(connection, token, destination, record)
            if destination.is_merge:
                merges.before_altering(connection, token, origin, destination, existing, shape, record)
            with _explaining(connection, destination, shape, f"Fix the table on the target. {_OR_START_OVER}"):
                return follow_schema(connection, destination, shape, record, alteration)
        if record is not None and has_begun:
            cause = f"workflow {record.workflow} writes this table on the target"
            raise TableError(cause, remedy="Give it another name with `rename` in one of the two, or ignore it there.")
        # An empty table of ours that never got its deferred indexes still needs them.
        _adopt(connection, destination, shape, existing, replace(fresh, deferred=record.deferred) if record else fresh)
        return False


def same_table(name: str, other: str) -> TableError:
    return TableError(
        f"the target has lower_case_table_names set, so it takes this table and {other} for one",
        remedy=f"Rename this one on the source, or add it to tables.ignore. If {other} has been copied and is no longer"
        " to be moved, rename that copy on the target.",
        table=name,
    )


@contextmanager
def _explaining(connection: Connection, destination: Destination, shape: Shape, otherwise: str) -> Iterator[None]:
    """Give a refused statement the remedy for the table's definition. `otherwise` holds if that is not at fault."""
    try:
        yield
    except TransientError:
        raise
    except ServerError as error:
        if error.remedy is None:
            refusal = Trial(connection).refusal(destination, shape)
            error.remedy = refusal.remedy if refusal else otherwise
        raise


def _follow_key(connection: Connection, destination: Destination, existing: Table, record: Record) -> Record:
    """In a merge, rows are told apart by their sharding column while the table has a key, and by a mark while not."""
    shorter, longer = sorted([record.placement, destination.placement], key=len)
    if not f"{longer},".startswith(f"{shorter},"):
        return record
    if destination.has_source_column and shorter != longer:
        _add_marker(connection, existing)
        # No source would ever replace the unmarked rows, and each is about to send all of its rows.
        with connection.transaction():
            connection.execute(f"DELETE FROM {quote(existing.name)} WHERE {quote(MARKER)} = ''")
            # Afterwards, since no fence can be installed on a table that this transaction has written.
            require_stream_may_write(connection, existing.name)
    record = replace(record, placement=destination.placement, has_key=bool(destination.table.key))
    write_record(connection, existing.name, record)
    return record


def _add_marker(connection: Connection, existing: Table) -> None:
    if all(column.name != MARKER for column in existing.columns):
        alter(connection, existing.name, f"ADD {MARKER_PART.text}")


def _create(connection: Connection, destination: Destination, shape: Shape, record: Record) -> None:
    name = destination.table.name
    indexes = {label: part for label, part in shape.parts.items() if part.kind in ("unique", "index")}
    deferred = {label: f"ADD {part.text}" for label, part in indexes.items() if label not in shape.needed}
    if destination.members:
        # Members come and go, so there is no moment at which all the rows are in.
        deferred = {}
    if deferred:
        _require_indexes_to_fit(connection, destination, shape)
    # Write the record first: a table without one would pass for the user's, and never get its deferred indexes.
    write_record(connection, name, replace(record, deferred=deferred, foreign_keys=shape.foreign_keys))
    with _explaining(connection, destination, shape, NAME_IN_USE):
        connection.execute(shape.create_statement(quote(name), marked=destination.has_source_column, without=deferred))


def _require_constraint_names_free(connection: Connection, shape: Shape, fresh: Record) -> None:
    """A database has one namespace for them, and after an edit of `rename` the table's earlier copy is still there."""
    checks = set() if connection.is_mariadb else {label for label in shape.parts if label.startswith("check:")}
    for key in [*shape.foreign_keys, *(shape.parts[label].name for label in checks)]:
        sql = "SELECT TABLE_NAME FROM information_schema.TABLE_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = DATABASE()"
        sql += " AND CONSTRAINT_NAME = %s AND CONSTRAINT_TYPE = %s"
        for holder in connection.column(sql, key, "FOREIGN KEY" if key in shape.foreign_keys else "CHECK"):
            record = read_record(connection, holder)
            if not record or record.workflow != fresh.workflow:
                continue
            # On a MariaDB source, different tables can each have a CHECK of one name, such as CONSTRAINT_1.
            if key in shape.foreign_keys or record.parts == fresh.parts:
                raise TableError(
                    f"the target's {holder}, which this workflow copied earlier, has a constraint named {key} too",
                    remedy=f"If {holder} is this table under an earlier name, drop it on the target. Otherwise"
                    " rename the constraint on the source.",
                )


def _require_indexes_to_fit(connection: Connection, destination: Destination, shape: Shape) -> None:
    """Refuse now what would be refused after the whole copy. By then a better default row format would not help."""
    is_doubtful = any(finding.level == "error" for finding in Limits(connection).findings(destination, shape))
    if is_doubtful and (refusal := Trial(connection).refusal(destination, shape)):
        raise TableError(refusal.cause, remedy=refusal.remedy)


def _adopt(connection: Connection, destination: Destination, shape: Shape, existing: Table, record: Record) -> None:
    name = existing.name
    if problem := unfit(connection, destination, existing, record.parts):
        remedy = remedy_for_unfit(Trial(connection), destination, shape)
        raise TableError(f"the table that is on the target {problem}", remedy=remedy)
    if destination.has_source_column:
        _add_marker(connection, existing)
    types = {column.name.lower(): column.type for column in destination.table.columns}
    declared = {c.name: c.type for c in existing.columns if types.get(c.name.lower(), c.type) != c.type}
    write_record(connection, name, replace(record, user_made=True, declared_types=declared))


def remedy_for_unfit(trial: Trial, destination: Destination, shape: Shape) -> str:
    """Users make a table themselves where the target refuses the source's definition. Dropping it cannot help then."""
    remedy = "Alter it to match the source."
    return remedy if trial.refusal(destination, shape) else f"{remedy} Or: drop it there to have it created."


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
            return f"has {column.name} as {_type_of(other)}, which cannot hold every {_type_of(column)} unchanged"
        collation = collation_on(column.collation, mariadb=connection.is_mariadb)
        if column.name in source.key and other.collation != collation:
            return f"compares key column {column.name} by {other.collation}, and the source by {column.collation}"
    if source.key and {c.lower() for c in existing.key} != {c.lower() for c in source.key}:
        return f"does not have ({', '.join(source.key)}) as its key"
    where = "FROM information_schema.{} WHERE {}_SCHEMA = DATABASE() AND {} = %s"
    if connection.value("SELECT ENGINE " + where.format("TABLES", "TABLE", "TABLE_NAME"), existing.name) != "InnoDB":
        return "is not InnoDB, so its rows could not commit with their progress"
    sql = "SELECT TRIGGER_NAME " + where.format("TRIGGERS", "TRIGGER", "EVENT_OBJECT_TABLE")
    triggers = [name for name in connection.column(sql, existing.name) if not name.startswith(OWN_PREFIX)]
    return f"has trigger {triggers[0]}, which would fire for every copied row" if triggers else None


def _type_of(column: Column) -> str:
    return " ".join(filter(None, [column.type, column.charset, "generated" if column.generated else ""]))
