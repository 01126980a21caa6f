"""SQLite files as source and target shards, compared by `sqlite3` alone."""

import sqlite3
from collections import Counter
from contextlib import closing

from shardferry.planning.table_selection import resnapshot_tables
from support.ferry import Ferry
from support.oracle import even, shard_of


class File:
    """One SQLite file that serves as a shard."""

    def __init__(self, path):
        self.path, self.url = path, f"sqlite:///{path}"

    def connect(self):
        connection = sqlite3.connect(self.path, 60, isolation_level=None)
        connection.execute("PRAGMA synchronous = OFF")
        return closing(connection)

    def run(self, script):
        with self.connect() as connection:
            connection.executescript(script)

    def ask(self, sql):
        with self.connect() as connection:
            return connection.execute(sql).fetchall()

    def insert(self, table, rows):
        with self.connect() as connection:
            connection.execute("BEGIN")
            for row in rows:
                connection.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)
            connection.execute("COMMIT")

    def tables(self):
        return [name for (name,) in self.ask("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY 1")]

    def dump(self, table, columns="*", where="1"):
        """Each row as its first value, and a text that shows the class and the bytes of all."""
        with self.connect() as connection:
            connection.text_factory = bytearray
            return [(row[0], repr(row)) for row in connection.execute(f"SELECT {columns} FROM {table} WHERE {where}")]


class Files(Ferry):
    """A workflow from SQLite files into others, or into a lake when there are no `targets`.

    It shards by `id`, which comes first in every table.
    """

    def __init__(self, folder, sources=1, targets=None, *, vindex="hash", **workflow):
        names = even(sources) if isinstance(sources, int) else sources
        self.sources = {name: File(folder / f"old{index}.db") for index, name in enumerate(names)}
        self.targets = {name: File(folder / f"new{index}.db") for index, name in enumerate(even(targets or 1))}
        self.source, self.target, self.vindex = self.sources[names[0]], File(folder / "new0.db"), vindex
        super().__init__(folder, _urls(self.sources), mode="snapshot", **workflow)
        sharding = {"sharding": {"*": {"vindex": vindex, "column": "id"}}}
        self.config["keyspaces"]["old"] |= sharding if names is not sources and sources > 1 else {}
        if targets:
            self.config["keyspaces"]["new"] = {"shards": _urls(self.targets), **(sharding if targets > 1 else {})}

    def each_source(self, script):
        for file in self.sources.values():
            file.run(script)

    def insert(self, table, rows):
        for name, file in self.sources.items():
            file.insert(table, [row for row in rows if shard_of(self.sources, self.vindex, row[0]) == name])

    def try_refresh(self):
        with self.move() as move:
            resnapshot_tables(move, ["*"])
        return self.try_sync()

    def refresh(self):
        assert self.try_refresh() == {}

    def assert_equal(self, table="t", columns="*", where="1"):
        rows = [row for file in self.sources.values() for row in file.dump(table, columns, where)]
        shards = [shard_of(self.targets, self.vindex, bytes(id) if type(id) is bytearray else id) for id, _ in rows]
        for name, file in self.targets.items():
            expected = Counter(text for (_, text), shard in zip(rows, shards) if shard == name)
            assert Counter(text for _, text in file.dump(table, columns)) == expected


def _urls(files):
    return {name: file.url for name, file in files.items()}
