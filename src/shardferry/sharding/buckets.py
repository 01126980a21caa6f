"""Which shard owns each bucket, in a keyspace that the application shards by a function of its own."""

import hashlib
import json
import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

import pyarrow as pa

from shardferry.errors import ConfigError
from shardferry.sharding.collations import equality_key

# In `owns`: whatever no other shard owns.
REST = "*"
# In place of a shard's index, for a bucket that no shard owns.
NO_SHARD = -1
_INTEGER = re.compile(r"-?[0-9]{1,65}")
_RANGE = re.compile(r"(-?[0-9]{1,65})? *\.\. *(-?[0-9]{1,65})?")

# Both ends are included, and an open end is infinite.
Bound = int | float


@dataclass(frozen=True)
class Owner:
    """One shard, and its `owns` as written."""

    name: str
    # The keyspace id of all its rows. Buckets have no place in a keyrange, so each shard is given a range of its own.
    id: bytes
    values: tuple[str, ...]
    # The file and line of `owns`.
    origin: str = ""

    def error(self, cause: str, remedy: str) -> ConfigError:
        return ConfigError(f"{self.origin}: {cause}" if self.origin else cause, remedy=remedy)


@dataclass(frozen=True, eq=False)
class BucketMap:
    """The index of each bucket's shard. Buckets are all integers, or all texts in the form that is compared."""

    listed: Mapping[int | str, int]
    # Sorted: low, high and shard. No two overlap, and none holds a listed value.
    ranges: Sequence[tuple[Bound, Bound, int]]
    rest: int

    def shard_of(self, bucket: int | str) -> int:
        found = self.listed.get(bucket)
        if found is not None:
            return found
        return self.unlisted_shard_of(bucket) if self.ranges and isinstance(bucket, int) else self.rest

    def unlisted_shard_of(self, number: Bound) -> int:
        at = bisect_right(self.ranges, (number, math.inf, math.inf)) - 1
        return self.ranges[at][2] if at >= 0 and number <= self.ranges[at][1] else self.rest

    @cached_property
    def edges(self) -> set[Bound]:
        """The numbers at which a range begins, or has just ended."""
        return {edge for low, high, _ in self.ranges for edge in (low, high + 1)} - {-math.inf, math.inf}

    def shards_below(self, count: int) -> list[int]:
        """The shard of each bucket from 0 to `count` - 1."""
        shards = [self.rest] * count
        for low, high, shard in self.ranges:
            start, end = int(max(low, 0)), int(min(high + 1, count))
            if start < end:
                shards[start:end] = [shard] * (end - start)
        for bucket, shard in self.listed.items():
            if isinstance(bucket, int) and 0 <= bucket < count:
                shards[bucket] = shard
        return shards


