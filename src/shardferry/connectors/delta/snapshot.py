"""A Delta table's state at one version: as deltalake has read it, with our own later commits applied.

On a disk, deltalake lists the whole log whenever it looks for a newer version, which takes ever longer as the log
grows. So a writer reads the next commit by its name, and applies it here.
"""

import datetime
import decimal
import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
from deltalake import DeltaTable

from shardferry.connectors.delta.files import DataFile, is_our_file
from shardferry.connectors.delta.origin import Origin
from shardferry.connectors.delta.owner import Owner
from shardferry.connectors.delta.statistics import has_exact_bounds, json_bound
from shardferry.connectors.delta.vectors import Vector
from shardferry.model.schema import SOURCE_SHARD, SOURCE_TABLE

Action = Mapping[str, Any]


class Snapshot:
    """The state of a table. Its schema, properties and protocol are those that deltalake read."""

    def __init__(self, table: DeltaTable, uri: str) -> None:
        self._table, self._uri, self.version = table, uri, table.version()
        self.metadata, self.protocol = table.metadata(), table.protocol()
        self._transactions: dict[str, int] = {}
        # By path, for the files that later commits added: the path as the log spells it, and the statistics.
        self._added: dict[str, tuple[str, str]] = {}
        self._sorted: list[DataFile] | None = None
        self._by_origin: dict[Origin, list[DataFile]] | None = None

    @property
    def table(self) -> DeltaTable:
        """deltalake's handle, at this version. Bringing it there lists the log."""
        if self._table.version() != self.version:
            self._table.load_as_version(self.version)
        return self._table

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(self._table.schema().to_arrow())

    @cached_property
    def owner(self) -> Owner | None:
        return Owner.of(self.schema, self._uri)

    @property
    def files(self) -> list[DataFile]:
        """In the order in which each origin's were written."""
        if self._sorted is None:
            self._sorted = sorted(self._files, key=lambda file: file.path)
        return self._sorted

    @property
    def by_origin(self) -> Mapping[Origin, list[DataFile]]:
        if self._by_origin is None:
            grouped = defaultdict(list)
            for file in self.files:
                grouped[file.origin].append(file)
            self._by_origin = dict(grouped)
        return self._by_origin

    def transaction(self, name: str) -> int:
        if name not in self._transactions:
            self._transactions[name] = self._table.transaction_version(name) or 0
        return self._transactions[name]

    def logged_path(self, file: DataFile) -> str:
        """A file's path as a URI. Writers escape differently, and a `remove` must spell it as the `add` did."""
        if file.path in self._added:
            return self._added[file.path][0]
        if file.path in self._loaded_rows:
            return str(self._loaded["path"][self._loaded_rows[file.path]].as_py())
        return quote(file.path, safe="/=@$")

    def statistics(self, file: DataFile) -> dict[str, Any]:
        """What the log has on the values in one of the table's files."""
        if file.path in self._added:
            return dict(json.loads(self._added[file.path][1]))
        found: dict[str, Any] = {}
        for name, column in (("minValues", "min"), ("maxValues", "max"), ("nullCount", "null_count")):
            values = self._loaded[column][self._loaded_rows[file.path]] if column in self._loaded.column_names else {}
            known = {key: value.as_py() for key, value in values.items() if has_exact_bounds(value.type)}
            found[name] = {key: value for key, value in known.items() if value is not None}
        return dict(json.loads(json.dumps(found, default=json_bound)))

    def apply(self, actions: Sequence[Action]) -> bool:
        """Move on by the next commit. Returns False, and stays, if it does more than our commits of rows do."""
        added = [action["add"] for action in actions if "add" in action]
        if any(action.keys() - {"add", "remove", "txn", "commitInfo"} for action in actions):
            return False
        if not all(is_our_file(add["path"]) and add.get("stats") for add in added):
            return False
        removed = [action["remove"] for action in actions if "remove" in action]
        gone = {(unquote(each["path"]), Vector.from_json(each.get("deletionVector"))) for each in [*removed, *added]}
        paths = {path for path, _ in gone}
        ids = {(path, vector and vector.unique_id) for path, vector in gone}
        self._files -= {
            file
            for file in self._files
            if file.path in paths and (file.path, file.vector and file.vector.unique_id) in ids
        }
        for path in paths - {file.path for file in self._files}:
            self._added.pop(path, None)
        for add in added:
            self._files.add(file := self._file_of(add))
            self._added[file.path] = add["path"], add["stats"]
        self._transactions |= {each["txn"]["appId"]: each["txn"]["version"] for each in actions if "txn" in each}
        self.version, self._sorted, self._by_origin = self.version + 1, None, None
        return True

    @cached_property
    def _first_key(self) -> str | None:
        return self.owner.key[0] if self.owner and self.owner.key else None

    @cached_property
    def _loaded(self) -> pa.Table:
        return pa.table(self._table.get_add_actions())

    @cached_property
    def _loaded_rows(self) -> dict[str, int]:
        return {unquote(path): row for row, path in enumerate(self._loaded["path"].to_pylist())}

    @cached_property
    def _files(self) -> set[DataFile]:
        actions, first = self._loaded, self._first_key
        columns = [actions[name].to_pylist() for name in ("path", "size_bytes", "num_records")]
        has_vectors = "deletion_vector" in actions.column_names
        columns.append(actions["deletion_vector"].to_pylist() if has_vectors else [None] * actions.num_rows)
        places = ("partition", SOURCE_SHARD), ("partition", SOURCE_TABLE), ("min", first), ("max", first)
        columns += [_member(actions, *place) for place in places]
        return {
            DataFile(unquote(path), shard, size, rows or 0, "", _known(*bounds), Vector.from_json(vector), member)
            for path, size, rows, vector, shard, member, *bounds in zip(*columns)
        }

    def _file_of(self, add: Action) -> DataFile:
        stats, first = json.loads(add["stats"]), self._first_key
        shard, member = add["partitionValues"][SOURCE_SHARD], add["partitionValues"].get(SOURCE_TABLE)
        file = DataFile(unquote(add["path"]), shard, add["size"], stats["numRecords"], member=member)
        bounds = _known(*(stats.get(name, {}).get(first) for name in ("minValues", "maxValues")))
        if bounds is not None:
            parse = _parser(self.schema.field(first).type)
            bounds = parse(bounds[0]), parse(bounds[1])
        return replace(file, bounds=bounds, vector=Vector.from_json(add.get("deletionVector")))


