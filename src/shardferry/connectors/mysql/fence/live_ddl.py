"""DDL on tables that an application is using, which neither stalls it nor makes it the victim of a deadlock.

DDL waits for a table's exclusive metadata lock, and the table's queries queue behind it. So it waits only briefly,
and then backs off.

A transaction that holds the table's lock for reading, and asks to write it while the DDL waits, is in a deadlock, and
the server always rolls back the transaction. It gets that read lock from a SELECT, or from a write to a neighbour: a
table that a foreign key joins to this one. So the neighbours' writers are first held at gates, one table after
another, until those in flight have ended. The gates must shut in the order in which transactions write the tables,
or a transaction is *caught*: it waits at one gate while it holds what we wait for. Then all gates open, and another
order is tried.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

from shardferry.connectors.lock_waits import FIRST_TRY_SECONDS, LONGEST_TRY_SECONDS, POLL_SECONDS, Backoff
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.fence.blockers import Blockers
from shardferry.connectors.mysql.fence.gates import MAX_GATES, Gate, Gates
from shardferry.connectors.mysql.fence.watched import WATCH_SECONDS, Failure, Runner, WatchedStatement
from shardferry.connectors.mysql.metadata_locks import MetadataLock, foreign_keys, read_locks, remedy_to_show_locks

_log = logging.getLogger(__name__)
# The share of a try that one gate waits for its table's writers. One that stays longer need not be in our way.
_DRAIN_SHARE = 0.25
# Tries that catch a transaction may stall a table for this share of the time left, and their pauses take 12 times that.
_CAUGHT_SHARE = 0.015
_MAX_CAUGHT_SECONDS = 2.0
# Where the locks are not shown: the shares of a try that the writers in flight get at one gate, and at all together.
_BLIND_DRAIN_SHARE = 0.1
_ALL_BLIND_DRAINS_SHARE = 0.4


@dataclass(frozen=True)
class _Change:
    """A DDL statement to run on one table before a deadline."""

    sql: str
    table: str
    # The tables that foreign keys join to it.
    parents: tuple[str, ...]
    children: tuple[str, ...]
    takes_writes: bool
    deadline: float

    @property
    def tables(self) -> tuple[str, ...]:
        """The table and its neighbours, in the order in which a transaction most likely writes them."""
        return (*self.parents, self.table, *self.children)


class LiveDDL:
    """A runner of DDL that tries again, with pauses, until the statement has its locks or the deadline passes."""

    def __init__(
        self, connection: Connection, watcher: Connection, blockers: Blockers, lease_seconds: int, *, is_brief: bool
    ) -> None:
        """Statements run on `connection`. `watcher` is of the same account, and is otherwise idle meanwhile.

        `is_brief` is for tables with resident rows, whose writers are to notice nothing.
        """
        self._is_brief = is_brief
        self._watcher, self._blockers = watcher, blockers
        self._runner = Runner(connection, watcher)
        self._gates = Gates(watcher, lease_seconds)

    def run(
        self, sql: str, table: str, deadline: float, *, takes_writes: bool, links: Collection[tuple[str, str]]
    ) -> None:
        """Raises TimeoutError, naming the sessions in the way. `takes_writes` is False while the shard is fenced.

        `links` has child and ancestor wherever a trigger of ours reads the one for the other, as a foreign key does.
        """
        joined = dict.fromkeys([*self._foreign_keys, *links])
        parents = tuple(parent for child, parent in joined if child == table)
        children = tuple(child for child, parent in joined if parent == table and child not in parents)
        change, backoff = (
            _Change(sql, table, parents, children, takes_writes, deadline),
            Backoff(deadline, is_brief=self._is_brief),
        )
        while failure := self._tries.attempt(change, backoff.seconds):
            if failure.is_caught:
                cause = f"transactions keep using table {table}"
            else:
                cause = self._blockers.report_users(table, change.tables)
                backoff.lengthen()
            if not backoff.pause(failure.stalled_seconds, lambda: self._tries.is_unused(change)):
                raise TimeoutError(cause)

    def run_in_pause(self, sql: str, table: str, deadline: float) -> None:
        """Try with no back-off, for when writes are paused: backing off would only keep them waiting longer."""
        while self._runner.queue(sql, min(max(deadline - time.monotonic(), FIRST_TRY_SECONDS), LONGEST_TRY_SECONDS)):
            if time.monotonic() >= deadline:
                cause = self._blockers.report_users(table)
                raise TimeoutError(f"{cause}; it gave up early, since the application's writes were waiting too")

    def close(self) -> None:
        """Safe from another thread."""
        if not self._watcher.is_open:
            self._watcher.interrupt()
        self._gates.close()

    @cached_property
    def _tries(self) -> "_VisibleTries | _BlindTries":
        if self._blockers.are_visible:
            return _VisibleTries(self._runner, self._gates, self._blockers)
        return _BlindTries(self._runner, self._gates)

    @cached_property
    def _foreign_keys(self) -> list[tuple[str, str]]:
        return foreign_keys(self._watcher)


class _VisibleTries:
    """Tries at DDL on a server that shows its metadata locks."""

    def __init__(self, runner: Runner, gates: Gates, blockers: Blockers) -> None:
        self._runner, self._gates, self._blockers = runner, gates, blockers
        # By table: the order in which to shut the gates, and the stalls of the tries that caught a transaction.
        self._orders: dict[str, list[str]] = {}
        self._caught: dict[str, list[float]] = {}
        self._ungated: set[str] = set()

    def attempt(self, change: _Change, seconds: float) -> Failure | None:
        """Run the statement, and keep the application waiting for about this long at most. None if it has run."""
        holders = self._blockers.holders(change.tables)
        if not holders and (not change.takes_writes or len(change.tables) == 1):
            return self._runner.queue(change.sql, seconds)
        self._outwait({lock for lock in holders if lock.table == change.table}, change, seconds)
        if change.table in self._ungated:
            until = time.monotonic() + seconds
            while self._blockers.holders([change.table]) and time.monotonic() < until:
                time.sleep(WATCH_SECONDS)
            return self._runner.queue(change.sql, seconds)
        order = self._orders.setdefault(change.table, list(change.tables))
        neighbours = [table for table in order if table != change.table][: MAX_GATES - 1]
        with self._gates.anchored([table for table in order if table in (change.table, *neighbours)]) as gates:
            gated = _GatedTry(self._runner, change, gates, self._gates.connection_ids, seconds)
            failure = gated.run()
        order.sort(key=lambda table: -gated.written_first[table])
        if failure and failure.is_caught:
            self._note_caught(change, failure)
        return failure

    def is_unused(self, change: _Change) -> bool:
        """Whether the next try is known to find its tables free. It keeps nobody waiting."""
        return not self._blockers.holders(change.tables)

    def _outwait(self, holders: set[MetadataLock], change: _Change, seconds: float) -> None:
        """Wait for these locks to be released, without queuing: no try can succeed before, and this stalls nobody."""
        report_at, cause = time.monotonic() + seconds, None
        while holders and (holders := holders & self._blockers.holders([change.table])):
            if cause and time.monotonic() >= change.deadline:
                raise TimeoutError(self._blockers.report_users(change.table))
            if not cause and time.monotonic() >= report_at:
                cause = self._blockers.report_users(change.table)
            time.sleep(POLL_SECONDS if cause else WATCH_SECONDS)

    def _note_caught(self, change: _Change, failure: Failure) -> None:
        """Go on without gates if every order catches transactions. A deadlock loses no row, so it must not stop us."""
        stalls = self._caught.setdefault(change.table, [])
        stalls.append(failure.stalled_seconds)
        allowed = min((change.deadline - time.monotonic()) * _CAUGHT_SHARE, _MAX_CAUGHT_SECONDS)
        if len(stalls) > min(len(change.tables), 4) and sum(stalls) > allowed:
            self._ungated.add(change.table)
            _log.warning(
                "%s: transactions keep reading table %s before they write it or its neighbours, or write those in"
                " different orders. Some may now be rolled back as deadlocked (error 1213)",
                self._runner.watcher.endpoint,
                change.table,
            )


class _GatedTry:
    """One try that shuts the gates in order, waits for the transactions in flight, and runs the statement."""

    def __init__(
        self, runner: Runner, change: _Change, gates: dict[str, Gate], own_ids: Collection[int], seconds: float
    ) -> None:
        self._runner, self._change, self._gates, self._own_ids, self._seconds = runner, change, gates, own_ids, seconds
        self._shut: set[str] = set()
        self._is_caught = False
        # How many of the caught transactions had written each table. Those tables' gates should have shut earlier.
        self.written_first: Counter[str] = Counter()

    def run(self) -> Failure | None:
        began, table = time.monotonic(), self._change.table
        until = began + self._seconds
        for name, gate in self._gates.items():
            gate.shut()
            self._shut.add(name)
            drained_by = min(until, time.monotonic() + self._seconds * _DRAIN_SHARE)
            if not self._drain(name, drained_by, lambda lock: lock.is_write):
                self.written_first[name] += 1
            if self._is_caught:
                return Failure(time.monotonic() - began, is_caught=True)
        if self._drain(table, until, lambda _: True):
            # New readers have come meanwhile, so the statement needs some time of its own.
            seconds = max(until - time.monotonic(), self._seconds * _DRAIN_SHARE)
            if self._runner.queue(self._change.sql, seconds, self._let_through) is None:
                return None
        return Failure(time.monotonic() - began, self._is_caught)

    def _drain(self, table: str, until: float, matters: Callable[[MetadataLock], bool]) -> bool:
        """Wait for those who hold the table now. False if one of them is caught, or stays too long."""
        locks = self._look()
        left = {lock for lock in locks if lock.table == table and lock.is_granted and matters(lock)}
        while left:
            if self._notice_caught(left, locks) or time.monotonic() >= until:
                return False
            time.sleep(WATCH_SECONDS / 2)
            locks = self._look()
            left &= locks
        return True

    def _let_through(self, statement: WatchedStatement) -> None:
        """Open the gate at which the statement waits. It is now ahead of the table's writers in the queue."""
        for lock in self._look():
            if lock.connection_id == statement.connection_id and not lock.is_granted and lock.table in self._shut:
                gate = self._gates[lock.table]
                gate.withdraw()
                # Look once more just before opening: a holder that waits to write would be a deadlock's victim.
                locks = {each for each in self._look() if each.connection_id != statement.connection_id}
                if self._notice_caught({each for each in locks if each.table == lock.table and each.is_granted}, locks):
                    statement.end_wait()
                    return
                gate.release()
                self._shut.remove(lock.table)

    def _notice_caught(self, holders: Collection[MetadataLock], locks: Collection[MetadataLock]) -> bool:
        waiting = {lock.connection_id for lock in locks if not lock.is_granted and lock.table in self._shut}
        caught = waiting & {lock.connection_id for lock in holders}
        self.written_first.update(
            lock.table for lock in locks if lock.connection_id in caught and lock.is_granted and lock.is_write
        )
        self._is_caught |= bool(caught)
        return bool(caught)

    def _look(self) -> set[MetadataLock]:
        locks = read_locks(self._runner.watcher, self._change.tables)
        return {lock for lock in locks if lock.connection_id not in self._own_ids}


