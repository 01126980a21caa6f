"""Which excluded or replaced columns still have values in a lake's files, from the control store alone."""

import datetime
import time
from collections.abc import Iterator
from dataclasses import dataclass

from shardferry.planning.catalog import Catalog, TableSpec
from shardferry.planning.fence_survey import copied_tables
from shardferry.planning.move import Move
from shardferry.state.lake_columns import LakeColumns, load_columns


@dataclass(frozen=True)
class RemainingValues:
    """The columns of one lake table whose removed values can still be read, and what deletes them."""

    # Its name in the lake.
    table: str
    columns: tuple[str, ...]
    # From when on `compact` deletes them. None until a run or a `compact` has started the retention.
    erasable_at: float | None
    # What `status`, `compact` and Dagster say.
    sentence: str


def remaining_values(move: Move) -> dict[str, RemainingValues]:
    """By name in the lake. Empty for other kinds of target."""
    if not move.workflow.target.capabilities.needs_compaction:
        return {}
    catalog, stored = move.catalog(), load_columns(move.store, move.name)
    copied = {catalog.target_of(table).name for table in copied_tables(move.store, move.name)}
    names = sorted(stored.keys() | (copied & catalog.by_target.keys()))
    found = (_remaining(catalog, name, stored.get(name, LakeColumns({}, None))) for name in names)
    return {each.table: each for each in found if each}


def withheld_columns(catalog: Catalog, name: str) -> set[str]:
    """The source's columns that the config keeps out of this lake table, or replaces there."""
    return {column for table in catalog.by_target.get(name, ()) for column in catalog.entries[table].withheld_columns}


def _remaining(catalog: Catalog, name: str, stored: LakeColumns) -> RemainingValues | None:
    if name not in catalog.by_target and (left := _left_behind(catalog, name, stored)):
        return left
    hours, compact = catalog.workflow.lake_retention_hours, f"`shardferry compact {catalog.workflow.name}`"
    specs, removals = (catalog.planned[table] for table in catalog.by_target.get(name, ())), stored.removals or ()
    to_remove = {column for spec in specs for column in _outdated(spec, stored)}
    untracked = withheld_columns(catalog, name) - to_remove if stored.removals is None else set()
    if not (columns := sorted({*to_remove, *untracked, *(column for each in removals for column in each.columns)})):
        return None
    erasable_at, later = None, f" once {hours:,} hours have passed (`lake_retention_hours`)" if hours else ""
    if to_remove:
        remedy = f"The next run takes them out of the table. {compact} then deletes them{later}."
    elif untracked:
        remedy = f"To delete them, run {compact} now, and again{later}." if hours else f"{compact} deletes them."
    else:
        erasable_at = removals[-1].at + hours * 3600
        remedy = f"{compact} deletes them{_when(erasable_at, stored)}."
    verb = "remain" if to_remove or not all(each.is_assumed for each in removals) else "may remain"
    sentence = f"Earlier values of {', '.join(columns)} {verb} in the files of the lake table {name}. {remedy}"
    return RemainingValues(name, tuple(columns), erasable_at, sentence)


def _left_behind(catalog: Catalog, name: str, stored: LakeColumns) -> RemainingValues | None:
    """For a lake table that nothing goes to now, as after a rename. Its rows may be of any table that is replicated."""
    withheld = {column for spec in catalog.planned.values() for column in spec.excluded}
    if not (columns := sorted(c for c, digest in stored.present.items() if not digest and c.lower() in withheld)):
        return None
    kept = ", with the deleted rows that only it keeps," if catalog.workflow.lake_keep_deleted else ","
    sentence = (
        f"Earlier values of {', '.join(columns)} remain in the lake table {name}, which the workflow no longer writes."
        f" To remove them, delete its folder{kept} and run `shardferry compact {catalog.workflow.name}`."
    )
    return RemainingValues(name, tuple(columns), None, sentence)


def _outdated(spec: TableSpec, stored: LakeColumns) -> Iterator[str]:
    """The columns that the table still has, and that the config now excludes, or computes in another way."""
    digests = {each.column.lower(): each.digest for each in spec.expressions}
    for column, digest in stored.present.items():
        wanted = digests.get(column.lower(), None if column.lower() in spec.excluded else "")
        if wanted != digest:
            yield column


def _when(erasable_at: float, stored: LakeColumns) -> str:
    if erasable_at > time.time():
        # Rounded up, so that it is true at the minute that it names.
        moment = datetime.datetime.fromtimestamp(erasable_at + 60, datetime.UTC)
        return f" from {moment:%Y-%m-%d %H:%M} UTC on (`lake_retention_hours`)"
    return f" once the new copy of {', '.join(stored.needed_by)} has finished" if stored.needed_by else ""
