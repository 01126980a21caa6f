"""Entries keyed by table pattern, and the inline `sharding` rules among them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from shardferry.config.files import Place, beside
from shardferry.config.json_reader import read_json
from shardferry.config.models import RuleSection
from shardferry.errors import TableError
from shardferry.patterns import PatternMap, TablePattern
from shardferry.sharding import (
    BUCKET_PARAMS,
    VINDEX_PARAMS,
    Child,
    NullShard,
    Ownership,
    Reference,
    Refusal,
    Rule,
    Sharded,
    Sharding,
    build_bucket_vindex,
    build_vindex,
)
from shardferry.sharding.parents import END_THE_CYCLE
from shardferry.suggestions import choose_from

S = TypeVar("S")
T = TypeVar("T")

# Vindexes that Vitess has and we cannot compute. The config still loads, and planning blocks the tables that use them.
_REFUSED_TYPES = ("unicode_loose_md5", "unicode_loose_xxhash", "numeric_static_map", "cfc")


@dataclass(frozen=True)
class ShardLayout:
    """What a rule needs to know of its keyspace's shards."""

    # By the name as it is written.
    null_shards: Mapping[str, NullShard]
    # None unless the shards have `owns`.
    ownership: Ownership | None


def read_pattern_map(sections: Mapping[str, S], place: Place, read: Callable[[S, Place], T]) -> PatternMap[T]:
    entries = []
    for text, section in sections.items():
        with (place / text).locating_errors():
            pattern = TablePattern.parse(text)
        if section is None and not pattern.exact:
            raise (place / text).error(
                f"the pattern {text!r} has no value", "Give it one. `null` exempts a table only under its exact name."
            )
        entries.append((pattern, read(section, place / text)))
    return PatternMap(tuple(entries))


def read_sharding(sections: Mapping[str, RuleSection], place: Place, shards: ShardLayout) -> Sharding:
    rules = read_pattern_map(sections, place, lambda section, at: _rule(section, at, shards))
    seen: dict[TablePattern, str] = {}
    for text, pattern in zip(sections, rules.patterns):
        if seen.setdefault(pattern, text) != text:
            raise (place / text).error(f"{text!r} and {seen[pattern]!r} are the same pattern", "Remove one.")
    _refuse_cycles(rules, place)
    return Sharding(rules)


def _refuse_cycles(rules: PatternMap[Rule | Child | Refusal], place: Place) -> None:
    """Among the tables that are named exactly. Planning finds a cycle that runs through a wildcard."""
    children = {p.name: (p.text, rule.parent) for p, rule in rules.entries if p.exact and isinstance(rule, Child)}
    for table, (text, parent) in children.items():
        chain = [table, parent]
        while chain[-1] in children and chain[-1] not in chain[:-1]:
            chain.append(children[chain[-1]][1])
        if chain[-1] == table:
            raise (place / text).error(f"the parents form a cycle: {' -> '.join(chain)}", END_THE_CYCLE)


def read_regions(path: Path) -> dict[str, int]:
    """A `region_map` file: region numbers by name."""
    place = read_json(path)
    remedy = 'Write names and whole numbers, as in {"Canada": 2, "France": 64}.'
    if not isinstance(place.node.value, dict):
        raise place.error("a region map must be a JSON object", remedy)
    regions = {}
    for name, node in place.node.value.items():
        if not (isinstance(node.value, str) and node.value.isdecimal() and len(node.value) <= 20):
            raise (place / name).error(f"the region of {name!r} is not a number", remedy)
        regions[name] = int(node.value)
    return regions


def _rule(section: RuleSection, place: Place, shards: ShardLayout) -> Rule | Child | Refusal:
    null_shard = _null_shard(section.null_shard, place / "null_shard", shards)
    if section.parent:
        if extra := [key for key in ("vindex", "column", "columns", "params") if key in section.model_fields_set]:
            raise (place / extra[0]).error(
                f"a rule with `parent` has no `{extra[0]}`",
                "Remove one of the two. `join: {order_id: id}` names the columns that lead to the parent.",
            )
        return Child(section.parent, tuple(section.join.items()), null_shard, place.origin)
    if section.join or "vindex" not in section.model_fields_set:
        missing = "'parent'" if section.join else "'vindex'"
        raise place.error(f"{missing} is missing", "Add it to the entry that starts here.")
    kind = (section.vindex or "null").lower()
    columns = (section.column,) if section.column else tuple(section.columns or ())
    if kind == "reference":
        if columns or section.params or null_shard:
            raise place.error("a reference table has no columns, params or null_shard", "Write just `reference`.")
        return Reference()
    _check_vindex(kind, section, place, shards)
    if not columns or (section.column and section.columns):
        raise place.error("a rule needs either `column` or `columns`", f"Write {{vindex: {kind}, column: NAME}}.")
    regions = None
    if "region_map" in section.params:
        with (place / "params" / "region_map").locating_errors():
            regions = read_regions(beside(place.path, section.params["region_map"]))
    try:
        with place.locating_errors():
            vindex = (
                build_bucket_vindex(kind, section.params, columns=len(columns), ownership=shards.ownership)
                if kind in BUCKET_PARAMS
                else build_vindex(kind, section.params, columns=len(columns), regions=regions)
            )
    except TableError as error:
        return Refusal(error.cause, error.remedy)
    return Sharded(vindex, columns, null_shard=null_shard, origin=place.origin)


def _check_vindex(kind: str, section: RuleSection, place: Place, shards: ShardLayout) -> None:
    """That there is such a vindex, that it suits the keyspace's shards, and that it has such parameters."""
    kinds = {**BUCKET_PARAMS, **VINDEX_PARAMS}
    if kind.endswith(".json"):
        raise place.error("a VSchema file is not a sharding rule", "Put `vschema:` in the place of `sharding:`.")
    if kind not in kinds and kind not in _REFUSED_TYPES:
        raise (place / "vindex").error(f"unknown vindex {section.vindex!r}", choose_from(kind, [*kinds, "reference"]))
    if kind in BUCKET_PARAMS and not shards.ownership and len(shards.null_shards) > 1:
        raise (place / "vindex").error(
            f"the {kind} vindex gives a bucket, and no shard of the keyspace has `owns`",
            'Say which buckets each shard owns, as in db0: {url: "mysql://...", owns: 0}.',
        )
    if kind not in BUCKET_PARAMS and shards.ownership:
        raise (place / "vindex").error(
            f"the {kind} vindex needs shards that are named by keyrange, and these have `owns`",
            f"Use one of {', '.join(BUCKET_PARAMS)}. Or remove `owns`, and name the shards as in -80 and 80-.",
        )
    known = kinds.get(kind, tuple(section.params))
    for name in section.params:
        if name not in known:
            remedy = choose_from(name, known) if known else "Remove `params`."
            raise (place / "params" / name).error(f"the {kind} vindex has no parameter {name!r}", remedy)


def _null_shard(name: str | None, place: Place, shards: ShardLayout) -> NullShard | None:
    # The only shard takes every row, so a rule that was copied from another keyspace may name any.
    if name is None or (len(shards.null_shards) == 1 and not shards.ownership):
        return None
    if name not in shards.null_shards:
        raise place.error(f"the keyspace has no shard {name!r}", choose_from(name, shards.null_shards))
    return shards.null_shards[name]
