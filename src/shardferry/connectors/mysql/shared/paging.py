"""Page through a table's moving rows in key order, by an index that starts with their sharding column."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.mysql import catalog, values
from shardferry.connectors.mysql.connection import STATEMENT_TIMEOUTS, Connection, ignoring
from shardferry.connectors.mysql.definition import Part, parse_definition
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.shared import conditions
from shardferry.model.moving_rows import MovingRows
from shardferry.model.schema import Column, rows_of

# Unless the index is in key order, each page sorts all the tenants' remaining keys. Once that takes this long they are
# millions, and walking the table's own key costs less.
_SORT_SECONDS = 1.0
# By connection, the tables for which it has come to that.
_too_large: WeakKeyDictionary[Connection, set[str]] = WeakKeyDictionary()


def next_keys(
    connection: Connection,
    table: str,
    key: Sequence[Column],
    moving: MovingRows | None,
    bounds: Sequence[str],
    order: str,
    limit: int,
) -> pa.Table | None:
    """The first keys of moving rows within the bounds. None if the caller must walk the table's key instead."""
    if moving is None or not moving.is_listed or table in _too_large.get(connection, ()):
        return None
    root = moving.links[-1].parent if moving.links else table
    if (index := leading_index(connection, root, [moving.column])) is None:
        return None
    name, hint, links = quote(table), f"FORCE INDEX ({quote(index.name)})", moving.links
    if links:
        ancestors = [f"{quote(link.parent)} AS {conditions.alias(level)}" for level, link in enumerate(links)]
        tables = " STRAIGHT_JOIN ".join([f"{ancestors[-1]} {hint}", *reversed(ancestors[:-1]), name])
        where = " AND ".join([conditions.ancestor_test(moving), *conditions.joins(links, name)])
        listed = ", ".join(f"{name}.{quote(column.name)}" for column in key)
        source, terms = f"(SELECT {listed} FROM {tables} WHERE {where}) AS {name}", ["TRUE", *bounds]
    else:
        source, terms = f"{name} {hint}", [conditions.is_moving(moving, table), *bounds]
    sql = f"{connection.select_within(_SORT_SECONDS)} {values.select_list(key)} FROM {source}"
    with ignoring(*STATEMENT_TIMEOUTS):
        found = connection.select(f"{sql} WHERE {' AND '.join(terms)} {order} LIMIT {limit:d}", values.fields(key))
        return pa.concat_tables([rows_of(values.fields(key), []), *found])
    _too_large.setdefault(connection, set()).add(table)
    return None


def moving_keys(
    connection: Connection, table: str, key: Sequence[Column], moving: MovingRows, cursor: str | None, limit: int
) -> tuple[pa.Table, str | None]:
    """The keys of up to `limit` moving rows after the cursor, and the cursor to go on from. It is None at the end."""
    bounds, order = [values.after(key, cursor)] if cursor else [], values.order_by(key)
    fields, is_moving = values.fields(key), "\0is moving"
    page = keys = next_keys(connection, table, key, moving, bounds, order, limit)
    if page is None or keys is None:
        sql = f"SELECT {values.select_list(key)}, {conditions.moving_state(moving, table)} FROM {quote(table)}"
        found = connection.select(
            f"{sql} WHERE {bounds[0] if bounds else 'TRUE'} {order} LIMIT {limit:d}", [*fields, is_moving]
        )
        page = pa.concat_tables([rows_of([*fields, is_moving], []), *found])
        keys = page.filter(pc.equal(page[is_moving], b"1")).select(fields)
    return keys, values.cursor_at(key, page) if page.num_rows == limit else None


def leading_index(connection: Connection, table: str, columns: Sequence[str]) -> Part | None:
    """A usable index that begins with these columns. The primary key comes first, and then the shortest."""
    shown, wanted = catalog.show_create(connection, connection.database, table), {name.lower() for name in columns}
    indexes = [
        index
        for index in (parse_definition(shown[0]).of_kind("primary", "unique", "index") if shown else ())
        if {term[0].value.lower() for term in index.terms[: len(wanted)] if term[0].kind == "name"} == wanted
        if not {"INVISIBLE", "IGNORED", "FULLTEXT", "SPATIAL", "HASH"} & {*index.words}
    ]
    return min(indexes, key=lambda index: (index.kind != "primary", len(index.terms)), default=None)
