"""A throwaway MySQL or MariaDB server on loopback."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import pymysql

from shardferry.errors import ShardferryError
from shardferry.local.programs import fetch, on_path

_START_TIMEOUT = 120
# The data is disposable: it survives a killed server, but need not survive a power cut.
_OPTIONS = (
    "--bind-address=127.0.0.1",
    "--skip-name-resolve",
    "--character-set-server=utf8mb4",
    "--log-bin=binlog",
    "--relay-log=relay",
    "--binlog-format=ROW",
    # Small files, since a reader that asks by GTID makes the server scan its current file from the start.
    "--max-binlog-size=8M",
    "--local-infile=1",
    "--max-allowed-packet=256M",
    "--max-connections=500",
    "--sync-binlog=0",
    "--innodb-flush-log-at-trx-commit=2",
    "--innodb-use-native-aio=0",
    "--innodb-buffer-pool-size=256M",
)
_MYSQL_OPTIONS = (
    "--collation-server=utf8mb4_0900_ai_ci",
    "--gtid-mode=ON",
    "--enforce-gtid-consistency=ON",
    "--mysqlx=OFF",
    "--secure-file-priv=NULL",
    "--innodb-doublewrite=0",
    "--innodb-flush-method=nosync",
)


def find_mysqld(say: Callable[[str], None] = print) -> Path:
    """MySQL 8 or later from PATH, else MySQL 8.4 from conda-forge."""
    return on_path("mysqld", r"Ver (8|9)\.") or fetch("mysqld", "mysql-server 8.4.*", say)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class LocalMySQL:
    """A server whose files live in `folder`, with binlog and GTIDs on and a `root` without password.

    Use it as a context manager. After `stop` or `kill`, `start` brings back the same data on the same port.
    """

    def __init__(self, program: Path, folder: Path, options: Sequence[str] = ()) -> None:
        self.program = program
        self.folder = folder
        self.options = options
        self.port = free_port()
        self.is_mariadb = program.name.startswith("mariadb")
        self.process: subprocess.Popen[bytes] | None = None

    def url(self, database: str) -> str:
        return f"mysql://root@127.0.0.1:{self.port}/{database}"

    def connect(self, database: str | None = None) -> "pymysql.Connection[pymysql.cursors.Cursor]":
        return pymysql.connect(
            host="127.0.0.1", port=self.port, user="root", database=database, autocommit=True, ssl_disabled=True
        )

    def initialize(self) -> None:
        """Make the data folder. `start` calls it when there is none."""
        common = self._common_options()
        if self.is_mariadb:
            base = self.program.parent.parent
            command = [str(base / "bin" / "mariadb-install-db"), *common, f"--basedir={base}", "--skip-test-db"]
            command.append("--auth-root-authentication-method=normal")
        else:
            # Without name resolution, root@localhost is not root@127.0.0.1.
            grants = self.folder / "init.sql"
            self.folder.mkdir(parents=True, exist_ok=True)
            grants.write_text(
                "CREATE USER root@'127.0.0.1';\nGRANT ALL ON *.* TO root@'127.0.0.1' WITH GRANT OPTION;\n"
            )
            command = [str(self.program), *common, "--initialize-insecure", f"--init-file={grants}"]
            command += ["--innodb-flush-method=nosync", "--innodb-doublewrite=0", "--innodb-use-native-aio=0"]
        if self._launch(command).wait(_START_TIMEOUT):
            raise self._failure("could not make its data folder")

    def start(self) -> None:
        if not (self.folder / "data").exists():
            self.initialize()
        self._launch(
            [
                str(self.program),
                *self._common_options(),
                f"--port={self.port}",
                f"--server-id={self.port}",
                # Relative to the data folder, since a socket's whole path may not pass about 100 bytes.
                "--socket=mysql.sock",
                *_OPTIONS,
                *(() if self.is_mariadb else _MYSQL_OPTIONS),
                *self.options,
            ]
        )
        self._await_connections()

    def stop(self) -> None:
        """Shut down in good order."""
        if self.process is not None:
            self.process.terminate()
            self.process.wait(_START_TIMEOUT)

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _launch(self, command: list[str]) -> "subprocess.Popen[bytes]":
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "server.log").open("ab") as log:
            # A session of its own keeps Ctrl-C away from the server, so that its clients can stop first.
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        return self.process

    def _common_options(self) -> list[str]:
        # A server that starts deletes the temporary tables in its tmpdir, those of other servers too.
        options = ["--no-defaults", f"--datadir={self.folder / 'data'}", f"--tmpdir={self.folder}"]
        return [*options, "--user=root"] if os.geteuid() == 0 else options

    def _await_connections(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while True:
            try:
                self.connect().close()
                return
            except pymysql.OperationalError as error:
                if self.process is None or self.process.poll() is not None or time.monotonic() > deadline:
                    raise self._failure("did not start") from error
                time.sleep(0.05)

    def _failure(self, what: str) -> ShardferryError:
        tail = (self.folder / "server.log").read_text(errors="replace").splitlines()[-8:]
        return ShardferryError(f"{self.program} {what}:\n" + "\n".join(tail))
