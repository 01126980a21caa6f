"""A throwaway PostgreSQL server on loopback, and its databases."""

import contextlib
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg2

from shardferry.local.postgres import LocalPostgres, find_postgres
from support.servers import PostgresServer

LOGICAL = ("--wal_level=logical", "--max_replication_slots=30", "--max_wal_senders=30", "--max_prepared_transactions=5")


@contextlib.contextmanager
def postgres_server(*options):
    """Not under pytest's folders, which the server's own user cannot reach."""
    with (
        tempfile.TemporaryDirectory(prefix="shardferry-pg-") as folder,
        PostgresServer(find_postgres(), Path(folder), ["-F", *options]) as server,
    ):
        yield server


@contextlib.contextmanager
def local_postgres():
    """Yields the port of a server with a superuser `postgres` and no passwords."""
    with postgres_server() as server:
        yield server.port


class PostgresDatabase:
    """A new, empty database."""

    def __init__(self, server, name=None):
        self.server, self.name = server, name or f"t{uuid.uuid4().hex[:10]}"
        self.url = server.url(self.name)
        server.ensure_database(self.name)
        self._connections = []
        self._main = self.connect()

    def connect(self):
        """A cursor on a connection of its own, in autocommit."""
        self._connections.append(connection := psycopg2.connect(self.url))
        connection.autocommit = True
        return connection.cursor()

    def run(self, *statements, values=None):
        """Returns the last one's rows."""
        if self._main.connection.closed:
            self._main = self.connect()
        for statement in statements:
            self._main.execute(statement, values)
        return self._main.fetchall() if self._main.description else None

    def value(self, sql):
        return self.run(sql)[0][0]

    def disconnect(self):
        while self._connections:
            self._connections.pop().close()

    def close(self):
        """Its slots go with it."""
        self.disconnect()
        with contextlib.closing(psycopg2.connect(self.server.url("postgres"))) as connection:
            connection.autocommit, cursor = True, connection.cursor()
            cursor.execute(
                "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = %s"
                " AND backend_type IN ('client backend', 'walsender')",
                [self.name],
            )
            cursor.execute(f"DROP DATABASE {self.name}")


def back_up(server, *, cold):
    """Copies the data folder, and returns a function that puts the copy back. Disconnect its databases afterwards.

    Unless `cold`, it is copied as a crash left it, which is what a disk snapshot holds.
    """
    data, copy = server.folder / "data", server.folder / "backup"
    server.stop() if cold else crash(server)
    subprocess.run(["cp", "-a", data, copy], check=True)
    server.start()

    def restore(unseen=lambda database_server: None):
        """`unseen` gets the restored server on another port, before any follower can reach it."""
        server.stop()
        shutil.rmtree(data)
        copy.rename(data)
        with LocalPostgres(server.program, server.folder, server.options) as hidden:
            unseen(hidden)
        server.start()

    return restore


def crash(server):
    """An immediate shutdown writes no checkpoint, so the next start recovers from the WAL."""
    server.process.send_signal(signal.SIGQUIT)
    server.process.wait()
