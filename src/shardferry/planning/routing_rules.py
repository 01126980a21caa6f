"""Keep a workflow's routes in step with its tables and its cutover."""

from shardferry.model.workflow import Workflow
from shardferry.planning.move import Move
from shardferry.sharding import KeyRange
from shardferry.spans import SpanEntry
from shardferry.spans.keys import table_span
from shardferry.state.cutovers import Cutover
from shardferry.state.routes import RoutingRule, save_routes


def record_routes(move: Move) -> None:
    """A target with no cutover has no routes. Those of a cancelled move stay on the source."""
    catalog = move.catalog()
    if not move.workflow.target.capabilities.cuts_over or catalog.cutover.is_cancelled:
        return

    def wanted(cutover: Cutover) -> list[SpanEntry[RoutingRule]]:
        homes = _homes(move.workflow, cutover)
        tables = cutover.tables or catalog.planned
        return [SpanEntry(table_span(move.name, table, keyrange), home) for table in tables for keyrange, home in homes]

    save_routes(move.store, move.name, wanted)


def _homes(workflow: Workflow, cutover: Cutover) -> list[tuple[KeyRange, RoutingRule]]:
    source, target = workflow.source, workflow.target
    homes = [(target.shard(name).keyrange or KeyRange(), RoutingRule(target.name, name)) for name in cutover.targets]
    for shard in source.shards:
        if shard.name not in cutover.sources:
            if shard.keyrange is None and len(source.shards) > 1:
                return [(KeyRange(), RoutingRule(source.name, None))]
            homes.append((shard.keyrange or KeyRange(), RoutingRule(source.name, shard.name)))
    return homes
