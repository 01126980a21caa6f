"""The pairs of a source shard and a target shard that can share a row, by the shards' places in their keyspaces."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product, zip_longest
from typing import Literal

from shardferry.model.workflow import Keyspace, ShardStarts
from shardferry.sharding import Bucketed, Sharded

# The index of a source shard, and of a target shard.
Pair = tuple[int, int]


@dataclass(frozen=True)
class Pairing:
    """A way to pair shards. It is hashable, so that tables that are paired alike share one tuple of streams."""

    # All pairs; those that the sharding lets share a row; or one source for each target, as for a reference table.
    kind: Literal["all", "sharing", "one each"]
    # The source's and the target's vindex, where shards own buckets. Otherwise their keyranges decide.
    buckets: tuple[Bucketed, Bucketed] | None = None
    # For NULLs and orphans: further pairs, each of a source and a target by name, where None is every shard.
    further: frozenset[tuple[str | None, str | None]] = frozenset()

    def pairs(self, sources: ShardStarts, targets: ShardStarts) -> Iterable[Pair]:
        """By source and then target."""
        if self.kind == "all":
            return product(range(len(sources)), range(len(targets)))
        if self.kind == "one each" and not self.buckets:
            return _one_source_each(sources, targets)
        sharing = self.sharing(sources, targets)
        pairs = set(sharing)
        for source, target in self.further:
            pairs.update(product(_indexes(sources, source), _indexes(targets, target)))
        pairs.update(_for_unpaired(pairs, len(sources), len(targets)))
        if self.kind == "one each":
            # Among the sources that it shares other rows with, so that the two can be switched without the rest.
            chosen = {t: s for group in (pairs, sharing) for s, t in sorted(group, reverse=True)}
            return sorted((s, t) for t, s in chosen.items())
        return sorted(pairs)

    def sharing(self, sources: ShardStarts, targets: ShardStarts) -> set[Pair]:
        """The pairs that can hold the same sharding value."""
        if self.kind == "all":
            return set(self.pairs(sources, targets))
        if self.buckets:
            return self.buckets[0].shards_sharing_rows(self.buckets[1])
        return set(_intersecting(sources, targets))


EVERY_PAIR = Pairing("all")


def one_source_each(source: Keyspace, target: Keyspace) -> Pairing:
    """It goes by the keyspaces' rules and not by any table, so that a new table cannot change it."""
    if not (source.has_buckets and target.has_buckets):
        return Pairing("one each")
    ours, theirs = _bucket_rules(source), _bucket_rules(target)
    common = [(rule, theirs[pattern]) for pattern, rule in ours.items() if pattern in theirs]
    for rules in [*common, *zip(ours.values(), theirs.values())]:
        if buckets := _comparable(*rules):
            before, after = (rule.null_shard.name if rule.null_shard else None for rule in rules)
            return Pairing("one each", buckets, frozenset([(before, after)] if before or after else []))
    return Pairing("one each")


def _bucket_rules(keyspace: Keyspace) -> dict[str, Sharded]:
    """By pattern, with wildcards first, since some table is likeliest to use those. The file's order plays no part."""
    entries = keyspace.sharding.rules.entries if keyspace.sharding else ()
    ordered = sorted(entries, key=lambda entry: (not entry[0].exact, entry[0].text == "*", entry[0].text), reverse=True)
    return {pattern.text: rule for pattern, rule in ordered if isinstance(rule, Sharded)}


def _comparable(source: Sharded, target: Sharded) -> tuple[Bucketed, Bucketed] | None:
    """The two rules' vindexes, if they are alike. With no column to go by, `owns` tells numbers from texts."""
    ours, theirs = source.vindex, target.vindex
    if not (isinstance(ours, Bucketed) and isinstance(theirs, Bucketed) and ours.is_like(theirs)):
        return None
    owns = [each.ownership for each in (ours, theirs) if each.ownership]
    as_text = ours.count is None and not all(each.is_numeric for each in owns)
    if as_text and any(each.has_ranges for each in owns):
        return None
    return replace(ours, compares_text=as_text), replace(theirs, compares_text=as_text)


def _for_unpaired(pairs: set[Pair], sources: int, targets: int) -> list[Pair]:
    """A pair for each shard that is in none. They are the same with the sides swapped, as reverse replication needs.

    A source shard without a stream would never be read, and its rows would be left behind with no error. A target
    shard without one would never get its tables.
    """
    ours = sorted({*range(sources)} - {s for s, _ in pairs})
    theirs = sorted({*range(targets)} - {t for _, t in pairs})
    return [*zip_longest(ours, theirs, fillvalue=0)]


def _indexes(shards: ShardStarts, name: str | None) -> list[int]:
    return [index for index, (each, _) in enumerate(shards) if name in (None, each)]


def _intersecting(sources: ShardStarts, targets: ShardStarts) -> Iterator[Pair]:
    """The pairs whose keyranges intersect. Both sides cover all ids, so each shard's start begins the next pair."""
    s = t = 0
    for start in sorted({start for _, start in sources + targets}):
        s, t = _shard_holding(sources, s, start), _shard_holding(targets, t, start)
        yield s, t


def _one_source_each(sources: ShardStarts, targets: ShardStarts) -> Iterator[Pair]:
    s = 0
    for t, (_, start) in enumerate(targets):
        s = _shard_holding(sources, s, start)
        yield s, t


def _shard_holding(shards: ShardStarts, index: int, id: bytes) -> int:
    """Advance `index` to the shard that holds `id`. It stays put in a keyspace that is sharded by hand."""
    while index + 1 < len(shards) and b"" < shards[index + 1][1] <= id:
        index += 1
    return index
