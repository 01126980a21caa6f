"""The Target protocol over one MySQL or MariaDB database."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from queue import SimpleQueue

import pyarrow as pa

from shardferry.config import Endpoint, Shard, Workflow
from shardferry.errors import ServerError, TableError, TransientError, blaming
from shardferry.mysql import values
from shardferry.mysql.connection import DEADLOCK, LOCK_WAIT_TIMEOUT, NO_SUCH_DATABASE, Connection
from shardferry.mysql.lexer import quote
from shardferry.mysql.locks import Locks
from shardferry.mysql.own_tables import ensure_table
from shardferry.schema import Alteration, Column, Strain, rows_of
from shardferry.targets.base import Arbiter, Collision, Destination, Progress, Write
from shardferry.targets.damage import Damage
from shardferry.targets.marks import Mark
from shardferry.targets.mysql import collisions, debts, fence_flag, records, structure
from shardferry.targets.mysql.lease import Lease
from shardferry.targets.mysql.ledger import Ledger, read_marks
from shardferry.targets.mysql.loading import Loader
from shardferry.targets.mysql.locking import locked_transaction
from shardferry.targets.mysql.rows import StreamRows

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
            self._ledger = Ledger(connection, self._lease, workflow.name, source, shard.name, mark)
        except BaseException:
            self._lease.close()
            raise

    def progress(self) -> dict[str, Progress]:
        return self._ledger.read()

    def damaged(self) -> dict[str, Damage]:
        return self._ledger.damaged

    def claim(self, tables: Collection[str]) -> dict[str, Progress | None]:
        return self._ledger.claim(tables)

    def release(self, tables: Collection[str]) -> None:
        self._ledger.release(tables)

    def prepare(self, destination: Destination, alteration: Alteration) -> bool:
        self._lease.check()
        name, token = destination.table.name, self._lease.token
        self._ledger.require_own(name)
        with blaming(name, self._remedy):
            fence_flag.require_stream_may_write(self._connection, self._workflow)
            keeps_values = structure.prepare(self._connection, self._workflow, token, destination, alteration)
        self._ledger.forget_if_void(name)
        return keeps_values

    def commit(self, writes: Iterable[Write], progress: Mapping[str, Progress], arbiter: Arbiter) -> None:
        written = {write.destination.table.name for write in writes}
        assert written <= progress.keys(), "only saving progress proves a claim"
        for attempts_left in reversed(range(_DEADLOCK_ATTEMPTS)):
            try:
                with locked_transaction(self._connection, self._locks, writes, self._remedy):
                    self._ledger.write(self._connection, progress, written)
                    for write in writes:
                        self._write(write, arbiter)
                break
            except TransientError as error:
                if error.code != DEADLOCK or not attempts_left:
                    raise
        self._ledger.committed(progress)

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

    def commit_in_turn(self, write: Write, progress: Progress, await_turn: Callable[[], bool]) -> bool:
        name, (connection, loader) = progress.table.name, self._idle_loaders.get()
        try:
            with connection.transaction():
                stream = StreamRows(connection, self._source, write.destination)
                with blaming(name, self._remedy):
                    for rows in write.add:
                        collisions.add(loader, stream, rows, _stand_back)
                if not await_turn():
                    raise _StandBack
                self._ledger.write(connection, {name: progress}, [name])
        except (_StandBack, TableError):
            return False  # The ordinary way meets the same obstacle, and settles or reports it.
        except TransientError as error:
            if error.code not in (DEADLOCK, LOCK_WAIT_TIMEOUT):
                raise
            return False
        finally:
            self._idle_loaders.put((connection, loader))
        self._ledger.committed([name])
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
        return set(debts.due(self._connection, self._workflow))

    def finish(self, table: str) -> None:
        with blaming(table, self._remedy):
            debts.settle(self._connection, self._workflow, table)

    def raise_counter(self, table: str, next_id: int) -> None:
        with blaming(table, self._remedy):
            debts.raise_counter(self._connection, table, next_id)

    def tally(self, table: str) -> None:
        """Every value arrives as it is, or not at all."""

    def strain(self) -> Strain:
        threads = self._connection.strain(is_replica=False).threads_running
        if self._replica is None:
            return Strain(threads)
        with closing(Connection(self._replica, use_database=False)) as replica:
            return Strain(threads, replica.strain(is_replica=True).replica_lag)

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
    fence_flag.announce_stream(connection, workflow)


def _connect(endpoint: Endpoint) -> Connection:
    try:
        return Connection(endpoint)
    except ServerError as error:
        if error.code != NO_SUCH_DATABASE:
            raise
    with closing(Connection(endpoint, use_database=False)) as connection:
        connection.execute(f"CREATE DATABASE IF NOT EXISTS {quote(endpoint.database)} CHARACTER SET utf8mb4")
    return Connection(endpoint)
