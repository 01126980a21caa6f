"""From the config's rules and the operator's overrides to flat, complete settings. Pure functions."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

from shardferry.errors import ConfigError, SpanError
from shardferry.model.workflow import SpanRule
from shardferry.patterns import PatternMap
from shardferry.sharding import KeyRange
from shardferry.spans.keys import show_part, table_span
from shardferry.spans.settings import FIELDS, SpanConfig, SpanEntry, check_fields
from shardferry.spans.shard_keys import end_shards
from shardferry.spans.shards import SpanShards

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Override:
    """Some settings that an operator gave a keyrange of one table, or of every table if `table` is None."""

    table: str | None
    keyrange: KeyRange
    settings: Mapping[str, Any]


def wanted_entries(
    workflow: str,
    tables: Iterable[str],
    schemas: Collection[str],
    rules: Sequence[SpanRule],
    overrides: Sequence[Override],
    shards: SpanShards | None = None,
) -> list[SpanEntry]:
    """Entries in key order that cover each table, with equal neighbours merged.

    Each field comes from the last of these that sets it: the default, a workflow rule, a keyrange rule, a table rule,
    a rule for a table's keyrange, a workflow-wide override, a table's override. Within a level the more exact table
    pattern wins, and then the keyrange that lies inside the others. If that leaves two values, it is a ConfigError.

    Where the `shards` go by name, an entry holds the whole table, or begins and ends with one of them.
    """
    by_table = _by_table(each for each in overrides if shards is None or shards.fits(each.keyrange))
    general = tuple(n for n, rule in enumerate(rules) if rule.table is None)
    by_pattern = PatternMap(tuple((rule.table, n) for n, rule in enumerate(rules) if rule.table is not None))
    # Most tables match the same rules and have no override of their own.
    cached: dict[tuple[tuple[int, ...], str | None], list[tuple[KeyRange, SpanConfig]]] = {}
    entries: list[SpanEntry] = []
    for table in sorted(set(tables)):
        matching = general + by_pattern.all(table, schemas)
        key = (matching, table if table in by_table else None)
        if key not in cached:
            try:
                applying = by_table.get(None, []) + by_table.get(table, [])
                cached[key] = _settings_by_range([rules[n] for n in matching], applying, shards)
            except (ConfigError, SpanError) as error:
                error.at(workflow=workflow, table=table)
                raise
        entries += (SpanEntry(table_span(workflow, table, part), config) for part, config in cached[key])
    return entries


def set_override(
    overrides: Iterable[Override], table: str | None, keyrange: KeyRange, settings: Mapping[str, Any]
) -> list[Override]:
    """All the overrides after `settings` is laid over `keyrange`. Those of one table never overlap.

    A workflow-wide one takes its fields away from the tables' overrides in that range, so that "pause everything"
    also pauses a table that was resumed by name.
    """
    checked = SpanConfig.from_json(settings).to_json()
    settings = {field: checked[field] for field in settings}
    by_table = _by_table(overrides)
    if table is None:
        by_table = {name: _edit(own, name, keyrange, drop=settings, add={}) for name, own in by_table.items()}
    by_table[table] = _edit(by_table.get(table, []), table, keyrange, drop=(), add=settings)
    return _in_order(by_table)


def unset_override(
    overrides: Iterable[Override], table: str | None, keyrange: KeyRange, fields: Collection[str] | None
) -> list[Override]:
    """All the overrides after `fields`, or every field, is taken from those of exactly this `table` in `keyrange`."""
    fields = FIELDS if fields is None else fields
    check_fields(fields)
    by_table = _by_table(overrides)
    by_table[table] = _edit(by_table.get(table, []), table, keyrange, drop=fields, add={})
    return _in_order(by_table)


def _settings_by_range(
    rules: Sequence[SpanRule], overrides: Sequence[Override], shards: SpanShards | None
) -> list[tuple[KeyRange, SpanConfig]]:
    parts = []
    cut = _cut([*map(_range_of, rules), *(override.keyrange for override in overrides)])
    for part in filter(None, map(shards.narrowed, cut)) if shards else cut:
        here = [rule for rule in rules if _range_of(rule).covers(part)]
        fields = dict.fromkeys(field for rule in here for field in rule.settings)
        settings = {field: _inherited(field, here, part) for field in fields}
        parts.append((part, SpanConfig.from_json(settings | _overridden(overrides, part))))
    merged = _merge(parts)
    return merged if len(merged) > 1 else [(KeyRange(), merged[0][1])]


def _inherited(field: str, rules: Sequence[SpanRule], part: KeyRange) -> Any:
    """The value that wins among rules that all hold throughout `part`."""
    setting = [rule for rule in rules if field in rule.settings]
    best = max(map(_rank, setting))
    ranked_best = [rule for rule in setting if _rank(rule) == best]
    ranges = {_range_of(rule) for rule in ranked_best}
    innermost = {outer for outer in ranges if not any(outer != inner and outer.covers(inner) for inner in ranges)}
    winner, *others = (rule for rule in ranked_best if _range_of(rule) in innermost)
    for other in others:
        if other.settings[field] != winner.settings[field]:
            raise ConfigError(
                f"two span rules tie for {field} in {'shard' if end_shards(part) else 'keyrange'} {show_part(part)}: "
                f"{_describe(winner, field)}, and {_describe(other, field)}",
                remedy="Remove one, or add a rule for exactly this table and keyrange or shard.",
            )
    return winner.settings[field]


def _rank(rule: SpanRule) -> tuple[bool, bool, tuple[int, ...]]:
    return rule.table is not None, rule.keyrange is not None, () if rule.table is None else rule.table.specificity


def _range_of(rule: SpanRule) -> KeyRange:
    return rule.keyrange or KeyRange()


def _describe(rule: SpanRule, field: str) -> str:
    tables = "every table" if rule.table is None else f"table {rule.table}"
    keyrange = "" if rule.keyrange is None else f" in {show_part(rule.keyrange)}"
    return f"{rule.settings[field]} for {tables}{keyrange}"


def _overridden(overrides: Sequence[Override], part: KeyRange) -> dict[str, Any]:
    return {field: value for own in overrides if own.keyrange.covers(part) for field, value in own.settings.items()}


def _edit(
    own: Sequence[Override], table: str | None, keyrange: KeyRange, *, drop: Collection[str], add: Mapping[str, Any]
) -> list[Override]:
    parts = []
    for part in _cut([keyrange, *(override.keyrange for override in own)]):
        settings = _overridden(own, part)
        if keyrange.covers(part):
            settings = {field: value for field, value in settings.items() if field not in drop} | dict(add)
        parts.append((part, settings))
    return [Override(table, part, settings) for part, settings in _merge(parts) if settings]


def _cut(keyranges: Iterable[KeyRange]) -> list[KeyRange]:
    """The whole key space, cut at every bound: each part lies wholly inside or outside each of the keyranges."""
    bounds = sorted({bound for keyrange in keyranges for bound in (keyrange.start, keyrange.end) if bound})
    return [KeyRange(start, end) for start, end in pairwise([b"", *bounds, b""])]


def _merge(parts: Iterable[tuple[KeyRange, _Value]]) -> list[tuple[KeyRange, _Value]]:
    """Join equal neighbours among the parts of a `_cut`."""
    merged: list[tuple[KeyRange, _Value]] = []
    for part, value in parts:
        if merged and merged[-1][1] == value:
            merged[-1] = (KeyRange(merged[-1][0].start, part.end), value)
        else:
            merged.append((part, value))
    return merged


def _by_table(overrides: Iterable[Override]) -> dict[str | None, list[Override]]:
    by_table = defaultdict(list)
    for override in overrides:
        by_table[override.table].append(override)
    return dict(by_table)


def _in_order(by_table: Mapping[str | None, Sequence[Override]]) -> list[Override]:
    tables = sorted(by_table, key=lambda table: (table is not None, table or ""))
    return [override for table in tables for override in by_table[table]]
