"""Which (source shard, target shard) pairs can carry a table's rows, and why the others cannot."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from shardferry.errors import TableError
from shardferry.model.flow import Stream
from shardferry.model.workflow import Keyspace, ShardStarts
from shardferry.sharding import Reference, Rule, Sharded
from shardferry.suggestions import did_you_mean

_Pairing = Callable[[ShardStarts, ShardStarts], Iterator[Stream]]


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

    A rule is None on a side with one shard, and on a source with no usable rule. `aligned` says that both sides
    shard the table alike, so that pairs were pruned by range.
    """

    table: str
    streams: _Streams
    pruned: int
    reason: str
    source_rule: Rule | None
    target_rule: Rule | None
    aligned: bool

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


def plan_table(
    source: Keyspace,
    target: Keyspace,
    table: str,
    source_types: Mapping[str, str],
    target_types: Mapping[str, str] | None = None,
) -> TablePlan:
    """Plan one table from its columns' SQL types. A column that `target_types` leaves out is as on the source.

    Raises TableError when the target has several shards and cannot place the table's rows.
    """
    # A qualified pattern may name either side: rules are often copied from the source's keyspace to the target's.
    target_rule = _rule(target, table, source_types, source.schemas)
    pairing: _Pairing
    try:
        source_rule = _rule(source, table, source_types)
    except TableError as error:
        source_rule, pairing = None, _every_pair
        reason = f"nothing is pruned, since any source shard may hold any row: {error.cause}"
    else:
        if isinstance(source_rule, Sharded) and target.capabilities.separates_sources:
            # A lake keeps each source shard's rows apart, so no row's place depends on the padding.
            source_rule = replace(source_rule, zerofill=())
        pairing, reason = _choose_pairing(source_rule, target_rule, source_types, target_types or {})
    streams = _streams(pairing, source.shard_starts, target.shard_starts)
    pruned = len(source.shards) * len(target.shards) - len(streams)
    return TablePlan(table, streams, pruned, reason, source_rule, target_rule, aligned=pairing is _intersecting)


def union_streams(source: Keyspace, target: Keyspace, groups: Iterable[Iterable[Stream]]) -> tuple[Stream, ...]:
    """Every stream of any group, once, by source and then target in keyspace order."""
    distinct = {id(group): group for group in groups}  # most tables share one tuple
    sources = {shard.name: index for index, shard in enumerate(source.shards)}
    targets = {shard.name: index for index, shard in enumerate(target.shards)}
    streams = {stream for group in distinct.values() for stream in group}
    return tuple(sorted(streams, key=lambda stream: (sources[stream.source], targets[stream.target])))


def _rule(
    keyspace: Keyspace, table: str, types: Mapping[str, str], other_schemas: frozenset[str] = frozenset()
) -> Rule | None:
    """The table's rule, with its columns spelled as the table spells them. None if the keyspace has one shard."""
    if len(keyspace.shards) == 1:
        return None
    if keyspace.sharding is None:
        raise TableError(
            f"keyspace {keyspace.name} is sharded by hand", remedy="Give it `sharding` or a `vschema`.", table=table
        )
    rule = keyspace.sharding.rule_for(table, keyspace.schemas | other_schemas)
    if rule is None:
        raise TableError(
            f"keyspace {keyspace.name} has no sharding rule for the table",
            remedy="Add one to the keyspace's `sharding` or VSchema (`reference` copies it to every shard), "
            "or ignore the table.",
            table=table,
        )
    if isinstance(rule, Reference):
        return rule
    spelling = {column.lower(): column for column in types}
    for column in rule.columns:
        if column.lower() not in spelling:
            advice = f"Give the table a rule of its own in keyspace {keyspace.name}, or ignore it."
            raise TableError(
                f"keyspace {keyspace.name} shards it by {rule}, but it has no column {column}",
                remedy=f"{did_you_mean(column, types) or ''} {advice}".lstrip(),
                table=table,
            )
    return replace(rule, columns=tuple(spelling[column.lower()] for column in rule.columns)).for_types(types)


def _choose_pairing(
    source: Rule | None, target: Rule | None, source_types: Mapping[str, str], target_types: Mapping[str, str]
) -> tuple[_Pairing, str]:
    if source is None:
        return _every_pair, "the source has one shard, which feeds every target shard"
    if isinstance(source, Reference):
        return _one_source_each, "a reference table is whole on every source shard, so each target shard reads just one"
    if target is None:
        return _every_pair, "the target has one shard, which takes the rows of every source shard"
    if isinstance(target, Reference):
        return _every_pair, "it is a reference table on the target, so each target shard takes every source's rows"
    if difference := _difference(source, target, source_types, target_types):
        return _every_pair, f"nothing is pruned, since rows may cross keyranges: {difference}"
    return _intersecting, f"both sides shard by {source}, so only shards whose keyranges intersect share rows"


def _difference(
    source: Sharded, target: Sharded, source_types: Mapping[str, str], target_types: Mapping[str, str]
) -> str | None:
    """Why a row's two keyspace ids may differ, if they may."""
    if str(source) != str(target):
        return f"the source shards by {source} and the target by {target}"
    if source.vindex != target.vindex or source.keeps_zeros != target.keeps_zeros:
        return f"the two sides give {source} different parameters"
    changed = {column.lower(): sql_type for column, sql_type in target_types.items()}
    for column in source.columns:
        before = source_types[column]
        after = changed.get(column.lower(), before)
        if _canonical_type(before) != _canonical_type(after):
            return f"{column} is {before} on the source and {after} on the target"
    return None


def _canonical_type(sql_type: str) -> str:
    """MariaDB and older MySQL print `bigint(20)` for `bigint`. The width changes values only under ZEROFILL."""
    lowered = sql_type.lower()
    if lowered.startswith(("enum", "set")):
        return sql_type
    return lowered if "zerofill" in lowered else re.sub(r"^(\w*int)\(\d+\)", r"\1", lowered)


@lru_cache(maxsize=64)
def _streams(pairing: _Pairing, sources: ShardStarts, targets: ShardStarts) -> _Streams:
    return _Streams(pairing(sources, targets))


def _every_pair(sources: ShardStarts, targets: ShardStarts) -> Iterator[Stream]:
    return (Stream(source, target) for source, _ in sources for target, _ in targets)


def _intersecting(sources: ShardStarts, targets: ShardStarts) -> Iterator[Stream]:
    """The pairs whose keyranges intersect. Both sides cover all ids, so each shard's start begins the next pair."""
    s = t = 0
    for start in sorted({start for _, start in sources + targets}):
        s, t = _shard_holding(sources, s, start), _shard_holding(targets, t, start)
        yield Stream(sources[s][0], targets[t][0])


def _one_source_each(sources: ShardStarts, targets: ShardStarts) -> Iterator[Stream]:
    s = 0
    for target, start in targets:
        s = _shard_holding(sources, s, start)
        yield Stream(sources[s][0], target)


def _shard_holding(shards: ShardStarts, index: int, id: bytes) -> int:
    """Advance `index` to the shard that holds `id`. It stays put in a keyspace that is sharded by hand."""
    while index + 1 < len(shards) and b"" < shards[index + 1][1] <= id:
        index += 1
    return index


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, tuple[str, ...]]:
    groups: dict[str, list[str]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return {key: tuple(values) for key, values in groups.items()}
