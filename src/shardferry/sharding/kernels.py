"""The one-column vindex functions, over whole Arrow columns.

Each takes a large_binary column of MySQL's text form, and whether it is a signed integer column. It gives a
binary array that is null where the value cannot be mapped.
"""

import hashlib
from collections.abc import Callable, Mapping

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, modes

# Triple DES with three equal keys is single DES, which the library does not offer by itself.
_DES = Cipher(TripleDES(bytes(24)), modes.ECB())
_MIRRORED = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
_MAX_UINT = str(2**64 - 1)

_Numbers = npt.NDArray[np.uint64]
_Valid = npt.NDArray[np.bool_]


def hash_ids(column: pa.Array, signed: bool) -> pa.Array:
    numbers, valid = _modulo_2_64(column) if signed else unsigned_numbers(column)
    return _fixed_width(_DES.encryptor().update(numbers.astype(">u8").tobytes()), 8, valid)


def numeric_ids(column: pa.Array, signed: bool) -> pa.Array:
    numbers, valid = unsigned_numbers(column)
    return _fixed_width(numbers.astype(">u8").tobytes(), 8, valid)


def reverse_bits_ids(column: pa.Array, signed: bool) -> pa.Array:
    numbers, valid = unsigned_numbers(column)
    # Little-endian order mirrors the bytes, and the table mirrors the bits of each.
    return _fixed_width(_MIRRORED[numbers.astype("<u8").view(np.uint8)].tobytes(), 8, valid)


def xxhash_ids(column: pa.Array, signed: bool) -> pa.Array:
    digests = np.fromiter(map(xxhash.xxh64_intdigest, values_as_bytes(column)), "<u8", len(column))
    return _fixed_width(digests.tobytes(), 8)


def binary_ids(column: pa.Array, signed: bool) -> pa.Array:
    return column.fill_null(b"").cast(pa.binary())


def binary_md5_ids(column: pa.Array, signed: bool) -> pa.Array:
    return _fixed_width(
        b"".join([hashlib.md5(value, usedforsecurity=False).digest() for value in values_as_bytes(column)]), 16
    )


def null_ids(column: pa.Array, signed: bool) -> pa.Array:
    return _fixed_width(bytes(len(column)), 1)


KERNELS: Mapping[str, Callable[[pa.Array, bool], pa.Array]] = {
    "hash": hash_ids,
    "numeric": numeric_ids,
    "reverse_bits": reverse_bits_ids,
    "xxhash": xxhash_ids,
    "binary": binary_ids,
    "binary_md5": binary_md5_ids,
    "null": null_ids,
}


def unsigned_numbers(column: pa.Array) -> tuple[_Numbers, _Valid]:
    """The column as 64-bit numbers, with zero in place of each value that is not one."""
    # Arrow's cast fails the whole column for one bad value, and reads `0x10` as a number: filter first.
    text = column.view(pa.large_string())
    valid = pc.ascii_is_decimal(text).fill_null(False)
    if (pc.max(pc.binary_length(text)).as_py() or 0) >= len(_MAX_UINT):
        text = pc.ascii_lpad(pc.ascii_ltrim(text, "0"), len(_MAX_UINT), "0")
        fits = pc.and_(pc.equal(pc.binary_length(text), len(_MAX_UINT)), pc.less_equal(text, _MAX_UINT))
        valid = pc.and_kleene(valid, fits)
    if valid.false_count:
        text = pc.if_else(valid, text, "0")
    return text.cast(pa.uint64()).to_numpy(), valid.to_numpy(zero_copy_only=False)


def _modulo_2_64(column: pa.Array) -> tuple[_Numbers, _Valid]:
    """As `unsigned_numbers`, with negative 64-bit numbers taken modulo 2**64."""
    minus = pc.starts_with(column, "-").fill_null(False)
    if not minus.true_count:
        return unsigned_numbers(column)
    numbers, valid = unsigned_numbers(pc.if_else(minus, pc.binary_replace_slice(column, 0, 1, b""), column))
    negative = minus.to_numpy(zero_copy_only=False)
    return np.where(negative, -numbers, numbers), valid & ~(negative & (numbers > 2**63))


def values_as_bytes(column: pa.Array) -> list[bytes]:
    # Through numpy, which makes the Python objects in C; older Arrow versions' to_pylist does not.
    values: list[bytes] = column.fill_null(b"").to_numpy(zero_copy_only=False).tolist()
    return values


def _fixed_width(data: bytes, width: int, valid: _Valid | None = None) -> pa.Array:
    rows = len(data) // width
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    offsets = np.arange(rows + 1, dtype=np.int32) * np.int32(width)
    return pa.Array.from_buffers(pa.binary(), rows, [bitmap, pa.py_buffer(offsets), pa.py_buffer(data)])
