"""Plan reverse replication: the streams that carry a switched target's writes back to the source."""

from dataclasses import replace

from shardferry.errors import TableError
from shardferry.model.workflow import REVERSE_SUFFIX, Workflow
from shardferry.planning.catalog import (
    Catalog,
    Entry,
    FilterInForce,
    TableSpec,
    reason_of,
)
from shardferry.planning.fingerprints import digest, rebalance_fingerprint
from shardferry.planning.rebalance import plan_moving
from shardferry.planning.table_rules import TableRules
from shardferry.state import TableFacts
from shardferry.state.cutovers import Cutover, LeftBehind


def reversed_workflow(workflow: Workflow) -> Workflow:
    kept = ("max_keyless_bytes", "parallelism", "lease_seconds", "max_connections", "retry_seconds", "move_id")
    settings = {name: getattr(workflow, name) for name in kept}
    settings["rebalance"] = workflow.rebalance and workflow.rebalance.reversed()
    return Workflow(workflow.name + REVERSE_SUFFIX, workflow.target, workflow.source, is_reverse=True, **settings)


def reversed_catalog(forward: Catalog, cutover: Cutover) -> Catalog:
    """The moved tables with no filter: whatever the application writes on the target must come back."""
    workflow = reversed_workflow(forward.workflow)
    idle = frozenset(shard.name for shard in workflow.giving.shards) - cutover.returning_targets
    blocked = forward.disagreement.reason if forward.disagreement else None
    tables = {name: _as_on_target(entry.facts) for name, entry in forward.entries.items()}
    source, target = TableRules.of_sides(forward.workflow.source, forward.workflow.target, tables)
    entries = {}
    for name in sorted(forward.planned.keys() & {*cutover.tables}):
        facts, forward_spec = forward.entries[name].facts, forward.planned[name]
        try:
            plan = plan_moving(workflow, target, source, name)
        except TableError as error:
            entries[name] = Entry(facts, True, "switched", blocked=reason_of(error))
            continue
        rules = [rule and rule.identity for rule in (plan.source_rule, plan.target_rule)]
        fingerprint = digest([rules, [stream.key for stream in plan.streams]])
        if workflow.rebalance:
            fingerprint = rebalance_fingerprint(workflow, plan, fingerprint)
        # A table that the user made can have an excluded column too. It never got the source's values.
        target_only = {column.lower() for table, column in cutover.target_only if table == name}
        left = (cutover.left_behind or {}).get(name, LeftBehind())
        excluded = forward_spec.excluded.union(target_only, left.excluded)
        left_rows = bool(forward_spec.conditions or left.row_filter or left.initial_filter)
        spec = TableSpec(name, plan, FilterInForce(), FilterInForce(), excluded, 0, fingerprint, idle, left_rows)
        entries[name] = Entry(facts, True, "switched", spec, blocked)
    return Catalog(workflow, entries)


def _as_on_target(facts: TableFacts) -> TableFacts:
    """The table with its two sides' column types swapped."""
    if not facts.target_types:
        return facts
    declared = {name.lower(): kind for name, kind in facts.target_types.items()}
    columns = tuple(replace(column, type=declared.get(column.name.lower(), column.type)) for column in facts.columns)
    return replace(facts, columns=columns, target_types={column.name: column.type for column in facts.columns})
