"""What the control store holds for one table of one stream into a lake."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated

from shardferry.connectors.delta.blanking import blanked_after
from shardferry.connectors.delta.history import file_digest, holds_same_rows, is_changed_since
from shardferry.connectors.delta.log import DeltaLog
from shardferry.connectors.delta.origin import Origin, path_name
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.stored import UNLESS_EMPTY, from_stored, stored
from shardferry.state import ControlStore
from shardferry.state.lake import Json, Records, claimed_tables, table_state


@stored(
    "identity staging is_mixed abandoned nulled changed_at files staged_files damage kept blanking",
    checkpoint="progress",
)
@dataclass(frozen=True)
class Record:
    """A stream's checkpoint for one lake table, with what is needed to tell that the table still matches it."""

    checkpoint: Checkpoint
    # The Delta table's id. A table that was deleted and made again has none of these rows.
    identity: str
    # Set during a re-copy, which stages its files and then publishes them in one commit: the `signature` of their
    # schema.
    staging: str | None = None
    # Whether a catch-up has written during this copy, so that a chunk's keys may already be there.
    is_mixed: bool = False
    # The staged files of earlier re-copies that this one cut short. Some rows that a catch-up brought may be only
    # there.
    abandoned: list[str] = field(default_factory=list)
    # As in `Tally`: the values that were written as NULL, and when a catch-up last changed rows.
    nulled: int = 0
    changed_at: float | None = None
    # Digests of the origin's files in the table, and of its staged files. Early releases stored neither.
    files: str | None = None
    staged_files: str | None = None
    # Why the table's rows are not those that `checkpoint` describes. Only a new copy clears it.
    damage: str | None = None
    # How many rows have a `_deleted_at`: in the staged files during a re-copy, and otherwise in the table.
    kept: Annotated[int, UNLESS_EMPTY] = 0
    # The table's `last_blanking` when this copy began.
    blanking: Annotated[int, UNLESS_EMPTY] = 0

    @property
    def copy_number(self) -> int:
        return round(self.checkpoint.clock * 1e6)


def stream_name(log: DeltaLog, origin: Origin) -> str:
    """The id of the Delta transaction whose version is the key of the stream's current record."""
    return f"shardferry/{_flow_name(log, origin)}"


def copy_name(log: DeltaLog, origin: Origin) -> str:
    """The id of the Delta transaction whose version is the `copy_number` that a refresh last published."""
    return f"shardferry-copy/{_flow_name(log, origin)}"


def _flow_name(log: DeltaLog, origin: Origin) -> str:
    table = origin.member or (log.owner and log.owner.renamed_from)
    return f"{log.workflow.name}/{origin.shard}" + (f"/{path_name(table)}" if table else "")


def source_tables(log: DeltaLog, store: ControlStore) -> list[str]:
    """The names under which the control store has the records of one of our lake tables."""
    assert log.owner is not None
    if not log.owner.is_merged:
        return [log.owner.renamed_from or log.name]
    claimed = claimed_tables(store, log.workflow.name)
    return [table for table in claimed if log.workflow.rename.target_of(table) == (log.name, table)]


def stored_state(log: DeltaLog, store: ControlStore) -> Iterator[tuple[str, Origin, Records, list[Json]]]:
    """For each source table and shard that writes one of our lake tables, its records and its staged files."""
    for table in source_tables(log, store):
        records, staged = table_state(store, log.workflow.name, table)
        member = table if log.owner and log.owner.is_merged else None
        for shard in records.keys() | staged.keys():
            yield table, Origin(shard, member), records.get(shard, {}), staged.get(shard, [])


def current_record(log: DeltaLog, origin: Origin, records: Records) -> Record | None:
    """The record that the table's log refers to."""
    data = records.get(log.transaction(stream_name(log, origin)))
    record = None if data is None else from_stored(Record, data)
    if record is None or record.identity != log.identity:
        return None
    is_published = record.staging is not None and log.transaction(copy_name(log, origin)) == record.copy_number
    return replace(record, staging=None, files=record.staged_files, staged_files=None) if is_published else record


def check_files(log: DeltaLog, origin: Origin, record: Record) -> Record:
    """The record with the digest of the origin's present files, or marked as damaged if their rows were changed."""
    if record.damage:
        return record
    if column := blanked_after(log, record.blanking):
        return replace(record, damage=f"its column {column} was emptied under an earlier config")
    if record.files is None:
        is_intact = not is_changed_since(log, origin, [stream_name(log, origin), copy_name(log, origin)])
    else:
        is_intact = holds_same_rows(log, origin, record.files)
    if is_intact and not log.has_foreign_vectors():
        return replace(record, files=file_digest(log.files(origin)))
    return replace(record, damage="its rows in the lake were changed or rolled back by something else")


def checked_record(log: DeltaLog, origin: Origin, records: Records) -> Record | None:
    """The current record, checked against the files. Failing that, this Delta table's last one, marked as damaged."""
    if record := current_record(log, origin, records):
        return check_files(log, origin, record)
    if not records or (last := from_stored(Record, records[max(records)])).identity != log.identity:
        return None
    is_lake_behind = log.transaction(stream_name(log, origin)) < max(records)
    return replace(last, damage=f"the {'lake' if is_lake_behind else 'control store'} was put back to an earlier copy")
