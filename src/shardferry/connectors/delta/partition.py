"""One source shard's part of one lake table, as its one writer sees it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from shardferry.connectors.damage import Damage
from shardferry.connectors.delta.files import DataFile
from shardferry.connectors.delta.forms import Form, data_schema
from shardferry.connectors.delta.history import file_digest
from shardferry.connectors.delta.log import DeltaLog
from shardferry.connectors.delta.ownership import mark_on, put_mark
from shardferry.connectors.delta.records import (
    Record,
    checked,
    examined,
    file_json,
    signature,
    staged_file,
    stream_name,
)
from shardferry.connectors.delta.retention import apply_retention
from shardferry.connectors.delta.rewrite import Change, Rewrite
from shardferry.connectors.marks import Mark
from shardferry.connectors.target import Write
from shardferry.errors import LeaseError, TableError, TransientError
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.stored import to_stored
from shardferry.model.workflow import Workflow
from shardferry.state import ControlStore
from shardferry.state.lake import LakeJournal, table_state

# Compaction can take away a file between our reading it and our commit.
_ATTEMPTS = 5
# Or replace any other file of the shard, which costs only a new record.
_PROPOSALS = 100


class Partition:
    def __init__(
        self, log: DeltaLog, store: ControlStore, journal: LakeJournal, workflow: Workflow, source: str, table: str
    ) -> None:
        self.log, self._store, self._journal = log, store, journal
        self._workflow, self._source, self._table = workflow.name, source, table
        self._name, self._retention_hours = stream_name(workflow.name, source), workflow.lake_retention_hours
        self._mark = Mark.of(workflow)
        self.record: Record | None = None
        self.version = 0
        self.checked_at = 0.0
        self._staged: list[DataFile] = []

    def take_over(self) -> None:
        """Learn where it stands, and shut out an earlier owner that had a commit in flight."""
        while self.log.open():
            records = self._journal.records([self._table]).get(self._table, {})
            owner, mark = self.log.owner, mark_on(self.log)
            if owner and owner.workflow == self._workflow and (mark is None or self._mark.is_same_move(mark)):
                apply_retention(self.log, self._retention_hours)
                # A table of the first format belongs to the move whose control store has its checkpoints.
                if records or mark:
                    put_mark(self.log, self._mark)
            self.version = self.log.transaction(self._name)
            self.record, self._staged = examined(self.log, self._workflow, self._source, records), []
            if self.record and self.record.staging:
                files = table_state(self._store, self._workflow, self._table)[1].get(self._source, [])
                first = next(iter(self.record.checkpoint.table.key), None)
                self._staged = sorted((staged_file(file, first) for file in files), key=lambda file: file.path)
            try:
                if max(records, default=0) > self.version:
                    self._commit([], [], self.record, None)
                self.checked_at = time.monotonic()
                return
            except _Overtaken:
                continue  # That commit has landed after all, whole and with its record.
        self.version, self.record = 0, None

    @property
    def damage(self) -> Damage | None:
        if self.record is not None:
            return Damage(self.record.damage, self.record.checkpoint) if self.record.damage else None
        if self.log.exists and self.log.files(self._source):
            return Damage("the control store has no checkpoint for its rows in the lake")
        return None

    def check(self) -> None:
        """Move to the table's newest version, and raise LeaseError unless it holds the rows that we left there."""
        if not self.log.refresh():
            raise LeaseError(f"{self.log.folder.uri} was deleted under this run", table=self._table)
        self._require_checkpoint()
        self.checked_at = time.monotonic()

    def files(self) -> list[DataFile]:
        """Those that writes apply to: during a re-copy, not the ones that readers see."""
        return self._staged if self.record and self.record.staging else self.log.files(self._source)

    def idle_record(self, checkpoint: Checkpoint) -> Record | None:
        """The record for progress that comes without rows, unless that begins a copy or is part of a re-copy."""
        old = self.record
        if old is None or old.checkpoint.clock != checkpoint.clock or old.staging:
            return None
        return replace(old, checkpoint=checkpoint)

    def write(self, write: Write | None, checkpoint: Checkpoint) -> None:
        if self.record is None or self.record.checkpoint.clock != checkpoint.clock:
            self._begin(checkpoint)
        for _ in range(_ATTEMPTS):
            try:
                if self._write(write, checkpoint):
                    return
            except FileNotFoundError as error:
                raise self._file_gone(str(error)) from error
        raise TransientError(f"the files of {self.log.folder.uri} keep being replaced by another writer")

    def _begin(self, checkpoint: Checkpoint) -> None:
        self.check()
        is_again = self.record is not None or bool(self.log.files(self._source))
        staging = signature(data_schema(self.log.schema)) if is_again else None
        cut_short = self.record if self.record and self.record.staging else None
        abandoned = [*cut_short.abandoned, *(file.path for file in self._staged)] if cut_short else []
        if abandoned and self.damage:
            abandoned = sorted({*abandoned} & self.log.folder.listing().keys())
        files = file_digest(self.log.files(self._source))
        self.record, self._staged = Record(checkpoint, self.log.identity, staging, abandoned=abandoned, files=files), []
        self._journal.stage(self._table, self.version, to_stored(self.record), [])

    def _write(self, write: Write | None, checkpoint: Checkpoint) -> bool:
        self.check()
        self.log.require_no_deletion_vectors()
        old = self.record
        assert old is not None
        is_chunk, change, schema = checkpoint.scanned > old.checkpoint.scanned, Change(), old.staging
        if write is not None:
            form = Form(write.destination)
            self._require(schema := signature(form.schema))
            rewrite = Rewrite(self.log.folder, form, self._source, self.files())
            change = rewrite.append(write) if is_chunk and not old.is_mixed and form.key else rewrite.apply(write)
        is_mixed = old.is_mixed or (not is_chunk and bool(change.added))
        new = replace(
            old, checkpoint=checkpoint, is_mixed=is_mixed, nulled=old.nulled + change.nulled * bool(change.added)
        )
        if old.staging:
            staged = [file for file in self._staged if file not in change.removed] + change.added
            if self._publishes(old, checkpoint):
                self.log.folder.require(staged)
                return self._commit(
                    staged,
                    self.log.files(self._source),
                    replace(new, staging=None, staged_files=None, abandoned=[]),
                    schema,
                )
            new = replace(new, staged_files=file_digest(staged))
            self._journal.stage(self._table, self.version, to_stored(new), [*map(file_json, staged)])
            self._staged = staged
        elif change.added or change.removed:
            # What a first copy writes is announced by its snapshot.
            is_news = old.checkpoint.phase == "live"
            return self._commit(
                change.added, change.removed, replace(new, changed_at=time.time()) if is_news else new, schema
            )
        else:
            self._journal.save({self._table: (self.version, to_stored(new))})
        self.record = new
        return True

    def _publishes(self, record: Record, checkpoint: Checkpoint) -> bool:
        # Without a position there is no stream to keep the shards apart, and the whole table is published at once.
        return record.staging is not None and checkpoint.phase == "live" and checkpoint.position is not None

    def _commit(
        self, added: Sequence[DataFile], removed: Sequence[DataFile], record: Record | None, schema: str | None
    ) -> bool:
        replaces_all = self.record is not None and self.record.staging is not None and schema is not None

        def still_right(files: set[DataFile]) -> bool:
            self._require_checkpoint()
            if schema is not None:
                self._require(schema)
            return files == {*self.log.files(self._source)}

        for _ in range(_PROPOSALS):
            files = {*self.log.files(self._source)}
            if not {*removed} <= files or (replaces_all and {*removed} != files):
                break
            record = record and replace(record, files=file_digest([*(files - {*removed}), *added]))
            version = self._journal.propose(self._table, self.version, to_stored(record) if record else None)
            if self.log.commit(added, removed, {self._name: version}, partial(still_right, files)):
                self.version, self.record = version, record
                self._journal.confirm(self._table, version, is_staging=bool(record and record.staging))
                return True
        return False

    def _require_checkpoint(self) -> None:
        """After a LeaseError the table is claimed again, and goes on from what is then found."""
        found, old = self.log.transaction(self._name), self.record
        if found > self.version:
            raise _Overtaken("another run has taken over, so this one wrote nothing", table=self._table)
        if found < self.version or (old and old.identity != self.log.identity):
            raise LeaseError(f"{self.log.folder.uri} was put back or replaced under this run", table=self._table)
        if old is not None:
            new = checked(self.log, self._workflow, self._source, old)
            if new.damage and not old.damage:
                raise LeaseError(new.damage, table=self._table)
            self.record = new

    def _require(self, schema: str) -> None:
        if signature(data_schema(self.log.schema)) != schema:
            raise TableError(
                f"{self.log.folder.uri} no longer has this source shard's columns",
                remedy="If another shard's schema change came first, the next run goes on. Otherwise run"
                " `shardferry tables resnapshot` for the table.",
            )

    def _file_gone(self, detail: str) -> TableError:
        return TableError(
            f"a file of {self.log.folder.uri} is gone: {detail}",
            remedy="Run `shardferry tables resnapshot` for the table.",
        )


class _Overtaken(LeaseError):
    pass
