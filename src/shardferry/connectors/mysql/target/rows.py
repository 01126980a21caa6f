"""One stream's rows in a target table, among those of other sources."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.mysql import values
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.target.shape import MARKER, is_marked
from shardferry.connectors.target import Destination
from shardferry.model.schema import Column

_MARKER_COLUMN = Column(MARKER, "varbinary(255)")


class StreamRows:
    """The rows of a target table that came from one source shard."""

    def __init__(self, connection: Connection, source: str, destination: Destination) -> None:
        self.connection, self.source, self.destination = connection, source, destination
        self.key = destination.table.key_columns
        self.name = quote(destination.table.name)
        self.marker = source if is_marked(destination) else None
        self._ours = "TRUE" if self.marker is None else f"{quote(MARKER)} = X'{source.encode().hex()}'"
        owners = destination.owners
        self._evidence = owners.columns if owners else (_MARKER_COLUMN,) if self.marker is not None else ()

    def select(self, columns: Sequence[Column], rest: str) -> pa.Table | None:
        """These columns, and whatever tells each row's owner."""
        columns = list(dict.fromkeys([*columns, *self._evidence]))
        sql = f"SELECT {values.select_list(columns)} FROM {self.name} {rest}"
        batches = list(self.connection.select(sql, values.fields(columns)))
        return pa.concat_tables(batches) if batches else None

    def owners(self, rows: pa.Table) -> list[str | None]:
        if self.destination.owners:
            return self.destination.owners.of(rows)
        if self.marker is None:
            return [self.source] * rows.num_rows
        return [owner.decode(errors="replace") for owner in rows[MARKER].to_pylist()]

    def own(self, rows: pa.Table) -> pa.Table:
        if not self._evidence:
            return rows
        return rows.filter(pc.equal(pa.array(self.owners(rows), pa.string()), self.source))

    def keys_matching(self, columns: Sequence[Column], wanted: pa.Table) -> Iterator[pa.Table]:
        for condition in values.matching(columns, wanted):
            if found := self.select(self.key, f"WHERE {condition}"):
                yield self.own(found).select(values.fields(self.key))

    def remove(self, keys: pa.Table) -> None:
        for condition in values.matching(self.key, keys):
            if self.destination.owners is None:
                self.connection.execute(f"DELETE FROM {self.name} WHERE {condition} AND {self._ours}")
            elif found := self.select(self.key, f"WHERE {condition} FOR UPDATE"):
                self._remove_own(found)

    def _remove_own(self, found: pa.Table) -> None:
        own = self.own(found)
        if own.num_rows < found.num_rows and self._shares_keys(found):
            # The key is not unique while a re-copy replaces it, so name the rows by their owner's columns too.
            self.evict(own, [column for column in self._evidence if not column.as_text])
        else:
            self.evict(own)

    def _shares_keys(self, rows: pa.Table) -> bool:
        return bool(rows.group_by(values.fields(self.key)).aggregate([]).num_rows < rows.num_rows)

    def evict(self, rows: pa.Table, also_by: Sequence[Column] = ()) -> None:
        """Delete rows that this transaction has locked, whoever owns them."""
        for condition in values.matching([*self.key, *also_by], rows):
            self.connection.execute(f"DELETE FROM {self.name} WHERE {condition}")

    def remove_all(self) -> None:
        # Only a table without a key comes here, and in a merge those are always marked.
        assert self.destination.owners is None
        self.connection.execute(f"DELETE FROM {self.name} WHERE {self._ours}")
