"""Find the columns that lead from a table to its parent, and refuse those by which no one parent could be found."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Self

from shardferry.errors import TableError
from shardferry.model.ancestry import ParentLink
from shardferry.model.schema import INTEGER_KINDS, Column
from shardferry.sharding import Child
from shardferry.state import TableFacts
from shardferry.suggestions import did_you_mean

_JOIN = "`join: {CHILD_COLUMN: PARENT_COLUMN}`"
_MAX_SUGGESTED = 3
# How alike two names must be. By difflib's default of 0.6, order_id would pass for a misspelled customer_id or user_id.
_MISSPELLING = 0.8


class ParentError(TableError):
    """A `parent` rule does not fit the tables."""

    @classmethod
    def at_rule(cls, rule: Child, table: str, cause: str, remedy: str) -> Self:
        return cls(f"{rule.origin}: {cause}", remedy=remedy, table=table)


def require_parent(table: str, rule: Child, tables: Mapping[str, TableFacts]) -> TableFacts:
    """Raises ParentError."""
    parent = tables.get(rule.parent)
    if parent is None or parent.dropped or parent.is_object:
        known = [name for name, each in tables.items() if not (each.dropped or each.is_object)]
        remedy = did_you_mean(rule.parent, known) or "Name a table of the source, without its database."
        if (bare := rule.parent.partition(".")[2]) in known:
            remedy = f"Name it without its database: `parent: {bare}`."
        raise ParentError.at_rule(rule, table, f"its parent {rule.parent} is no table of the source", remedy)
    return parent


def link_to_parent(child: TableFacts, rule: Child, tables: Mapping[str, TableFacts]) -> ParentLink:
    """Raises ParentError."""

    def refusal(cause: str, remedy: str) -> ParentError:
        return ParentError.at_rule(rule, child.name, cause, remedy)

    parent = require_parent(child.name, rule, tables)
    joins = [rule.join] if rule.join else _foreign_keys_to(child, parent.name)
    if len(joins) != 1:
        how_many = "several foreign keys" if joins else "no foreign key"
        raise refusal(f"it has {how_many} to its parent {parent.name}", f"Name the columns, with {_JOIN}.")
    pairs = []
    for names in joins[0]:
        found = [facts.find_column(name) for facts, name in zip((child, parent), names)]
        for facts, name, column in zip((child, parent), names, found):
            if column is None:
                remedy = did_you_mean(name, [each.name for each in facts.columns]) or f"Write {_JOIN}."
                if all(facts.find_column(each) for facts, each in zip((parent, child), names)):
                    remedy = f"The table's own column comes first: `join: {{{names[1]}: {names[0]}}}`."
                raise refusal(f"`join` names {facts.name}.{name}, and there is no such column", remedy)
        ours, theirs = filter(None, found)
        if _comparison(ours) != _comparison(theirs):
            raise refusal(
                f"{ours.name} is {_type_of(ours)} and {parent.name}.{theirs.name} is {_type_of(theirs)}, so a row could"
                " match several parents, and no index would find them",
                "Give the two columns the same type, or join others.",
            )
        pairs.append((ours.name, theirs.name))
    link = ParentLink(tuple(ours for ours, _ in pairs), parent.name, tuple(theirs for _, theirs in pairs))
    wanted = {name.lower() for name in link.parent_columns}
    if not any({part.lower() for part in index.parts} <= wanted for index in parent.unique_indexes):
        raise refusal(
            f"({', '.join(link.parent_columns)}) is no unique key of {parent.name}, so a row can have several parents",
            "Join the parent's primary key, or add a unique index.",
        )
    return link


def has_foreign_key(child: TableFacts, link: ParentLink) -> bool:
    return any(map(link.is_by, child.foreign_keys))


def rule_advice(keyspace: str, table: TableFacts, missing: str, tables: Mapping[str, TableFacts]) -> str:
    """For a table that lacks its rule's column. Sharding it by a similar name could part it from its parents."""
    # Only if no table has the column can the rule itself be misspelled.
    if not any(each.find_column(missing) for each in tables.values()):
        names = {column.name.lower(): column.name for column in table.columns}
        if close := get_close_matches(missing.lower()[:256], names, n=1, cutoff=_MISSPELLING):
            return f"Did you mean {names[close[0]]!r}? No table has a column {missing}."
    own_rule = f"Give the table a rule of its own in keyspace {keyspace}"
    referring = [key for each in tables.values() for key in each.foreign_keys if key.parent == table.name]
    for key in referring:
        if [name.lower() for name in key.columns] == [missing.lower()]:
            return f"{own_rule}, with `column: {key.parent_columns[0]}`, which {missing} refers to."
    parents = [key.parent for key in table.foreign_keys if not key.parent_schema and key.parent != table.name]
    parents = [name for name in dict.fromkeys(parents) if name in tables]
    if sharded := [name for name in parents if tables[name].find_column(missing)] or parents:
        choices = " or ".join(f"`{{parent: {name}}}`" for name in sharded[:_MAX_SUGGESTED])
        return f"{own_rule}: {choices} keeps each row with its parent, and `reference` copies it to every shard."
    return (
        f"{own_rule}, or ignore it: `{{parent: TABLE}}` keeps each row with its parent, and `reference` copies it to"
        " every shard."
    )


def _foreign_keys_to(child: TableFacts, parent: str) -> list[tuple[tuple[str, str], ...]]:
    keys = (key for key in child.foreign_keys if key.parent == parent and not key.parent_schema)
    return [*dict.fromkeys(tuple(zip(key.columns, key.parent_columns)) for key in keys)]


def _comparison(column: Column) -> tuple[str, str | None]:
    """Equal for columns that the server compares without converting either."""
    if column.kind in INTEGER_KINDS:
        return "int", None
    return column.type if column.kind in ("enum", "set") else column.kind.removeprefix("var"), column.collation


def _type_of(column: Column) -> str:
    return " ".join(filter(None, [column.type, column.collation]))
