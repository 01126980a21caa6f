"""`tables`: see and change the choice of tables."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from shardferry.cli.options import AsJson, ConfigPath, OneWorkflow, open_move
from shardferry.cli.output import print_json, print_table, printable
from shardferry.cli.shaping import MAX_MEMBERS, members_text, merged_json, table_json
from shardferry.cli.status import state_text
from shardferry.formatting import size

if TYPE_CHECKING:
    from shardferry.engine.status import TableView
    from shardferry.planning.catalog import Catalog

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="See and change a workflow's tables, also while it runs."
)
_Tables = Annotated[list[str], typer.Argument(metavar="TABLE...", help="Names or patterns.", show_default=False)]


@app.command("list")
def list_tables(
    workflow: OneWorkflow,
    tables: Annotated[list[str] | None, typer.Argument(metavar="[TABLE...]", help="Names or patterns.")] = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Show every source table with its size, state and reason. It copies nothing."""
    from shardferry.engine.status import table_views
    from shardferry.planning.discovery import discover
    from shardferry.planning.table_selection import find_tables

    with open_move(config, workflow) as move:
        catalog = discover(move)
        names = set(find_tables(catalog, tables, catalog.entries) if tables else catalog.entries)
        views = [view for view in table_views(move) if view.name in names]
    if as_json:
        listed = {}
        for view in views:
            sizes = {"rows": view.entry.facts.rows, "bytes": view.entry.facts.bytes}
            listed[view.name] = {"state": view.state, "reason": view.reason, "percent": view.percent, **sizes}
            listed[view.name] |= table_json(catalog, view.entry)
        print_json({"workflow": workflow, "tables": listed, "merged_tables": merged_json(catalog)})
    else:
        groups = [[view] for view in views] if tables else _grouped(catalog, views)
        _show(catalog, groups)
        if len(groups) < len(views):
            print(f"Merged tables that are alike share a row. `shardferry tables list {workflow} '*'` lists each.")
        if catalog.workflow.keeps_sources:
            print("The sizes are of whole tables, with the rows that stay.")
        if catalog.workflow.moves_objects and any(view.entry.facts.is_object for view in views):
            print(f"A view has no rows to replicate. `shardferry status {workflow}` shows whether it is moved.")
    catalog.check()


def _grouped(catalog: "Catalog", views: Sequence["TableView"]) -> list[list["TableView"]]:
    """A group for each row: one table, or many members of a merged table of which the same holds."""
    alike = defaultdict(list)
    for view in views:
        alike[catalog.target_of(view.name).name, state_text(view), view.reason, _computed(view)].append(view)
    groups = []
    for each in alike.values():
        groups += [each] if len(each) > MAX_MEMBERS else [[view] for view in each]
    return sorted(groups, key=lambda group: group[0].name)


def _show(catalog: "Catalog", groups: Sequence[Sequence["TableView"]]) -> None:
    """TARGET and COMPUTED are there only if the workflow has a use for them."""
    is_shown = {"TARGET": bool(catalog.workflow.rename), "COMPUTED": any(_computed(group[0]) for group in groups)}
    header = [t for t in ("TABLE", "TARGET", "~ROWS", "~SIZE", "COMPUTED", "STATE", "REASON") if is_shown.get(t, True)]
    rows = []
    for group in groups:
        first, facts = group[0], [view.entry.facts for view in group]
        cells = {
            "TABLE": members_text([view.name for view in group]),
            "TARGET": catalog.target_of(first.name).name if first.entry.chosen else "",
            "~ROWS": f"{sum(each.rows for each in facts):,}",
            "~SIZE": size(sum(each.bytes for each in facts)),
            "COMPUTED": _computed(first),
            "STATE": state_text(first),
            "REASON": first.reason,
        }
        rows.append([cells[title] for title in header])
    print_table(header, rows, right=("~ROWS", "~SIZE"))


def _computed(view: "TableView") -> str:
    return ", ".join(each.column for each in view.entry.spec.expressions) if view.entry.spec else ""


@app.command()
def add(workflow: OneWorkflow, tables: _Tables, config: ConfigPath = None) -> None:
    """Take tables that the config's lists leave out or ignore."""
    from shardferry.planning.table_selection import add_tables

    with open_move(config, workflow) as move:
        names = add_tables(move, tables)
        entries = move.catalog().entries
    _say("Added", names, "The sensor or the next `run` copies them.")
    blocked = [name for name in names if entries[name].blocked]
    for name in blocked:
        logging.getLogger(__name__).error("%s is blocked: %s", name, entries[name].blocked)
    raise typer.Exit(1 if blocked else 0)


@app.command()
def remove(workflow: OneWorkflow, tables: _Tables, config: ConfigPath = None) -> None:
    """Stop replicating tables. The target keeps their rows."""
    from shardferry.planning.table_selection import remove_tables

    with open_move(config, workflow) as move:
        _say("Removed", remove_tables(move, tables), "The target keeps their rows.")


@app.command()
def resnapshot(workflow: OneWorkflow, tables: _Tables, config: ConfigPath = None) -> None:
    """Copy tables again, in place: readers of the target never see them empty."""
    from shardferry.planning.table_selection import resnapshot_tables

    with open_move(config, workflow) as move:
        _say("To be copied again", resnapshot_tables(move, tables), "The sensor or the next `run` does it.")


@app.command("reset-filters")
def reset(workflow: OneWorkflow, tables: _Tables, config: ConfigPath = None) -> None:
    """Forget the filters that Dagster runs have set, and go back to the config's."""
    from shardferry.planning.filters import reset_filters

    with open_move(config, workflow) as move:
        names = reset_filters(move, tables)
    _say("Back to the config's filters", names, "The sensor or the next `run` copies them again.")


def _say(what: str, names: list[str], next_step: str) -> None:
    print(printable(f"{what}: {', '.join(names)}. {next_step}") if names else "Nothing to change.")
