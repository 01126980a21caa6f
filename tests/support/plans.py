"""Plan a table with no server."""

from shardferry.model.schema import Column
from shardferry.planning import streams
from shardferry.planning.table_rules import TableRules
from shardferry.state import TableFacts


def plan_table(source, target, table, types, target_types=None):
    """`types` has each column's SQL type, by name."""
    facts = TableFacts(table, tuple(Column(*each) for each in types.items()), target_types=target_types or {})
    return streams.plan_table(*TableRules.of_sides(source, target, {table: facts}), table)
