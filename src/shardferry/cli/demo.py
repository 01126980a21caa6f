"""`demo`: a move on a throwaway MySQL, or on SQLite files."""

from typing import Annotated

import typer

from shardferry.cli.dev import interrupted_by_signals


def demo(
    ui: Annotated[bool, typer.Option("--ui", help="Leave the switch to you, with Dagster's UI running.")] = False,
    port: Annotated[
        int | None, typer.Option("--port", min=1, max=65535, help="For the UI. Default: 3000, or a free one.")
    ] = None,
    sqlite: Annotated[
        bool, typer.Option("--sqlite", help="Use SQLite files as shards, as it does where no MySQL can be had.")
    ] = False,
) -> None:
    """Start a local MySQL, move a live shop from 2 shards to 4 and into a lake, verify it, and switch."""
    try:
        with interrupted_by_signals():
            from shardferry.demo import run_demo

            run_demo(ui=ui, port=port, sqlite=sqlite)
    except KeyboardInterrupt:
        typer.echo("Interrupted. The servers are stopped.", err=True)
        raise typer.Exit(130) from None
