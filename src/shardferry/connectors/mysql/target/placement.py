"""Let a target table take rows from other source shards than it did, after the source's description was corrected.

Each stream deletes the rows that it takes for its own, so two streams must never write under different placements.
The new one is therefore recorded in a transaction that takes every other stream's claim, and has all of them copy
again. A stream that still runs under the old config can then only change the placement back, in the same way.
"""

import re
from dataclasses import replace
from typing import NamedTuple, Self

from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.fence.stream_guard import require_stream_may_write
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.target import all_streams
from shardferry.connectors.mysql.target.records import Record, write_record
from shardferry.connectors.mysql.target.shape import MARKER
from shardferry.connectors.target import Destination
from shardferry.errors import TableError


class _Placement(NamedTuple):
    """The parts of `Destination.placement`, which is stored as text."""

    # By source shard.
    databases: dict[str, str]
    # Empty unless the values of a row tell which of several sources it came from. It lacks a rule's details, from
    # the first `[` on: the rows that are in have passed the old ones, and a new copy checks them against the new.
    told_apart: str
    # Which source tables feed it, if not the one of its own name.
    tables: str

    @classmethod
    def parse(cls, text: str) -> Self:
        tables, _, rest = text.partition(", from ") if text.startswith("as ") else ("", "", text)
        origins, _, told_apart = rest.partition(", told apart by ")
        return cls(dict(re.findall(r"(\S+) \((.*?)\)(?:, | to )", origins)), told_apart.partition("[")[0], tables)


def require_may_change(connection: Connection, destination: Destination, record: Record) -> None:
    has_rows = connection.query(f"SELECT 1 FROM {quote(destination.table.name)} LIMIT 1")
    if has_rows and not _rows_may_stay(destination, record):
        raise TableError(
            f"its rows on the target came {record.placement}, and would now come {destination.placement}",
            remedy="Restore the config. Or: drop the table on the target to copy it anew.",
        )


def change(connection: Connection, token: str, destination: Destination, record: Record) -> Record:
    """Call it under the table's structure lock, and with its marker column in place if it is to have one."""
    name = destination.table.name
    has_key = bool(destination.table.key)
    new = replace(record, placement=destination.placement, sources=list(destination.sources), has_key=has_key)
    with connection.transaction():
        # This waits for the commits that are under way, so no row can arrive after the look that follows.
        all_streams.outdate(connection, record.workflow, name, token)
        require_stream_may_write(connection, name)
        require_may_change(connection, destination, record)
        if destination.has_source_column and len(record.sources) == 1 and not destination.members:
            connection.execute(f"UPDATE {quote(name)} SET {quote(MARKER)} = %s", record.sources[0])
        write_record(connection, name, new)
    return new


def _rows_may_stay(destination: Destination, record: Record) -> bool:
    """Whether every row came from a database that still feeds the table, so that its new copy accounts for the row."""
    old, new = _Placement.parse(record.placement), _Placement.parse(destination.placement)
    if old.tables != new.tables:
        return False
    # A name with odd characters may not be read whole, and nothing can then be told.
    if old.databases.keys() != {*record.sources} or not old.databases.items() <= new.databases.items():
        return False
    if destination.is_filtered or record.has_key != bool(destination.table.key):
        return False  # Under an initial filter, a new copy would not bring back a row that was deleted by mistake.
    ways = {each.told_apart for each in (old, new) if len(each.databases) > 1}
    return len(ways) <= 1 and not (record.has_key and "" in ways)
