"""How large a shard's files should be, and when one is better rewritten than given a new deletion vector."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from shardferry.connectors.delta.file_writer import in_key_order
from shardferry.connectors.delta.files import FILE_BYTES, DataFile

_TINY_BYTES = 256 << 10
_SMALL_BYTES, _SMALL_ROWS = 2 << 20, 100_000
# With deletion vectors, a changed row costs about twice the square root of its file's size: see `is_worth_rewriting`.
# So files are cut into pieces of this size, or larger where the shard would get too many.
_PIECE_BYTES, _PIECES_IN_A_SHARD = 1 << 20, 256


@dataclass(frozen=True)
class Layout:
    """The sizes for one source shard's files. Sizes here are those on disk."""

    # None where changes rewrite files. Those are cut only by the size of their rows in memory.
    piece_bytes: int | None = None

    @classmethod
    def of(cls, files: Sequence[DataFile], *, with_vectors: bool) -> Self:
        if not with_vectors:
            return cls()
        return cls(max(_PIECE_BYTES, sum(file.size for file in files) // _PIECES_IN_A_SHARD))

    @property
    def has_vectors(self) -> bool:
        return self.piece_bytes is not None

    def is_small(self, file: DataFile) -> bool:
        limit = _SMALL_BYTES if self.piece_bytes is None else min(_SMALL_BYTES, self.piece_bytes // 2)
        return file.size < limit and file.rows < _SMALL_ROWS

    def absorbs(self, file: DataFile, rows: pa.Table) -> bool:
        """Whether a copy's next rows should be written together with those of its last file."""
        if self.has_vectors:
            return self.is_small(file)
        return file.rows < FILE_BYTES // 500 and (file.size < _TINY_BYTES or file.rows * 2 < rows.num_rows)

    def pieces(self, rows: pa.Table, key: Sequence[str], like: Sequence[DataFile]) -> Iterator[pa.Table]:
        """Cut rows into equal files by key. Files with rows like these tell how well they compress."""
        known_bytes, count = sum(file.size for file in like), 1
        # Tiny files are mostly footer, and tell nothing.
        if self.piece_bytes is not None and known_bytes >= self.piece_bytes // 8:
            size = rows.num_rows * known_bytes // max(1, sum(file.rows for file in like))
            count = max(1, size // self.piece_bytes)
        rows = in_key_order(rows, key) if count > 1 else rows
        length = max(1, -(-rows.num_rows // count))
        for start in range(0, rows.num_rows, length):
            yield rows.slice(start, length)


def is_worth_rewriting(file: DataFile, newly_deleted: int, vector_bytes: int) -> bool:
    """Whether half of the file's rows would be deleted, or its vectors have cost as much as writing it again would.

    Each commit writes the whole vector anew. Their sum is estimated as if all had deleted as many rows as this one.
    """
    deleted = file.rows - file.live_rows + newly_deleted
    return 2 * deleted >= file.rows or vector_bytes * deleted / newly_deleted / 2 >= file.size
