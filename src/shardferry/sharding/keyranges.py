"""Half-open ranges of keyspace ids."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import total_ordering
from itertools import pairwise
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.errors import ConfigError

_NAME = re.compile(r"((?:[0-9a-fA-F]{2})*)-((?:[0-9a-fA-F]{2})*)")


@total_ordering
@dataclass(frozen=True)
class KeyRange:
    """The keyspace ids in `[start, end)`, where an empty bound is no bound. Ranges sort by start, then end.

    Trailing zero bytes do not count, so the bounds are kept without them. An id then needs no stripping: padding
    it with zeros cannot carry it across a bound that ends in a non-zero byte.
    """

    start: bytes = b""
    end: bytes = b""

    def __post_init__(self) -> None:
        object.__setattr__(self, "start", self.start.rstrip(b"\0"))
        object.__setattr__(self, "end", self.end.rstrip(b"\0"))
        if not _below(self.start, self.end):
            raise ConfigError(f"the keyrange {self} is empty", remedy="Its start must be below its end.")

    @staticmethod
    def is_name(name: str) -> bool:
        """Whether `name` is spelled like a keyrange. Its bounds may still be out of order."""
        return name == "0" or _NAME.fullmatch(name) is not None

    @classmethod
    def parse(cls, name: str) -> Self:
        """Raises ConfigError for anything but `0`, or two optional hex strings around a hyphen."""
        if not cls.is_name(name):
            raise ConfigError(
                f"{name!r} is not a keyrange",
                remedy="Write pairs of hex digits around a hyphen: -80, 40-80, 80-, or - for everything.",
            )
        start, _, end = ("-" if name == "0" else name).partition("-")
        return cls(bytes.fromhex(start), bytes.fromhex(end))

    def contains(self, id: bytes) -> bool:
        return self.start <= id and _below(id, self.end)

    def intersects(self, other: "KeyRange") -> bool:
        return _below(self.start, other.end) and _below(other.start, self.end)

    def intersection(self, other: "KeyRange") -> "KeyRange | None":
        if not self.intersects(other):
            return None
        return KeyRange(max(self.start, other.start), min(self.end, other.end, key=_end_order))

    def covers(self, other: "KeyRange") -> bool:
        return self.start <= other.start and _end_order(other.end) <= _end_order(self.end)

    def mask(self, ids: pa.Array) -> pa.BooleanArray:
        """Which of the binary `ids` lie in the range. A null lies in none."""
        inside = ids.is_valid()
        if self.start:
            inside = pc.and_kleene(inside, pc.greater_equal(ids, pa.scalar(self.start, ids.type)))
        if self.end:
            inside = pc.and_kleene(inside, pc.less(ids, pa.scalar(self.end, ids.type)))
        return inside

    def __lt__(self, other: "KeyRange") -> bool:
        return (self.start, _end_order(self.end)) < (other.start, _end_order(other.end))

    def __str__(self) -> str:
        # Bounds of one width read better: 0080-0100, not 0080-01.
        width = max(len(self.start), len(self.end))
        return "-".join(bound.ljust(width, b"\0").hex() if bound else "" for bound in (self.start, self.end))


def even_ranges(n: int) -> tuple[KeyRange, ...]:
    """The ranges of `n` shards of equal size, in order."""
    if not 1 <= n <= 65536:
        raise ConfigError(f"cannot make {n} even shards", remedy="Choose from 1 to 65536.")
    width = 1 if n <= 256 else 2
    starts = [(i * 256**width // n).to_bytes(width) for i in range(n)]
    return tuple(KeyRange(start, end) for start, end in pairwise([*starts, b""]))


def check_coverage(shards: Mapping[str, KeyRange]) -> None:
    """Raises ConfigError, naming the range, unless every keyspace id lies in exactly one of the named ranges."""
    ordered = sorted(shards.items(), key=lambda shard: shard[1])
    for (name, keyrange), (next_name, next_range) in pairwise(ordered):
        if overlap := keyrange.intersection(next_range):
            raise ConfigError(
                f"the shards {name} and {next_name} overlap in {overlap}",
                remedy="Make each shard start where the one before it ends. A new layout is a keyspace of its own.",
            )
        if keyrange.end != next_range.start:
            raise _gap(KeyRange(keyrange.end, next_range.start))
    if start := ordered[0][1].start:
        raise _gap(KeyRange(end=start))
    if end := ordered[-1][1].end:
        raise _gap(KeyRange(start=end))


def _gap(keyrange: KeyRange) -> ConfigError:
    return ConfigError(f"the shards leave a gap at {keyrange}", remedy=f'Add a shard "{keyrange}", or widen another.')


def _below(id: bytes, end: bytes) -> bool:
    return not end or id < end


def _end_order(end: bytes) -> tuple[bool, bytes]:
    return not end, end
