"""Route rows: compute their keyspace ids, and split them among the target shards."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.registry import conversion_for
from shardferry.connectors.source import Selection
from shardferry.connectors.target import Destination, Owners
from shardferry.errors import TableError
from shardferry.formatting import shard_text
from shardferry.model.row_buffer import RowBuffer, Spool
from shardferry.model.schema import Column, Table, show_row
from shardferry.planning.catalog import Catalog, TableSpec
from shardferry.planning.foreign_keys import plan_foreign_key
from shardferry.planning.key_holders import Primaries, key_holders
from shardferry.sharding import Bucketed, KeyRange, Rule, Sharded
from shardferry.sharding.parents import inherited_values, orphans_at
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
        may_mark = not table.key and not catalog.workflow.is_reverse
        self._conversion = conversion_for(catalog.workflow)
        # Whether the source's rule tells which shard a target row came from. A lake stores that with the row.
        self._is_owned_by_rule = isinstance(plan.source_rule, Sharded) and not may_mark and self._conversion is None
        # The source's rule, where a row's own columns give its id. Otherwise its owner is found by asking.
        self._source_rule = rule if isinstance(rule := plan.source_rule, Sharded) and not rule.links else None
        self._source_has_zerofill = bool(self._source_rule and self._source_rule.zerofill)

    @cached_property
    def selection(self) -> Selection:
        """A target of the source's kind computes generated columns, so only those that identify a row are read."""
        table, excluded = self.table, self.spec.excluded
        cascading = [c for key in table.foreign_keys if key.actions for c in key.columns]
        for what, names in (("key", table.key), ("cascading foreign key", cascading if table.notes else ())):
            if refused := [name for name in names if name.lower() in excluded]:
                cause = f"{refused[0]} is a {what} column, and cannot be excluded"
                raise TableError(cause, remedy="Take it out of exclude_columns.", table=self.name)
        if self._conversion is None:
            kept = (c for c in table.columns if c.name.lower() not in excluded)
            wanted = [c for c in kept if not c.generated or c.name in table.unique_columns]
        else:
            wanted = [*self._conversion.columns(table, excluded)]
            wanted += table.select(name for name in cascading if name.lower() not in excluded)
        return Selection(table, tuple(dict.fromkeys([*wanted, *self.placing])), self.spec.row_filter.conditions)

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
        return self._is_owned_by_rule and self._source_rule is None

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
            owners = Owners(self.table.key_columns, partial(self._asked_owners, target))
            placement += ", told apart by their keys"
        elif len(sources) > 1 and self._is_owned_by_rule and rule:
            owners = Owners(self._columns(rule), self._owners)
            # Record the vindex too. If it changed unnoticed, one stream's re-copy would delete another's rows.
            placement += f", told apart by {rule.vindex}" + (f" without {KEEP_ZEROS}" if rule.drops_zeros else "")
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
        )

    def split(
        self, batches: Iterable[pa.Table], targets: Sequence[str], spool: Spool | None = None
    ) -> dict[str, RowBuffer]:
        """The rows of each of these targets. A row that belongs to no stream of this shard is an error."""
        spool = spool or Spool()
        buffers = {target: RowBuffer(spool) for target in targets}
        rule = self._plan.target_rule
        for rows in batches:
            ids = self._ids(rule, rows) if isinstance(rule, Sharded) else None
            if isinstance(rule, Sharded) and ids is not None and ids.null_count:
                raise self._unmapped(rule, rows.filter(pc.is_null(ids)).slice(0, 1))
            if self.relies_on_source_rule:
                has_same_ids = self._plan.aligned and self._source_rule == rule
                self._require_on_own_shard(rows, ids if has_same_ids else self._ids(self._source_rule, rows))
            if ids is None:
                for buffer in buffers.values():
                    buffer.append(rows)
                continue
            if self._plan.aligned and (self._plan.ancestry or not self._source_rule):
                self._require_streams(rows, ids)
            for target, buffer in buffers.items():
                mask = self._workflow.target.shard(target).possible_ids.mask(ids)
                buffer.append(rows if mask.false_count == 0 else rows.filter(mask))
        return buffers

    def rows_for(self, target: str, batches: Iterable[pa.Table], spool: Spool | None = None) -> RowBuffer:
        return self.split(batches, [target], spool)[target]

    def count_inside(self, rows: RowBuffer, keyrange: KeyRange) -> int:
        """How many of the rows a span holds. Where no vindex gives them ids, it holds all."""
        rule = next((r for r in (self._plan.target_rule, self._source_rule) if isinstance(r, Sharded)), None)
        if rule is None or keyrange == KeyRange():
            return rows.rows
        return sum(keyrange.mask(self._ids(rule, batch)).true_count for batch in rows)

    def holders(self, target: str, shards: Iterable[str], rows: pa.Table) -> list[str | None]:
        """For each of the target's rows, which of these source shards has its key now, in a row for that target."""
        rule, keyrange = self._plan.target_rule, self._workflow.target.shard(target).possible_ids

        def for_target(found: pa.Table) -> pa.Table:
            if not isinstance(rule, Sharded):
                return found
            # A row that cannot be placed blocks its own stream, which puts the key right once the row is corrected.
            ids = self._ids(rule, found)
            return found.filter(pc.or_(keyrange.mask(ids), ids.is_null()))

        assert self._primaries is not None
        selection = Selection(self.table, self.placing, self.spec.row_filter.conditions)
        return key_holders(self._primaries, shards, selection, for_target, rows)

    def _asked_owners(self, target: str, rows: pa.Table) -> list[str | None]:
        """A row that no other shard has is this one's to replace or delete."""
        others = [name for name in self._plan.sources_of(target) if name != self.source]
        return [holder or self.source for holder in self.holders(target, others, rows)]

    def _unmapped(self, rule: Sharded, row: pa.Table) -> TableError:
        read = [row[column.field].combine_chunks() for column in self._columns(rule)]
        in_target = f"in keyspace {self._workflow.target.name}"
        for level, link in enumerate(rule.links):
            if orphans_at(read[0], level).true_count:
                child = rule.links[level - 1].parent if level else self.name
                what = f"belongs to a row of {child} that has" if level else "has"
                remedy = f"Give it a parent or delete it, or add `null_shard` to the rule of {child} {in_target}."
                return self._row_error(row, rule, f"{what} no parent in {link.parent}", remedy)
        values = [inherited_values(each) if rule.links else each for each in read]
        what, remedy = f"cannot be mapped by {rule}", "Correct the row on the source."
        if rule.links:
            shown = show_row(pa.table(values, names=[*rule.columns]), rule.columns)
            what = f"belongs to a row of {rule.links[-1].parent} with {shown}, which cannot be mapped by {rule.vindex}"
        if any(each.null_count for each in values):
            remedy = f"Correct the row on the source, or add `null_shard` to the rule {in_target}."
        elif isinstance(rule.vindex, Bucketed):
            remedy = f"{remedy.rstrip('.')}{rule.vindex.remedy_for(values[0][0].as_py(), in_target)}."
        return self._row_error(row, rule, what, remedy)

    def _require_streams(self, rows: pa.Table, ids: pa.Array) -> None:
        """A child is pruned as its parent is, which counts on that parent lying where the source's rule puts it."""
        has_stream = reduce(pc.or_, (self._workflow.target.shard(t).possible_ids.mask(ids) for t in self._targets))
        if has_stream.false_count:
            what = f"does not belong on {shard_text(self.source, 'source')}, by the place of its parent"
            remedy = "Move the row and its parent to their shard, or correct the source's `sharding`."
            raise self._row_error(rows.filter(pc.invert(has_stream)), self._plan.target_rule, what, remedy)

    def _require_on_own_shard(self, rows: pa.Table, ids: pa.Array) -> None:
        """Pruning and ownership both count on every row lying where the source's own rule puts it."""
        mask = self._workflow.source.shard(self.source).possible_ids.mask(ids)
        if mask.false_count:
            what = f"does not belong on {shard_text(self.source, 'source')} by {self._plan.source_rule}"
            remedy = "Move the row to its shard, or correct the source's `sharding`: without a rule, nothing is pruned."
            if self._source_has_zerofill:
                remedy += (
                    f" The rule's params need {KEEP_ZEROS} if, and only if, the rows were placed by their padded"
                    " text, as early releases of shardferry placed them. See docs/resharding.md."
                )
            raise self._row_error(rows.filter(pc.invert(mask)), self._source_rule, what, remedy)

    def _row_error(self, rows: pa.Table, rule: Rule | None, what: str, remedy: str) -> TableError:
        joined = self.table.select(rule.own_columns) if isinstance(rule, Sharded) and rule.links else ()
        fields = dict.fromkeys([*self.table.key, *(column.field for column in joined or self._columns(rule))])
        return TableError(f"the row with {show_row(rows, fields)} {what}", remedy=remedy, table=self.name)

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
