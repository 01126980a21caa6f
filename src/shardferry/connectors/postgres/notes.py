"""Find DDL, which pgoutput does not log: save notes from the catalog with a table's schema, and compare them later."""

import json
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Annotated

from shardferry.model.schema import Alteration, Column, Table
from shardferry.model.stored import UNLESS_EMPTY, from_stored, stored, to_stored

# The prefix of a composite type's entry among a table's meanings.
COMPOSITE = "type "
_TEXT = re.compile(r"text|character varying(\(\d+\))?")


@stored(
    "is_partitioned row_filter operators oid numbers members published versions meanings fills fresh fresh_at"
    " generated_from",
    collations="sorting",
)
@dataclass(frozen=True)
class Notes:
    """The catalog details of one table, which are stored as JSON in `Table.notes`.

    Only the first five fields are filled in `mode: snapshot`. Oids and column numbers are text where they are keys.
    """

    is_partitioned: bool = False
    # The publication's row filter, as the server prints it.
    row_filter: str | None = None
    # By column number, its collation. A new collation moves a cursor's place, and can change a filter's answers.
    collations: dict[str, int] = field(default_factory=dict)
    # By key column of a type that is not built in: how to spell <, <=, =, >= and > whatever the search path is.
    operators: dict[str, dict[str, str]] = field(default_factory=dict)
    # By generated column, the columns that it is made from.
    generated_from: Annotated[dict[str, list[str]], UNLESS_EMPTY] = field(default_factory=dict)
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


def compare(old: Table, new: Table) -> Alteration:
    """What DDL did to the table, and whether the rows on a target are still right."""
    before, after = notes_of(old), notes_of(new)
    if before.oid != after.oid:
        return Alteration(reason="another table has taken its name")
    names = {number: name for name, number in after.numbers.items()}
    kept = {name: names[number] for name, number in before.numbers.items() if number in names}
    moved = {name: now for name, now in kept.items() if name != now}
    added = tuple(column.name for column in new.columns if column.name not in kept.values())
    retyped = {now: (old.column(name), new.column(now)) for name, now in kept.items()}
    retyped = {name: pair for name, pair in retyped.items() if pair[0].type != pair[1].type}
    statements = (
        *(f"DROP COLUMN {column.name}" for column in old.columns if column.name not in kept),
        *(f"RENAME COLUMN {name} TO {now}" for name, now in moved.items()),
        *(f"ALTER COLUMN {name} TYPE {now.type}" for name, (_, now) in retyped.items()),
        *(f"ADD COLUMN {name} {new.column(name).type}" for name in added),
    )
    reason = _reason(before, after)
    if reason is None and (old.key != new.key or moved.keys() & {*old.key}):
        reason = "its key has changed"
    is_name_reused = any(name in before.numbers for name in (*added, *moved.values()))
    keeps_values = not (reason or is_name_reused) and all(_holds_same(*pair) for pair in retyped.values())
    renamed = {} if is_name_reused else moved
    return Alteration(statements, keeps_values, renamed, added, moved, reason)


def with_fresh_partitions(old: Table, new: Table, lsn: int) -> Table:
    """The new table, with a note of the partitions whose rows have yet to be read."""
    before, after = notes_of(old), notes_of(new)
    fresh = sorted({*after.oids} - {*before.oids} | {*before.fresh_from(lsn)})
    return replace(new, notes=str(replace(after, fresh=fresh, fresh_at=lsn))) if fresh else new


def _reason(before: Notes, after: Notes) -> str | None:
    if before.published != after.published:
        return "its place in the publication has changed"
    if before.members.keys() - after.members.keys():
        return "a partition was detached or dropped"
    if not before.members.items() <= after.members.items():
        return "it was truncated or rewritten" + (", or a partition was attached anew" if after.is_partitioned else "")
    if before.versions and not before.versions.items() & after.versions.items():
        return "it may have been another table's partition meanwhile"
    if any(after.collations.get(number, collation) != collation for number, collation in before.collations.items()):
        return "a column's collation has changed"
    changed = [what for what, meaning in before.meanings.items() if after.meanings.get(what, meaning) != meaning]
    if any(what.startswith(COMPOSITE) for what in changed):
        return "a composite type in it has gained or lost an attribute"
    if changed:
        return "an enum label or a generated column's expression has changed"
    return None


def _holds_same(old: Column, new: Column) -> bool:
    """Whether a change of type keeps the values, given that it did not rewrite the table."""
    return bool(_TEXT.fullmatch(old.type) and _TEXT.fullmatch(new.type))
