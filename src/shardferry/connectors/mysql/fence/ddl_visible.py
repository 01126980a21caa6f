"""Tries at DDL on a server that shows its metadata locks. `live_ddl.py` explains gates, and what it is to be caught."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection

from shardferry.connectors.lock_waits import POLL_SECONDS
from shardferry.connectors.mysql.fence.blockers import Blockers
from shardferry.connectors.mysql.fence.ddl_tries import WATCH_SECONDS, Change, Failure, Runner
from shardferry.connectors.mysql.fence.gates import MAX_GATES, Gate, Gates
from shardferry.connectors.mysql.fence.watched import WatchedStatement
from shardferry.connectors.mysql.metadata_locks import MetadataLock, read_locks

_log = logging.getLogger(__name__)
# The share of a try that one gate waits for its table's writers. One that stays longer need not be in our way.
_DRAIN_SHARE = 0.25
# Tries that catch a transaction may stall a table for this share of the time left, and their pauses take 12 times that.
_CAUGHT_SHARE = 0.015
_MAX_CAUGHT_SECONDS = 2.0


class VisibleTries:
    """The Tries for a server that shows its metadata locks."""

    def __init__(self, runner: Runner, gates: Gates, blockers: Blockers) -> None:
        self._runner, self._gates, self._blockers = runner, gates, blockers
        # By table: the order in which to shut the gates, and the stalls of the tries that caught a transaction.
        self._orders: dict[str, list[str]] = {}
        self._caught: dict[str, list[float]] = {}
        self._ungated: set[str] = set()

    def attempt(self, change: Change, seconds: float) -> Failure | None:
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

    def is_unused(self, change: Change) -> bool:
        return not self._blockers.holders(change.tables)

    def _outwait(self, holders: set[MetadataLock], change: Change, seconds: float) -> None:
        """Wait for these locks to be released, without queuing: no try can succeed before, and this stalls nobody."""
        report_at, cause = time.monotonic() + seconds, None
        while holders and (holders := holders & self._blockers.holders([change.table])):
            if cause and time.monotonic() >= change.deadline:
                raise TimeoutError(self._blockers.report(change.problem, [change.table]))
            if not cause and time.monotonic() >= report_at:
                cause = self._blockers.report(change.problem, [change.table])
            time.sleep(POLL_SECONDS if cause else WATCH_SECONDS)

    def _note_caught(self, change: Change, failure: Failure) -> None:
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
        self, runner: Runner, change: Change, gates: dict[str, Gate], own_ids: Collection[int], seconds: float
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
