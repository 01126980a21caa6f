"""Values for `verify`. The server works out what a lake should hold, so that the copy's conversion plays no part."""

import base64
import json
from collections.abc import Iterable

import pyarrow as pa

from shardferry.connectors.postgres.connection import Connection
from shardferry.connectors.postgres.conversion import arrow_type_of, bare, element_of
from shardferry.connectors.postgres.filters import at_clock, bracketed
from shardferry.connectors.postgres.reads import Reader, own_forms, value_of
from shardferry.connectors.verify import WANTED, View, seen, spelled
from shardferry.model.schema import rows_of

_FIRST, _LAST = "0001-01-01", "9999-12-31 23:59:59.999999"
_MICROSECONDS = "(extract(epoch FROM {}) * 1000000)::bigint"
_MOMENTS = {
    "date": "to_char({}::timestamp, 'YYYY-MM-DD')",
    "timestamp without time zone": "to_char({}, 'YYYY-MM-DD HH24:MI:SS.US')",
    "timestamp with time zone": _MICROSECONDS,
}
_OTHERS = {
    "boolean": "{}::text",
    "real": "{}::float8",
    "time without time zone": _MICROSECONDS,
    "bytea": "encode({}, 'base64')",
}


def viewer(connection: Connection, view: View) -> Reader:
    """Pass what it reads through `as_compared`."""
    return Reader(connection, view.table, _fields(view), map(bracketed, view.row_filter), computed=view.expressions)


def as_compared(view: View, batches: Iterable[pa.Table]) -> pa.Table:
    rows = pa.concat_tables([rows_of([*_fields(view)], []), *batches])
    arrays = {field: rows[field].combine_chunks() for field in rows.column_names}
    return pa.table(arrays | {seen(c): _as_spelled(c.type, arrays[seen(c)]) for c in view.compared})


def _fields(view: View) -> dict[str, str]:
    fields = own_forms(view.placing, view.expressions)
    fields |= {seen(c): _lake_value_sql(c.type, value_of(c, view.expressions)) for c in view.compared}
    if view.initial_filter:
        fields[WANTED] = f"(({' AND '.join(at_clock(each, view.clock) for each in view.initial_filter)}) IS TRUE)::int"
    return fields


def _lake_value_sql(kind: str, value: str) -> str:
    """SQL that computes what a lake should hold for the expression `value`, whose type is `kind`."""
    if element := element_of(kind):
        item = _lake_value_sql(element, "item")
        # Unlike a cast to text, format() prints a value as its type does.
        printed = f"CASE WHEN num_nulls({item}) = 0 THEN format('%s', {item}) END"
        items = f"SELECT {printed} FROM (SELECT unnest({value}) AS item) AS items"
        return f"CASE WHEN {value} IS NOT NULL THEN to_json(ARRAY({items})) END"
    if pa.types.is_decimal(arrow_type_of(kind)):
        return f"replace(nullif({value}, 'NaN')::text, '.', '')::numeric"
    if (name := bare(kind)) in _MOMENTS:
        held = f"CASE WHEN {value} = 'infinity' THEN '{_LAST}' WHEN {value} = '-infinity' THEN '{_FIRST}'"
        held += f" WHEN {value} BETWEEN '{_FIRST}' AND '{_LAST}' THEN {value} END"
        return _MOMENTS[name].format(f"({held})::{name}")
    return _OTHERS.get(name, "{}").format(value)


def _as_spelled(kind: str, values: pa.Array) -> pa.Array:
    """The server's answer to `_lake_value_sql`, as `spelled` gives the lake's value."""
    if element := element_of(kind):
        lists = pa.array([v and json.loads(v) for v in values.to_pylist()], pa.list_(pa.large_binary()))
        items = _as_spelled(element, lists.values).cast(pa.binary())
        return spelled(pa.ListArray.from_arrays(lists.offsets, items, mask=lists.is_null()))
    if kind in ("real", "double precision"):
        return spelled(pa.array([v and float(v) for v in values.to_pylist()], pa.float64()))
    if kind == "bytea":
        return pa.array([v and base64.b64decode(v) for v in values.to_pylist()], pa.large_binary())
    return values
