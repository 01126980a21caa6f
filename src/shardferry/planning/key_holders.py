"""Ask source shards which of them has a key, where a target row's own values cannot tell which shard it came from.

That is so for a table that the source places by its parents: the target's copy of the parent may be ahead, behind or
missing. A stream asks while it has the target's row locked, and only those shards whose copy has begun.

- If another shard has the row then, under the same parent, that shard's stream has written it or will write it.
- If it has the key under another parent, the target's row is not its present one. Its log has that change still to
  come, or else its initial filter has left the row out.
- If none has the key, any shard that gets it later logs that, and writes it anew.

The primaries are asked, since they are never behind what a stream has applied.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager

import pyarrow as pa

from shardferry.connectors.source import Selection, Source
from shardferry.model.schema import Column, rows_of, values_of

# Lends a connection to the primary of the source shard of this name.
Primaries = Callable[[str], AbstractContextManager[Source]]
_Row = tuple[bytes | None, ...]


def key_holders(
    primaries: Primaries,
    shards: Iterable[str],
    selection: Selection,
    columns: Sequence[Column],
    counts: Callable[[pa.Table], pa.Table],
    rows: pa.Table,
) -> list[str | None]:
    """For each row, one of the shards that has a row like it in `columns`, which begin with the key. Or else None.

    `counts` picks those of a shard's rows that count.
    """
    key, fields = selection.table.key_columns, [column.field for column in columns]
    asked = values_of(rows, fields)
    holders: dict[_Row, str] = {}

    def read(source: Source, by: Sequence[Column], wanted: Collection[_Row]) -> set[_Row]:
        found = source.read_matching(selection, by, rows_of(fields, wanted))
        return {each for batch in found for each in values_of(counts(batch), fields)}

    for shard in shards:
        if not (wanted := {*asked} - holders.keys()):
            break
        with primaries(shard) as source:
            held = read(source, key, wanted)
            # The others may be spelled in a way that a collation ignores, and then only the server can pair the two.
            others = {each[: len(key)] for each in held - wanted}
            has_same_keys = others <= {each[: len(key)] for each in wanted}
            doubtful = [each for each in wanted - held if not has_same_keys or each[: len(key)] in others]
            held |= {each for each in doubtful if read(source, columns, [each])}
        holders |= dict.fromkeys(held & wanted, shard)
    return [*map(holders.get, asked)]
