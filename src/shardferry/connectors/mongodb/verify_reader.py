"""A MongoDB source as a verification reads it: by `walked_json`, which the copy seldom uses."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.mongodb import filters
from shardferry.connectors.mongodb.conversion import DOCUMENT, ID
from shardferry.connectors.mongodb.documents import key_in, walked_json
from shardferry.connectors.mongodb.reads import Reader
from shardferry.connectors.mongodb.source import MongoSource, in_batches
from shardferry.connectors.verify import WANTED, Page, View, seen
from shardferry.model.schema import rows_of


class MongoVerifyReader(MongoSource):
    """A source that can also read for a verification."""

    def page(self, view: View, after: str | None, up_to: str | None, limit: int) -> Page:
        end = self._reader(view.table, ()).page_end(after, up_to, limit)
        return Page(self._rows(view, lambda reader: reader.between(after, end or up_to)), end)

    def lookup(self, view: View, keys: pa.Table | None) -> pa.Table:
        if keys is None:
            return self._rows(view, lambda reader: reader.between(None, None))
        wanted = keys[ID.field].unique().to_pylist()
        return self._rows(view, lambda reader: reader.with_keys(wanted))

    def _rows(self, view: View, read: Callable[[Reader], Iterator[bytes]]) -> pa.Table:
        reader = replace(self._reader(view.table, view.row_filter), only_ids=DOCUMENT not in view.compared)
        fields = [ID.field, DOCUMENT.field]
        batches = in_batches(read(reader), fields, lambda raw: (key_in(raw), walked_json(raw)))
        rows = pa.concat_tables([rows_of(fields, []), *batches])
        arrays = {ID.field: rows[ID.field]} | {seen(column): rows[column.field] for column in view.compared}
        if view.initial_filter:
            queries = [*reader.queries, *filters.at_time(view.initial_filter, view.clock)]
            wanted = pa.array(map(key_in, read(replace(reader, queries=queries, only_ids=True))), pa.large_binary())
            arrays[WANTED] = pc.if_else(pc.is_in(rows[ID.field], wanted), b"1", b"0").cast(pa.large_binary())
        return pa.table(arrays)
