"""`switch`, `reverse`, `complete`, `cancel`, `recover` and `routes`."""

import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from shardferry.cli.options import AnyWorkflow, AsJson, ConfigPath, OneWorkflow, open_move, open_moves
from shardferry.cli.output import print_json_by_workflow, print_table, printable
from shardferry.formatting import shard_cell

if TYPE_CHECKING:
    from shardferry.config import Keyspace
    from shardferry.cutover import Steps
    from shardferry.planning.move import Move
    from shardferry.routes import Route
    from shardferry.sharding import KeyRange

_TIMEOUT = 30.0
_BUCKETS_SHOWN = 4
_DryRun = Annotated[bool, typer.Option("--dry-run", help="Make every check, and show the steps without taking them.")]
_Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
_Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="Give up, with nothing changed, after this long.")]
_LockTimeout = Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait for a table that is in use.")]
_AllowLoss = Annotated[
    bool,
    typer.Option("--allow-data-loss", help="Drop tables though they hold rows or columns that exist nowhere else."),
]
_Range = Annotated[
    str | None, typer.Option(metavar="RANGE", help="Only this keyrange. It must be whole shards on both sides.")
]
_Shards = Annotated[
    list[str] | None,
    typer.Option("--shard", metavar="NAME", help="Only this shard, and those that share its rows. It can be repeated."),
]


def switch(
    workflow: OneWorkflow,
    config: ConfigPath = None,
    keyrange: _Range = None,
    shards: _Shards = None,
    timeout: _Timeout = _TIMEOUT,
    leave_behind: Annotated[
        bool, typer.Option("--leave-behind", help="Go ahead though filtered rows or excluded columns stay behind.")
    ] = False,
    no_reverse: Annotated[
        bool, typer.Option("--no-reverse", help="Start no reverse streams. The switch then cannot be reversed.")
    ] = False,
    dry_run: _DryRun = False,
    yes: _Yes = False,
) -> None:
    """Cut over: the target takes the writes, and the source refuses writes to the rows that moved."""
    from shardferry import cutover

    with open_move(config, workflow) as move:
        part = _parsed(keyrange)
        command = partial(
            cutover.switch,
            move,
            keyrange=part,
            shards=shards or None,
            timeout=timeout,
            leave_behind=leave_behind,
            no_reverse=no_reverse,
        )
        result = partial(_who_takes_writes, move, move.workflow.target, part, shards)
        _carry_out(workflow, "switch", command, result, dry_run, yes)


def reverse(
    workflow: OneWorkflow,
    config: ConfigPath = None,
    keyrange: _Range = None,
    shards: _Shards = None,
    timeout: _Timeout = _TIMEOUT,
    allow_data_loss: Annotated[
        bool, typer.Option("--allow-data-loss", help="Go ahead though rows of a reference table stay behind.")
    ] = False,
    dry_run: _DryRun = False,
    yes: _Yes = False,
) -> None:
    """Roll back a switch: the source takes the writes again, with those made on the target since."""
    from shardferry import cutover

    with open_move(config, workflow) as move:
        part = _parsed(keyrange)
        command = partial(
            cutover.reverse,
            move,
            keyrange=part,
            shards=shards or None,
            timeout=timeout,
            allow_data_loss=allow_data_loss,
        )
        result = partial(_who_takes_writes, move, move.workflow.source, part, shards)
        _carry_out(workflow, "reverse", command, result, dry_run, yes)


def complete(
    workflow: OneWorkflow,
    config: ConfigPath = None,
    drop: Annotated[
        bool, typer.Option("--drop", help="Drop what has moved from the source, and keep no `_old` tables.")
    ] = False,
    unfence: Annotated[
        bool, typer.Option("--unfence", help="In a source that stays in use, stop refusing writes to the moved keys.")
    ] = False,
    allow_data_loss: _AllowLoss = False,
    timeout: _LockTimeout = _TIMEOUT,
    dry_run: _DryRun = False,
    yes: _Yes = False,
) -> None:
    """End a switched move, with no rollback after it. The source's moved tables or rows become `_<name>_old`."""
    from shardferry import cutover

    with open_move(config, workflow) as move:
        command = partial(
            cutover.complete, move, drop=drop, unfence=unfence, timeout=timeout, allow_data_loss=allow_data_loss
        )
        _carry_out(workflow, "complete", command, lambda: "the move is complete", dry_run, yes)


def cancel(
    workflow: OneWorkflow,
    config: ConfigPath = None,
    allow_data_loss: _AllowLoss = False,
    timeout: _LockTimeout = _TIMEOUT,
    dry_run: _DryRun = False,
    yes: _Yes = False,
) -> None:
    """Abandon a move that is not switched, and remove what it created."""
    from shardferry import cutover

    with open_move(config, workflow) as move:
        command = partial(cutover.cancel, move, timeout=timeout, allow_data_loss=allow_data_loss)
        _carry_out(workflow, "cancel", command, lambda: "the move is cancelled", dry_run, yes)