class Ownership:
    """The `owns` of all of a keyspace's shards. Only a table's column tells whether they are numbers or texts."""

    def __init__(self, owners: Sequence[Owner]) -> None:
        self.owners = tuple(owners)
        self._as_texts: dict[str | None, BucketMap | ConfigError] = {}
        takers = [index for index, owner in enumerate(self.owners) if REST in owner.values]
        if len(takers) > 1:
            first, second = (self.owners[index] for index in takers[:2])
            raise second.error(f'the shards {first.name} and {second.name} both own "{REST}"', "Keep it on one.")
        self._rest = takers[0] if takers else NO_SHARD

    @cached_property
    def digest(self) -> str:
        """Part of a stored fingerprint, so its spelling must never change."""
        contents = json.dumps([[owner.name, sorted(owner.values)] for owner in self.owners])
        return hashlib.sha256(contents.encode()).hexdigest()[:32]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ownership) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def ids(self) -> pa.Array:
        """Each shard's keyspace id, by its index."""
        return pa.array([owner.id for owner in self.owners], pa.binary())

    @cached_property
    def has_ranges(self) -> bool:
        return any(".." in value for owner in self.owners for value in owner.values)

    @cached_property
    def is_numeric(self) -> bool:
        """Whether `as_integers` can read them."""
        try:
            return bool(self.as_integers)
        except ConfigError:
            return False

    @cached_property
    def as_integers(self) -> BucketMap:
        """Raises ConfigError for an overlap, or a value that is no integer."""
        listed: dict[int | str, int] = {}
        ranges: list[tuple[Bound, Bound, int]] = []
        for index, owner in enumerate(self.owners):
            for value in owner.values:
                if _INTEGER.fullmatch(value):
                    if (other := listed.setdefault(int(value), index)) != index:
                        raise self._overlap(other, index, value)
                elif value != REST:
                    ranges.append((*_bounds(owner, value), index))
        found = BucketMap({}, self._without_overlaps(ranges), NO_SHARD)
        for bucket, index in listed.items() if ranges else ():
            if (other := found.shard_of(bucket)) not in (NO_SHARD, index):
                raise self._overlap(other, index, str(bucket))
        return BucketMap(listed, found.ranges, self._rest)

    def as_texts(self, collation: str | None) -> BucketMap:
        """Raises ConfigError for a range, or two shards' values that are equal under the collation."""
        if collation not in self._as_texts:
            try:
                self._as_texts[collation] = BucketMap(self._by_text(collation), (), self._rest)
            except ConfigError as error:
                self._as_texts[collation] = error  # Or each table would go through all the values again.
        if isinstance(found := self._as_texts[collation], ConfigError):
            raise ConfigError(found.cause, remedy=found.remedy)
        return found

    def _by_text(self, collation: str | None) -> dict[int | str, int]:
        listed: dict[int | str, int] = {}
        key = text_key(collation)
        for index, owner in enumerate(self.owners):
            for value in owner.values:
                # Also for a..m: taken as one text, it would send that range's rows to the shard that owns the rest.
                if ".." in value:
                    raise owner.error(
                        f"shard {owner.name} owns the range {value}, which no text lies in", "List texts."
                    )
                if value != REST and (other := listed.setdefault(key(value), index)) != index:
                    is_spelled_alike = value in self.owners[other].values
                    raise self._overlap(other, index, repr(value) + ("" if is_spelled_alike else f" under {collation}"))
        return listed

    def _without_overlaps(self, ranges: list[tuple[Bound, Bound, int]]) -> list[tuple[Bound, Bound, int]]:
        """The ranges in order, with those of one shard joined where they overlap."""
        joined: list[tuple[Bound, Bound, int]] = []
        for low, high, index in sorted(ranges):
            if not joined or low > joined[-1][1]:
                joined.append((low, high, index))
            elif joined[-1][2] == index:
                joined[-1] = joined[-1][0], max(high, joined[-1][1]), index
            else:
                raise self._overlap(joined[-1][2], index, show_range(low, min(high, joined[-1][1])))
        return joined

    def _overlap(self, one: int, other: int, what: str) -> ConfigError:
        first, second = self.owners[min(one, other)], self.owners[max(one, other)]
        remedy = "Give each value to one shard." + (" Both ends of a range are included." if self.has_ranges else "")
        return second.error(f"the shards {first.name} and {second.name} overlap: both own {what}", remedy)


def text_key(collation: str | None) -> Callable[[str], str]:
    """For a collation that is known to be supported."""
    key = equality_key(collation)
    assert key is not None
    return key


def show_range(low: Bound, high: Bound) -> str:
    return str(low) if low == high else "..".join("" if math.isinf(end) else str(end) for end in (low, high))


def _bounds(owner: Owner, value: str) -> tuple[Bound, Bound]:
    found = _RANGE.fullmatch(value)
    if found is None or not any(found.groups()):
        raise owner.error(
            f"shard {owner.name} owns {value!r}, which is no integer and no range",
            f'Write 7, "100..699", "..99", "700..", "{REST}", or a list of those, as in [1, 3]. Only integers have'
            " ranges.",
        )
    low, high = int(found[1]) if found[1] else -math.inf, int(found[2]) if found[2] else math.inf
    if low > high:
        raise owner.error(f"the range {value} of shard {owner.name} is empty", "Write the lower end first.")
    return low, high


def sharing_values(ours: BucketMap, theirs: BucketMap) -> set[tuple[int, int]]:
    """The pairs of shards that own a bucket in common."""
    pairs = set(zip(ours.listed.values(), map(theirs.shard_of, ours.listed)))
    pairs |= {(ours.shard_of(bucket), theirs.listed[bucket]) for bucket in theirs.listed.keys() - ours.listed.keys()}
    edges = sorted(ours.edges | theirs.edges)
    listed = sorted(n for n in ours.listed.keys() | theirs.listed.keys() if isinstance(n, int)) if edges else []
    for low, end in pairwise([-math.inf, *edges, math.inf]):
        # Between two edges each side has one shard for the unlisted values, if any value there is unlisted.
        if end - low > bisect_left(listed, end) - bisect_left(listed, low):
            pairs.add((ours.unlisted_shard_of(low), theirs.unlisted_shard_of(low)))
    return {pair for pair in pairs if NO_SHARD not in pair}


def sharing_remainders(ours: Sequence[int], theirs: Sequence[int]) -> set[tuple[int, int]]:
    """The pairs of shards that can hold the same number, given the shard of each remainder under two counts.

    By the Chinese remainder theorem, some number leaves i and j exactly if they are equal modulo the counts' gcd.
    """
    step = math.gcd(len(ours), len(theirs))
    groups = {(frozenset(ours[start::step]), frozenset(theirs[start::step])) for start in range(step)}
    return {pair for group in groups for pair in product(*group)}
