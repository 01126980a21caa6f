"""Compare a sample of each source shard's rows with what the config says of the source.

A copy checks every row against a rule that it relies on, but by then it has made tables and checkpoints under the wrong
description. And it never sees the rows of a `reference` table on the shards that it does not read. So discovery looks
first, and blocks what would go wrong. `check` takes a larger sample, of every table.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.registry import open_source
from shardferry.connectors.source import SchemaChanged, Selection
from shardferry.errors import ServerError, ShardferryError, TableError, blaming
from shardferry.formatting import shard_text
from shardferry.model.findings import Finding
from shardferry.model.schema import Column, Table, rows_of, show_row, values_of
from shardferry.model.workflow import Keyspace, Shard, Workflow
from shardferry.planning.catalog import Catalog, TableSpec, reason_of
from shardferry.planning.misplacement import Contradiction, Placed, explain
from shardferry.planning.move import Move
from shardferry.planning.routing import Route
from shardferry.planning.samples import open_sampler
from shardferry.sharding import Reference, Sharded
from shardferry.sharding.parents import orphans_at
from shardferry.state.blocks import Block, load_blocks, save_blocks

_log = logging.getLogger(__name__)
_SAMPLING = "sampling a shard"
# Of sharded tables, and again of reference tables.
_TABLES_BEFORE_A_COPY = 8
# Below this share of a sample, rows whose parent's key is on another shard may be mere orphans.
_PARTED_SHARE = 0.1
# Values of these kinds can be too large to read thousands of.
_LARGE_KINDS = ("blob", "text", "json", "bytea")
_IF_CHANGED = " Restore the config if it was changed by mistake: the tables were copied under another."


@dataclass(frozen=True)
class _Effort:
    """The most rows to read at each place in a table, and the seconds for one table and for all."""

    rows: int
    table_seconds: float
    seconds: float


_BEFORE_A_COPY, _IN_CHECK = _Effort(100, 1.0, 10.0), _Effort(1000, 2.0, 30.0)


def block_wrong_description(move: Move) -> None:
    """Sample the largest tables if no copy has begun under this config, or to see whether a block can be lifted."""
    catalog, blocked = move.catalog(), {block.table for block in _stored_blocks(move)}
    specs = [spec for spec in _described(catalog) if _may_rely_on_rule(catalog, spec)]
    if not blocked and (not specs or _has_begun(move, specs)):
        return
    specs.sort(key=lambda spec: (spec.name in blocked, catalog.entries[spec.name].facts.bytes), reverse=True)
    references = [spec for spec in specs if isinstance(spec.plan.source_rule, Reference)]
    sharded = [spec for spec in specs if isinstance(spec.plan.source_rule, Sharded)]
    count = _TABLES_BEFORE_A_COPY + len(blocked)
    try:
        tables = _describe(move, [*sharded[:count], *references[:count]])
        samples = _Samples(move, catalog, tables, _BEFORE_A_COPY)
        found = samples.contradictions()
    except ServerError as error:
        _log.debug("The source cannot be sampled: %s", error)
        return
    if samples.all_answered or any(each.blocks for each in found):
        _save(move, found)


def check_description(move: Move, catalog: Catalog, routes: Mapping[str, Route]) -> list[Contradiction]:
    """For `check`. Blocks that discovery has stored are given the same words."""
    specs = sorted(_described(catalog), key=lambda spec: -catalog.entries[spec.name].facts.bytes)
    tables = [routes[spec.name].table for spec in specs if spec.name in routes]
    samples = _Samples(move, catalog, tables, _IN_CHECK)
    found = samples.contradictions()
    if _stored_blocks(move) and samples.all_answered:
        _save(move, found)
    if left := samples.unsampled():
        cause = f"{len(left):,} of its tables, such as {left[0]}, could not be sampled on every source shard"
        remedy = "The copy checks each row that it reads against a rule that it relies on."
        found.append(Contradiction(Finding("warning", cause, remedy), ()))
    return found


def stored_reasons(move: Move) -> set[str]:
    return {block.reason for block in _stored_blocks(move)}


def _stored_blocks(move: Move) -> list[Block]:
    return [block for block in load_blocks(move.store, move.name) if block.kind == "misdescribed"]


def _save(move: Move, found: Sequence[Contradiction]) -> None:
    blocks: dict[str, Block] = {}
    for each in (each for each in found if each.blocks):
        reason = reason_of(ShardferryError(each.finding.cause, remedy=each.finding.remedy))
        if any(move.store.has_copied(move.name, table) for table in each.tables):
            reason = f"{reason.rstrip('.')}.{_IF_CHANGED}"
        blocks |= {table: Block("misdescribed", reason, table) for table in each.blocks}
    if {*blocks.values()} != {*_stored_blocks(move)}:
        save_blocks(move.store, move.name, blocks.values(), replacing=["misdescribed"])


def _described(catalog: Catalog) -> Iterator[TableSpec]:
    """The tables that have a rule on the source. Once a switch has begun, no block may stand in its way."""
    if (
        len(catalog.workflow.source.shards) > 1
        and _sampled_part(catalog.workflow).shards
        and not catalog.cutover.idle_sources
    ):
        for name, spec in catalog.planned.items():
            facts = catalog.entries[name].facts
            if spec.plan.source_rule and not (facts.refused_filters or facts.missing_on):
                yield spec


def _sampled_part(workflow: Workflow) -> Keyspace:
    """Not a database into which this workflow or another tenant's moves rows: they would pass for strays."""
    same = workflow.rebalance.same_databases if workflow.rebalance else ()
    taking = {shard.name for shard in workflow.taking.shards}
    mixed = {source for source, target in same if target in taking}
    shards = () if workflow.tenants else tuple(shard for shard in workflow.giving.shards if shard.name not in mixed)
    return replace(workflow.source, shards=shards)


