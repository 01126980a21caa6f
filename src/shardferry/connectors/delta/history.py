"""Read a Delta table's commits, to learn what has happened to its files."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.delta.checkpoints import last_checkpoint
from shardferry.connectors.delta.files import DataFile, is_our_file
from shardferry.connectors.delta.log import DeltaLog
from shardferry.connectors.delta.origin import Origin
from shardferry.connectors.delta.snapshot import parse_commit
from shardferry.connectors.delta.vectors import Vector, vector_path


@dataclass(frozen=True)
class _Commit:
    """One entry of the Delta log."""

    actions: list[dict[str, Any]]

    def of_kind(self, kind: str) -> list[dict[str, Any]]:
        return [action[kind] for action in self.actions if action.get(kind)]

    def files(self, kind: str, origin: Origin) -> list[dict[str, Any]]:
        """The origin's `add` or `remove` actions."""
        return [file for file in self.of_kind(kind) if origin.may_have(file.get("partitionValues") or {})]

    def keeps_rows(self, origin: Origin) -> bool:
        """Whether the origin's rows stayed the same, as in any tool's compaction or our rewrite for a new schema."""
        added = self.files("add", origin)
        if not any(file["dataChange"] for file in [*added, *self.files("remove", origin)]):
            return True
        modes = [(info.get("operationParameters") or {}).get("mode") for info in self.of_kind("commitInfo")]
        return modes == ["Overwrite"] and bool(added) and all(is_our_file(file["path"]) for file in added)


def file_digest(files: Iterable[DataFile]) -> str:
    """Files and vectors are never changed, so equal digests mean equal rows."""
    return _digest({_identity(file.path, file.vector) for file in files})


def holds_same_rows(log: DeltaLog, origin: Origin, digest: str) -> bool:
    """Whether the origin's files are those with this digest, or came from them by commits that keep the rows."""
    names, commits = {_identity(file.path, file.vector) for file in log.files(origin)}, _newest_first(log)
    touching = (commit for commit in commits if commit.files("add", origin) or commit.files("remove", origin))
    while _digest(names) != digest:
        if (commit := next(touching, None)) is None or not commit.keeps_rows(origin):
            return False
        names -= {*map(_logged_identity, commit.files("add", origin))}
        names |= {*map(_logged_identity, commit.files("remove", origin))}
    return True


def is_changed_since(log: DeltaLog, origin: Origin, transactions: Collection[str]) -> bool:
    """Whether the log shows a change to the origin's rows after the last commit with one of these transactions."""
    for commit in _newest_first(log):
        if any(transaction["appId"] in transactions for transaction in commit.of_kind("txn")):
            return False
        if not commit.keeps_rows(origin):
            return True
    return False


def not_removed_since(log: DeltaLog, paths: Collection[str], since: float) -> list[str]:
    """Those of the data and vector files that no commit has removed after this time."""
    left = {file_name(path): path for path in paths}
    for commit in _newest_first(log):
        if not left or any(info.get("timestamp", since * 1000) < since * 1000 for info in commit.of_kind("commitInfo")):
            break
        for name, _ in _removals(commit):
            left.pop(name, None)
    return list(left.values())


def removal_times(log: DeltaLog) -> dict[str, float]:
    """By name, when each data and vector file was last removed, as far as the table's tombstones tell.

    A data file is also removed, and added again, when it gets a new vector.
    """
    version, parts = last_checkpoint(log.folder)
    times: dict[str, float] = {}
    recent = (removal for commit in _newest_first(log, after=version) for removal in _removals(commit))
    for name, milliseconds in chain(recent, *(_tombstones(log, path) for path in parts)):
        times[name] = max(times.get(name, 0), milliseconds / 1000)
    return times


def file_name(path: str) -> str:
    """A file's name without its folder. Every Delta writer makes names unique, but each escapes folders its own way."""
    return path.rpartition("/")[2]


def _removals(commit: _Commit) -> Iterator[tuple[str, int]]:
    """The name of each data and vector file that a commit removes, with the time in milliseconds."""
    for file in commit.of_kind("remove"):
        vector = Vector.from_json(file.get("deletionVector"))
        for path in [file["path"], vector.path] if vector and vector.path else [file["path"]]:
            yield file_name(path), file.get("deletionTimestamp") or 0


def _tombstones(log: DeltaLog, path: str) -> Iterator[tuple[str, int]]:
    """As `_removals`, of a Delta checkpoint. It can have millions, most of them for the same few files."""
    columns = ["remove.path", "remove.deletionTimestamp", "remove.deletionVector.pathOrInlineDv"]
    with log.folder.parquet(path) as parquet:
        for batch in parquet.iter_batches(columns=columns, use_threads=False):
            if not batch.num_columns:
                return
            removals = pa.Table.from_batches([batch]).flatten().flatten()
            for column, to_path in ((columns[0], str), (columns[2], vector_path)):
                if column in removals.column_names:
                    named = removals.filter(pc.is_valid(removals[column]))
                    latest = _latest(named, column)
                    yield from ((file_name(found), at or 0) for each, at in latest if (found := to_path(each)))


def _latest(removals: pa.Table, column: str) -> Iterable[tuple[str, int | None]]:
    """Each distinct value of the column, with the time of its last removal."""
    pairs = pa.table({"name": removals[column], "at": removals["remove.deletionTimestamp"]})
    latest = pairs.group_by("name", use_threads=False).aggregate([("at", "max")])
    return zip(latest["name"].to_pylist(), latest["at_max"].to_pylist())


def _newest_first(log: DeltaLog, after: int = -1) -> Iterator[_Commit]:
    """The table's commits, as far back as Delta's log clean-up has left them."""
    for version in range(log.version, after, -1):
        if (text := log.commit_text(version)) is None:
            return
        yield _Commit(parse_commit(text))


def _identity(path: str, vector: Vector | None) -> str:
    return file_name(path) if vector is None else f"{file_name(path)} {vector.unique_id}"


def _logged_identity(action: dict[str, Any]) -> str:
    return _identity(action["path"], Vector.from_json(action.get("deletionVector")))


def _digest(names: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(names)).encode()).hexdigest()[:32]
