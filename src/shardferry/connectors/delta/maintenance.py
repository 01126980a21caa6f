"""Compact, vacuum and remove lake tables. All of it is safe beside running streams."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa

from shardferry.connectors.damage import cancel_refusal
from shardferry.connectors.delta.codec import concatenate, data_schema
from shardferry.connectors.delta.files import FILE_BYTES, SHARD, DataFile, Folder, is_our_file
from shardferry.connectors.delta.history import not_removed_since
from shardferry.connectors.delta.log import DeltaLog, table_log
from shardferry.connectors.delta.records import checked_record
from shardferry.connectors.delta.retention import DEFAULT_FILE_HOURS, apply_retention
from shardferry.connectors.marks import may_remove
from shardferry.connectors.target import Compaction
from shardferry.model.schema import OWN_PREFIX
from shardferry.model.workflow import Workflow
from shardferry.state import ControlStore
from shardferry.state.lake import claimed_tables, forget_lake, table_state

_SMALL_BYTES, _SMALL_ROWS = 2 << 20, 100_000
# An uncommitted file younger than this is never vacuumed, whatever the retention: its commit may be on the way.
_IN_FLIGHT_SECONDS = 6 * 3600


def compact_table(workflow: Workflow, store: ControlStore, table: str) -> Compaction:
    """Merge small files that are neighbours in key order, and delete those unused for longer than the retention."""
    with table_log(workflow, table) as log:
        if (owner := log.open_if_owned()) is None:
            return Compaction()
        log.require_no_namesake()
        log.require_no_deletion_vectors()
        apply_retention(log)
        merged = written = 0
        schema, by_shard = data_schema(log.schema), defaultdict(list)
        for file in log.files():
            by_shard[file.shard].append(file)
        for shard, files in by_shard.items():
            for group, pieces in _small_files(log.folder, files):
                new = log.folder.write(shard, concatenate(pieces, schema), owner.key)
                # The commit fails if a stream has replaced one of the files. A later compaction then merges them.
                if log.commit([new], group, {}, lambda: data_schema(log.schema) == schema, changes_data=False):
                    merged, written = merged + len(group), written + 1
        return Compaction(merged, written, _vacuum(log, store))


def _small_files(folder: Folder, files: Sequence[DataFile]) -> Iterator[tuple[list[DataFile], list[pa.Table]]]:
    """Groups of small files, and the rows of each file. A group has enough for about one full file."""
    ordered = sorted(files, key=lambda file: file.bounds or ()) if all(file.bounds for file in files) else files
    small = [file for file in ordered if file.size < _SMALL_BYTES and file.rows < _SMALL_ROWS]
    if len(small) < 2:
        return
    group, pieces = [], []
    for file in small:
        group.append(file)
        pieces.append(folder.read(file))
        if file is small[-1] or sum(piece.nbytes for piece in pieces) >= FILE_BYTES:
            if len(group) > 1:
                yield group, pieces
            group, pieces = [], []


def _vacuum(log: DeltaLog, store: ControlStore) -> int:
    """Delete unused files. Delta's own full vacuum would also delete the staged files of a re-copy under way."""
    written_at = {path: at for path, at in log.folder.listing().items() if path.startswith(f"{SHARD}=")}
    # Read the staged files before the log, so that a file which is being published shows in at least one of them.
    records, staged_files = table_state(store, log.workflow.name, log.name)
    staged = {file["path"] for files in staged_files.values() for file in files}
    staged |= {path for versions in records.values() for record in versions.values() for path in record["abandoned"]}
    log.open()
    hours = log.workflow.lake_retention_hours
    expired = written_at.keys() & log.table.vacuum(hours, dry_run=True, enforce_retention_duration=False)
    unnamed = written_at.keys() & log.table.vacuum(hours, dry_run=True, enforce_retention_duration=False, full=True)
    orphans = [path for path in unnamed - expired - staged if written_at[path] < time.time() - _IN_FLIGHT_SECONDS]
    if hours > DEFAULT_FILE_HOURS:
        # A Delta checkpoint from before the retention was raised omits files that time travel still needs.
        orphans = not_removed_since(log, orphans, time.time() - hours * 3600)
    for path in [*expired, *orphans]:
        log.folder.delete(path)
    return len(expired) + len(orphans)


def rows_at_risk(workflow: Workflow, store: ControlStore) -> list[str]:
    """One line for each of the workflow's tables that holds rows which another Delta writer put there."""
    lines = []
    for table in claimed_tables(store, workflow.name):
        with table_log(workflow, table) as log:
            if not _is_removable(log, store):
                continue
            stored, _ = table_state(store, workflow.name, table)
            count = 0
            for shard in {file.shard for file in log.files() if not is_our_file(file.path)}:
                record = checked_record(log, shard, stored.get(shard, {}))
                # With an undamaged record, the foreign files hold our own rows, after another tool's OPTIMIZE.
                if record is None or record.damage:
                    count += sum(file.rows for file in log.files(shard) if not is_our_file(file.path))
        if count:
            lines.append(f"{log.folder.uri} has files of another writer's, whose rows ({count:,}) may be on no source")
    return lines


def remove_tables(workflow: Workflow, store: ControlStore, allow_data_loss: bool = False) -> list[str]:
    """Delete the tables that this workflow made, and return their names."""
    if not allow_data_loss and (lines := rows_at_risk(workflow, store)):
        raise cancel_refusal(lines)
    removed = []
    for table in forget_lake(store, workflow.name):
        with table_log(workflow, table) as log:
            if table.startswith(OWN_PREFIX) or not _is_removable(log, store):
                continue
            # The log goes last, so that a removal which is cut short can still tell whose the table is.
            paths = [path for path in log.folder.listing() if path.startswith((f"{SHARD}=", "_delta_log/"))]
            for path in sorted(paths, reverse=True):
                log.folder.delete(path)
            log.folder.prune()
            removed.append(table)
    return removed


def _is_removable(log: DeltaLog, store: ControlStore) -> bool:
    return log.open_if_owned() is not None and may_remove(log.workflow, store, log.name, [log.mark])
