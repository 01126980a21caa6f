"""Delete a table's files that have been unused for longer than the retention, and the expired part of its log.

deltalake's own VACUUM would delete the staged files of a re-copy under way. It also goes by the age of a vector file,
and not by when it was replaced, and so deletes those that time travel still needs.
"""

import time

from shardferry.connectors.delta.atomic import DRAFT_FOLDER
from shardferry.connectors.delta.files import DATA_FOLDERS
from shardferry.connectors.delta.history import file_name, not_removed_since, removal_times
from shardferry.connectors.delta.intervals import DEFAULT_FILE_HOURS
from shardferry.connectors.delta.log import DeltaLog
from shardferry.connectors.delta.records import stored_state
from shardferry.connectors.delta.vectors import VECTOR_FOLDER
from shardferry.state import ControlStore

# The starts of the names of the folders that we write to, beside the log.
OUR_FOLDERS = (DATA_FOLDERS, VECTOR_FOLDER, DRAFT_FOLDER)
# An uncommitted file younger than this is never vacuumed, whatever the retention: its commit may be on the way.
_IN_FLIGHT_SECONDS = 6 * 3600


def vacuum(log: DeltaLog, store: ControlStore) -> int:
    """Returns how many data and vector files it deleted. It is safe beside running streams."""
    began, written_at = time.time(), log.folder.listing(OUR_FOLDERS)
    if not log.refresh() or log.owner is None:
        return 0
    # Read the staged files before the log, so that a file which is being published shows in at least one of them.
    used: set[str] = set()
    for _, _, records, staged in stored_state(log, store):
        used |= {file["path"] for file in staged}
        used |= {path for record in records.values() for path in record["abandoned"]}
    if log.open_if_owned() is None:
        return 0
    log.require_no_foreign_vectors()
    used |= {file.path for file in log.files()}
    used |= {file.vector.path for file in log.files() if file.vector and file.vector.path}
    used_names, hours = {*map(file_name, used)}, log.workflow.lake_retention_hours
    removed_at, oldest_kept = removal_times(log), began - hours * 3600
    expired, orphans = [], []
    for path, written in written_at.items():
        if (name := file_name(path)) in used_names:
            continue
        if name in removed_at:
            if removed_at[name] <= oldest_kept:
                expired.append(path)
        elif written < min(oldest_kept, began - _IN_FLIGHT_SECONDS) and not name.startswith(("_", ".")):
            orphans.append(path)
    if hours > DEFAULT_FILE_HOURS:
        # A Delta checkpoint from before the retention was raised omits files that time travel still needs.
        orphans = not_removed_since(log, orphans, oldest_kept)
    for path in [*expired, *orphans]:
        log.folder.delete(path)
    log.expire_commits()
    return len(expired) + len(orphans)
