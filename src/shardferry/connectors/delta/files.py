"""The data and vector files of one table. None is ever changed, and readers see it only once a commit adds it."""

import datetime
import decimal
import json
import os
import re
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs as arrow_fs
import pyarrow.parquet as pq
from deltalake.exceptions import DeltaError
from deltalake.fs import DeltaStorageHandler
from pyroaring import BitMap64

from shardferry.connectors.delta.atomic import ConditionalStore, create_on_disk, overwrite_on_disk
from shardferry.connectors.delta.location import lake_uri
from shardferry.connectors.delta.vectors import Vector, pack, unpack
from shardferry.errors import ServerError, TableError, TransientError
from shardferry.model.stored import from_stored, stored, to_stored

SHARD = "_source_shard"
# The size of a file's rows in memory. A catch-up rewrites a whole file to change one row, so it is kept small.
FILE_BYTES = 48 << 20
# The most rows in a row group. With deletion vectors, finding a row reads the keys of its group, so groups are small.
LARGE_GROUP_ROWS, SMALL_GROUP_ROWS = 128 * 1024, 4096
# Rows that are wider than this get smaller groups.
_GROUP_ROW_BYTES = 512
# Names the size of a file's rows in memory, in its footer.
MEMORY_BYTES_KEY = "shardferry.bytes"
# Other Delta writers store view types, which most of Arrow's kernels refuse.
PLAIN_TYPES = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
_LONGEST_BOUND = 64
# Parquet gives up on a dictionary at 1 MB, so a larger sample would tell no more.
_SAMPLE_ROWS, _SAMPLE_BYTES = 4096, 512 << 10


Positions = np.ndarray[tuple[int], np.dtype[np.int64]]


@stored("path shard size rows stats bounds vector")
@dataclass(frozen=True)
class DataFile:
    """One Parquet file, which holds rows of one source shard."""

    path: str
    shard: str
    size: int
    # With the deleted ones.
    rows: int
    # Delta's statistics as JSON. Only a file that is not yet committed has them here.
    stats: str = field(default="", compare=False)
    # The least and greatest value in the first key column, where known.
    bounds: tuple[Any, Any] | None = field(default=None, compare=False)
    vector: Vector | None = None

    @property
    def live_rows(self) -> int:
        return self.rows - (self.vector.rows if self.vector else 0)

    def to_json(self) -> dict[str, Any]:
        """The stored form of a staged file. It never has a vector, and its bounds are in `stats`."""
        assert self.vector is None
        return {name: value for name, value in to_stored(self).items() if name not in ("bounds", "vector")}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], key: str | None = None) -> Self:
        """Bounds in the column `key` are restored only if they are integers, since JSON changes the other types."""
        file = from_stored(cls, data)
        stats = json.loads(file.stats)
        least, greatest = stats["minValues"].get(key), stats["maxValues"].get(key)
        return replace(file, bounds=(least, greatest)) if isinstance(least, int) else file


def path_name(name: str) -> str:
    """A table's or shard's name as one harmless path segment. Distinct names stay distinct."""
    # A folder named _delta_log would make a table of the lake itself.
    return re.sub(r"(?i)^\.|^_(?=delta_log$)|[^\w.\- $]|[. ]$", lambda odd: f"@{ord(odd[0]):04x}", name)


def is_our_file(path: str) -> bool:
    """Whether the file is named as `Folder.write` names them."""
    return re.search(r"/[0-9a-f]{16}-[0-9a-f]{16}\.parquet$", path) is not None


@contextmanager
def storage_errors(uri: str) -> Iterator[None]:
    """Turn the errors of deltalake and of the file system into ours."""
    try:
        yield
    except (DeltaError, OSError) as error:
        # The client's messages can run to a page, and have a terminal's colours.
        text = " ".join(re.sub(r"\x1b\[[\d;]*m", "", str(error)).split())[:400]
        is_refusal = isinstance(error, PermissionError | NotADirectoryError) or re.search(
            r"\b40[13]\b|NoSuchBucket|Permission denied|Not a directory|Unsupported|Invalid", text
        )
        if is_refusal:
            raise ServerError(f"{uri}: {text}", remedy="Check the lake's path and the credentials for it.") from None
        raise TransientError(f"{uri}: {text}") from None


