"""The stored digests that tell whether a table's rows on a target are still those that the config asks for."""

import hashlib
import json
from typing import Any

from shardferry.model.renames import TargetTable
from shardferry.model.stored import to_stored
from shardferry.model.workflow import Expression, Workflow
from shardferry.planning.merges import target_table
from shardferry.planning.streams import TablePlan


def shaping_settings(workflow: Workflow, table: str, expressions: tuple[Expression, ...]) -> dict[str, Any]:
    """For a fingerprint: how the table differs on the target. Only the settings that are in use have an entry."""
    target = target_table(workflow.rename, table)
    settings = {
        "rename": target != TargetTable(table) and target,
        "computed_columns": [[each.column, each.digest] for each in expressions],
        "lake_keep_deleted": workflow.lake_keep_deleted,
        "lake_synced_at": workflow.lake_synced_at,
    }
    return {key: value for key, value in settings.items() if value}


def rebalance_fingerprint(workflow: Workflow, plan: TablePlan, of_rules: str) -> str:
    """Tenants are the same rows whatever else the shards own, so other tenants may come and go in `owns`."""
    return digest([None if workflow.tenants else of_rules, moving_digest(workflow, plan)])


def moving_digest(workflow: Workflow, plan: TablePlan) -> str | None:
    """What must stay as it is while the table is switched. None unless it is renamed, or the workflow a rebalance."""
    if (name := workflow.rename.target_of(plan.table).name) != plan.table:
        return digest([name])
    moving = [{name: to_stored(rows) for name, rows in each.items()} for each in (plan.leaving, plan.arriving)]
    return digest([sorted(stream.key for stream in plan.streams), moving]) if workflow.rebalance else None


def digest(parts: list[Any]) -> str:
    """The hash in a fingerprint. It is stored: any change to it, or to the parts, has every table copied again."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
