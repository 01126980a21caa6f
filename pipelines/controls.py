"""The commands that steer a workflow and cut it over, as jobs for the UI and GraphQL."""

import json
from collections.abc import Callable, Collection

import dagster as dg

from shardferry import cutover
from shardferry.assets.execution import Step, blocked_lines, summary
from shardferry.assets.names import Names
from shardferry.config import Workflow
from shardferry.errors import SpanError
from shardferry.pipelines.jobs import OpConfig, Work, plain_job
from shardferry.planning import table_selection
from shardferry.planning.discovery import discover
from shardferry.planning.move import Move
from shardferry.planning.span_requests import parse_request, parse_settings
from shardferry.planning.span_settings import get_spans, set_spans, unset_spans, update_spans
from shardferry.sharding import KeyRange

_TABLES = {"tables": dg.Field([str], description="Names or patterns.")}
_PLACE = {
    "table": dg.Field(dg.Noneable(str), None, description="Null is every table."),
    "keyrange": dg.Field(str, "-", description='As in "80-c0", or "-80" in quotes.'),
}
_SET = _PLACE | {"settings": dg.Field(dict, is_required=True, description="As in {paused: true}.")}
_UNSET = _PLACE | {"settings": dg.Field([str], [], description="Names of settings. An empty list is all of them.")}
_UPDATE = {
    "to_delete": dg.Field([str], [], description="Stored spans, as in /workflow/table/80-c0."),
    "to_upsert": dg.Field([{"span": str, "config": dict}], []),
}
_CUTOVER = {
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


def control_jobs(names: Names) -> list[dg.JobDefinition]:
    add = _table_command(table_selection.add_tables, "Added", must_run=True)
    remove = _table_command(table_selection.remove_tables, "Removed")
    resnapshot = _table_command(table_selection.resnapshot_tables, "To be copied again")
    reset = _table_command(table_selection.reset_filters, "Back to the YAML's filters")
    jobs: list[tuple[str, str, OpConfig, Work]] = [
        ("start", "Let the schedule and the sensor work on the workflow.", {}, _start),
        ("stop", "Have the schedule and the sensor leave the workflow alone. Runs under way finish.", {}, _stop),
        ("tables_add", "Take tables that the config's lists leave out or ignore.", _TABLES, add),
        ("tables_remove", "Stop replicating tables. The target keeps their rows.", _TABLES, remove),
        ("tables_resnapshot", "Have tables copied again, in place.", _TABLES, resnapshot),
        ("tables_reset_filters", "Go back to the YAML's filters for some tables.", _TABLES, reset),
        ("spans_set", "Pause, slow or reorder a table or a keyrange.", _SET, _set),
        ("spans_unset", "Take span overrides away, so that the config's settings hold again.", _UNSET, _unset),
        ("spans_update", "Apply a raw request to the span store.", _UPDATE, _update),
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
            raise dg.Failure(summary(blocked), allow_retries=False)

    return work


def _set(step: Step, config: OpConfig) -> None:
    if not config["settings"]:
        raise SpanError("no setting is given", remedy="For example: settings: {paused: true}.")
    settings = parse_settings([f"{name}={value}" for name, value in config["settings"].items()])
    set_spans(_with_tables(step.move), config["table"], KeyRange.parse(config["keyrange"]), settings)
    _show(step, config["table"])


def _unset(step: Step, config: OpConfig) -> None:
    move = _with_tables(step.move)
    unset_spans(move, config["table"], KeyRange.parse(config["keyrange"]), config["settings"] or None)
    _show(step, config["table"])


def _update(step: Step, config: OpConfig) -> None:
    update_spans(_with_tables(step.move), *parse_request(json.dumps(dict(config))))
    _show(step, None)


def _with_tables(move: Move) -> Move:
    """List the source's tables only if none are known yet: an operator must be able to pause while it is down."""
    discover(move, max_age=float("inf"))
    return move


def _show(step: Step, table: str | None) -> None:
    step.log.info(summary([f"{e.span} {json.dumps(e.config.to_json())}" for e in get_spans(step.move, table)]))


def cutover_jobs(names: Names, workflow: Workflow) -> list[dg.JobDefinition]:
    """A move that can never be switched has only `cancel` and `recover`."""
    jobs: list[tuple[Callable[..., cutover.Steps], str, dict[str, dg.Field]]] = [
        (cutover.cancel, "Abandon a move that is not switched, and remove what it created.", _LOSS),
        (cutover.recover, "Rebuild the cutover record and the routes from the servers.", {}),
    ]
    if workflow.target.capabilities.cuts_over and workflow.mode == "stream":
        jobs += [
            (cutover.switch, "Fence the source, and have the target take the writes.", _SWITCH),
            (cutover.reverse, "Go back to the source, with the writes made since the switch.", _RANGE),
            (cutover.complete, "End a switched move for good, and rename the source tables.", _COMPLETE),
        ]
    return [plain_job(names, call.__name__, text, _CUTOVER | own, _cutover_command(call)) for call, text, own in jobs]


def _cutover_command(command: Callable[..., cutover.Steps]) -> Work:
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