def commit_path(version: int) -> str:
    return f"_delta_log/{version:020d}.json"


def parse_commit(text: bytes) -> list[dict[str, Any]]:
    """A commit's actions. Some writers spell out the kinds that an action is not, as nulls."""
    actions = (json.loads(line) for line in text.splitlines() if line.strip())
    return [{kind: body for kind, body in action.items() if body is not None} for action in actions]


def _known(least: Any, greatest: Any) -> tuple[Any, Any] | None:
    return None if least is None or greatest is None else (least, greatest)


def _parser(kind: pa.DataType) -> Callable[[Any], Any]:
    """The reverse of `json_bound`, for a column of this type."""
    if pa.types.is_timestamp(kind):
        return datetime.datetime.fromisoformat
    if pa.types.is_date(kind):
        return datetime.date.fromisoformat
    return decimal.Decimal if pa.types.is_decimal(kind) else lambda value: value


def _member(actions: pa.Table, struct: str, name: str | None) -> list[Any]:
    """One field of a struct column, for each file. All None if the log has no such field."""
    if struct not in actions.column_names or name not in [field.name for field in actions[struct].type]:
        return [None] * actions.num_rows
    return actions[struct].combine_chunks().flatten()[actions[struct].type.get_field_index(name)].to_pylist()  # type: ignore[no-any-return]
