"""What the control store holds for one table of one stream into a lake."""

import json
from dataclasses import dataclass, field, replace

import pyarrow as pa

from shardferry.connectors.delta.files import SHARD
from shardferry.connectors.delta.history import file_digest, holds_same_rows, is_changed_since
from shardferry.connectors.delta.log import DeltaLog
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.stored import from_stored, stored
from shardferry.state.lake import Records


@stored("identity staging is_mixed abandoned nulled changed_at files staged_files damage", checkpoint="progress")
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
    # Digests of the shard's files in the table, and of its staged files. Early releases stored neither.
    files: str | None = None
    staged_files: str | None = None
    # Why the table's rows are not those that `checkpoint` describes. Only a new copy clears it.
    damage: str | None = None

    @property
    def copy_number(self) -> int:
        return round(self.checkpoint.clock * 1e6)


def stream_name(log: DeltaLog, source: str) -> str:
    """The id of the Delta transaction whose version is the key of the stream's current record."""
    return f"shardferry/{log.workflow.name}/{source}"


def copy_name(log: DeltaLog, source: str) -> str:
    """The id of the Delta transaction whose version is the `copy_number` that a refresh last published."""
    return f"shardferry-copy/{log.workflow.name}/{source}"


def current_record(log: DeltaLog, source: str, records: Records) -> Record | None:
    """The record that the table's log refers to."""
    data = records.get(log.transaction(stream_name(log, source)))
    record = None if data is None else from_stored(Record, data)
    if record is None or record.identity != log.identity:
        return None
    is_published = record.staging is not None and log.transaction(copy_name(log, source)) == record.copy_number
    return replace(record, staging=None, files=record.staged_files, staged_files=None) if is_published else record


def check_files(log: DeltaLog, source: str, record: Record) -> Record:
    """The record with the digest of the shard's present files, or marked as damaged if their rows were changed."""
    if record.damage:
        return record
    if record.files is None:
        is_intact = not is_changed_since(log, source, [stream_name(log, source), copy_name(log, source)])
    else:
        is_intact = holds_same_rows(log, source, record.files)
    if is_intact and not log.has_foreign_vectors():
        return replace(record, files=file_digest(log.files(source)))
    return replace(record, damage="its rows in the lake were changed or rolled back by something else")


def checked_record(log: DeltaLog, source: str, records: Records) -> Record | None:
    """The current record, checked against the files. Failing that, this Delta table's last one, marked as damaged."""
    if record := current_record(log, source, records):
        return check_files(log, source, record)
    if not records or (last := from_stored(Record, records[max(records)])).identity != log.identity:
        return None
    is_lake_behind = log.transaction(stream_name(log, source)) < max(records)
    return replace(last, damage=f"the {'lake' if is_lake_behind else 'control store'} was put back to an earlier copy")


def signature(schema: pa.Schema) -> str:
    """The names and types of a table's or a file's data columns, as text."""
    return json.dumps([[field.name, str(field.type)] for field in schema if field.name != SHARD])
