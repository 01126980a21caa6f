"""The part of the preflight that looks at the source's tables, and at the rules and patterns that name them."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain

from shardferry.connectors.registry import open_source, source_side
from shardferry.connectors.source import Source, with_computed_columns
from shardferry.errors import TableError
from shardferry.model.findings import Finding
from shardferry.planning.catalog import Catalog, reason_of
from shardferry.planning.move import Move
from shardferry.planning.orphan_search import open_constraints
from shardferry.planning.preflight_rows import unmappable_rows
from shardferry.planning.routing import Route
from shardferry.planning.shaping_warnings import shaping_warnings
from shardferry.planning.source_sampling import check_description, stored_reasons
from shardferry.sharding import Bucketed, Sharded
from shardferry.sharding.rules import KEEP_ZEROS
from shardferry.state.blocks import load_blocks
from shardferry.suggestions import did_you_mean

_INTEGER_VINDEXES = ("hash", "numeric", "reverse_bits", "mod", "java_hash")
_KINDS_WITH_SEVERAL_SPELLINGS = ("float", "double", "timestamp", "json")


def check_tables(move: Move, catalog: Catalog, shard: str, findings: list[Finding], routes: dict[str, Route]) -> None:
    """Add the findings, and the route of each table that can be copied, from the definitions on this source shard."""
    workflow = catalog.workflow
    findings += [*map(Finding.of, catalog.mistakes), *_unmatched_patterns(catalog), *_misspelled_rules(catalog)]
    findings += shaping_warnings(catalog)
    # What a sample has shown is reported once below, and not for each table that it blocks.
    sampled = {*stored_reasons(move), *map(reason_of, catalog.mistakes)}
    # `check_moves` reports these, for every kind of target.
    sampled |= {block.reason for block in load_blocks(move.store, move.name) if block.kind == "other_writer"}
    blocked = {name: entry.blocked for name, entry in catalog.entries.items() if entry.blocked}
    findings += [Finding("error", reason, table=name) for name, reason in blocked.items() if reason not in sampled]
    with closing(open_source(workflow.source.shard(shard), workflow)) as source:
        for name, spec in catalog.planned.items():
            try:
                if table := source.describe(name):
                    route = Route(catalog, spec, with_computed_columns(source, table, spec.expressions), shard)
                    findings += chain(_missing_key(catalog, route), _non_integer_column(route), _hashed_text(route))
                    findings += _unfit_source_rule(route)
                    routes[name] = route
            except TableError as error:
                if reason_of(error) != blocked.get(name):
                    findings.append(replace(Finding.of(error), table=name))
        findings += _unindexed_joins(catalog, source, shard, routes)
    contradictions = check_description(move, catalog, routes)
    findings += [each.finding for each in contradictions]
    # A search of these would only meet the same rows again.
    explained = {table for each in contradictions if each.finding.level == "error" for table in each.tables}
    findings += unmappable_rows(catalog, {name: route for name, route in routes.items() if name not in explained})


def _unmatched_patterns(catalog: Catalog) -> Iterator[Finding]:
    workflow, schemas = catalog.workflow, catalog.workflow.source.schemas
    unmatched = [p for p in workflow.include if not any(p.matches(name, schemas) for name in catalog.entries)]
    for pattern in unmatched:
        if not pattern.exact:
            remedy = did_you_mean(pattern.text, catalog.entries) or "Correct it, unless its tables are yet to come."
            yield Finding("warning", f"no table matches {pattern} in tables.include", remedy)
    if not unmatched and not catalog.chosen:
        yield Finding("warning", "it takes no table", f"`shardferry tables list {workflow.name}` says why.")


def _misspelled_rules(catalog: Catalog) -> Iterator[Finding]:
    """Rules for unknown tables are allowed, but one that looks misspelled leaves its table to a wildcard's rule."""
    workflow = catalog.workflow
    if workflow.source.capabilities.has_schemas:
        return
    for keyspace in (workflow.source, workflow.target):
        named = {p.name for p in keyspace.sharding.rules.patterns if p.exact} if keyspace.sharding else set()
        known = {table: keyspace.renames.target_of(table).name for table in catalog.entries}
        unnamed = [known[table] for table in catalog.chosen if known[table] not in named]
        for name in sorted(named - {*known, *known.values()}):
            if remedy := did_you_mean(name, unnamed):
                cause = f"keyspace {keyspace.name} has a sharding rule for {name}, and the source has no such table"
                yield Finding("warning", cause, remedy)


