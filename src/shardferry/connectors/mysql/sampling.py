"""Read a few rows from all over a table, by index look-ups alone."""

import time
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from shardferry.connectors.mysql import values
from shardferry.connectors.mysql.connection import STATEMENT_TIMEOUTS, Connection, ignoring
from shardferry.connectors.mysql.definition import Part, key_index, parse_definition
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.source.filters import bracketed
from shardferry.connectors.source import Selection
from shardferry.model.schema import INTEGER_KINDS, Table, rows_of

# An integer key's range is cut into this many parts, and each is read from its start.
_PARTS = 4


def sample(
    connection: Connection, selection: Selection, ends_of: Collection[str], limit: int, deadline: float
) -> Iterator[pa.Table]:
    """See `Constraints.sample`."""
    table, fields = selection.table, values.fields(selection.columns)
    filters = [bracketed(condition) for condition in selection.row_filter]

    def select() -> str:
        # To the server, a limit of 0 is none.
        return connection.select_within(max(deadline - time.monotonic(), 0.001))

    def read(index: Part | None, bounds: Sequence[str] = (), *, backwards: bool = False) -> pa.Table:
        hint = order = ""
        if index:
            first = index.mentions[0]
            hint = f"FORCE INDEX ({quote(index.name)})"
            order = f"ORDER BY {quote(first)}{' DESC' if backwards else ''}"
        where = " AND ".join([*bounds, *filters]) or "TRUE"
        sql = f"{select()} {values.select_list(selection.columns)} FROM {quote(table.name)} {hint} WHERE {where}"
        return pa.concat_tables([rows_of(fields, []), *connection.select(f"{sql} {order} LIMIT {limit:d}", fields)])

    key = key_index(table)
    by_column = {index.mentions[0]: index for index in _ordered_indexes(table) if index.mentions[0] in ends_of}
    by_column |= {key.mentions[0]: key} if key else {}
    # A filter is the user's SQL, and must change nothing.
    with ignoring(*STATEMENT_TIMEOUTS), connection.transaction("START TRANSACTION READ ONLY"):
        yield (lowest := read(key))
        if lowest.num_rows < limit:
            return
        for index in by_column.values():
            yield read(index, backwards=True)
            if index != key:
                yield read(index)
        if key and table.key_columns[0].kind in INTEGER_KINDS:
            name = quote(table.key[0])
            [ends] = connection.query(f"{select()} MIN({name}), MAX({name}) FROM {quote(table.name)}")
            low, high = (int(end or 0) for end in ends)
            for part in range(1, _PARTS):
                yield read(key, [f"{name} >= {low + (high - low) * part // _PARTS}"])


def is_indexed(table: Table, columns: Collection[str]) -> bool:
    wanted = {name.lower() for name in columns}
    starts = (index.terms[: len(wanted)] for index in _usable_indexes(table))
    return any({term[0].value.lower() for term in start} == wanted for start in starts)


def _usable_indexes(table: Table) -> Iterator[Part]:
    for index in parse_definition(table.definition).of_kind("primary", "unique", "index"):
        if not {"INVISIBLE", "IGNORED", "FULLTEXT", "SPATIAL", "VECTOR", "PERIOD"} & {*index.words}:
            yield index


def _ordered_indexes(table: Table) -> Iterator[Part]:
    """Those that begin with a whole column, and so can give the rows in its order."""
    return (index for index in _usable_indexes(table) if len(index.terms[0]) == 1)
