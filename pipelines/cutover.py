"""The cutover's commands, as jobs."""

from collections.abc import Callable

import dagster as dg

from shardferry import cutover
from shardferry.assets.execution import Step
from shardferry.assets.names import Names
from shardferry.config import Workflow
from shardferry.pipelines.jobs import OpConfig, Work, plain_job
from shardferry.sharding import KeyRange

_COMMON = {
    # A job cannot ask for confirmation, so this has no default: one click must not drop a table.
    "dry_run": dg.Field(bool, description="True makes every check, and logs the steps without taking them."),
    "timeout": dg.Field(float, cutover.TIMEOUT_SECONDS, description="Seconds to wait before giving up."),
}
_RANGE = {"keyrange": dg.Field(dg.Noneable(str), None, description="Only this part: whole shards on both sides.")}
_SWITCH = _RANGE | {
    "leave_behind": dg.Field(bool, False, description="Go ahead though filtered rows or excluded columns stay behind."),
    "no_reverse": dg.Field(bool, False, description="Start no reverse streams. There is then no way back."),
}
_LOSS = {
    "allow_data_loss": dg.Field(
        bool, False, description="Drop tables though they hold rows or columns that exist nowhere else."
    )
}
_COMPLETE = _LOSS | {"drop": dg.Field(bool, False, description="Drop the source tables, and do not just rename them.")}


def cutover_jobs(names: Names, workflow: Workflow) -> list[dg.JobDefinition]:
    """A move that can never be switched has only `cancel` and `recover`."""
    jobs: list[tuple[Callable[..., cutover.Steps], str, OpConfig]] = [
        (cutover.cancel, "Abandon a move that is not switched, and remove what it created.", _LOSS),
        (cutover.recover, "Rebuild the cutover record and the routes from the servers.", {}),
    ]
    if workflow.target.capabilities.cuts_over and workflow.mode == "stream":
        jobs += [
            (cutover.switch, "Fence the source, and have the target take the writes.", _SWITCH),
            (cutover.reverse, "Go back to the source, with the writes made since the switch.", _RANGE),
            (cutover.complete, "End a switched move for good, and rename the source tables.", _COMPLETE),
        ]
    return [plain_job(names, call.__name__, text, {**_COMMON, **own}, _work(call)) for call, text, own in jobs]


def _work(command: Callable[..., cutover.Steps]) -> Work:
    def work(step: Step, config: OpConfig) -> None:
        options, name = dict(config), command.__name__
        steps = cutover.Steps(dry_run=options.pop("dry_run"))
        if options.get("keyrange") is not None:
            options["keyrange"] = KeyRange.parse(options["keyrange"])
        try:
            command(step.move, steps, **options)
        finally:
            # Log the steps afterwards, since a write to Dagster's log at each one would lengthen the pause in writes.
            for warning in steps.warnings:
                step.log.warning(f"{warning}.")
            if steps.taken:
                title = f"`{name}` would:" if steps.dry_run else f"The steps of `{name}`:"
                step.log.info("\n".join([title, *(f"- {taken}" for taken in steps.taken)]))
        if not steps.taken:
            step.log.info(f"Nothing to {name}.")
        elif steps.pause_seconds is not None and not steps.dry_run:
            step.log.info(f"Writes paused for {steps.pause_seconds:.2f} s.")

    return work
