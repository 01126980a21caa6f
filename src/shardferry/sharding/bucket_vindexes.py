"""The vindexes of applications that shard by themselves. Each gives a bucket, which one shard owns."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from shardferry.errors import ConfigError
from shardferry.model.limits import MAX_BUCKETS
from shardferry.model.schema import Column
from shardferry.sharding import bucket_kernels
from shardferry.sharding.buckets import NO_SHARD, BucketMap, Ownership, sharing_remainders, sharing_values, text_key
from shardferry.sharding.collations import SUPPORTED, equality_key
from shardferry.sharding.vindexes import Vindex

# The vindex types that give a bucket, and the parameters of each.
BUCKET_PARAMS: Mapping[str, tuple[str, ...]] = {
    "identity": (),
    "mod": ("count", "negative"),
    "crc32": ("count",),
    "java_hash": ("count", "type"),
}
_CHOICES = {"negative": ("floor", "abs"), "type": ("int", "long", "string")}

_INTEGER_TYPE = re.compile(r"((tiny|small|medium|big)?int(eger|[248])?|year)\b|(decimal|numeric)\(\d+(, ?0)?\)")
_TEXT_TYPE = re.compile(r"n?(var)?char|(tiny|medium|long)?text|enum|uuid")
_BYTES_TYPE = re.compile(r"(var)?binary|(tiny|medium|long)?blob")
# Further types that the server prints in one way only, whatever the session's settings.
_PRINTED_TYPE = re.compile(r"(decimal|date|datetime|time|set)\b")

_Shards = npt.NDArray[np.int64]


@dataclass(frozen=True)
class Bucketed(Vindex):
    """A vindex that gives each row a bucket, and then the keyspace id that stands for the bucket's shard."""

    # None for `identity`.
    count: int | None = None
    negative: str | None = None
    java_type: str | None = None
    # None in a keyspace of one shard, which owns everything and needs no vindex.
    ownership: Ownership | None = None
    # For `identity`, in a table's plan: whether its column holds text, and how that is compared.
    compares_text: bool = False
    collation: str | None = None

    @property
    def identity(self) -> str:
        comparison = f"text:{self.collation}" if self.compares_text else ""
        return f"{self.type}[{self.count or ''},{self.negative or self.java_type or comparison},{self._owns.digest}]"

    @property
    def params(self) -> dict[str, int | str]:
        given = {"count": self.count, "negative": self.negative, "type": self.java_type}
        return {name: value for name, value in given.items() if value is not None}

    def hashes_text(self, index: int) -> bool:
        return self.type == "crc32" or self.java_type == "string"

    def form_of(self, column: Column) -> Column:
        """MySQL's CRC32 takes a text's bytes in the column's own character set."""
        is_text = column.charset and column.kind not in ("enum", "set") and not column.is_coded
        return column if self.type == "crc32" and is_text else column.text()

    def for_columns(self, columns: Sequence[Column]) -> Self:
        [column] = columns
        kind = column.type.lower()
        is_integer, is_text = bool(_INTEGER_TYPE.match(kind)), bool(_TEXT_TYPE.match(kind))
        is_bytes = bool(_BYTES_TYPE.match(kind))
        if self.type == "crc32":
            # An ENUM's labels are read as UTF-8, which are other bytes than the column's unless they are ASCII.
            is_recoded = column.kind in ("enum", "set") and not _is_same_in_utf8(column)
            fits = (is_integer or is_text or is_bytes or bool(_PRINTED_TYPE.match(kind))) and not is_recoded
            takes = "integers, decimals, dates, texts and bytes, and an ENUM or SET in UTF-8"
        elif self.type == "identity":
            fits, takes = is_integer or is_text or is_bytes, "integers, texts and bytes"
        elif self.java_type == "string":
            fits, takes = is_integer or is_text, "texts and integers"
        else:
            fits, takes = is_integer or (is_text and column.kind not in ("enum", "uuid")), "integers, also as text"
        if not fits:
            raise ConfigError(
                f"{column.name} is {column.type}, which the {self.type} vindex cannot take",
                remedy=f"It takes {takes}. Give the table a rule with another column or vindex.",
            )
        return self._comparing(column, as_text=not is_integer) if self.type == "identity" else self

    def _comparing(self, column: Column, *, as_text: bool) -> Self:
        if as_text and equality_key(column.collation) is None:
            raise ConfigError(
                f"{column.name} has the collation {column.collation}, under which the identity vindex cannot compare",
                remedy=f"Shard by another column, or give it one of these: {SUPPORTED}.",
            )
        bound = replace(self, compares_text=as_text, collation=column.collation if as_text else None)
        try:
            bound.buckets()
        except ConfigError as error:
            raise ConfigError(f"{column.name} is {column.type}, and at {error.cause}", remedy=error.remedy) from None
        return bound

    def buckets(self) -> BucketMap:
        return self._owns.as_texts(self.collation) if self.compares_text else self._owns.as_integers

    def remedy_for(self, value: bytes, where: str) -> str:
        """What else than correcting it would let the vindex map this value. It reads on from a sentence."""
        is_integer = re.fullmatch(rb"-?[0-9]+", value)
        if self.type == "identity":
            return f', or add the value or "*" to a shard\'s `owns` {where}: no shard owns it'
        if self.type == "mod" and is_integer:
            return f", or add `negative: floor` or `negative: abs` to the rule's params {where}"
        return f": it is out of the range of Java's {self.java_type}" if is_integer else ": it is no integer"

    def is_like(self, other: Vindex) -> bool:
        """Whether the two differ at most in their counts and shards."""
        return isinstance(other, Bucketed) and replace(other, count=self.count, ownership=self.ownership) == self

    def shards_sharing_rows(self, other: Self) -> set[tuple[int, int]]:
        """The pairs of a shard of ours and one of theirs, by index, that can hold the same row. See `is_like`."""
        if self.count is None or other.count is None:
            return sharing_values(self.buckets(), other.buckets())
        return sharing_remainders(self.buckets().shards_below(self.count), other.buckets().shards_below(other.count))

    def ids(self, columns: Sequence[pa.Array], signed: Sequence[bool], rows: int) -> pa.Array:
        shards = self._shards_by_value(columns[0]) if self.count is None else self._shards(columns[0], self.count)
        return self._owns.ids.take(pa.array(shards, mask=shards == NO_SHARD))

    def _shards(self, column: pa.Array, count: int) -> _Shards:
        if self.type == "mod":
            numbers, valid = bucket_kernels.remainders(column, count, self.negative)
        elif self.java_type:
            numbers, valid = bucket_kernels.java_hash_values(column, self.java_type)
        else:
            numbers, valid = bucket_kernels.crc32_values(column)
        return np.where(valid, _shards_below(self.buckets(), count)[numbers % np.uint64(count)], NO_SHARD)

    def _shards_by_value(self, column: pa.Array) -> _Shards:
        buckets = self.buckets()
        if self.compares_text:
            key, encoded = text_key(self.collation), column.dictionary_encode()
            texts = (value.decode(errors="surrogateescape") for value in encoded.dictionary.to_pylist())
            distinct = np.array([*(buckets.shard_of(key(text)) for text in texts), NO_SHARD])
            return distinct[encoded.indices.fill_null(-1).to_numpy()]  # type: ignore[no-any-return]
        numbers = bucket_kernels.read_integers(column)
        shards = _look_up(buckets, numbers.magnitudes)
        if numbers.negative.any():
            shards = np.where(numbers.negative, _look_up(buckets, numbers.twos_complement.view(np.int64)), shards)
        shards[~numbers.valid] = NO_SHARD
        for row, number in numbers.huge.items():
            shards[row] = buckets.shard_of(number)
        return shards

    @property
    def _owns(self) -> Ownership:
        assert self.ownership is not None
        return self.ownership


