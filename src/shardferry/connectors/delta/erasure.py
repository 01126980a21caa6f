"""Delete what a lake table's history still holds of its removed columns, once the retention is over.

The values are in old and uncommitted data files, and in the statistics of the log's commits and Delta checkpoints. So
the log is made to begin just after the commit that removed them. The table's note is cleared last: after a crash, the
next `compact` does again whatever is left.
"""

import json
import time
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from shardferry.connectors.delta.atomic import DRAFT_FOLDER
from shardferry.connectors.delta.codec import KEPT_PREFIX
from shardferry.connectors.delta.columns import digest_of
from shardferry.connectors.delta.file_writer import COMPUTED_KEY
from shardferry.connectors.delta.files import DATA_FOLDERS, is_our_file
from shardferry.connectors.delta.history import file_name, removal_times
from shardferry.connectors.delta.log import MAX_RACES, DeltaLog
from shardferry.connectors.delta.log_start import begin_log_at
from shardferry.connectors.delta.records import check_files, current_record, stored_state, stream_name
from shardferry.connectors.delta.removals import as_notes, removals_of, save_columns
from shardferry.connectors.delta.snapshot import parse_commit
from shardferry.errors import TransientError
from shardferry.model.stored import to_stored
from shardferry.state import ControlStore
from shardferry.state.lake import LakeStreamStore
from shardferry.state.lake_columns import Removal


def erase_removed_values(log: DeltaLog, store: ControlStore) -> int:
    """Returns how many data files it deleted. It is safe beside running streams."""
    if not log.refresh():
        return 0
    oldest_kept = time.time() - log.workflow.lake_retention_hours * 3600
    due = [each for each in removals_of(log.schema) or () if _time_of(log, each) <= oldest_kept]
    if not due:
        save_columns(log, store)
        return 0
    removed_at, written_at = _time_of(log, due[-1]), log.folder.listing((DATA_FOLDERS, DRAFT_FOLDER))
    # Read the staged files before the log, so that a file which is being published shows in at least one of them.
    needed = _needed_by_copies(log, store)
    if not log.refresh():
        return 0
    tainted = dict(_tainted_files(log, due, removed_at, written_at))
    deleted = [path for path, may_go in tainted.items() if may_go and path not in needed]
    for path in deleted:
        log.folder.delete(path)
    if len(deleted) == len(tainted):
        _cut_history(log, store, due, removed_at)
    save_columns(log, store, {needed[path] for path in tainted if path in needed})
    return len(deleted)


def _time_of(log: DeltaLog, removal: Removal) -> float:
    """When its commit replaced the old files, which is a little after it was noted."""
    actions = parse_commit(log.commit_text(removal.version) or b"")
    times = (action["remove"].get("deletionTimestamp") or 0 for action in actions if "remove" in action)
    return float(max(removal.at, max(times, default=0) / 1000))


def _needed_by_copies(log: DeltaLog, store: ControlStore) -> dict[str, str]:
    """By path, the source table whose unfinished copy has staged or abandoned the file."""
    facts, needed = store.facts(log.workflow.name), dict[str, str]()
    for table, origin, records, staged in stored_state(log, store):
        current = current_record(log, origin, records)
        is_finished = current is not None and not current.staging and len(records) == 1
        if not is_finished and not (table in facts and facts[table].dropped):
            abandoned = (path for record in records.values() for path in record["abandoned"])
            needed |= dict.fromkeys([*abandoned, *(file["path"] for file in staged)], table)
    return needed


def _tainted_files(
    log: DeltaLog, due: Sequence[Removal], removed_at: float, written_at: Mapping[str, float]
) -> Iterator[tuple[str, bool]]:
    """The files outside the table that may hold removed values, each with whether it is sure never to be committed.

    A running stream's next file is outside the table too. It has only columns that the table has, and so is left alone.
    """
    live, replaced_at = {file_name(file.path) for file in log.files()}, removal_times(log)
    present = {(field.name, digest_of(field)) for field in log.schema}
    removed = {column for each in due for column in each.columns.items()}
    for path, written in written_at.items():
        name, is_earlier = file_name(path), written <= removed_at
        if name in live or replaced_at.get(name, 0) > removed_at or not (is_earlier or is_our_file(path)):
            continue
        if path.startswith(DRAFT_FOLDER):
            yield path, True
        elif (columns := _columns_with_values(log, path)) is None:
            # It is not whole. Unless the columns changed after it was begun, its writer may yet finish and commit it.
            if is_earlier:
                yield path, not due[-1].is_assumed
        elif (lacking := columns - present) and (is_earlier or lacking & removed):
            yield path, True


def _columns_with_values(log: DeltaLog, path: str) -> set[tuple[str, str]] | None:
    """Their names and digests. None if the file is no whole Parquet file."""
    try:
        with log.folder.parquet(path) as parquet:
            footer, names = parquet.metadata, parquet.schema_arrow.names
    except FileNotFoundError:
        return set()  # A stream's vacuum came first.
    except pa.ArrowInvalid:
        return None
    digests = json.loads((footer.metadata or {}).get(COMPUTED_KEY.encode(), "{}"))
    held = [name for name in {*names} - _empty_columns(footer) if not name.startswith(KEPT_PREFIX)]
    return {(name, digests.get(name, "")) for name in held}


def _empty_columns(footer: pq.FileMetaData) -> set[str]:
    groups = [*map(footer.row_group, range(footer.num_row_groups))]

    def is_empty(group: pq.RowGroupMetaData, index: int) -> bool:
        statistics = group.column(index).statistics
        return statistics is not None and statistics.null_count == group.num_rows

    places = range(footer.num_columns)
    return {footer.schema.column(index).path for index in places if all(is_empty(group, index) for group in groups)}


def _cut_history(log: DeltaLog, store: ControlStore, due: Sequence[Removal], removed_at: float) -> None:
    _update_records(log, store)
    if log.version == due[-1].version:
        # The log must begin with a later commit. If this one loses its race, the winner is one.
        log.put_notes(as_notes(removals_of(log.schema)))
    begin_log_at(log, due[-1].version + 1, removed_at)
    for _ in range(MAX_RACES):
        if log.put_notes(as_notes([each for each in removals_of(log.schema) or () if each not in due])):
            return
    raise TransientError(f"{log.folder.uri} has too many other writers to note that its removed columns are erased")


def _update_records(log: DeltaLog, store: ControlStore) -> None:
    """Give each idle stream's record the digest of its present files.

    Otherwise it would need the commits that are about to go, to learn that those files hold the same rows.
    """
    for table, origin, records, _ in stored_state(log, store):
        if (old := current_record(log, origin, records)) and (new := check_files(log, origin, old)).files != old.files:
            version = log.transaction(stream_name(log, origin))
            stream = LakeStreamStore(store, log.workflow.name, origin.shard, "")
            stream.amend(table, version, records[version], to_stored(new))
