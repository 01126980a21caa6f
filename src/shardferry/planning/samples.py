"""Samples of a source shard's rows, for judging what the config says of them."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

import pyarrow as pa

from shardferry.connectors.registry import open_source
from shardferry.connectors.source import Selection
from shardferry.model.schema import Column, rows_of, values_of
from shardferry.model.workflow import Shard, Workflow
from shardferry.planning.orphan_search import open_constraints
from shardferry.planning.routing import Route

# Takes a table, the columns to read, the most rows to read at one place, and the seconds that it has. Returns rows
# that the copy would read, each once. It may raise SchemaChanged.
Sampler = Callable[[Route, Sequence[Column], int, float], pa.Table]


@contextmanager
def open_sampler(workflow: Workflow, shard: Shard) -> Iterator[Sampler]:
    """Over one connection. Only a kind that cuts over can be read from anywhere but its lowest keys."""
    if shard.capabilities.cuts_over:
        with open_constraints(workflow, shard, on_primary=False) as constraints:

            def spread(route: Route, columns: Sequence[Column], limit: int, seconds: float) -> pa.Table:
                selection = Selection(route.table, tuple(columns), tuple(text for _, text in route.spec.conditions))
                sharding = {name for rule in route.spec.plan.sharded_rules for name in rule.own_columns}
                return _distinct(columns, constraints.sample(selection, sharding, limit, time.monotonic() + seconds))

            yield spread
        return
    with closing(open_source(shard, workflow)) as source:

        def lowest(route: Route, columns: Sequence[Column], limit: int, _: float) -> pa.Table:
            if not route.table.key:
                return _distinct(columns, [])  # It could only be read whole.
            selection = Selection(route.table, tuple(columns), route.spec.row_filter.conditions)
            chunk = source.read_chunk(selection, None, limit, route.spec.initial_filter.conditions, time.time())
            return _distinct(columns, chunk.rows)

        yield lowest


def _distinct(columns: Sequence[Column], batches: Iterable[pa.Table]) -> pa.Table:
    fields = [column.field for column in columns]
    return rows_of(fields, dict.fromkeys(row for rows in batches for row in values_of(rows, fields)))