def recover(
    workflow: OneWorkflow,
    config: ConfigPath = None,
    timeout: _LockTimeout = _TIMEOUT,
    dry_run: _DryRun = False,
    yes: _Yes = False,
) -> None:
    """Rebuild the cutover record and the routes from the servers, after a restore or a lost control store."""
    from shardferry import cutover

    with open_move(config, workflow) as move:
        command = partial(cutover.recover, move, timeout=timeout)
        _carry_out(workflow, "recover", command, lambda: "the control store agrees with the servers", dry_run, yes)


def routes(workflow: AnyWorkflow = None, config: ConfigPath = None, as_json: AsJson = False) -> None:
    """Show which shard takes each table's writes. It works while shards are down."""
    from shardferry.planning.fence_survey import check_fences
    from shardferry.routes import Routes
    from shardferry.routes_json import routes_json

    with open_moves(config, workflow) as moves:
        for move in moves:
            check_fences(move)
        found = {
            move.name: Routes(move.workflow, move.store).all()
            for move in moves
            if workflow or move.workflow.target.capabilities.is_routable
        }
        if as_json:
            reports = {move.name: routes_json(move, found[move.name]) for move in moves if move.name in found}
            print_json_by_workflow(reports, workflow)
            return
    if any(found.values()):
        rows = [
            (
                name,
                f"{r.table} (as {r.renamed_to})" if r.renamed_to else r.table,
                _part(r),
                r.keyspace,
                r.shard and shard_cell(r.shard, "not sharded"),
            )
            for name, listed in found.items()
            for r in listed
        ]
        kinds = {
            "TENANTS" if r.tenants else "KEYRANGE" if r.owns is None else "OWNS"
            for listed in found.values()
            for r in listed
        }
        print_table(("WORKFLOW", "TABLE", "/".join(sorted(kinds)), "KEYSPACE", "SHARD"), rows)
        sides = {side.name: side for move in moves for side in (move.workflow.source, move.workflow.target)}
        for name in sorted({route.keyspace for listed in found.values() for route in listed if route.owns}):
            sharding = sides[name].sharding
            if counts := sorted({each.count for each in (sharding.bucket_vindexes if sharding else ()) if each.count}):
                print(printable(f"In keyspace {name}, OWNS lists remainders of % {' or % '.join(map(str, counts))}."))
    else:
        print("No routes yet. A table has them once `shardferry run` or `start` has seen it.")


def _part(route: "Route") -> str:
    """The route's keyrange, or the first of its tenants or buckets."""
    if (values := route.tenants or route.owns) is None:
        return shard_cell(str(route.keyrange), "all")
    more = len(values) - _BUCKETS_SHOWN
    return ", ".join(values[:_BUCKETS_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _parsed(keyrange: str | None) -> "KeyRange | None":
    from shardferry.sharding import KeyRange

    return None if keyrange is None else KeyRange.parse(keyrange)


def _who_takes_writes(move: "Move", keyspace: "Keyspace", part: "KeyRange | None", named: list[str] | None) -> str:
    from shardferry.cutover.readiness import who_takes_writes

    if named or move.workflow.tenants:
        return who_takes_writes(move.catalog()).removesuffix(".")
    shards = [s.name for s in keyspace.shards if part is None or s.keyrange is None or part.covers(s.keyrange)]
    if len(shards) == len(keyspace.shards):
        return f"{keyspace.name} takes the writes"
    return f"{keyspace.name} ({', '.join(shards)}) takes the writes of keyrange {part}"


def _carry_out(
    workflow: str, name: str, command: Callable[["Steps"], "Steps"], result: Callable[[], str], dry_run: bool, yes: bool
) -> None:
    """Show a dry run and ask, unless `yes`. Then run the command, showing each step as it is taken."""
    from shardferry.cutover import Steps

    warned: list[str] = []
    if dry_run or not yes:
        plan = command(Steps(dry_run=True))
        if not plan.taken:
            _warn(plan, warned)
            print(f"{workflow}: nothing to {name}.")
            return
        print(f"{workflow}: `{name}` would:")
        for step in plan.taken:
            print(printable(f"- {step}"))
        _warn(plan, warned)
        if dry_run:
            return
        typer.confirm("Go ahead?", abort=True)

    def show(step: str) -> None:
        _warn(steps, warned)
        print(printable(f"- {step}"), flush=True)

    steps = Steps(observer=show)
    command(steps)
    _warn(steps, warned)
    pause = "" if steps.pause_seconds is None else f" Writes paused for {steps.pause_seconds:.2f} s."
    print(f"{workflow}: {result()}.{pause}" if steps.taken else f"{workflow}: nothing to {name}.")


def _warn(steps: "Steps", warned: list[str]) -> None:
    for warning in steps.warnings:
        if warning not in warned:
            logging.getLogger(__name__).warning("%s", warning if warning.endswith(";") else f"{warning}.")
            warned.append(warning)
