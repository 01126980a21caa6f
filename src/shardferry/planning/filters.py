"""Override a workflow's filters while it runs, and write the filters in force in the form that the config has."""

import math
from collections.abc import Collection, Mapping
from contextlib import closing
from itertools import product

from shardferry.connectors.registry import open_source
from shardferry.errors import ConfigError, TableError
from shardferry.model.workflow import Filter, Workflow
from shardferry.patterns import PatternMap, TablePattern
from shardferry.planning.catalog import FILTER_KINDS, Catalog, FilterInForce, conditions_for
from shardferry.planning.discovery import discover
from shardferry.planning.move import Move
from shardferry.planning.table_selection import find_tables, require_unswitched
from shardferry.state import FilterKind, FilterOverride

# Conditions by table pattern. An empty one is no filter.
Entries = dict[TablePattern, str]


def parse_entries(written: Mapping[str, str | None]) -> Entries:
    return {TablePattern.parse(text): (condition or "").strip() for text, condition in written.items()}


def configured_entries(workflow: Workflow, kind: FilterKind) -> Entries:
    entries = getattr(workflow, kind).entries
    return {pattern: ((found and found.condition(workflow.source)) or "").strip() for pattern, found in entries}


def entries_in_force(catalog: Catalog, kind: FilterKind) -> Entries:
    """The config's entries, changed so that they give each table the filter that it has after its overrides."""
    workflow, entries = catalog.workflow, configured_entries(catalog.workflow, kind)
    filters = {name: spec.filters[kind] for name, spec in catalog.planned.items()}
    overridden = {name for name, in_force in filters.items() if in_force.is_override}
    # By table, the conditions that no entry accounts for yet.
    unwritten = {name: [c.strip() for c in each.conditions] for name, each in filters.items() if each.conditions}
    for pattern, configured in list(entries.items()):
        if pattern.exact or not configured or not overridden:
            continue
        matched = [name for name in unwritten if workflow.matching([pattern], name)]
        shared = [c for name in matched[:1] for c in unwritten[name] if all(c in unwritten[n] for n in matched)]
        if matched and configured not in shared:
            entries[pattern] = shared[0] if shared else ""
            overridden.update(matched)
        if entries[pattern]:
            for name in matched:
                unwritten[name].remove(entries[pattern])
    for name in sorted(overridden):
        own = [pattern for pattern in workflow.matching(entries, name) if pattern.exact]
        for pattern in own:
            del entries[pattern]
        # An empty entry under its exact name also frees a table from the wildcards' filters.
        if name not in unwritten or unwritten[name]:
            exact = TablePattern.parse(name) if workflow.source.capabilities.has_schemas else TablePattern.literal(name)
            entries[own[0] if own else exact] = str(FilterInForce(tuple(unwritten.get(name, ()))))
    return entries


def override_filters(move: Move, given: Mapping[FilterKind, Entries], reset: Collection[str] = ()) -> list[str]:
    """Make the given entries the ones in force, and return the tables whose filters that changes.

    An entry that is already in force, or is left out, changes nothing. A table that any other entry matches gets the
    config's entries with the given ones laid over them, unless that would silently drop a part of its override. The
    other tables that `reset` matches go back to the config's filters. Each new filter is tried on the source first, and
    nothing is stored unless all pass.
    """
    workflow, catalog = move.workflow, move.catalog()
    to_reset = find_tables(catalog, reset, catalog.entries)
    changes: dict[tuple[str, FilterKind], FilterOverride | None] = dict.fromkeys(product(to_reset, FILTER_KINDS))
    for kind, entries in given.items():
        in_force = entries_in_force(catalog, kind)
        edited = [pattern.text for pattern, condition in entries.items() if condition != in_force.get(pattern)]
        over_config, over_in_force = _laid_over(workflow, kind, entries), _laid_over(workflow, kind, in_force | entries)
        for name in find_tables(catalog, edited, catalog.planned):
            conditions = tuple(dict.fromkeys(conditions_for(over_config, name, workflow)))
            if name not in to_reset and {*conditions} != {*conditions_for(over_in_force, name, workflow)}:
                raise ConfigError(
                    f"it has an override of its {kind}, and the launch gives only some of the entries that match it",
                    remedy="Give all of them, as the Launchpad does, or name the table in `reset_filters` too.",
                    workflow=move.name,
                    table=name,
                )
            spec, replaced = catalog.planned.get(name), conditions_for(getattr(workflow, kind), name, workflow)
            if spec is None or name in to_reset or {*conditions} != {*spec.filters[kind].conditions}:
                changes[name, kind] = None if {*conditions} == {*replaced} else FilterOverride(conditions, replaced)
    stored = move.store.filter_overrides(move.name)
    changes = {key: override for key, override in changes.items() if stored.get(key) != override}
    if changes:
        require_unswitched(move.catalog())
        if any(changes.values()) and workflow.shares_databases:
            cause = "rows move into or out of a database that stays in use, so they move whole, with no filter"
            raise ConfigError(cause, remedy="Launch it without filters.", workflow=move.name)
        if any(changes.values()):
            _try_filters(workflow, changes)
        move.store.save_filter_overrides(move.name, changes)
    return sorted({name for name, _ in changes})


def _laid_over(workflow: Workflow, kind: FilterKind, entries: Entries) -> PatternMap[Filter | None]:
    """The config's own text is kept where it is the same but for spaces, since a fingerprint is made of it."""
    written = configured_entries(workflow, kind)
    laid = {p: Filter(text, text) if text else None for p, text in entries.items() if text != written.get(p)}
    return PatternMap(tuple((dict(getattr(workflow, kind).entries) | laid).items()))


def reset_filters(move: Move, patterns: Collection[str]) -> list[str]:
    """Go back to the config's filters."""
    discover(move, max_age=math.inf)
    return override_filters(move, {}, patterns)


def _try_filters(workflow: Workflow, changes: Mapping[tuple[str, FilterKind], FilterOverride | None]) -> None:
    with closing(open_source(workflow.giving.shards[0], workflow)) as source:
        for (name, kind), override in changes.items():
            for condition in override.conditions if override else ():
                try:
                    source.try_filter(name, condition, lasting=kind == "row_filters")
                except TableError as error:
                    raise ConfigError(error.cause, remedy=error.remedy, workflow=workflow.name, table=name) from error
