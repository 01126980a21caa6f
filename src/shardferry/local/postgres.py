"""A PostgreSQL server on loopback."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import psycopg2

from shardferry.errors import ShardferryError
from shardferry.local.mysqld import free_port
from shardferry.local.programs import fetch

_START_TIMEOUT = 120
# PostgreSQL refuses to run as root, and another user cannot read root's cache.
_UNPRIVILEGED_USER, _SHARED_CACHE = "nobody", Path("/var/cache/shardferry")


def find_postgres(say: Callable[[str], None] = print) -> Path:
    """PostgreSQL 17 from conda-forge."""
    return fetch("postgres", "postgresql 17.*", say, cache=_SHARED_CACHE if os.geteuid() == 0 else None)


class LocalPostgres:
    """A server whose files live and stay in `folder`, with a superuser `postgres` and no passwords.

    Use it as a context manager. Started by root it runs as `nobody`, who must be able to reach the folder.
    """

    def __init__(self, program: Path, folder: Path, options: Sequence[str] = ()) -> None:
        self.program, self.folder, self.options = program, folder.absolute(), options
        self.port = free_port()
        self.process: subprocess.Popen[bytes] | None = None

    def url(self, database: str) -> str:
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def ensure_database(self, name: str) -> None:
        with closing(self._connect()) as connection, connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM pg_database WHERE datname = %s", [name])
            if cursor.fetchone() is None:
                cursor.execute(f"CREATE DATABASE {psycopg2.extensions.quote_ident(name, connection)}")

    def initialize(self) -> None:
        """Make the data folder. `start` calls it when there is none."""
        self.run_tool("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale")

    def run_tool(self, name: str, *arguments: str) -> None:
        """Run one of the programs that prepare a data folder, as the server's user."""
        if self._launch([self.program.with_name(name), "-D", self.folder / "data", *arguments]).wait(_START_TIMEOUT):
            raise self._failure("could not make its data folder")

    def start(self) -> None:
        data = self.folder / "data"
        if not data.exists():
            self.initialize()
        process = self._launch([self.program, "-D", data, "-p", self.port, "-h", "127.0.0.1", "-k", "", *self.options])
        deadline = time.monotonic() + _START_TIMEOUT
        while True:
            try:
                self._connect().close()
                return
            except psycopg2.OperationalError as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise self._failure("did not start") from error
                time.sleep(0.05)

    def stop(self) -> None:
        """Shut down in good order, without waiting for clients."""
        if self.process is not None:
            self.process.send_signal(signal.SIGINT)
            self.process.wait(_START_TIMEOUT)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _connect(self) -> Any:
        connection = psycopg2.connect(self.url("postgres"))
        connection.autocommit = True
        return connection

    def _launch(self, command: Sequence[object]) -> "subprocess.Popen[bytes]":
        user = _UNPRIVILEGED_USER if os.geteuid() == 0 else None
        self.folder.mkdir(parents=True, exist_ok=True)
        if user:
            shutil.chown(self.folder, user)
        with (self.folder / "server.log").open("ab") as log:
            # A session of its own keeps Ctrl-C away from the server, so that its clients can stop first.
            self.process = subprocess.Popen(
                [*map(str, command)],
                cwd=self.folder,
                user=user,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.process

    def _failure(self, what: str) -> ShardferryError:
        tail = "\n".join((self.folder / "server.log").read_text(errors="replace").splitlines()[-8:])
        is_shut_out = os.geteuid() == 0 and "Permission denied" in tail
        remedy = f"It cannot run as root, so give it a folder that the user {_UNPRIVILEGED_USER} can reach."
        return ShardferryError(f"{self.program} {what}:\n{tail}", remedy=remedy if is_shut_out else None)
