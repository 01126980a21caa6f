"""Compact and vacuum a workflow's lake."""

from collections.abc import Collection

from shardferry.targets.lake.upkeep import Upkeep, compact_table
from shardferry.workflow.choices import find_tables
from shardferry.workflow.move import Move


def compact(move: Move, patterns: Collection[str] = ()) -> dict[str, Upkeep]:
    """Every replicated table, or those that match. A workflow into MySQL has nothing to do."""
    if move.workflow.target.kind != "lake":
        return {}
    catalog = move.catalog()
    tables = find_tables(catalog, patterns, catalog.planned) if patterns else catalog.planned
    workflow = move.identified()
    return {table: compact_table(workflow, move.store, table) for table in tables}
