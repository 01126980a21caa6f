"""Write a Delta checkpoint without the tombstones that protect nothing.

Each new vector leaves a tombstone, and deltalake's checkpoints keep them all for the retention: two million after a
week of following. A tombstone only keeps VACUUM from a data file and its vector file, so the last of each is enough.
"""

import json
import time
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardferry.connectors.delta.checkpoints import LAST_CHECKPOINT, checkpoint_path, last_checkpoint
from shardferry.connectors.delta.files import Folder
from shardferry.connectors.delta.intervals import DEFAULT_FILE_HOURS, FILE_RETENTION, interval_hours
from shardferry.connectors.delta.snapshot import Action, Snapshot, commit_path, parse_commit
from shardferry.connectors.delta.vectors import Vector

# A checkpoint has about a hundred columns, so a larger batch takes much memory.
_BATCH_ROWS = 16_384
_Identity = tuple[str, str | None]


def write_lean_checkpoint(folder: Folder, snapshot: Snapshot) -> bool:
    """Extend the last checkpoint to the snapshot's version.

    Returns False, having written nothing, unless that is a plain one and only files and transactions are new.
    """
    version, parts = last_checkpoint(folder)
    hours = interval_hours(snapshot.metadata.configuration.get(FILE_RETENTION, f"{DEFAULT_FILE_HOURS} hours"))
    is_v2 = "v2Checkpoint" in (snapshot.protocol.writer_features or ())
    if len(parts) != 1 or version >= snapshot.version or is_v2 or not hours:
        return False
    recent = _Recent(snapshot)
    for number in range(snapshot.version, version, -1):
        if (text := folder.read_bytes(commit_path(number))) is None or not recent.take(parse_commit(text)):
            return False
    sink, oldest = pa.BufferOutputStream(), int((time.time() - hours * 3600) * 1000)
    with folder.parquet(parts[0]) as last:
        schema = last.schema_arrow
        if not _is_plain(schema):
            return False
        size = 0
        live: list[_Identity] = []
        with pq.ParquetWriter(sink, schema, store_schema=False) as writer:
            for rows in recent.merged_with(last, oldest):
                writer.write_table(rows)
                size += rows.num_rows
                live += map(_identity, rows["add"].drop_null().to_pylist())
    # Readers trust a checkpoint over the commits, so hold it against the state that we reached by another way.
    if len(live) != len(recent.live) or {*live} != recent.live:
        return False
    content = sink.getvalue().to_pybytes()
    if folder.create_if_absent(checkpoint_path(snapshot.version), content):
        summary = {"version": snapshot.version, "size": size, "sizeInBytes": len(content), "numOfAddFiles": len(live)}
        folder.overwrite(LAST_CHECKPOINT, json.dumps(summary).encode())
    return True


class _Recent:
    """What the commits since the last checkpoint come to. It takes them newest first."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.live = {(file.path, file.vector and file.vector.unique_id) for file in snapshot.files}
        # The data and vector files that are live, or have a later tombstone.
        self._protected = {file.path for file in snapshot.files}
        self._protected |= {file.vector.location for file in snapshot.files if file.vector}
        self._files: set[_Identity] = set()
        self._transactions: set[str] = set()
        self._actions: list[Action] = []

    def take(self, actions: Sequence[Action]) -> bool:
        """Returns False for a commit that has other kinds of action."""
        if any(action.keys() - {"add", "remove", "txn", "commitInfo"} for action in actions):
            return False
        for action in actions:
            if "txn" in action and action["txn"]["appId"] not in self._transactions:
                self._transactions.add(action["txn"]["appId"])
                self._actions.append(action)
            elif (file := action.get("add") or action.get("remove")) and _identity(file) not in self._files:
                self._files.add(_identity(file))
                if "add" in action or self._protects_more(file):
                    self._actions.append(action)
        return True

    def merged_with(self, last: pq.ParquetFile, oldest: int) -> Iterator[pa.Table]:
        """The new checkpoint's rows. Tombstones from before `oldest` have expired."""
        yield pa.Table.from_pylist(self._actions, last.schema_arrow)
        names = pa.array({path.rpartition("/")[2] for path, _ in self._files}, pa.string())
        for batch in last.iter_batches(_BATCH_ROWS, use_threads=False):
            tombstones, others = batch.filter(batch["remove"].is_valid()), batch.filter(batch["remove"].is_null())
            tombstones = tombstones.filter(
                pc.greater(pc.struct_field(tombstones["remove"], "deletionTimestamp"), oldest)
            )
            # A restore can add a removed file again, and its tombstone must then go. Few have a path that recurs.
            logged = pc.replace_substring_regex(pc.struct_field(tombstones["remove"], "path"), "^.*/", "")
            may_recur = pc.or_(pc.is_in(logged, names), pc.match_substring(logged, "%"))
            doubtful = pa.Table.from_batches([others, tombstones.filter(may_recur)])
            actions = doubtful.select(["add", "remove", "txn"]).to_pylist()
            standing = doubtful.filter(pa.array(map(self._stands, actions), pa.bool_()))
            yield pa.concat_tables([standing, pa.table(tombstones.filter(pc.invert(may_recur)))])

    def _stands(self, action: Action) -> bool:
        """Whether no recent action replaces this one of the last checkpoint."""
        if action["txn"]:
            return action["txn"]["appId"] not in self._transactions
        file = action["add"] or action["remove"]
        return file is None or _identity(file) not in self._files

    def _protects_more(self, removal: Action) -> bool:
        vector = Vector.from_json(removal.get("deletionVector"))
        names = {unquote(removal["path"]), *([vector.location] if vector else [])}
        is_needed = not names <= self._protected
        self._protected |= names
        return is_needed


def _identity(file: Any) -> _Identity:
    vector = Vector.from_json(file.get("deletionVector"))
    return unquote(file["path"]), vector.unique_id if vector else None


def _is_plain(schema: pa.Schema) -> bool:
    """Whether a checkpoint has room for vectors, and holds statistics only as the commits do."""
    if not {"add", "remove", "txn"} <= {*schema.names}:
        return False
    add, remove = ({field.name for field in schema.field(kind).type} for kind in ("add", "remove"))
    return "deletionVector" in add & remove and "stats" in add and not {"stats_parsed", "partitionValues_parsed"} & add
