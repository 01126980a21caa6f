"""The Target protocol over one MySQL or MariaDB database."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from queue import SimpleQueue

import pyarrow as pa
from tenacity import Retrying, stop_after_attempt

from shardferry.connectors.damage import Damage
from shardferry.connectors.marks import Mark
from shardferry.connectors.mysql import values
from shardferry.connectors.mysql.connection import (
    DEADLOCK,
    LOCK_WAIT_TIMEOUT,
    NO_SUCH_DATABASE,
    Connection,
    ignoring,
    retry_if_code,
)
from shardferry.connectors.mysql.fence.stream_guard import announce_stream, require_stream_may_write
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.locks import Lock, Locks
from shardferry.connectors.mysql.own_tables import ensure_table
from shardferry.connectors.mysql.shared.conditions import is_moving
from shardferry.connectors.mysql.shared.fitness import require_no_tenants
from shardferry.connectors.mysql.shared.paging import moving_keys
from shardferry.connectors.mysql.shared.tables import TablesInUse
from shardferry.connectors.mysql.target import deferred_indexes, doc_ids, records, schema_changes, structure
from shardferry.connectors.mysql.target.all_streams import read_marks
from shardferry.connectors.mysql.target.checkpoints import CheckpointTable
from shardferry.connectors.mysql.target.doc_ids import DocIdRefused
from shardferry.connectors.mysql.target.lease import Lease
from shardferry.connectors.mysql.target.naming import on_target, working_on
from shardferry.connectors.mysql.target.remedies import REFUSED_INDEX, advising_a_new_copy
from shardferry.connectors.mysql.target.reverse import ReverseTables
from shardferry.connectors.mysql.target.rows import RowWriter, StreamRows
from shardferry.connectors.mysql.target.schema_changes import allow_keys_to_non_unique_indexes
from shardferry.connectors.mysql.write_refusals import require_fit_target, require_writable
from shardferry.connectors.target import Arbiter, Collision, Destination, Write
from shardferry.errors import TableError, TransientError, blaming
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.renames import Renames
from shardferry.model.schema import Alteration, Column, ServerLoad, rows_of
from shardferry.model.workflow import Endpoint, Shard, Workflow

_COMMIT_ATTEMPTS = 5


@dataclass(frozen=True)
class CopiedTables:
    """The tables of a forward stream, which shardferry creates, alters and may copy anew. Compare ReverseTables."""

    connection: Connection
    rows: RowWriter
    workflow: str
    lease: Lease
    checkpoints: CheckpointTable
    renames: Renames
    # For a table that the server refuses to write.
    remedy = "Fix that on the target. The next run tries again."

    def prepare(self, destination: Destination, alteration: Alteration) -> bool:
        self.lease.check()
        name, here = destination.table.name, on_target(destination, self.renames)
        origin = self.checkpoints.place(name).origin
        self.checkpoints.require_own(name)
        with working_on(name), blaming(name, self.remedy):
            require_stream_may_write(self.connection, here.table.name)
            require_no_tenants(self.connection, here.table.name)
            keeps_values = structure.prepare(self.connection, self.workflow, self.lease.token, origin, here, alteration)
        self.checkpoints.forget_if_void(name)
        return keeps_values

    def empty_partitions(self, destination: Destination, names: Collection[str]) -> bool:
        self.lease.check()
        name = destination.table.name
        self.checkpoints.require_own(name)
        with blaming(name, self.remedy):
            require_stream_may_write(self.connection, name)
            return schema_changes.empty_partitions(self.connection, on_target(destination, self.renames), names)

    def write(self, write: Write, arbiter: Arbiter) -> None:
        with blaming(write.destination.table.name, self.remedy), advising_a_new_copy():
            self.rows.write(write, arbiter)

    def defer_fulltext_indexes(self, table: str) -> bool:
        self.lease.check()
        with working_on(table), blaming(table, self.remedy):
            require_stream_may_write(self.connection, table)
            return doc_ids.defer_fulltext_indexes(self.connection, self.renames.target_of(table).name)


class MySQLTarget:
    """The target's end of one stream: its connections, its lease and its checkpoints."""

    pace = 0.0

    def __init__(self, workflow: Workflow, source: str, shard: Shard, *, only_reads: bool = False) -> None:
        """With `only_reads`, a server that is unfit to be written is not refused."""
        self._workflow, self._source, self._replica = workflow.name, source, shard.replica
        self._renames = shard.renames
        mark = None if workflow.is_reverse else Mark.of(workflow)
        if not (only_reads or workflow.is_reverse):
            require_fit_target(shard.writer)
        self._connection = connection = (
            Connection(shard.writer) if workflow.is_shared(shard) else _connect(shard.writer)
        )
        if workflow.is_reverse and not only_reads:
            require_writable(connection)
        prepare_to_write(connection, workflow.name)
        rows = RowWriter(connection, source, shard.renames)
        self._locks = Locks(connection)
        self._idle_loaders: SimpleQueue[RowWriter] = SimpleQueue()
        self.loaders = 0
        ensure_table(connection, records.TABLES, records.CREATE)
        self._lease = Lease(connection, workflow.lease_seconds)
        try:
            self._checkpoint_table = CheckpointTable(connection, self._lease, workflow.name, source, shard, mark)
        except BaseException:
            self._lease.close()
            raise
        self._is_shared = workflow.is_shared(shard)
        self._tables: ReverseTables | TablesInUse | CopiedTables
        if workflow.is_reverse:
            self._tables = ReverseTables(connection, rows, source)
        elif self._is_shared:
            self._tables = TablesInUse(connection, rows, workflow, shard, self._lease, self._checkpoint_table)
        else:
            self._tables = CopiedTables(
                connection, rows, workflow.name, self._lease, self._checkpoint_table, shard.renames
            )

    def checkpoints(self) -> dict[str, Checkpoint]:
        return self._checkpoint_table.read()

    def damaged(self) -> dict[str, Damage]:
        return self._checkpoint_table.damaged

    def claim(self, tables: Collection[str]) -> dict[str, Checkpoint | None]:
        return self._checkpoint_table.claim(tables)

    def release(self, tables: Collection[str]) -> None:
        self._checkpoint_table.release(tables)

    def prepare(self, destination: Destination, alteration: Alteration) -> bool:
        return self._tables.prepare(destination, alteration)

    def empty_partitions(self, destination: Destination, names: Collection[str]) -> bool:
        """Only in a table that holds nothing but what was copied."""
        return isinstance(self._tables, CopiedTables) and self._tables.empty_partitions(destination, names)

    def commit(self, writes: Iterable[Write], checkpoints: Mapping[str, Checkpoint], arbiter: Arbiter) -> None:
        written = {write.destination.table.name for write in writes}
        assert written <= checkpoints.keys(), "only saving a checkpoint proves a claim"
        try:
            self._commit(writes, checkpoints, written, arbiter)
        except DocIdRefused as refusal:
            table = refusal.table or ""
            if not self._tables.defer_fulltext_indexes(table):
                raise
            self.commit(writes, checkpoints, arbiter)
            # At once, unless a copy is under way: this may be the last commit before a switch.
            self.finish(table)

    def _commit(
        self, writes: Iterable[Write], checkpoints: Mapping[str, Checkpoint], written: Collection[str], arbiter: Arbiter
    ) -> None:
        for attempt in Retrying(retry=retry_if_code(DEADLOCK), stop=stop_after_attempt(_COMMIT_ATTEMPTS), reraise=True):
            with attempt, self._locked_transaction(writes):
                self._checkpoint_table.write(self._connection, checkpoints, written)
                for write in writes:
                    self._tables.write(write, arbiter)
        self._checkpoint_table.committed(checkpoints)

    def add_loader(self) -> None:
        connection = Connection(self._connection.endpoint)
        try:
            prepare_to_write(connection, self._workflow)
            # A later chunk that holds a lock waits for this one to commit, and the server cannot see that deadlock.
            connection.execute("SET innodb_lock_wait_timeout = 2, lock_wait_timeout = 2")
            loader = RowWriter(connection, self._source, self._renames)
            self._lease.add_writer(connection)
        except BaseException:
            connection.close()
            raise
        self._idle_loaders.put(loader)
        self.loaders += 1

    def commit_in_order(
        self, writes: Sequence[Write], checkpoints: Mapping[str, Checkpoint], may_commit: Callable[[], bool]
    ) -> bool:
        written, loader = [write.destination.table.name for write in writes], self._idle_loaders.get()
        try:
            with loader.connection.transaction():
                for name, write in zip(written, writes):
                    with blaming(name, self._tables.remedy):
                        loader.write(write, _give_up)
                if not may_commit():
                    raise _GiveUp
                self._checkpoint_table.write(loader.connection, checkpoints, written)
        except (_GiveUp, TableError):
            return False  # `commit` will meet the same obstacle, and resolve or report it.
        except TransientError as error:
            if error.code not in (DEADLOCK, LOCK_WAIT_TIMEOUT):
                raise
            return False
        finally:
            self._idle_loaders.put(loader)
        self._checkpoint_table.committed(checkpoints)
        return True

    def keys_after(self, destination: Destination, cursor: str | None, limit: int) -> tuple[pa.Table, str | None]:
        stream = self._rows(destination)
        if stream.moving:
            with blaming(destination.table.name, self._tables.remedy):
                moving, key = stream.moving, stream.key
                keys, cursor = moving_keys(self._connection, destination.table.name, key, moving.moving, cursor, limit)
                # Last, so that the children of the parents which were deleted meanwhile are among them.
                keys = keys if cursor else pa.concat_tables([keys, moving.orphans()])
                return pa.concat_tables([keys[:0], *stream.keys_matching(key, keys)]), cursor
        key, where = stream.key, "" if cursor is None else f"WHERE {values.after(stream.key, cursor)} "
        with blaming(destination.table.name, self._tables.remedy):
            page = stream.select(key, f"{where}{values.order_by(key)} LIMIT {limit:d}")
        if page is None:
            return rows_of(values.fields(key), []), None
        cursor = values.cursor_at(key, page) if page.num_rows == limit else None
        return stream.own(page).select(values.fields(key)), cursor

    def keys_matching(
        self, destination: Destination, columns: Sequence[Column], values: pa.Table
    ) -> Iterator[pa.Table]:
        with blaming(destination.table.name, self._tables.remedy):
            yield from self._rows(destination).keys_matching(columns, values)

    def distinct(self, destination: Destination, columns: Sequence[Column]) -> Iterator[pa.Table]:
        present = " AND ".join(f"{quote(column.name)} IS NOT NULL" for column in columns)
        if destination.moving and not destination.moving.links:
            present += f" AND {is_moving(destination.moving, destination.table.name)}"
        sql = f"SELECT DISTINCT {values.select_list(columns)} FROM {self._rows(destination).name} WHERE {present}"
        with blaming(destination.table.name, self._tables.remedy):
            yield from self._connection.select(sql, values.fields(columns))

    def unfinished(self) -> set[str]:
        return self._checkpoint_table.feeding(deferred_indexes.due(self._connection, self._workflow))

    def finish(self, table: str) -> None:
        with working_on(table), blaming(table, REFUSED_INDEX):
            deferred_indexes.add_missing(self._connection, self._workflow, self._renames.target_of(table).name)

    def raise_counter(self, table: str, next_id: int) -> None:
        if self._is_shared:
            return  # That would take an ALTER. InnoDB raises the counter past each id that is written.
        with blaming(table, self._tables.remedy):
            deferred_indexes.raise_counter(self._connection, self._renames.target_of(table).name, next_id)

    def tally(self, table: str) -> None:
        """Every value arrives as it is, or not at all."""

    def server_load(self) -> ServerLoad:
        threads = self._connection.server_load(is_replica=False).threads_running
        if self._replica is None:
            return ServerLoad(threads)
        with closing(Connection(self._replica, use_database=False)) as replica:
            return ServerLoad(threads, replica.server_load(is_replica=True).replica_lag)

    def close(self) -> None:
        self._lease.close()

    def _locked_transaction(self, writes: Iterable[Write]) -> AbstractContextManager[None]:
        """A transaction that holds the metadata lock of each write that may be put off, or else raises TableLocked.

        Any other write is alone in its commit, and just waits.
        """
        names = [write.destination.table.name for write in writes if write.may_put_off]
        for name in names:
            if locked := self._locks.still_locked(name):
                raise locked

        @contextmanager
        def begin() -> Iterator[None]:
            with self._connection.transaction():
                for name in names:
                    with blaming(name, self._tables.remedy):
                        self._locks.take(
                            Lock(self._connection.database, self._renames.target_of(name).name, for_writing=True), name
                        )
                yield

        return self._locks.retrying(begin, names)

    def _rows(self, destination: Destination) -> StreamRows:
        origin = self._checkpoint_table.place(destination.table.name).origin
        return StreamRows(self._connection, origin, on_target(destination, self._renames))


def marks_on(workflow: Workflow, shard: Shard) -> dict[str, set[Mark | None]]:
    with ignoring(NO_SUCH_DATABASE), closing(Connection(shard.writer)) as connection:
        return read_marks(connection, workflow.name)
    return {}


class _GiveUp(Exception):
    """The signal to roll back a parallel load, and leave its chunk to an ordinary commit."""


def _give_up(_: Collision) -> None:
    raise _GiveUp


def prepare_to_write(connection: Connection, workflow: str) -> None:
    # Gap locks would make the streams of a merge deadlock. With foreign key checks on, writing a parent
    # again would delete its children.
    connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
    connection.execute("SET foreign_key_checks = 0, unique_checks = 1")
    allow_keys_to_non_unique_indexes(connection)
    announce_stream(connection, workflow)


def _connect(endpoint: Endpoint) -> Connection:
    with ignoring(NO_SUCH_DATABASE):
        return Connection(endpoint)
    with closing(Connection(endpoint, use_database=False)) as connection:
        connection.execute(f"CREATE DATABASE IF NOT EXISTS {quote(endpoint.database)} CHARACTER SET utf8mb4")
    return Connection(endpoint)
