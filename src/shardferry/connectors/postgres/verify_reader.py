"""A PostgreSQL source as a verification reads it."""

from collections.abc import Iterable

import pyarrow as pa

from shardferry.connectors.postgres.connection import quote
from shardferry.connectors.postgres.filters import at_clock, bracketed
from shardferry.connectors.postgres.lake_checksum import as_spelled, lake_value_sql
from shardferry.connectors.postgres.reads import Reader, own_forms
from shardferry.connectors.postgres.source import PostgresSource
from shardferry.connectors.verify import WANTED, Page, View, seen
from shardferry.model.schema import rows_of, values_of


class PostgresVerifyReader(PostgresSource):
    """A source that can also read for a verification, on the same connection and so in the same snapshot."""

    def page(self, view: View, after: str | None, up_to: str | None, limit: int) -> Page:
        chunk = self._viewer(view).chunk(after, limit, up_to)
        return Page(_finished(view, chunk.rows), None if chunk.is_last else chunk.cursor)

    def lookup(self, view: View, keys: pa.Table | None) -> pa.Table:
        reader = self._viewer(view)
        if keys is None:
            return _finished(view, reader.where())
        rows = _finished(view, reader.matching(view.table.key_columns, keys))
        # Two spellings of one key, asked for in different statements, find the same row twice.
        places = {key: place for place, key in enumerate(values_of(rows, view.table.key))}
        return rows if len(places) == rows.num_rows else rows.take(sorted(places.values()))

    def _viewer(self, view: View) -> Reader:
        return Reader(self._connection, view.table, _fields(view), map(bracketed, view.row_filter))


def _fields(view: View) -> dict[str, str]:
    fields = own_forms(view.placing) | {seen(c): lake_value_sql(c.type, quote(c.name)) for c in view.compared}
    if view.initial_filter:
        fields[WANTED] = f"(({' AND '.join(at_clock(each, view.clock) for each in view.initial_filter)}) IS TRUE)::int"
    return fields


def _finished(view: View, batches: Iterable[pa.Table]) -> pa.Table:
    rows = pa.concat_tables([rows_of([*_fields(view)], []), *batches])
    arrays = {field: rows[field].combine_chunks() for field in rows.column_names}
    return pa.table(arrays | {seen(c): as_spelled(c.type, arrays[seen(c)]) for c in view.compared})
