"""A snapshot asset's filters as run config: prefilled from the YAML, and stored when a user edits them."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from shardferry.config import Workflow
from shardferry.planning.catalog import FILTER_KINDS
from shardferry.planning.move import Move
from shardferry.planning.table_selection import override_filters, reset_filters
from shardferry.state import FilterKind

_FILTER_DESCRIPTIONS = {
    "row_filters": "A condition by table pattern. It holds in the snapshot and ever after.",
    "initial_snapshot_filters": "A condition by table pattern. It thins out the copy only.",
}


def configured_filters(workflow: Workflow) -> dict[FilterKind, dict[str, str]]:
    return {
        kind: {p.text: (f and f.condition(workflow.source)) or "" for p, f in getattr(workflow, kind).entries}
        for kind in FILTER_KINDS
    }


def filter_schema(workflow: Workflow) -> dict[str, Any]:
    lasting = "What you change here lasts until it is reset. An empty filter is none."
    schema: dict[str, Any] = {
        kind: dg.Field({str: dg.Noneable(str)}, filters, description=f"{_FILTER_DESCRIPTIONS[kind]} {lasting}")
        for kind, filters in configured_filters(workflow).items()
    }
    return schema | {"reset_filters": dg.Field([str], [], description="Tables that go back to the YAML's filters.")}


def apply_filters(move: Move, prefilled_from: Workflow, run_config: Mapping[str, Any]) -> list[str]:
    """Store the filters that the user edited in the run config, and return the tables whose filters changed.

    An entry that still has its prefilled text changes nothing, even if the YAML has changed since.
    """
    edited = {
        kind: {pattern: sql for pattern, sql in run_config[kind].items() if prefilled.get(pattern) != (sql or "")}
        for kind, prefilled in configured_filters(prefilled_from).items()
    }
    reset = reset_filters(move, run_config["reset_filters"]) if run_config["reset_filters"] else []
    return sorted({*reset, *override_filters(move, edited)})
