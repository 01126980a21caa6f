"""Write rows as new data files, in key order."""

import json
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardferry.connectors.delta.columns import source_digests
from shardferry.connectors.delta.files import DataFile, Folder
from shardferry.connectors.delta.origin import Origin
from shardferry.connectors.delta.statistics import bounds_of, json_bound, mean_bytes, statistics_of

# In a file's footer: the size of its rows in memory, and as JSON the digests of its computed columns, if it has any.
MEMORY_BYTES_KEY, COMPUTED_KEY = "shardferry.bytes", "shardferry.computed"
# Rows that are wider than this get smaller groups.
_GROUP_ROW_BYTES = 512
# Parquet gives up on a dictionary at 1 MB, so a larger sample would tell no more.
_SAMPLE_ROWS, _SAMPLE_BYTES = 4096, 512 << 10


@dataclass(frozen=True)
class FileWriter:
    """Writes one origin's files, for a table with this `data_schema` and key."""

    folder: Folder
    origin: Origin
    schema: pa.Schema
    key: Sequence[str]

    def write(self, rows: pa.Table) -> DataFile:
        rows = in_key_order(rows, self.key)
        path = f"{self.origin.folder}/{time.time_ns():016x}-{uuid.uuid4().hex[:16]}.parquet"
        memory_bytes = rows.nbytes
        width = max(1, memory_bytes / max(1, rows.num_rows) / _GROUP_ROW_BYTES)
        footer = {MEMORY_BYTES_KEY: str(memory_bytes)}
        if computed := {name: digest for name, digest in source_digests(self.schema).items() if digest}:
            footer[COMPUTED_KEY] = json.dumps(computed)
        with self.folder.creating(path) as stream:
            # For a disk, write to memory first: given a Python file, Arrow waits for the GIL at every page. For an
            # object store, write directly: deltalake's stream does not accept an Arrow buffer.
            sink = pa.BufferOutputStream() if self.folder.is_on_disk else stream
            # zstd, since LZ4 took 40% less time on one wide file but made it 74% larger.
            options = {"compression": "zstd", "use_dictionary": _repetitive(rows), "store_schema": False}
            with pq.ParquetWriter(sink, rows.schema, **options) as writer:
                writer.write_table(rows, row_group_size=max(1, int(self.folder.group_rows / width)))
                writer.add_key_value_metadata(footer)
            size = sink.tell()
            if sink is not stream:
                stream.write(sink.getvalue())
        stats = json.dumps(statistics_of(rows), default=json_bound)
        bounds = bounds_of(rows[self.key[0]]) if self.key else None
        return DataFile(path, self.origin.shard, size, rows.num_rows, stats, bounds, member=self.origin.member)


def _repetitive(rows: pa.Table) -> list[str]:
    """The columns that a dictionary would shrink. Trying one on the others is half the cost of writing a file."""

    def repeats(column: pa.ChunkedArray) -> bool:
        count = max(2, min(_SAMPLE_ROWS, int(_SAMPLE_BYTES / max(1, mean_bytes(column)))))
        sample = column[max(0, len(column) - count) // 2 :][:count]
        return 2 * len(sample.unique()) <= len(sample)

    return [field.name for field in rows.schema if not pa.types.is_nested(field.type) and repeats(rows[field.name])]


def in_key_order(rows: pa.Table, key: Sequence[str]) -> pa.Table:
    if not key or rows.num_rows < 2:
        return rows
    first = rows[key[0]]
    if not first.null_count and pc.all(pc.less(first[:-1], first[1:])).as_py():
        return rows
    keys = pa.table([rows[name] for name in key], names=[f"k{index}" for index in range(len(key))])
    return rows.take(pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]))
