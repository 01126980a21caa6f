"""Compact and vacuum a workflow's target tables, where its connector needs that."""

from collections.abc import Collection

from shardferry.connectors.registry import target_side
from shardferry.connectors.target import Compaction
from shardferry.engine.removed_values import remaining_values, withheld_columns
from shardferry.planning.move import Move
from shardferry.planning.table_selection import find_tables


def compact(move: Move, patterns: Collection[str] = ()) -> dict[str, Compaction]:
    """Every replicated table, or those that match, by name in the lake. Other kinds of target have nothing to do.

    A pattern may match a table's name on either side.
    """
    if (compact_table := target_side(move.workflow.target.kind).compact) is None:
        return {}
    catalog = move.catalog()
    if patterns:
        of_source = [pattern for pattern in patterns if pattern not in catalog.by_target]
        tables = find_tables(catalog, of_source, catalog.planned) if of_source else []
        names = [*(p for p in patterns if p in catalog.by_target), *(catalog.target_of(t).name for t in tables)]
    else:
        # Removed values are erased even from a table that is no longer replicated.
        names = [*catalog.by_target, *remaining_values(move)]
    workflow = move.identified()
    return {
        name: compact_table(workflow, move.store, name, withheld_columns(catalog, name))
        for name in dict.fromkeys(names)
    }
