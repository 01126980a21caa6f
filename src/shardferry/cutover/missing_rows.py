"""Count the source's rows that no target shard has, by their keys. It reads them all, so it is the last resort."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

import pyarrow as pa

from shardferry.connectors.registry import open_source
from shardferry.connectors.source import SchemaChanged, Selection, Source
from shardferry.errors import TableError
from shardferry.model.schema import Table, values_of
from shardferry.model.workflow import Keyspace

_KEYS_AT_ONCE = 20_000


def count_missing(source: Keyspace, shards: Sequence[str], table: str, target: Keyspace, name: str) -> int:
    """The rows of `table` on these source shards whose key is in the table `name` on no target shard."""
    with ExitStack() as stack:

        def open_all(keyspace: Keyspace, names: Sequence[str], table: str) -> list[tuple[Source, Table]]:
            primaries = (replace(keyspace.shard(shard), replica=None) for shard in names)
            readers = [stack.enter_context(closing(open_source(primary))) for primary in primaries]
            return [(reader, found) for reader in readers if (found := reader.describe(table))]

        old, new = open_all(source, shards, table), open_all(target, [shard.name for shard in target.shards], name)
        try:
            if len({layout.key for _, layout in (*old, *new)}) > 1 or not all(layout.key for _, layout in old):
                # No key that both sides share tells the rows apart, so only their numbers can be compared.
                ours, theirs = (sum(keys.num_rows for each in side for keys in _keys(*each)) for side in (old, new))
                return max(0, ours - theirs)
            return sum(_count_absent(keys, new) for each in old for keys in _keys(*each))
        except SchemaChanged:
            cause = "it was altered while its rows were compared"
            raise TableError(cause, remedy="Run the command again.", table=name) from None


def _keys(reader: Source, table: Table) -> Iterator[pa.Table]:
    """The first column stands in for a key that the table lacks."""
    selection, cursor = Selection(table, table.key_columns or table.columns[:1]), None
    while True:
        chunk = reader.read_chunk(selection, cursor, _KEYS_AT_ONCE, (), 0)
        yield from chunk.rows
        if chunk.is_last:
            return
        cursor = chunk.cursor


def _count_absent(keys: pa.Table, targets: Sequence[tuple[Source, Table]]) -> int:
    absent = set(values_of(keys, keys.column_names))
    for reader, table in targets:
        for found in reader.read_matching(Selection(table, table.key_columns), table.key_columns, keys):
            absent.difference_update(values_of(found, table.key))
    return len(absent)
