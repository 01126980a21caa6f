"""When to write a Delta checkpoint, and which files the last one has. A reader starts from that one."""

import json
from typing import Any

from shardferry.connectors.delta.files import Folder

LAST_CHECKPOINT = "_delta_log/_last_checkpoint"
# A reader reads all commits since the last Delta checkpoint. Delta's default is 100.
_LEAST_INTERVAL, _GREATEST_INTERVAL = 25, 1000
PROPERTIES = {"delta.checkpointInterval": str(_LEAST_INTERVAL)}
# A checkpoint lists every file, and every file and vector that was replaced within the retention. So under a follower
# it grows to megabytes, and is then written less often, to cost each commit about this much.
_BYTES_FOR_EACH_COMMIT = 12 << 10
# deltalake lists the log to write one. This holds a commit's share of that to about as many names.
_NAMES_FOR_EACH_COMMIT = 1000


def is_due(folder: Folder, version: int) -> bool:
    """Whether the writer that has committed this version should write a checkpoint."""
    if (version + 1) % _LEAST_INTERVAL:
        return False
    last = _last(folder)
    interval = max((last.get("sizeInBytes") or 0) // _BYTES_FOR_EACH_COMMIT, version // _NAMES_FOR_EACH_COMMIT)
    return bool(version - last.get("version", -1) >= min(interval, _GREATEST_INTERVAL))


def last_checkpoint(folder: Folder) -> tuple[int, list[str]]:
    """Its version and its files. The version is -1 if there is none of a kind that deltalake writes."""
    version = _last(folder).get("version", -1)
    path = checkpoint_path(version)
    if version < 0 or not folder.has(path):
        return -1, []
    return version, [path, *folder.listing_under("_delta_log/_sidecars")]


def checkpoint_path(version: int) -> str:
    return f"_delta_log/{version:020d}.checkpoint.parquet"


def _last(folder: Folder) -> dict[str, Any]:
    return dict(json.loads(folder.read_bytes(LAST_CHECKPOINT) or b"{}"))
