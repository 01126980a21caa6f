"""Which source tables may share a name on the target: the members of a merged table, if their columns agree."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from shardferry.errors import TableError
from shardferry.model.flow import Stream
from shardferry.model.renames import Renames, TargetTable
from shardferry.model.schema import Column, differences
from shardferry.model.workflow import Expression


class Member(NamedTuple):
    """What all the members of a merged table must have alike."""

    columns: tuple[Column, ...]
    streams: tuple[Stream, ...]
    expressions: frozenset[Expression]


def target_table(renames: Renames, table: str) -> TargetTable:
    """Raises TableError if two entries of `rename` match the table equally well, and disagree."""
    entries = [(pattern, new) for pattern, new in renames.entries_for(table) if new]
    for pattern, new in entries[1:]:
        if new.name != entries[0][1].name:
            raise TableError(
                f"{new.origin}: the patterns {entries[0][0].text!r} and {pattern.text!r} in `rename` match it equally"
                " well",
                remedy="Add an entry under the table's exact name, or remove one of the two.",
            )
    return renames.target_of(table)


def name_clashes(renames: Renames, targets: Mapping[str, TargetTable]) -> Iterator[tuple[str, TableError]]:
    """The tables that would share a target table which is not a merged one. One that alone is renamed to it goes on."""
    sharing = defaultdict(list)
    for table, target in targets.items():
        if target.member is None:
            sharing[target.name].append(table)
    for name, tables in sharing.items():
        if len(tables) == 1:
            continue
        renamed = {table: new for table in tables for _, new in renames.entries_for(table) if new}
        for table in tables:
            if other := next((each for each in renamed if each != table), None):
                yield (
                    table,
                    TableError(
                        f"{renamed[other].origin}: {other} is renamed to {name}, which would be this table's name too",
                        remedy=f"To merge the two, give each an entry of its own, as in `{table}: {name}`. Otherwise"
                        " give one of them another name, or ignore it.",
                    ),
                )


def members_disagree(one: str, other: str, merged: str, how: str) -> TableError:
    return TableError(
        f"{one} and {other} are merged into {merged}, and disagree: {how}",
        remedy=f"{one} goes on by itself once they agree. To keep one apart, give it its own entry in `rename`.",
    )


def first_difference(one: Sequence[Column], other: Sequence[Column]) -> str | None:
    """How two members' replicated columns disagree, if they do."""
    if (how := next(iter(differences(one, other).values()), None)) is not None:
        return how
    moved = next(((ours, theirs) for ours, theirs in zip(one, other) if ours != theirs), None)
    return moved and f"the first has column {moved[0].name} at the place where the second has {moved[1].name}"


def other_expression(one: Collection[Expression], other: Collection[Expression]) -> str | None:
    """How two members' computed columns disagree, if they do. The target has one expression for each column."""
    ours, theirs = ({each.column.lower(): each for each in side} for side in (one, other))
    for name in sorted(ours.keys() | theirs.keys()):
        if name not in ours or name not in theirs:
            return f"{(ours | theirs)[name].origin} computes {name} for only one of them"
        if ours[name].sql != theirs[name].sql:
            return f"{ours[name].origin} and {theirs[name].origin} compute {name} by different expressions"
    return None


def odd_members(merged: str, members: Mapping[str, Member]) -> Iterator[tuple[str, TableError]]:
    """The members that are not as most members are."""
    alike = defaultdict(list)
    for table, member in members.items():
        alike[member].append(table)
    usual: Collection[str] = max(alike.values(), key=len, default=())
    for table in members.keys() - usual:
        how = first_difference(members[table].columns, members[min(usual)].columns)
        how = how or other_expression(members[table].expressions, members[min(usual)].expressions)
        if members[table].streams != members[min(usual)].streams:
            how = how or "their `sharding` rules give them different streams, as `shardferry plan` shows"
        if how:
            yield table, members_disagree(table, min(usual), merged, how)
