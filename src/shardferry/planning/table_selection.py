"""Change a workflow's tables and filters while it runs. The choices are stored, and workers notice within seconds.

Each function returns the names of the tables that it acted on. Those that must work while the source is down call
`discover` with no limit on its age, so that the source is asked only if nothing is known yet.
"""

import math
from collections.abc import Collection, Mapping
from contextlib import closing

from shardferry.connectors.registry import open_source
from shardferry.errors import ConfigError, TableError
from shardferry.model.workflow import Filter, Workflow
from shardferry.patterns import PatternMap, TablePattern
from shardferry.planning.catalog import FILTER_KINDS, Catalog, conditions_for
from shardferry.planning.discovery import discover
from shardferry.planning.move import Move
from shardferry.planning.span_settings import reconcile
from shardferry.state import FilterKind, FilterOverride
from shardferry.suggestions import did_you_mean


def add_tables(move: Move, patterns: Collection[str]) -> list[str]:
    """Replicate tables that the config's lists leave out."""
    _require_unswitched(move.catalog())
    catalog = discover(move)
    candidates = [name for name, entry in catalog.entries.items() if not (entry.facts.left_out or entry.facts.dropped)]
    names = find_tables(catalog, patterns, candidates)
    for facts in (catalog.entries[name].facts for name in names):
        if facts.dropped or (facts.left_out and not facts.is_doubtful):
            reason = "it was dropped on the source" if facts.dropped else facts.left_out
            raise ConfigError(f"it cannot be replicated: {reason}", workflow=move.name, table=facts.name)
    move.store.choose(move.name, names, wanted=True)
    discover(move)
    return names


def remove_tables(move: Move, patterns: Collection[str]) -> list[str]:
    """Stop replicating tables. The target keeps their rows."""
    _require_unswitched(move.catalog())
    catalog = discover(move, max_age=math.inf)
    names = find_tables(catalog, patterns, catalog.chosen)
    move.store.choose(move.name, names, wanted=False)
    reconcile(move.catalog(), move.store)
    return names


def resnapshot_tables(move: Move, patterns: Collection[str]) -> list[str]:
    """Have tables copied again, in place."""
    cutover = move.catalog().cutover
    if cutover.handover or len(cutover.sources) == len(move.workflow.source.shards):
        _require_unswitched(move.catalog())
    catalog = discover(move, max_age=math.inf)
    names = find_tables(catalog, patterns, catalog.chosen)
    for name in names:
        if not catalog.entries[name].chosen:
            cause = f"it is not replicated: {catalog.entries[name].reason}"
            raise ConfigError(cause, remedy="Run `shardferry tables add` for it.", workflow=move.name, table=name)
    move.store.ask_for_copies(move.name, names)
    return names


def override_filters(move: Move, given: Mapping[FilterKind, Mapping[str, str | None]]) -> list[str]:
    """Lay filters over the config's, pattern by pattern, and store per table what then differs from the config.

    An entry equal to the config's changes nothing, so a run with default config leaves earlier overrides alone.
    An empty filter is none. Each is tried on the source first, and nothing is stored unless all pass.
    """
    workflow, catalog = move.workflow, move.catalog()
    stored = move.store.filter_overrides(move.name)
    changes: dict[tuple[str, FilterKind], FilterOverride | None] = {}
    for kind, filters in given.items():
        configured: PatternMap[Filter | None] = getattr(workflow, kind)
        entries = dict(configured.entries)
        written = {p: ((found and found.condition(workflow.source)) or "").strip() for p, found in entries.items()}
        parsed = {TablePattern.parse(text): (sql or "").strip() for text, sql in filters.items()}
        edited = {pattern: sql for pattern, sql in parsed.items() if sql != written.get(pattern)}
        entries |= {pattern: Filter(sql, sql) if sql else None for pattern, sql in edited.items()}
        merged = PatternMap(tuple(entries.items()))
        for name in find_tables(catalog, [pattern.text for pattern in edited], catalog.planned):
            conditions, replaced = conditions_for(merged, name, workflow), conditions_for(configured, name, workflow)
            wanted = None if conditions == replaced else FilterOverride(conditions, replaced)
            if stored.get((name, kind)) != wanted:
                changes[name, kind] = wanted
    if changes:
        _require_unswitched(move.catalog())
        _try_filters(workflow, changes)
        move.store.save_filter_overrides(move.name, changes)
    return sorted({name for name, _ in changes})


def reset_filters(move: Move, patterns: Collection[str]) -> list[str]:
    """Go back to the config's filters."""
    catalog, stored = discover(move, max_age=math.inf), move.store.filter_overrides(move.name)
    names = find_tables(catalog, patterns, catalog.entries)
    changes = dict.fromkeys(key for name in names for kind in FILTER_KINDS if (key := (name, kind)) in stored)
    if changes:
        _require_unswitched(move.catalog())
        move.store.save_filter_overrides(move.name, changes)
    return sorted({name for name, _ in changes})


def find_tables(catalog: Catalog, patterns: Collection[str], candidates: Collection[str]) -> list[str]:
    """A wildcard chooses among `candidates`, and an exact name among all tables. Each must match something."""
    found = set()
    for text in patterns:
        if text in catalog.entries:
            found.add(text)
            continue
        pattern = TablePattern.parse(text)
        among = catalog.entries if pattern.exact else candidates
        matches = [name for name in among if pattern.matches(name, catalog.workflow.source.schemas)]
        if not matches:
            remedy = did_you_mean(pattern.name, catalog.entries) or "See `shardferry tables list`."
            raise ConfigError(f"no table matches {text}", remedy=remedy, workflow=catalog.workflow.name)
        found.update(matches)
    return sorted(found)


def _require_unswitched(catalog: Catalog) -> None:
    if catalog.cutover.tables:
        cause = "its tables and filters are fixed, since it has been switched"
        is_ended = catalog.cutover.ending
        remedy = "Give other tables a workflow of their own." if is_ended else "Run `shardferry reverse` first."
        raise ConfigError(cause, remedy=remedy, workflow=catalog.workflow.name)


def _try_filters(workflow: Workflow, changes: Mapping[tuple[str, FilterKind], FilterOverride | None]) -> None:
    with closing(open_source(workflow.source.shards[0], workflow)) as source:
        for (name, kind), override in changes.items():
            for condition in override.conditions if override else ():
                try:
                    source.try_filter(name, condition, lasting=kind == "row_filters")
                except TableError as error:
                    raise ConfigError(error.cause, remedy=error.remedy, workflow=workflow.name, table=name) from error