class Folder:
    """One table's folder, on a disk or in an object store."""

    def __init__(self, lake: str, table: str, group_rows: int = LARGE_GROUP_ROWS) -> None:
        self.uri, self.group_rows = f"{lake_uri(lake)}/{path_name(table)}", group_rows
        self._local = None if "://" in lake else Path(self.uri)

    @cached_property
    def _files(self) -> Any:
        if self._local:
            return arrow_fs.SubTreeFileSystem(self.uri, arrow_fs.LocalFileSystem())
        return arrow_fs.PyFileSystem(DeltaStorageHandler(self.uri))

    @cached_property
    def _conditional(self) -> ConditionalStore:
        return ConditionalStore(self.uri)

    @property
    def is_on_disk(self) -> bool:
        return self._local is not None

    @contextmanager
    def parquet(self, path: str) -> Iterator[pq.ParquetFile]:
        with self._files.open_input_file(path) as stream, pq.ParquetFile(stream) as parquet:
            yield parquet

    def read(self, file: DataFile, columns: Sequence[str] | None = None) -> pa.Table:
        """The file's live rows. Columns that it lacks are left out: it may have been written before they were added."""
        return self.read_groups(file, None, columns)[0]

    def read_groups(
        self, file: DataFile, groups: Sequence[int] | None, columns: Sequence[str] | None = None
    ) -> tuple[pa.Table, Positions]:
        """As `read`, of these row groups or of all. Also returns each row's position in the file."""
        with self.parquet(file.path) as parquet:
            held = parquet.schema_arrow.names
            names = [name for name in columns or held if name in held]
            # Parquet's reader takes a dot in a name for a path into a struct, so then all columns are read.
            wanted = None if any("." in name for name in names) else names
            every = range(parquet.num_row_groups)
            starts = np.cumsum([0, *(parquet.metadata.row_group(group).num_rows for group in every)])
            chosen = every if groups is None else groups
            rows = parquet.read_row_groups(chosen, wanted, use_threads=False).select(names)
        positions = np.concatenate([starts[:0], *(np.arange(starts[group], starts[group + 1]) for group in chosen)])
        if PLAIN_TYPES.keys() & set(rows.schema.types):
            rows = rows.cast(
                pa.schema([(field.name, PLAIN_TYPES.get(field.type, field.type)) for field in rows.schema])
            )
        if file.vector is None:
            return rows, positions
        is_live = np.ones(starts[-1], bool)
        is_live[np.asarray(self.deleted(file).to_array(), np.int64)] = False
        return rows.filter(is_live[positions]), positions[is_live[positions]]

    def deleted(self, file: DataFile) -> BitMap64:
        """The positions of the file's deleted rows."""
        if (vector := file.vector) is None:
            return BitMap64()
        if vector.path is None:
            raise self.foreign_vectors()
        with self._files.open_input_file(vector.path) as stream:
            stream.seek(vector.offset)
            positions = unpack(stream.read(vector.stored_size))
        if positions is None or len(positions) != vector.rows:
            raise TableError(
                f"the deletion vector {self.uri}/{vector.path} is damaged",
                remedy="Run `shardferry tables resnapshot` for the table.",
            )
        return positions

    def foreign_vectors(self) -> TableError:
        return TableError(
            f"another writer has deleted rows from {self.uri} with deletion vectors",
            remedy="Delete that folder to copy the table anew.",
        )

    def write_vectors(self, deleted: Mapping[DataFile, BitMap64]) -> list[DataFile]:
        """Write one vector file. Returns the data files, each with its new vector in place of any that it had."""
        path, content, vectors = pack([*deleted.values()])
        if self._local:
            with self._creating(path) as stream:
                stream.write(content)
        else:
            # deltalake's stream takes no bytes from Python. The name is new, so only this very write can have made it.
            self._conditional.create(path, content)
        return [replace(file, vector=vector) for file, vector in zip(deleted, vectors)]

    def create_if_absent(self, path: str, content: bytes) -> bool:
        """Returns False if another writer came first. No other writer may have the same content."""
        if self._local:
            return create_on_disk(self._local, path, content)
        return self._conditional.create(path, content) or self.read_bytes(path) == content

    def overwrite(self, path: str, content: bytes) -> None:
        if self._local:
            overwrite_on_disk(self._local, path, content)
        else:
            self._conditional.overwrite(path, content)

    def read_bytes(self, path: str) -> bytes | None:
        """None if there is no such file."""
        try:
            with self._files.open_input_file(path) as stream:
                return bytes(stream.read())
        except FileNotFoundError:
            return None

    def write(self, shard: str, rows: pa.Table, key: Sequence[str]) -> DataFile:
        rows = in_key_order(rows, key)
        path = f"{SHARD}={path_name(shard).replace(' ', '@0020')}/{time.time_ns():016x}-{uuid.uuid4().hex[:16]}.parquet"
        memory_bytes = rows.nbytes
        width = max(1, memory_bytes / max(1, rows.num_rows) / _GROUP_ROW_BYTES)
        with self._creating(path) as stream:
            # For a disk, write to memory first: given a Python file, Arrow waits for the GIL at every page. For an
            # object store, write directly: deltalake's stream does not accept an Arrow buffer.
            sink = pa.BufferOutputStream() if self._local else stream
            options = {"compression": "zstd", "use_dictionary": _repetitive(rows), "store_schema": False}
            with pq.ParquetWriter(sink, rows.schema, **options) as writer:
                writer.write_table(rows, row_group_size=max(1, int(self.group_rows / width)))
                writer.add_key_value_metadata({MEMORY_BYTES_KEY: str(memory_bytes)})
            size = sink.tell()
            if sink is not stream:
                stream.write(sink.getvalue())
        stats = _statistics(rows)
        bounds = _bounds(rows[key[0]]) if key else None
        return DataFile(path, shard, size, rows.num_rows, json.dumps(stats, default=json_bound), bounds)

    def listing(self, folders: tuple[str, ...] | None = None) -> dict[str, float]:
        """Every file, or those in the folders whose names start so, with the time when it was written."""
        if self._local and not self._local.is_dir():
            return {}
        if folders is None:
            return self.listing_under("")
        top = self._files.get_file_info(arrow_fs.FileSelector("", allow_not_found=True))
        chosen = [info.path for info in top if not info.is_file and info.path.startswith(folders)]
        return {path: written for folder in chosen for path, written in self.listing_under(folder).items()}

    def listing_under(self, folder: str) -> dict[str, float]:
        found = self._files.get_file_info(arrow_fs.FileSelector(folder, allow_not_found=True, recursive=True))
        return {info.path: info.mtime.timestamp() for info in found if info.is_file}

    def has(self, path: str) -> bool:
        return bool(self._files.get_file_info(path).is_file)

    def delete(self, path: str) -> None:
        """A stream's vacuum and `compact` may both delete a file, so it is no error if it is gone."""
        if self._local:
            (self._local / path).unlink(missing_ok=True)
        else:
            self._files.delete_file(path)

    def prune(self) -> None:
        """Remove the empty folders that deleting files leaves on a disk."""
        if self._local is None:
            return
        for folder in [*self._local.iterdir(), self._local]:
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()

    def require(self, files: Sequence[DataFile]) -> None:
        """Raise TableError if any of these uncommitted files is gone. Another tool's full VACUUM deletes such files."""
        if missing := {file.path for file in files} - self.listing((f"{SHARD}=",)).keys():
            raise TableError(
                f"{len(missing)} new files have been deleted from {self.uri} before they could be committed",
                remedy="Run `shardferry tables resnapshot` for the table, and vacuum only with `shardferry compact`.",
            )

    @contextmanager
    def _creating(self, path: str) -> Iterator[Any]:
        if self._local is None:
            with self._files.open_output_stream(path) as stream:
                yield stream
            return
        target = self._local / path
        target.parent.mkdir(exist_ok=True)
        with target.open("wb") as file:
            yield file
            # Sync before the commit, so that after a power cut the log does not point at an empty file.
            file.flush()
            os.fsync(file.fileno())


