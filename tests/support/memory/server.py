"""An in-memory server: its data, the faults that a test can give it, and a record of what it was asked."""

import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from shardferry.errors import TransientError
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.schema import ServerLoad

# By the host name in their URLs.
SERVERS = {}
_OTHER_RUN = object()


class Call(NamedTuple):
    """One request to a server, whether it then succeeded or not."""

    time: float
    name: str
    table: str | None


class Committed(NamedTuple):
    """One table's part in a transaction that a target committed."""

    time: float
    table: str
    checkpoint: Checkpoint


@dataclass
class StoredTable:
    """A table's rows, and what a target keeps beside them."""

    # By id, (id, n, note).
    rows: dict = field(default_factory=dict)
    # By id, the source shard that the row came from.
    owners: dict = field(default_factory=dict)
    # By source shard.
    checkpoints: dict = field(default_factory=dict)
    sources: tuple = ()
    marks: set = field(default_factory=set)
    has_indexes: bool = False

    def copy(self):
        rows, owners, checkpoints, marks = (x.copy() for x in (self.rows, self.owners, self.checkpoints, self.marks))
        return StoredTable(rows, owners, checkpoints, self.sources, marks, self.has_indexes)


class Server:
    """One database, which can be a source shard or the target shard of one workflow. Threads may share it."""

    def __init__(self, clock):
        self.clock, self.lock, self.host = clock, threading.RLock(), uuid.uuid4().hex
        self.url = f"memory://{self.host}/shop"
        self.tables = {}
        # The (table, id) of each change. A log position is a count of changes.
        self.log = []
        self.log_begins_at = 0
        self.copies_begun = 0
        # By (source shard, table), the connection that may write it.
        self.claims = {}
        # Held by a commit, and by a repair from before it reads the source. Take it before `lock`.
        self.write_lock = threading.Lock()

        self.calls = []
        self.committed = []

        # Faults. While it is down, every request fails, on open connections too.
        self.is_down = False
        # The errors that the next commits raise, one each. None lets a commit through.
        self.commit_errors = []
        self.commit_seconds = 0
        # The tables that another database session has locked.
        self.locked = set()
        self.load = ServerLoad()

    def create(self, table):
        with self.lock:
            self.tables[table] = StoredTable()

    def put(self, table, rows):
        """Insert the rows, or update those whose ids exist."""
        with self.lock:
            self.tables[table].rows |= {row[0]: row for row in rows}
            self.log += [(table, row[0]) for row in rows]

    def delete(self, table, ids):
        with self.lock:
            self.log += [(table, id) for id in ids if self.tables[table].rows.pop(id, None)]

    def purge_log(self):
        with self.lock:
            self.log_begins_at = len(self.log)

    def claim_for_another_run(self, table, source="-"):
        """It takes the claim over if one of our runs holds it, as happens when that run's lease has expired."""
        with self.lock:
            self.claims[source, table] = _OTHER_RUN

    def end_other_run(self):
        self.drop_claims(_OTHER_RUN)

    def drop_claims(self, holder):
        with self.lock:
            self.claims = {key: each for key, each in self.claims.items() if each is not holder}

    def times(self, name, table=None):
        """When it got the requests of this name, for this table or for any."""
        return [call.time for call in self.calls if call.name == name and table in (None, call.table)]


class Connection:
    """A connection to a shard's server."""

    def __init__(self, shard, purpose="connect"):
        self._endpoint, self._server = shard.primary, SERVERS[shard.primary.host]
        with self._request(purpose):
            pass

    def server_load(self):
        with self._request("server_load"):
            return self._server.load

    def close(self):
        self._server.drop_claims(self)

    @contextmanager
    def _request(self, name, table=None):
        """Record the request, and have the server to ourselves until the block ends."""
        with self._server.lock:
            self._server.calls.append(Call(self._server.clock.now(), name, table))
            if self._server.is_down:
                raise self._from_here(TransientError("the server is down"))
            yield

    def _lock_timeout(self, table):
        return self._from_here(TransientError(f"the wait for a lock on {table} timed out"))

    def _from_here(self, error):
        """The engine tells by `endpoint` which target has failed, so that it can go on with the others."""
        error.endpoint = self._endpoint
        return error
