"""Drop the triggers of the fences that a command leaves open, so that they cost the application's writes nothing.

An open fence needs only its row, which streams read themselves. Whatever closes a fence installs its triggers first,
and holds the cutover's lock from then on. So under that lock an open fence's triggers can always go: this needs no
record, and any later `switch`, `reverse` or `recover` finishes what a kill or a time-out has left.
"""

import logging
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager

from shardferry.connectors.fence import Fence
from shardferry.cutover.command import Command
from shardferry.cutover.sides import ShardSet, Side, Sides
from shardferry.errors import ShardferryError
from shardferry.formatting import shard_text
from shardferry.planning.catalog import reason_of
from shardferry.state.cutovers import Cutover

_log = logging.getLogger(__name__)
# What made a command fail is likely to be in the way of the DDL too, so it then waits this share of its timeout.
_SHARE_AFTER_FAILURE = 0.1
# The timeout limits the waits for locks. The statements themselves, three for each table, may take longer.
_WORK_SECONDS = 3600
# The writers that a pause has held get this long to reach the new side, so that they do not also queue behind the DDL.
_AFTER_PAUSE_SECONDS = 0.2


def drop_open_triggers(command: Command) -> None:
    """The last step of a command, once the application has its routes. If it fails, the command only warns."""
    if command.steps.pause_seconds:
        time.sleep(_AFTER_PAUSE_SECONDS)
    command.steps.warnings += _drop(command, command.timeout)


@contextmanager
def dropping_triggers_on_failure(command: Command) -> Iterator[None]:
    """For a handover that is rolled back. A command that was refused before its first step changes nothing."""
    try:
        yield
    except (ShardferryError, TimeoutError, KeyboardInterrupt):
        if command.steps.taken and not command.steps.dry_run:
            command.sides.let_go()
            for warning in _drop(command, command.timeout * _SHARE_AFTER_FAILURE):
                _log.warning("%s.", warning)
        raise


def _drop(command: Command, seconds: float) -> list[str]:
    """Returns the warnings. The command has let go of its fences, so they are locked again."""
    cutover, causes = command.record.now, []
    with closing(Sides(command.sides.workflow)) as sides:
        unswitched = [name for name in sides.source.names if name not in cutover.sources]
        for side, names in ((sides.target, cutover.targets), (sides.source, unswitched)):
            try:
                causes += _drop_on(command, sides, side, names if cutover.has_fences else (), seconds)
            except ShardferryError as error:
                causes.append(f"on {side.keyspace.name}, {reason_of(error).rstrip('.')}")
            except TimeoutError as error:
                causes.append(str(error))
    again = f"`shardferry {_idle_command(cutover, sides.source.names)} {sides.workflow.name}`"
    return [
        f"the open fence keeps some of its triggers, which slow the writes: {cause}. To drop them, run {again}"
        for cause in causes
    ]


def _drop_on(command: Command, sides: Sides, side: Side, names: Collection[str], seconds: float) -> list[str]:
    def is_due(fence: Fence) -> bool:
        if fence.is_closed() is False:
            return fence.has_triggers()
        # The record gives the shard the writes, so the steps that a dry run has left out would open its fence.
        return command.steps.dry_run and (side is sides.target or fence.has_triggers())

    def drop(fence: Fence) -> str | None:
        try:
            fence.drop_own_triggers(time.monotonic() + seconds)
        except TimeoutError as error:
            return f"on {shard_text(fence.shard)} of {side.keyspace.name}, {error}"
        return None

    fences = {name: fence for name, fence in side.present(names).items() if is_due(fence)}
    if not fences:
        return []
    what = f"drop the open fence's triggers on {ShardSet(side, fences)}"
    causes = command.steps.take(what, sides.each, fences, drop, time.monotonic() + seconds + _WORK_SECONDS)
    return [*filter(None, (causes or {}).values())]


def _idle_command(cutover: Cutover, sources: Collection[str]) -> str:
    """A command that moves no writes."""
    if len(cutover.sources) == len(sources):
        return "switch"
    return "recover" if cutover.sources else "reverse"
