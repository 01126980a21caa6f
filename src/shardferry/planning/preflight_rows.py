"""The part of the preflight that looks for source rows which their table's rule cannot place.

A table is read only if it has a parent, or its sharding columns' types allow such a value, and only for a limited time.
"""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from shardferry.connectors.registry import source_side
from shardferry.connectors.source import SchemaChanged, Source
from shardferry.connectors.verify import Searcher, Sought
from shardferry.errors import ServerError, TableError
from shardferry.formatting import ONLY_SHARD
from shardferry.model.findings import Finding, place_of
from shardferry.model.schema import INTEGER_KINDS, Column, rows_of
from shardferry.planning.catalog import Catalog
from shardferry.planning.parents import has_foreign_key
from shardferry.planning.routing import Route
from shardferry.planning.samples import open_sampler
from shardferry.sharding import Bucketed, Sharded
from shardferry.sharding.buckets import NO_SHARD
from shardferry.sharding.vindexes import NamedRegion

_log = logging.getLogger(__name__)
# For one table on one shard, and for all of a workflow's. After that, each still gets the time for an index look-up.
_TABLE_SECONDS, _WORKFLOW_SECONDS, _LOOK_UP_SECONDS = 2.0, 30.0, 0.1
_PAGE_ROWS = 20_000
_SAMPLE_ROWS, _SAMPLE_SECONDS = 1000, 1.0
_INTEGER_BITS = dict(zip(INTEGER_KINDS, (8, 16, 24, 32, 64)))
_BLOCKS = "one such row blocks the table"


@dataclass(frozen=True)
class _Risk:
    """Values that a column allows and its rule cannot place. Without `sought`, only the rule can tell them."""

    column: Column
    sought: Sought | None
    # For the warning. None if the search is only a precaution.
    cause: str | None
    remedy: str = ""
    # Whether the warning stands even if no row has such a value now.
    can_arise: bool = False


def unmappable_rows(
    catalog: Catalog, routes: Mapping[str, Route], table_seconds: float = _TABLE_SECONDS
) -> Iterator[Finding]:
    """An error for each table that has such a row. A warning if one can arise, or the search did not finish."""
    workflow, deadline = catalog.workflow, time.monotonic() + _WORKFLOW_SECONDS
    running = (name for name in routes if name in catalog.runnable and _sources(routes[name]))
    risks = {name: found for name in running if (found := [*_risks(catalog, routes[name])])}
    unsearched: dict[str, list[str]] = {name: [] for name in risks}
    for shard in workflow.giving.shards:
        left = [name for name in risks if shard.name in _sources(routes[name])]
        if not left:
            continue
        try:
            with closing(source_side(shard.kind).open_verify_reader(shard, workflow)) as source:
                for name in [*left]:
                    seconds = min(table_seconds, max(_LOOK_UP_SECONDS, deadline - time.monotonic()))
                    try:
                        if _search(source, catalog, routes[name], shard.name, risks[name], seconds):
                            left.remove(name)
                        elif time.monotonic() < deadline and not all(risk.sought for risk in risks[name]):
                            _try_sample(catalog, routes[name], shard.name)
                    except TableError as error:
                        where = place_of("source", shard.name)
                        yield replace(Finding.of(error), table=name, shard=where)
                        del risks[name]
        except ServerError as error:
            _log.warning("%s", error)
        for name in left:
            unsearched[name].append(shard.name)
    for name, found in risks.items():
        yield from _warnings(name, found, unsearched[name])


def _sources(route: Route) -> set[str]:
    """The shards that the table is read from. A switched one is not."""
    return {stream.source for stream in route.spec.plan.streams}.difference(route.spec.idle)


def _risks(catalog: Catalog, route: Route) -> Iterator[_Risk]:
    plan, source, target = route.spec.plan, catalog.workflow.source, catalog.workflow.target
    # In a merge, the source's rule tells which shard a target row came from.
    uses_source_rule = plan.aligned or (plan.merges and route.table.key and not target.capabilities.separates_sources)
    if isinstance(plan.target_rule, Sharded):
        if plan.target_rule.links:
            yield from _risks_of_a_child(catalog, route, plan.target_rule, target.name)
        else:
            yield from _risks_of_columns(route, plan.target_rule, target.name)
    rule = plan.source_rule
    if uses_source_rule and isinstance(rule, Sharded) and not rule.links and rule != plan.target_rule:
        yield from _risks_of_columns(route, rule, source.name)


def _risks_of_columns(route: Route, rule: Sharded, keyspace: str) -> Iterator[_Risk]:
    vindex, make_sure = rule.vindex, "Make sure that it holds none"
    for index, column in enumerate(route.table.select(rule.columns)):
        allows, unmapped = f"{column.name} allows", f"{rule} cannot map"
        if column.nullable and not _maps(rule, index, None):
            remedy = f"Make the column NOT NULL, or add `null_shard` to the rule in keyspace {keyspace}"
            remedy += "" if isinstance(vindex, Bucketed) else ", or shard by xxhash, which maps NULL"
            yield _Risk(column, "null", f"{allows} NULL, which {unmapped}", f"{remedy}: {_BLOCKS}.", can_arise=True)
        if isinstance(vindex, Bucketed) and vindex.type == "identity":
            if _has_unowned_values(vindex, column):
                remedy = f'{make_sure}, or have a shard of keyspace {keyspace} own "*": {_BLOCKS}.'
                yield _Risk(column, None, f"{allows} values that no shard owns under {rule}", remedy)
            continue
        if column.signed and not _maps(rule, index, b"-1"):
            otherwise = ", or add `negative: floor` or `negative: abs` to the rule's params" * (vindex.type == "mod")
            cause = f"{allows} negative numbers, which {unmapped}"
            yield _Risk(column, "negative", cause, f"{make_sure}{otherwise}: {_BLOCKS}.")
        is_integer = column.kind.lower().endswith(("int", "integer"))
        # An integer vindex cannot map the first, nor can `binary`. The second is the name of no region.
        if not all(_maps(rule, index, value) for value in ([b"2"] if is_integer else [b"", b"\0"])):
            yield _Risk(column, None, f"{allows} values that {unmapped}", f"{make_sure}: {_BLOCKS}.")
        elif vindex.type == "java_hash" and is_integer and not _maps(rule, index, b"%d" % _bounds(column)[1]):
            cause = f"{allows} numbers beyond Java's {vindex.params['type']}, which {unmapped}"
            yield _Risk(column, None, cause, f"{make_sure}, or correct the rule's `type`: {_BLOCKS}.")


