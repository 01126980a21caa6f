"""What the control store holds for one table of one stream into a lake."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from shardferry.connectors.delta.files import DataFile
from shardferry.connectors.delta.history import file_digest, holds_same_rows, is_changed_since
from shardferry.connectors.delta.log import DeltaLog
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.stored import from_stored, stored


@stored("identity staging is_mixed abandoned nulled changed_at files staged_files damage", checkpoint="progress")
@dataclass(frozen=True)
class Record:
    checkpoint: Checkpoint
    # The Delta table's id. A table that was deleted and made again has none of these rows.
    identity: str
    # A re-copy gathers its files aside, and publishes them in one commit. This is the schema that they have.
    staging: str | None = None
    # Whether a catch-up has written during this copy, so that a chunk's keys may already be there.
    is_mixed: bool = False
    # The files of re-copies that this one cut short. A catch-up may have brought rows into them alone.
    abandoned: list[str] = field(default_factory=list)
    nulled: int = 0
    changed_at: float | None = None
    # Digests of the shard's files in the table, and of those gathered for a re-copy. Early releases kept none.
    files: str | None = None
    staged_files: str | None = None
    # Why the table's rows are not those that `progress` describes. Only a new copy clears it.
    damage: str | None = None

    @property
    def copy_number(self) -> int:
        return round(self.checkpoint.clock * 1e6)


def stream_name(workflow: str, source: str) -> str:
    """The Delta transaction whose version names the stream's record."""
    return f"shardferry/{workflow}/{source}"


def copy_name(workflow: str, source: str) -> str:
    """The Delta transaction whose version is the copy that a refresh of the whole table has published."""
    return f"shardferry-copy/{workflow}/{source}"


def standing(log: DeltaLog, workflow: str, source: str, records: Mapping[int, Mapping[str, Any]]) -> Record | None:
    """The record that describes the table as its log has it."""
    data = records.get(log.transaction(stream_name(workflow, source)))
    record = None if data is None else from_stored(Record, data)
    if record is None or record.identity != log.identity:
        return None
    is_published = record.staging is not None and log.transaction(copy_name(workflow, source)) == record.copy_number
    return replace(record, staging=None, files=record.staged_files, staged_files=None) if is_published else record


def checked(log: DeltaLog, workflow: str, source: str, record: Record) -> Record:
    """The record with the digest of the files as compaction has left them, or with the damage that they show."""
    if record.damage:
        return record
    if record.files is None:
        is_intact = not is_changed_since(log, source, [stream_name(workflow, source), copy_name(workflow, source)])
    else:
        is_intact = holds_same_rows(log, source, record.files)
    if is_intact and not log.has_deletion_vectors():
        return replace(record, files=file_digest(log.files(source)))
    return replace(record, damage="its rows in the lake were changed or rolled back by something else")


def examined(log: DeltaLog, workflow: str, source: str, records: Mapping[int, Mapping[str, Any]]) -> Record | None:
    """The record that stands, checked. Failing that, the last one for this Delta table, marked as damaged."""
    if record := standing(log, workflow, source, records):
        return checked(log, workflow, source, record)
    if not records or (last := from_stored(Record, records[max(records)])).identity != log.identity:
        return None
    is_lake_behind = log.transaction(stream_name(workflow, source)) < max(records)
    return replace(last, damage=f"the {'lake' if is_lake_behind else 'control store'} was put back to an earlier copy")


def signature(schema: pa.Schema) -> str:
    return json.dumps([[field.name, str(field.type)] for field in schema])


def file_json(file: DataFile) -> dict[str, Any]:
    return {name: value for name, value in vars(file).items() if name != "bounds"}


def staged_file(data: Mapping[str, Any], key: str | None) -> DataFile:
    """Of the bounds, only integers come back from JSON as they were."""
    stats = json.loads(data["stats"])
    least, greatest = stats["minValues"].get(key), stats["maxValues"].get(key)
    return DataFile(**data, bounds=(least, greatest) if isinstance(least, int) else None)
