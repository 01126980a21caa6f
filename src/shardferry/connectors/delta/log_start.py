"""Make a table's log begin at a later version, and delete all that came before it. Readers see no change."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

from shardferry.connectors.delta.checkpoints import LAST_CHECKPOINT, checkpoint_path, last_checkpoint
from shardferry.connectors.delta.log import DeltaLog

_VERSIONED = re.compile(r"_delta_log/(?:[^/]+/)?(\d{20})\.")


def begin_log_at(log: DeltaLog, first: int, since: float) -> None:
    """`since` is when the version before `first` was committed. Older files that belong to no version go too."""
    folder, listed = log.folder, log.folder.listing(("_delta_log",))
    versions = {path: int(found[1]) for path in listed if (found := _VERSIONED.match(path))}
    earlier = sorted(path for path, version in versions.items() if version < first)
    # Without that commit, Delta's own clean-up has already gone further, and has left a later checkpoint.
    if earlier and log.commit_text(first) is not None:
        _require_checkpoint(log, first)
    later = {path for path, version in versions.items() if version > first and path == checkpoint_path(version)}
    for path in {checkpoint_path(first), *later}:
        _strip_tombstones(log, path)
    strays = [path for path in listed.keys() - versions.keys() - {LAST_CHECKPOINT} if listed[path] <= since]
    # Oldest first, so that a writer which is behind finds its own version gone before the name of the next is free.
    for path in [*earlier, *strays]:
        folder.delete(path)


def _require_checkpoint(log: DeltaLog, version: int) -> None:
    """Write one of this version, and leave `_last_checkpoint` naming it or a later one."""
    folder = log.folder
    newest, pointer = last_checkpoint(folder)[0], folder.read_bytes(LAST_CHECKPOINT)
    if not folder.has(checkpoint_path(version)):
        DeltaTable(folder.uri, version=version).create_checkpoint()
    if pointer is None or newest < version:
        with folder.parquet(checkpoint_path(version)) as parquet:
            pointer = json.dumps({"version": version, "size": parquet.metadata.num_rows}).encode()
    folder.overwrite(LAST_CHECKPOINT, pointer)


def _strip_tombstones(log: DeltaLog, path: str) -> None:
    """Some writers repeat a file's statistics when they remove it, and each checkpoint then hands those on."""
    if not log.folder.has(path):
        return
    with log.folder.parquet(path) as parquet:
        stats = parquet.read(["remove.stats"], use_threads=False).flatten()
        if not stats.num_columns or stats.column(0).null_count == stats.num_rows:
            return
        rows = parquet.read(use_threads=False)
    place, old = rows.column_names.index("remove"), rows["remove"].combine_chunks()
    parts = [pa.nulls(len(old), each.type) if each.name == "stats" else old.field(each.name) for each in old.type]
    new, sink = pa.StructArray.from_arrays(parts, fields=list(old.type), mask=old.is_null()), pa.BufferOutputStream()
    pq.write_table(rows.set_column(place, rows.field(place), new), sink, store_schema=False)
    log.folder.overwrite(path, sink.getvalue().to_pybytes())
