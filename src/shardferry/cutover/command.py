"""What every cutover command begins and ends with."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager

from shardferry.cutover.sides import Sides
from shardferry.cutover.steps import Record, Steps
from shardferry.errors import ConfigError, ShardferryError
from shardferry.planning.move import Move

_LONGEST_TIMEOUT = 86_400
_FOR_EVERY_MOVE = ("cancel", "recover")


@contextmanager
def session(move: Move, steps: Steps, command: str, timeout: float) -> Iterator[tuple[Record, Sides]]:
    workflow = move.workflow
    try:
        if math.isnan(timeout) or not 0 < timeout <= _LONGEST_TIMEOUT:
            raise ConfigError(f"the timeout cannot be {timeout:g}", remedy=f"Give up to {_LONGEST_TIMEOUT} seconds.")
        target = workflow.target
        if not target.capabilities.cuts_over and command not in _FOR_EVERY_MOVE:
            raise ConfigError(
                f"cannot {command}: keyspace {target.name} is {target.capabilities.title}, which takes no application's"
                " writes by a cutover",
                remedy="A cutover is between MySQL keyspaces. To end this workflow, use `shardferry stop`.",
            )
        if workflow.mode != "stream" and command not in _FOR_EVERY_MOVE:
            raise ConfigError(
                f"cannot {command}: with `mode: snapshot`, the writes made since the copy would be lost",
                remedy="Use `mode: stream`.",
            )
        with closing(Sides(move.identified())) as sides:
            yield Record(move, steps), sides
    except TimeoutError as error:
        cause = f"`{command}` did not finish within {timeout:g} s: {error}"
        raise ShardferryError(cause, remedy="Run it again to go on.", workflow=move.name) from error
    except ShardferryError as error:
        raise error.at(workflow=move.name) from error.__cause__
