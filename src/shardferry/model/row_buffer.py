"""Hold any number of rows in bounded memory, by moving the overflow to a temporary file."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Self

import pyarrow as pa

from shardferry.errors import TransientError

_MEMORY_BYTES = 32 << 20


class Spool:
    """A memory allowance and an overflow file, shared by row buffers. The file has no name, so a crash leaves none."""

    def __init__(self) -> None:
        self._room = _MEMORY_BYTES
        self._file: int | None = None
        self._end = 0

    def put(self, rows: pa.Table) -> "pa.Table | tuple[int, int]":
        if rows.nbytes <= self._room:
            self._room -= rows.nbytes
            return rows
        try:
            return self._overflow(rows)
        except OSError as error:
            raise TransientError(
                f"rows cannot be held in {tempfile.gettempdir()}: {error}", remedy="Make room there, or set TMPDIR."
            ) from error

    def _overflow(self, rows: pa.Table) -> tuple[int, int]:
        if self._file is None:
            with tempfile.TemporaryFile(prefix="shardferry-") as file:
                self._file = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._file)
        start = self._end
        with open(self._file, "wb", closefd=False) as file:
            file.seek(start)
            with pa.ipc.new_stream(file, rows.schema) as writer:
                writer.write_table(rows)
            self._end = file.tell()
        return start, self._end

    def get(self, kept: "pa.Table | tuple[int, int]") -> pa.Table:
        if not isinstance(kept, tuple):
            return kept
        assert self._file is not None
        start, end = kept
        return pa.ipc.open_stream(os.pread(self._file, end - start, start)).read_all()


class RowBuffer:
    """Batches of rows, filled by one thread and then read any number of times, by any thread."""

    def __init__(self, spool: Spool | None = None) -> None:
        self._spool = spool or Spool()
        self._batches: list[pa.Table | tuple[int, int]] = []
        self.rows = 0
        self.bytes = 0

    def append(self, rows: pa.Table) -> None:
        if rows.num_rows:
            self._batches.append(self._spool.put(rows))
            self.rows += rows.num_rows
            self.bytes += value_bytes(rows)

    def extend(self, batches: Iterable[pa.Table]) -> Self:
        for rows in batches:
            self.append(rows)
        return self

    def __iter__(self) -> Iterator[pa.Table]:
        return (self._spool.get(batch) for batch in self._batches)


def value_bytes(rows: pa.Table) -> int:
    """The size of the values alone, without Arrow's offsets."""
    return sum(chunk.total_values_length for column in rows.columns for chunk in column.chunks)
