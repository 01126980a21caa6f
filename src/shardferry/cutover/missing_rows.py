"""Count the source's rows that no target shard has. It reads every key, so it is the last resort."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import pyarrow as pa

from shardferry.connectors.source import SchemaChanged, Selection, Source
from shardferry.cutover.shard_reads import open_primary
from shardferry.errors import TableError
from shardferry.model.schema import Table, values_of
from shardferry.model.workflow import Keyspace

_KEYS_PER_CHUNK = 20_000


def count_missing(source: Keyspace, shards: Sequence[str], table: str, target: Keyspace, name: str) -> int:
    """The rows of `table` on these source shards whose key is in the table `name` on no target shard."""
    with ExitStack() as stack:

        def open_all(keyspace: Keyspace, names: Sequence[str], table: str) -> list[tuple[Source, Table]]:
            readers = [stack.enter_context(open_primary(keyspace.shard(shard))) for shard in names]
            return [(reader, found) for reader in readers if (found := reader.describe(table))]

        sources = open_all(source, shards, table)
        targets = open_all(target, [shard.name for shard in target.shards], name)
        try:
            has_shared_key = len({schema.key for _, schema in (*sources, *targets)}) <= 1
            if not has_shared_key or not all(schema.key for _, schema in sources):
                # The sides share no key, so only their row counts can be compared.
                return max(0, _count(sources) - _count(targets))
            return sum(_count_absent(keys, targets) for each in sources for keys in _keys(*each))
        except SchemaChanged:
            cause = "it was altered while its rows were compared"
            raise TableError(cause, remedy="Run the command again.", table=name) from None


def _keys(reader: Source, table: Table) -> Iterator[pa.Table]:
    """Every row's key, in batches. For a table with no key, its first column."""
    selection, cursor = Selection(table, table.key_columns or table.columns[:1]), None
    while True:
        chunk = reader.read_chunk(selection, cursor, _KEYS_PER_CHUNK, (), 0)
        yield from chunk.rows
        if chunk.is_last:
            return
        cursor = chunk.cursor


def _count(shards: Sequence[tuple[Source, Table]]) -> int:
    return sum(keys.num_rows for each in shards for keys in _keys(*each))


def _count_absent(keys: pa.Table, targets: Sequence[tuple[Source, Table]]) -> int:
    absent = set(values_of(keys, keys.column_names))
    for reader, table in targets:
        for found in reader.read_matching(Selection(table, table.key_columns), table.key_columns, keys):
            absent.difference_update(values_of(found, table.key))
    return len(absent)
