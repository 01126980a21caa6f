"""Find the rows that change shard without being changed themselves, because an ancestor has moved, come or gone."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from shardferry.connectors.mysql import ancestors, values
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.source import reads
from shardferry.connectors.mysql.source.watches import Descent
from shardferry.connectors.source import Selection, Suspects
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import Table, values_of

# A key that is listed twice is only written twice, so the memory that is spent on avoiding it can be bounded.
_MAX_REMEMBERED_KEYS = 500_000


def add_children(
    connection: Connection, table: Table, changed: Iterable[tuple[Descent, Suspects]], keys: RowBuffer
) -> None:
    """Add the keys of the table's rows under these changed ancestors. Call it inside the batch's snapshot."""
    conditions = dict.fromkeys(each for found in changed for each in _conditions(table.name, *found))
    known = {key for rows in keys for key in values_of(rows, table.key)} if conditions else set()
    for condition in conditions:
        for rows in reads.read_where(connection, Selection(table, table.key_columns), [condition]):
            found = values_of(rows, table.key)
            keys.append(rows.filter(pa.array([key not in known for key in found], pa.bool_())))
            if len(known) < _MAX_REMEMBERED_KEYS:
                known.update(found)


def _conditions(table: str, descent: Descent, suspects: Suspects) -> Iterator[str]:
    links = descent.ancestry.links[: descent.level + 1]
    # The ancestor's own event has the values that the table below it refers to, and the ancestor itself may be gone.
    # A cascade's event has values that the ancestor holds.
    above = links if descent.is_cascade else links[:-1]
    for rows in suspects.values or ():
        yield from (ancestors.descending_from(above, each) for each in values.matching(suspects.columns, rows))
    for column in suspects.columns if suspects.nulled else ():
        yield ancestors.descending_from(above, f"{quote(column.name)} IS NULL")
    if descent.hides_orphans or (suspects.values is None and not descent.is_cascade):
        yield ancestors.lacking_last_ancestor(table, links)
