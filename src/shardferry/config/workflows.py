"""One entry of `workflows`: its two keyspaces, its choice of tables and its settings."""

import re
from collections.abc import Mapping
from dataclasses import fields
from functools import partial

from shardferry.config.cron import parse_schedule
from shardferry.config.files import Place, require_plain_spaces
from shardferry.config.models import FilterSection, SpanSection, WorkflowSection
from shardferry.config.rebalance import plan_rebalance
from shardferry.config.rules import read_pattern_map
from shardferry.config.shaping import read_computed_columns, read_renames
from shardferry.connectors.registry import CONNECTORS
from shardferry.model.workflow import Filter, Keyspace, Rebalance, SpanRule, Workflow
from shardferry.model.workflow_settings import WorkflowSettings
from shardferry.patterns import TablePattern
from shardferry.spans.shards import SpanShards
from shardferry.suggestions import choose_from

_LONGEST_PUBLICATION = 63


def read_workflow(name: str, section: WorkflowSection, place: Place, keyspaces: Mapping[str, Keyspace]) -> Workflow:
    if not re.fullmatch("[A-Za-z0-9_-]{1,64}", name):
        raise place.error(f"{name!r} cannot name a workflow", "Use up to 64 ASCII letters, digits, _ and -.")
    source = _keyspace(section.source, place / "source", keyspaces)
    target = _keyspace(section.target, place / "target", keyspaces)
    _check_source_and_target(source, target, place)
    if section.mode == "stream" and not source.capabilities.streams:
        raise (place / "mode").error(
            f"keyspace {source.name} is {source.capabilities.title}, whose changes cannot be streamed",
            "Write `mode: snapshot` in the workflow.",
        )
    if section.mode != "stream" and section.max_lag_seconds is not None:
        raise (place / "max_lag_seconds").error("a workflow in `mode: snapshot` has no lag", "Remove it.")
    for key in ("lake_keep_deleted", "lake_synced_at"):
        if getattr(section, key) and not target.lake:
            raise (place / key).error(f"keyspace {target.name} is no lake, so it cannot have `{key}`", "Remove it.")
    settings = {field.name: getattr(section, field.name) for field in fields(WorkflowSettings)}
    has_schedule_key = "schedule" in section.model_fields_set
    if "stream_run_seconds" in section.model_fields_set and (has_schedule_key or section.mode != "stream"):
        other = "`schedule`" if section.mode == "stream" else "`mode: snapshot`"
        cause = f"a workflow with {other} has no continuous stream"
        raise (place / "stream_run_seconds").error(cause, "Remove one of the two.")
    if not has_schedule_key and section.mode != "stream":
        settings["schedule"] = None
    for key in ("schedule", "verify_schedule"):
        with (place / key).locating_errors():
            settings[key] = settings[key] and parse_schedule(settings[key])
    if "on_gap" not in section.model_fields_set:
        settings["on_gap"] = source.capabilities.on_gap
    settings["publication"] = _publication(name, section, source, place / "publication")
    read_filter, shards = partial(_filter, source), SpanShards(source, target)
    workflow = Workflow(
        name=name,
        source=source,
        target=target.with_renames(read_renames(section, place / "rename", source, target)),
        include=_patterns(section.tables.include, place / "tables" / "include"),
        ignore=_patterns(section.tables.ignore, place / "tables" / "ignore"),
        row_filters=read_pattern_map(section.row_filters, place / "row_filters", read_filter),
        initial_snapshot_filters=read_pattern_map(
            section.initial_snapshot_filters, place / "initial_snapshot_filters", read_filter
        ),
        exclude_columns=read_pattern_map(section.exclude_columns, place / "exclude_columns", _columns),
        computed_columns=read_computed_columns(section, place / "computed_columns", source),
        spans=tuple(_span(span, place / "spans" / index, shards) for index, span in enumerate(section.spans)),
        has_schedule_key=has_schedule_key,
        route_hook=tuple(section.route_hook or ()),
        folder=place.path.parent,
        rebalance=_rebalance(section, source, target, place),
        **settings,
    )
    if workflow.shares_databases:
        _check_shared_databases(workflow, section, place)
    if workflow.route_hook and not (target.capabilities.cuts_over and section.mode == "stream"):
        raise (place / "route_hook").error("the workflow is never switched, so its hook would never run", "Remove it.")
    return workflow


