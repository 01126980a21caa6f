"""Each table's sharding rule in one keyspace, fitted to the table's columns and followed up through its parents."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

from shardferry.errors import ConfigError, TableError
from shardferry.model.ancestry import ParentLink
from shardferry.model.schema import INTEGER_KINDS, Column
from shardferry.model.workflow import Keyspace
from shardferry.planning.parents import ParentError, has_foreign_key, link_to_parent, require_parent, rule_advice
from shardferry.sharding import Child, Reference, Rule, Sharded
from shardferry.sharding.parents import END_THE_CYCLE
from shardferry.state import TableFacts


class UnfitColumn(TableError):
    """A rule names a column whose type its vindex cannot take."""


class TableRules:
    """The rules of one side of a workflow."""

    def __init__(
        self, keyspace: Keyspace, tables: Mapping[str, TableFacts], schemas: frozenset[str], *, has_parents: bool
    ) -> None:
        """`schemas` are those that a qualified pattern may name. `has_parents` says whether `parent` rules work."""
        self.keyspace, self.tables = keyspace, tables
        self._schemas, self._has_parents = schemas, has_parents
        # On a workflow's source: the target's rules.
        self._target: TableRules | None = None
        self._known: dict[str, Rule | None] = {}

    @classmethod
    def of_sides(cls, source: Keyspace, target: Keyspace, tables: Mapping[str, TableFacts]) -> tuple[Self, Self]:
        # Foreign keys and unique indexes are listed only for such a target.
        has_parents = target.capabilities.cuts_over
        ours = cls(source, tables, source.schemas, has_parents=has_parents)
        # A qualified pattern may name either side: rules are often copied from the source's keyspace to the target's.
        ours._target = theirs = cls(target, tables, target.schemas | source.schemas, has_parents=has_parents)
        return ours, theirs

    def of(self, table: str) -> Rule | None:
        """None if the keyspace has one shard. Raises TableError where the table has no rule that can be followed."""
        return self._rule(table, ())

    def places_with_parent(self, table: str, link: ParentLink) -> bool:
        """Whether the rules put each row of the table on a shard that has its parent."""
        try:
            theirs = self.of(link.parent)
            ours = self.of(table) if isinstance(theirs, Sharded) else None
        except TableError:
            return False
        if not isinstance(theirs, Sharded):
            return True
        if not isinstance(ours, Sharded) or (ours.vindex, ours.keeps_zeros) != (theirs.vindex, theirs.keeps_zeros):
            return False
        joined = dict(zip(link.columns, link.parent_columns))
        if ours.links:
            first = ours.links[0]
            return first.parent == link.parent and dict(zip(first.columns, first.parent_columns)) == joined
        if theirs.links or tuple(map(joined.get, ours.columns)) != theirs.columns:
            return False
        pairs = enumerate(zip(ours.definitions, theirs.definitions))
        return all(_are_spelled_alike(*pair, ours.keeps_zeros) for at, pair in pairs if ours.vindex.hashes_text(at))

    def keeps_with_parent(self, table: str, link: ParentLink) -> bool:
        """As `places_with_parent`. A workflow's source also does if it has one shard, or a foreign key says so."""
        if self._target is not None:
            if len(self.keyspace.shards) == 1:
                return True
            # A reference table's rows are on every shard, so no key to a sharded parent can be in force.
            if has_foreign_key(self.tables[table], link) and not self._is_reference(table):
                return True
        return self.places_with_parent(table, link)

    def _is_reference(self, table: str) -> bool:
        try:
            return isinstance(self.of(table), Reference)
        except TableError:
            return False  # It has no rule, which its own plan reports.

    def _rule(self, table: str, children: tuple[str, ...]) -> Rule | None:
        """`children` are the tables whose rules have led here."""
        if table not in self._known:
            try:
                self._known[table] = self._written(table, children)
            except ParentError:
                raise
            except TableError:
                if (implied := self._implied(table, children)) is None:
                    raise
                self._known[table] = implied
        return self._known[table]

    def _written(self, table: str, children: tuple[str, ...]) -> Rule | None:
        keyspace = self.keyspace
        if len(keyspace.shards) == 1 and not keyspace.has_buckets:
            return None
        if keyspace.sharding is None:
            raise TableError(
                f"keyspace {keyspace.name} is sharded by hand", remedy="Give it `sharding` or a `vschema`.", table=table
            )
        # A target's rules name its tables as it has them.
        name = keyspace.renames.target_of(table).name
        rule = keyspace.sharding.rule_for(name, self._schemas)
        if name != table:
            self._require_no_rule_under_old_name(table, name)
        if rule is None:
            raise TableError(
                f"keyspace {keyspace.name} has no sharding rule for {'the table' if name == table else name}",
                remedy="Add one to the keyspace's `sharding` or VSchema (`reference` copies it to every shard), "
                "or ignore the table.",
                table=table,
            )
        if isinstance(rule, Child):
            return self._by_parent(table, replace(rule, parent=keyspace.renames.on_source(rule.parent)), children)
        return rule if isinstance(rule, Reference) else self._by_columns(table, rule)

    def _require_no_rule_under_old_name(self, table: str, name: str) -> None:
        """It would be passed over without a word, and a wildcard's rule would place the rows."""
        assert self.keyspace.sharding is not None
        named = {pattern.name for pattern in self.keyspace.sharding.rules.patterns if pattern.exact}
        is_taken = any(new and new.name == table for _, new in self.keyspace.renames.patterns.entries)
        if table in named and name not in named and not is_taken:
            raise TableError(
                f"keyspace {self.keyspace.name} has a sharding rule for {table}, which is named {name} there",
                remedy=f"Write the rule for {name}.",
                table=table,
            )

    def _by_columns(self, table: str, rule: Sharded) -> Sharded:
        columns = {column.name.lower(): column for column in self.tables[table].columns}
        for name in rule.columns:
            if name.lower() not in columns:
                raise TableError(
                    f"keyspace {self.keyspace.name} shards it by {rule}, but it has no column {name}",
                    remedy=rule_advice(self.keyspace.name, self.tables[table], name, self.tables),
                    table=table,
                )
        try:
            return rule.for_columns([columns[name.lower()] for name in rule.columns])
        except ConfigError as error:
            raise UnfitColumn(f"{rule.origin}: {error.cause}", remedy=error.remedy, table=table) from None

    def _by_parent(self, table: str, rule: Child, children: tuple[str, ...]) -> Sharded:
        if not self._has_parents:
            cause = f"{rule.origin}: a `parent` rule is followed only from MySQL to MySQL"
            raise TableError(cause, remedy="Shard the table by a column of its own.", table=table)
        if rule.parent in self.keyspace.renames.merged or self.keyspace.renames.target_of(rule.parent).member:
            cause = f"{rule.origin}: its parent {rule.parent} is merged, so a row's parent may be in any of its members"
            raise TableError(cause, remedy="Shard the table by a column of its own.", table=table)
        chain = (*children, table)
        if rule.parent in chain:
            cycle = " -> ".join([*chain[chain.index(rule.parent) :], rule.parent])
            raise ParentError.at_rule(rule, table, f"the parents form a cycle: {cycle}", END_THE_CYCLE)
        require_parent(table, rule, self.tables)
        try:
            theirs = self._rule(rule.parent, chain)
        except ParentError as error:
            raise ParentError(error.cause, remedy=error.remedy, table=table) from None
        except TableError as error:
            cause = f"its parent {rule.parent} cannot be placed: {error.cause}"
            raise ParentError.at_rule(rule, table, cause, f"Correct the rule of {rule.parent} first.") from None
        if not isinstance(theirs, Sharded):
            cause = f"its parent {rule.parent} is a reference table, which is on every shard"
            raise ParentError.at_rule(rule, table, cause, "Make this one `reference` too, or name another parent.")
        return theirs.for_child(link_to_parent(self.tables[table], rule, self.tables), rule)

    def _implied(self, table: str, children: tuple[str, ...]) -> Sharded | None:
        """A source needs no rule for a table that the target places by a parent, if a foreign key joins the two."""
        try:
            theirs = self._target and self._target.of(table)
            if not (isinstance(theirs, Sharded) and theirs.links) or table in children:
                return None
            link = theirs.links[0]
            ours = self._rule(link.parent, (*children, table)) if has_foreign_key(self.tables[table], link) else None
        except TableError:
            return None  # The caller reports why the table itself has no rule.
        return ours.for_child(link, Child(link.parent, origin=theirs.origin)) if isinstance(ours, Sharded) else None


def _are_spelled_alike(one: Column, other: Column, keeps_zeros: bool) -> bool:
    """Whether equal values in the two columns are the same text, as 'Ann' and 'ann' or 1.5 and 1.50 are not."""
    if one.collation or other.collation:
        return False
    if one.kind in INTEGER_KINDS and other.kind in INTEGER_KINDS and not keeps_zeros:
        return True
    return one.type == other.type or all(column.kind.endswith("binary") for column in (one, other))
