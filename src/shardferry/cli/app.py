"""Every command, in the order of `--help`."""

from typing import Annotated

import typer

from shardferry.cli import cutover, demo, dev, lake, plan, run, spans, status, tables, verify

# A traceback's variables can hold passwords.
app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"shardferry {version('shardferry')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Move live tables between MySQL shards."""


for command in (demo.demo, dev.dev, plan.plan, run.run, run.start, run.stop, status.status, verify.verify):
    app.command()(command)
for step in (cutover.switch, cutover.reverse, cutover.complete, cutover.cancel, cutover.routes):
    app.command()(step)
app.command()(lake.export)
app.command()(lake.compact)
app.add_typer(tables.app, name="tables")
app.add_typer(spans.app, name="spans")
