"""Which (source shard, target shard) pairs can carry a table's rows, and why the others cannot."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import pyarrow as pa

from shardferry.errors import TableError
from shardferry.model.ancestry import Ancestry, ParentLink
from shardferry.model.flow import Stream
from shardferry.model.moving_rows import MovingRows
from shardferry.model.workflow import Keyspace, ShardStarts
from shardferry.planning.parents import ParentError
from shardferry.planning.pruning import EVERY_PAIR, Pairing, one_source_each
from shardferry.planning.table_rules import TableRules, UnfitColumn
from shardferry.sharding import Bucketed, Reference, Rule, Sharded


class _Streams(tuple[Stream, ...]):
    """A tuple of streams that caches its look-ups by shard, so that tables with the same streams share them."""

    @cached_property
    def targets(self) -> Mapping[str, tuple[str, ...]]:
        return _grouped((stream.source, stream.target) for stream in self)

    @cached_property
    def sources(self) -> Mapping[str, tuple[str, ...]]:
        return _grouped((stream.target, stream.source) for stream in self)


@dataclass(frozen=True)
class TablePlan:
    """The streams of one table, by source and then target in keyspace order.

    A rule is None on a side with one shard, and on a source with no usable rule.
    """

    table: str
    streams: _Streams
    pruned: int
    reason: str
    source_rule: Rule | None
    target_rule: Rule | None
    pairing: Pairing
    # Why the source's rule cannot take the table's column, if that is why it has none.
    source_mistake: TableError | None = field(default=None, compare=False)
    # In a rebalance, by shared source shard and by shared target shard. Any other shard's rows all move.
    leaving: Mapping[str, MovingRows] = field(default_factory=dict, hash=False)
    arriving: Mapping[str, MovingRows] = field(default_factory=dict, hash=False)

    @property
    def moving_rule(self) -> MovingRows | None:
        """The moving rows of any one shared shard, for their column and links, which are the same on all."""
        return next(iter((*self.leaving.values(), *self.arriving.values())), None)

    @property
    def aligned(self) -> bool:
        """Whether both sides shard the table alike, so that pairs were pruned by their keyranges or buckets."""
        return self.pairing.kind == "sharing"

    @property
    def merges(self) -> bool:
        """Whether any target shard takes rows from several source shards."""
        return len(self.streams) > len(self.streams.sources)

    @property
    def ancestry(self) -> Ancestry | None:
        """Set where a row's parent decides its target shard, or whether it moves."""
        if (moving := self.moving_rule) and moving.links:
            return Ancestry(moving.links, (moving.column,))
        return self.target_rule.ancestry if isinstance(self.target_rule, Sharded) else None

    @property
    def sharded_rules(self) -> list[Sharded]:
        """The rules that give the rows keyspace ids, with the source's first."""
        return [rule for rule in (self.source_rule, self.target_rule) if isinstance(rule, Sharded)]

    @property
    def unpadded_sides(self) -> str:
        """`+source`, `+target`, both or neither: the sides that hash without ZEROFILL's padding. It is stored."""
        rules = {"+source": self.source_rule, "+target": self.target_rule}
        return "".join(side for side, rule in rules.items() if isinstance(rule, Sharded) and rule.drops_zeros)

    def targets_of(self, source: str) -> tuple[str, ...]:
        return self.streams.targets.get(source, ())

    def sources_of(self, target: str) -> tuple[str, ...]:
        return self.streams.sources.get(target, ())


def plan_table(source: TableRules, target: TableRules, table: str) -> TablePlan:
    """Raises TableError when the target has several shards and cannot place the table's rows."""
    target_rule, mistake = target.of(table), None
    try:
        source_rule = source.of(table)
    except ParentError:
        raise
    except TableError as error:
        source_rule, pairing, mistake = None, EVERY_PAIR, error if isinstance(error, UnfitColumn) else None
        reason = f"nothing is pruned, since any source shard may hold any row: {error.cause}"
    else:
        if isinstance(source_rule, Sharded) and target.keyspace.capabilities.separates_sources:
            # A lake keeps each source shard's rows apart, so no row's place depends on the padding.
            source_rule = replace(source_rule, zerofill=())
        pairing, reason = _choose_pairing(source, target, table, source_rule, target_rule)
    if isinstance(target_rule, Sharded):
        _require_parents_at_hand(source, table, target_rule)
    streams = _streams(pairing, source.keyspace.shard_starts, target.keyspace.shard_starts)
    pruned = len(source.keyspace.shards) * len(target.keyspace.shards) - len(streams)
    return TablePlan(table, streams, pruned, reason, source_rule, target_rule, pairing, mistake)


