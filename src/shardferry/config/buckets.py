"""The `owns` of a keyspace's shards, and whether they fit its rules."""

import re
from collections.abc import Iterable, Mapping

from shardferry.config.files import Place
from shardferry.config.models import NamedShardSection
from shardferry.formatting import ONLY_SHARD
from shardferry.sharding import BUCKET_PARAMS, Bucketed, KeyRange, Owner, Ownership, Sharded, Sharding, even_ranges
from shardferry.sharding.buckets import NO_SHARD, REST, show_range


def slots(names: Iterable[str]) -> dict[str, KeyRange]:
    """A keyrange for each shard that has `owns`, to hold its rows' keyspace ids. `db2` comes before `db10`."""

    def order(name: str) -> tuple[str, str]:
        return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(64), name), name

    ordered = sorted(names, key=order)
    return dict(zip(ordered, even_ranges(len(ordered))))


def read_ownership(sections: Mapping[str, NamedShardSection], place: Place) -> Ownership | None:
    """None where no shard has `owns`, or the only one owns everything."""
    owns = {name: section.owns for name, section in sections.items() if section.owns is not None}
    if not owns or (len(sections) == 1 and any(REST in values for values in owns.values())):
        return None
    spellings: dict[str, str] = {}
    for name in sections:
        if name not in owns:
            raise (place / name).error(
                f"shard {name} has no `owns`, though other shards do",
                f'Give it its buckets, "{REST}" for whatever no other shard owns, or [] if it is only a `null_shard`.',
            )
        # Other keys take `a, b` for a list. Here it could also be one text, so neither is assumed.
        if isinstance((place / name / "owns").node.value, str) and "," in owns[name][0]:
            raise (place / name / "owns").error(
                f"the `owns` of shard {name} has a comma, and is no list",
                'Write a list as [1, 3], a number without commas, and one text that holds a comma as ["a, b"].',
            )
        # A stream's key is its two shards' names with `_to_` between them.
        if name == ONLY_SHARD or "_to_" in f"_{name}_":
            raise (place / name).error(f"{name!r} cannot name a shard", "Choose a name other than -, without `_to_`.")
        if (other := spellings.setdefault(name.lower(), name)) != name:
            raise (place / name).error(f"the shards {other} and {name} differ only in case", "Rename one.")
    owners = [
        Owner(name, keyrange.start or b"\0", tuple(owns[name]), (place / name / "owns").origin)
        for name, keyrange in slots(owns).items()
    ]
    return Ownership(owners)


def check_buckets(ownership: Ownership, sharding: Sharding | None, place: Place) -> None:
    """Refuse overlaps and gaps. Under `identity`, the sharding column's type can show further overlaps at planning."""
    if sharding is None or not (vindexes := sharding.bucket_vindexes):
        raise place.error(
            "its shards have `owns`, and no rule gives a bucket",
            f"Under `sharding`, add a rule with one of the vindexes {', '.join(BUCKET_PARAMS)}.",
        )
    counts = [vindex.count for vindex in vindexes if vindex.count]
    buckets = ownership.as_integers if counts or ownership.has_ranges else ownership.as_texts(None)
    checked: set[int] = set()
    for pattern, rule in sharding.rules.entries:
        count = rule.vindex.count if isinstance(rule, Sharded) and isinstance(rule.vindex, Bucketed) else None
        if count and count not in checked:
            checked.add(count)
            _refuse_gaps(buckets.shards_below(count), place / "sharding" / pattern.text)
    # Under `identity`, any number is a bucket.
    if len(counts) == len(vindexes):
        _refuse_buckets_beyond(max(counts), ownership)


def _refuse_buckets_beyond(count: int, ownership: Ownership) -> None:
    """Also the end of a range that begins inside: it is the only sign of a count that is too low."""
    buckets = ownership.as_integers
    listed = [(bucket, bucket, shard) for bucket, shard in buckets.listed.items() if isinstance(bucket, int)]
    for low, high, shard in (*listed, *buckets.ranges):
        if any(isinstance(end, int) and not 0 <= end < count for end in (low, high)):
            owner = ownership.owners[shard]
            raise owner.error(
                f"shard {owner.name} owns {show_range(low, high)}, and the buckets are 0..{count - 1}",
                "Correct `owns`, or the rule's count. Buckets are numbered from 0, and a range includes both ends.",
            )


def _refuse_gaps(shards: list[int], rule: Place) -> None:
    if NO_SHARD in shards:
        low = shards.index(NO_SHARD)
        end = next((bucket for bucket in range(low, len(shards)) if shards[bucket] != NO_SHARD), len(shards))
        raise rule.error(
            f"the shards leave a gap: with a count of {len(shards)}, none owns bucket {show_range(low, end - 1)}",
            f'Add it to a shard\'s `owns`, or give one shard "{REST}". Buckets are numbered from 0.',
        )
