"""A lake table's note of the columns that it has lost on purpose, and whose values its history still holds.

The note commits together with the schema that lacks them. A table without a note has never withheld a column, or did
so only under an earlier release.
"""

import json
import time
from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from shardferry.connectors.delta.columns import source_digests
from shardferry.connectors.delta.log import MAX_RACES, DeltaLog
from shardferry.connectors.delta.owner import table_note
from shardferry.errors import TransientError
from shardferry.model.stored import from_stored, to_stored
from shardferry.state import ControlStore
from shardferry.state.lake_columns import LakeColumns, Removal, store_columns

_KEY = "shardferry.removed"


def removals_of(schema: pa.Schema) -> tuple[Removal, ...] | None:
    """Oldest first. None if the table has no note."""
    text = table_note(schema, _KEY)
    return None if text is None else tuple(from_stored(Removal, each) for each in json.loads(text))


def as_notes(removals: Sequence[Removal] | None) -> dict[str, str]:
    return {} if removals is None else {_KEY: json.dumps([*map(to_stored, removals)])}


def notes_after(log: DeltaLog, removed: Mapping[str, str]) -> dict[str, str]:
    """The note for the table's next commit, which removes these columns. They are given as in `Removal`."""
    earlier = removals_of(log.schema)
    if not removed:
        return as_notes(earlier)
    return as_notes([*(earlier or ()), Removal(dict(removed), time.time(), log.version + 1)])


def first_notes(log: DeltaLog, withheld: Collection[str], new: Collection[str] = ()) -> dict[str, str]:
    """The note that a table needs if it withholds these source columns, and has none yet.

    It may once have had those that it lacks now, unless they are `new` on the source.
    """
    if not withheld or removals_of(log.schema) is not None:
        return {}
    lacking = dict.fromkeys(sorted({*withheld} - {*new} - {*log.schema.names}), "")
    return as_notes([Removal(lacking, time.time(), log.version + 1, is_assumed=True)] if lacking else [])


def track_removals(log: DeltaLog, withheld: Collection[str]) -> None:
    for _ in range(MAX_RACES):
        if not (notes := first_notes(log, withheld)) or log.put_notes(notes):
            return
    raise TransientError(f"{log.folder.uri} has too many other writers to note its excluded columns")


def save_columns(log: DeltaLog, store: ControlStore, needed_by: Collection[str] = ()) -> None:
    """Tell the control store, since `status` does not read the lake."""
    columns = LakeColumns(source_digests(log.schema), removals_of(log.schema), tuple(sorted(needed_by)))
    store_columns(store, log.workflow.name, log.name, columns)