class _BlindTries:
    """Tries at DDL on a server that does not show its metadata locks. It has the methods of `_VisibleTries`.

    Nothing tells when the writers in flight have ended, or whether one is caught. So each gate gives them a moment, and
    three plans are tried in rotation until one works:

    1. Shut the neighbours' gates, parents first. This works if transactions write a neighbour before the table.
    2. The same, in the opposite order.
    3. Shut them, let the statement queue, and open them again one by one. This works if they write the table first. It
       comes last, since a transaction that writes a neighbour first can then be deadlocked.
    """

    def __init__(self, runner: Runner, gates: Gates) -> None:
        self._runner, self._gates = runner, gates
        self._is_mariadb = runner.connection.is_mariadb
        # Failed tries by table. The count selects the plan, so a plan that has worked is used again.
        self._failures: Counter[str] = Counter()
        self._has_warned = False

    def attempt(self, change: _Change, seconds: float) -> Failure | None:
        # Any other statement locks the neighbours too, or may do much work before it finds a lock taken.
        is_trigger = change.sql.startswith(("CREATE TRIGGER", "DROP TRIGGER"))
        if self._is_mariadb and not change.sql.startswith("ALTER") and self._runner.poll(change.sql, seconds):
            return None
        # On MariaDB, a write to a child does not lock its parent.
        neighbours = [*change.parents, *(() if self._is_mariadb else change.children)][:MAX_GATES]
        if not (neighbours and change.takes_writes and is_trigger):
            return self._runner.queue(change.sql, seconds)
        self._warn_once()
        plans = [(neighbours, False), *([(neighbours[::-1], False)] if len(neighbours) > 1 else []), (neighbours, True)]
        order, reopens = plans[self._failures[change.table] % len(plans)]
        if failure := self._gated(change.sql, order, seconds, reopens=reopens):
            self._failures[change.table] += 1
        return failure

    def is_unused(self, change: _Change) -> bool:
        # This server cannot tell. The query only raises once the fence is closed, which ends the pause.
        self._runner.watcher.execute("DO 0")
        return False

    def _gated(self, sql: str, order: list[str], seconds: float, *, reopens: bool) -> Failure | None:
        moment = seconds * min(_BLIND_DRAIN_SHARE, _ALL_BLIND_DRAINS_SHARE / len(order))
        with self._gates.anchored(order) as gates:
            began, shut = time.monotonic(), [*gates.values()]
            for gate in shut:
                gate.shut()
                time.sleep(moment)
            open_next_at = time.monotonic() + moment

            def open_next(_: WatchedStatement) -> None:
                nonlocal open_next_at
                if shut and time.monotonic() >= open_next_at:
                    shut.pop().release()
                    open_next_at = time.monotonic() + moment

            if reopens:
                left = max(began + seconds - time.monotonic(), seconds / 2)
                has_run = self._runner.queue(sql, left, open_next) is None
            elif self._is_mariadb:
                has_run = self._runner.poll(sql, moment)
            else:
                has_run = self._runner.queue(sql, moment) is None
        return None if has_run else Failure(time.monotonic() - began, is_caught=not reopens)

    def _warn_once(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "%s does not show its metadata locks, so transactions that write tables joined by a foreign key may be"
                " rolled back as deadlocked (error 1213). %s",
                self._runner.watcher.endpoint,
                remedy_to_show_locks(self._runner.watcher),
            )
