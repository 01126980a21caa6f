"""The targets that the suite copies into. Each has its keyspace's config, and reads its rows without shardferry."""

from contextlib import contextmanager, nullcontext

from support.ferry import LakeReader
from support.memory import memory_server


class _Lake(LakeReader):
    """A lake in a folder."""

    def __init__(self, folder):
        self.lake = folder / "lake"
        self.keyspace = {"lake": str(self.lake)}

    def rows(self, table):
        """Each row as a dictionary, with its source shard under `_source_shard`."""
        return self.read(table).to_pylist()

    def lose_rows_from(self, source, table):
        self.delta(table).delete(f"_source_shard = '{source}'")


class _Memory:
    """One in-memory server, into which the source shards are merged."""

    def __init__(self, server):
        self._server, self.keyspace = server, {"url": server.url}

    def count(self, table):
        return len(self.rows(table)) if table in self._server.tables else 0

    def rows(self, table):
        stored = self._server.tables[table]
        return [
            {"_source_shard": stored.owners[id], "id": id, "n": n, "note": note} for id, n, note in stored.rows.values()
        ]

    def lose_rows_from(self, source, table):
        stored = self._server.tables[table]
        for id in [id for id, owner in stored.owners.items() if owner == source]:
            del stored.rows[id], stored.owners[id]


def in_lake(folder):
    return nullcontext(_Lake(folder))


@contextmanager
def in_memory(folder):
    with memory_server() as server:
        yield _Memory(server)
