"""The `sharding` section of a first config: proposed rules, written as YAML with their reasons."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from shardferry.model.schema import Column
from shardferry.patterns import TablePattern

# The vindexes whose shards `init` numbers: of N shards, the i-th owns bucket i.
COUNTED_VINDEXES = ("mod", "crc32", "java_hash")
# For each vindex that takes only integers, the one that suits the same shards and takes any value.
_FOR_ANY_TYPE = {"hash": "xxhash", "numeric": "xxhash", "reverse_bits": "xxhash", "mod": "crc32"}
# These give NULL a keyspace id. A `null_shard` would take such rows away from where Vitess looks for them.
_PLACING_NULL = ("xxhash", "binary_md5")
_YAML_WORDS = ("null", "true", "false", "yes", "no", "on", "off", "y", "n")


@dataclass(frozen=True)
class ProposedRule:
    """A table's rule: by its `column`, with its `parent`, or else `reference`."""

    reason: str
    is_guess: bool = False
    column: Column | None = None
    parent: str | None = None
    # The table's columns to the parent's. Empty where its only foreign key to the parent says so.
    join: Mapping[str, str] = field(default_factory=dict)
    # Whether the column, or a column of the join, allows NULL.
    is_nullable: bool = False
    # For a table with no link to the sharding column: the key that places it instead, which may be an ancestor's.
    other_key: Column | None = None

    @property
    def is_reference(self) -> bool:
        return self.column is None and self.parent is None

    def with_doubt(self, doubt: str) -> Self:
        return replace(self, reason=f"{self.reason}; {doubt}", is_guess=True)


@dataclass(frozen=True)
class Proposal:
    """The sharding column, and a rule for each table that is known."""

    column: str
    is_column_guessed: bool = False
    rules: Mapping[str, ProposedRule] = field(default_factory=dict)
    # The tables that were seen to hold the same rows on every source shard.
    copies: frozenset[str] = frozenset()

    @property
    def sharding_columns(self) -> list[Column]:
        """The columns that hold the sharding column's values, under any name. They must all get the same vindex."""
        return [rule.column for rule in self.rules.values() if rule.column and not rule.other_key]


@dataclass(frozen=True)
class Line:
    """A line of the config, with the comment that ends it."""

    text: str
    reason: str = ""
    is_guess: bool = False

    def __str__(self) -> str:
        comment = f"guess: {self.reason}" if self.is_guess else self.reason
        return f"{self.text}  # {_escaped(comment)}" if comment else self.text


def is_integer(column: Column) -> bool:
    return re.fullmatch(r"(tiny|small|medium|big)?int|integer", column.kind.lower()) is not None


def quoted(text: str) -> str:
    """A YAML string on one line."""
    return '"' + _escaped(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def target_rules(proposal: Proposal, vindex: str | None, shards: Sequence[str]) -> list[Line]:
    """Without `vindex`, one is chosen that takes the sharding columns' types."""
    return _section(proposal, proposal.rules, vindex, shards, [])


def source_rules(proposal: Proposal, vindex: str | None, shards: Sequence[str], *, is_vindex_known: bool) -> list[Line]:
    """A table that is left out has no usable rule, so it is read from every shard, which is always safe.

    `reference` is never guessed here: only one copy would be read, and the other shards' rows would be lost.
    """
    shared = _shared_vindex(proposal, vindex)
    rules = {
        name: rule.with_doubt("its NULLs may be on another shard") if _needs_null_shard(rule, shared) else rule
        for name, rule in proposal.rules.items()
        if (name in proposal.copies if rule.is_reference else not rule.other_key)
    }
    doubts = [] if is_vindex_known else ["the source may use another vindex"]
    return _section(proposal, rules, vindex, shards, doubts)


def _section(
    proposal: Proposal, rules: Mapping[str, ProposedRule], vindex: str | None, shards: Sequence[str], doubts: list[str]
) -> list[Line]:
    columns = proposal.sharding_columns
    shared = _shared_vindex(proposal, vindex)
    if proposal.is_column_guessed:
        doubts = [*doubts, "the likeliest column to shard by; name another with --column"]
    if shared == "java_hash":
        doubts = [*doubts, "`type` must be the value's in Java: int, long or string"]
    default = _mapping(_by_column(shared, proposal.column, columns, len(shards)))
    lines = [
        Line("    sharding:", "by table pattern; `name: reference` keeps a whole copy of a table on every shard"),
        Line(f'      "*": {default}', "; ".join(doubts) or "every other table, and those created later", bool(doubts)),
    ]
    for name, rule in sorted(rules.items()):
        entries = {}
        if rule.parent:
            entries = {"parent": _value(rule.parent)}
            if rule.join:
                entries["join"] = _mapping({_key(ours): _value(theirs) for ours, theirs in rule.join.items()})
        elif rule.column:
            # Column names ignore case, so `*` covers the table however it spells the sharding column.
            column = proposal.column if rule.column.name.lower() == proposal.column.lower() else rule.column.name
            if rule.other_key:
                entries = _by_column(_suited(vindex or "hash", [rule.other_key]), column, [rule.other_key], len(shards))
            else:
                entries = _by_column(shared, column, columns, len(shards))
        if _needs_null_shard(rule, entries.get("vindex", "")):
            entries["null_shard"] = _value(shards[0])
        text = _mapping(entries) if entries else "reference"
        if text != default:
            lines.append(Line(f"      {_key(TablePattern.literal(name).text)}: {text}", rule.reason, rule.is_guess))
    return lines


def _shared_vindex(proposal: Proposal, vindex: str | None) -> str:
    return vindex or _suited("hash", proposal.sharding_columns)


def _needs_null_shard(rule: ProposedRule, vindex: str) -> bool:
    return rule.is_nullable and (rule.parent is not None or vindex not in _PLACING_NULL)


def _suited(vindex: str, columns: Sequence[Column]) -> str:
    return vindex if all(map(is_integer, columns)) else _FOR_ANY_TYPE.get(vindex, vindex)


def _by_column(vindex: str, name: str, columns: Sequence[Column], count: int) -> dict[str, str]:
    entries = {"vindex": _value(vindex), "column": _value(name)}
    if vindex == "java_hash":
        # An int and a long hash alike from 0 to 2**31 - 1, so `long` is right for nearly every id.
        kind = "long" if all(map(is_integer, columns)) else "string"
        entries["params"] = f"{{count: {count}, type: {kind}}}"
    elif vindex in COUNTED_VINDEXES:
        entries["params"] = f"{{count: {count}}}"
    return entries


def _mapping(entries: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in entries.items()) + "}"


def _key(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text) and text.lower() not in _YAML_WORDS
    return text if is_plain else quoted(text)


def _value(text: str) -> str:
    """Unlike a key, a value is searched for `${NAME}`."""
    return _key(text.replace("${", "$${"))


def _escaped(text: str) -> str:
    """With YAML's escapes in place of line breaks and other unprintable characters."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
