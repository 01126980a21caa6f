"""The Target protocol over one MySQL or MariaDB database."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from queue import SimpleQueue

import pyarrow as pa

from shardferry.connectors.damage import Damage
from shardferry.connectors.marks import Mark
from shardferry.connectors.mysql import values
from shardferry.connectors.mysql.connection import DEADLOCK, LOCK_WAIT_TIMEOUT, NO_SUCH_DATABASE, Connection
from shardferry.connectors.mysql.fence import flag
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.locks import Locks
from shardferry.connectors.mysql.own_tables import ensure_table
from shardferry.connectors.mysql.target import collisions, deferred_indexes, records, structure
from shardferry.connectors.mysql.target.checkpoints import CheckpointTable, read_marks
from shardferry.connectors.mysql.target.lease import Lease
from shardferry.connectors.mysql.target.loading import Loader
from shardferry.connectors.mysql.target.locking import locked_transaction
from shardferry.connectors.mysql.target.rows import StreamRows
from shardferry.connectors.target import Arbiter, Collision, Destination, Write
from shardferry.errors import ServerError, TableError, TransientError, blaming
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.schema import Alteration, Column, ServerLoad, rows_of
from shardferry.model.workflow import Endpoint, Shard, Workflow

_DEADLOCK_ATTEMPTS = 5


class MySQLTarget:
    pace = 0.0
    # For a table that the server refuses to write.
    _remedy = "Mend the table on the target, or drop it there to copy it anew."

    def __init__(self, workflow: Workflow, source: str, shard: Shard, mark: Mark | None) -> None:
        assert shard.primary is not None
        self._workflow, self._source, self._replica = workflow.name, source, shard.replica
        self._connection = connection = _connect(shard.primary)
        _prepare_to_write(connection, workflow.name)
        self._loader = Loader(connection)
        self._locks = Locks(connection)
        self._idle_loaders: SimpleQueue[tuple[Connection, Loader]] = SimpleQueue()
        self.loaders = 0
        ensure_table(connection, records.TABLES, records.CREATE)
        self._lease = Lease(connection, workflow.lease_seconds)
        try:
            self._checkpoint_table = CheckpointTable(connection, self._lease, workflow.name, source, shard.name, mark)
        except BaseException:
            self._lease.close()
            raise

    def checkpoints(self) -> dict[str, Checkpoint]:
        return self._checkpoint_table.read()

    def damaged(self) -> dict[str, Damage]:
        return self._checkpoint_table.damaged

    def claim(self, tables: Collection[str]) -> dict[str, Checkpoint | None]:
        return self._checkpoint_table.claim(tables)

    def release(self, tables: Collection[str]) -> None:
        self._checkpoint_table.release(tables)

    def prepare(self, destination: Destination, alteration: Alteration) -> bool:
        self._lease.check()
        name, token = destination.table.name, self._lease.token
        self._checkpoint_table.require_own(name)
        with blaming(name, self._remedy):
            flag.require_stream_may_write(self._connection, self._workflow)
            keeps_values = structure.prepare(self._connection, self._workflow, token, destination, alteration)
        self._checkpoint_table.forget_if_void(name)
        return keeps_values

    def commit(self, writes: Iterable[Write], checkpoint: Mapping[str, Checkpoint], arbiter: Arbiter) -> None:
        written = {write.destination.table.name for write in writes}
        assert written <= checkpoint.keys(), "only saving progress proves a claim"
        for attempts_left in reversed(range(_DEADLOCK_ATTEMPTS)):
            try:
                with locked_transaction(self._connection, self._locks, writes, self._remedy):
                    self._checkpoint_table.write(self._connection, checkpoint, written)
                    for write in writes:
                        self._write(write, arbiter)
                break
            except TransientError as error:
                if error.code != DEADLOCK or not attempts_left:
                    raise
        self._checkpoint_table.committed(checkpoint)

    def add_loader(self) -> None:
        connection = Connection(self._connection.endpoint)
        try:
            _prepare_to_write(connection, self._workflow)
            # A later chunk that holds a lock waits for this one to commit, and the server cannot see that deadlock.
            connection.execute("SET innodb_lock_wait_timeout = 2, lock_wait_timeout = 2")
            loader = Loader(connection)
            self._lease.add_writer(connection)
        except BaseException:
            connection.close()
            raise
        self._idle_loaders.put((connection, loader))
        self.loaders += 1

    def commit_in_order(self, write: Write, checkpoint: Checkpoint, await_turn: Callable[[], bool]) -> bool:
        name, (connection, loader) = checkpoint.table.name, self._idle_loaders.get()
        try:
            with connection.transaction():
                stream = StreamRows(connection, self._source, write.destination)
                with blaming(name, self._remedy):
                    for rows in write.add:
                        collisions.add(loader, stream, rows, _stand_back)
                if not await_turn():
                    raise _StandBack
                self._checkpoint_table.write(connection, {name: checkpoint}, [name])
        except (_StandBack, TableError):
            return False  # The ordinary way meets the same obstacle, and settles or reports it.
        except TransientError as error:
            if error.code not in (DEADLOCK, LOCK_WAIT_TIMEOUT):
                raise
            return False
        finally:
            self._idle_loaders.put((connection, loader))
        self._checkpoint_table.committed([name])
        return True

    def _write(self, write: Write, arbiter: Arbiter) -> None:
        stream = StreamRows(self._connection, write.source or self._source, write.destination)
        with blaming(write.destination.table.name, self._remedy):
            collisions.apply(self._loader, stream, write, arbiter)

    def keys_after(self, destination: Destination, cursor: str | None, limit: int) -> tuple[pa.Table, str | None]:
        stream = self._rows(destination)
        key, where = stream.key, "" if cursor is None else f"WHERE {values.after(stream.key, cursor)} "
        with blaming(destination.table.name, self._remedy):
            page = stream.select(key, f"{where}{values.order_by(key)} LIMIT {limit:d}")
        if page is None:
            return rows_of(values.fields(key), []), None
        return stream.own(page).select(values.fields(key)), values.cursor_at(
            key, page
        ) if page.num_rows == limit else None

    def keys_matching(
        self, destination: Destination, columns: Sequence[Column], values: pa.Table
    ) -> Iterator[pa.Table]:
        with blaming(destination.table.name, self._remedy):
            yield from self._rows(destination).keys_matching(columns, values)

    def distinct(self, destination: Destination, columns: Sequence[Column]) -> Iterator[pa.Table]:
        present = " AND ".join(f"{quote(column.name)} IS NOT NULL" for column in columns)
        sql = f"SELECT DISTINCT {values.select_list(columns)} FROM {quote(destination.table.name)} WHERE {present}"
        with blaming(destination.table.name, self._remedy):
            yield from self._connection.select(sql, values.fields(columns))

    def unfinished(self) -> set[str]:
        return set(deferred_indexes.due(self._connection, self._workflow))

    def finish(self, table: str) -> None:
        with blaming(table, self._remedy):
            deferred_indexes.settle(self._connection, self._workflow, table)

    def raise_counter(self, table: str, next_id: int) -> None:
        with blaming(table, self._remedy):
            deferred_indexes.raise_counter(self._connection, table, next_id)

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

    def _rows(self, destination: Destination) -> StreamRows:
        return StreamRows(self._connection, self._source, destination)


def marks_on(workflow: Workflow, shard: Shard) -> dict[str, set[Mark | None]]:
    assert shard.primary is not None
    try:
        with closing(Connection(shard.primary)) as connection:
            return read_marks(connection, workflow.name)
    except ServerError as error:
        if error.code != NO_SUCH_DATABASE:
            raise
        return {}


class _StandBack(Exception):
    pass


def _stand_back(_: Collision) -> None:
    raise _StandBack


def _prepare_to_write(connection: Connection, workflow: str) -> None:
    # Gap locks would make the streams of a merge deadlock. With foreign key checks on, writing a parent
    # again would delete its children.
    connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
    connection.execute("SET foreign_key_checks = 0, unique_checks = 1")
    flag.announce_stream(connection, workflow)


def _connect(endpoint: Endpoint) -> Connection:
    try:
        return Connection(endpoint)
    except ServerError as error:
        if error.code != NO_SUCH_DATABASE:
            raise
    with closing(Connection(endpoint, use_database=False)) as connection:
        connection.execute(f"CREATE DATABASE IF NOT EXISTS {quote(endpoint.database)} CHARACTER SET utf8mb4")
    return Connection(endpoint)
