"""Discovery: list the source's tables and columns, and record them in the control store.

It reads no rows, but for the sample that `source_sampling` takes before the first copy.
"""

import logging
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import cache, partial

from shardferry.connectors.registry import open_objects, open_source, target_side
from shardferry.connectors.source import Listing, Source, with_computed_columns
from shardferry.errors import ServerError, TableError, TableLocked
from shardferry.model.objects import ObjectName
from shardferry.model.schema import Computed, differences
from shardferry.model.workflow import Keyspace, Shard, Workflow
from shardferry.planning.catalog import Catalog, TableSpec, build_catalog, conditions_for, reason_of
from shardferry.planning.columns import known_columns, refusal_key, require_key_columns
from shardferry.planning.connection_budget import ConnectionBudget
from shardferry.planning.fence_survey import check_fences
from shardferry.planning.lake_conflicts import block_conflicts
from shardferry.planning.move import Move
from shardferry.planning.orphan_search import open_constraints
from shardferry.planning.routing_rules import record_routes
from shardferry.planning.source_sampling import block_wrong_description
from shardferry.planning.span_settings import reconcile
from shardferry.planning.unknown_tables import named_exactly
from shardferry.state import ControlStore, TableFacts
from shardferry.state.cutovers import load_cutover

_log = logging.getLogger(__name__)
_LISTING = "looking at a shard"


def discover(move: Move, *, max_age: float = 0) -> Catalog:
    """List the tables, unless that was done in the last `max_age` seconds. Spans and routes are updated either way.

    A shard that cannot be reached is skipped with a warning, so that the others go on. If no source shard can be
    reached, the ServerError is raised.
    """
    workflow, store = move.workflow, move.store
    discovered_at = store.workflow(move.name).discovered_at
    if discovered_at is None or not 0 <= time.time() - discovered_at < max_age:
        check_fences(move)
        if len(load_cutover(store, move.name).sources) < len(workflow.giving.shards):
            _record_source_tables(workflow, store, move.connections)
        else:
            # Every source shard is switched and may be gone, so record only the time of this discovery.
            store.save_facts(move.name, (), ())
        block_wrong_description(move)
        block_conflicts(move, _list_once)
    _forget_outdated_overrides(move.catalog(), store)
    reconcile(move.catalog(), store)
    record_routes(move.catalog(), store)
    return move.catalog()


def _list_once(move: Move) -> None:
    if move.store.workflow(move.name).discovered_at is None:
        _record_source_tables(move.workflow, move.store, move.connections)


def list_facts(move: Move, keyspace: Keyspace) -> dict[str, TableFacts]:
    """The tables of the source or the target keyspace. Every shard must answer, and nothing is recorded."""
    listings, errors = move.connections.ask_shards(keyspace, partial(_list_tables, move.workflow), _LISTING)
    if errors:
        raise errors[0]
    return _all_facts(listings)


def _record_source_tables(workflow: Workflow, store: ControlStore, connections: ConnectionBudget) -> None:
    listings, errors = connections.ask_shards(workflow.giving, partial(_list_tables, workflow), _LISTING)
    if not listings:
        raise errors[0]
    declared_types = target_side(workflow.target.kind).declared_types
    declared, target_errors = connections.ask_shards(workflow.taking, declared_types, _LISTING)
    for error in errors + target_errors:
        _log.warning("%s", error)
    known = store.facts(workflow.name)
    facts = _all_facts(listings)
    for name, found in facts.items():
        # Record the target's column types that are not the source's. Keep the known ones if a shard did not answer.
        types = dict(known[name].target_types) if target_errors and name in known else {}
        source_types = {column.name.lower(): column.type for column in found.columns}
        for tables in declared.values():
            for column, kind in tables.get(workflow.rename.target_of(name).name, {}).items():
                if source_types.get(column.lower(), kind) != kind:
                    types[column] = kind
        facts[name] = replace(found, target_types=types, computed=known[name].computed if name in known else ())
    first_shard = workflow.source.shard(next(iter(listings)))
    if workflow.target.capabilities.cuts_over:
        facts = _with_constraints(workflow, facts, known, first_shard, connections)
    facts |= _objects_in_lists(workflow, facts, known, connections)
    gone = known.keys() - facts.keys()
    if errors:
        # The missing tables may still be on a shard that did not answer.
        facts |= {name: known[name] for name in gone}
    elif gone:
        # A dropped table is remembered while the target has its rows, or the config names it.
        kept = {status.table for status in store.statuses(workflow.name)}
        kept |= {name for _, p in named_exactly(workflow) for name in gone if p.matches(name, workflow.source.schemas)}
        facts |= {name: replace(known[name], dropped=True) for name in gone & kept}
    catalog = build_catalog(workflow, facts, store.choices(workflow.name), store.filter_overrides(workflow.name))
    facts |= _try_expressions(catalog, first_shard, connections)
    changed = [found for name, found in facts.items() if known.get(name) != found]
    store.save_facts(workflow.name, changed, known.keys() - facts.keys())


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
        is_object=first.is_object,
        missing_on=tuple(shard for shard in listings if shard not in found),
        differences=tuple(unlike.values()),
    )


