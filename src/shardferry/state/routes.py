"""Which shard takes each table's writes: a span store of its own.

A span is its shard's keyrange. Where shards own buckets, it only keeps the entries apart, and the config has the rest.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shardferry.model.stored import from_stored, stored, to_stored
from shardferry.spans import SpanEntry, SpanStore
from shardferry.spans.keys import workflow_span
from shardferry.spans.settings import Codec
from shardferry.state.cutovers import Cutover, read_cutover
from shardferry.state.store import ControlStore


@stored("keyspace shard")
@dataclass(frozen=True)
class RoutingRule:
    """Where a span's writes go. `shard` is None in a keyspace sharded by hand, where only the application knows it."""

    keyspace: str
    shard: str | None


_CODEC = Codec(lambda rule: json.dumps(to_stored(rule)), lambda text: from_stored(RoutingRule, json.loads(text)))


def route_store(store: ControlStore, workflow: str) -> SpanStore[RoutingRule]:
    return SpanStore(store.engine, "routes", codec=_CODEC).scoped(workflow)


def save_routes(
    store: ControlStore, workflow: str, wanted: Callable[[Cutover], Sequence[SpanEntry[RoutingRule]]]
) -> None:
    """The cutover record is read under the routes' lock, so a slow writer cannot bring old routes back."""
    route_store(store, workflow).reconcile(
        workflow_span(workflow), lambda connection: wanted(read_cutover(connection, workflow))
    )
