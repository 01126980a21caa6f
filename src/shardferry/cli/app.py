"""Every command, in the order of `--help`."""

from collections.abc import Callable
from typing import Annotated

import typer

from shardferry.cli import check, cutover, dev, init, lake, plan, run, spans, status, tables, verify

# Typer's own tracebacks show local variables, which can hold passwords.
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
    """Move live tables out of sharded MySQL: into other shards, or into a Delta lake."""


_COMMANDS: tuple[Callable[..., None], ...] = (
    *(dev.demo, init.init, check.check, plan.plan, run.run, dev.dev, run.start, run.stop, status.status),
    *(verify.verify, cutover.switch, cutover.reverse, cutover.complete, cutover.cancel, cutover.recover),
    *(cutover.routes, lake.export, lake.compact, init.schema),
)
for command in _COMMANDS:
    # `init` refuses stray arguments itself: the parser would repeat them, passwords and all.
    app.command(context_settings={"allow_extra_args": command is init.init})(command)
app.add_typer(tables.app, name="tables")
app.add_typer(spans.app, name="spans")
