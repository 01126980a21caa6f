"""A SQLite target as a verification reads and repairs it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

import pyarrow as pa

from shardferry.connectors.sqlalchemy.connection import SqliteFile
from shardferry.connectors.sqlalchemy.reading import Reader, verify_fields
from shardferry.connectors.sqlalchemy.sqlite_catalog import statements_for
from shardferry.connectors.sqlite import records, watch
from shardferry.connectors.sqlite.rows import MARKER, StreamRows, apply, marker_field
from shardferry.connectors.sqlite.structure import columns_of
from shardferry.connectors.target import Arbiter, Destination, Write
from shardferry.connectors.verify import OWNER, Page, View, require_same_copy
from shardferry.errors import TableError
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.schema import Column
from shardferry.model.workflow import Shard, Workflow
from shardferry.state import ControlStore


class SqliteVerifyReader:
    """The TargetVerifyReader of one SQLite file."""

    # Every other writer of the file waits for each batch.
    repair_keys = 2000

    def __init__(self, workflow: Workflow, shard: Shard, store: ControlStore) -> None:
        self._workflow, self._file = workflow.name, records.open_file(shard.writer, create=False)

    def comparable(self, destination: Destination) -> tuple[Column, ...]:
        if not self._file.has_table(destination.table.name):
            raise TableError("the target no longer has the table", remedy="Run the workflow to copy it anew.")
        return columns_of(destination)

    def instant(self) -> AbstractContextManager[None]:
        return self._file.transaction()

    def page(self, view: View, after: str | None, up_to: str | None, limit: int) -> Page:
        return self._reader(view).page(after, up_to, limit)

    def lookup(self, view: View, keys: pa.Table | None) -> pa.Table:
        return self._reader(view).lookup(keys)

    @contextmanager
    def repairing(self, source: str, checkpoint: Checkpoint) -> Iterator["_RepairWriter"]:
        name = checkpoint.table.name
        with self._file.writing():
            require_same_copy(records.read_checkpoints(self._file, self._workflow, source, name).get(name), checkpoint)
            watch.note_repair(self._file, name)
            yield _RepairWriter(self._file, source)

    def remove_unowned(self, destination: Destination, keys: pa.Table | None) -> None:
        if len(destination.sources) > 1:
            with self._file.writing(), watch.own_writes(self._file, destination.table.name):
                StreamRows(self._file, destination.sources[0], destination).remove_unowned(keys)

    def close(self) -> None:
        self._file.close()

    def _reader(self, view: View) -> Reader:
        statements = statements_for(view.table, [MARKER] if view.has_source_column else [])
        fields = verify_fields(statements, view) | ({OWNER: marker_field(statements)} if view.has_source_column else {})
        return Reader(self._file, statements, fields)


class _RepairWriter:
    """The RepairWriter of a SQLite file. It writes inside the transaction that `repairing` has opened."""

    def __init__(self, file: SqliteFile, source: str) -> None:
        self._file, self._source = file, source

    def commit(self, writes: Iterable[Write], checkpoints: Mapping[str, Checkpoint], arbiter: Arbiter) -> None:
        """With no log, there is no high watermark to save."""
        self._file.query("SAVEPOINT repairing")
        try:
            for write in writes:
                apply(self._file, self._source, write, arbiter)
        except Exception:
            # A full disk has ended the whole transaction already.
            if self._file.driver.in_transaction:
                self._file.query("ROLLBACK TO repairing")
            raise
