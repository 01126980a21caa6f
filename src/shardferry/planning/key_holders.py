"""Ask source shards which of them has a key, where a target row's own values cannot tell which shard it came from.

That is so for a table that the source places by its parents: the target's copy of the parent may be ahead, behind or
missing. A stream asks while it has the target's row locked, and only the shards whose copy has begun. If one has the
key then, the row is left to that shard's stream. If none has, any shard that gets the key later writes it anew.

The key alone decides, whatever the row's values: a row that is deleted by mistake may be in no log that brings it back.

The primaries are asked, since they are never behind what a stream has applied.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager

import pyarrow as pa

from shardferry.connectors.source import Selection, Source
from shardferry.model.schema import Table, rows_of, values_of

# Lends a connection to the primary of the source shard of this name.
Primaries = Callable[[str], AbstractContextManager[Source]]
_Key = tuple[bytes | None, ...]


def key_holders(
    primaries: Primaries,
    selections: Mapping[str, Selection],
    table: Table,
    counts: Callable[[pa.Table], pa.Table],
    rows: pa.Table,
) -> list[str | None]:
    """For each row, a shard whose selection has its key, or None. `counts` picks those of their rows that count."""
    key = table.key
    keys = values_of(rows, key)
    holders: dict[_Key, str] = {}

    def read(source: Source, shard: str, wanted: Iterable[_Key]) -> set[_Key]:
        found = source.read_matching(selections[shard], table.key_columns, rows_of(key, [*wanted]))
        return {each for batch in found for each in values_of(counts(batch), key)}

    for shard in selections:
        if not (wanted := {*keys} - holders.keys()):
            break
        with primaries(shard) as source:
            held = read(source, shard, wanted)
            if held - wanted:
                # A key is spelled in another way that its collation ignores, and only the server can pair the two.
                held |= {each for each in wanted - held if read(source, shard, [each])}
        holders |= dict.fromkeys(held, shard)
    return [*map(holders.get, keys)]
