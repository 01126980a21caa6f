"""A MySQL source as a verification reads it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pyarrow as pa

from shardferry.connectors.mysql.locks import short_lock_waits
from shardferry.connectors.mysql.source.conversion import MySQLConversion
from shardferry.connectors.mysql.source.filters import bracketed
from shardferry.connectors.mysql.source.lake_checksum import as_spelled, lake_checksum
from shardferry.connectors.mysql.source.source import MySQLSource
from shardferry.connectors.mysql.verify_reads import TableReader, expressions
from shardferry.connectors.verify import WANTED, Page, View, seen


class MySQLSourceVerifyReader(MySQLSource):
    """A source that also reads for a verification, in the snapshot that `changes` opens."""

    def page(self, view: View, after: str | None, up_to: str | None, limit: int) -> Page:
        with self._reader(view, packed=True) as reader:
            page = reader.page(view.table, after, up_to, limit)
        return Page(_finished(view, page.rows), page.cursor)

    def lookup(self, view: View, keys: pa.Table | None) -> pa.Table:
        with self._reader(view) as reader:
            return _finished(view, reader.lookup(view.table.key_columns, keys))

    @contextmanager
    def _reader(self, view: View, *, packed: bool = False) -> Iterator[TableReader]:
        if view.lake_shard is None:
            fields = expressions(view, packed=packed)
        else:
            fields = expressions(replace(view, compared=())) | {seen(c): lake_checksum(c) for c in view.compared}
        with ExitStack() as stack:
            if view.initial_filter:
                fields[WANTED] = f"({' AND '.join(map(bracketed, view.initial_filter))}) IS TRUE"
                stack.enter_context(self._connection.at_time(view.clock))
                stack.enter_context(short_lock_waits(self._connection))
            yield TableReader(self._connection, view.table, fields, [*map(bracketed, view.row_filter)])


def _finished(view: View, rows: pa.Table) -> pa.Table:
    if view.lake_shard is None:
        return rows
    arrays = {field: rows[field].combine_chunks() for field in rows.column_names}
    arrays |= {c.field: MySQLConversion().canonical(c, arrays[c.field]) for c in view.table.key_columns}
    return pa.table(arrays | {seen(c): as_spelled(c, arrays[seen(c)]) for c in view.compared})
