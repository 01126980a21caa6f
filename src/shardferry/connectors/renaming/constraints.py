"""The foreign keys and unique indexes of a renamed target."""

from collections.abc import Collection, Iterator

import pyarrow as pa

from shardferry.connectors.constraints import Constraints, Link, OrphanChunk
from shardferry.connectors.renaming.values import Renaming, renamed_key, renamed_keys, renamed_link, renamed_selection
from shardferry.connectors.source import Selection
from shardferry.model.renames import Renames
from shardferry.model.schema import ForeignKey, ServerLoad, Table, UniqueIndex


class RenamedConstraints(Renaming):
    """The Constraints protocol, over a shard whose tables have other names."""

    def __init__(self, constraints: Constraints, renames: Renames) -> None:
        super().__init__(renames)
        self._constraints = constraints

    def foreign_keys(self) -> dict[str, tuple[ForeignKey, ...]]:
        found = renamed_keys(self._constraints.foreign_keys(), self._back)
        return {table: tuple(renamed_key(key, self._back) for key in keys) for table, keys in found.items()}

    def links_from_other_schemas(self) -> list[Link]:
        return [renamed_link(link, self._back) for link in self._constraints.links_from_other_schemas()]

    def unique_indexes(self) -> dict[str, tuple[UniqueIndex, ...]]:
        return renamed_keys(self._constraints.unique_indexes(), self._back)

    def find_orphans(self, link: Link, cursor: str | None, limit: int, deadline: float) -> OrphanChunk | None:
        return self._constraints.find_orphans(renamed_link(link, self._there), cursor, limit, deadline)

    def sample(self, selection: Selection, ends_of: Collection[str], limit: int, deadline: float) -> Iterator[pa.Table]:
        return self._constraints.sample(renamed_selection(selection, self._there), ends_of, limit, deadline)

    def is_indexed(self, table: Table, columns: Collection[str]) -> bool:
        return self._constraints.is_indexed(table, columns)

    def definition_of(self, link: Link) -> str | None:
        return self._constraints.definition_of(renamed_link(link, self._there))

    def add_foreign_key(self, workflow: str, link: Link, definition: str) -> None:
        self._constraints.add_foreign_key(workflow, renamed_link(link, self._there), definition)

    def drop_foreign_keys(self, workflow: str, table: str, names: Collection[str]) -> None:
        self._constraints.drop_foreign_keys(workflow, self._there(table), names)

    def server_load(self) -> ServerLoad:
        return self._constraints.server_load()

    def close(self) -> None:
        self._constraints.close()
