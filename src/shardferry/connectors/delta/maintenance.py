"""Compact and remove lake tables. All of it is safe beside running streams."""

from collections.abc import Collection, Iterator, Sequence

from shardferry.connectors.damage import cancel_refusal
from shardferry.connectors.delta.columns import has_added, signature
from shardferry.connectors.delta.erasure import erase_removed_values
from shardferry.connectors.delta.files import DataFile, is_our_file
from shardferry.connectors.delta.log import DeltaLog, table_log
from shardferry.connectors.delta.merging import Merger
from shardferry.connectors.delta.origin import Origin
from shardferry.connectors.delta.records import checked_record, stored_state
from shardferry.connectors.delta.removals import track_removals
from shardferry.connectors.delta.retention import apply_retention
from shardferry.connectors.delta.row_groups import Footers
from shardferry.connectors.delta.row_times import count_deleted
from shardferry.connectors.delta.vacuum import OUR_FOLDERS, vacuum
from shardferry.connectors.marks import may_remove
from shardferry.connectors.target import Compaction
from shardferry.formatting import plural
from shardferry.model.schema import DELETED_AT, OWN_PREFIX
from shardferry.model.workflow import Workflow
from shardferry.state import ControlStore
from shardferry.state.lake import claimed_tables, forget_lake
from shardferry.state.lake_columns import forget_columns

# How often a file is rewritten while a stream keeps giving it new vectors. A later compaction then takes it.
_ATTEMPTS = 3


def compact_table(workflow: Workflow, store: ControlStore, name: str, withheld: Collection[str]) -> Compaction:
    """Merge small files, fold the deletion vectors into their files, and delete what has outlived the retention."""
    with table_log(workflow, name) as log:
        if log.open_if_owned() is None:
            forget_columns(store, workflow.name, name)
            return Compaction()
        log.require_no_namesake(name)
        log.require_no_foreign_vectors()
        apply_retention(log)
        log.apply_vector_setting()
        track_removals(log, withheld)
        origins = sorted(log.snapshot.by_origin, key=str)
        counts = [count for origin in origins for count in _compact_origin(log, origin)]
        deleted = vacuum(log, store) + erase_removed_values(log, store)
        return Compaction(sum(old for old, _ in counts), sum(new for _, new in counts), deleted)


def _compact_origin(log: DeltaLog, origin: Origin) -> Iterator[tuple[int, int]]:
    """Yields the numbers of files that each of its commits removed and added."""
    merger = Merger(log, origin, Footers(log.folder))
    groups = [*merger.small_groups()]
    merged = {file for group in groups for file in group}
    groups += [[file] for file in log.files(origin) if file not in merged and merger.needs_rewrite(file)]
    for group in groups:
        yield _rewrite(log, merger, group)


def _rewrite(log: DeltaLog, merger: Merger, group: Sequence[DataFile]) -> tuple[int, int]:
    """Replace those of the files that the table still has, with the vectors that they have by now."""
    paths = {file.path for file in group}

    def has_same_columns() -> bool:
        return signature(log.schema) == signature(merger.schema)

    for _ in range(_ATTEMPTS):
        if not log.refresh() or not has_same_columns():
            break
        if not (files := [file for file in log.files() if file.path in paths]):
            break
        new = merger.merge(files)
        if log.commit(new, files, {}, has_same_columns, changes_data=False):
            return len(files), len(new)
    return 0, 0


def rows_at_risk(workflow: Workflow, store: ControlStore) -> list[str]:
    """One line for each of the workflow's tables that holds another Delta writer's rows, or keeps deleted ones."""
    lines = []
    for name in _lake_names(workflow, claimed_tables(store, workflow.name)):
        with table_log(workflow, name) as log:
            if not _is_removable(log, store):
                continue
            uri = log.folder.uri
            if count := _foreign_rows(log, store):
                lines.append(f"{uri} has files of another writer's, whose rows ({count:,}) may be on no source")
            if has_added(log.schema, DELETED_AT) and (count := count_deleted(log.folder, log.files())):
                lines.append(f"{uri} keeps {plural(count, 'deleted row')}, of which the source has no copy")
    return lines


def _foreign_rows(log: DeltaLog, store: ControlStore) -> int:
    stored, count = {origin: records for _, origin, records, _ in stored_state(log, store)}, 0
    for origin in {file.origin for file in log.files() if not is_our_file(file.path)}:
        record = checked_record(log, origin, stored.get(origin, {}))
        # With an undamaged record, the foreign files hold our own rows, after another tool's OPTIMIZE.
        if record is None or record.damage:
            count += sum(file.live_rows for file in log.files(origin) if not is_our_file(file.path))
    return count


def remove_tables(workflow: Workflow, store: ControlStore, allow_data_loss: bool = False) -> list[str]:
    """Delete the tables that this workflow made, and return their names."""
    if not allow_data_loss and (lines := rows_at_risk(workflow, store)):
        raise cancel_refusal(lines)
    removed = []
    for table in _lake_names(workflow, forget_lake(store, workflow.name)):
        with table_log(workflow, table) as log:
            if not _is_removable(log, store):
                continue
            # The log goes last, so that a removal which is cut short can still tell whose the table is.
            for path in [*log.folder.listing(OUR_FOLDERS), *sorted(log.folder.listing(("_delta_log",)), reverse=True)]:
                log.folder.delete(path)
            log.folder.prune()
            removed.append(table)
    return removed


def _lake_names(workflow: Workflow, claimed: Collection[str]) -> list[str]:
    return sorted({workflow.rename.target_of(table).name for table in claimed if not table.startswith(OWN_PREFIX)})


def _is_removable(log: DeltaLog, store: ControlStore) -> bool:
    return log.open_if_owned() is not None and may_remove(log.workflow, store, log.name, [log.mark])
