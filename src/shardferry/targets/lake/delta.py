"""One Delta table's log. Every commit is made on top of exactly the version that its caller has checked."""

import hashlib
import json
import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema, TableFeatures, Transaction
from deltalake.exceptions import CommitFailedError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction

from shardferry.errors import ServerError, TransientError
from shardferry.targets.lake.files import SHARD, DataFile, Folder

FORMAT = 1
_OWNER = b"shardferry"
_ATTEMPTS = 100
# Each commit reads all those since the last checkpoint, and each checkpoint lists every file. The default is 100.
_PROPERTIES = {"delta.checkpointInterval": "25"}


@dataclass(frozen=True)
class Owner:
    """Who writes the table. It is kept in the schema, which unlike commit metadata never expires."""

    workflow: str
    placement: str
    sources: list[str]
    key: list[str]
    format: int = FORMAT

    def field(self, columns: Sequence[str]) -> pa.Field:
        # The library takes two schemas that differ only in their order for the same, and keeps the old one.
        order = hashlib.sha256(json.dumps(list(columns)).encode()).hexdigest()[:16]
        return pa.field(SHARD, pa.string(), metadata={_OWNER: json.dumps(asdict(self)), b"shardferry.order": order})


class DeltaLog:
    def __init__(self, lake: str, table: str) -> None:
        self.folder = Folder(lake, table)
        self._table: DeltaTable | None = None
        self._files: tuple[int, list[DataFile]] | None = None

    @property
    def table(self) -> DeltaTable:
        assert self._table is not None
        return self._table

    def open(self) -> bool:
        """Read the log afresh. Returns whether the table exists."""
        self._files = None
        try:
            self._table = DeltaTable(self.folder.uri) if DeltaTable.is_deltatable(self.folder.uri) else None
        except TableNotFoundError:
            self._table = None
        return self._table is not None

    def create(self, schema: pa.Schema) -> None:
        try:
            DeltaTable.create(
                self.folder.uri,
                schema,
                mode="ignore",
                partition_by=[SHARD],
                configuration=_PROPERTIES,
                commit_properties=_once({}),
            )
        except CommitFailedError:
            # Another source shard created it first, and the caller checks whose it is.
            if not self.open():
                raise
        self.open()

    @property
    def identity(self) -> str:
        return str(self.table.metadata().id)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(self.table.schema().to_arrow())

    @property
    def owner(self) -> Owner | None:
        schema = self.schema
        text = (schema.field(SHARD).metadata or {}).get(_OWNER) if SHARD in schema.names else None
        data = None if text is None else json.loads(text)
        if data is not None and data["format"] > FORMAT:
            raise ServerError(f"{self.folder.uri} was written by a newer shardferry", remedy="Upgrade shardferry.")
        return None if data is None else Owner(**data)

    def transaction(self, name: str) -> int:
        return self.table.transaction_version(name) or 0

    def files(self, shard: str | None = None) -> list[DataFile]:
        """In the order written."""
        if self._files is None or self._files[0] != self.table.version():
            owner, actions = self.owner, pa.table(self.table.get_add_actions())
            first = owner.key[0] if owner and owner.key else None
            columns = [actions[name].to_pylist() for name in ("path", "size_bytes", "num_records")]
            columns += [_member(actions, *place) for place in (("partition", SHARD), ("min", first), ("max", first))]
            files = [
                DataFile(path, partition, size, rows or 0, bounds=None if None in bounds else (bounds[0], bounds[1]))
                for path, size, rows, partition, *bounds in zip(*columns)
            ]
            self._files = self.table.version(), sorted(files, key=lambda file: file.path)
        return [file for file in self._files[1] if shard is None or file.shard == shard]

    def commit(
        self,
        added: Sequence[DataFile],
        removed: Sequence[DataFile],
        transactions: Mapping[str, int],
        still_right: Callable[[], bool],
        *,
        changes_data: bool = True,
    ) -> bool:
        """Commit, unless `still_right` says no of the version that we would follow. It is asked after each lost race.

        The library's own retry knows nothing of what we read, so it is off.
        """
        now = int(time.time() * 1000)
        actions: list[Any] = [_add(file, changes_data=changes_data) for file in added]
        actions += [RemoveAction(file.path, changes_data, now, file.size, {SHARD: file.shard}) for file in removed]
        for attempt in range(_ATTEMPTS):
            if not still_right() or (removed and not {*removed} <= {*self.files()}):
                return False
            if self._try(actions, "append", self.schema, transactions):
                return True
            time.sleep(random.uniform(0, min(0.5, 0.005 * attempt)))
        raise TransientError(f"{self.folder.uri} has too many other writers")

    def replace(self, schema: pa.Schema, files: Sequence[DataFile]) -> bool:
        """Give the table a new schema and these files in one commit. Returns False if another commit came first."""
        return self._try([_add(file, changes_data=True) for file in files], "overwrite", schema, {})

    def append_columns(self, fields: Sequence[pa.Field]) -> bool:
        """Files that lack a column read as NULL in it, so none is rewritten."""
        return self._race(
            lambda: self.table.alter.add_columns(
                Schema.from_arrow(pa.schema(fields)).fields, commit_properties=_once({})
            )
        )

    def allow(self, schema: pa.Schema) -> bool:
        """Raise the table's protocol if the schema needs that. Old readers keep the tables that do not."""
        kinds = [kind.value_type if pa.types.is_list(kind) else kind for kind in schema.types]
        if pa.timestamp("us") not in kinds or "timestampNtz" in (self.table.protocol().reader_features or ()):
            return True
        feature = TableFeatures.TimestampWithoutTimezone
        return self._race(
            lambda: self.table.alter.add_feature(
                feature, allow_protocol_versions_increase=True, commit_properties=_once({})
            )
        )

    def _try(self, actions: list[Any], mode: str, schema: pa.Schema, transactions: Mapping[str, int]) -> bool:
        return self._race(
            lambda: self.table.create_write_transaction(
                actions, mode, schema, [SHARD], commit_properties=_once(transactions)
            )
        )

    def _race(self, commit: Callable[[], object]) -> bool:
        """Either way, the handle is at the newest version afterwards."""
        before = self.table.version()
        try:
            commit()
        except CommitFailedError:
            self.table.update_incremental()
            if self.table.version() == before:
                raise
            return False
        self.table.update_incremental()
        return True


def _once(transactions: Mapping[str, int]) -> CommitProperties:
    return CommitProperties(
        max_commit_retries=0, app_transactions=[Transaction(*item) for item in transactions.items()]
    )


def _add(file: DataFile, *, changes_data: bool) -> AddAction:
    stats = file.stats or json.dumps({"numRecords": file.rows})
    return AddAction(file.path, file.size, {SHARD: file.shard}, int(time.time() * 1000), changes_data, stats)


def _member(actions: pa.Table, struct: str, name: str | None) -> list[Any]:
    if struct not in actions.column_names or name not in [field.name for field in actions[struct].type]:
        return [None] * actions.num_rows
    return actions[struct].combine_chunks().flatten()[actions[struct].type.get_field_index(name)].to_pylist()  # type: ignore[no-any-return]
