"""The commands that steer a workflow, as jobs for the UI and GraphQL."""

import json
from collections.abc import Callable, Collection

import dagster as dg

from shardferry.assets.execution import Step, blocked_lines, summary
from shardferry.assets.names import Names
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


def control_jobs(names: Names) -> list[dg.JobDefinition]:
    jobs: list[tuple[str, str, OpConfig, Work]] = [
        ("start", "Let the schedule and the sensor work on the workflow.", {}, _start),
        ("stop", "Have the schedule and the sensor leave the workflow alone. Runs under way finish.", {}, _stop),
        ("tables_add", "Take tables that the config's lists leave out or ignore.", _TABLES, _add),
        ("tables_remove", "Stop replicating tables. The target keeps their rows.", _TABLES, _remove),
        ("tables_resnapshot", "Have tables copied again, in place.", _TABLES, _resnapshot),
        ("tables_reset_filters", "Go back to the YAML's filters for some tables.", _TABLES, _reset),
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


_add = _table_command(table_selection.add_tables, "Added", must_run=True)
_remove = _table_command(table_selection.remove_tables, "Removed")
_resnapshot = _table_command(table_selection.resnapshot_tables, "To be copied again")
_reset = _table_command(table_selection.reset_filters, "Back to the YAML's filters")


def _set(step: Step, config: OpConfig) -> None:
    if not config["settings"]:
        raise SpanError("no setting is given", remedy="For example: settings: {paused: true}.")
    settings = parse_settings([f"{name}={value}" for name, value in config["settings"].items()])
    set_spans(_with_tables(step.move), config["table"], KeyRange.parse(config["keyrange"]), settings)
    _show(step, config["table"])


def _unset(step: Step, config: OpConfig) -> None:
    unset_spans(
        _with_tables(step.move), config["table"], KeyRange.parse(config["keyrange"]), config["settings"] or None
    )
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