def _with_constraints(
    workflow: Workflow,
    facts: Mapping[str, TableFacts],
    known: Mapping[str, TableFacts],
    shard: Shard,
    connections: ConnectionBudget,
) -> dict[str, TableFacts]:
    """No row depends on these, so the known ones stay if the shard does not answer."""
    try:
        with connections.holding(1, _LISTING), open_constraints(workflow, shard, on_primary=False) as constraints:
            keys, indexes = constraints.foreign_keys(), constraints.unique_indexes()
    except ServerError as error:
        _log.warning("The foreign keys and unique indexes cannot be listed: %s", error)
        keys = {name: each.foreign_keys for name, each in known.items()}
        indexes = {name: each.unique_indexes for name, each in known.items()}
    return {
        name: replace(found, foreign_keys=keys.get(name, ()), unique_indexes=indexes.get(name, ()))
        for name, found in facts.items()
    }


def _objects_in_lists(
    workflow: Workflow, facts: Mapping[str, TableFacts], known: Mapping[str, TableFacts], connections: ConnectionBudget
) -> dict[str, TableFacts]:
    """Facts for the routines and events that `include` and `ignore` name, so that those patterns are no mistakes."""
    patterns = (*workflow.include, *workflow.ignore)
    unmatched = [p for p in patterns if not any(p.matches(name, workflow.source.schemas) for name in facts)]
    if not (unmatched and workflow.moves_objects):
        return {}

    def names(shard: Shard) -> list[ObjectName]:
        with closing(open_objects(workflow, shard.reader)) as objects:
            return objects.names()

    found, errors = connections.ask_shards(workflow.giving, names, _LISTING)
    kept = {name: each for name, each in known.items() if errors and each.is_object and name not in facts}
    named = (each for listed in found.values() for each in listed if workflow.matching(unmatched, each.name))
    return kept | {
        name: TableFacts(name, (), left_out=f"it is a stored {kind}", is_object=True) for kind, name, _ in named
    }


def _try_expressions(catalog: Catalog, shard: Shard, connections: ConnectionBudget) -> dict[str, TableFacts]:
    """The facts of each table with filters or computed columns, with what the source makes of those."""
    specs = [spec for spec in catalog.planned.values() if spec.conditions or spec.expressions]
    if not (specs := [spec for spec in specs if shard.name not in catalog.entries[spec.name].facts.missing_on]):
        return {}
    tried = {}
    with connections.holding(1, "trying filters"), closing(open_source(shard, catalog.workflow)) as source:
        for spec in specs:
            refused = {}
            for kind, condition in spec.conditions:
                try:
                    source.try_filter(spec.name, condition, lasting=kind == "row_filters")
                except TableError as error:
                    refused[f"{kind}: {condition}"] = reason_of(error)
            facts = replace(catalog.entries[spec.name].facts, refused_filters=refused)
            tried[spec.name] = _with_computed(catalog.workflow, source, spec, facts) if spec.expressions else facts
    return tried


def _with_computed(workflow: Workflow, source: Source, spec: TableSpec, facts: TableFacts) -> TableFacts:
    """An expression that the source refuses now keeps the column that it last gave, which shows that it once worked."""
    computed: list[Computed] = []
    refused, describe = dict(facts.refused_filters), cache(source.describe)
    for each in spec.expressions:
        found = known_columns(facts, (each,))
        try:
            if (table := describe(spec.name)) is None:
                return facts
            require_key_columns(table, [each.column.lower()], spec.expressions, streams=workflow.mode == "stream")
            found = with_computed_columns(source, table, [each]).computed
        except TableLocked as error:
            _log.warning("The computed columns of %s cannot be tried now: %s", spec.name, error.cause)
        except TableError as error:
            refused[refusal_key(each)] = reason_of(error)
        computed += found
    return replace(facts, computed=tuple(computed), refused_filters=refused)


def _forget_outdated_overrides(catalog: Catalog, store: ControlStore) -> None:
    """Delete the overrides of filters that the config has changed, or they would return if it were changed back."""
    workflow, planned = catalog.workflow, catalog.planned
    outdated = [
        (table, kind)
        for (table, kind), override in store.filter_overrides(workflow.name).items()
        if table in planned and override.replaces != conditions_for(getattr(workflow, kind), table, workflow)
    ]
    if outdated:
        store.save_filter_overrides(workflow.name, dict.fromkeys(outdated))