def _may_rely_on_rule(catalog: Catalog, spec: TableSpec) -> bool:
    """`Route.relies_on_source_rule` is exact, but needs the table's definition."""
    plan = spec.plan
    if isinstance(plan.source_rule, Reference):
        return True
    return not catalog.workflow.target.capabilities.separates_sources and (plan.aligned or plan.merges)


def _has_begun(move: Move, specs: Collection[TableSpec]) -> bool:
    versions = {(spec.name, spec.fingerprint) for spec in specs}
    # One shard's statuses usually answer it, and all of them can be a million.
    by_shard = (move.store.statuses(move.name, shard.name) for shard in move.workflow.giving.shards)
    return any((status.table, status.fingerprint) in versions for statuses in by_shard for status in statuses)


def _describe(move: Move, specs: Sequence[TableSpec]) -> list[Table]:
    """As the first shard that answers has them."""
    for shard in move.workflow.giving.shards if specs else ():
        tables = []
        try:
            with move.connections.holding(1, _SAMPLING), closing(open_source(shard, move.workflow)) as source:
                for spec in specs:
                    with suppress(TableError), blaming(spec.name):  # Its copy reports that.
                        tables.append(source.describe(spec.name))
        except ServerError:
            if shard is move.workflow.giving.shards[-1]:
                raise
        else:
            return [table for table in tables if table]
    return []


