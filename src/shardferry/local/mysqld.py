"""A throwaway MySQL server on loopback."""

import os
import shutil
import signal
from collections.abc import Callable
from pathlib import Path

import pymysql

from shardferry.local.programs import fetch, on_path
from shardferry.local.server import LocalServer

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


def find_mysqld(say: Callable[[str], None] = print) -> Path:
    """MySQL 8 or later from PATH, else MySQL 8.4 from conda-forge."""
    return on_path("mysqld", r"Ver (8|9)\.") or fetch("mysqld", "mysql-server 8.4.*", say)


class LocalMySQL(LocalServer):
    """A server with binlog and GTIDs on, and a `root` without password. Leaving its `with` block deletes its files."""

    _stop_signal, _not_ready = signal.SIGTERM, pymysql.OperationalError
    # The options that MariaDB would refuse.
    _mysql_only = (
        "--collation-server=utf8mb4_0900_ai_ci",
        "--gtid-mode=ON",
        "--enforce-gtid-consistency=ON",
        "--mysqlx=OFF",
        "--secure-file-priv=NULL",
        "--innodb-doublewrite=0",
        "--innodb-flush-method=nosync",
    )

    def url(self, database: str) -> str:
        return f"mysql://root@127.0.0.1:{self.port}/{database}"

    def connect(self, database: str | None = None) -> "pymysql.Connection[pymysql.cursors.Cursor]":
        return pymysql.connect(
            host="127.0.0.1", port=self.port, user="root", database=database, autocommit=True, ssl_disabled=True
        )

    def initialize(self) -> None:
        # Without name resolution, root@localhost is not root@127.0.0.1.
        grants = self.folder / "init.sql"
        self.folder.mkdir(parents=True, exist_ok=True)
        grants.write_text("CREATE USER root@'127.0.0.1';\nGRANT ALL ON *.* TO root@'127.0.0.1' WITH GRANT OPTION;\n")
        fast = "--innodb-flush-method=nosync", "--innodb-doublewrite=0", "--innodb-use-native-aio=0"
        options = "--initialize-insecure", f"--init-file={grants}", *fast
        self._prepare_data([self.program, *self._common_options(), *options])

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _command(self) -> list[object]:
        # The socket is relative to the data folder, since its whole path may not pass about 100 bytes.
        address = f"--port={self.port}", f"--server-id={self.port}", "--socket=mysql.sock"
        return [self.program, *self._common_options(), *address, *_OPTIONS, *self._mysql_only, *self.options]

    def _common_options(self) -> list[str]:
        # A server that starts deletes the temporary tables in its tmpdir, those of other servers too.
        options = ["--no-defaults", f"--datadir={self.folder / 'data'}", f"--tmpdir={self.folder}"]
        return [*options, "--user=root"] if os.geteuid() == 0 else options
