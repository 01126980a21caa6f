"""Before one stream alters a table that several fill: see to it that no other's rows are left wrong.

A *former member* is a source table whose rows a merged table has, and that no longer feeds it. No copy would correct
those rows.
"""

from collections.abc import Collection

from shardferry.connectors.members import waits_for_older_member
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.target import all_streams
from shardferry.connectors.mysql.target.naming import members_of, split_origin
from shardferry.connectors.mysql.target.records import Record
from shardferry.connectors.mysql.target.shape import MARKER, Shape, expression_digest
from shardferry.connectors.mysql.values import widens
from shardferry.connectors.target import Destination
from shardferry.errors import TableError
from shardferry.model.schema import Table


def before_altering(
    connection: Connection,
    token: str,
    origin: str,
    destination: Destination,
    existing: Table,
    shape: Shape,
    record: Record,
) -> None:
    """Call it under the table's structure lock. `origin` is that of the stream that is about to alter it."""
    name, old = destination.table.name, {label for label in record.parts if label.startswith("column:")}
    if destination.members:
        begun = all_streams.phases(connection, record.workflow, [name])[name]
        former = _former(begun, destination)
        if origin not in begun and old != {part.label for part in shape.columns} and (older := begun.keys() - former):
            raise waits_for_older_member(name, str(split_origin(min(older))[1]))
        if former and (narrowed := _narrowed_column(destination.table, existing, shape, record)):
            _require_no_rows(connection, name, former, narrowed)
        if former and old - shape.parts.keys():
            # They have not had the DDL, so they are copied again if they are ever replicated again.
            all_streams.outdate_checkpoints(connection, record.workflow, name, former)
    if any(_loses_values(label, destination, shape, record) for label in old):
        # Each stream refills its own rows. One that never saw the config's edit, since that was undone, would not.
        with connection.transaction():
            all_streams.outdate(connection, record.workflow, name, token)


def former_origins(connection: Connection, workflow: str, destination: Destination) -> list[str]:
    """The former members' origins that still have rows. If there are any to look for, it may scan the table."""
    name = destination.table.name
    return _with_rows(connection, name, _former(all_streams.phases(connection, workflow, [name])[name], destination))


def condition_for(connection: Connection, origins: Collection[str]) -> str:
    return f"{MARKER} IN ({', '.join(connection.column('SELECT QUOTE(%s)', each)[0] for each in origins)})"


def _former(origins: Collection[str], destination: Destination) -> set[str]:
    return {each for each in origins if split_origin(each)[1] not in (None, *destination.members)}


def _with_rows(connection: Connection, table: str, origins: Collection[str]) -> list[str]:
    sql = f"SELECT DISTINCT {quote(MARKER)} FROM {quote(table).replace('%', '%%')} WHERE {quote(MARKER)} IN %s"
    return sorted(connection.column(sql, [*origins])) if origins else []


def _narrowed_column(wanted: Table, existing: Table, shape: Shape, record: Record) -> str | None:
    """A column that is about to get a type which may not hold the values that it has."""
    have = {column.name.lower(): column for column in existing.columns}
    for part in shape.columns:
        old, is_changed = have.get(part.name.lower()), record.parts.get(part.label) != part.text
        is_computed = expression_digest(part.text) or expression_digest(record.parts.get(part.label, ""))
        if old and is_changed and not is_computed and not widens(old, wanted.column(part.name)):
            return part.name
    return None


def _require_no_rows(connection: Connection, table: str, origins: Collection[str], column: str) -> None:
    if left := _with_rows(connection, table, origins):
        members = ", ".join(members_of(left))
        raise TableError(
            f"the new type of {column} may not hold the values of the rows that {table} keeps of {members}",
            remedy=f"Save those rows elsewhere and delete them, where {condition_for(connection, left)}. Or correct"
            " them, and give the column its new type on the target yourself.",
        )


def _loses_values(label: str, destination: Destination, shape: Shape, record: Record) -> bool:
    """Whether the column is now excluded, or its expression has come, changed or gone."""
    if label not in shape.parts:
        return label.removeprefix("column:") in destination.excluded or bool(expression_digest(record.parts[label]))
    # An ALTER that was cut short leaves the text empty, and had seen to this before it began.
    before = record.parts[label]
    return bool(before) and expression_digest(before) != expression_digest(shape.parts[label].text)
