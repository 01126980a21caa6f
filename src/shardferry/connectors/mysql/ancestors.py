"""SQL that follows the links from a table's rows up to their ancestors, and back down."""

from collections.abc import Callable, Sequence

from shardferry.connectors.mysql.lexer import quote
from shardferry.model.ancestry import HAS_VALUE, IS_NULL, ParentLink, orphan_tag
from shardferry.model.schema import OWN_PREFIX


def inherited(table: str, links: Sequence[ParentLink], value: Callable[[str], str]) -> str:
    """An expression for the tagged value of a row's last ancestor. `value` spells it, given that table's alias."""
    names = [quote(table), *(f"{OWN_PREFIX}{level}" for level in range(len(links)))]
    sql = f"IFNULL(CONCAT('{HAS_VALUE}', CAST({value(names[-1])} AS BINARY)), '{IS_NULL}')"
    for level, link in reversed([*enumerate(links)]):
        child, parent = names[level : level + 2]
        pairs = zip(link.columns, link.parent_columns)
        match = " AND ".join(f"{parent}.{quote(its)} = {child}.{quote(ours)}" for ours, its in pairs)
        sql = f"IFNULL((SELECT {sql} FROM {quote(link.parent)} AS {parent} WHERE {match}), '{orphan_tag(level)}')"
    return sql


def lacking_last_ancestor(table: str, links: Sequence[ParentLink]) -> str:
    """The condition that a row has all these ancestors but the last."""
    return f"{inherited(table, links, lambda _: 'NULL')} = '{orphan_tag(len(links) - 1)}'"


def descending_from(links: Sequence[ParentLink], condition: str) -> str:
    """The condition that a row's last ancestor meets `condition`. Without links, that is the row itself."""
    for link in reversed(links):
        ours, its = (", ".join(map(quote, names)) for names in (link.columns, link.parent_columns))
        condition = f"({ours}) IN (SELECT {its} FROM {quote(link.parent)} WHERE {condition})"
    return condition
