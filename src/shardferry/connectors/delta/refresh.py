"""Publish a re-copy of a table with no stream: every source shard's new files in one commit."""

from dataclasses import dataclass

from shardferry.connectors.delta.files import DataFile
from shardferry.connectors.delta.forms import data_schema
from shardferry.connectors.delta.log import DeltaLog
from shardferry.connectors.delta.records import copy_name, signature, staged_file, standing
from shardferry.errors import TransientError
from shardferry.state import ControlStore
from shardferry.state.lake import table_state

_ATTEMPTS = 5


@dataclass(frozen=True)
class _Refresh:
    sources: list[str]
    files: list[DataFile]
    transactions: dict[str, int]


def ready_refresh(log: DeltaLog, store: ControlStore, workflow: str, table: str) -> _Refresh | None:
    """None unless every source has finished the same copy, and some have not been published."""
    if not log.open() or (owner := log.owner) is None:
        return None
    stored, staged = table_state(store, workflow, table)
    found = {s: standing(log, workflow, s, {v: r for (of, v), r in stored.items() if of == s}) for s in owner.sources}
    records = {source: record for source, record in found.items() if record and record.checkpoint.phase == "live"}
    versions = {(record.checkpoint.fingerprint, record.checkpoint.generation) for record in records.values()}
    waiting = {source: record for source, record in records.items() if record.staging}
    schemas = {record.staging for record in waiting.values()}
    if len(records) < len(found) or len(versions) > 1 or schemas != {signature(data_schema(log.schema))}:
        return None
    files = [staged_file(file, None) for source in waiting for file in staged.get(source, [])]
    return _Refresh(list(waiting), files, {copy_name(workflow, s): record.copy_number for s, record in waiting.items()})


def publish_refresh(log: DeltaLog, store: ControlStore, workflow: str, table: str) -> None:
    for _ in range(_ATTEMPTS):
        if (refresh := ready_refresh(log, store, workflow, table)) is None:
            return
        log.folder.require(refresh.files)
        old = [file for source in refresh.sources for file in log.files(source)]
        checked = log.table.version()
        if log.commit(refresh.files, old, refresh.transactions, lambda: log.table.version() == checked):  # noqa: B023
            return
    raise TransientError(f"{log.folder.uri} has too many other writers")
