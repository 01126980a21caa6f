"""The data and vector files of one table. None is ever changed, and readers see it only once a commit adds it."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.fs as arrow_fs
import pyarrow.parquet as pq
from deltalake.exceptions import DeltaError
from deltalake.fs import DeltaStorageHandler
from pyroaring import BitMap64

from shardferry.connectors.delta.atomic import ConditionalStore, create_on_disk, overwrite_on_disk
from shardferry.connectors.delta.location import lake_uri
from shardferry.connectors.delta.origin import Origin, path_name
from shardferry.connectors.delta.vectors import Vector, pack, unpack
from shardferry.errors import ServerError, TableError, TransientError
from shardferry.model.schema import SOURCE_SHARD
from shardferry.model.stored import UNLESS_EMPTY, from_stored, stored, to_stored

# How the name of each folder of data files starts.
DATA_FOLDERS = f"{SOURCE_SHARD}="
# The size of a file's rows in memory. A catch-up rewrites a whole file to change one row, so it is kept small.
FILE_BYTES = 48 << 20
# The most rows in a row group. With deletion vectors, finding a row reads the keys of its group, so groups are small.
LARGE_GROUP_ROWS, SMALL_GROUP_ROWS = 128 * 1024, 4096
# Other Delta writers store view types, which most of Arrow's kernels refuse.
PLAIN_TYPES = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


Positions = np.ndarray[tuple[int], np.dtype[np.int64]]


@stored("path shard size rows stats bounds vector member")
@dataclass(frozen=True)
class DataFile:
    """One Parquet file, which holds rows of one origin."""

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
    member: Annotated[str | None, UNLESS_EMPTY] = None

    @property
    def origin(self) -> Origin:
        return Origin(self.shard, self.member)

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


def is_our_file(path: str) -> bool:
    """Whether the file is named as `FileWriter` names them."""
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


class DamagedVector(TableError):
    """A deletion vector's file no longer holds what the log says."""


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
            raise DamagedVector(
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
            with self.creating(path) as stream:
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
        for folder in [*self._local.glob("*/*"), *self._local.iterdir(), self._local]:
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()

    def require(self, files: Sequence[DataFile]) -> None:
        """Raise TableError if any of these uncommitted files is gone. Another tool's full VACUUM deletes such files."""
        if missing := {file.path for file in files} - self.listing((DATA_FOLDERS,)).keys():
            raise TableError(
                f"{len(missing)} new files have been deleted from {self.uri} before they could be committed",
                remedy="Run `shardferry tables resnapshot` for the table, and vacuum only with `shardferry compact`.",
            )

    @contextmanager
    def creating(self, path: str) -> Iterator[Any]:
        if self._local is None:
            with self._files.open_output_stream(path) as stream:
                yield stream
            return
        target = self._local / path
        # Never the table's own folder, which may have been deleted.
        for parent in reversed(Path(path).parents[:-1]):
            (self._local / parent).mkdir(exist_ok=True)
        with target.open("wb") as file:
            yield file
            # Sync before the commit, so that after a power cut the log does not point at an empty file.
            file.flush()
            os.fsync(file.fileno())
