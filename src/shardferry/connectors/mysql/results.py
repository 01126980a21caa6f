"""Decode the rows of a result column by column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.mysql.packets import Block
from shardferry.errors import ServerError

_NULL = 251
# A last column of this name gets all the remaining values of each row undecoded, with their length prefixes.
REST = "\0rest"


def decode_rows(block: Block, names: Sequence[str]) -> pa.Table:
    """Turn a block of text-protocol rows into one binary column per name, with no Python work per value."""
    buffer, bounds = block
    data, shared = np.frombuffer(buffer, np.uint8), pa.py_buffer(buffer)
    edges = np.frombuffer(bounds, np.int64)
    at, ends, count = edges[:-1] + 4, edges[1:], len(bounds) - 1
    even = np.arange(0, 2 * count, 2)
    columns = []
    for name in names:
        if (at >= ends).any():
            raise ServerError("the server sent a row with too few values")
        starts, lengths = (at, ends - at) if name == REST else (at + 1, data.take(at).astype(np.int64))
        nulls = None
        if name != REST and lengths.max() >= _NULL:
            nulls = lengths == _NULL
            _read_long_lengths(data, starts, lengths)
            lengths[nulls] = 0
        if ((lengths < 0) | (lengths > ends - starts)).any():
            raise ServerError("the server sent a value that is longer than its row")
        at = starts + lengths
        # Seen through these offsets, the buffer is an array of value, gap, value, gap...
        offsets = np.empty(2 * count, np.int64)
        offsets[0::2], offsets[1::2] = starts, at
        spread = pa.Array.from_buffers(pa.large_binary(), 2 * count - 1, [None, pa.py_buffer(offsets), shared])
        columns.append(pc.take(spread, pa.array(even, mask=nulls), boundscheck=False))
    if (at != ends).any():
        raise ServerError("the server sent a row with too many values")
    return pa.table(columns, names=list(names))


def _read_long_lengths(data: Any, starts: Any, lengths: Any) -> None:
    """Where the first byte says that the length follows in 2, 3 or 8 bytes, put it in place."""
    for rows, width in [(np.flatnonzero(lengths == first), width) for first, width in ((252, 2), (253, 3), (254, 8))]:
        if rows.size:
            parts = (data.take(starts[rows] + i, mode="clip").astype(np.int64) << (8 * i) for i in range(width))
            lengths[rows] = sum(parts)
            starts[rows] += width
