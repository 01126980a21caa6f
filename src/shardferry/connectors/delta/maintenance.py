"""Compact, vacuum and remove lake tables. All of it is safe beside running streams."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa

from shardferry.connectors.damage import cancel_refusal
from shardferry.connectors.delta.files import FILE_BYTES, SHARD, DataFile, is_our_file, storage_errors
from shardferry.connectors.delta.forms import data_schema, joined
from shardferry.connectors.delta.history import not_removed_since
from shardferry.connectors.delta.log import DeltaLog
from shardferry.connectors.delta.ownership import is_namesakes, is_removable
from shardferry.connectors.delta.records import examined
from shardferry.connectors.delta.retention import DEFAULT_FILE_HOURS, apply_retention
from shardferry.connectors.marks import taken_by_namesake
from shardferry.connectors.target import Compaction
from shardferry.model.schema import OWN_PREFIX
from shardferry.model.workflow import Workflow
from shardferry.state import ControlStore
from shardferry.state.lake import claimed_tables, forget_lake, table_state

_SMALL_BYTES, _SMALL_ROWS = 2 << 20, 100_000
# However short the retention, a file this young may be about to be committed.
_IN_FLIGHT_SECONDS = 6 * 3600


def compact_table(workflow: Workflow, store: ControlStore, table: str) -> Compaction:
    """Merge small files that are neighbours in key order, and delete those unused for longer than the retention."""
    assert workflow.target.lake is not None
    log = DeltaLog(workflow.target.lake, table)
    with storage_errors(log.folder.uri):
        if not log.open() or (owner := log.owner) is None or owner.workflow != workflow.name:
            return Compaction()
        if is_namesakes(log, workflow):
            raise taken_by_namesake(workflow.name, table)
        log.require_no_deletion_vectors()
        apply_retention(log, workflow.lake_retention_hours)
        merged = written = 0
        schema, by_shard = data_schema(log.schema), defaultdict(list)
        for file in log.files():
            by_shard[file.shard].append(file)
        for shard, files in by_shard.items():
            for run, rows in _runs(log, files, schema):
                new = log.folder.write(shard, rows, owner.key)
                # If a stream has replaced one of the files meanwhile, it wins, and these wait for the next time.
                if log.commit([new], run, {}, lambda: data_schema(log.schema) == schema, changes_data=False):
                    merged, written = merged + len(run), written + 1
        return Compaction(merged, written, _vacuum(log, workflow, store, table))


def _runs(log: DeltaLog, files: Sequence[DataFile], schema: pa.Schema) -> Iterator[tuple[list[DataFile], pa.Table]]:
    ordered = sorted(files, key=lambda file: file.bounds or ()) if all(file.bounds for file in files) else files
    small = [file for file in ordered if file.size < _SMALL_BYTES and file.rows < _SMALL_ROWS]
    run: list[DataFile] = []
    pieces: list[pa.Table] = []
    for file in small if len(small) > 1 else ():
        run.append(file)
        pieces.append(log.folder.read(file))
        if file is small[-1] or sum(piece.nbytes for piece in pieces) >= FILE_BYTES:
            if len(run) > 1:
                yield run, joined(pieces, schema)
            run, pieces = [], []


def _vacuum(log: DeltaLog, workflow: Workflow, store: ControlStore, table: str) -> int:
    """Delta's full vacuum would also take the files of a re-copy under way, which the log does not know yet."""
    listed = log.folder.listing()
    # In this order, a file that is being published is seen as staged, or as committed, or both.
    records, gathered = table_state(store, workflow.name, table)
    staged = {file["path"] for files in gathered.values() for file in files}
    staged |= {path for record in records.values() for path in record["abandoned"]}
    log.open()
    hours = workflow.lake_retention_hours
    expired = log.table.vacuum(hours, dry_run=True, enforce_retention_duration=False)
    unnamed = log.table.vacuum(hours, dry_run=True, enforce_retention_duration=False, full=True)
    orphans = [path for path in unnamed if path in listed and listed[path] < time.time() - _IN_FLIGHT_SECONDS]
    orphans = [path for path in {*orphans} - {*expired} if path.startswith(f"{SHARD}=")]
    if hours > DEFAULT_FILE_HOURS:
        # A checkpoint from before the retention was raised has forgotten files that time travel still needs.
        orphans = not_removed_since(log, orphans, time.time() - hours * 3600)
    doomed = [path for path in {*expired, *orphans} if path in listed and path.startswith(f"{SHARD}=")]
    doomed = [path for path in doomed if path in expired or path not in staged]
    for path in doomed:
        log.folder.delete(path)
    return len(doomed)


def rows_at_risk(workflow: Workflow, store: ControlStore) -> list[str]:
    """One line for each of the workflow's tables that holds rows which another Delta writer put there."""
    assert workflow.target.lake is not None
    lines = []
    for table in claimed_tables(store, workflow.name):
        log = DeltaLog(workflow.target.lake, table)
        with storage_errors(log.folder.uri):
            if not is_removable(log, workflow, store, table):
                continue
            stored, _ = table_state(store, workflow.name, table)
            count = 0
            for shard in {file.shard for file in log.files() if not is_our_file(file.path)}:
                record = examined(log, workflow.name, shard, {v: r for (of, v), r in stored.items() if of == shard})
                # Otherwise the files are the work of another tool's OPTIMIZE.
                if record is None or record.damage:
                    count += sum(file.rows for file in log.files(shard) if not is_our_file(file.path))
        if count:
            lines.append(f"{log.folder.uri} has files of another writer's, whose rows ({count:,}) may be on no source")
    return lines


def remove_tables(workflow: Workflow, store: ControlStore, allow_data_loss: bool = False) -> list[str]:
    """Delete the tables that this workflow made, and return their names."""
    assert workflow.target.lake is not None
    if not allow_data_loss and (lines := rows_at_risk(workflow, store)):
        raise cancel_refusal(lines)
    removed = []
    for table in forget_lake(store, workflow.name):
        log = DeltaLog(workflow.target.lake, table)
        with storage_errors(log.folder.uri):
            if table.startswith(OWN_PREFIX) or not is_removable(log, workflow, store, table):
                continue
            # The log goes last, so that a removal which is cut short can still tell whose the table is.
            paths = [path for path in log.folder.listing() if path.startswith((f"{SHARD}=", "_delta_log/"))]
            for path in sorted(paths, reverse=True):
                log.folder.delete(path)
            log.folder.prune()
            removed.append(table)
    return removed
