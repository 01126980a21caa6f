"""What `check` finds in a workflow's tables, from their definitions. It reads no rows."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from shardferry.connectors.registry import open_source, source_side
from shardferry.errors import TableError
from shardferry.model.findings import Finding
from shardferry.planning.catalog import Catalog
from shardferry.planning.routing import Route
from shardferry.sharding import Sharded
from shardferry.sharding.zerofill import KEEP_ZEROS
from shardferry.suggestions import did_you_mean

_INTEGER_VINDEXES = ("hash", "numeric", "reverse_bits")
_UNSTEADY_KINDS = ("float", "double", "timestamp", "json")


def check_tables(catalog: Catalog, shard: str, routes: dict[str, Route]) -> Iterator[Finding]:
    """Tables are described by the source `shard`. Those that can be copied are added to `routes`."""
    workflow = catalog.workflow
    yield from map(Finding.of, catalog.mistakes)
    yield from _patterns(catalog)
    yield from _misspelled_rules(catalog)
    for name, entry in catalog.entries.items():
        if entry.blocked:
            yield Finding("error", entry.blocked, table=name)
    with closing(open_source(workflow.source.shard(shard), workflow)) as source:
        for name, spec in catalog.planned.items():
            try:
                if table := source.describe(name):
                    route = Route(catalog, spec, table, shard)
                    yield from _key(catalog, route)
                    yield from _sharding_column(route)
                    yield from _hashed_text(route)
                    routes[name] = route
            except TableError as error:
                yield replace(Finding.of(error), table=name)


def _patterns(catalog: Catalog) -> Iterator[Finding]:
    workflow = catalog.workflow
    unmatched = [
        pattern
        for pattern in workflow.include
        if not any(pattern.matches(name, workflow.source.schemas) for name in catalog.entries)
    ]
    for pattern in unmatched:
        if not pattern.exact:
            remedy = did_you_mean(pattern.text, catalog.entries) or "Correct it, unless its tables are yet to come."
            yield Finding("warning", f"no table matches {pattern} in tables.include", remedy)
    if not unmatched and not any(entry.chosen for entry in catalog.entries.values()):
        yield Finding("warning", "it takes no table", f"`shardferry tables list {workflow.name}` says why.")


def _misspelled_rules(catalog: Catalog) -> Iterator[Finding]:
    """A keyspace may have rules for other tables. But a misspelled one leaves its table to a wildcard's rule."""
    workflow = catalog.workflow
    for keyspace in (workflow.source, workflow.target):
        named = {p.name for p in keyspace.sharding.rules.patterns if p.exact} if keyspace.sharding else set()
        unnamed = [name for name, entry in catalog.entries.items() if entry.chosen and name not in named]
        for name in sorted(named - catalog.entries.keys()) if not workflow.source.capabilities.has_schemas else ():
            if remedy := did_you_mean(name, unnamed):
                cause = f"keyspace {keyspace.name} has a sharding rule for {name}, and the source has no such table"
                yield Finding("warning", cause, remedy)


def _key(catalog: Catalog, route: Route) -> Iterator[Finding]:
    workflow, name = catalog.workflow, route.name
    # Making the selection also refuses columns that cannot be excluded.
    if route.selection.table.key:
        return
    merges = any(len(route.spec.plan.sources_of(target.name)) > 1 for target in workflow.target.shards)
    if merges and not workflow.target.capabilities.separates_sources:
        remedy = "Add a primary key whose values differ across the source shards."
    else:
        remedy = source_side(workflow.source.kind).key_remedy(name)
    if catalog.entries[name].facts.bytes / len(workflow.source.shards) > workflow.max_keyless_bytes:
        yield Finding("error", "it has no usable key, and is larger than max_keyless_bytes", remedy, table=name)
    elif workflow.mode == "stream":
        yield Finding("warning", "it has no usable key, so every change copies all of it", remedy, table=name)


def _sharding_column(route: Route) -> Iterator[Finding]:
    """Only a warning, since every value may yet be a whole number."""
    rule = route.spec.plan.target_rule
    if not isinstance(rule, Sharded) or rule.vindex.type not in _INTEGER_VINDEXES:
        return
    for column in route.table.select(rule.columns):
        if not column.kind.lower().endswith(("int", "integer")):
            cause = f"{column.name} is {column.type}, and a value that is no integer cannot be mapped by {rule}"
            yield Finding(
                "warning", cause, "Use the vindex xxhash, unless the column holds only integers.", table=route.name
            )


def _hashed_text(route: Route) -> Iterator[Finding]:
    """Where an application that routes by its own spelling of a value may reach another shard than the row's."""
    rule = route.spec.plan.target_rule
    if not isinstance(rule, Sharded):
        return
    for index, column in enumerate(route.table.select(rule.columns)):
        if not rule.vindex.hashes_text(index) or column.is_coded:
            continue
        if column.name in rule.zerofill and rule.keeps_zeros:
            cause = f"{rule} hashes {column.name} with the zeros that ZEROFILL adds, and Vitess does not"
            remedy = f"Route by `shardferry.routes`. Or take {KEEP_ZEROS} out before a switch, to copy it again."
        elif column.kind in _UNSTEADY_KINDS:
            cause = f"{rule} hashes {column.name} as the server prints it, and a {column.kind} has several spellings"
            remedy = "Shard by another column: `shardferry.routes` refuses such keys where it cannot be sure."
        elif column.kind in ("char", "varchar") and (column.collation or "").endswith("_ci"):
            cause = f"{column.name} ignores case, and {rule} does not, so equal values may lie on different shards"
            remedy = "Have the application spell each value in one way, exactly as it is stored."
        else:
            continue
        yield Finding("warning", cause, remedy, table=route.name)
