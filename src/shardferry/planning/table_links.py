"""Which tables refer to which: by their foreign keys, and by names such as `order_id` where there are none."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from shardferry.config.starter_rules import is_integer
from shardferry.model.schema import Column
from shardferry.state import TableFacts

_ID_COLUMN = re.compile(r"(.+?)(?:_[iI][dD]|(?<=[a-z])I[dD])")


@dataclass(frozen=True)
class TableLink:
    """Columns of `child` that refer to columns of another table, `parent`."""

    child: str
    columns: tuple[Column, ...]
    parent: str
    parent_columns: tuple[Column, ...]
    # False where only the column's name suggests it.
    is_declared: bool

    @property
    def is_nullable(self) -> bool:
        return any(column.nullable for column in self.columns)

    def __str__(self) -> str:
        return ", ".join(column.name for column in self.columns)


def find_links(tables: Mapping[str, TableFacts]) -> list[TableLink]:
    """Every link between two of these tables, by the child's name and then in the order of its columns."""
    by_noun = _tables_by_noun(tables)
    links = []
    for _, table in sorted(tables.items()):
        found = dict.fromkeys([*_declared(table, tables), *_suggested(table, by_noun)])
        links += sorted(found, key=lambda link: table.columns.index(link.columns[0]))
    return [link for link in links if link.parent != link.child]


def unique_keys(table: TableFacts) -> list[tuple[Column, ...]]:
    """The unique indexes over whole columns, with the primary key first."""
    indexes = sorted(table.unique_indexes, key=lambda index: index.name is not None)
    return [columns for index in indexes if (columns := _columns_of(table, index.parts))]


def noun_of(column: str) -> str | None:
    """What a column's name says that it refers to: `orderitem` for `order_item_id` or `orderItemId`."""
    found = _ID_COLUMN.fullmatch(column)
    return found[1].lower().replace("_", "") if found else None


def _columns_of(table: TableFacts, names: tuple[str, ...]) -> tuple[Column, ...]:
    """Empty unless the table has them all."""
    columns = tuple(column for name in names if (column := table.find_column(name)))
    return columns if len(columns) == len(names) else ()


def _declared(table: TableFacts, tables: Mapping[str, TableFacts]) -> Iterator[TableLink]:
    for key in table.foreign_keys:
        if key.parent_schema is None and key.parent in tables:
            ours, theirs = _columns_of(table, key.columns), _columns_of(tables[key.parent], key.parent_columns)
            if ours and theirs:
                yield TableLink(table.name, ours, key.parent, theirs, is_declared=True)


def _suggested(table: TableFacts, by_noun: Mapping[str, list[TableFacts]]) -> Iterator[TableLink]:
    declared = {name.lower() for key in table.foreign_keys for name in key.columns}
    for column in table.columns:
        parents = by_noun.get(noun_of(column.name) or "", [])
        if column.name.lower() in declared or len(parents) != 1:
            continue
        for key, *others in unique_keys(parents[0]):
            is_same_type = is_integer(key) if is_integer(column) else key.kind == column.kind
            if not others and is_same_type and key.name.lower() in ("id", column.name.lower()):
                yield TableLink(table.name, (column,), parents[0].name, (key,), is_declared=False)
                break


def _tables_by_noun(tables: Mapping[str, TableFacts]) -> dict[str, list[TableFacts]]:
    """`order` finds the table `order` or `orders`. If there is neither, it finds one with a prefix: `shop_orders`."""
    whole, prefixed = defaultdict(list), defaultdict(list)
    for name, table in tables.items():
        for noun in _singulars(name):
            whole[noun].append(table)
        for noun in _singulars(name.partition("_")[2]):
            prefixed[noun].append(table)
    return {**prefixed, **whole}


def _singulars(name: str) -> set[str]:
    word = name.lower().replace("_", "")
    return {word, word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word)} - {""}
