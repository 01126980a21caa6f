"""Compare two schemas of a table, to learn what DDL did to it and whether the rows on a target are still right."""

import re
from dataclasses import replace

from shardferry.connectors.postgres.nested_types import COMPOSITE
from shardferry.connectors.postgres.notes import Notes, notes_of
from shardferry.model.schema import Alteration, Column, Table

_TEXT = re.compile(r"text|character varying(\(\d+\))?")


def compare(old: Table, new: Table) -> Alteration:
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
