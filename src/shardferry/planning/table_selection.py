"""Change a workflow's tables while it runs. The choices are stored, and workers notice within seconds.

Each function returns the names of the tables that it acted on. Those that must work while the source is down call
`discover` with no limit on its age, so that the source is asked only if nothing is known yet.
"""

import math
from collections.abc import Collection

from shardferry.errors import ConfigError
from shardferry.patterns import TablePattern
from shardferry.planning.catalog import Catalog
from shardferry.planning.discovery import discover
from shardferry.planning.move import Move
from shardferry.planning.span_settings import reconcile
from shardferry.suggestions import did_you_mean


def add_tables(move: Move, patterns: Collection[str]) -> list[str]:
    """Replicate tables that the config's lists leave out."""
    require_unswitched(move.catalog())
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
    require_unswitched(move.catalog())
    catalog = discover(move, max_age=math.inf)
    names = find_tables(catalog, patterns, catalog.chosen)
    move.store.choose(move.name, names, wanted=False)
    reconcile(move.catalog(), move.store)
    return names


def resnapshot_tables(move: Move, patterns: Collection[str]) -> list[str]:
    """Have tables copied again, in place."""
    cutover = move.catalog().cutover
    if cutover.handover or len(cutover.sources) == len(move.workflow.giving.shards):
        require_unswitched(move.catalog())
    catalog = discover(move, max_age=math.inf)
    names = find_tables(catalog, patterns, catalog.chosen)
    for name in names:
        if not catalog.entries[name].chosen:
            cause = f"it is not replicated: {catalog.entries[name].reason}"
            raise ConfigError(cause, remedy="Run `shardferry tables add` for it.", workflow=move.name, table=name)
    move.store.ask_for_copies(move.name, names)
    return names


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
            if theirs := [
                str(old) for old, new in catalog.workflow.rename.patterns.entries if new and new.name == text
            ]:
                remedy = f"That is the target's name. Give the source's: {', '.join(theirs)}."
            raise ConfigError(f"no table matches {text}", remedy=remedy, workflow=catalog.workflow.name)
        found.update(matches)
    return sorted(found)


def require_unswitched(catalog: Catalog) -> None:
    if catalog.cutover.tables:
        cause = "its tables and filters are fixed, since it has been switched"
        is_ended = catalog.cutover.ending
        remedy = "Give other tables a workflow of their own." if is_ended else "Run `shardferry reverse` first."
        raise ConfigError(cause, remedy=remedy, workflow=catalog.workflow.name)
