"""The one schema that every in-memory table has, and its rows as Arrow tables.

A row is (id, n, note): two integers, and a text that may be None. A value's own form is its text in UTF-8, and a
cursor is an id as text.
"""

import operator
import re

from shardferry.connectors.verify import seen
from shardferry.errors import TableError
from shardferry.model.schema import Column, Table, rows_of, values_of

COLUMNS = (Column("id", "bigint", nullable=False), Column("n", "bigint", nullable=False), Column("note", "text"))
_NAMES = [column.name for column in COLUMNS]
_OPERATORS = {"<": operator.lt, "<=": operator.le, "=": operator.eq, ">=": operator.ge, ">": operator.gt}


def table_named(name):
    return Table(name, COLUMNS, ("id",), definition=name, unique_columns=("id",))


def encode(rows, columns, fields=None):
    places = [_NAMES.index(column.name) for column in columns]
    values = [[None if row[at] is None else str(row[at]).encode() for at in places] for row in rows]
    return rows_of(fields or [column.field for column in columns], values)


def encode_view(rows, view):
    fields = [*(column.field for column in view.placing), *map(seen, view.compared)]
    return encode(rows, [*view.placing, *view.compared], fields)


def encode_ids(ids):
    return encode([(id,) for id in ids], COLUMNS[:1])


def decode(batch):
    """An excluded column is None."""
    for row in batch.to_pylist():
        id, n, note = map(row.get, _NAMES)
        yield int(id), n and int(n), None if note is None else note.decode()


def decode_ids(batch):
    return [int(id) for (id,) in values_of(batch, ["id"])]


def matching(rows, columns, values):
    """The rows that hold one of `values` in `columns`."""
    fields = [column.field for column in columns]
    wanted = set(values_of(values, fields))
    return [row for row, its in zip(rows, values_of(encode(rows, columns), fields)) if its in wanted]


def page_of(ids, after, up_to, limit):
    """The first ids between two cursors, and the cursor to go on from if the limit left some out."""
    inside = sorted(id for id in ids if (after is None or id > int(after)) and (up_to is None or id <= int(up_to)))
    return inside[:limit], str(inside[limit - 1]) if len(inside) > limit else None


def parse_filter(condition):
    """A filter compares `id` or `n` with a number. Returns a function that tells whether a row passes."""
    found = re.fullmatch(r"(id|n) (<|<=|=|>=|>) (-?\d+)", condition)
    if not found:
        raise TableError(f"the filter {condition!r} cannot be read", remedy="Write one like `n >= 5`.")
    at, compare, number = _NAMES.index(found[1]), _OPERATORS[found[2]], int(found[3])
    return lambda row: compare(row[at], number)


def passing(rows, conditions):
    filters = [*map(parse_filter, conditions)]
    return [row for row in rows if all(passes(row) for passes in filters)]
