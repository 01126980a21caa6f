"""The part of the preflight that looks for source rows which their table's vindex cannot map.

A table is read only if its sharding columns' types allow such a value, and only for a limited time.
"""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from shardferry.connectors.registry import source_side
from shardferry.connectors.source import SchemaChanged, Selection, Source
from shardferry.connectors.verify import Searcher, Sought
from shardferry.errors import ServerError, TableError
from shardferry.formatting import ONLY_SHARD
from shardferry.model.findings import Finding, place_of
from shardferry.model.schema import Column, rows_of
from shardferry.planning.catalog import Catalog
from shardferry.planning.routing import Route
from shardferry.sharding import Sharded
from shardferry.sharding.vindexes import NamedRegion

_log = logging.getLogger(__name__)
# For one table on one shard, and for all of a workflow's. After that, each still gets the time for an index look-up.
_TABLE_SECONDS, _WORKFLOW_SECONDS, _LOOK_UP_SECONDS = 2.0, 30.0, 0.1
_PAGE_ROWS = 20_000


@dataclass(frozen=True)
class _Risk:
    """Values that a column allows and its rule cannot map. Without `sought`, only the vindex can tell them."""

    rule: Sharded
    column: Column
    sought: Sought | None


def unmappable_rows(
    catalog: Catalog, routes: Mapping[str, Route], table_seconds: float = _TABLE_SECONDS
) -> Iterator[Finding]:
    """An error for each table that has such a row. A warning if it allows NULL, or could not be searched to the end."""
    workflow, deadline = catalog.workflow, time.monotonic() + _WORKFLOW_SECONDS
    running = (name for name in routes if name in catalog.runnable and _sources(routes[name]))
    risks = {name: found for name in running if (found := [*_risks(catalog, routes[name])])}
    unsearched: dict[str, list[str]] = {name: [] for name in risks}
    for shard in workflow.source.shards:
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
    plan, target = route.spec.plan, catalog.workflow.target
    # In a merge, the source's rule tells which shard a target row came from.
    uses_source_rule = plan.merges and route.table.key and not target.capabilities.separates_sources
    for rule in dict.fromkeys([plan.target_rule, plan.source_rule if uses_source_rule else None]):
        if not isinstance(rule, Sharded) or rule.links:
            continue
        for index, column in enumerate(route.table.select(rule.columns)):
            is_integer = column.kind.lower().endswith(("int", "integer"))
            if column.nullable and not _maps(rule, index, None):
                yield _Risk(rule, column, "null")
            if column.signed and not _maps(rule, index, b"-1"):
                yield _Risk(rule, column, "negative")
            # An integer vindex cannot map the first, nor can `binary`. The second is the name of no region.
            if not all(_maps(rule, index, value) for value in ([b"2"] if is_integer else [b"", b"\0"])):
                yield _Risk(rule, column, None)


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
    selection = Selection(table, route.placing, spec.row_filter.conditions)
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


def _warnings(table: str, risks: Iterable[_Risk], unsearched: Sequence[str]) -> Iterator[Finding]:
    shards = "" if unsearched == [ONLY_SHARD] else f" on source shard {', '.join(unsearched)}"
    outcome = f"the search for such a row did not finish{shards}" if unsearched else "no row to be copied has that now"
    for risk in risks:
        if risk.sought == "null":
            allowed = "NULL, which"
            remedy = "Make the column NOT NULL, or shard by xxhash, which maps NULL: one such row blocks the table."
        elif unsearched:
            allowed = "negative numbers, which" if risk.sought else "values that"
            remedy = "Make sure that it holds none: one such row blocks the table."
        else:
            continue
        cause = f"{risk.column.name} allows {allowed} {risk.rule} cannot map, and {outcome}"
        yield Finding("warning", cause, remedy, table=table)