def build_bucket_vindex(kind: str, params: Mapping[str, str], *, columns: int, ownership: Ownership | None) -> Bucketed:
    """Raises ConfigError for wrong parameters."""
    if columns != 1:
        raise ConfigError(f"the {kind} vindex takes one column, not {columns}", remedy="Name it under `column`.")
    for name, choices in _CHOICES.items():
        if name in params and params[name].lower() not in choices:
            raise ConfigError(f"{name} cannot be {params[name]!r}", remedy=f"Set it to {' or '.join(choices)}.")
    if kind == "java_hash" and "type" not in params:
        raise ConfigError(
            "the java_hash vindex needs a type, since Java's Integer, Long and String hash one value differently",
            remedy="Under `params`, set type to int, long or string, as the application has it.",
        )
    count = params.get("count", "")
    if kind != "identity" and not (re.fullmatch("[0-9]{1,9}", count) and 1 <= int(count) <= MAX_BUCKETS):
        raise ConfigError(
            f"the {kind} vindex needs a count from 1 to {MAX_BUCKETS:,}",
            remedy="Write the number of buckets, as in `params: {count: 4}`.",
        )
    negative, java_type = (params[name].lower() if name in params else None for name in _CHOICES)
    # CRC32 is computed as MySQL does, over ZEROFILL's padding too.
    return Bucketed(kind, int(count) if count else None, negative, java_type, ownership, keeps_zeros=kind == "crc32")


def _is_same_in_utf8(column: Column) -> bool:
    charset = column.charset or "utf8"
    return charset.startswith("utf8") or (column.type.isascii() and not charset.startswith(("ucs", "utf")))


@lru_cache(maxsize=16)
def _shards_below(buckets: BucketMap, count: int) -> _Shards:
    return np.array(buckets.shards_below(count))


def _look_up(buckets: BucketMap, numbers: npt.NDArray[np.uint64 | np.int64]) -> _Shards:
    starts, shards = _steps(buckets, numbers.dtype)
    return shards[np.searchsorted(starts, numbers, side="right") - 1]


@lru_cache(maxsize=16)
def _steps(buckets: BucketMap, kind: np.dtype[np.integer]) -> tuple[npt.NDArray[np.integer], _Shards]:
    """The numbers of this type at which the shard can change, and the shard from each of them on."""
    limits = np.iinfo(kind)
    listed = (number + step for number in buckets.listed if isinstance(number, int) for step in (0, 1))
    edges = {limits.min, *listed, *map(math.floor, buckets.edges)}
    starts = sorted(edge for edge in edges if limits.min <= edge <= limits.max)
    return np.array(starts, kind), np.array([*map(buckets.shard_of, starts)])