class _Samples:
    """The samples of some tables on every source shard."""

    def __init__(self, move: Move, catalog: Catalog, tables: Sequence[Table], effort: _Effort) -> None:
        self._move, self._catalog, self._tables, self._effort = move, catalog, tables, effort
        self._keyspace, self._deadline = catalog.workflow.source, time.monotonic() + effort.seconds
        self._placed: dict[tuple[str, str], Placed] = {}
        # By table and shard, the rows to look for on other shards: a reference table's, or a child's orphans. Each
        # comes with the size of its sample.
        self._kept: dict[str, dict[str, tuple[pa.Table, int]]] = defaultdict(dict)
        self._sampled, errors = move.connections.ask_shards(
            _sampled_part(catalog.workflow), self._sample_shard, _SAMPLING
        )
        self.all_answered = not errors

    def unsampled(self) -> list[str]:
        return [t.name for t in self._tables if any(t.name not in names for names in self._sampled.values())]

    def contradictions(self) -> list[Contradiction]:
        found = [*explain(self._keyspace, [placed for _, placed in sorted(self._placed.items())])]
        for table in (table for table in self._tables if table.name in self._kept):
            spec = self._catalog.planned[table.name]
            look = self._unlike_copies if isinstance(spec.plan.source_rule, Reference) else self._parted_children
            try:
                found += filter(None, [look(spec, table)])
            except (ServerError, TableError) as error:
                _log.debug("%s cannot be compared across the source's shards: %s", table.name, error)
        return found

    def _sample_shard(self, shard: Shard) -> set[str]:
        """Returns the tables that were sampled. Of a sharded one, only the counts are kept."""
        sampled, effort = set(), self._effort
        if not self._tables:
            return set()
        with open_sampler(self._catalog.workflow, shard) as sample:
            for position, table in enumerate(self._tables):
                if position and time.monotonic() > self._deadline:
                    break
                route = Route(self._catalog, self._catalog.planned[table.name], table, shard.name)
                began = time.monotonic()
                with suppress(TableError, SchemaChanged), blaming(table.name):
                    rows = sample(route, _columns(route), effort.rows, effort.table_seconds)
                    if rows.num_rows or time.monotonic() < began + effort.table_seconds:
                        self._note(route, rows)
                        sampled.add(table.name)
        return sampled

    def _note(self, route: Route, rows: pa.Table) -> None:
        rule = route.spec.plan.source_rule
        if not isinstance(rule, Sharded):
            self._kept[route.name][route.source] = rows, rows.num_rows
            return
        if not rule.links and rows.num_rows:
            self._placed[route.name, route.source] = Placed.of(route, rule, self._keyspace, rows)
        if (child := _child_rule(route.spec)) and (read := child.columns_to_read(route.table)):
            orphans = rows.filter(orphans_at(rows[read[0].field].combine_chunks(), 0))
            for name in child.own_columns:
                orphans = orphans.filter(pc.is_valid(orphans[name]))
            if orphans.num_rows and orphans.num_rows >= _PARTED_SHARE * rows.num_rows:
                self._kept[route.name][route.source] = orphans, rows.num_rows

    def _unlike_copies(self, spec: TableSpec, table: Table) -> Contradiction | None:
        """A row that a shard which is read lacks is an error, and one that it has with other values a warning."""
        samples, differing = sorted(self._kept[table.name].items()), None
        columns = _columns(Route(self._catalog, spec, table, samples[0][0]))
        fields = [column.field for column in columns]
        key = table.key or fields
        remedy = f"If each shard has rows of its own, give the table another rule in keyspace {self._keyspace.name}."
        for read in (name for name, _ in samples if spec.plan.targets_of(name)):
            own, size = self._kept[table.name][read]
            if not table.key and size >= self._effort.rows:
                continue  # The sample is not the whole table, and no key finds the other rows.
            known = {*values_of(own, fields)}
            for shard, (rows, count) in samples:
                others = rows_of(fields, [row for row in values_of(rows, fields) if row not in known])
                if others.num_rows and table.key:
                    known |= self._look_up(read, table, columns, table.key_columns, others)
                keys = {*values_of(rows_of(fields, known), key)}
                lacking = [at for at, row in enumerate(values_of(others, key)) if row not in keys]
                unlike = [at for at, row in enumerate(values_of(others, fields)) if row not in known]
                if not unlike:
                    continue
                cause = (
                    f"it is a reference table, whose copies differ: the row with"
                    f" {show_row(others, key, (lacking or unlike)[0])} on {shard_text(shard, 'source')}"
                    f" {'is missing' if lacking else 'has other values'} on {read}, which is read in its place"
                )
                finding = Finding("error", cause, f"Make the copies alike. {remedy}", table=table.name)
                if lacking:
                    is_sharded = table.key and 2 * len(lacking) > count
                    return Contradiction(finding, (table.name,), (table.name,) if is_sharded else ())
                differing = differing or Contradiction(replace(finding, level="warning"), (table.name,))
        return differing

    def _parted_children(self, spec: TableSpec, table: Table) -> Contradiction | None:
        rule = _child_rule(spec)
        assert rule is not None
        link, facts = rule.links[0], self._catalog.entries[rule.links[0].parent].facts
        parent = Table(link.parent, facts.columns, (), "")
        columns = parent.select(link.parent_columns)
        for shard, (orphans, count) in sorted(self._kept[table.name].items()):
            wanted = orphans.select(link.columns).rename_columns([column.field for column in columns])
            others = (name for name in self._sampled if name != shard)
            holders = {row: name for name in others for row in self._look_up(name, parent, columns, columns, wanted)}
            parted = [(at, holders[row]) for at, row in enumerate(values_of(orphans, link.columns)) if row in holders]
            if parted and len(parted) >= _PARTED_SHARE * count:
                at, holder = parted[0]
                cause = (
                    f"its rows do not seem to lie with their parents in {link.parent}: {len(parted):,} of {count:,}"
                    f" sampled on {shard_text(shard, 'source')} have theirs on another shard, as the row with"
                    f" {show_row(orphans, [*table.key, *link.columns], at)} has on {holder}"
                )
                remedy = "Correct the rule's `parent` or `join`, or shard the table by a column of its own."
                is_relied_on = spec.plan.aligned or spec.plan.ancestry is not None
                finding = Finding("error" if is_relied_on else "warning", cause, remedy, table=table.name)
                blocks = (table.name,) if is_relied_on and len(parted) > max(1, count // 4) else ()
                return Contradiction(finding, (table.name,), blocks)
        return None

    def _look_up(
        self, shard: str, table: Table, columns: Sequence[Column], by: Sequence[Column], wanted: pa.Table
    ) -> set[tuple[bytes | None, ...]]:
        """The `columns` of the shard's rows that have one of the `wanted` values."""
        fields, workflow = [column.field for column in columns], self._catalog.workflow
        with (
            self._move.connections.holding(1, _SAMPLING),
            closing(open_source(self._keyspace.shard(shard), workflow)) as source,
        ):
            found = source.read_matching(Selection(table, tuple(columns)), by, wanted)
            return {row for rows in found for row in values_of(rows, fields)}


def _child_rule(spec: TableSpec) -> Sharded | None:
    """The rule of either side by which the table's rows must lie with their parents on the source."""
    return next((rule for rule in reversed(spec.plan.sharded_rules) if rule.links), None)


def _columns(route: Route) -> tuple[Column, ...]:
    table, rule, child = route.table, route.spec.plan.source_rule, _child_rule(route.spec)
    columns = [*table.key_columns]
    if not isinstance(rule, Sharded):
        small = [c for c in route.selection.columns if not c.kind.endswith(_LARGE_KINDS) and c in table.columns]
        columns += small or ([] if columns else route.selection.columns)
    elif not rule.links:
        columns += rule.columns_to_read(table)
    if child:
        columns += [*table.select(child.own_columns), *child.columns_to_read(table)]
    return tuple(dict.fromkeys(columns))
