"""The rows of one table that a rebalance moves, in a database that holds other rows too."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal, Self

from shardferry.model.ancestry import ParentLink
from shardferry.model.stored import stored

# Both ends are included, and None is an open end.
Range = tuple[int | None, int | None]


def hexadecimal_bytes(tenant: str) -> bytes | None:
    """The bytes of a tenant that is written as in 0x01ff."""
    return bytes.fromhex(tenant[2:]) if re.fullmatch("0x([0-9a-fA-F]{2})+", tenant) else None


@stored("column links vindex count variant ranges texts is_binary collation is_inverted has_nulls")
@dataclass(frozen=True)
class MovingRows:
    """The rows whose bucket is one of some, or with `is_inverted` none of them. Every other row is a *resident row*.

    With `links` the column is an ancestor's, and an orphan is a resident row. A list of tenants is a list of buckets of
    the `identity` vindex, however its keyspace is sharded.
    """

    column: str
    links: tuple[ParentLink, ...] = ()
    vindex: Literal["identity", "mod", "crc32", "java_hash"] = "identity"
    count: int | None = None
    # The vindex's `negative` or `type`.
    variant: str | None = None
    # The buckets, which are either numbers or texts.
    ranges: tuple[Range, ...] = ()
    texts: tuple[str, ...] = ()
    # Whether the texts are bytes, written in hexadecimal.
    is_binary: bool = False
    collation: str | None = None
    is_inverted: bool = False
    # Whether the rows with a NULL in the column move.
    has_nulls: bool = False

    @property
    def is_listed(self) -> bool:
        """Whether it names the column's own values, so that an index on the column finds the rows."""
        return self.vindex == "identity" and not self.is_inverted

    @property
    def own_columns(self) -> tuple[str, ...]:
        """The table's own columns that decide whether a row moves."""
        return self.links[0].columns if self.links else (self.column,)

    def is_comparable(self, other: Self) -> bool:
        """Whether both are lists of the same column's values."""
        columns = ((each.column.lower(), each.links, each.is_binary, each.collation) for each in (self, other))
        return self.is_listed and other.is_listed and len({*columns}) == 1

    @property
    def bounds(self) -> list[tuple[float, float]]:
        """The ranges, with an open end as infinite."""
        return [(-math.inf if low is None else low, math.inf if high is None else high) for low, high in self.ranges]

    def with_parents_named(self, names: dict[str, str]) -> Self:
        """The same rows, once they and their ancestors are in tables of other names."""
        return replace(self, links=tuple(replace(link, parent=names[link.parent]) for link in self.links))
