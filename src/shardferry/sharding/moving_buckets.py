"""The buckets that leave a database which is in both keyspaces, and those that arrive in it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal, cast

from shardferry.model.limits import MAX_BUCKETS
from shardferry.model.moving_rows import MovingRows, Range
from shardferry.sharding.bucket_vindexes import Bucketed
from shardferry.sharding.buckets import REST, BucketMap, text_key
from shardferry.sharding.collations import equality_key
from shardferry.sharding.rules import Sharded

# A rule with a bucket vindex, and the name of the database's shard in that rule's keyspace.
Place = tuple[Sharded, str]
_EVERYTHING = BucketMap({}, (), 0)


def leaving(here: tuple[Sharded | None, str], there: Place) -> MovingRows:
    """The rows that the rule `there` does not put on the database. A keyspace of one shard has no rule `here`."""
    (ours, our_name), (theirs, their_name) = here, there
    vindex = theirs.vindex
    assert isinstance(vindex, Bucketed)
    has_nulls = theirs.null_shard is not None and theirs.null_shard.name != their_name
    if ours and ours.null_shard:
        has_nulls &= ours.null_shard.name == our_name
    rows = MovingRows(theirs.columns[0], theirs.links, collation=vindex.collation, has_nulls=has_nulls)
    index = _index(vindex, their_name)
    if vindex.count is not None:
        # Inverted, so that a value which cannot be mapped is read, and reported.
        kept = (bucket for bucket, shard in enumerate(vindex.buckets().shards_below(vindex.count)) if shard == index)
        kind, variant = cast(Literal["mod", "crc32", "java_hash"], vindex.type), vindex.negative or vindex.java_type
        return replace(rows, vindex=kind, count=vindex.count, variant=variant, ranges=runs(kept), is_inverted=True)
    before = ours.vindex if ours and isinstance(ours.vindex, Bucketed) and vindex.is_like(ours.vindex) else None
    had, our_index = (before.buckets(), _index(before, our_name)) if before else (_EVERYTHING, 0)
    has = vindex.buckets()
    if not vindex.compares_text:
        return replace(rows, ranges=_leaving_numbers(had, our_index, has, index))
    key, rest_leaves = text_key(vindex.collation), had.rest == our_index and has.rest != index
    owners = [owner for each in (before, vindex) if each and each.ownership for owner in each.ownership.owners]
    written = {text for owner in owners for text in owner.values} - {REST}
    leaves = {text: had.shard_of(key(text)) == our_index and has.shard_of(key(text)) != index for text in written}
    texts = sorted(text for text in written if leaves[text] != rest_leaves)
    return replace(with_texts(rows, texts, is_binary=theirs.definitions[0].charset is None), is_inverted=rest_leaves)


def arriving(here: tuple[Sharded | None, str], there: Place) -> MovingRows:
    """The rows that the rule `here` puts on the database, and the rule `there` does not.

    It leaves out the buckets that neither puts there, so that an earlier move's lasting fence goes on refusing them.
    """
    rows, ours, theirs = leaving(here, there), here[0] and here[0].vindex, there[0].vindex
    if not (isinstance(ours, Bucketed) and isinstance(theirs, Bucketed) and ours.is_like(theirs)):
        return rows
    if not (ours.count and theirs.count) or (count := math.lcm(ours.count, theirs.count)) > MAX_BUCKETS:
        return rows
    now, before = ours.buckets().shards_below(ours.count), theirs.buckets().shards_below(theirs.count)
    our_index, index = _index(ours, here[1]), _index(theirs, there[1])
    buckets = (n for n in range(count) if now[n % len(now)] == our_index and before[n % len(before)] != index)
    return replace(rows, count=count, ranges=runs(buckets), is_inverted=False)


def with_texts(rows: MovingRows, texts: Iterable[str], *, is_binary: bool) -> MovingRows:
    return replace(rows, texts=tuple(text.encode().hex() if is_binary else text for text in texts), is_binary=is_binary)


def runs(numbers: Iterable[int]) -> tuple[Range, ...]:
    """The numbers as the fewest ranges."""
    return _joined((number, number) for number in sorted({*numbers}))


def overlap(one: MovingRows, other: MovingRows) -> bool:
    """Whether a row can be in both. Only two lists can be told apart."""
    if not one.is_comparable(other) or (one.has_nulls and other.has_nulls):
        return True
    key = _text_key(one)
    if {*map(key, one.texts)} & {*map(key, other.texts)}:
        return True
    return any(low <= b and a <= high for low, high in one.bounds for a, b in other.bounds)


def without(rows: MovingRows, others: MovingRows) -> MovingRows | None:
    """The rows that are not among the others. None if there are none, or if the two are not both lists."""
    if not rows.is_comparable(others):
        return None
    key, ranges = _text_key(rows), rows.bounds
    for a, b in others.bounds:
        parts = (part for low, high in ranges for part in ((low, min(high, a - 1)), (max(low, b + 1), high)))
        ranges = [(low, high) for low, high in parts if low <= high and low < math.inf and high > -math.inf]
    gone = {*map(key, others.texts)}
    rest = replace(
        rows,
        ranges=tuple(
            (None if math.isinf(low) else int(low), None if math.isinf(high) else int(high)) for low, high in ranges
        ),
        texts=tuple(text for text in rows.texts if key(text) not in gone),
        has_nulls=rows.has_nulls and not others.has_nulls,
    )
    return rest if rest.ranges or rest.texts or rest.has_nulls else None


def _text_key(rows: MovingRows) -> Callable[[str], str]:
    return equality_key(rows.collation) or (lambda text: text.casefold().rstrip())


def _index(vindex: Bucketed, shard: str) -> int:
    assert vindex.ownership is not None
    return [owner.name for owner in vindex.ownership.owners].index(shard)


def _leaving_numbers(had: BucketMap, our_index: int, has: BucketMap, index: int) -> tuple[Range, ...]:
    listed = (
        number + step for each in (had, has) for number in each.listed if isinstance(number, int) for step in (0, 1)
    )
    # From one start to the next, neither side's shard changes.
    starts = sorted({*listed, *map(math.floor, had.edges | has.edges)}) or [0]
    stretches: list[Range] = [(None, starts[0] - 1), *zip(starts, [*(start - 1 for start in starts[1:]), None])]
    examples = [starts[0] - 1, *starts]
    return _joined(
        stretch
        for stretch, number in zip(stretches, examples)
        if had.shard_of(number) == our_index and has.shard_of(number) != index
    )


def _joined(ranges: Iterable[Range]) -> tuple[Range, ...]:
    """Ranges that are in order, with neighbours made one."""
    joined: list[Range] = []
    for low, high in ranges:
        if joined and low is not None and joined[-1][1] == low - 1:
            joined[-1] = joined[-1][0], high
        else:
            joined.append((low, high))
    return tuple(joined)
