"""Tell which of a lake's rows hold some values, comparing text as the source's collation does."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.delta.codec import RowCodec
from shardferry.model.schema import Column
from shardferry.sharding.collations import equality_key

# In these, bytes below 128 are ASCII. Beyond that, only the source knows any but UTF-8.
_UTF8, _ASCII_BASED = ("utf8", "utf8mb3", "utf8mb4"), ("ascii", "latin1")


def may_hold(codec: RowCodec, rows: pa.Table, columns: Sequence[Column], values: pa.Table) -> pa.Array:
    """A mask of the rows that hold one of `values` in `columns`, and of those for which only the source can tell."""
    is_unknown = pa.repeat(False, rows.num_rows)
    compared = []
    for column in columns:
        ours, wanted = (_comparable(column, table[column.field].combine_chunks()) for table in (rows, values))
        if wanted.null_count > values[column.field].null_count:
            continue
        is_unknown = pc.or_(is_unknown, pc.and_(ours.is_null(), rows[column.field].combine_chunks().is_valid()))
        rows, values = _with(rows, column, ours), _with(values, column, wanted)
        compared.append(column)
    if not compared:
        return pa.repeat(True, rows.num_rows)
    return pc.or_(is_unknown, pc.is_in(codec.ids(rows, compared), codec.ids(values, compared)))


def _with(rows: pa.Table, column: Column, values: pa.Array) -> pa.Table:
    return rows.set_column(rows.column_names.index(column.field), column.field, values)


def _comparable(column: Column, values: pa.Array) -> pa.Array:
    """Values that are equal if the source finds the given ones equal. NULL where that is not known."""
    if column.kind in ("datetime", "timestamp"):
        # A parent's column may have more or fewer digits after the point.
        return pc.replace_substring_regex(values, r"\.\d*$", "")
    if not column.collation or column.kind in ("enum", "set"):
        return values
    key, encoded = equality_key(column.collation), values.dictionary_encode()

    def comparable(value: bytes) -> bytes | None:
        if str(column.collation).endswith("_bin"):
            # It ignores at most trailing spaces, which are made of these bytes in every character set.
            return value.rstrip(b" \0")
        if key and (column.charset in _UTF8 or (column.charset in _ASCII_BASED and value.isascii())):
            return key(value.decode(errors="surrogatepass")).encode(errors="surrogatepass")
        return None

    distinct = [comparable(value) for value in encoded.dictionary.to_pylist()]
    return pa.array(distinct, pa.large_binary()).take(encoded.indices)
