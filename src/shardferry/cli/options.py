"""The options that commands share, and the workflows that they name."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from shardferry.planning.move import Move

ConfigPath = Annotated[
    Path | None,
    typer.Option("--config", "-c", help="The config file. Default: $SHARDFERRY_CONFIG, then ./shardferry.yaml."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
OneWorkflow = Annotated[str, typer.Argument(metavar="WORKFLOW", show_default=False)]
AnyWorkflow = Annotated[str | None, typer.Argument(metavar="[WORKFLOW]", help="Default: every workflow.")]


@contextmanager
def open_moves(path: Path | None, workflow: str | None) -> Iterator[list["Move"]]:
    """The named workflow, or all of them."""
    from shardferry.config import load_config
    from shardferry.planning.move import Move
    from shardferry.state import ControlStore

    config = load_config(path)
    workflows = config.workflows.values() if workflow is None else [config.workflow(workflow)]
    with ControlStore(config.state_url) as store:
        yield [Move(each, store, others=config.workflows.values()) for each in workflows]


@contextmanager
def open_move(path: Path | None, workflow: str) -> Iterator["Move"]:
    with open_moves(path, workflow) as (move,):
        yield move
