"""Entries keyed by table pattern, and the inline `sharding` rules among them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from shardferry.config.files import Place, beside
from shardferry.config.json_reader import read_json
from shardferry.config.models import RuleSection
from shardferry.errors import TableError
from shardferry.patterns import PatternMap, TablePattern
from shardferry.sharding import VINDEX_PARAMS, Reference, Refusal, Rule, Sharded, Sharding, build_vindex
from shardferry.suggestions import choose_from

S = TypeVar("S")
T = TypeVar("T")

# Vindexes that Vitess has and we cannot compute. The config still loads, and planning blocks the tables that use them.
_REFUSED_TYPES = ("unicode_loose_md5", "unicode_loose_xxhash", "numeric_static_map", "cfc")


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


def read_sharding(sections: Mapping[str, RuleSection], place: Place) -> Sharding:
    rules = read_pattern_map(sections, place, _rule)
    seen: dict[TablePattern, str] = {}
    for text, pattern in zip(sections, rules.patterns):
        if seen.setdefault(pattern, text) != text:
            raise (place / text).error(f"{text!r} and {seen[pattern]!r} are the same pattern", "Remove one.")
    return Sharding(rules)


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


def _rule(section: RuleSection, place: Place) -> Rule | Refusal:
    kind = (section.vindex or "null").lower()
    columns = (section.column,) if section.column else tuple(section.columns or ())
    if kind == "reference":
        if columns or section.params:
            raise place.error("a reference table has no columns or params", "Write just `reference`.")
        return Reference()
    if kind.endswith(".json"):
        raise place.error("a VSchema file is not a sharding rule", "Put `vschema:` in the place of `sharding:`.")
    if kind not in VINDEX_PARAMS and kind not in _REFUSED_TYPES:
        remedy = choose_from(kind, [*VINDEX_PARAMS, "reference"])
        raise (place / "vindex").error(f"unknown vindex {section.vindex!r}", remedy)
    if not columns or (section.column and section.columns):
        raise place.error("a rule needs either `column` or `columns`", f"Write {{vindex: {kind}, column: NAME}}.")
    known = VINDEX_PARAMS.get(kind, tuple(section.params))
    for name in section.params:
        if name not in known:
            remedy = choose_from(name, known) if known else "Remove `params`."
            raise (place / "params" / name).error(f"the {kind} vindex has no parameter {name!r}", remedy)
    regions = None
    if "region_map" in section.params:
        with (place / "params" / "region_map").locating_errors():
            regions = read_regions(beside(place.path, section.params["region_map"]))
    try:
        with place.locating_errors():
            return Sharded(build_vindex(kind, section.params, columns=len(columns), regions=regions), columns)
    except TableError as error:
        return Refusal(error.cause, error.remedy)