def _publication(workflow: str, section: WorkflowSection, source: Keyspace, place: Place) -> str | None:
    if section.publication is None:
        is_needed = source.capabilities.has_publications and section.mode == "stream"
        return f"shardferry_{workflow.lower().replace('-', '_')}"[:_LONGEST_PUBLICATION] if is_needed else None
    if not source.capabilities.has_publications:
        raise place.error(
            f"keyspace {source.name} is {source.capabilities.title}, and has no publications", "Remove it."
        )
    if len(section.publication.encode()) > _LONGEST_PUBLICATION or not section.publication.isprintable():
        raise place.error("that cannot name a publication", f"Use up to {_LONGEST_PUBLICATION} printable bytes.")
    return section.publication


def _keyspace(name: str, place: Place, keyspaces: Mapping[str, Keyspace]) -> Keyspace:
    if name not in keyspaces:
        raise place.error(f"no keyspace is named {name!r}", choose_from(name, keyspaces))
    return keyspaces[name]


def _check_source_and_target(source: Keyspace, target: Keyspace, place: Place) -> None:
    if not source.capabilities.targets:
        title = source.capabilities.title
        raise (place / "source").error(
            f"keyspace {source.name} is {title}", f"{title.capitalize()} can only be a target."
        )
    place /= "target"
    if target.kind not in source.capabilities.targets:
        titles = (CONNECTORS[kind].capabilities.title for kind in source.capabilities.targets)
        raise place.error(
            f"{source.capabilities.title} cannot be copied into {target.capabilities.title},"
            f" which keyspace {target.name} is",
            f"Give it {' or '.join(titles)} as its target.",
        )
    if target.shards[0].keyrange is None:
        raise place.error(
            f"keyspace {target.name} is sharded by hand, so it can only be a source",
            "Say where each row goes, with `sharding` or a `vschema`. Give each shard `owns`, or name it by keyrange.",
        )


def _rebalance(section: WorkflowSection, source: Keyspace, target: Keyspace, place: Place) -> Rebalance | None:
    has_tenants = "tenants" in section.model_fields_set
    place /= "tenants" if has_tenants else "target"
    if has_tenants and not section.tenants:
        raise place.error(
            "`tenants` is empty", "List their sharding values, as in [7, 12]. Remove it to move all rows."
        )
    if has_tenants and not target.capabilities.cuts_over:
        cause = f"keyspace {target.name} is {target.capabilities.title}, to which no tenant can be moved"
        raise place.error(cause, "To copy only some tenants' rows, use `row_filters`.")
    with place.locating_errors():
        return plan_rebalance(source, target, section.tenants or ())


def _check_shared_databases(workflow: Workflow, section: WorkflowSection, place: Place) -> None:
    """`complete` takes all the moving rows out of a shared database, so all must have arrived, and whole."""
    why = "rows move into or out of a database that stays in use"
    if workflow.mode != "stream":
        raise (place / "mode").error(f"{why}, which takes a switch, and so `mode: stream`", "Remove `mode`.")
    for key in ("row_filters", "initial_snapshot_filters", "exclude_columns", "computed_columns", "rename"):
        if any(getattr(section, key).values()):
            raise (place / key).error(f"{why}, so they move whole, with no `{key}`", "Remove it.")


def _patterns(texts: list[str], place: Place) -> tuple[TablePattern, ...]:
    patterns = []
    for index, text in enumerate(texts):
        with (place / index).locating_errors():
            patterns.append(TablePattern.parse(text))
    return tuple(patterns)


def _filter(source: Keyspace, section: FilterSection | None, place: Place) -> Filter | None:
    if section is None:
        return None
    if not section.sql and not section.mongo:
        raise place.error("the filter is empty", "Write a condition, or null to exempt the table.")
    require_plain_spaces(section.sql or "", "the filter", place)
    found, key = Filter(section.sql, section.mongo), source.capabilities.filter_key
    if found.condition(source) is None:
        raise place.error(
            f"the filter has no `{key}`, which {source.capabilities.title} needs",
            f"Write {{{key}: '...'}}, or remove the filter to copy every row.",
        )
    return found


def _columns(names: list[str] | None, place: Place) -> tuple[str, ...] | None:
    return None if names is None else tuple(names)


def _span(section: SpanSection, place: Place, shards: SpanShards) -> SpanRule:
    with (place / "table").locating_errors():
        table = TablePattern.parse(section.table) if section.table else None
    with (place / ("shard" if section.shard else "keyrange")).locating_errors():
        keyrange = shards.part(section.keyrange or "-", section.shard) if section.keyrange or section.shard else None
    written = section.model_fields_set - {"table", "keyrange", "shard"}
    settings = {key: value for key, value in section if key in written}
    if not settings:
        raise place.error("the span sets nothing", "Add a setting, such as `paused: true`, or remove the entry.")
    return SpanRule(table, keyrange, settings)
