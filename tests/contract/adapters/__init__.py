"""One module for each kind of source, found by the suite. Each defines `Adapter`, with this interface.

A table's rows are (id, n, note): two integers, and a text that may be None. `id` is the key.
"""

from abc import ABC, abstractmethod

from contract.targets import in_lake


class Base(ABC):
    """One empty database, which is one source shard. It is used by one thread at a time."""

    # Without it, the suite runs `mode: snapshot`, and asks for a new copy wherever it would have caught up.
    streams = True
    # The tests that `make test` runs for this kind, or None for all. The others are marked `soak`.
    quick = ("test_changes_under_load", "test_verify_finds_and_repairs")
    # Whether the database lives in the test's process, where a worker in another process could not reach it.
    is_in_process = False
    # A context manager from contract/targets.py: what the suite copies into.
    open_target = staticmethod(in_lake)

    url: str

    @staticmethod
    @abstractmethod
    def server(request):
        """A context manager, entered once in a test process. What it yields is passed to each `Adapter`."""

    @abstractmethod
    def __init__(self, server, folder): ...

    @abstractmethod
    def create(self, table): ...

    @abstractmethod
    def put(self, table, rows):
        """Insert the rows, or update those whose ids exist."""

    @abstractmethod
    def delete(self, table, ids): ...

    @abstractmethod
    def close(self): ...

    def name(self, table):
        """As shardferry and the target know it."""
        return table

    def at_least(self, n):
        """The config's filter for the rows whose `n` is at least this."""
        return {"sql": f"n >= {n}"}

    def from_target(self, row):
        """(id, n, note) of a target's row, which is a dictionary."""
        return row["id"], row["n"], row["note"]
