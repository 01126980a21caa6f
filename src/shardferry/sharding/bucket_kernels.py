"""The applications' own sharding functions, over whole Arrow columns of MySQL's text form."""

import re
import zlib
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from shardferry.sharding.kernels import unsigned_numbers, values_as_bytes

# Python refuses to read longer numbers.
_INTEGER = re.compile(rb"-?[0-9]{1,4000}")

Numbers = npt.NDArray[np.uint64]
Mask = npt.NDArray[np.bool_]


@dataclass(frozen=True)
class Integers:
    """A column read as whole numbers. Where `valid` is false, the value is in `huge` or is no number."""

    magnitudes: Numbers
    negative: Mask
    valid: Mask
    # By row, the numbers that fit no BIGINT, signed or unsigned.
    huge: dict[int, int]

    @property
    def twos_complement(self) -> Numbers:
        return np.where(self.negative, -self.magnitudes, self.magnitudes)

    def fit(self, bits: int) -> Mask:
        """Which are valid, and lie in the range of a signed integer of so many bits."""
        return self.valid & (self.magnitudes < np.uint64(2 ** (bits - 1)) + self.negative)


def read_integers(column: pa.Array) -> Integers:
    minus = pc.starts_with(column, "-").fill_null(False)
    digits = pc.if_else(minus, pc.binary_replace_slice(column, 0, 1, b""), column) if minus.true_count else column
    magnitudes, valid = unsigned_numbers(digits)
    negative = minus.to_numpy(zero_copy_only=False) & (magnitudes > 0)
    valid = valid & ~(negative & (magnitudes > 2**63))
    others = np.flatnonzero(~valid & column.is_valid().to_numpy(zero_copy_only=False))
    texts = zip(others.tolist(), column.take(others).to_pylist())
    return Integers(magnitudes, negative, valid, {row: int(text) for row, text in texts if _INTEGER.fullmatch(text)})


def remainders(column: pa.Array, count: int, negative: str | None) -> tuple[Numbers, Mask]:
    """`negative` is `floor`, `abs`, or None to leave negative numbers unmapped."""
    numbers = read_integers(column)
    found, valid = numbers.magnitudes % np.uint64(count), numbers.valid.copy()
    if negative == "floor":
        found = np.where(numbers.negative, (np.uint64(count) - found) % np.uint64(count), found)
    elif negative is None:
        valid &= ~numbers.negative
    for row, number in numbers.huge.items():
        found[row] = (abs(number) if negative == "abs" else number) % count
        valid[row] = number > 0 or negative is not None
    return found, valid


def crc32_values(column: pa.Array) -> tuple[Numbers, Mask]:
    checksums = np.fromiter(map(zlib.crc32, values_as_bytes(column)), np.uint64, len(column))
    return checksums, column.is_valid().to_numpy(zero_copy_only=False)


def java_hash_values(column: pa.Array, java_type: str) -> tuple[Numbers, Mask]:
    """The absolute value of hashCode. It is taken in 64 bits, so that Integer.MIN_VALUE has one."""
    if java_type == "string":
        codes, valid = _string_hash_codes(column)
    else:
        numbers = read_integers(column)
        bits, valid = numbers.twos_complement, numbers.fit(32 if java_type == "int" else 64)
        codes = (bits if java_type == "int" else bits ^ (bits >> np.uint64(32))).astype(np.uint32)
    return np.abs(codes.view(np.int32).astype(np.int64)).astype(np.uint64), valid


def _string_hash_codes(column: pa.Array) -> tuple[npt.NDArray[np.uint32], Mask]:
    """Over a text's n UTF-16 code units, the sum of unit i times 31 ** (n - 1 - i), in 32 bits."""
    valid, texts = column.is_valid().to_numpy(zero_copy_only=False), values_as_bytes(column)
    if not (joined := b"".join(texts)).isascii():
        # Java's drivers also put U+FFFD in the place of what is not UTF-8.
        texts = [text.decode(errors="replace").encode("utf-16-le") for text in texts]
    units = np.frombuffer(joined, np.uint8) if joined.isascii() else np.frombuffer(b"".join(texts), "<u2")
    lengths = np.fromiter(map(len, texts), np.int64, len(texts)) // units.itemsize
    ends = np.cumsum(lengths)
    powers = np.cumprod([1, *[31] * int(lengths.max(initial=0))], dtype=np.uint32)
    terms = units * powers[np.repeat(ends - 1, lengths) - np.arange(len(units))]
    sums = np.concatenate([np.zeros(1, np.uint32), np.cumsum(terms, dtype=np.uint32)])
    return sums[ends] - sums[ends - lengths], valid
