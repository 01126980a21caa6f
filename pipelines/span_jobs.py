"""The jobs that pause, resume and throttle tables, by their spans."""

import json

import dagster as dg

from shardferry.assets.execution import Step
from shardferry.assets.names import Names
from shardferry.assets.text import summary, trouble_lines
from shardferry.cutover.steps import listed
from shardferry.engine.status import table_views
from shardferry.errors import SpanError
from shardferry.pipelines.jobs import OpConfig, Work, plain_job
from shardferry.planning.discovery import discover
from shardferry.planning.move import Move
from shardferry.planning.span_requests import parse_request, parse_settings
from shardferry.planning.span_settings import (
    get_spans,
    set_spans,
    span_shards,
    spans_by_table,
    unset_spans,
    update_spans,
)
from shardferry.planning.table_selection import find_tables
from shardferry.sharding import KeyRange

_EVERY_TABLE = "*"
_PART = {
    "keyrange": dg.Field(str, "-", description='As in "80-c0", or "-80" in quotes.'),
    "shard": dg.Field(dg.Noneable(str), None, description="In place of keyrange: one shard, by name."),
}
_TABLES = {"tables": dg.Field([str], description='Names or patterns. ["*"] is every table, also later ones.')} | _PART
# The Launchpad is prefilled with a blank, which is refused, so that no click acts on every table unasked.
_PLACE = {"table": dg.Field(dg.Noneable(str), "", description="A table's name, or null for every table.")} | _PART
_SET = _PLACE | {"settings": dg.Field(dict, is_required=True, description="As in {max_rows_per_second: 5000}.")}
_UNSET = _PLACE | {"settings": dg.Field([str], [], description="Names of settings. An empty list is all of them.")}
_UPDATE = {
    "to_delete": dg.Field([str], [], description="Stored spans, as in /workflow/table/80-c0 or /workflow/table/db1."),
    "to_upsert": dg.Field([{"span": str, "config": dict}], []),
}


def span_jobs(names: Names) -> list[dg.JobDefinition]:
    jobs: list[tuple[str, str, OpConfig, Work]] = [
        ("pause", "Pause tables. Their copies and streams stop within seconds, and keep their place.", _TABLES, _pause),
        ("resume", "Let paused tables go on.", _TABLES, _resume),
        ("spans_set", "Slow or reorder a table, keyrange or shard, or set anything else of its spans.", _SET, _set),
        ("spans_unset", "Take span overrides away, so that the config's settings hold again.", _UNSET, _unset),
        ("spans_update", "Apply a raw request to the span store.", _UPDATE, _update),
    ]
    return [plain_job(names, *job) for job in jobs]


def _pause(step: Step, config: OpConfig) -> None:
    keyrange = _part(step, config)
    for table in _named_tables(step.move, config):
        set_spans(step.move, table, keyrange, {"paused": True})
    _show_paused(step)


def _resume(step: Step, config: OpConfig) -> None:
    move, keyrange = step.move, _part(step, config)
    named = _named_tables(move, config)
    for table in named:
        unset_spans(move, table, keyrange, ["paused"])
    # The config, or a pause of every table, may hold some too. Override it for those alone, so that later pauses work.
    spans, chosen = spans_by_table(move.store, move.name), move.catalog().chosen
    held = [
        table
        for table in (chosen if named == [None] else filter(None, named))
        if any(entry.config.paused and ids.intersects(keyrange) for ids, entry in spans.get(table, ()))
    ]
    for table in held:
        set_spans(move, table, keyrange, {"paused": False})
    if held:
        step.log.info(
            f"{listed(held)}: `paused: false` now overrides the config and any pause of every table so far."
            f" The job {step.names.of('spans_unset')} takes that away."
        )
    _show_paused(step)


def _part(step: Step, config: OpConfig) -> KeyRange:
    return span_shards(step.move.workflow).part(config["keyrange"], config["shard"])


def _named_tables(move: Move, config: OpConfig) -> list[str | None]:
    """None stands for every table."""
    if not config["tables"]:
        raise SpanError("no table is named", remedy='For example: tables: [orders]. For every table, write ["*"].')
    catalog = _with_tables(move).catalog()
    return [None] if _EVERY_TABLE in config["tables"] else [*find_tables(catalog, config["tables"], catalog.chosen)]


def _show_paused(step: Step) -> None:
    views = (view for table in table_views(step.move) for view in table.streams if view.paused)
    lines = trouble_lines("is paused", ((view.table, view.stream, view.reason or "") for view in views))
    step.log.info(summary(lines) or "Done: no table is paused now.")


def _set(step: Step, config: OpConfig) -> None:
    table = _table(step, config)
    if not config["settings"]:
        raise SpanError("no setting is given", remedy="For example: settings: {max_rows_per_second: 5000}.")
    settings = parse_settings([f"{name}={value}" for name, value in config["settings"].items()])
    set_spans(_with_tables(step.move), table, _part(step, config), settings)
    _show_spans(step, table)


def _unset(step: Step, config: OpConfig) -> None:
    table = _table(step, config)
    unset_spans(_with_tables(step.move), table, _part(step, config), config["settings"] or None)
    _show_spans(step, table)


def _table(step: Step, config: OpConfig) -> str | None:
    """A run config that leaves the table out means every table, as null does."""
    table: str | None = config["table"]
    if table == "" and "table" in step.given_keys:
        raise SpanError("no table is named", remedy="Name one under `table`, or write null there for every table.")
    return table or None


def _update(step: Step, config: OpConfig) -> None:
    request = parse_request(json.dumps(dict(config)), span_shards(step.move.workflow))
    update_spans(_with_tables(step.move), *request)
    _show_spans(step, None)


def _with_tables(move: Move) -> Move:
    """List the source's tables only if none are known yet: an operator must be able to pause while it is down."""
    discover(move, max_age=float("inf"))
    return move


def _show_spans(step: Step, table: str | None) -> None:
    step.log.info(summary([f"{e.span} {json.dumps(e.config.to_json())}" for e in get_spans(step.move, table)]))
