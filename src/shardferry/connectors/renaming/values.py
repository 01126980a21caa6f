"""Give the tables that a value names other names. A table's `definition` and `notes` stay as its server has them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from shardferry.connectors.constraints import Link
from shardferry.connectors.source import Selection
from shardferry.errors import ShardferryError
from shardferry.model.ancestry import InheritedColumn, ParentLink
from shardferry.model.renames import Renames
from shardferry.model.schema import Column, ForeignKey, Table

Rename = Callable[[str], str]
_T = TypeVar("_T")


def renamed_table(table: Table, rename: Rename) -> Table:
    keys = tuple(renamed_key(key, rename) for key in table.foreign_keys)
    return replace(table, name=rename(table.name), foreign_keys=keys)


def renamed_key(key: ForeignKey, rename: Rename) -> ForeignKey:
    return key if key.parent_schema else replace(key, parent=rename(key.parent))


def renamed_link(link: Link, rename: Rename) -> Link:
    return replace(link, table=link.table if link.schema else rename(link.table), key=renamed_key(link.key, rename))


def renamed_parents(links: Iterable[ParentLink], rename: Rename) -> tuple[ParentLink, ...]:
    return tuple(replace(link, parent=rename(link.parent)) for link in links)


def renamed_columns(columns: Iterable[Column], rename: Rename) -> tuple[Column, ...]:
    return tuple(
        replace(each, table=rename(each.table), links=renamed_parents(each.links, rename))
        if isinstance(each, InheritedColumn)
        else each
        for each in columns
    )


def renamed_selection(selection: Selection, rename: Rename) -> Selection:
    columns = renamed_columns(selection.columns, rename)
    return replace(selection, table=renamed_table(selection.table, rename), columns=columns)


def renamed_keys(by_table: Mapping[str, _T], rename: Rename) -> dict[str, _T]:
    return {rename(table): value for table, value in by_table.items()}


class Renaming:
    """What the adapters share: the two directions, and errors that name a table as the source does."""

    def __init__(self, renames: Renames) -> None:
        self._there, self._back = renames.on_target, renames.on_source

    def _all_there(self, tables: Iterable[str]) -> list[str]:
        return [*map(self._there, tables)]

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except ShardferryError as error:
            error.table = error.table and self._back(error.table)
            raise

    def _iterating(self, start: Callable[[], Iterable[_T]]) -> Iterator[_T]:
        with self._naming_errors():
            yield from start()
