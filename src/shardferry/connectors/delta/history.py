"""Read a Delta table's commits, to learn what has happened to its files."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from shardferry.connectors.delta.files import SHARD, DataFile, is_our_file
from shardferry.connectors.delta.log import DeltaLog


@dataclass(frozen=True)
class _Commit:
    """One entry of the Delta log."""

    actions: list[dict[str, Any]]

    def of_kind(self, kind: str) -> list[dict[str, Any]]:
        return [action[kind] for action in self.actions if action.get(kind)]

    def files(self, kind: str, shard: str) -> list[dict[str, Any]]:
        """The shard's `add` or `remove` actions. A `remove` that names no partition counts for every shard."""
        return [file for file in self.of_kind(kind) if (file.get("partitionValues") or {}).get(SHARD, shard) == shard]

    def keeps_rows(self, shard: str) -> bool:
        """Whether the shard's rows stayed the same, as in any tool's compaction or our rewrite for a new schema."""
        added = self.files("add", shard)
        if not any(file["dataChange"] for file in [*added, *self.files("remove", shard)]):
            return True
        modes = [(info.get("operationParameters") or {}).get("mode") for info in self.of_kind("commitInfo")]
        return modes == ["Overwrite"] and bool(added) and all(is_our_file(file["path"]) for file in added)


def file_digest(files: Iterable[DataFile]) -> str:
    """Files are never changed, so equal digests mean equal rows."""
    return _digest({_name(file.path) for file in files})


def holds_same_rows(log: DeltaLog, shard: str, digest: str) -> bool:
    """Whether the shard's files are those with this digest, or came from them by commits that keep the rows."""
    names, commits = {_name(file.path) for file in log.files(shard)}, _newest_first(log)
    touching = (commit for commit in commits if commit.files("add", shard) or commit.files("remove", shard))
    while _digest(names) != digest:
        if (commit := next(touching, None)) is None or not commit.keeps_rows(shard):
            return False
        names -= {_name(file["path"]) for file in commit.files("add", shard)}
        names |= {_name(file["path"]) for file in commit.files("remove", shard)}
    return True


def is_changed_since(log: DeltaLog, shard: str, transactions: Collection[str]) -> bool:
    """Whether the log shows a change to the shard's rows after the last commit with one of these transactions."""
    for commit in _newest_first(log):
        if any(transaction["appId"] in transactions for transaction in commit.of_kind("txn")):
            return False
        if not commit.keeps_rows(shard):
            return True
    return False


def not_removed_since(log: DeltaLog, paths: Collection[str], since: float) -> list[str]:
    """Those of the files that no commit has removed after this time."""
    left = {_name(path): path for path in paths}
    for commit in _newest_first(log):
        if not left or any(info.get("timestamp", since * 1000) < since * 1000 for info in commit.of_kind("commitInfo")):
            break
        for file in commit.of_kind("remove"):
            left.pop(_name(file["path"]), None)
    return list(left.values())


def _newest_first(log: DeltaLog) -> Iterator[_Commit]:
    """The table's commits, as far back as Delta's log clean-up has left them."""
    for version in range(log.table.version(), -1, -1):
        if (text := log.commit_text(version)) is None:
            return
        yield _Commit([json.loads(line) for line in text.splitlines() if line.strip()])


def _name(path: str) -> str:
    """A file's name without its folder. Every Delta writer makes names unique, but each escapes folders its own way."""
    return path.rpartition("/")[2]


def _digest(names: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(names)).encode()).hexdigest()[:32]
