"""A PostgreSQL server on loopback."""

import os
import signal
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import psycopg2

from shardferry.local.programs import fetch
from shardferry.local.server import LocalServer

# PostgreSQL refuses to run as root, and another user cannot read root's cache.
_UNPRIVILEGED_USER, _SHARED_CACHE = "nobody", Path("/var/cache/shardferry")


def find_postgres(say: Callable[[str], None] = print) -> Path:
    """PostgreSQL 17 from conda-forge."""
    return fetch("postgres", "postgresql 17.*", say, cache=_SHARED_CACHE if os.geteuid() == 0 else None)


class LocalPostgres(LocalServer):
    """A server with a superuser `postgres` and no passwords. Its files outlast it.

    Started by root it runs as `nobody`, who must be able to reach the folder.
    """

    # SIGINT does not wait for clients.
    _stop_signal, _not_ready = signal.SIGINT, psycopg2.OperationalError
    _user = _UNPRIVILEGED_USER if os.geteuid() == 0 else None

    def url(self, database: str) -> str:
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def connect(self) -> Any:
        connection = psycopg2.connect(self.url("postgres"))
        connection.autocommit = True
        return connection

    def ensure_database(self, name: str) -> None:
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM pg_database WHERE datname = %s", [name])
            if cursor.fetchone() is None:
                cursor.execute(f"CREATE DATABASE {psycopg2.extensions.quote_ident(name, connection)}")

    def initialize(self) -> None:
        self.run_tool("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale")

    def run_tool(self, name: str, *arguments: str) -> None:
        """Run one of the programs that prepare a data folder, as the server's user."""
        self._prepare_data([self.program.with_name(name), "-D", self.folder / "data", *arguments])

    def _command(self) -> list[object]:
        return [self.program, "-D", self.folder / "data", "-p", self.port, "-h", "127.0.0.1", "-k", "", *self.options]
