"""What a lake should hold for a PostgreSQL value, worked out by the server and not by the copy's conversion."""

import base64
import json

import pyarrow as pa

from shardferry.connectors.postgres.conversion import arrow_type_of, bare, element_of
from shardferry.connectors.verify import spelled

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


def lake_value_sql(kind: str, value: str) -> str:
    """SQL that computes what a lake should hold for the expression `value`, whose type is `kind`."""
    if element := element_of(kind):
        item = lake_value_sql(element, "item")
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


def as_spelled(kind: str, values: pa.Array) -> pa.Array:
    """The server's answer to `lake_value_sql`, as `spelled` gives the lake's value."""
    if element := element_of(kind):
        lists = pa.array([v and json.loads(v) for v in values.to_pylist()], pa.list_(pa.large_binary()))
        items = as_spelled(element, lists.values).cast(pa.binary())
        return spelled(pa.ListArray.from_arrays(lists.offsets, items, mask=lists.is_null()))
    if kind in ("real", "double precision"):
        return spelled(pa.array([v and float(v) for v in values.to_pylist()], pa.float64()))
    if kind == "bytea":
        return pa.array([v and base64.b64decode(v) for v in values.to_pylist()], pa.large_binary())
    return values
