"""Publish a refresh, which is a re-copy with `mode: snapshot`: every source shard's staged files in one commit."""

from collections.abc import Collection

from shardferry.connectors.delta.files import DataFile
from shardferry.connectors.delta.log import DeltaLog, table_log
from shardferry.connectors.delta.records import Record, check_files, copy_name, current_record, signature
from shardferry.errors import TransientError
from shardferry.model.checkpoint import Phase
from shardferry.model.workflow import Workflow
from shardferry.state import ControlStore
from shardferry.state.lake import table_state

_ATTEMPTS = 5


def ready_refresh(log: DeltaLog, store: ControlStore) -> tuple[dict[str, Record], list[DataFile]] | None:
    """The records of the source shards that wait to be published, and their staged files.

    None unless every source shard has finished the same copy, and some of them are not yet published.
    """
    if not log.open() or (owner := log.owner) is None:
        return None
    stored, staged = table_state(store, log.workflow.name, log.name)
    found = {source: current_record(log, source, stored.get(source, {})) for source in owner.sources}
    records = {source: record for source, record in found.items() if record and record.checkpoint.phase == Phase.LIVE}
    versions = {record.checkpoint.version for record in records.values()}
    waiting = {source: record for source, record in records.items() if record.staging}
    schemas = {record.staging for record in waiting.values()}
    if len(records) < len(found) or len(versions) > 1 or schemas != {signature(log.schema)}:
        return None
    # After a restore of the table, an earlier refresh looks unpublished again. That shard is about to be copied anew.
    if any(check_files(log, source, record).damage for source, record in waiting.items()):
        return None
    return waiting, [DataFile.from_json(file) for source in waiting for file in staged.get(source, [])]


def publish_refresh(log: DeltaLog, store: ControlStore) -> None:
    for _ in range(_ATTEMPTS):
        if (ready := ready_refresh(log, store)) is None:
            return
        waiting, new = ready
        log.folder.require(new)
        old = [file for source in waiting for file in log.files(source)]
        transactions = {copy_name(log, source): record.copy_number for source, record in waiting.items()}
        version = log.version
        if log.commit(new, old, transactions, lambda: log.version == version):  # noqa: B023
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
                records = {source: current_record(log, source, stored[source]) for source in staging}
                waiting |= {(table, source) for source, record in records.items() if record is None or record.staging}
    return waiting
