import sqlite3
from contextlib import nullcontext

from contract.adapters import Base


class Adapter(Base):
    streams, quick = False, None

    @staticmethod
    def server(request):
        return nullcontext()

    def __init__(self, server, folder):
        self.url = f"sqlite:///{folder}/shop.db"
        self._connection = sqlite3.connect(folder / "shop.db", 60, check_same_thread=False)
        self._connection.execute("PRAGMA synchronous = OFF")

    def create(self, table):
        self._connection.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, n INT NOT NULL, note TEXT)")

    def put(self, table, rows):
        with self._connection:
            self._connection.executemany(f"REPLACE INTO {table} VALUES (?, ?, ?)", rows)

    def delete(self, table, ids):
        with self._connection:
            self._connection.executemany(f"DELETE FROM {table} WHERE id = ?", [(id,) for id in ids])

    def close(self):
        self._connection.close()