def _repetitive(rows: pa.Table) -> list[str]:
    """The columns that a dictionary would shrink. Trying one on the others is half the cost of writing a file."""

    def repeats(column: pa.ChunkedArray) -> bool:
        count = max(2, min(_SAMPLE_ROWS, int(_SAMPLE_BYTES / max(1, _mean_bytes(column)))))
        sample = column[max(0, len(column) - count) // 2 :][:count]
        return 2 * len(sample.unique()) <= len(sample)

    return [field.name for field in rows.schema if not pa.types.is_nested(field.type) and repeats(rows[field.name])]


def _mean_bytes(column: pa.ChunkedArray) -> float:
    return float(column.nbytes / max(1, len(column)))


def in_key_order(rows: pa.Table, key: Sequence[str]) -> pa.Table:
    if not key or rows.num_rows < 2:
        return rows
    first = rows[key[0]]
    if not first.null_count and pc.all(pc.less(first[:-1], first[1:])).as_py():
        return rows
    keys = pa.table([rows[name] for name in key], names=[f"k{index}" for index in range(len(key))])
    return rows.take(pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]))


def has_exact_bounds(kind: pa.DataType) -> bool:
    """Whether the JSON of Delta's statistics carries values of this type exactly."""
    if pa.types.is_decimal(kind):
        return bool(kind == pa.decimal128(20, 0))
    return not (pa.types.is_floating(kind) or pa.types.is_nested(kind) or pa.types.is_binary(kind))


