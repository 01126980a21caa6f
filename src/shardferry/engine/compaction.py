"""Compact and vacuum a workflow's target tables, where its connector needs that."""

from collections.abc import Collection

from shardferry.connectors.registry import target_side
from shardferry.connectors.target import Compaction
from shardferry.planning.move import Move
from shardferry.planning.table_selection import find_tables


def compact(move: Move, patterns: Collection[str] = ()) -> dict[str, Compaction]:
    """Every replicated table, or those that match. Other kinds of target have nothing to do."""
    if (compact_table := target_side(move.workflow.target.kind).compact) is None:
        return {}
    catalog = move.catalog()
    tables = find_tables(catalog, patterns, catalog.planned) if patterns else catalog.planned
    workflow = move.identified()
    return {table: compact_table(workflow, move.store, table) for table in tables}
