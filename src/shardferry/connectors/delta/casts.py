"""Give a lake column's values the type that the source's column has got."""

import pyarrow as pa
import pyarrow.compute as pc


def cast(values: pa.ChunkedArray, wanted: pa.DataType) -> pa.ChunkedArray:
    """Raises one of Arrow's errors unless every value fits."""
    if pa.types.is_decimal(values.type) and wanted == pa.string():
        # Arrow would spell a small one as 1E-10.
        return pa.chunked_array([[None if v is None else format(v, "f") for v in values.to_pylist()]], wanted)
    return values.cast(wanted)


def cast_what_fits(values: pa.ChunkedArray, wanted: pa.DataType) -> pa.ChunkedArray:
    """A value that does not fit becomes NULL."""
    if pa.types.is_nested(values.type):
        return _by_halves(values, wanted)
    distinct = values.unique()
    return _by_halves(pa.chunked_array([distinct]), wanted).take(pc.index_in(values, distinct))


def _by_halves(values: pa.ChunkedArray, wanted: pa.DataType) -> pa.ChunkedArray:
    """Arrow casts all of an array or none of it, and does not say which value failed."""
    try:
        return cast(values, wanted)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        if len(values) < 2 or isinstance(error, pa.ArrowNotImplementedError):
            return pa.chunked_array([pa.nulls(len(values), wanted)])
    halves = (_by_halves(half, wanted) for half in (values[: len(values) // 2], values[len(values) // 2 :]))
    return pa.chunked_array([pa.concat_arrays([chunk for half in halves for chunk in half.chunks])])
