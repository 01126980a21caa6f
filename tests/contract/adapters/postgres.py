from contract.adapters import Base
from support.postgres import LOGICAL, PostgresDatabase, postgres_server


class Adapter(Base):
    @staticmethod
    def server(request):
        return postgres_server(*LOGICAL)

    def __init__(self, server, folder):
        self._database = PostgresDatabase(server)
        self.url = self._database.url
        self._database.run("CREATE PUBLICATION shardferry_move FOR ALL TABLES")

    def name(self, table):
        return f"public.{table}"

    def create(self, table):
        self._database.run(f"CREATE TABLE {table} (id bigint PRIMARY KEY, n int NOT NULL, note text)")

    def put(self, table, rows):
        marks = ", ".join(["%s"] * len(rows))
        sql = f"INSERT INTO {table} VALUES {marks} ON CONFLICT (id) DO UPDATE SET n = excluded.n, note = excluded.note"
        self._database.run(sql, values=rows)

    def delete(self, table, ids):
        self._database.run(f"DELETE FROM {table} WHERE id IN %s", values=[tuple(ids)])

    def close(self):
        self._database.close()
