"""What a table's saved schema holds beside its columns. pgoutput logs no DDL, so DDL is found by comparing these."""

import json
from dataclasses import dataclass, field, replace
from functools import lru_cache

from shardferry.model.schema import Table
from shardferry.model.stored import from_stored, stored, to_stored


@stored(
    "is_partitioned row_filter operators oid numbers members published versions meanings fills fresh fresh_at",
    collations="sorting",
)
@dataclass(frozen=True)
class Notes:
    """The catalog details of one table, which are stored as JSON in `Table.notes`.

    Only the first four fields are filled in `mode: snapshot`. Oids and column numbers are text where they are keys.
    """

    is_partitioned: bool = False
    # The publication's row filter, as the server prints it.
    row_filter: str | None = None
    # By column number, its collation. A new collation moves a cursor's place, and can change a filter's answers.
    collations: dict[str, int] = field(default_factory=dict)
    # By key column of a type that is not built in: how to spell <, <=, =, >= and > whatever the search path is.
    operators: dict[str, dict[str, str]] = field(default_factory=dict)
    oid: int = 0
    # By column, its number, which survives a rename and is never used again.
    numbers: dict[str, int] = field(default_factory=dict)
    # By oid, the `Relation.version` of the table and of each partition.
    members: dict[str, str] = field(default_factory=dict)
    # The table's `Terms.version` in the publication.
    published: str = ""
    # By column number, the version of its catalog row, where changes are published as their partition root's.
    # ATTACH and DETACH write every one, and leave no other trace of the time between them.
    versions: dict[str, str] = field(default_factory=dict)
    # Whatever can change stored values without a write: enum labels, the attributes of composite types, and the
    # expressions of generated columns. An entry that the saved notes lack is adopted without a new copy.
    meanings: dict[str, str] = field(default_factory=dict)
    # By column, the value of the rows that are older than it: None where partitions differ, and absent for NULL.
    fills: dict[str, str | None] = field(default_factory=dict)
    # New partitions, which may have brought rows. A batch that starts at or before `fresh_at` takes all their keys.
    fresh: list[int] = field(default_factory=list)
    fresh_at: int = 0

    @property
    def oids(self) -> list[int]:
        return [*map(int, self.members)]

    def fresh_from(self, lsn: int) -> list[int]:
        return self.fresh if lsn <= self.fresh_at else []

    def __str__(self) -> str:
        return json.dumps(to_stored(self), sort_keys=True)


@lru_cache(maxsize=8192)
def _parse(text: str) -> Notes:
    return from_stored(Notes, json.loads(text))


def notes_of(table: Table) -> Notes:
    """Empty for a table that another kind of source saved. Ours are known by their first key, since keys are sorted."""
    return _parse(table.notes) if table.notes.startswith('{"fills"') else Notes()


def is_unchanged(saved: Table, now: Table | None) -> bool:
    if now is None or (saved.columns, saved.key) != (now.columns, now.key):
        return False
    return replace(notes_of(saved), fresh=[], fresh_at=0) == notes_of(now)
