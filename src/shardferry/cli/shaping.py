"""How commands show renamed tables and computed columns. They show no SQL, which may hold a salt."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardferry.planning.catalog import Catalog, Entry

# More members than this, of which the same holds, are shown as one.
MAX_MEMBERS = 4


def members_text(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= MAX_MEMBERS else f"{names[0]} and {len(names) - 1:,} more"


def merged_json(catalog: "Catalog") -> dict[str, list[str]]:
    """The members of each merged table."""
    return {name: members for name, members in catalog.by_target.items() if name in catalog.workflow.rename.merged}


def table_json(catalog: "Catalog", entry: "Entry") -> dict[str, Any]:
    target = catalog.target_of(entry.facts.name).name if entry.chosen else None
    return {"target_table": target, "computed_columns": computed_json(entry)}


def computed_json(entry: "Entry") -> list[dict[str, Any]]:
    """`type` and `inputs` are null for an expression that the source has never taken."""
    from shardferry.planning.columns import known_columns

    columns = []
    for expression in entry.spec.expressions if entry.spec else ():
        known = next(iter(known_columns(entry.facts, (expression,))), None)
        columns.append(
            {
                "name": expression.column,
                "type": known and known.column.type,
                "inputs": known and [*known.inputs],
                "replaces": entry.facts.find_column(expression.column) is not None,
            }
        )
    return columns


def computed_notes(entry: "Entry") -> list[tuple[str, str]]:
    """As in `replaced column` and `email varchar(64), from email`."""
    notes = []
    for column in computed_json(entry):
        known = f" {column['type']}, from {', '.join(column['inputs']) or 'no column'}" if column["type"] else ""
        notes.append(("replaced column" if column["replaces"] else "computed column", column["name"] + known))
    return notes
