"""A source table as this target has it: under its name here, with its computed columns, and its rows' origin.

The *origin* of a row is its source shard, and in a merged table `shard|table`. Checkpoints and the marker column go by
it, so the members of a merged table are to each other as the source shards of any merge are.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from shardferry.connectors.renaming.values import renamed_table
from shardferry.connectors.target import Destination
from shardferry.errors import ShardferryError
from shardferry.model.renames import Renames
from shardferry.model.schema import among_columns

# No shard's name has it.
SEPARATOR = "|"


class Place(NamedTuple):
    """The rows of one source table on one stream, as the target knows them."""

    origin: str
    table: str


def place_of(renames: Renames, shard: str, table: str) -> Place:
    target = renames.target_of(table)
    return Place(shard if target.member is None else f"{shard}{SEPARATOR}{target.member}", target.name)


def split_origin(origin: str) -> tuple[str, str | None]:
    shard, _, member = origin.partition(SEPARATOR)
    return shard, member or None


def members_of(origins: Iterable[str]) -> list[str]:
    """The members that these origins of a merged table name, sorted, each once."""
    return sorted({str(split_origin(origin)[1]) for origin in origins})


def on_target(destination: Destination, renames: Renames) -> Destination:
    """The table's `definition` stays the source's. `shape_of` makes the target's from the two."""
    table = destination.table
    if not (renames or table.computed):
        return destination
    replaced = {each.column.name.lower() for each in table.computed}
    kept = (column for column in table.columns if column.name.lower() not in replaced)
    table = replace(table, columns=among_columns(table.columns, kept, (each.column for each in table.computed)))
    return replace(destination, table=renamed_table(table, lambda name: renames.target_of(name).name))


@contextmanager
def working_on(table: str) -> Iterator[None]:
    """An error that names a table in the block is about this one, and gets the name that it has on the source."""
    try:
        yield
    except ShardferryError as error:
        error.table = error.table and table
        raise
