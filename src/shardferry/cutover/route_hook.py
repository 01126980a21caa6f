"""Run the user's `route_hook`, so that the application's own directory follows the routes."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator

from shardferry.cutover.command import Command
from shardferry.cutover.steps import Steps
from shardferry.errors import ShardferryError
from shardferry.model.workflow import Workflow
from shardferry.planning.catalog import Catalog
from shardferry.planning.move import Move
from shardferry.routes import Routes
from shardferry.routes_json import routes_json
from shardferry.state import ControlStore
from shardferry.state.blocks import Block, save_blocks

_MIN_SECONDS = 30.0
_SCRIPT = re.compile(r"(?!-)[\w./-]+\.(py|sh|js|rb|pl|php)")
HOOK_DUE = "the route_hook has not been given the present routes"


def run_route_hook(move: Move, command: str, steps: Steps, timeout: float) -> None:
    """It runs even if the command had nothing else to do, which is how a hook that failed is run again."""
    if move.workflow.route_hook:
        # Its arguments are never shown, since they may hold a token.
        what = f"give the routes to the route_hook {move.workflow.route_hook[0]}"
        steps.take(what, _run, move, command, max(timeout, _MIN_SECONDS))


def run_hook_if_due(move: Move, command: Command) -> None:
    """For `complete` and `cancel`, after which no `switch` or `reverse` could repeat it."""
    if move.catalog().is_hook_due and not command.record.now.ending:
        run_route_hook(move, command.name, command.steps, command.timeout)


def note_hook_due(workflow: Workflow, store: ControlStore) -> None:
    if workflow.route_hook:
        save_blocks(store, workflow.name, [Block("route_hook", HOOK_DUE)])


def missing_hook(workflow: Workflow) -> Iterator[str]:
    for program in workflow.route_hook[:1]:
        if not shutil.which(str(workflow.folder / program) if "/" in program else program):
            yield f"the route_hook {program} does not exist, or is not executable"
    # As in `[python, update.py]`. Other arguments are never shown, since they may hold a token.
    for script in workflow.route_hook[1:2]:
        if _SCRIPT.fullmatch(script) and not (workflow.folder / script).exists():
            yield f"the route_hook's script {script} does not exist. Its path is relative to the config's folder"


def again(catalog: Catalog) -> str:
    """The command that has nothing to do now but to run the hook."""
    cutover = catalog.cutover
    shards = "".join(
        f" --shard {name}" for name in cutover.sources[:1] if len(cutover.sources) < len(catalog.workflow.giving.shards)
    )
    return f"switch{shards}" if cutover.sources else "reverse"


def _run(move: Move, command: str, seconds: float) -> None:
    workflow = move.workflow
    note_hook_due(workflow, move.store)
    routes = json.dumps(routes_json(move, Routes(workflow, move.store).all())) + "\n"
    try:
        ended = subprocess.run(
            workflow.route_hook, input=routes.encode(), cwd=workflow.folder, timeout=seconds, check=False
        )
    except subprocess.TimeoutExpired:
        problem = f"did not end within {seconds:g} s"
    except (OSError, ValueError) as error:
        problem = f"cannot be started: {getattr(error, 'strerror', None) or error}"
    else:
        if not ended.returncode:
            save_blocks(move.store, move.name, [], replacing=["route_hook"])
            return
        problem = f"ended with status {ended.returncode}"
    outcome = f"cannot {command}:" if command in ("complete", "cancel") else f"`{command}` has done its work, but"
    raise ShardferryError(
        f"{outcome} the route_hook {workflow.route_hook[0]} {problem}",
        remedy="Until it succeeds, the application may write where it is refused. To repeat it, run"
        f" `shardferry {again(move.catalog())} {move.name}`.",
        workflow=move.name,
    )