def _missing_key(catalog: Catalog, route: Route) -> Iterator[Finding]:
    workflow, name = catalog.workflow, route.name
    # Reading `selection` also raises TableError for a column that cannot be excluded.
    if route.selection.table.key:
        return
    if route.spec.plan.merges and not workflow.target.capabilities.separates_sources:
        remedy = "Add a primary key whose values differ across the source shards."
    else:
        remedy = source_side(workflow.source.kind).key_remedy(name)
    if workflow.lake_keep_deleted:
        yield Finding("warning", "it has no usable key, so the lake keeps none of its deleted rows", remedy, table=name)
    if catalog.entries[name].facts.bytes / len(workflow.giving.shards) > workflow.max_keyless_bytes:
        yield Finding("error", "it has no usable key, and is larger than max_keyless_bytes", remedy, table=name)
    elif workflow.mode == "stream":
        cause = "it has no usable key, so every change copies all of it; if it is large, it lags behind other tables"
        yield Finding("warning", cause, remedy, table=name)


def _unfit_source_rule(route: Route) -> Iterator[Finding]:
    if error := route.spec.plan.source_mistake:
        cause = f"the source's rule is not used, so nothing is pruned: {error.cause}"
        yield Finding("warning", cause, error.remedy, table=route.name)


def _unindexed_joins(catalog: Catalog, source: Source, shard: str, routes: Mapping[str, Route]) -> Iterator[Finding]:
    """The rows that follow a parent are looked up by their join columns, at each level down from it."""
    workflow = catalog.workflow
    joins = {
        (child, link): None
        for name, route in routes.items()
        for rule in route.spec.plan.sharded_rules
        for child, link in zip([name, *(link.parent for link in rule.links)], rule.links)
    }
    if not joins or workflow.mode != "stream":
        return
    with open_constraints(workflow, workflow.source.shard(shard), on_primary=False) as constraints:
        for child, link in joins:
            table = None
            with suppress(TableError):  # Reported above, if the table is copied.
                table = source.describe(child)
            if table and not constraints.is_indexed(table, link.columns):
                cause = (
                    f"no index begins with ({', '.join(link.columns)}), so finding the rows that follow a change in"
                    f" {link.parent} scans the table"
                )
                yield Finding("warning", cause, "Add such an index on every source shard.", table=child)


def _non_integer_column(route: Route) -> Iterator[Finding]:
    """An integer vindex on another type is only a warning, since every value may still be a whole number."""
    rule = route.spec.plan.target_rule
    if not isinstance(rule, Sharded) or rule.links:
        return
    is_bucketed = isinstance(rule.vindex, Bucketed)
    if rule.vindex.type not in _INTEGER_VINDEXES or rule.vindex.hashes_text(0):
        return
    for column in route.table.select(rule.columns):
        # Of the other types, a bucket vindex takes only those that hold whole numbers.
        if column.charset if is_bucketed else not column.kind.lower().endswith(("int", "integer")):
            cause = f"{column.name} is {column.type}, and a value that is no integer cannot be mapped by {rule}"
            for_texts = "crc32, or java_hash with `type: string`" if is_bucketed else "xxhash"
            remedy = f"Use the vindex {for_texts}, unless the column holds only integers."
            yield Finding("warning", cause, remedy, table=route.name)


def _hashed_text(route: Route) -> Iterator[Finding]:
    """Warn where an application that routes by its own spelling of a value may reach the wrong shard."""
    rule = route.spec.plan.target_rule
    if not isinstance(rule, Sharded) or rule.links:
        return
    for index, column in enumerate(route.table.select(rule.columns)):
        if not rule.vindex.hashes_text(index) or column.is_coded:
            continue
        if column.name in rule.zerofill and rule.vindex.type == "crc32":
            cause = f"{rule} hashes {column.name} with the zeros that ZEROFILL adds, as MySQL's CRC32 does"
            remedy = "Have the application hash the padded text too, or take ZEROFILL off the column."
        elif column.name in rule.zerofill and rule.keeps_zeros:
            cause = f"{rule} hashes {column.name} with the zeros that ZEROFILL adds, and Vitess does not"
            remedy = f"Route by `shardferry.routes`. Or take {KEEP_ZEROS} out before a switch, to copy it again."
        elif column.kind in _KINDS_WITH_SEVERAL_SPELLINGS:
            cause = f"{rule} hashes {column.name} as the server prints it, and a {column.kind} has several spellings"
            remedy = "Shard by another column: `shardferry.routes` refuses such keys where it cannot be sure."
        elif column.kind.endswith(("char", "text")) and (column.collation or "").endswith("_ci"):
            cause = f"{column.name} ignores case, and {rule} does not, so equal values may lie on different shards"
            remedy = "Have the application spell each value in one way, exactly as it is stored."
        else:
            continue
        yield Finding("warning", cause, remedy, table=route.name)
