"""What planning and cutover need to know of a shard's foreign keys and unique indexes, and of the rows under them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from shardferry.connectors.source import Selection
from shardferry.model.schema import ForeignKey, ServerLoad, Table, UniqueIndex

MAX_EXAMPLES = 5


@dataclass(frozen=True)
class Link:
    """A foreign key together with its table, as the subject of a search for orphans."""

    table: str
    key: ForeignKey
    # Columns in which a parent must also have its child's very bytes, or else the child counts as an orphan.
    shared_columns: tuple[str, ...] = ()
    # Set when the table lives in another schema.
    schema: str | None = None


@dataclass(frozen=True)
class OrphanChunk:
    """One step of a search for orphans: rows that refer to a parent which is not there."""

    # The rows that refer to a parent. One with a NULL in any of the key's columns does not.
    referring: int
    orphans: int
    # The keys of up to MAX_EXAMPLES orphans, as in `id=7`. For a table without a key, their foreign key's values.
    examples: tuple[str, ...]
    # Where to go on from. None at the end of the table.
    cursor: str | None


class Constraints(Protocol):
    """The constraints of one shard, for use by one thread at a time. Tables go by their names on the source."""

    def foreign_keys(self) -> dict[str, tuple[ForeignKey, ...]]:
        """By table."""

    def links_from_other_schemas(self) -> list[Link]:
        """The foreign keys that lead here from other schemas, as far as the account may see them."""

    def unique_indexes(self) -> dict[str, tuple[UniqueIndex, ...]]:
        """By table."""

    def find_orphans(self, link: Link, cursor: str | None, limit: int, deadline: float) -> OrphanChunk | None:
        """Pass over up to `limit` rows after the cursor; a table with no key is one chunk. It locks no row.

        Returns None if it was not done by the deadline, which is in `time.monotonic()` and may be infinite.
        """

    def sample(self, selection: Selection, ends_of: Collection[str], limit: int, deadline: float) -> Iterator[pa.Table]:
        """Up to `limit` rows from each of several places in the table, which may overlap, until the deadline.

        The places are both ends of the key and some between, and both ends of each indexed column in `ends_of`.
        """

    def is_indexed(self, table: Table, columns: Collection[str]) -> bool:
        """Whether an index begins with these columns, in any order."""

    def definition_of(self, link: Link) -> str | None:
        """The foreign key as `add_foreign_key` takes it. None if the table no longer has it."""

    def add_foreign_key(self, workflow: str, link: Link, definition: str) -> None:
        """Add it to a table that the workflow has created, unless that or its parent still lacks its indexes."""

    def drop_foreign_keys(self, workflow: str, table: str, names: Collection[str]) -> None:
        """Drop those of them that the workflow has added."""

    def server_load(self) -> ServerLoad: ...

    def close(self) -> None: ...


def links_in(constraints: Constraints) -> list[Link]:
    return [Link(table, key) for table, keys in constraints.foreign_keys().items() for key in keys]
