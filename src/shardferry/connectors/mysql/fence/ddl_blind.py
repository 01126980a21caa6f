"""Tries at DDL on a server that does not show its metadata locks. `live_ddl.py` explains gates.

Nothing tells when the writers in flight have ended, or whether one is caught. So each gate gives them a moment, and
three plans are tried in rotation until one works:

1. Shut the neighbours' gates, parents first. This works if transactions write a neighbour before the table.
2. The same, in the opposite order.
3. Shut them, let the statement queue, and open them again one by one. This works if they write the table first. It
   comes last, since a transaction that writes a neighbour first can then be deadlocked.
"""

import logging
import time
from collections import Counter

from shardferry.connectors.mysql.fence.ddl_tries import Change, Failure, Runner
from shardferry.connectors.mysql.fence.gates import MAX_GATES, Gates
from shardferry.connectors.mysql.fence.watched import WatchedStatement
from shardferry.connectors.mysql.metadata_locks import remedy_to_show_locks

_log = logging.getLogger(__name__)
# The shares of a try that the writers in flight get at one gate, and at all gates together.
_DRAIN_SHARE = 0.1
_ALL_DRAINS_SHARE = 0.4


class BlindTries:
    """The Tries for a server that does not show its metadata locks."""

    def __init__(self, runner: Runner, gates: Gates) -> None:
        self._runner, self._gates = runner, gates
        self._is_mariadb = runner.connection.is_mariadb
        # Failed tries by table. The count selects the plan, so a plan that has worked is used again.
        self._failures: Counter[str] = Counter()
        self._has_warned = False

    def attempt(self, change: Change, seconds: float) -> Failure | None:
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

    def is_unused(self, change: Change) -> bool:
        # This server cannot tell. The query only raises once the fence is closed, which ends the pause.
        self._runner.watcher.execute("DO 0")
        return False

    def _gated(self, sql: str, order: list[str], seconds: float, *, reopens: bool) -> Failure | None:
        moment = seconds * min(_DRAIN_SHARE, _ALL_DRAINS_SHARE / len(order))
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
