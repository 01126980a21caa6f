"""The commands that steer a workflow and cut it over, as jobs for the UI and GraphQL."""

from collections.abc import Callable, Collection

import dagster as dg

from shardferry import cutover
from shardferry.assets.execution import Step
from shardferry.assets.names import DRY_RUN_TAG, Names
from shardferry.assets.text import blocked_lines
from shardferry.config import Workflow
from shardferry.cutover.readiness import can_switch, who_takes_writes
from shardferry.errors import ServerError
from shardferry.pipelines.jobs import OpConfig, Work, plain_job
from shardferry.planning import table_selection
from shardferry.planning.discovery import discover
from shardferry.planning.filters import reset_filters
from shardferry.planning.move import Move
from shardferry.sharding import KeyRange

_TABLES = {"tables": dg.Field([str], description="Names or patterns.")}
_CUTOVER = {
    # A job cannot ask for confirmation, so this has no default: one click must not drop a table.
    "dry_run": dg.Field(bool, description="True makes every check, and logs the steps without taking them."),
    "timeout": dg.Field(float, cutover.TIMEOUT_SECONDS, description="Seconds to wait before giving up."),
}
_PART = {
    "keyrange": dg.Field(dg.Noneable(str), None, description="Only this part: whole shards on both sides."),
    "shards": dg.Field(dg.Noneable([str]), None, description="Only these shards, and those that share their rows."),
}
_SWITCH = _PART | {
    "leave_behind": dg.Field(
        bool, False, description="Go ahead though filtered rows, or excluded or replaced columns, stay behind."
    ),
    "no_reverse": dg.Field(bool, False, description="Start no reverse replication. It cannot then be reversed."),
}
_REVERSE = _PART | {
    "allow_data_loss": dg.Field(bool, False, description="Go ahead though rows of a reference table stay behind.")
}
_LOSS = {
    "allow_data_loss": dg.Field(
        bool, False, description="Drop tables though they hold rows or columns that exist nowhere else."
    )
}
_COMPLETE = _LOSS | {
    "drop": dg.Field(bool, False, description="Drop what has moved from the source, and keep no `_old` tables."),
    "unfence": dg.Field(
        bool, False, description="In a source that stays in use, stop refusing writes to the moved keys."
    ),
}


def control_jobs(names: Names) -> list[dg.JobDefinition]:
    add = _table_command(table_selection.add_tables, "Added", must_run=True)
    remove = _table_command(table_selection.remove_tables, "Removed")
    resnapshot = _table_command(table_selection.resnapshot_tables, "To be copied again")
    reset = _table_command(reset_filters, "Back to the YAML's filters")
    jobs: list[tuple[str, str, OpConfig, Work]] = [
        ("start", "Let the schedule and the sensor work on the workflow.", {}, _start),
        ("stop", "End the continuous stream, and launch nothing more. Other runs finish.", {}, _stop),
        ("tables_add", "Take tables that the config's lists leave out or ignore.", _TABLES, add),
        ("tables_remove", "Stop replicating tables. The target keeps their rows.", _TABLES, remove),
        ("tables_resnapshot", "Have tables copied again, in place.", _TABLES, resnapshot),
        ("tables_reset_filters", "Go back to the YAML's filters for some tables.", _TABLES, reset),
    ]
    return [plain_job(names, *job) for job in jobs]


def _start(step: Step, _: OpConfig) -> None:
    step.move.reopen()
    discover(step.move).check()
    step.move.set_started(True)


def _stop(step: Step, _: OpConfig) -> None:
    step.move.set_started(False)


def _table_command(change: Callable[[Move, Collection[str]], list[str]], done: str, *, must_run: bool = False) -> Work:
    def work(step: Step, config: OpConfig) -> None:
        tables = change(step.move, config["tables"])
        step.log.info(f"{done}: {', '.join(tables)}." if tables else "Nothing to change.")
        entries = step.move.catalog().entries
        if must_run and (blocked := blocked_lines(entries[table] for table in tables)):
            raise step.failure(blocked, allow_retries=False)

    return work


def cutover_jobs(names: Names, workflow: Workflow) -> list[dg.JobDefinition]:
    """A move that can never be switched has only `cancel` and `recover`."""
    jobs: list[tuple[Callable[..., cutover.Steps], str, dict[str, dg.Field]]] = [
        (cutover.cancel, "Abandon a move that is not switched, and remove what it created.", _LOSS),
        (cutover.recover, "Rebuild the cutover record and the routes from the servers.", {}),
    ]
    if can_switch(workflow):
        jobs += [
            (cutover.switch, "Fence what moves on the source, and have the target take its writes.", _SWITCH),
            (cutover.reverse, "Go back to the source, with the writes made since the switch.", _REVERSE),
            (
                cutover.complete,
                "End a switched move for good, and put the source's moved tables or rows aside.",
                _COMPLETE,
            ),
        ]
    return [plain_job(names, call.__name__, text, _CUTOVER | own, _cutover_command(call)) for call, text, own in jobs]


def _cutover_command(command: Callable[..., cutover.Steps]) -> Work:
    def work(step: Step, config: OpConfig) -> None:
        options, name = dict(config), command.__name__
        steps = cutover.Steps(dry_run=options.pop("dry_run"))
        step.tag(DRY_RUN_TAG, str(steps.dry_run).lower())
        if options.get("keyrange") is not None:
            options["keyrange"] = KeyRange.parse(options["keyrange"])
        has_succeeded = False
        try:
            command(step.move, steps, **options)
            has_succeeded = True
        finally:
            # Log the steps afterwards, since a write to Dagster's log at each one would lengthen the pause in writes.
            for warning in steps.warnings:
                step.log.warning(f"{warning}.")
            if steps.taken:
                title = f"`{name}` would:" if steps.dry_run else f"The steps of `{name}`:"
                step.log.info("\n".join([title, *(f"- {taken}" for taken in steps.taken)]))
            _say_outcome(step, steps, name, has_succeeded=has_succeeded)

    return work


def _say_outcome(step: Step, steps: cutover.Steps, name: str, *, has_succeeded: bool) -> None:
    """The run's last line says which side takes the writes, however the command ended."""
    if has_succeeded and not steps.taken:
        step.log.info(f"Nothing to {name}.")
    elif has_succeeded and steps.pause_seconds is not None and not steps.dry_run:
        step.log.info(f"Writes paused for {steps.pause_seconds:.2f} s.")
    try:
        writes = who_takes_writes(step.move.catalog())
    except ServerError as error:
        writes = f"It is not known which side takes the writes: {error}"
    step.log.info(f"This was a dry run, and changed nothing: {writes}" if steps.dry_run else writes)
