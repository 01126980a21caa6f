"""Which shards a workflow's spans divide, and how users name a part of them."""

from bisect import bisect_left, bisect_right
from functools import cached_property

from shardferry.errors import ConfigError
from shardferry.model.flow import Stream
from shardferry.model.workflow import Keyspace
from shardferry.sharding import KeyRange
from shardferry.spans.shard_keys import is_shard_key, shard_range
from shardferry.suggestions import choose_from


class SpanShards:
    """The target's shards, or the source's where the target is one database."""

    def __init__(self, source: Keyspace, target: Keyspace) -> None:
        self._is_target = len(target.shards) > 1 or target.has_buckets
        self._keyspace, self._other = (target, source) if self._is_target else (source, target)
        # Whether spans go by the shards' names, and not by keyranges.
        self.by_name = self._keyspace.has_buckets

    def part(self, keyrange: str = "-", shard: str | None = None) -> KeyRange:
        """The keys that a user means by a keyrange or by a shard. Raises ConfigError."""
        if shard is not None:
            if keyrange != "-":
                raise ConfigError("both a keyrange and a shard are given", remedy="Keep one of the two.")
            return self.range_of(shard)
        if self.by_name and keyrange != "-":
            example = next((name for name in self._ranges if name == keyrange), self._keyspace.shards[0].name)
            raise ConfigError(
                f"keyspace {self._keyspace.name} has no keyranges, since its shards own buckets",
                remedy=f"Name a shard instead, as in `shard: {example}` or `--shard {example}`.",
            )
        return KeyRange.parse(keyrange)

    def range_of(self, name: str) -> KeyRange:
        """The keys of a shard that a user has named. Raises ConfigError."""
        keyspace = self._keyspace
        try:
            shard = keyspace.shard(name)
        except ConfigError:
            if all(other.name != name for other in self._other.shards):
                raise
            ours, theirs = ("target", "source") if self._is_target else ("source", "target")
            raise ConfigError(
                f"{name} is a shard of the {theirs}, and this workflow's spans go by the shards of its {ours},"
                f" keyspace {keyspace.name}",
                remedy=choose_from(name, [each.name for each in keyspace.shards]),
            ) from None
        if shard.keyrange is None:
            raise ConfigError(
                f"keyspace {keyspace.name} is sharded by hand, so a span cannot tell its shards apart",
                remedy="Give it `sharding`, and each shard `owns`. Or leave the shard out, to mean all of them.",
            )
        return self._range(shard.name)

    def range_for(self, stream: Stream) -> KeyRange:
        return self._range(stream.target if self._is_target else stream.source)

    def names_in(self, keyrange: KeyRange) -> list[str]:
        """The shards that the range touches, in key order."""
        if keyrange == KeyRange() or self._keyspace.shards[0].keyrange is None:
            return [*self._ranges]
        names, starts = [*self._ranges], self._starts
        first = max(bisect_right(starts, keyrange.start) - 1, 0)
        past = bisect_left(starts, keyrange.end) if keyrange.end else len(names)
        return [name for name in names[first:past] if self._ranges[name].intersects(keyrange)]

    def narrowed(self, keyrange: KeyRange) -> KeyRange | None:
        """From the first to the last of the shards in the range, where spans go by name. None if it has no shard."""
        if not self.by_name or keyrange == KeyRange():
            return keyrange
        names = self.names_in(keyrange)
        return shard_range(names[0], names[-1]) if names else None

    def fits(self, keyrange: KeyRange) -> bool:
        """False for a range that was stored before the keyspace changed from keyranges to `owns`, or back."""
        return all(is_shard_key(bound) == self.by_name for bound in (keyrange.start, keyrange.end) if bound)

    def _range(self, name: str) -> KeyRange:
        return shard_range(name) if self.by_name else self._keyspace.shard(name).possible_ids

    @cached_property
    def _ranges(self) -> dict[str, KeyRange]:
        ranges = ((shard.name, self._range(shard.name)) for shard in self._keyspace.shards)
        return dict(sorted(ranges, key=lambda item: item[1].start))

    @cached_property
    def _starts(self) -> list[bytes]:
        return [keyrange.start for keyrange in self._ranges.values()]
