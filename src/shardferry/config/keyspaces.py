"""One entry of `keyspaces`: its shards, their servers and its sharding."""

import re
from collections.abc import Mapping

from shardferry.config.buckets import check_buckets, read_ownership, slots
from shardferry.config.files import Place, beside
from shardferry.config.models import KeyspaceSection, NamedShardSection, ShardSection
from shardferry.config.rules import ShardLayout, read_regions, read_sharding
from shardferry.config.urls import fill_url, parse_endpoint
from shardferry.config.vschema import read_vschema
from shardferry.connectors.registry import CONNECTORS
from shardferry.model.limits import MAX_SHARDS
from shardferry.model.workflow import Endpoint, Keyspace, Shard
from shardferry.sharding import KeyRange, NullShard, Ownership, Sharding, check_coverage


def read_keyspace(name: str, section: KeyspaceSection, place: Place, variables: Mapping[str, str]) -> Keyspace:
    _check_name("keyspace", name, place)
    if sum(value is not None for value in (section.url, section.shards, section.lake)) != 1:
        raise place.error(
            f"keyspace {name} needs exactly one of `url`, `shards` and `lake`",
            "Write `url` for one database, or `shards` for several.",
        )
    if section.shards is not None and not 1 <= len(section.shards) <= MAX_SHARDS:
        raise (place / "shards").error(
            f"the keyspace has {len(section.shards)} shards", f"List from 1 to {MAX_SHARDS}."
        )
    ownership = read_ownership(section.shards or {}, place / "shards")
    if ownership and section.vschema:
        raise (place / "vschema").error(
            "a VSchema needs shards that are named by keyrange, and these have `owns`",
            "Write the rules under `sharding`. Or remove `owns`, and name the shards as in -80 and 80-.",
        )
    sharding = _sharding(section, place, _layout([*(section.shards or "-")], ownership))
    if ownership:
        check_buckets(ownership, sharding, place)
    if section.lake:
        if sharding:
            raise place.error("a lake is not sharded", "Remove `sharding` or `vschema`.")
        if "://" in section.lake and (not section.lake.startswith("s3://") or "@" in section.lake.split("/")[2]):
            raise (place / "lake").error(
                "a lake is a folder or s3://bucket/prefix", "Give S3's credentials in the AWS_* variables."
            )
        with (place / "lake").locating_errors():
            lake = section.lake.rstrip("/") if "://" in section.lake else str(beside(place.path, section.lake))
        return Keyspace(name, (Shard("-", KeyRange(), None, capabilities=CONNECTORS["lake"].capabilities),), None, lake)
    if section.url:
        return Keyspace(name, (_shard("-", KeyRange(), section.url, place / "url", variables),), sharding)
    return Keyspace(name, _shards(section.shards or {}, sharding, ownership, place / "shards", variables), sharding)


def _layout(names: list[str], ownership: Ownership | None) -> ShardLayout:
    if ownership:
        return ShardLayout({owner.name: NullShard(owner.name, owner.id) for owner in ownership.owners}, ownership)
    # A name that is no keyrange is refused later, if a rule needs one.
    starts = {name: bytes.fromhex(name.partition("-")[0]) for name in names if "-" in name and KeyRange.is_name(name)}
    return ShardLayout({name: NullShard(name.lower(), starts.get(name) or b"\0") for name in names}, None)


def _sharding(section: KeyspaceSection, place: Place, shards: ShardLayout) -> Sharding | None:
    if section.vschema is None:
        return read_sharding(section.sharding, place / "sharding", shards) if section.sharding else None
    place /= "vschema"
    if section.sharding:
        raise place.error("the keyspace has both `sharding` and `vschema`", "Keep one of the two.")
    regions = None
    if section.vschema.region_map:
        with (place / "region_map").locating_errors():
            regions = read_regions(beside(place.path, section.vschema.region_map))
    with (place / "file").locating_errors():
        return read_vschema(beside(place.path, section.vschema.file), regions)


def _shards(
    sections: Mapping[str, NamedShardSection],
    sharding: Sharding | None,
    ownership: Ownership | None,
    place: Place,
    variables: Mapping[str, str],
) -> tuple[Shard, ...]:
    ranges = slots(sections) if ownership else _ranges(list(sections), sharding, place)
    owns = {owner.name: owner.values for owner in ownership.owners} if ownership else {}
    shards: list[Shard] = []
    owners: dict[tuple[str, int, str], str] = {}
    for written, section in sections.items():
        _check_name("shard", written, place / written)
        name = written.lower() if ranges and not ownership and KeyRange.is_name(written) else written
        shard = _shard(name, ranges.get(written), section, place / written, variables, owns.get(written))
        if shards and shard.kind != shards[0].kind:
            raise (place / written).error(
                f"shard {name} is {shard.capabilities.title}, and shard {shards[0].name} is "
                f"{shards[0].capabilities.title}",
                "Give each kind of database a keyspace of its own.",
            )
        for endpoint in shard.endpoints:
            if (owner := owners.setdefault(endpoint.address, name)) != name:
                raise (place / written).error(
                    f"the shards {owner} and {name} are the same database, {endpoint}", "Give each shard its own."
                )
        shards.append(shard)
    return tuple(sorted(shards, key=lambda shard: (shard.possible_ids, shard.name)))


def _ranges(names: list[str], sharding: Sharding | None, place: Place) -> dict[str, KeyRange]:
    """Each shard's range, or nothing for a keyspace that is sharded by hand."""
    named_by_range = all(map(KeyRange.is_name, names))
    if len(names) == 1 and not named_by_range:
        return {names[0]: KeyRange()}
    if len(names) > 1 and not (sharding and (sharding.uses_keyranges or named_by_range)):
        return {}
    ranges = {}
    for name in names:
        with (place / name).locating_errors():
            ranges[name] = KeyRange.parse(name)
    with place.locating_errors():
        check_coverage(ranges)
    return ranges


def _shard(
    name: str,
    keyrange: KeyRange | None,
    section: ShardSection | NamedShardSection,
    place: Place,
    variables: Mapping[str, str],
    owns: tuple[str, ...] | None = None,
) -> Shard:
    has_url = isinstance(section, NamedShardSection) and section.url is not None
    if has_url == (section.primary is not None):
        cause = "the shard has both `url` and `primary`" if has_url else "'primary' is missing"
        raise place.error(cause, "Give the shard a `url`, or a `primary` and a `replica`.")
    replica = _endpoint(place / "replica", variables) if section.replica else None
    primary = _endpoint(place / ("url" if has_url else "primary"), variables)
    capabilities = CONNECTORS[primary.kind].capabilities
    if replica and not capabilities.has_replicas:
        raise (place / "replica").error("only a MySQL shard can have a `replica`", "Give the shard one URL.")
    if replica and replica.kind != primary.kind:
        raise (place / "replica").error("the replica is another kind of database than its primary", "Check its URL.")
    return Shard(name, keyrange, primary, replica, capabilities=capabilities, owns=owns)


def _endpoint(place: Place, variables: Mapping[str, str]) -> Endpoint:
    # Start from the text as written: once variables are filled in, a password's `@` looks like the URL's own.
    with place.locating_errors():
        return parse_endpoint(fill_url(str(place.node.value), variables), place.path)


def _check_name(kind: str, name: str, place: Place) -> None:
    # Shard names become Dagster partition keys, where `...` and `|` have meanings.
    if not (0 < len(name) <= 64 and name.isprintable()) or re.search(r"\.\.\.|\||://", name):
        raise place.error(f"{name!r} cannot name a {kind}", "Use up to 64 printable characters, without | ... or ://.")
