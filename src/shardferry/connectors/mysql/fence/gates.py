"""Keep new writers of a table waiting, while its readers and the transactions that have written it go on.

A gate is a request for the table's "no write" metadata lock that stays in the queue, where later writers line up
behind it. The request is a CREATE TRIGGER that can only fail, since it follows a trigger that does not exist. It stays
queued because a second connection, the anchor, holds the table's write lock, though no row.

`LOCK TABLES ... READ` would not do: its request gives way to every later writer, so on a busy table it is never
granted. A gate also needs no privilege beyond those of the fence, and opens by itself if this process dies or freezes.
"""

import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from shardferry.connectors.lock_waits import LONGEST_TRY_SECONDS
from shardferry.connectors.mysql.connection import DENIED, LOCK_WAIT_TIMEOUT, NO_SUCH_TABLE, Connection, ignoring
from shardferry.connectors.mysql.fence.watched import WatchedStatement, id_of
from shardferry.connectors.mysql.lexer import quote
from shardferry.errors import ServerError
from shardferry.model.schema import OWN_PREFIX

_log = logging.getLogger(__name__)
_TOO_MANY_CONNECTIONS = (1040, 1203, 1226)
# The error that a gate's statement ends with if it does get its lock, on MySQL and on MariaDB.
_NO_TRIGGER_TO_FOLLOW = (3011, 4031)
NEEDS_SUPER = 1419
# The limit for one statement. A table with more neighbours has gates at those that were last seen to matter.
MAX_GATES = 12
_POLL_SECONDS = 0.0005


class Gate:
    """A pair of connections that can keep the new writers of one table waiting."""

    def __init__(self, watcher: Connection) -> None:
        self._watcher = watcher
        self._table: str | None = None
        self._request: WatchedStatement | None = None
        with ExitStack() as stack:
            self._anchor = stack.enter_context(closing(Connection(watcher.endpoint)))
            self._requester = stack.enter_context(closing(Connection(watcher.endpoint)))
            self._anchor.execute("SET lock_wait_timeout = 1")
            self._requester.execute("SET lock_wait_timeout = %s", LONGEST_TRY_SECONDS)
            self._requester_id = id_of(self._requester)
            self.connection_ids = {self._requester_id, id_of(self._anchor)}
            stack.pop_all()

    def anchor(self, table: str, lease_seconds: int) -> bool:
        """Take the table's write lock, which stalls nobody. False if it is gone, or locked against all writers."""
        self._table = table
        # The server then ends the anchor of a frozen command, which would keep the table from all DDL.
        self._anchor.execute("SET wait_timeout = %s", lease_seconds + LONGEST_TRY_SECONDS)
        self._anchor.execute("BEGIN")
        with ignoring(NO_SUCH_TABLE, LOCK_WAIT_TIMEOUT, *DENIED):
            self._anchor.query(f"SELECT 1 FROM {quote(table)} LIMIT 0 FOR UPDATE")
            return True
        return False

    def shut(self) -> None:
        assert self._table is not None
        name = f"{OWN_PREFIX}gate_{uuid.uuid4().hex}"
        sql = f"CREATE TRIGGER {name} BEFORE INSERT ON {quote(self._table)} FOR EACH ROW FOLLOWS {name}_absent DO 0"
        self._request = request = WatchedStatement(self._requester, self._requester_id, sql, self._watcher)
        while not request.has_ended(_POLL_SECONDS) and not request.is_waiting():
            pass

    def withdraw(self) -> None:
        """Let the writers go. The anchor still keeps DDL from the table."""
        request, self._request = self._request, None
        if request is None:
            return
        request.end_wait()
        # An account that may create no trigger goes without gates. It may still rename and drop.
        with ignoring(*_NO_TRIGGER_TO_FOLLOW, NEEDS_SUPER, *DENIED):
            request.succeeded()

    def release(self) -> None:
        self.withdraw()
        if self._table is not None:
            self._table = None
            self._anchor.execute("ROLLBACK")
            self._anchor.execute("SET wait_timeout = DEFAULT")

    def close(self) -> None:
        """Safe from another thread."""
        for connection in (self._requester, self._anchor):
            if not connection.is_open:
                connection.interrupt()
            connection.close()


class Gates:
    """The gates of one shard. Each has two connections, which are opened when first needed and then kept."""

    def __init__(self, watcher: Connection, lease_seconds: int) -> None:
        self._watcher, self._lease_seconds = watcher, lease_seconds
        self._gates: list[Gate] = []
        self._is_server_full = False

    @property
    def connection_ids(self) -> set[int]:
        return {number for gate in self._gates for number in gate.connection_ids}

    @contextmanager
    def anchored(self, tables: Sequence[str]) -> Iterator[dict[str, Gate]]:
        """Gates that are ready to shut, in the order of `tables`. The last go without if connections run out."""
        self._connect(len(tables))
        with ExitStack() as stack:
            ready = {}
            for table, gate in zip(tables, self._gates):
                stack.callback(gate.release)
                if gate.anchor(table, self._lease_seconds):
                    ready[table] = gate
            yield ready

    def close(self) -> None:
        for gate in self._gates:
            gate.close()

    def _connect(self, count: int) -> None:
        while len(self._gates) < count and not self._is_server_full:
            try:
                self._gates.append(Gate(self._watcher))
            except ServerError as error:
                if error.code not in _TOO_MANY_CONNECTIONS:
                    raise
                _log.warning("%s, so the application may see deadlocks (error 1213) during this command", error.cause)
                # Close all the gates' connections: the application and the rest of the command need them more.
                self._is_server_full = True
                self.close()
                self._gates = []
