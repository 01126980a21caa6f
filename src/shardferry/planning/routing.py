"""Route rows: compute their keyspace ids, and split them among the target shards."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.registry import conversion_for, source_side
from shardferry.connectors.source import Selection
from shardferry.connectors.target import Destination, Owners
from shardferry.errors import TableError
from shardferry.model.ancestry import InheritedColumn
from shardferry.model.row_buffer import RowBuffer, Spool
from shardferry.model.schema import Column, Table
from shardferry.planning import row_errors
from shardferry.planning.catalog import Catalog, TableSpec
from shardferry.planning.columns import require_key_columns
from shardferry.planning.foreign_keys import plan_foreign_key
from shardferry.planning.key_holders import Primaries, key_holders
from shardferry.sharding import Bucketed, KeyRange, Rule, Sharded
from shardferry.sharding.rules import KEEP_ZEROS


class Route:
    """One table as it leaves one source shard: the columns to read, and the target of each row."""

    def __init__(
        self, catalog: Catalog, spec: TableSpec, table: Table, source: str, primaries: Primaries | None = None
    ) -> None:
        """`primaries` is needed to write a destination, and not to describe one."""
        self._primaries = primaries
        self.spec, self.table, self.source, self.name = spec, table, source, table.name
        self._catalog, self._workflow = catalog, catalog.workflow
        self._plan = plan = spec.plan
        self._targets = plan.targets_of(source)
        self._merges = any(len(plan.sources_of(target)) > 1 for target in self._targets)
        # Rows of a table with no key cannot be picked out one by one, so the target marks them instead.
        # Reverse replication may add no column to the user's table, and tells them apart by their sharding columns.
        # It marks a merged table's too, since no value tells which member they came from.
        self._members = catalog.members_with(self.name)
        may_mark = bool(self._members) or (not table.key and not catalog.workflow.is_reverse)
        self._conversion = conversion_for(catalog.workflow)
        # Whether the source's rule tells which shard a target row came from. A lake stores that with the row.
        self._is_owned_by_rule = isinstance(plan.source_rule, Sharded) and not may_mark and self._conversion is None
        # The source's rule, where a row's own columns give its id. Otherwise its owner is found by asking.
        self._source_rule = rule if isinstance(rule := plan.source_rule, Sharded) and not rule.links else None
        # Whether the target takes NULLs that the source's rule gives no shard, so that they may lie on any.
        takes_nulls = isinstance(plan.target_rule, Sharded) and plan.target_rule.own_null_shard is not None
        is_silent_on_nulls = takes_nulls and self._source_rule is not None and self._source_rule.leaves_nulls_unplaced
        self._nulls_lie_anywhere = is_silent_on_nulls and bool(table.key or may_mark)
        self._source_has_zerofill = bool(self._source_rule and self._source_rule.zerofill)

    @cached_property
    def selection(self) -> Selection:
        """A target of the source's kind computes generated columns, so only those that identify a row are read."""
        table, excluded = self.table, self.spec.excluded
        require_key_columns(table, excluded, self.spec.expressions, streams=bool(table.notes))
        excluded |= self._given_away()
        if self._conversion is None:
            kept = (c for c in table.columns if c.name.lower() not in excluded)
            wanted = [c for c in kept if not c.generated or c.name in table.unique_columns]
            wanted += (each.column for each in table.computed)
        else:
            wanted = [*self._conversion.columns(table, excluded)]
            cascading = [c for key in table.foreign_keys if key.actions for c in key.columns]
            wanted += table.select(name for name in cascading if name.lower() not in excluded)
        return self.select([*wanted, *self.placing])

    def _given_away(self) -> set[str]:
        """The lower-cased names of the columns that are generated from an excluded or replaced one."""
        table, excluded = self.table, self.spec.excluded
        if not (excluded and any(column.generated for column in table.columns)):
            return set()
        kept = {c.name for c in source_side(self._workflow.source.kind).conversion().columns(table, excluded)}
        derived = {c.name.lower() for c in table.columns if c.generated and c.name not in kept} - excluded
        own = (column for column in self.placing if not isinstance(column, InheritedColumn))
        if needed := [column.name for column in own if column.name.lower() in derived]:
            raise TableError(
                f"{needed[0]} is a key or sharding column, and is generated from a column that is excluded or replaced",
                remedy="Take that column out of exclude_columns and computed_columns.",
                table=self.name,
            )
        return derived

    def select(self, columns: Iterable[Column], shard: str | None = None) -> Selection:
        """These columns of the rows that are replicated from this source shard, or from another."""
        moving = self._plan.leaving.get(shard or self.source)
        conditions = self.spec.row_filter.conditions
        return Selection(self.table, tuple(dict.fromkeys(columns)), conditions, moving, self.spec.sql_by_column)

    @cached_property
    def placing(self) -> tuple[Column, ...]:
        """The columns that identify a row and tell where it belongs."""
        ancestry = self._plan.ancestry
        joined = self.table.select(ancestry.links[0].columns) if ancestry else ()
        sharding = (*self._columns(self._plan.target_rule), *self._columns(self._source_rule))
        return tuple(dict.fromkeys([*self.table.key_columns, *joined, *sharding]))

    @property
    def relies_on_source_rule(self) -> bool:
        """Whether a row that lies on another source shard than its rule says could be left behind, or deleted.

        Also with a ZEROFILL sharding column: `Routes` trusts a finished copy to show which form the source hashes.
        """
        is_used = self._plan.aligned or (self._merges and self._is_owned_by_rule) or self._source_has_zerofill
        return self._source_rule is not None and is_used

    @property
    def asks_for_owners(self) -> bool:
        """Whether only the source shards themselves can tell which of them a target row came from."""
        return self._is_owned_by_rule and (self._source_rule is None or self._nulls_lie_anywhere)

    @cached_property
    def _kept_foreign_keys(self) -> frozenset[str]:
        return frozenset(
            key.name for key in self.table.foreign_keys if plan_foreign_key(self._catalog, self.spec, key).is_kept
        )

    def destination(self, target: str) -> Destination:
        sources, rule, owners = self._plan.sources_of(target), self._source_rule, None
        origins = ", ".join(f"{name} ({self._workflow.source.shard(name).reader.database})" for name in sources)
        placement = f"from {origins} to {target}"
        if len(sources) > 1 and self.asks_for_owners:
            ask = partial(self._asked_owners, target)
            owners = Owners(self.table.key_columns, lambda rows: ask(rows, sources), ask)
            placement += ", told apart by their keys"
        elif len(sources) > 1 and self._is_owned_by_rule and rule:
            owners = Owners(self._columns(rule), self._owners)
            # Record the rule too. If it changed unnoticed, one stream's re-copy would delete another's rows.
            placement += f", told apart by {_stored_text(rule)}"
        if self._members:
            placement = f"as a merge of tables, {placement}"
        elif self._catalog.target_of(self.name).name != self.name:
            placement = f"as table {self.name}, {placement}"
        return Destination(
            self.table,
            self.spec.excluded,
            sources,
            placement,
            owners,
            self._kept_foreign_keys,
            self.spec.left_rows,
            conversion=self._conversion,
            is_filtered=bool(self.spec.initial_filter.conditions),
            moving=self._plan.arriving.get(target),
            members=self._members,
        )

    def split(
        self, batches: Iterable[pa.Table], targets: Sequence[str], spool: Spool | None = None
    ) -> dict[str, RowBuffer]:
        """The rows of each of these targets. A row that belongs to no stream of this shard is an error."""
        spool = spool or Spool()
        buffers = {target: RowBuffer(spool) for target in targets}
        for rows in batches:
            ids = self._checked_ids(rows)
            for target, buffer in buffers.items():
                mask = None if ids is None else self._workflow.target.shard(target).possible_ids.mask(ids)
                buffer.append(rows if mask is None or mask.false_count == 0 else rows.filter(mask))
        return buffers

    def rows_for(self, target: str, batches: Iterable[pa.Table], spool: Spool | None = None) -> RowBuffer:
        return self.split(batches, [target], spool)[target]

    def count_inside(self, rows: RowBuffer, keyrange: KeyRange) -> int:
        """How many of the rows a span holds. Where no vindex gives them ids, it holds all."""
        rule = next((r for r in (self._plan.target_rule, self._source_rule) if isinstance(r, Sharded)), None)
        if rule is None or keyrange == KeyRange():
            return rows.rows
        return sum(keyrange.mask(self._ids(rule, batch)).true_count for batch in rows)

    def holders(self, target: str | None, shards: Iterable[str], rows: pa.Table) -> list[str | None]:
        """For each of a target's rows, which of these source shards has its key now: for that target, or for any."""
        rule = self._plan.target_rule

        def for_target(found: pa.Table) -> pa.Table:
            if target is None or not isinstance(rule, Sharded):
                return found
            # A row that cannot be placed blocks its own stream, which puts the key right once the row is corrected.
            ids = self._ids(rule, found)
            return found.filter(pc.or_(self._workflow.target.shard(target).possible_ids.mask(ids), ids.is_null()))

        assert self._primaries is not None
        selections = {shard: self.select(self.placing, shard) for shard in shards}
        return key_holders(self._primaries, selections, self.table, for_target, rows)

    def _asked_owners(self, target: str, rows: pa.Table, among: Collection[str]) -> list[str | None]:
        """A row that no other shard has is this one's to replace or delete."""
        others = [name for name in self._plan.sources_of(target) if name != self.source and name in among]
        return [holder or self.source for holder in self.holders(target, others, rows)]

    def _checked_ids(self, rows: pa.Table) -> "pa.Array | None":
        """The rows' keyspace ids on the target, or None if each of its shards takes them all."""
        rule, ids = self._plan.target_rule, None
        if isinstance(rule, Sharded):
            ids = self._ids(rule, rows)
            if ids.null_count:
                raise row_errors.unmapped(self.table, rule, self._workflow, rows.filter(ids.is_null()))
            if self._workflow.rebalance or (self._plan.aligned and (rule.links or not self._source_rule)):
                self._require_streams(rule, rows, ids)
        if self._source_rule and self.relies_on_source_rule:
            has_same_ids = self._plan.aligned and self._source_rule == rule
            source_ids = ids if has_same_ids else self._ids(self._source_rule, rows)
            self._require_on_own_shard(self._source_rule, rows, source_ids)
        return ids

    def _require_streams(self, rule: Sharded, rows: pa.Table, ids: pa.Array) -> None:
        """Pruning counts on each row, or its parent, lying where the source's rule puts it."""
        has_stream = reduce(pc.or_, (self._workflow.target.shard(t).possible_ids.mask(ids) for t in self._targets))
        if has_stream.false_count:
            raise row_errors.without_stream(self.table, rule, self.source, rows.filter(pc.invert(has_stream)))

    def _require_on_own_shard(self, rule: Sharded, rows: pa.Table, ids: pa.Array) -> None:
        """Pruning and ownership both count on every row lying where the source's own rule puts it."""
        belongs = self._workflow.source.shard(self.source).possible_ids.mask(ids)
        if self._nulls_lie_anywhere:
            belongs = pc.or_(belongs, rule.have_null(self.table, rows))
        if belongs.false_count:
            raise row_errors.misplaced(self.table, rule, self.source, rows.filter(pc.invert(belongs)))

    def _columns(self, rule: Rule | None) -> tuple[Column, ...]:
        return rule.columns_to_read(self.table) if isinstance(rule, Sharded) else ()

    def _ids(self, rule: Rule | None, rows: pa.Table) -> pa.Array:
        assert isinstance(rule, Sharded)
        return rule.ids_of(self._columns(rule), rows)

    def _owners(self, rows: pa.Table) -> list[str | None]:
        """The source shard that each of a target's rows came from, by its keyspace id."""
        ids = self._ids(self._source_rule, rows)
        owners = pa.nulls(rows.num_rows, pa.string())
        for name in {source for target in self._targets for source in self._plan.sources_of(target)}:
            owners = pc.if_else(self._workflow.source.shard(name).possible_ids.mask(ids), name, owners)
        return owners.to_pylist()  # type: ignore[no-any-return]


def _stored_text(rule: Sharded) -> str:
    """All of a source's rule that decides which shard owns a row. What follows a `[` can be corrected in place."""
    if isinstance(rule.vindex, Bucketed):
        return rule.identity
    padding = f" without {KEEP_ZEROS}" if rule.drops_zeros else ""
    return f"{rule.vindex}{padding}" + (f"[null_shard {rule.null_shard.name}]" if rule.null_shard else "")
