"""A table's sharding rules as `plan` and Dagster show them."""

from typing import Any

from shardferry.model.workflow import Workflow
from shardferry.planning.streams import TablePlan
from shardferry.sharding import Rule, Sharded


def rule_texts(workflow: Workflow, plan: TablePlan) -> tuple[str, str]:
    """The source's rule and the target's, as in `parent(orders, by: order_id), then mod(user_id, count: 4)`."""
    source, target = (
        _text(rule) if rule else "not sharded" if len(keyspace.shards) == 1 else "none"
        for keyspace, rule in ((workflow.source, plan.source_rule), (workflow.target, plan.target_rule))
    )
    return source, target


def rule_json(rule: Rule | None) -> dict[str, Any] | None:
    """With `parents`, the vindex and its columns are those of the last of them."""
    if rule is None:
        return None
    if not isinstance(rule, Sharded):
        return {"vindex": str(rule), "columns": [], "params": {}, "null_shard": None, "parents": []}
    return {
        "vindex": rule.vindex.type,
        "columns": [*rule.columns],
        "params": rule.vindex.params,
        "null_shard": rule.null_shard and rule.null_shard.name,
        "parents": parents_json(rule),
    }


def parents_json(rule: Sharded) -> list[dict[str, Any]]:
    return [
        {"table": link.parent, "join": dict(zip(link.columns, link.parent_columns)), "null_shard": shard and shard.name}
        for link, shard in zip(rule.links, rule.orphan_shards)
    ]


def _text(rule: Rule) -> str:
    if not isinstance(rule, Sharded):
        return str(rule)
    parents = [
        f"parent({link.parent}, by: {' and '.join(link.columns)}{f', null_shard: {shard.name}' if shard else ''})"
        for link, shard in zip(rule.links, rule.orphan_shards)
    ]
    nulls = f" with null_shard {rule.null_shard.name}" if rule.null_shard else ""
    return ", then ".join([*parents, f"{Sharded(rule.vindex, rule.columns)}{nulls}"])