def union_streams(source: Keyspace, target: Keyspace, groups: Iterable[Iterable[Stream]]) -> tuple[Stream, ...]:
    """Every stream of any group, once, by source and then target in keyspace order."""
    distinct = {id(group): group for group in groups}  # most tables share one tuple
    sources = {shard.name: index for index, shard in enumerate(source.shards)}
    targets = {shard.name: index for index, shard in enumerate(target.shards)}
    streams = {stream for group in distinct.values() for stream in group}
    return tuple(sorted(streams, key=lambda stream: (sources[stream.source], targets[stream.target])))


def _require_parents_at_hand(source: TableRules, table: str, rule: Sharded) -> None:
    """A parent is looked up on its child's own source shard, where one that lies elsewhere would pass for missing."""
    for child, link in zip([table, *(link.parent for link in rule.links)], rule.links):
        if not source.keeps_with_parent(child, link):
            raise ParentError(
                f"{rule.origin}: a row of {child} and its parent in {link.parent} may lie on different shards of"
                f" keyspace {source.keyspace.name}",
                remedy=f"If they never do, say so with `{{parent: {link.parent}}}` in that keyspace's `sharding`, or"
                " with a foreign key. Otherwise shard the table by a column of its own.",
                table=table,
            )


def _choose_pairing(
    source: TableRules, target: TableRules, table: str, ours: Rule | None, theirs: Rule | None
) -> tuple[Pairing, str]:
    if ours is None:
        return EVERY_PAIR, "the source has one shard, which feeds every target shard"
    if isinstance(ours, Reference):
        reason = "a reference table is whole on every source shard, so each target shard reads just one"
        return one_source_each(source.keyspace, target.keyspace), reason
    if theirs is None:
        return EVERY_PAIR, "the target has one shard, which takes the rows of every source shard"
    if isinstance(theirs, Reference):
        return EVERY_PAIR, "it is a reference table on the target, so each target shard takes every source's rows"
    # A foreign key shows where the rows are that a side has, and only its rules say where new ones go.
    links = sorted({*ours.links[:1], *theirs.links[:1]}, key=str)
    kept = [link for link in links if source.keeps_with_parent(table, link) and target.places_with_parent(table, link)]
    if kept:
        choices = [_as_parent(source, target, link, ours, theirs) for link in kept]
        return min(choices, key=lambda choice: choice[0] == EVERY_PAIR)
    if difference := _difference(ours, theirs, source.tables[table].target_types):
        crossed = "shards" if source.keyspace.has_buckets or target.keyspace.has_buckets else "keyranges"
        return EVERY_PAIR, f"nothing is pruned, since rows may cross {crossed}: {difference}"
    pairing, reason = _by_vindex(ours, theirs)
    if (ours.null_shard or theirs.null_shard) and _may_lack_value(ours):
        nulls = _shard_of_nulls(source.keyspace, ours), _shard_of_nulls(target.keyspace, theirs)
        return replace(pairing, further=frozenset([nulls])), f"{reason}, apart from the rows with a NULL there"
    return pairing, reason


def _by_vindex(ours: Sharded, theirs: Sharded) -> tuple[Pairing, str]:
    if not (isinstance(ours.vindex, Bucketed) and isinstance(theirs.vindex, Bucketed)):
        return Pairing("sharing"), f"both sides shard by {ours}, so only shards whose keyranges intersect share rows"
    before, after = ours.vindex.count, theirs.vindex.count
    if before is None or after is None or before == after:
        owned = "value" if before is None else "bucket"
        reason = f"both sides shard by {ours}, so only shards that own the same {owned} share rows"
    else:
        counts = f"both sides shard by {ours.vindex}({ours.columns[0]}), into {before:,} and then {after:,} buckets"
        if (divisor := math.gcd(before, after)) == 1:
            reason = f"{counts}, which have no common divisor, so any two buckets share rows"
        else:
            reason = f"{counts}, so only buckets that are equal modulo {divisor:,} share rows"
    return Pairing("sharing", (ours.vindex, theirs.vindex)), reason