def _risks_of_a_child(catalog: Catalog, route: Route, rule: Sharded, keyspace: str) -> Iterator[_Risk]:
    link = rule.links[0]
    columns, otherwise = route.table.select(link.columns), f"or add `null_shard` to its rule in keyspace {keyspace}"
    for column in columns:
        if column.nullable and not rule.own_null_shard:
            cause = f"{column.name} allows NULL, which leads to no parent in {link.parent}"
            yield _Risk(column, "null", cause, f"Make the column NOT NULL, {otherwise}: {_BLOCKS}.", can_arise=True)
    if rule.own_null_shard or has_foreign_key(catalog.entries[route.name].facts, link):
        # A foreign key may not have been checked, and an ancestor may be one that cannot be placed.
        yield _Risk(columns[0], None, None)
    else:
        cause = f"no foreign key keeps a row from losing its parent in {link.parent}"
        yield _Risk(columns[0], None, cause, f"Add a foreign key, {otherwise}: {_BLOCKS}.", can_arise=True)


def _bounds(column: Column) -> tuple[int, int]:
    """The least and the greatest whole number that the column may hold."""
    if (bits := _INTEGER_BITS.get(column.kind)) is None:
        return -(10**65), 10**65
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if column.signed else (0, 2**bits - 1)


def _has_unowned_values(vindex: Bucketed, column: Column) -> bool:
    buckets, (low, high) = vindex.buckets(), _bounds(column)
    if buckets.rest != NO_SHARD or vindex.compares_text:
        return buckets.rest == NO_SHARD
    # A gap begins at the least value, or just after a range or a listed value.
    starts = [low, *map(int, buckets.edges), *(int(value) + 1 for value in buckets.listed)]
    return any(buckets.shard_of(start) == NO_SHARD for start in starts if low <= start <= high)


def _maps(rule: Sharded, index: int, value: bytes | None) -> bool:
    """Whether the rule maps this value in the column at this index, beside good values in the others."""
    row: list[bytes | None] = [b"1"] * len(rule.columns)
    if isinstance(rule.vindex, NamedRegion):
        row[1] = rule.vindex.prefixes[0][0].encode()
    row[index] = value
    arrays = [column.combine_chunks() for column in rows_of(rule.columns, [row]).columns]
    return not rule.keyspace_ids(arrays, signed=[True] * len(row), rows=1).null_count


def _search(source: Source, catalog: Catalog, known: Route, shard: str, risks: Sequence[_Risk], seconds: float) -> bool:
    """Raises the TableError that the copy would meet. Returns False if time ran out first."""
    deadline, spec = time.monotonic() + seconds, known.spec
    if (table := source.describe(spec.name)) is None:
        return False
    route, initial_filter = Route(catalog, spec, table, shard), spec.initial_filter.conditions
    selection = route.select(route.placing)
    if isinstance(source, Searcher):
        found = [source.search(selection, initial_filter, r.column, r.sought, seconds) for r in risks if r.sought]
        route.split(filter(None, found), [])
        if all(risk.sought for risk in risks):
            return all(rows is not None for rows in found)
    # A table with no key is read in one piece.
    if not table.key and catalog.entries[spec.name].facts.bytes > catalog.workflow.max_keyless_bytes:
        return False
    cursor, clock = None, time.time()
    while time.monotonic() < deadline:
        try:
            chunk = source.read_chunk(selection, cursor, _PAGE_ROWS, initial_filter, clock)
        except SchemaChanged:
            return False
        route.split(chunk.rows, [])
        if chunk.is_last:
            return True
        cursor = chunk.cursor
    return False


def _try_sample(catalog: Catalog, known: Route, shard: str) -> None:
    """As `_search`, for a table that is too large for it: that reads upwards, and ranges go wrong at the top."""
    route, workflow = Route(catalog, known.spec, known.table, shard), catalog.workflow
    with open_sampler(workflow, workflow.source.shard(shard)) as sample, suppress(SchemaChanged):
        route.split([sample(route, route.placing, _SAMPLE_ROWS, _SAMPLE_SECONDS)], [])


def _warnings(table: str, risks: Iterable[_Risk], unsearched: Sequence[str]) -> Iterator[Finding]:
    shards = "" if unsearched == [ONLY_SHARD] else f" on source shard {', '.join(unsearched)}"
    outcome = f"the search for such a row did not finish{shards}" if unsearched else "no row to be copied has that now"
    for risk in risks:
        if risk.cause and (risk.can_arise or unsearched):
            yield Finding("warning", f"{risk.cause}, and {outcome}", risk.remedy, table=table)
