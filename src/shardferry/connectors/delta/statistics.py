"""The statistics that the Delta log has on each data file. They hold some of its values."""

import datetime
import decimal
import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.model.schema import DELETED_AT, SYNCED_AT

_LONGEST_BOUND = 64
_PLAIN_NAME = re.compile(rf"[^\W_]\w*|{DELETED_AT}|{SYNCED_AT}")


def mean_bytes(column: pa.ChunkedArray) -> float:
    return float(column.nbytes / max(1, len(column)))


def has_exact_bounds(kind: pa.DataType) -> bool:
    """Whether the JSON of Delta's statistics carries values of this type exactly."""
    if pa.types.is_decimal(kind):
        return bool(kind == pa.decimal128(20, 0))
    return not (pa.types.is_floating(kind) or pa.types.is_nested(kind) or pa.types.is_binary(kind))


def bounds_of(column: pa.ChunkedArray) -> tuple[Any, Any] | None:
    """The column's least and greatest value, if Delta's statistics can hold them."""
    if not has_exact_bounds(column.type):
        return None
    if mean_bytes(column) > 4 * _LONGEST_BOUND:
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


def statistics_of(rows: pa.Table) -> dict[str, Any]:
    # Only plain names get statistics, since readers differ on what a dot or a quote means. Delta stops at 32 columns.
    names = [name for name in rows.column_names[:32] if _PLAIN_NAME.fullmatch(name)]
    names = [name for name in names if not pa.types.is_nested(rows[name].type)]
    bounds = {name: found for name in names if (found := bounds_of(rows[name]))}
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
