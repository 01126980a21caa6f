"""The names that a workflow's tables have on its target. Everywhere else a table goes by its name on the source."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from shardferry.model.schema import OWN_PREFIX
from shardferry.patterns import PatternMap, TablePattern


class TargetTable(NamedTuple):
    """Where one source table's rows go on the target."""

    name: str
    # In a merged table: the source table's name, which each of its rows carries.
    member: str | None = None


@dataclass(frozen=True)
class NewName:
    """The value of one entry of `rename`."""

    name: str
    # Its file and line.
    origin: str = field(default="", compare=False)


@dataclass(frozen=True)
class Renames:
    """A workflow's `rename`. The config alone tells which tables are merged, so no new table can change that."""

    patterns: PatternMap[NewName | None] = field(default_factory=PatternMap)
    # As `Keyspace.schemas`, of the source.
    schemas: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.patterns.entries)

    @cached_property
    def merged(self) -> frozenset[str]:
        """The target's tables that a wildcard names, or several entries."""
        entries = [(pattern, new.name) for pattern, new in self.patterns.entries if new]
        counts = Counter(name for _, name in entries)
        return frozenset(name for pattern, name in entries if pattern.has_wildcard or counts[name] > 1)

    def entries_for(self, table: str) -> list[tuple[TablePattern, NewName | None]]:
        """The most specific of the entries that match the table. The catalog blocks it if these disagree."""
        return [] if not self or table.startswith(OWN_PREFIX) else self.patterns.most_specific(table, self.schemas)

    def target_of(self, table: str) -> TargetTable:
        name = next((new.name for _, new in self.entries_for(table) if new), table)
        return TargetTable(name, table if name in self.merged else None)

    def on_target(self, table: str) -> str:
        """With `on_source`, a one-to-one mapping between all of a MySQL source's names and the target's.

        It leaves merged tables out. With `users: people`, it also maps `people` to `users`, so that a table `users`
        which the target has of its own is never taken for the copy.
        """
        return self._to_target.get(table, table)

    def on_source(self, table: str) -> str:
        return self._to_source.get(table, table)

    @cached_property
    def _to_target(self) -> dict[str, str]:
        targets = {p.name: self.target_of(p.name) for p in self.patterns.patterns if not p.has_wildcard}
        pairs = {name: target.name for name, target in targets.items() if name != target.name and not target.member}
        return pairs | dict(zip(sorted({*pairs.values()} - pairs.keys()), sorted(pairs.keys() - {*pairs.values()})))

    @cached_property
    def _to_source(self) -> dict[str, str]:
        return {new: old for old, new in self._to_target.items()}
