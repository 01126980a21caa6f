"""One Delta table's log. Every commit is made on top of exactly the version that its caller has checked."""

import json
import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema, TableFeatures, Transaction
from deltalake.exceptions import CommitFailedError, TableNotFoundError
from tenacity import RetryError, Retrying, retry_if_result, stop_after_attempt

from shardferry.connectors.delta import checkpoints
from shardferry.connectors.delta.commits import FileCommit, unmet_requirements
from shardferry.connectors.delta.files import LARGE_GROUP_ROWS, SMALL_GROUP_ROWS, DataFile, Folder, storage_errors
from shardferry.connectors.delta.lean_checkpoint import write_lean_checkpoint
from shardferry.connectors.delta.location import require_no_misplaced_table
from shardferry.connectors.delta.origin import Origin
from shardferry.connectors.delta.owner import OWNER_KEY, Owner
from shardferry.connectors.delta.snapshot import Snapshot, commit_path, parse_commit
from shardferry.connectors.marks import Mark, taken_by_namesake
from shardferry.errors import TableError, TransientError
from shardferry.model.schema import SOURCE_SHARD
from shardferry.model.workflow import Workflow

# How often a commit is tried while other writers keep coming first.
MAX_RACES = 100
# An attempt returns None if another writer came first. The waits are random, so that the writers drift apart.
_RETRY_LOST_RACES = Retrying(
    retry=retry_if_result(lambda outcome: outcome is None),
    stop=stop_after_attempt(MAX_RACES),
    wait=lambda state: random.uniform(0, 0.005 * (state.attempt_number - 1)),
)
# The table property that holds the move's Mark.
_MARK = "shardferry.move"
_ENABLE_VECTORS = "delta.enableDeletionVectors"
# Beyond this many new commits, deltalake catches up sooner, since it can start from a Delta checkpoint.
_MOST_REPLAYED = 100
# We write the Delta checkpoints and clean the log up ourselves. deltalake would list the whole log at every commit.
_NO_HOOKS = PostCommitHookProperties(create_checkpoint=False, cleanup_expired_logs=False)


