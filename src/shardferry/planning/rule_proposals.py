"""Propose a sharding rule for each table, for `init`. Pure: from the tables' columns, keys and sizes.

The aim is to keep each row on the shard of the rows that it belongs to. The tables that hold the sharding column are
placed first, and the others follow them along their links. What is left is `reference` if small, or else starts a
family of its own.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from shardferry.config.starter_rules import Proposal, ProposedRule, is_integer
from shardferry.errors import ConfigError
from shardferry.model.schema import Column
from shardferry.planning.parents import ParentError, link_to_parent
from shardferry.planning.table_links import TableLink, find_links, noun_of, unique_keys
from shardferry.sharding import Child
from shardferry.state import TableFacts
from shardferry.suggestions import did_you_mean

# Every shard holds a reference table whole, and the application must write every copy. These limits admit lists of
# countries, plans or categories, and not the tables that grow with use.
SMALL_ROWS, SMALL_BYTES = 10_000, 16_000_000
# What applications are most often sharded by. Such a column counts threefold, so that it beats `status_id`.
_OWNERS = ("tenant", "account", "organization", "organisation", "org", "company", "workspace", "customer", "user")
_OWNER_WEIGHT = 3


@dataclass(frozen=True)
class MoveShape:
    """What decides where a `parent` rule would be accepted."""

    # Whether these kinds of database follow `parent` rules at all.
    has_parents: bool = True
    # A sharded source must keep each row beside its parent. Only a foreign key shows that, or a rule of its own.
    is_source_sharded: bool = False
    has_source_rules: bool = False


def propose_rules(tables: Mapping[str, TableFacts], column: str | None, shape: MoveShape) -> Proposal:
    """Without `column`, it is guessed. Raises ConfigError if it cannot be, or if no table has it."""
    links = find_links(tables)
    chosen = column or _likeliest_column(tables)
    rules = _holders(tables, links, chosen)
    if not rules:
        names = {each.name for table in tables.values() for each in table.columns}
        advice = "Correct --column, or add --offline to write the config all the same."
        remedy = f"{did_you_mean(chosen, names) or ''} {advice}".lstrip()
        raise ConfigError(f"no table of the source has a column {chosen}", remedy=remedy)
    families = _Families(tables, links, rules, has_parents=shape.has_parents)
    families.grow([*rules], needs_foreign_keys=shape.is_source_sharded and not shape.has_source_rules)
    for table in _large_tables_parents_first(tables, links):
        if table.name not in rules:
            rules[table.name] = _by_own_key(table, families.why_apart(table.name, chosen))
            # The source's rules leave these tables out, since nothing tells how it places them.
            families.grow([table.name], needs_foreign_keys=shape.is_source_sharded)
    for name in tables.keys() - rules.keys():
        rows = tables[name].rows
        reason = f"{'small' if rows else 'empty so far'}, and {families.why_apart(name, chosen)}"
        rules[name] = ProposedRule(reason, is_guess=not rows or name in families.unusable)
    return Proposal(chosen, column is None, rules)


def _likeliest_column(tables: Mapping[str, TableFacts]) -> str:
    """The referring column that most tables have, or else the commonest primary key."""
    scores, rows = Counter[str](), Counter[str]()
    for table in tables.values():
        declared = {name for key in table.foreign_keys for name in key.columns}
        for name in (each.name for each in table.columns if each.name in declared or noun_of(each.name)):
            scores[name] += _OWNER_WEIGHT if noun_of(name) in _OWNERS else 1
            rows[name] += table.rows
    if not scores:
        scores.update(keys[0][0].name for keys in map(unique_keys, tables.values()) if keys)
    if not scores:
        raise ConfigError("no column looks like one to shard by", remedy="Name one with --column.")
    return max(sorted(scores), key=lambda name: (scores[name], rows[name]))


def _holders(tables: Mapping[str, TableFacts], links: Sequence[TableLink], name: str) -> dict[str, ProposedRule]:
    """The rules of the tables that have the sharding column, and of those whose key it refers to."""
    rules = {
        table.name: _by_column(column, f"has {column.name}")
        for table in tables.values()
        if (column := table.find_column(name))
    }
    # Declared links come last, so that they win.
    for link in sorted(links, key=lambda link: link.is_declared):
        for ours, theirs in zip(link.columns, link.parent_columns):
            if ours.name.lower() != name.lower() or theirs.name.lower() == name.lower():
                continue
            has_namesake = tables[link.parent].find_column(name) is not None
            if link.is_declared or not has_namesake:
                reason = f"{link.child}.{ours.name} {_refers(link)} to {theirs.name}"
                rules[link.parent] = _by_column(theirs, reason, is_guess=has_namesake or not link.is_declared)
    return rules


class _Families:
    """Adds to `rules` the tables that refer to placed ones, directly or through others."""

    def __init__(
        self,
        tables: Mapping[str, TableFacts],
        links: Sequence[TableLink],
        rules: dict[str, ProposedRule],
        *,
        has_parents: bool,
    ) -> None:
        self._tables, self._links, self._rules = tables, links, rules
        self._has_parents = has_parents
        # By table: a link to a placed table that no rule can follow.
        self.unusable: dict[str, TableLink] = {}
        self._positions_by_parent = defaultdict(list)
        for position, link in enumerate(links):
            self._positions_by_parent[link.parent].append(position)

    def grow(self, roots: Iterable[str], *, needs_foreign_keys: bool) -> None:
        """Each table takes its best chain of links: with the fewest that allow NULL, then guesses, then links."""
        queue: list[tuple[tuple[int, int, int], int]] = []
        usable: dict[str, list[TableLink]] = defaultdict(list)
        taken: list[TableLink] = []

        def offer_children(parent: str, nullable: int = 0, guessed: int = 0, length: int = 0) -> None:
            for position in self._positions_by_parent[parent]:
                link = self._links[position]
                if self._carried_column(link) or (
                    self._leads_to_one_parent(link) and (link.is_declared or not needs_foreign_keys)
                ):
                    usable[link.child].append(link)
                    cost = nullable + link.is_nullable, guessed + (not link.is_declared), length + 1
                    heapq.heappush(queue, (cost, position))
                else:
                    self.unusable.setdefault(link.child, link)

        for root in roots:
            offer_children(root)
        while queue:
            cost, position = heapq.heappop(queue)
            link = self._links[position]
            if link.child not in self._rules:
                self._rules[link.child] = self._rule_along(link)
                taken.append(link)
                offer_children(link.child, *cost)
        for link in taken:
            rivals = [each for each in usable[link.child] if each != link and each.is_nullable <= link.is_nullable]
            if rivals:
                doubt = f"{rivals[0]} also {_refers(rivals[0])} to {rivals[0].parent}"
                self._rules[link.child] = self._rules[link.child].with_doubt(doubt)

    def why_apart(self, table: str, sharding_column: str) -> str:
        if link := self.unusable.get(table):
            return f"`parent` cannot follow {link} to {link.parent}"
        return f"not linked to {sharding_column}"

    def _carried_column(self, link: TableLink) -> Column | None:
        """The child's column that holds its parent's sharding value, so that no parent need be looked up."""
        placed_by = self._rules[link.parent].column
        return next((ours for ours, theirs in zip(link.columns, link.parent_columns) if theirs == placed_by), None)

    def _leads_to_one_parent(self, link: TableLink) -> bool:
        """Whether planning would accept a `parent` rule with this join."""
        if not self._has_parents:
            return False
        join = tuple((ours.name, theirs.name) for ours, theirs in zip(link.columns, link.parent_columns))
        try:
            link_to_parent(self._tables[link.child], Child(link.parent, join), self._tables)
        except ParentError:
            return False
        return True

    def _rule_along(self, link: TableLink) -> ProposedRule:
        reason = f"{link} {_refers(link)} to {link.parent}"
        rule = ProposedRule(reason, is_guess=not link.is_declared, other_key=self._rules[link.parent].other_key)
        if column := self._carried_column(link):
            return replace(rule, column=column, is_nullable=column.nullable)
        keys = [key for key in self._tables[link.child].foreign_keys if key.parent == link.parent]
        join = {ours.name: theirs.name for ours, theirs in zip(link.columns, link.parent_columns)}
        is_implied = link.is_declared and len(keys) == 1
        return replace(rule, parent=link.parent, join={} if is_implied else join, is_nullable=link.is_nullable)


def _large_tables_parents_first(tables: Mapping[str, TableFacts], links: Sequence[TableLink]) -> list[TableFacts]:
    large = {name for name, table in tables.items() if table.rows > SMALL_ROWS or table.bytes > SMALL_BYTES}
    children = {link.child for link in links if link.parent in large}
    return [tables[name] for name in sorted(large, key=lambda name: (name in children, name))]


def _by_own_key(table: TableFacts, why_apart: str) -> ProposedRule:
    keys = unique_keys(table)
    column = min(keys[0] if keys else table.columns, key=lambda each: (each.nullable, not is_integer(each)))
    reason = f"large, and {why_apart}, so by {'its own key' if keys else 'a column of its own'}"
    return replace(_by_column(column, reason, is_guess=True), other_key=column)


def _by_column(column: Column, reason: str, *, is_guess: bool = False) -> ProposedRule:
    return ProposedRule(reason, is_guess, column=column, is_nullable=column.nullable)


def _refers(link: TableLink) -> str:
    return "refers" if link.is_declared else "seems by its name to refer"
