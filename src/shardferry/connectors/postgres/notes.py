"""What a table's layout records beside its columns. pgoutput logs no DDL, so changes are told by comparing these."""

import json
from dataclasses import dataclass, field, replace
from functools import lru_cache

from shardferry.model.schema import Table


@dataclass(frozen=True)
class Notes:
    """Only the first four are filled in `mode: snapshot`. Oids are text where JSON needs them as keys."""

    is_partitioned: bool = False
    # The publication's, as the server prints it.
    row_filter: str | None = None
    # By column number, its collation. Under another, a cursor is at another place, and a filter has other answers.
    sorting: dict[str, int] = field(default_factory=dict)
    # By key column of a type that is not built in: how to spell <, <=, =, >= and > whatever the search path is.
    operators: dict[str, dict[str, str]] = field(default_factory=dict)
    oid: int = 0
    # By column, its number, which survives a rename and is never used again.
    numbers: dict[str, int] = field(default_factory=dict)
    # By oid, for the table and each partition: what changes when its rows are replaced, or it is attached anew.
    members: dict[str, str] = field(default_factory=dict)
    # Changes whenever the table may have been out of the publication, or in it on other terms.
    published: str = ""
    # By column number, the version of its catalog row, where changes are published as their partition root's.
    # ATTACH and DETACH write every one, and leave no other trace of the time between them.
    versions: dict[str, str] = field(default_factory=dict)
    # Whatever can change stored values without a write: enum labels, the attributes of composite types, and the
    # expressions of generated columns. An entry that a saved layout lacks is taken over without a new copy.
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
        return json.dumps(vars(self), sort_keys=True)


@lru_cache(maxsize=8192)
def _parse(text: str) -> Notes:
    return Notes(**json.loads(text))


def notes_of(table: Table) -> Notes:
    """Empty for a layout that another kind of source saved."""
    return _parse(table.notes) if table.notes.startswith('{"fills"') else Notes()


def is_unchanged(saved: Table, now: Table | None) -> bool:
    if now is None or (saved.columns, saved.key) != (now.columns, now.key):
        return False
    return replace(notes_of(saved), fresh=[], fresh_at=0) == notes_of(now)
