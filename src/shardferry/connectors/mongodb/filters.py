"""A user's filter, in Extended JSON, as a query. Changed documents are read again by the same query."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import bson
from bson import DatetimeMS, json_util
from bson.errors import BSONError

from shardferry.connectors.filters import unstable_filter
from shardferry.connectors.mongodb.documents import JSON
from shardferry.errors import TableError

Query = dict[str, Any]

_CLOCKS = ("$$NOW", "$$CLUSTER_TIME")
_UNSTABLE = {
    **dict.fromkeys(_CLOCKS, "time"),
    **dict.fromkeys(("$rand", "$sampleRate"), "chance"),
    **dict.fromkeys(("$where", "$function"), "JavaScript"),
}


def parse(condition: str) -> Query:
    try:
        query = json.loads(condition, object_pairs_hook=_object)
        if isinstance(query, dict):
            bson.encode(query)
            return query
        problem = "it is not an object"
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError, BSONError) as error:
        problem = str(error)
    raise TableError(
        f"its filter is no query in Extended JSON: {problem}",
        remedy='Put names in double quotes, and write {"$oid": "..."} or {"$date": "2026-01-31T00:00:00Z"}.',
    )


def check_lasting(query: Query) -> None:
    """A document is tested only when it changes, so nothing else may change the answer."""
    for word in _words(query):
        if word in _UNSTABLE:
            raise unstable_filter(_UNSTABLE[word], word, "the document's own fields")


def at_time(conditions: Sequence[str], clock: float) -> list[Query]:
    """The conditions as queries, with `$$NOW` replaced by this time, so that it is the same for a whole copy."""

    def fixed(value: Any, *, in_expression: bool) -> Any:
        if isinstance(value, dict):
            inner = {name: name == "$expr" or (in_expression and name != "$literal") for name in value}
            return {name: fixed(each, in_expression=inner[name]) for name, each in value.items()}
        if isinstance(value, list):
            return [fixed(each, in_expression=in_expression) for each in value]
        return DatetimeMS(int(clock * 1000)) if in_expression and value == "$$NOW" else value

    return [fixed(parse(condition), in_expression=False) for condition in conditions]


def _object(pairs: list[tuple[str, Any]]) -> Any:
    found = dict(pairs)
    if len(found) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"{next(name for name in found if names.count(name) > 1)} stands twice in one object")
    # The driver would take the operator for an old spelling of a value, and drop the operators beside it.
    return found if "$regex" in found else json_util.object_hook(found, JSON)


def _words(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _words(each)
    elif isinstance(value, str) and value in _CLOCKS:
        yield value
