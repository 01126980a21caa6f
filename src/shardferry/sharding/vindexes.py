"""Vindexes: the functions from a row's sharding columns to its keyspace id. Equal vindexes give equal ids."""

import hashlib
import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.errors import ConfigError, TableError
from shardferry.model.schema import Column
from shardferry.sharding.kernels import KERNELS, hash_ids, numeric_ids

# These hash a value's text. The others read it as an integer, or ignore it.
_TEXT_VINDEXES = ("xxhash", "binary", "binary_md5")
# Vitess's vindex types that can be computed here, and the parameters of each.
VINDEX_PARAMS: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(KERNELS, ()),
    **dict.fromkeys(_TEXT_VINDEXES, ("zerofill",)),
    "region_experimental": ("region_bytes",),
    "region_json": ("region_bytes", "region_map", "zerofill"),
    "multicol": ("column_count", "column_bytes", "column_vindex", "zerofill"),
}

_ID_BYTES = 8


@dataclass(frozen=True)
class Vindex(ABC):
    """A function from a row's sharding columns to its keyspace id."""

    type: str
    # Whether ZEROFILL's padding is hashed. It matters only to tables with such a column, so `Sharded` compares it.
    keeps_zeros: bool = field(default=False, kw_only=True, compare=False)

    @property
    def identity(self) -> str:
        """The type and the parameters in force. It is stored, so its spelling must never change."""
        return self.type

    @property
    def params(self) -> dict[str, int | str]:
        """Its parameters, as a config or a VSchema gives them."""
        return {}

    def form_of(self, column: Column) -> Column:
        """The column in the form in which it must be read for this vindex."""
        return column.text()

    def for_columns(self, columns: Sequence[Column]) -> Self:
        """The vindex for a table with these sharding columns. Raises ConfigError if it cannot take their types."""
        return self

    def hashes_text(self, index: int) -> bool:
        """Whether two spellings of one value, in the column at this index, give different ids."""
        return self.type in _TEXT_VINDEXES

    @abstractmethod
    def ids(self, columns: Sequence[pa.Array], signed: Sequence[bool], rows: int) -> pa.Array:
        """A binary array of keyspace ids, null where a value is not of the kind that the vindex takes."""

    def __str__(self) -> str:
        return self.type


@dataclass(frozen=True)
class OneColumn(Vindex):
    """A vindex that applies one of the KERNELS to one column."""

    def ids(self, columns: Sequence[pa.Array], signed: Sequence[bool], rows: int) -> pa.Array:
        return KERNELS[self.type](columns[0], signed[0])


@dataclass(frozen=True)
class Pinned(Vindex):
    """A vindex that gives every row the same keyspace id."""

    type: str = field(default="pinned", init=False)
    id: bytes

    @property
    def identity(self) -> str:
        return f"pinned[{self.id.hex()}]"

    @property
    def params(self) -> dict[str, int | str]:
        return {"id": self.id.hex()}

    def ids(self, columns: Sequence[pa.Array], signed: Sequence[bool], rows: int) -> pa.Array:
        return pa.repeat(pa.scalar(self.id, pa.binary()), rows)

    def __str__(self) -> str:
        return self.identity


@dataclass(frozen=True)
class NumberedRegion(Vindex):
    """The vindex of columns (region, id): the low bytes of the region's number, then the hash of the id."""

    width: int

    @property
    def identity(self) -> str:
        return f"{self.type}[{self.width}]"

    @property
    def params(self) -> dict[str, int | str]:
        return {"region_bytes": self.width}

    def ids(self, columns: Sequence[pa.Array], signed: Sequence[bool], rows: int) -> pa.Array:
        prefix = pc.binary_slice(numeric_ids(columns[0], signed[0]), _ID_BYTES - self.width, _ID_BYTES)
        return _joined(prefix, hash_ids(columns[1], signed[1]))


@dataclass(frozen=True)
class NamedRegion(Vindex):
    """The vindex of columns (id, name): the prefix that the region map gives the name, then the hash of the id."""

    prefixes: tuple[tuple[str, bytes], ...] = field(repr=False)

    @cached_property
    def identity(self) -> str:
        contents = json.dumps([[name, prefix.hex()] for name, prefix in self.prefixes])
        return f"{self.type}[{hashlib.sha256(contents.encode()).hexdigest()[:32]}]"

    def hashes_text(self, index: int) -> bool:
        return index == 1

    def ids(self, columns: Sequence[pa.Array], signed: Sequence[bool], rows: int) -> pa.Array:
        names = pa.array([name.encode() for name, _ in self.prefixes], pa.large_binary())
        prefixes = pa.array([prefix for _, prefix in self.prefixes], pa.binary())
        found = pc.index_in(columns[1].fill_null(b""), value_set=names)
        return _joined(prefixes.take(found), hash_ids(columns[0], signed[0]))


