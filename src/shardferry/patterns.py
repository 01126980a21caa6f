"""Table patterns: `name` or `schema.name`, with `*` or `%` for any run of characters."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, Self, TypeVar

from shardferry.errors import ConfigError, TableError

MAX_PATTERN_LENGTH = 1024
# Pass QUALIFIED as `schemas` where a table's name holds its own schema, as in PostgreSQL. No real name holds a NUL.
_OWN_SCHEMA = "\0"
QUALIFIED = frozenset({_OWN_SCHEMA})

T_co = TypeVar("T_co", covariant=True)
V = TypeVar("V")

# The literal runs between wildcards: `a*b` is ("a", "b"), `*` is ("", ""), and an exact name is one run.
_Glob = tuple[str, ...]

_QUOTED = r'`(?:[^`]|``)*+`|"(?:[^"]|"")*+"'
_TOKEN = re.compile(rf'(?P<quoted>{_QUOTED})|(?P<wildcard>[*%]+)|(?P<dot>\.)|(?P<plain>[^`"*%.]+)|(?P<unclosed>.)')
_QUALIFIED_NAME = re.compile(r'("(?:[^"]|"")*+"|[^."]+)\.("(?:[^"]|"")*+"|[^."]+)')
_LIST_ITEM = re.compile(rf"(?:{_QUOTED}|[^,\n])++")


@dataclass(frozen=True)
class TablePattern:
    """A case-sensitive pattern for table names. Patterns that differ only in spelling (`a*`, `a%`) are equal."""

    text: str = field(compare=False)
    _name: _Glob = field(repr=False)
    _schema: _Glob | None = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ConfigError for text that is no pattern."""
        if len(text) > MAX_PATTERN_LENGTH:
            raise ConfigError(f"a table pattern is longer than {MAX_PATTERN_LENGTH} characters", remedy="Shorten it.")
        text = text.strip()
        parts = [[""]]
        for token in _TOKEN.finditer(text):
            match token.lastgroup:
                case "quoted":
                    quote = token[0][0]
                    parts[-1][-1] += token[0][1:-1].replace(quote * 2, quote)
                case "plain":
                    parts[-1][-1] += token[0]
                case "wildcard":
                    parts[-1].append("")
                case "dot":
                    parts.append([""])
                case _:
                    raise ConfigError(
                        f"the table pattern {text!r} has an unclosed quote",
                        remedy="Close it. Inside quotes, write the quote itself twice.",
                    )
        if len(parts) > 2 or [""] in parts:
            raise ConfigError(
                f"{text!r} is not a table pattern",
                remedy="Write `name` or `schema.name`, with backticks around a name that holds a dot.",
            )
        return cls(text, tuple(parts[-1]), tuple(parts[0]) if len(parts) == 2 else None)

    @classmethod
    def literal(cls, table: str) -> Self:
        """The pattern that matches just this table, whatever characters its name holds."""
        text = table if re.fullmatch(r"\w+", table) else "`" + table.replace("`", "``") + "`"
        return cls(text, (table,), None)

    @property
    def exact(self) -> bool:
        return len(self._name) == 1

    @property
    def has_wildcard(self) -> bool:
        """In its name or in its schema."""
        return not self.exact or len(self._schema or ()) > 1

    @property
    def name(self) -> str:
        """The table's name, without quotes or schema, when the pattern is exact."""
        return "*".join(self._name)

    @property
    def schema(self) -> str | None:
        """The schema's name, if the pattern gives one without a wildcard."""
        return self._schema[0] if self._schema and len(self._schema) == 1 else None

    @property
    def schema_text(self) -> str | None:
        """As `schema`, but also one with wildcards, each spelled `*`."""
        return "*".join(self._schema) if self._schema else None

    @property
    def specificity(self) -> tuple[bool, int, int]:
        """The greater wins. The schema only breaks ties, or `commerce.*` would beat `order*`."""
        return self.exact, sum(map(len, self._name)), sum(map(len, self._schema or ()))

    def matches(self, table: str, schemas: Collection[str] = ()) -> bool:
        """`schemas` are the names that the pattern's `schema.` may match, or QUALIFIED."""
        table, schemas = split_name(table, schemas)
        if not _matches(self._name, table):
            return False
        return self._schema is None or any(_matches(self._schema, schema) for schema in schemas)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class PatternMap(Generic[T_co]):
    """Values by table pattern, in the order written."""

    entries: tuple[tuple[TablePattern, T_co], ...] = ()

    @property
    def patterns(self) -> tuple[TablePattern, ...]:
        return tuple(pattern for pattern, _ in self.entries)

    def best(self, table: str, schemas: Collection[str] = ()) -> T_co | None:
        """The value of the most specific matching pattern. Raises TableError on a tie."""
        ranked = self.most_specific(table, schemas)
        if len(ranked) > 1:
            raise TableError(
                f"the patterns {ranked[0][0].text!r} and {ranked[1][0].text!r} match it equally well",
                remedy="Add an entry under the table's exact name, or remove one of the two.",
                table=table,
            )
        return ranked[0][1] if ranked else None

    def most_specific(self, table: str, schemas: Collection[str] = ()) -> list[tuple[TablePattern, T_co]]:
        """The matching entries that no other is more specific than."""
        matching = self.matching(table, schemas)
        highest = max((pattern.specificity for pattern, _ in matching), default=None)
        return [entry for entry in matching if entry[0].specificity == highest]

    def all(self: "PatternMap[V | None]", table: str, schemas: Collection[str] = ()) -> tuple[V, ...]:
        """The values of every matching pattern; nothing if an exact name holds None."""
        matching = self.matching(table, schemas)
        if any(pattern.exact and value is None for pattern, value in matching):
            return ()
        return tuple(value for _, value in matching if value is not None)

    def matching(self, table: str, schemas: Collection[str]) -> list[tuple[TablePattern, T_co]]:
        name, _ = split_name(table, schemas)
        positions = sorted(self._positions.get(name, []) + self._positions.get(None, []))
        return [self.entries[i] for i in positions if self.entries[i][0].matches(table, schemas)]

    @cached_property
    def _positions(self) -> dict[str | None, list[int]]:
        """Entries by exact name, wildcards under None: a VSchema may list thousands of tables."""
        positions: dict[str | None, list[int]] = {}
        for position, (pattern, _) in enumerate(self.entries):
            positions.setdefault(pattern.name if pattern.exact else None, []).append(position)
        return positions


