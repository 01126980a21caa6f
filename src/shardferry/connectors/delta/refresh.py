"""Publish a refresh, which is a re-copy with `mode: snapshot`: every source shard's staged files in one commit."""

from collections.abc import Collection
from dataclasses import dataclass

from shardferry.connectors.delta.codec import data_schema
from shardferry.connectors.delta.files import DataFile
from shardferry.connectors.delta.log import DeltaLog, table_log
from shardferry.connectors.delta.records import copy_name, current_record, signature, staged_file
from shardferry.errors import TransientError
from shardferry.model.checkpoint import Phase
from shardferry.model.workflow import Workflow
from shardferry.state import ControlStore
from shardferry.state.lake import table_state

_ATTEMPTS = 5


@dataclass(frozen=True)
class _Refresh:
    """The commit that would publish a refresh."""

    sources: list[str]
    files: list[DataFile]
    transactions: dict[str, int]


def ready_refresh(log: DeltaLog, store: ControlStore, workflow: str, table: str) -> _Refresh | None:
    """None unless every source shard has finished the same copy, and some of them are not yet published."""
    if not log.open() or (owner := log.owner) is None:
        return None
    stored, staged = table_state(store, workflow, table)
    found = {source: current_record(log, workflow, source, stored.get(source, {})) for source in owner.sources}
    records = {source: record for source, record in found.items() if record and record.checkpoint.phase == Phase.LIVE}
    versions = {record.checkpoint.version for record in records.values()}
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
        version = log.table.version()
        if log.commit(refresh.files, old, refresh.transactions, lambda: log.table.version() == version):  # noqa: B023
            return
    raise TransientError(f"{log.folder.uri} has too many other writers")


def unpublished(workflow: Workflow, store: ControlStore, tables: Collection[str]) -> set[tuple[str, str]]:
    """Each table and source shard whose refresh waits for the other shards. It reads the tables' logs."""
    waiting: set[tuple[str, str]] = set()
    if workflow.mode == "stream":
        return waiting
    for table in tables:
        stored, _ = table_state(store, workflow.name, table)
        staging = [source for source, records in stored.items() if any(each["staging"] for each in records.values())]
        with table_log(workflow, table) as log:
            if staging and log.open():
                records = {source: current_record(log, workflow.name, source, stored[source]) for source in staging}
                waiting |= {(table, source) for source, record in records.items() if record is None or record.staging}
    return waiting
