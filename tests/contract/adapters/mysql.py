import uuid
from contextlib import nullcontext

from contract.adapters import Base
from support.cluster import Database


class Adapter(Base):
    @staticmethod
    def server(request):
        return nullcontext(request.getfixturevalue("mysql"))

    def __init__(self, server, folder):
        self._database = Database(server, f"t{uuid.uuid4().hex[:10]}")
        self.url = self._database.url
        with server.connect() as connection:
            connection.cursor().execute(f"CREATE DATABASE {self._database.name}")
        self._connection = self._database.connect()

    def create(self, table):
        self._connection.cursor().execute(f"CREATE TABLE {table} (id BIGINT PRIMARY KEY, n INT NOT NULL, note TEXT)")

    def put(self, table, rows):
        sql = f"INSERT INTO {table} VALUES (%s, %s, %s) ON DUPLICATE KEY UPDATE n = VALUES(n), note = VALUES(note)"
        self._connection.cursor().executemany(sql, rows)

    def delete(self, table, ids):
        self._connection.cursor().execute(f"DELETE FROM {table} WHERE id IN %s", [tuple(ids)])

    def close(self):
        self._connection.close()
