"""Publish a refresh, which is a re-copy with `mode: snapshot`: every source shard's staged files in one commit."""

from collections.abc import Collection

from shardferry.connectors.delta.columns import signature
from shardferry.connectors.delta.files import DataFile
from shardferry.connectors.delta.log import MAX_RACES, DeltaLog, table_log
from shardferry.connectors.delta.origin import Origin
from shardferry.connectors.delta.records import Record, check_files, copy_name, current_record
from shardferry.errors import TransientError
from shardferry.model.checkpoint import Phase
from shardferry.model.workflow import Workflow
from shardferry.state import ControlStore
from shardferry.state.lake import table_state


def ready_refresh(log: DeltaLog, store: ControlStore, table: str) -> tuple[dict[Origin, Record], list[DataFile]] | None:
    """The records of a source table's shards that wait to be published, and their staged files.

    None unless every source shard has finished the same copy, and some of them are not yet published.
    """
    if not log.refresh() or (owner := log.owner) is None:
        return None
    stored, staged = table_state(store, log.workflow.name, table)
    origins = [Origin.of(log.workflow, table, shard) for shard in owner.sources]
    found = {origin: current_record(log, origin, stored.get(origin.shard, {})) for origin in origins}
    records = {origin: record for origin, record in found.items() if record and record.checkpoint.phase == Phase.LIVE}
    versions = {record.checkpoint.version for record in records.values()}
    waiting = {origin: record for origin, record in records.items() if record.staging}
    schemas = {record.staging for record in waiting.values()}
    if len(records) < len(found) or len(versions) > 1 or schemas != {signature(log.schema)}:
        return None
    # After a restore of the table, an earlier refresh looks unpublished again. That shard is about to be copied anew.
    if any(check_files(log, origin, record).damage for origin, record in waiting.items()):
        return None
    return waiting, [DataFile.from_json(file) for origin in waiting for file in staged.get(origin.shard, [])]


def publish_refresh(log: DeltaLog, store: ControlStore, table: str) -> None:
    for _ in range(MAX_RACES):
        if (ready := ready_refresh(log, store, table)) is None:
            return
        waiting, new = ready
        log.folder.require(new)
        old = [file for origin in waiting for file in log.files(origin)]
        transactions = {copy_name(log, origin): record.copy_number for origin, record in waiting.items()}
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
        with table_log(workflow, workflow.rename.target_of(table).name) as log:
            if staging and log.open():
                records = {s: current_record(log, Origin.of(workflow, table, s), stored[s]) for s in staging}
                waiting |= {(table, source) for source, record in records.items() if record is None or record.staging}
    return waiting
