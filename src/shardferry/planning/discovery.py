"""Look at the source's tables, and record what is there. It reads no rows."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TypeVar

from shardferry.connectors.registry import open_source, target_side
from shardferry.connectors.source import Listing
from shardferry.errors import ServerError, TableError
from shardferry.model.schema import differences
from shardferry.model.workflow import Keyspace, Shard, Workflow
from shardferry.planning.catalog import Catalog, build_catalog, conditions_for, named_exactly, reason_of
from shardferry.planning.fence_survey import check_fences
from shardferry.planning.move import Move
from shardferry.planning.routing_rules import record_routes
from shardferry.planning.span_settings import reconcile
from shardferry.state import TableFacts
from shardferry.state.cutovers import load_cutover

_log = logging.getLogger(__name__)
_Answer = TypeVar("_Answer")
SHARDS_AT_ONCE = 8


def discover(move: Move, *, max_age: float = 0) -> Catalog:
    """Skips the look if there was one in the last `max_age` seconds. Span settings are reconciled either way.

    A shard that cannot be reached is passed over with a warning, so that the others go on. If no source shard
    can be, the ServerError is raised.
    """
    discovered_at = move.store.workflow(move.name).discovered_at
    is_due = discovered_at is None or not 0 <= time.time() - discovered_at < max_age
    if is_due:
        check_fences(move)
    # A source that has handed all its writes over has nothing more to tell, and may be gone.
    if is_due and len(load_cutover(move.store, move.name).sources) < len(move.workflow.source.shards):
        _look(move)
    elif is_due:
        move.store.save_facts(move.name, (), ())
    _forget_outdated_overrides(move)
    reconcile(move)
    record_routes(move)
    return move.catalog()


def list_facts(move: Move, keyspace: Keyspace) -> dict[str, TableFacts]:
    """The tables of either keyspace, as every one of its shards has them. Nothing is recorded."""
    listings, errors = _ask(move, keyspace.shards, partial(_list_tables, move.workflow))
    if errors:
        raise errors[0]
    return _all_facts(listings)


def _look(move: Move) -> None:
    workflow = move.workflow
    listings, errors = _ask(move, workflow.source.shards, partial(_list_tables, workflow))
    if not listings:
        raise errors[0]
    declared, target_errors = _ask(move, workflow.target.shards, target_side(workflow.target.kind).declared_types)
    for error in errors + target_errors:
        _log.warning("%s", error)
    known = move.store.facts(move.name)
    facts = _all_facts(listings)
    for name, found in facts.items():
        types = dict(known[name].target_types) if target_errors and name in known else {}
        ours = {column.name.lower(): column.type for column in found.columns}
        for tables in declared.values():
            types |= {
                column: kind for column, kind in tables.get(name, {}).items() if ours.get(column.lower(), kind) != kind
            }
        facts[name] = replace(found, target_types=types)
    if gone := known.keys() - facts.keys():
        # A dropped table is remembered while the target has its rows, or the config names it.
        kept = {status.table for status in move.store.statuses(move.name)} | {
            name for _, p in named_exactly(workflow) for name in gone if p.matches(name, workflow.source.schemas)
        }
        facts |= {
            name: known[name] if errors else replace(known[name], dropped=True)
            for name in gone
            if errors or name in kept
        }
    facts |= _try_filters(move, facts, workflow.source.shard(next(iter(listings))))
    move.store.save_facts(
        move.name, [f for name, f in facts.items() if known.get(name) != f], known.keys() - facts.keys()
    )


def _ask(
    move: Move, shards: Sequence[Shard], question: Callable[[Shard], _Answer]
) -> tuple[dict[str, _Answer], list[ServerError]]:
    def ask(shard: Shard) -> _Answer:
        with move.capacity.holding(1, "looking at a shard"):
            return question(shard)

    answers, errors = {}, []
    with ThreadPoolExecutor(SHARDS_AT_ONCE) as pool:
        for shard, future in [(shard, pool.submit(ask, shard)) for shard in shards]:
            try:
                answers[shard.name] = future.result()
            except ServerError as error:
                errors.append(error.at(workflow=move.name, shard=shard.name))
    return answers, errors


def _list_tables(workflow: Workflow, shard: Shard) -> dict[str, Listing]:
    with closing(open_source(shard, workflow)) as source:
        return {listing.name: listing for listing in source.list_tables()}


def _all_facts(listings: Mapping[str, Mapping[str, Listing]]) -> dict[str, TableFacts]:
    return {name: _facts(name, listings) for name in {name for listed in listings.values() for name in listed}}


def _facts(name: str, listings: Mapping[str, Mapping[str, Listing]]) -> TableFacts:
    found = {shard: listed[name] for shard, listed in listings.items() if name in listed}
    first_shard, first = next(iter(found.items()))
    unlike = {
        column: (first_shard, shard, column, how)
        for shard, listing in found.items()
        for column, how in differences(first.columns, listing.columns).items()
    }
    return TableFacts(
        name=name,
        columns=first.columns,
        rows=sum(listing.rows for listing in found.values()),
        bytes=sum(listing.bytes for listing in found.values()),
        left_out=first.left_out,
        is_doubtful=first.is_doubtful,
        missing_on=tuple(shard for shard in listings if shard not in found),
        differences=tuple(unlike.values()),
    )


def _try_filters(move: Move, facts: Mapping[str, TableFacts], shard: Shard) -> dict[str, TableFacts]:
    catalog = build_catalog(move.workflow, facts, move.store.choices(move.name), move.store.filter_overrides(move.name))
    filtered = [spec for spec in catalog.runnable.values() if spec.conditions]
    if not filtered:
        return {}
    tried = {}
    with move.capacity.holding(1, "trying filters"), closing(open_source(shard, move.workflow)) as source:
        for spec in filtered:
            refused = {}
            for kind, condition in spec.conditions:
                try:
                    source.try_filter(spec.name, condition, lasting=kind == "row_filters")
                except TableError as error:
                    refused[f"{kind}: {condition}"] = reason_of(error)
            tried[spec.name] = replace(facts[spec.name], refused_filters=refused)
    return tried


def _forget_outdated_overrides(move: Move) -> None:
    """Otherwise one would come back if the config's filter were later changed back."""
    workflow = move.workflow
    planned = move.catalog().planned
    outdated = [
        (table, kind)
        for (table, kind), override in move.store.filter_overrides(move.name).items()
        if table in planned and override.replaces != conditions_for(getattr(workflow, kind), table, workflow)
    ]
    if outdated:
        move.store.save_filter_overrides(move.name, dict.fromkeys(outdated))
