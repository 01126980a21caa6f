"""Plan reverse replication: the streams that carry a switched target's writes back to the source."""

from dataclasses import replace

from shardferry.errors import TableError
from shardferry.model.workflow import REVERSE_SUFFIX, Keyspace, Workflow
from shardferry.patterns import PatternMap, TablePattern
from shardferry.planning.catalog import Catalog, Entry, FilterInForce, TableSpec, digest, reason_of
from shardferry.planning.streams import TablePlan, plan_table
from shardferry.sharding import Rule, Sharding
from shardferry.state.cutovers import Cutover, LeftBehind


def reversed_workflow(workflow: Workflow) -> Workflow:
    kept = ("max_keyless_bytes", "parallelism", "lease_seconds", "max_connections", "retry_seconds")
    settings = {name: getattr(workflow, name) for name in kept}
    return Workflow(workflow.name + REVERSE_SUFFIX, workflow.target, workflow.source, is_reverse=True, **settings)


def reversed_catalog(forward: Catalog, cutover: Cutover) -> Catalog:
    """The moved tables with no filter: whatever the application writes on the target must come back."""
    workflow = reversed_workflow(forward.workflow)
    idle = frozenset(shard.name for shard in workflow.source.shards) - cutover.returning_targets
    blocked = forward.disagreement.reason if forward.disagreement else None
    entries = {}
    for name in sorted(forward.planned.keys() & {*cutover.tables}):
        facts, forward_spec = forward.entries[name].facts, forward.planned[name]
        try:
            plan = _reversed_plan(forward, forward_spec)
        except TableError as error:
            entries[name] = Entry(facts, True, "switched", blocked=reason_of(error))
            continue
        rules = [rule and rule.identity for rule in (plan.source_rule, plan.target_rule)]
        fingerprint = digest([rules, [stream.key for stream in plan.streams]])
        # A table that the user made can have an excluded column too. It never got the source's values.
        target_only = {column.lower() for table, column in cutover.target_only if table == name}
        left = (cutover.left_behind or {}).get(name, LeftBehind())
        excluded = forward_spec.excluded.union(target_only, left.excluded)
        left_rows = bool(forward_spec.conditions or left.row_filter or left.initial_filter)
        spec = TableSpec(name, plan, FilterInForce(), FilterInForce(), excluded, 0, fingerprint, idle, left_rows)
        entries[name] = Entry(facts, True, "switched", spec, blocked)
    return Catalog(workflow, entries)


def _reversed_plan(forward: Catalog, spec: TableSpec) -> TablePlan:
    """From the forward plan's own rules, since a qualified pattern need not match with the sides swapped."""

    def ruled(keyspace: Keyspace, rule: Rule | None) -> Keyspace:
        sharding = None if rule is None else Sharding(PatternMap(((TablePattern.literal(spec.name), rule),)))
        return replace(keyspace, sharding=sharding)

    facts, workflow = forward.entries[spec.name].facts, forward.workflow
    types = {column.name: column.type for column in facts.columns}
    declared = {name.lower(): kind for name, kind in facts.target_types.items()}
    return plan_table(
        ruled(workflow.target, spec.plan.target_rule),
        ruled(workflow.source, spec.plan.source_rule),
        spec.name,
        {name: declared.get(name.lower(), kind) for name, kind in types.items()},
        types,
    )
