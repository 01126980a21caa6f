"""One source shard's part of one lake table, as its one writer sees it."""

import time
from collections.abc import Sequence
from dataclasses import replace

from shardferry.errors import LeaseError, TableError, TransientError
from shardferry.state import ControlStore
from shardferry.state.lake import LakeJournal, table_state
from shardferry.targets.base import Progress, Write
from shardferry.targets.lake.delta import DeltaLog
from shardferry.targets.lake.files import DataFile
from shardferry.targets.lake.forms import Form, data_schema
from shardferry.targets.lake.records import Record, file_json, signature, staged_file, standing, stream_name
from shardferry.targets.lake.rewrite import Change, Rewrite

# Compaction can take away a file between our reading it and our commit.
_ATTEMPTS = 5


class Partition:
    def __init__(
        self, log: DeltaLog, store: ControlStore, journal: LakeJournal, workflow: str, source: str, table: str
    ) -> None:
        self.log, self._store, self._journal = log, store, journal
        self._workflow, self._source, self._table = workflow, source, table
        self._name = stream_name(workflow, source)
        self.record: Record | None = None
        self.version = 0
        self._staged: list[DataFile] = []

    def take_over(self) -> None:
        """Learn where it stands, and shut out an earlier owner that had a commit in flight."""
        while self.log.open():
            records = self._journal.records([self._table]).get(self._table, {})
            self.version, self.record = (
                self.log.transaction(self._name),
                standing(self.log, self._workflow, self._source, records),
            )
            if self.record and self.record.staging:
                files = table_state(self._store, self._workflow, self._table)[1].get(self._source, [])
                first = next(iter(self.record.progress.table.key), None)
                self._staged = sorted((staged_file(file, first) for file in files), key=lambda file: file.path)
            try:
                if max(records, default=0) > self.version:
                    self._commit([], [], self.record, None)
                return
            except _Overtaken:
                continue  # That commit has landed after all, whole and with its record.
        self.version, self.record = 0, None

    def files(self) -> list[DataFile]:
        """Those that writes apply to: during a re-copy, not the ones that readers see."""
        return self._staged if self.record and self.record.staging else self.log.files(self._source)

    def idle_record(self, progress: Progress) -> Record | None:
        """The record for progress that comes without rows, unless that begins or ends a re-copy."""
        old = self.record
        if old is None or old.progress.clock != progress.clock or self._publishes(old, progress):
            return None
        return replace(old, progress=progress)

    def write(self, write: Write | None, progress: Progress) -> None:
        if self.record is None or self.record.progress.clock != progress.clock:
            self._begin(progress)
        for _ in range(_ATTEMPTS):
            try:
                if self._write(write, progress):
                    return
            except FileNotFoundError as error:
                raise self._file_gone(str(error)) from error
        raise TransientError(f"the files of {self.log.folder.uri} keep being replaced by another writer")

    def _begin(self, progress: Progress) -> None:
        is_again = self.record is not None or bool(self.log.files(self._source))
        staging = signature(data_schema(self.log.schema)) if is_again else None
        cut_short = self.record if self.record and self.record.staging else None
        abandoned = [*cut_short.abandoned, *(file.path for file in self._staged)] if cut_short else []
        self.record, self._staged = Record(progress, self.log.identity, staging, abandoned=abandoned), []
        self._journal.stage(self._table, self.version, self.record.to_json(), [], None)

    def _write(self, write: Write | None, progress: Progress) -> bool:
        old = self.record
        assert old is not None
        self.log.table.update_incremental()
        is_chunk, change, schema = progress.scanned > old.progress.scanned, Change(), old.staging
        if write is not None:
            form = Form(write.destination)
            self._require(schema := signature(form.schema))
            rewrite = Rewrite(self.log.folder, form, self._source, self.files())
            change = rewrite.append(write) if is_chunk and not old.is_mixed and form.key else rewrite.apply(write)
        is_mixed = old.is_mixed or (not is_chunk and bool(change.added))
        new = replace(old, progress=progress, is_mixed=is_mixed, nulled=old.nulled + change.nulled * bool(change.added))
        if old.staging:
            staged = [file for file in self._staged if file not in change.removed] + change.added
            if self._publishes(old, progress):
                self.log.folder.require(staged)
                return self._commit(
                    staged, self.log.files(self._source), replace(new, staging=None, abandoned=[]), schema
                )
            self._journal.stage(
                self._table,
                self.version,
                new.to_json(),
                [*map(file_json, change.added)],
                [f.path for f in change.removed],
            )
            self._staged = staged
        elif change.added or change.removed:
            # What a first copy writes is announced by its snapshot.
            is_news = old.progress.phase == "live"
            return self._commit(
                change.added, change.removed, replace(new, changed_at=time.time()) if is_news else new, schema
            )
        else:
            self._journal.save({self._table: (self.version, new.to_json())})
        self.record = new
        return True

    def _publishes(self, record: Record, progress: Progress) -> bool:
        # Without a position there is no stream to keep the shards apart, and the whole table is published at once.
        return record.staging is not None and progress.phase == "live" and progress.position is not None

    def _commit(
        self, added: Sequence[DataFile], removed: Sequence[DataFile], record: Record | None, schema: str | None
    ) -> bool:
        version = self._journal.propose(self._table, self.version, record.to_json() if record else None)
        replaces_all = self.record is not None and self.record.staging is not None and schema is not None

        def still_right() -> bool:
            if self.log.transaction(self._name) != self.version:
                raise _Overtaken("another run has taken over, so this one wrote nothing", table=self._table)
            if schema is not None:
                self._require(schema)
            return not replaces_all or {*removed} == {*self.log.files(self._source)}

        if not self.log.commit(added, removed, {self._name: version}, still_right):
            return False
        self.version, self.record = version, record
        self._journal.confirm(self._table, version, is_staging=bool(record and record.staging))
        return True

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
