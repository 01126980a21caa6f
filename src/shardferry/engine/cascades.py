"""Find the keys of the rows that a foreign key's ON DELETE or ON UPDATE may have changed. MySQL logs none of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from shardferry.connectors.source import Source, Suspects
from shardferry.engine.session import StreamWriter
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import rows_of, values_of
from shardferry.planning.routing import Route


def suspect_keys(
    source: Source, route: Route, writers: Sequence[StreamWriter], suspects: Suspects
) -> Iterator[pa.Table]:
    """The targets know which rows held the values before, and the source knows which hold them now."""
    columns = suspects.columns
    keys_only = route.select(route.table.key_columns)
    for writer in writers:
        for values in _orphaned(source, route, writer, suspects) if suspects.values is None else suspects.values:
            yield from writer.target.keys_matching(route.destination(writer.name), columns, values)
    for values in suspects.values or ():
        yield from source.read_matching(keys_only, columns, values)
    for column in columns if suspects.nulled else ():
        # SET NULL can affect a row that none of these targets has: the NULL may let it pass the filter or move it
        # here from another target, or we may have deleted it because its old value collided in a unique index.
        deciding = [*route.selection.row_filter, *(c.name for c in route.placing), *route.table.unique_columns]
        if any(column.name.lower() in text.lower() for text in deciding):
            yield from source.read_matching(keys_only, [column], rows_of([column.field], [(None,)]))


def _orphaned(source: Source, route: Route, writer: StreamWriter, suspects: Suspects) -> Iterator[pa.Table]:
    """The values that rows on the target hold, and no row on the source does."""
    columns, fields = suspects.columns, [column.field for column in suspects.columns]
    for values in RowBuffer().extend(writer.target.distinct(route.destination(writer.name), columns)):
        missing = set(values_of(values, fields))
        for found in source.read_matching(replace(route.select(columns), row_filter=()), columns, values):
            missing.difference_update(values_of(found, fields))
        yield rows_of(fields, missing)