def _bounds(column: pa.ChunkedArray) -> tuple[Any, Any] | None:
    """The column's least and greatest value, if Delta's statistics can hold them."""
    if not has_exact_bounds(column.type):
        return None
    if _mean_bytes(column) > 4 * _LONGEST_BOUND:
        return None  # Hardly ever short enough, and not worth the search.
    least, greatest = (bound.as_py() for bound in pc.min_max(column).values())
    if least is None or (isinstance(least, str) and max(len(least), len(greatest)) > _LONGEST_BOUND):
        return None
    if isinstance(least, decimal.Decimal) and not -(2**63) <= least <= greatest < 2**64:
        return None
    if isinstance(least, datetime.datetime):
        # The log holds milliseconds, so round outwards.
        if greatest.year == datetime.MAXYEAR:
            return None
        least -= datetime.timedelta(microseconds=least.microsecond % 1000)
        greatest += datetime.timedelta(microseconds=-greatest.microsecond % 1000)
    return least, greatest


def _statistics(rows: pa.Table) -> dict[str, Any]:
    # Only plain names get statistics, since readers differ on what a dot or a quote means. Delta stops at 32 columns.
    names = [name for name in rows.column_names[:32] if re.fullmatch(r"[^\W_]\w*", name)]
    names = [name for name in names if not pa.types.is_nested(rows[name].type)]
    bounds = {name: found for name in names if (found := _bounds(rows[name]))}
    return {
        "numRecords": rows.num_rows,
        "minValues": {name: least for name, (least, _) in bounds.items()},
        "maxValues": {name: greatest for name, (_, greatest) in bounds.items()},
        "nullCount": {name: rows[name].null_count for name in names},
    }


def json_bound(value: datetime.date | decimal.Decimal) -> int | str:
    if isinstance(value, datetime.datetime):
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return value.isoformat() if isinstance(value, datetime.date) else int(value)
