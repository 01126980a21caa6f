"""Write one origin's partition of a lake table, and keep its record in the control store in step."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from shardferry.connectors.damage import Damage
from shardferry.connectors.delta.blanking import last_blanking
from shardferry.connectors.delta.carry_over import carry_over
from shardferry.connectors.delta.codec import RowCodec
from shardferry.connectors.delta.columns import has_added, signature
from shardferry.connectors.delta.files import DATA_FOLDERS, DataFile
from shardferry.connectors.delta.history import file_digest
from shardferry.connectors.delta.layout import Layout
from shardferry.connectors.delta.log import DeltaLog
from shardferry.connectors.delta.merging import Merger
from shardferry.connectors.delta.origin import Origin
from shardferry.connectors.delta.records import Record, check_files, checked_record, stream_name
from shardferry.connectors.delta.retention import apply_retention
from shardferry.connectors.delta.rewrite import Change, Rewrite
from shardferry.connectors.delta.row_groups import Footers
from shardferry.connectors.marks import Mark
from shardferry.connectors.target import Write
from shardferry.errors import LeaseError, TableError, TransientError
from shardferry.model.checkpoint import Checkpoint, Phase
from shardferry.model.schema import DELETED_AT
from shardferry.model.stored import to_stored
from shardferry.state.lake import LakeStreamStore

# How often a write is redone because compaction replaced a file between our reading it and our commit.
_ATTEMPTS = 20
# How often a commit is retried because compaction replaced another of the shard's files. That costs only a new record.
_PROPOSALS = 100


class Partition:
    """One origin's files in one lake table, as seen by the writer that has claimed them."""

    def __init__(self, log: DeltaLog, store: LakeStreamStore, table: str, source: str) -> None:
        """`table` is the source's name for it. The members of a merged table may share `log`."""
        self.log, self._store, self._table = log, store, table
        self.origin = Origin.of(log.workflow, table, source)
        self.record: Record | None = None
        # The Delta transaction version under which `record` is stored.
        self.version = 0
        self.checked_at = 0.0
        # As in `Change`, for the last write.
        self.rewrite_seconds = 0.0
        self._staged: list[DataFile] = []
        self._footers = Footers(log.folder)
        # A transaction version, and the rows at that version.
        self._counted = (-1, 0)

    def take_over(self) -> None:
        """Load the current record, and fence off any commit that an earlier owner still has in flight."""
        while self.log.refresh() and self._is_our_table():
            records = self._store.records(self._table).get(self._table, {})
            workflow, owner, mark = self.log.workflow, self.log.owner, self.log.mark
            if owner and (mark is None or Mark.of(workflow).is_same_move(mark)):
                apply_retention(self.log)
                self.log.apply_vector_setting()
                # A table of the first format belongs to the move whose control store has its checkpoints.
                if records or mark:
                    self.log.put_mark()
            self.version = self.log.transaction(stream_name(self.log, self.origin))
            self.record, self._staged = checked_record(self.log, self.origin, records), []
            if self.record and self.record.staging:
                files = self._store.staged_files(self._table)
                first = next(iter(self.record.checkpoint.table.key), None)
                self._staged = sorted((DataFile.from_json(file, first) for file in files), key=lambda file: file.path)
            try:
                if max(records, default=0) > self.version:
                    # An empty commit raises the transaction version, so the earlier owner's commit is refused.
                    self._commit([], [], self.record, None)
                self.checked_at = time.monotonic()
                return
            except _Overtaken:
                continue  # The earlier owner's commit landed first, with its record. Load that one.
        self.version, self.record = 0, None

    @property
    def damage(self) -> Damage | None:
        if self.record is not None:
            return Damage(self.record.damage, self.record.checkpoint) if self.record.damage else None
        if self.log.files(self.origin):
            return Damage("the control store has no checkpoint for its rows in the lake")
        return None

    @property
    def rows(self) -> int | None:
        """The live rows that readers see. A follower asks after every poll, so they are added up once a commit."""
        if self.record and self.record.staging:
            return None  # The staged rows are about to replace them, and after a refresh nobody asks again.
        if self._counted[0] != self.version and self.log.exists:
            self._counted = self.version, sum(file.live_rows for file in self.log.files(self.origin))
        return self._counted[1] - (self.record.kept if self.record else 0)

    def check(self) -> None:
        """Move to the table's newest version, and raise LeaseError unless it holds the rows that we left there."""
        if not self.log.refresh():
            raise LeaseError(f"{self.log.folder.uri} was deleted under this run", table=self._table)
        self._require_checkpoint()
        self.checked_at = time.monotonic()

    def files(self) -> list[DataFile]:
        """The files that writes apply to. During a re-copy these are the staged files, which readers do not see."""
        return self._staged if self.record and self.record.staging else self.log.files(self.origin)

    def idle_record(self, checkpoint: Checkpoint) -> Record | None:
        """The record for a checkpoint that comes without rows. None if it begins a copy, or is part of a re-copy."""
        old = self.record
        if old is None or old.checkpoint.clock != checkpoint.clock or old.staging:
            return None
        return replace(old, checkpoint=checkpoint)

    def write(self, write: Write | None, checkpoint: Checkpoint) -> None:
        if self.record is None or self.record.checkpoint.clock != checkpoint.clock:
            self._begin(checkpoint)
        version = self.version
        if not any(self._attempt(partial(self._write, write, checkpoint)) for _ in range(_ATTEMPTS)):
            raise TransientError(f"the files of {self.log.folder.uri} keep being replaced by another writer")
        if self.version != version and checkpoint.phase == Phase.LIVE:
            self._attempt(self._merge)
        self._footers.keep_only(self.files())

    def _attempt(self, work: Callable[[], bool]) -> bool:
        """Returns False if another writer replaced one of the files meanwhile."""
        try:
            return work()
        except FileNotFoundError as error:
            if self.log.is_behind:
                return False  # Compaction may have replaced the file, and with no retention deleted it at once.
            raise TableError(
                f"a file of {self.log.folder.uri} is gone: {error}",
                remedy="Run `shardferry tables resnapshot` for the table.",
            ) from error

    def _merge(self) -> bool:
        """Merge a few files if that is due, so that their number stays bounded where nobody runs `compact`."""
        merger = Merger(self.log, self.origin, self._footers)
        if not (files := merger.overdue()):
            return True
        return self._commit(merger.merge(files), files, self.record, signature(merger.schema), changes_data=False)

    def _begin(self, checkpoint: Checkpoint) -> None:
        """Start a copy. If the shard has been copied before, the new files are staged until the copy is complete."""
        self.check()
        is_recopy = self.record is not None or bool(self.log.files(self.origin))
        staging = signature(self.log.schema) if is_recopy else None
        cut_short = self.record if self.record and self.record.staging else None
        abandoned = [*cut_short.abandoned, *(file.path for file in self._staged)] if cut_short else []
        if abandoned:
            abandoned = sorted({*abandoned} & self.log.folder.listing((DATA_FOLDERS,)).keys())
        files = file_digest(self.log.files(self.origin))
        record = Record(checkpoint, self.log.identity, staging, abandoned=abandoned, files=files)
        self.record, self._staged = replace(record, blanking=last_blanking(self.log)), []
        self._store.stage(self._table, self.version, to_stored(self.record), [])

    def _write(self, write: Write | None, checkpoint: Checkpoint) -> bool:
        """Returns False if another writer replaced one of the files meanwhile."""
        self.check()
        self.log.require_no_foreign_vectors()
        old = self.record
        assert old is not None
        is_chunk = checkpoint.scanned > old.checkpoint.scanned
        change, schema = Change(), old.staging
        if write is not None:
            codec = RowCodec(self.log.workflow, write.destination)
            self._require_schema(schema := signature(codec.schema))
            # Staged files get no vectors, so that the control store needs to hold none.
            layout = Layout.of(self.files(), with_vectors=self.log.writes_vectors and not old.staging)
            rewrite = Rewrite(self.log.folder, codec, self.origin, self.files(), layout, self._footers)
            change = rewrite.append(write) if is_chunk and not old.is_mixed and codec.key else rewrite.apply(write)
        self.rewrite_seconds = change.rewrite_seconds
        is_mixed = old.is_mixed or (not is_chunk and bool(change.added))
        nulled = old.nulled + change.nulled if change.added else old.nulled
        new = replace(old, checkpoint=checkpoint, is_mixed=is_mixed, nulled=nulled, kept=old.kept + change.kept)
        if old.staging:
            staged = [file for file in self._staged if file not in change.removed] + change.added
            is_complete = checkpoint.phase == Phase.LIVE and old.checkpoint.phase != Phase.LIVE
            if is_complete and has_added(self.log.schema, DELETED_AT):
                self._require_schema(old.staging)
                self.log.folder.require(staged)
                if (carried := carry_over(self.log, self.origin, staged, self._footers)) is None:
                    return False
                staged, new = staged + carried, replace(new, kept=new.kept + sum(file.rows for file in carried))
            # With `mode: snapshot` there is no position, and `refresh` publishes all the shards at once.
            if checkpoint.phase == Phase.LIVE and checkpoint.position is not None:
                self.log.folder.require(staged)
                published = replace(new, staging=None, staged_files=None, abandoned=[])
                return self._commit(staged, self.log.files(self.origin), published, schema)
            new = replace(new, staged_files=file_digest(staged))
            self._store.stage(self._table, self.version, to_stored(new), [file.to_json() for file in staged])
            self._staged = staged
        elif change.added or change.removed:
            # The end of a first copy is reported by itself. It has no stale rows, which a dropped partition leaves.
            if old.checkpoint.phase in (Phase.LIVE, Phase.DELETING_STALE):
                new = replace(new, changed_at=time.time())
            return self._commit(change.added, change.removed, new, schema)
        else:
            self._store.save({self._table: (self.version, to_stored(new))})
        self.record = new
        return True

    def _commit(
        self,
        added: Sequence[DataFile],
        removed: Sequence[DataFile],
        record: Record | None,
        schema: str | None,
        *,
        changes_data: bool = True,
    ) -> bool:
        """Save the record, then commit to the lake. `schema` is the signature that the table must still have."""
        replaces_all = self.record is not None and self.record.staging is not None and schema is not None

        def still_right(files: set[DataFile]) -> bool:
            self._require_checkpoint()
            if schema is not None:
                self._require_schema(schema)
            return files == {*self.log.files(self.origin)}

        for _ in range(_PROPOSALS):
            files = {*self.log.files(self.origin)}
            if not {*removed} <= files or (replaces_all and {*removed} != files):
                break
            record = record and replace(record, files=file_digest([*(files - {*removed}), *added]))
            version = self._store.propose(self._table, self.version, to_stored(record) if record else None)
            transactions, is_valid = {stream_name(self.log, self.origin): version}, partial(still_right, files)
            if self.log.commit(added, removed, transactions, is_valid, changes_data=changes_data):
                self.version, self.record = version, record
                self._store.confirm(self._table, version, is_staging=bool(record and record.staging))
                return True
        return False

    def _is_our_table(self) -> bool:
        """After an edit of `rename`, the lake table may be another source table's, or another workflow's."""
        owner = self.log.owner
        return owner is None or owner == owner.writing(self.log.workflow, self._table)

    def _require_checkpoint(self) -> None:
        """Raise LeaseError unless the table still matches our record. The caller then claims the table again."""
        found, old = self.log.transaction(stream_name(self.log, self.origin)), self.record
        if found > self.version:
            raise _Overtaken("another run has taken over, so this one wrote nothing", table=self._table)
        if found < self.version or (old and old.identity != self.log.identity) or not self._is_our_table():
            raise LeaseError(f"{self.log.folder.uri} was put back or replaced under this run", table=self._table)
        if old is not None:
            new = check_files(self.log, self.origin, old)
            if new.damage and not old.damage:
                raise LeaseError(new.damage, table=self._table)
            self.record = new

    def _require_schema(self, schema: str) -> None:
        if signature(self.log.schema) != schema:
            raise TableError(
                f"{self.log.folder.uri} no longer has this source shard's columns",
                remedy="If another shard's schema change came first, the next run goes on. Otherwise run"
                " `shardferry tables resnapshot` for the table.",
            )


class _Overtaken(LeaseError):
    """The error when another run has committed to the partition since this one last did."""