def qualified(schema: str, name: str) -> str:
    """A table's name where there are schemas. Read as a pattern, it matches that table alone."""
    parts = (
        '"' + part.replace('"', '""') + '"' if re.search(r'[.`"*%,\n]|^\s|\s$', part) else part
        for part in (schema, name)
    )
    return ".".join(parts)


def split_name(table: str, schemas: Collection[str]) -> tuple[str, Collection[str]]:
    """The table's own name, and the names that a pattern's `schema.` may match."""
    found = _QUALIFIED_NAME.fullmatch(table) if _OWN_SCHEMA in schemas else None
    if found is None:
        return table, schemas
    schema, name = (part[1:-1].replace('""', '"') if part.startswith('"') else part for part in found.groups())
    return name, (schema,)


def split_patterns(text: str) -> list[str]:
    """The items of a list separated by commas or line breaks. A comma inside quotes belongs to the name."""
    return [item.strip() for item in _LIST_ITEM.findall(text) if item.strip()]


def _matches(glob: _Glob, name: str) -> bool:
    if len(glob) == 1:
        return name == glob[0]
    position, end = len(glob[0]), len(name) - len(glob[-1])
    if position > end or not name.startswith(glob[0]) or not name.endswith(glob[-1]):
        return False
    # The leftmost place for each run leaves the most room for the rest, so nothing is ever tried twice.
    for run in glob[1:-1]:
        found = name.find(run, position, end)
        if found < 0:
            return False
        position = found + len(run)
    return True
