"""`tables`: see and change the choice of tables."""

import logging
from typing import Annotated

import typer

from shardferry.cli.options import AsJson, ConfigPath, OneWorkflow, open_move
from shardferry.cli.output import print_json, print_table, printable
from shardferry.cli.status import state_text
from shardferry.formatting import size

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
        print_json({"workflow": workflow, "tables": listed})
    else:
        rows = [(v.name, f"{v.entry.facts.rows:,}", size(v.entry.facts.bytes), state_text(v), v.reason) for v in views]
        print_table(("TABLE", "~ROWS", "~SIZE", "STATE", "REASON"), rows, right=("~ROWS", "~SIZE"))
        if catalog.workflow.keeps_sources:
            print("The sizes are of whole tables, with the rows that stay.")
        if catalog.workflow.moves_objects and any(view.entry.facts.is_object for view in views):
            print(f"A view has no rows to replicate. `shardferry status {workflow}` shows whether it is moved.")
    catalog.check()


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