class DeltaLog:
    """A workflow's handle on one Delta table, by its name in the lake, at one version of its log."""

    def __init__(self, workflow: Workflow, table: str) -> None:
        assert workflow.target.lake is not None
        self.workflow, self.name, self._lake = workflow, table, workflow.target.lake
        self.folder = Folder(
            self._lake, table, SMALL_GROUP_ROWS if workflow.lake_deletion_vectors else LARGE_GROUP_ROWS
        )
        self._snapshot: Snapshot | None = None
        # The text of the commit that the handle is at. It holds a time and a random id, so it reveals a restore.
        self._head: bytes | None = None
        # Called with the version of each commit that this handle makes.
        self.on_commit: Callable[[int], None] = lambda version: None

    @property
    def snapshot(self) -> Snapshot:
        assert self._snapshot is not None
        return self._snapshot

    @property
    def table(self) -> DeltaTable:
        """deltalake's handle, at our version. Asking for it may list the log."""
        return self.snapshot.table

    @property
    def version(self) -> int:
        return self.snapshot.version

    @property
    def exists(self) -> bool:
        """As of the last `open` or `refresh`."""
        return self._snapshot is not None

    def open(self) -> bool:
        """Read the log afresh. Returns whether the table exists."""
        try:
            table = DeltaTable(self.folder.uri) if DeltaTable.is_deltatable(self.folder.uri) else None
        except TableNotFoundError:
            table = None
        if table is None:
            self._snapshot = self._head = None
            require_no_misplaced_table(self._lake)
            return False
        self._stand_at(table)
        return True

    def open_if_owned(self) -> Owner | None:
        """Read the log afresh. Returns the owner if the table exists, and a workflow of this name writes it."""
        owner = self.owner if self.open() else None
        return owner if owner and owner.workflow == self.workflow.name else None

    def refresh(self) -> bool:
        """Move to the newest version, even if the folder was restored from a backup. Returns whether it exists.

        deltalake's own update only moves forward, and after a restore a commit from there would leave a hole in the
        log.
        """
        if not self._is_on_stored_history():
            return self.open()
        for _ in range(_MOST_REPLAYED):
            if (text := self.commit_text(self.version + 1)) is None:
                return True
            if not self._replay(text):
                break
        return self.open()

    @property
    def is_behind(self) -> bool:
        """Whether a commit has followed this handle's version."""
        return self.commit_text(self.version + 1) is not None

    def commit_text(self, version: int) -> bytes | None:
        return self.folder.read_bytes(commit_path(version))

    def create(self, schema: pa.Schema, partition_columns: list[str]) -> None:
        try:
            DeltaTable.create(
                self.folder.uri,
                schema,
                mode="ignore",
                partition_by=partition_columns,
                configuration={**checkpoints.PROPERTIES, _MARK: json.dumps(Mark.of(self.workflow))},
                raise_if_key_not_exists=False,
                commit_properties=_without_retries({}),
            )
        except CommitFailedError:
            # Another source shard created it first, and the caller checks whose it is.
            if not self.open():
                raise
        self.open()

    @property
    def identity(self) -> str:
        return str(self.snapshot.metadata.id)

    @property
    def schema(self) -> pa.Schema:
        return self.snapshot.schema

    @property
    def partition_columns(self) -> list[str]:
        return list(self.snapshot.metadata.partition_columns)

    @property
    def owner(self) -> Owner | None:
        return self.snapshot.owner

    @property
    def properties(self) -> dict[str, str]:
        """Delta's table properties. A schema change keeps them, and Delta's RESTORE puts them back with the rows."""
        return dict(self.snapshot.metadata.configuration)

    @property
    def mark(self) -> Mark | None:
        """Which move the table belongs to, among those of its owner's name."""
        text = self.properties.get(_MARK)
        return None if text is None else Mark(*json.loads(text))

    def put_mark(self) -> None:
        """Mark a table that has no mark yet, or update the mark after the source's address has changed."""
        ours = Mark.of(self.workflow)
        marked = {_MARK: json.dumps(ours)}
        self.set_properties(lambda: marked if (self.mark or ours).move_id == ours.move_id else {}, "mark it")

    def require_no_namesake(self, table: str) -> None:
        """Raise TableError if the table belongs to another move of this workflow's name."""
        mark, owner = self.mark, self.owner
        if mark and owner and owner.workflow == self.workflow.name and not Mark.of(self.workflow).is_same_move(mark):
            raise taken_by_namesake(self.workflow.name, table)

    def set_properties(self, wanted: Callable[[], Mapping[str, str]], purpose: str) -> None:
        """Set the properties that `wanted` returns, if any differ. It is asked again after each lost race."""
        for _ in range(MAX_RACES):
            properties = dict(wanted())
            if properties.items() <= self.properties.items():
                return
            commit = self.table.alter.set_table_properties
            if self._race(partial(commit, properties, raise_if_not_exists=False)):
                return
        raise TransientError(f"{self.folder.uri} has too many other writers to {purpose}")

    def put_notes(self, notes: dict[str, str]) -> bool:
        """Store what `table_note` reads. Returns False if another commit came first."""
        return self._race(partial(self.table.alter.set_column_metadata, SOURCE_SHARD, notes))

    @property
    def writes_vectors(self) -> bool:
        """Whether the workflow wants deletion vectors, and `apply_vector_setting` has prepared the table for them."""
        is_enabled = self.properties.get(_ENABLE_VECTORS) == "true" and self._has_feature("deletionVectors")
        return self.workflow.lake_deletion_vectors and is_enabled and self.has_vector_format

    def apply_vector_setting(self) -> None:
        """Turn deletion vectors on or off, as the workflow says. The vectors that the table has stay valid."""
        if not self.workflow.lake_deletion_vectors:
            off = {_ENABLE_VECTORS: "false"}
            self.set_properties(lambda: off if self.has_vector_format else {}, "turn deletion vectors off")
            return
        for _ in range(MAX_RACES):
            # The format comes first, so that no earlier release ever works on a table that has a vector.
            if not self.has_vector_format:
                assert self.owner is not None
                self.put_notes({OWNER_KEY: self.owner.with_vector_format().text})
            elif self._has_feature("deletionVectors") or self._add_feature(TableFeatures.DeletionVectors):
                self.set_properties(lambda: {_ENABLE_VECTORS: "true"}, "turn deletion vectors on")
                return
        raise TransientError(f"{self.folder.uri} has too many other writers to turn deletion vectors on")

    def has_foreign_vectors(self) -> bool:
        return any(file.vector and file.vector.path is None for file in self.snapshot.files)

    def require_no_foreign_vectors(self) -> None:
        if self.has_foreign_vectors():
            raise self.folder.foreign_vectors()

    def transaction(self, name: str) -> int:
        return self.snapshot.transaction(name)

    def files(self, origin: Origin | None = None) -> list[DataFile]:
        """The files of one origin, or of all, in the order in which they were written."""
        if not self.exists:
            return []
        return [*(self.snapshot.files if origin is None else self.snapshot.by_origin.get(origin, ()))]

    def expire_commits(self) -> None:
        """Delete the part of the log that is older than the table's `delta.logRetentionDuration`."""
        if self.properties.get("delta.enableExpiredLogCleanup", "").lower() != "false":
            self.table.cleanup_metadata()

    def commit(
        self,
        added: Sequence[DataFile],
        removed: Sequence[DataFile],
        transactions: Mapping[str, int],
        still_right: Callable[[], bool],
        *,
        changes_data: bool = True,
    ) -> bool:
        """Commit, and retry if another writer comes first. Returns False once the commit is no longer valid.

        That is when a removed file is already gone, or when `still_right`, which is asked before each attempt, rejects
        the newest version. deltalake's own retry is off, since it knows nothing of what the caller has read.
        """
        commit = FileCommit(added, removed, transactions, changes_data)

        def attempt() -> bool | None:
            if not still_right() or (removed and not {*removed} <= {*self.files()}):
                return False
            return self._commit_once(commit) or None

        try:
            return bool(_RETRY_LOST_RACES.copy()(attempt))
        except RetryError:
            raise TransientError(f"{self.folder.uri} has too many other writers") from None

    def replace(self, schema: pa.Schema, files: Sequence[DataFile]) -> bool:
        """Give the table a new schema and these files in one commit. Returns False if another commit came first."""
        actions = FileCommit(files, [], {}).library_actions()
        return self._race(
            partial(self.table.create_write_transaction, actions, "overwrite", schema, self.partition_columns)
        )

    def append_columns(self, fields: Sequence[pa.Field]) -> bool:
        """Files that lack a column read as NULL in it, so none is rewritten."""
        return self._race(partial(self.table.alter.add_columns, Schema.from_arrow(pa.schema(fields)).fields))

    def allow(self, schema: pa.Schema) -> bool:
        """Upgrade the table's protocol only if the schema needs that, so that old readers can read all other tables."""
        kinds = [kind.value_type if pa.types.is_list(kind) else kind for kind in schema.types]
        if pa.timestamp("us") not in kinds or self._has_feature("timestampNtz"):
            return True
        return self._add_feature(TableFeatures.TimestampWithoutTimezone)

    @property
    def has_vector_format(self) -> bool:
        """Whether deletion vectors have ever been turned on for the table."""
        return self.owner is not None and self.owner.has_vector_format

    def _has_feature(self, name: str) -> bool:
        return name in (self.snapshot.protocol.reader_features or ())

    def _add_feature(self, feature: TableFeatures) -> bool:
        return self._race(partial(self.table.alter.add_feature, feature, allow_protocol_versions_increase=True))

    def _commit_once(self, commit: FileCommit) -> bool:
        """Returns False if another commit came first.

        We write the commit where deltalake cannot, since it has vectors, and on a disk, where deltalake would list the
        whole log. On S3 it lists only the log's end, and knows more ways to find credentials than our client does.
        """
        unmet = unmet_requirements(self.snapshot)
        if not commit.has_vectors and (unmet or not self.folder.is_on_disk):
            write = partial(
                self.table.create_write_transaction,
                commit.library_actions(),
                "append",
                self.schema,
                self.partition_columns,
            )
            return self._race(write, commit.transactions)
        if unmet:
            raise TableError(
                f"another tool has made {self.folder.uri} require {', '.join(unmet)}, which shardferry cannot meet",
                remedy="Undo that, or delete that folder to copy the table anew.",
            )
        text, version = commit.text(self.snapshot), self.version + 1
        with self._guarding_against_restore():
            has_won = self.folder.create_if_absent(commit_path(version), text)
        if not (has_won and self._replay(text)) and not self.refresh():
            raise self._replaced()
        if has_won:
            self._committed(version)
        return has_won

    def _race(self, commit: Callable[..., object], transactions: Mapping[str, int] | None = None) -> bool:
        """Call one of deltalake's commits once, and move to the newest version. Returns False if another came first."""
        before, table = self.version, self.table
        try:
            with self._guarding_against_restore():
                commit(commit_properties=_without_retries(transactions or {}), post_commithook_properties=_NO_HOOKS)
        except CommitFailedError:
            if not self.refresh():
                raise self._replaced() from None
            if self.version == before:
                raise
            return False
        table.update_incremental()
        self._stand_at(table)
        self._committed(before + 1)
        return True

    def _committed(self, version: int) -> None:
        if checkpoints.is_due(self.folder, version):
            self.write_checkpoint()
        self.on_commit(version)

    def write_checkpoint(self) -> None:
        if not (self.has_vector_format and write_lean_checkpoint(self.folder, self.snapshot)):
            self.table.create_checkpoint()

    @contextmanager
    def _guarding_against_restore(self) -> Iterator[None]:
        """Around a commit: raises TransientError if the folder is put back from a backup before or during it."""
        before = self.version
        # `_head` is None where the log begins with a Delta checkpoint, and has no commit of that version.
        if self._head is not None and not self._is_on_stored_history():
            raise self._replaced()
        try:
            yield
        finally:
            self._withdraw_if_stranded(before)

    def _withdraw_if_stranded(self, before: int) -> None:
        """Delete our commit if it lies outside the log: past its end after a restore, or before it after a clean-up."""
        if self._head is None or self.commit_text(before) is not None:
            return
        listed = self.folder.listing(("_delta_log",))
        saved = [int(found[1]) for path in listed if (found := re.match(r"_delta_log/(\d+)\.checkpoint", path))]
        if before + 1 in saved:
            return  # A clean-up deleted the earlier commit, and the log now begins with this one.
        if commit_path(before + 1) in listed:
            self.folder.delete(commit_path(before + 1))
        raise self._replaced()

    def _is_on_stored_history(self) -> bool:
        return self._head is not None and self.commit_text(self.version) == self._head

    def _stand_at(self, table: DeltaTable) -> None:
        self._snapshot = Snapshot(table, self.folder.uri)
        self._head = self.commit_text(self.version)

    def _replay(self, text: bytes) -> bool:
        """Move on by the next commit, unless it is of a kind that deltalake must read."""
        if is_applied := self.snapshot.apply(parse_commit(text)):
            self._head = text
        return is_applied

    def _replaced(self) -> TransientError:
        return TransientError(f"{self.folder.uri} was replaced or deleted while it was being written")


@contextmanager
def table_log(workflow: Workflow, table: str) -> Iterator[DeltaLog]:
    """A handle that is not yet opened. Storage errors in the block become ours."""
    log = DeltaLog(workflow, table)
    with storage_errors(log.folder.uri):
        yield log


def _without_retries(transactions: Mapping[str, int]) -> CommitProperties:
    versions = [Transaction(name, version) for name, version in transactions.items()]
    return CommitProperties(max_commit_retries=0, app_transactions=versions)