@dataclass(frozen=True)
class MultiColumn(Vindex):
    """A vindex that joins the leading bytes of each column's own id. `parts` has each column's (type, width)."""

    parts: tuple[tuple[str, int], ...]

    @property
    def identity(self) -> str:
        return f"{self.type}[{','.join(f'{kind}:{width}' for kind, width in self.parts)}]"

    @property
    def params(self) -> dict[str, int | str]:
        kinds, widths = zip(*self.parts)
        return {"column_vindex": ",".join(kinds), "column_bytes": ",".join(map(str, widths))}

    def hashes_text(self, index: int) -> bool:
        return self.parts[index][0] in _TEXT_VINDEXES

    def ids(self, columns: Sequence[pa.Array], signed: Sequence[bool], rows: int) -> pa.Array:
        pieces = []
        for index, (kind, width) in enumerate(self.parts):
            piece = KERNELS[kind](columns[index], signed[index])
            if index < len(self.parts) - 1:
                piece = _joined(piece, bytes(width))
            pieces.append(pc.binary_slice(piece, 0, width))
        return _joined(*pieces)


def build_vindex(
    kind: str, params: Mapping[str, str], *, columns: int, regions: Mapping[str, int] | None = None
) -> Vindex:
    """The vindex of a Vitess type over so many columns. `regions` is the content of the `region_map` file.

    Raises TableError for a type that cannot be computed here, and ConfigError for wrong parameters.
    """
    if params.get("zerofill", "keep") != "keep":
        raise ConfigError(f"zerofill cannot be {params['zerofill']!r}", remedy="Set it to keep, or leave it out.")
    return replace(_vindex(kind, params, columns, regions), keeps_zeros="zerofill" in params)


def _vindex(kind: str, params: Mapping[str, str], columns: int, regions: Mapping[str, int] | None) -> Vindex:
    if kind not in VINDEX_PARAMS:
        raise _unsupported(kind)
    if kind == "multicol":
        return _multicol(params, columns)
    expected = 1 if kind in KERNELS else 2
    if columns != expected:
        raise ConfigError(
            f"the {kind} vindex takes {'one column' if expected == 1 else 'two columns'}, not {columns}",
            remedy="Correct the rule's columns; multicol takes up to 8.",
        )
    if kind in KERNELS:
        return OneColumn(kind)
    if params.get("region_bytes") not in ("1", "2"):
        raise ConfigError(f"the {kind} vindex needs region_bytes", remedy="Set it to 1 or 2 under `params`.")
    width = int(params["region_bytes"])
    if kind == "region_experimental":
        return NumberedRegion(kind, width)
    if not regions:
        raise ConfigError(
            "the region_json vindex has no regions",
            remedy="Set region_map under `params` to a JSON file of names and region numbers.",
        )
    prefixes = ((name, (number % 256**width).to_bytes(width)) for name, number in regions.items())
    return NamedRegion(kind, tuple(sorted(prefixes)))


def _multicol(params: Mapping[str, str], columns: int) -> MultiColumn:
    if not 1 <= columns <= _ID_BYTES or params.get("column_count", str(columns)).strip() != str(columns):
        raise ConfigError(
            f"the multicol vindex is given {columns} columns", remedy="List from 1 to 8, as many as column_count says."
        )
    kinds = [kind or "hash" for kind in _per_column(params, "column_vindex", columns)]
    for kind in kinds:
        if kind not in KERNELS:
            raise _unsupported(kind)
    written = _per_column(params, "column_bytes", columns)
    if not all(re.fullmatch("[1-8]?", width) for width in written) or sum(int(w or 1) for w in written) > _ID_BYTES:
        raise ConfigError(
            "column_bytes does not fit a keyspace id", remedy="Give each column at least 1 byte, and at most 8 in all."
        )
    # Columns without a width share the bytes that are left, and the earlier ones get the odd bytes.
    widths = [int(width or 0) for width in written]
    for index in range(columns):
        if not widths[index]:
            widths[index] = math.ceil((_ID_BYTES - sum(widths)) / widths.count(0))
    return MultiColumn("multicol", tuple(zip(kinds, widths)))


def _per_column(params: Mapping[str, str], name: str, columns: int) -> list[str]:
    items = [item.strip() for item in params.get(name, "").split(",")]
    if len(items) > columns:
        raise ConfigError(f"{name} has {len(items)} entries for {columns} columns", remedy="Give one per column.")
    return items + [""] * (columns - len(items))


def _unsupported(kind: str) -> TableError:
    return TableError(
        f"the vindex type {kind!r} is not supported",
        remedy=f"Ignore the table, or shard it by one of: {', '.join(VINDEX_PARAMS)}.",
    )


def _joined(*pieces: pa.Array | bytes) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, b"")
