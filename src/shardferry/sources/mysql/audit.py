"""A MySQL source as a verification reads it."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from shardferry.audit import WANTED, Page, View
from shardferry.mysql.audit import TableReader, expressions
from shardferry.sources.mysql.filters import bracketed
from shardferry.sources.mysql.source import MySQLSource


class MySQLSourceAudit(MySQLSource):
    """On the source's own connection, so that its reads share the snapshot that `changes` opens."""

    def page(self, view: View, after: str | None, up_to: str | None, limit: int) -> Page:
        with self._reader(view) as reader:
            return reader.page(view.table, after, up_to, limit)

    def lookup(self, view: View, keys: pa.Table | None) -> pa.Table:
        with self._reader(view) as reader:
            return reader.lookup(view.table.key_columns, keys)

    @contextmanager
    def _reader(self, view: View) -> Iterator[TableReader]:
        fields = expressions(view)
        if view.initial_filter:
            fields[WANTED] = f"({' AND '.join(map(bracketed, view.initial_filter))}) IS TRUE"
            self._connection.execute(f"SET timestamp = {view.clock:.6f}")
        try:
            yield TableReader(self._connection, view.table, fields, [*map(bracketed, view.row_filter)])
        finally:
            if view.initial_filter and self._connection.is_open:
                self._connection.execute("SET timestamp = DEFAULT")
