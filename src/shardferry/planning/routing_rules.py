"""Keep a workflow's routing rules, which say where each key is written, in step with its tables and its cutover."""

from shardferry.model.workflow import Workflow
from shardferry.planning.catalog import Catalog
from shardferry.sharding import KeyRange, even_ranges
from shardferry.spans import SpanEntry
from shardferry.spans.keys import table_span
from shardferry.state import ControlStore
from shardferry.state.cutovers import Cutover
from shardferry.state.routes import RoutingRule, save_routes


def record_routes(catalog: Catalog, store: ControlStore) -> None:
    """A target that cannot be switched to has no rules. Those of a cancelled move go on naming the source."""
    workflow = catalog.workflow
    if not workflow.target.capabilities.cuts_over or catalog.cutover.is_cancelled:
        return

    def wanted(cutover: Cutover) -> list[SpanEntry[RoutingRule]]:
        rules, tables = _rules(workflow, cutover), cutover.tables or catalog.planned
        return [SpanEntry(table_span(workflow.name, table, keys), rule) for table in tables for keys, rule in rules]

    save_routes(store, workflow.name, wanted)


def _rules(workflow: Workflow, cutover: Cutover) -> list[tuple[KeyRange, RoutingRule]]:
    source, target = workflow.source, workflow.target
    sources, targets = _taking_writes(workflow, cutover)
    rules = [(target.shard(name).possible_ids, RoutingRule(target.name, name)) for name in targets]
    for shard in source.shards:
        if shard.name in sources:
            if shard.keyrange is None and len(source.shards) > 1:
                return [(KeyRange(), RoutingRule(source.name, None))]
            rules.append((shard.possible_ids, RoutingRule(source.name, shard.name)))
    may_overlap = source.has_buckets or target.has_buckets or workflow.tenants
    if targets and len(rules) > len(targets) and may_overlap:
        # The slots of two keyspaces overlap, and spans may not. A slot means nothing, so deal out new ones.
        return [(slot, rule) for slot, (_, rule) in zip(even_ranges(len(rules)), rules)]
    return rules


def _taking_writes(workflow: Workflow, cutover: Cutover) -> tuple[set[str], list[str]]:
    """The source shards and the target shards that have routes. A database that is in both has one, and not two."""
    sources = {shard.name for shard in workflow.giving.shards} - {*cutover.sources}
    targets = [*cutover.targets]
    if workflow.rebalance and not workflow.tenants:
        is_all_switched = not sources
        for ours, theirs in workflow.rebalance.same_databases:
            if is_all_switched or ours in cutover.sources or theirs in cutover.targets:
                targets.append(theirs)
            else:
                sources.add(ours)
    return sources, [*dict.fromkeys(targets)]
