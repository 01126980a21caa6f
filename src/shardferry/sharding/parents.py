"""Tables whose rows are placed with their parents: the rule as it is written, and the values that a row inherits."""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.model.ancestry import HAS_VALUE, orphan_tag

END_THE_CYCLE = "Give one of these tables a rule with a vindex."


@dataclass(frozen=True)
class NullShard:
    """The shard for the rows that a rule has no value for, and a keyspace id that lies in it."""

    name: str
    id: bytes


@dataclass(frozen=True)
class Child:
    """The rule `{parent: TABLE}`. Planning turns it into a `Sharded` rule, once it knows the tables."""

    parent: str
    # The table's columns, each with the parent's. Empty to take them from the foreign key.
    join: tuple[tuple[str, str], ...] = ()
    null_shard: NullShard | None = None
    # Its file and line.
    origin: str = field(default="", compare=False)


def inherited_values(tagged: pa.Array) -> pa.Array:
    """The values of an InheritedColumn without their tags. NULL also where an ancestor is missing."""
    has_value = pc.starts_with(tagged, HAS_VALUE)
    return pc.if_else(has_value, pc.binary_replace_slice(tagged, 0, 1, b""), pa.scalar(None, tagged.type))


def orphans_at(tagged: pa.Array, level: int) -> pa.Array:
    """Which rows lack their ancestor at this level, where the parent is 0."""
    return pc.equal(tagged, pa.scalar(orphan_tag(level).encode(), tagged.type))