def _as_parent(
    source: TableRules, target: TableRules, link: ParentLink, ours: Sharded, theirs: Sharded
) -> tuple[Pairing, str]:
    parent, reason = plan_table(source, target, link.parent), f"each row lies with its parent in {link.parent}"
    if not parent.aligned:
        return EVERY_PAIR, f"nothing is pruned, since {reason}, whose rows may cross shards"
    # Deleting a parent makes orphans on any shard, and reverse replication carries them the other way.
    further: set[tuple[str | None, str | None]] = set()
    if ours.own_null_shard and _may_lack_value(ours):
        further.add((ours.own_null_shard.name, None))
    if theirs.own_null_shard and _may_lack_value(theirs):
        further.add((None, theirs.own_null_shard.name))
    reason += ", so it has that table's streams" + (", and those to and from its null_shard" if further else "")
    return replace(parent.pairing, further=parent.pairing.further | further), reason


def _may_lack_value(rule: Sharded) -> bool:
    """Whether a row can be an orphan, or have a NULL in a sharding column."""
    return bool(rule.links) or any(column.nullable for column in rule.definitions)


def _shard_of_nulls(keyspace: Keyspace, rule: Sharded) -> str | None:
    """Where the rows with a NULL sharding value lie. None if the rule does not say, so that they may be anywhere."""
    if rule.null_shard or len(rule.columns) != 1:
        return rule.null_shard.name if rule.null_shard else None
    id = rule.keyspace_ids([pa.nulls(1, pa.large_binary())], signed=[False], rows=1)[0].as_py()
    return None if id is None else next(shard.name for shard in keyspace.shards if shard.possible_ids.contains(id))


def _difference(source: Sharded, target: Sharded, target_types: Mapping[str, str]) -> str | None:
    """Why a row's two keyspace ids, or the numbers that give its two buckets, may differ, if they may."""
    ours, theirs = source.vindex, target.vindex
    if source.links or target.links or (str(ours), source.columns) != (str(theirs), target.columns):
        return f"the source shards by {source} and the target by {target}"
    is_alike = ours.is_like(theirs) if isinstance(ours, Bucketed) else ours == theirs
    if not is_alike or source.keeps_zeros != target.keeps_zeros:
        return f"the two sides give {ours}({', '.join(source.columns)}) different parameters"
    changed = {column.lower(): sql_type for column, sql_type in target_types.items()}
    for column in source.definitions:
        after = changed.get(column.name.lower(), column.type)
        if _canonical_type(column.type) != _canonical_type(after):
            return f"{column.name} is {column.type} on the source and {after} on the target"
    return None


def _canonical_type(sql_type: str) -> str:
    """MariaDB and older MySQL print `bigint(20)` for `bigint`. The width changes values only under ZEROFILL."""
    lowered = sql_type.lower()
    if lowered.startswith(("enum", "set")):
        return sql_type
    return lowered if "zerofill" in lowered else re.sub(r"^(\w*int)\(\d+\)", r"\1", lowered)


@lru_cache(maxsize=64)
def _streams(pairing: Pairing, sources: ShardStarts, targets: ShardStarts) -> _Streams:
    return _Streams(Stream(sources[s][0], targets[t][0]) for s, t in pairing.pairs(sources, targets))


@lru_cache(maxsize=64)
def shared_streams(pairs: tuple[tuple[str, str], ...]) -> _Streams:
    """The streams between these source and target shards, as one tuple for all the tables that have them."""
    return _Streams(Stream(*pair) for pair in pairs)


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, tuple[str, ...]]:
    groups: dict[str, list[str]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return {key: tuple(values) for key, values in groups.items()}
