"""Run the user's `route_hook`, so that the application's own directory follows the routes."""

import json
import subprocess

from shardferry.cutover.command import Command
from shardferry.cutover.steps import Steps
from shardferry.errors import ShardferryError
from shardferry.planning.move import Move
from shardferry.routes import Routes
from shardferry.routes_json import routes_json

_MIN_SECONDS = 30.0


def run_route_hook(move: Move, command: str, steps: Steps, timeout: float) -> None:
    """It runs even if the command had nothing else to do, which is how a hook that failed is run again."""
    if move.workflow.route_hook:
        # Its arguments are never shown, since they may hold a token.
        what = f"give the routes to the route_hook {move.workflow.route_hook[0]}"
        steps.take(what, _run, move, command, max(timeout, _MIN_SECONDS))


def end_interrupted_with_hook(move: Move, command: Command) -> None:
    """For `complete` and `cancel`. A handover that was killed past its point of no return has not run the hook."""
    handover = command.record.now.handover
    command.end_interrupted()
    if handover and handover.decided:
        run_route_hook(move, handover.command, command.steps, command.timeout)


def _run(move: Move, command: str, seconds: float) -> None:
    workflow = move.workflow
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
            return
        problem = f"ended with status {ended.returncode}"
    # Either of the two has nothing else to do while its side takes the writes.
    again = command if command != "recover" else "switch" if move.catalog().cutover.sources else "reverse"
    raise ShardferryError(
        f"`{command}` has done its work, but the route_hook {workflow.route_hook[0]} {problem}",
        remedy="Until it succeeds, the application may write where it is refused. To repeat it, run"
        f" `shardferry {again} {move.name}`.",
        workflow=move.name,
    )
