"""A renamed target as a source, which is how reverse replication and a cutover's checks read it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pyarrow as pa

from shardferry.connectors.renaming.values import (
    Renaming,
    renamed_columns,
    renamed_parents,
    renamed_selection,
    renamed_table,
)
from shardferry.connectors.source import (
    Changes,
    Chunk,
    Followed,
    Listing,
    Request,
    Selection,
    Source,
    Start,
    start_table,
)
from shardferry.model.ancestry import Ancestry
from shardferry.model.renames import Renames
from shardferry.model.schema import Column, ServerLoad, Table


class RenamedSource(Renaming):
    """The Source and ParentLookUps protocols, over a shard whose tables have other names."""

    def __init__(self, source: Source, renames: Renames) -> None:
        super().__init__(renames)
        self._source = source

    def list_tables(self) -> list[Listing]:
        return [replace(listing, name=self._back(listing.name)) for listing in self._source.list_tables()]

    def describe(self, name: str) -> Table | None:
        with self._naming_errors():
            return self._table_back(self._source.describe(self._there(name)))

    def next_id(self, name: str) -> int | None:
        return self._source.next_id(self._there(name))

    def try_filter(self, name: str, condition: str, *, lasting: bool) -> None:
        with self._naming_errors():
            self._source.try_filter(self._there(name), condition, lasting=lasting)

    def start(self, name: str, *, streaming: bool) -> Start | None:
        return self.start_child(name, None, streaming=streaming)

    def start_child(self, name: str, ancestry: Ancestry | None, *, streaming: bool) -> Start | None:
        ancestry = ancestry and replace(ancestry, links=renamed_parents(ancestry.links, self._there))
        with self._naming_errors():
            return self._start_back(start_table(self._source, self._there(name), ancestry, streaming=streaming))

    def read_chunk(
        self, selection: Selection, cursor: str | None, limit: int, initial_filter: Sequence[str], clock: float
    ) -> Chunk:
        with self._naming_errors():
            return self._source.read_chunk(
                renamed_selection(selection, self._there), cursor, limit, initial_filter, clock
            )

    @contextmanager
    def changes(self, requests: Sequence[Request]) -> Iterator[Changes]:
        asked = [replace(request, table=renamed_table(request.table, self._there)) for request in requests]
        with ExitStack() as stack:
            # The caller's own errors pass through this block too, and have the source's names already.
            with self._naming_errors():
                changes = stack.enter_context(self._source.changes(asked))
            for change in changes.tables:
                if change.error and change.error.table:
                    change.error = replace(change.error, table=self._back(change.error.table))
            yield changes

    @contextmanager
    def instant(self, table: Table) -> Iterator[None]:
        with ExitStack() as stack:
            with self._naming_errors():
                stack.enter_context(self._source.instant(renamed_table(table, self._there)))
            yield

    def read_matching(self, selection: Selection, columns: Sequence[Column], values: pa.Table) -> Iterator[pa.Table]:
        asked = renamed_selection(selection, self._there), renamed_columns(columns, self._there)
        return self._iterating(lambda: self._source.read_matching(*asked, values))

    def read_all(self, selection: Selection) -> Iterator[pa.Table]:
        return self._iterating(lambda: self._source.read_all(renamed_selection(selection, self._there)))

    def follow(self, table: Table, position: str) -> Followed:
        with self._naming_errors():
            found = self._source.follow(renamed_table(table, self._there), position)
        traced = map(self._table_back, (found.traced, found.traced_with_ancestors))
        return Followed(self._start_back(found.start), found.alteration, *traced)

    def high_watermark(self) -> str:
        return self._source.high_watermark()

    def stamped_watermark(self) -> str:
        return self._source.stamped_watermark()

    def has_reached(self, position: str, high_watermark: str) -> bool:
        return self._source.has_reached(position, high_watermark)

    def check_history(self, high_watermark: str) -> None:
        self._source.check_history(high_watermark)

    def show_position(self, position: str) -> str:
        return self._source.show_position(position)

    def server_load(self) -> ServerLoad:
        return self._source.server_load()

    def close(self) -> None:
        self._source.close()

    def _table_back(self, table: Table | None) -> Table | None:
        return table and renamed_table(table, self._back)

    def _start_back(self, start: Start | None) -> Start | None:
        return start and replace(start, table=renamed_table(start.table, self._back))
