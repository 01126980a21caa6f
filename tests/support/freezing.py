"""Freeze a worker as a paused machine would be, but clear of the SQLite control store."""

import os
import signal
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from support.cluster import wait_for


def freeze(pid, cluster):
    """At a moment when it does not hold the control store, which would hold up every other run."""

    def is_frozen_clear():
        os.kill(pid, signal.SIGSTOP)
        # Threads run on for some milliseconds after the signal, and one could take the store after we have tried it.
        wait_for(lambda: _thread_states(pid) == {"T"})
        with closing(sqlite3.connect(cluster.folder / ".shardferry/state.db", timeout=0.2)) as store:
            try:
                return store.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                os.kill(pid, signal.SIGCONT)

    wait_for(is_frozen_clear)


def _thread_states(pid):
    states = set()
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # The thread has just ended.
            states.add((thread / "stat").read_text().rpartition(")")[2].split()[0])
    return states
