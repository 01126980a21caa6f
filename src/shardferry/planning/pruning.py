"""The pairs of a source shard and a target shard that can share a row, by the shards' places in their keyspaces."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

from shardferry.model.workflow import Keyspace, ShardStarts
from shardferry.sharding import Bucketed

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
        sharing = self.buckets[0].shards_sharing_rows(self.buckets[1]) if self.buckets else None
        if self.kind == "one each":
            # Among the sources that it shares other rows with, so that the two can be switched without the rest.
            chosen = {t: s for s, t in [*_one_source_each(sources, targets), *sorted(sharing or (), reverse=True)]}
            return sorted((s, t) for t, s in chosen.items())
        pairs = set(_intersecting(sources, targets)) if sharing is None else sharing
        for source, target in self.further:
            pairs.update(product(_indexes(sources, source), _indexes(targets, target)))
        # A source shard without a stream would never be read, and its rows would be left behind with no error.
        # A target shard without one would never get its tables.
        pairs |= {(s, 0) for s in {*range(len(sources))} - {s for s, _ in pairs}}
        pairs |= {(0, t) for t in {*range(len(targets))} - {t for _, t in pairs}}
        return sorted(pairs)


EVERY_PAIR = Pairing("all")


def one_source_each(source: Keyspace, target: Keyspace) -> Pairing:
    """It goes by the keyspaces' first bucket rules and not by any table, so that a new table cannot change it."""
    ours, theirs = (side.sharding.bucket_vindexes if side.sharding else [] for side in (source, target))
    if not (source.has_buckets and target.has_buckets and ours[0].is_like(theirs[0])):
        return Pairing("one each")
    first = ours[0], theirs[0]
    as_text = first[0].count is None and not all(each.ownership and each.ownership.is_numeric for each in first)
    if as_text and any(each.ownership and each.ownership.has_ranges for each in first):
        return Pairing("one each")
    return Pairing("one each", (replace(ours[0], compares_text=as_text), replace(theirs[0], compares_text=as_text)))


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
