"""Which of a table's columns are excluded, and which the source computes. Pure: from the config and its facts."""

from collections.abc import Collection, Iterator, Mapping

from shardferry.errors import ConfigError, TableError
from shardferry.model.schema import Computed, Table
from shardferry.model.workflow import Expression, Workflow
from shardferry.planning.streams import TablePlan
from shardferry.state import TableFacts
from shardferry.suggestions import did_you_mean

_SHARDING = "a sharding column"


def excluded_columns(workflow: Workflow, facts: TableFacts) -> frozenset[str]:
    """Under a wildcard, a name stands for that column in the tables that have it, now or later."""
    schemas = workflow.source.schemas
    excluded = frozenset(c.lower() for group in workflow.exclude_columns.all(facts.name, schemas) for c in group)
    if not excluded:
        return excluded
    names = {column.name.lower(): column.name for column in facts.columns}
    for pattern, columns in workflow.exclude_columns.entries:
        if not (columns and pattern.exact and pattern.matches(facts.name, schemas)):
            continue
        if unknown := [column for column in columns if column.lower() not in names]:
            remedy = did_you_mean(unknown[0], names.values()) or "Correct the name, or take it out."
            raise TableError(f"exclude_columns names {unknown[0]}, and the table has no such column", remedy=remedy)
    return excluded


def expressions_for(workflow: Workflow, table: str) -> tuple[Expression, ...]:
    """Those of every entry that matches. Of two for one column, the more specific entry's holds."""
    written, schemas = workflow.computed_columns, workflow.source.schemas
    if not written.all(table, schemas):
        return ()
    chosen: dict[str, tuple[tuple[bool, int, int], Expression]] = {}
    for pattern, expressions in written.matching(table, schemas):
        for each in expressions or ():
            rank, other = chosen.setdefault(each.column.lower(), (pattern.specificity, each))
            if rank == pattern.specificity and other.sql != each.sql:
                raise TableError(
                    f"{other.origin} and {each.origin} both compute {each.column}, and match the table equally well",
                    remedy="Add an entry under the table's exact name, or remove one of the two.",
                )
            if rank < pattern.specificity:
                chosen[each.column.lower()] = pattern.specificity, each
    return tuple(each for _, each in chosen.values())


def needed_column(name: str, what: str, expressions: tuple[Expression, ...]) -> TableError:
    """The error for excluding or replacing a column that is `what`, as in `a key column`."""
    for each in expressions:
        if each.column.lower() == name.lower():
            cause = f"{each.origin}: {name} is {what}, and cannot be replaced by a computed column"
            return TableError(cause, remedy="Give the computed column a name of its own.")
    return TableError(f"{name} is {what}, and cannot be excluded", remedy="Take it out of exclude_columns.")


def require_key_columns(
    table: Table, unread: Collection[str], expressions: tuple[Expression, ...], *, streams: bool
) -> None:
    """Rows are found by their key, and in a stream also by the foreign keys whose cascades change them unlogged."""
    cascading = [name for key in table.foreign_keys if key.actions and streams for name in key.columns]
    for what, names in (("a key column", table.key), ("a cascading foreign key column", cascading)):
        if refused := [name for name in names if name.lower() in unread]:
            raise needed_column(refused[0], what, expressions).at(table=table.name)


def require_sharding_columns(plan: TablePlan, unread: frozenset[str], expressions: tuple[Expression, ...]) -> None:
    for column in (column for rule in plan.sharded_rules for column in rule.own_columns):
        if column.lower() in unread:
            raise needed_column(column, _SHARDING, expressions)


def refusal_key(expression: Expression) -> str:
    """The key in `TableFacts.refused_filters` of what the source said against the expression."""
    return f"computed_columns: {expression.column} {expression.digest}"


def known_columns(facts: TableFacts, expressions: tuple[Expression, ...]) -> tuple[Computed, ...]:
    """The computed columns whose types the last discovery has learned."""
    known = {(each.column.name.lower(), each.digest): each for each in facts.computed}
    return tuple(filter(None, (known.get((each.column.lower(), each.digest)) for each in expressions)))


def bad_expressions(
    workflow: Workflow, tables: Mapping[str, TableFacts], blocked: Mapping[str, str | None]
) -> Iterator[ConfigError]:
    """The expressions that have been refused, and have never been taken for any table. `blocked` has tables' reasons.

    One that was taken before, as until a column was dropped, is no mistake in the config, and blocks only its table.
    """
    for pattern, expressions in workflow.computed_columns.entries:
        matched = [facts for name, facts in tables.items() if pattern.matches(name, workflow.source.schemas)]
        for each in expressions or ():
            refusals = [(facts.name, why) for facts in matched if (why := _refusal(each, facts, blocked[facts.name]))]
            if refusals and not any(known_columns(facts, (each,)) for facts in matched):
                table, why = refusals[0]
                yield ConfigError(why, workflow=workflow.name, table=table)


def _refusal(expression: Expression, facts: TableFacts, blocked: str | None) -> str | None:
    """A table whose sharding column is replaced has no plan, so the source is never asked about its expressions."""
    if blocked and blocked.lower().startswith(f"{expression.origin}: {expression.column} is {_SHARDING}".lower()):
        return blocked
    return facts.refused_filters.get(refusal_key(expression))
