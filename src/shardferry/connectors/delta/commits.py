"""Spell a commit of data files as Delta's PROTOCOL.md gives it."""

import json
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from deltalake.transaction import AddAction, RemoveAction

from shardferry.connectors.delta.files import DataFile
from shardferry.connectors.delta.snapshot import Snapshot

# The table features that ask nothing more of a commit which only adds and removes files.
_PLAIN_FEATURES = {
    *("appendOnly", "invariants", "checkConstraints", "generatedColumns", "changeDataFeed", "domainMetadata"),
    *("deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "variantType"),
}
# Up to this writer version, the features are among those. From the other on, the protocol lists them.
_LAST_PLAIN_VERSION, _FEATURES_VERSION = 4, 7


@dataclass(frozen=True)
class FileCommit:
    """Files to add and to remove. A file that gets a new deletion vector is in both: with the old one, and the new."""

    added: Sequence[DataFile]
    removed: Sequence[DataFile]
    transactions: Mapping[str, int]
    # False if the table's rows stay the same, as in a compaction.
    changes_data: bool = True

    @property
    def has_vectors(self) -> bool:
        return any(file.vector for file in [*self.added, *self.removed])

    def text(self, snapshot: Snapshot) -> bytes:
        """The file in the log, for the version after `snapshot`."""
        now = int(time.time() * 1000)
        info: dict[str, Any] = {"timestamp": now, "operation": "WRITE" if self.changes_data else "OPTIMIZE"}
        info |= {"operationParameters": {"mode": "Append"} if self.changes_data else {}}
        info |= {"readVersion": snapshot.version, "engineInfo": "shardferry", "txnId": str(uuid.uuid4())}
        actions: list[dict[str, Any]] = [{"commitInfo": info}]
        for file in self.removed:
            removal = {"deletionTimestamp": now, "extendedFileMetadata": True}
            actions.append({"remove": self._describe(snapshot, file) | removal})
        for file in self.added:
            addition = {"modificationTime": now, "stats": _statistics(snapshot, file)}
            actions.append({"add": self._describe(snapshot, file) | addition})
        actions += [{"txn": {"appId": name, "version": version}} for name, version in self.transactions.items()]
        return "".join(_compact(action) + "\n" for action in actions).encode()

    def library_actions(self) -> list[Any]:
        """The same for deltalake, whose actions cannot carry a deletion vector."""
        now, changes = int(time.time() * 1000), self.changes_data
        adds = [
            AddAction(file.path, file.size, file.origin.partition_values, now, changes, file.stats)
            for file in self.added
        ]
        return adds + [
            RemoveAction(file.path, changes, now, file.size, file.origin.partition_values) for file in self.removed
        ]

    def _describe(self, snapshot: Snapshot, file: DataFile) -> dict[str, Any]:
        fields = {
            "path": snapshot.logged_path(file),
            "partitionValues": file.origin.partition_values,
            "size": file.size,
        }
        vector = {"deletionVector": file.vector.to_json()} if file.vector else {}
        return {**fields, "dataChange": self.changes_data, **vector}


def unmet_requirements(snapshot: Snapshot) -> list[str]:
    """What another tool has made the table require of its writers, and `FileCommit.text` does not do."""
    version = snapshot.protocol.min_writer_version
    unmet = sorted({*(snapshot.protocol.writer_features or ())} - _PLAIN_FEATURES)
    if version > _LAST_PLAIN_VERSION and version != _FEATURES_VERSION:
        unmet.append(f"writer version {version}")
    if snapshot.metadata.configuration.get("delta.appendOnly", "").lower() == "true":
        unmet.append("delta.appendOnly")
    return unmet


def _statistics(snapshot: Snapshot, file: DataFile) -> str:
    if file.vector is None:
        return file.stats
    # `numRecords` counts the deleted rows too, and the bounds may be those of deleted rows.
    return _compact(snapshot.statistics(file) | {"numRecords": file.rows, "tightBounds": False})


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
