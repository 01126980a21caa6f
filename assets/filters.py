"""A snapshot asset's filters as run config: prefilled with those in force, and stored when a launch differs."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import dagster as dg

from shardferry.assets.execution import Step
from shardferry.assets.text import by_member, summary
from shardferry.planning.catalog import FILTER_KINDS, Catalog, FilterInForce, TableSpec
from shardferry.planning.filters import (
    Entries,
    configured_entries,
    entries_in_force,
    override_filters,
    parse_entries,
)
from shardferry.state import FilterKind

# By kind, the condition of each table pattern.
Prefilled = Mapping[FilterKind, Mapping[str, str]]
_DESCRIPTIONS = {
    "row_filters": "A condition by table pattern. It holds in the snapshot and ever after.",
    "initial_snapshot_filters": "A condition by table pattern. It thins out the copy only.",
}


def prefilled_filters(catalog: Catalog) -> Prefilled:
    return {kind: {p.text: text for p, text in entries_in_force(catalog, kind).items()} for kind in FILTER_KINDS}


def filter_schema(prefilled: Prefilled) -> dict[str, Any]:
    lasting = "Prefilled with the filters in force. A change lasts until it is reset. An empty filter is none."
    schema: dict[str, Any] = {
        kind: dg.Field({str: dg.Noneable(str)}, dict(filters), description=f"{_DESCRIPTIONS[kind]} {lasting}")
        for kind, filters in prefilled.items()
    }
    return schema | {"reset_filters": dg.Field([str], [], description="Tables that go back to the YAML's filters.")}


def filter_metadata(members: Sequence[TableSpec]) -> dict[str, str]:
    """The filters in force on one target table."""
    metadata = {}
    for kind in FILTER_KINDS:
        filters = {spec.name: spec.filters[kind] for spec in members}
        if any(map(_filter_text, filters.values())):
            metadata[kind.removesuffix("s")] = by_member({n: _filter_text(f) or "none" for n, f in filters.items()})
    return metadata


def _filter_text(in_force: FilterInForce) -> str:
    return f"{str(in_force) or 'none'} (from {in_force.origin})" if in_force.conditions or in_force.is_override else ""


def apply_filters(step: Step, config: Mapping[str, Any], prefilled: Prefilled, tables: Set[str]) -> None:
    """Store the filters that the launch gives, where they differ from those in force, and log what then holds.

    `tables` are the source tables that the run is for.
    """
    # A job of the user's own may have other defaults, which count as given.
    kinds = [kind for kind in FILTER_KINDS if kind in step.given_keys or config[kind] != prefilled[kind]]
    move = step.move
    given = {kind: _current(step, kind, parse_entries(config[kind]), prefilled, tables) for kind in kinds}
    if changed := override_filters(move, given, config["reset_filters"]):
        step.log.info(f"The filters have changed for: {', '.join(changed)}.")
    if step.given_keys and (kept := _overrides(move.catalog())):
        step.log.info(summary(kept) + "\nTo go back to the YAML's filters, name the tables in `reset_filters`.")


def _current(step: Step, kind: FilterKind, given: Entries, prefilled: Prefilled, tables: Set[str]) -> Entries:
    """Without the entries that are prefilled from an earlier filter: the user has not asked to go back to it.

    The YAML's own entry does count as asked for, if it is only for tables of this run.
    """
    catalog, workflow = step.move.catalog(), step.move.workflow
    shown, in_force = parse_entries(prefilled[kind]), entries_in_force(catalog, kind)
    configured, others = configured_entries(workflow, kind), catalog.planned.keys() - tables
    stale = {
        pattern
        for pattern, text in given.items()
        if text == shown.get(pattern) != in_force.get(pattern)
        if text != configured.get(pattern) or any(workflow.matching([pattern], name) for name in others)
    }
    for pattern in stale:
        step.log.warning(
            f"The entry {pattern} of {kind} is ignored: the Launchpad was prefilled with it, and the filter has changed"
            " since. To go back to it, reload the code location and launch again."
        )
    return {pattern: text for pattern, text in given.items() if pattern not in stale}


def _overrides(catalog: Catalog) -> list[str]:
    return [
        f"In force for {name}, in place of the YAML's {kind}: {str(in_force) or 'no filter'}"
        for name, spec in catalog.planned.items()
        for kind, in_force in spec.filters.items()
        if in_force.is_override
    ]
