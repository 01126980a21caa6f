"""MySQL, MariaDB and PostgreSQL servers for tests, which start from a copy of a template data folder."""

import hashlib
import inspect
import secrets
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress

import pymysql
from filelock import FileLock
from platformdirs import user_cache_path

from shardferry.local.mysqld import LocalMySQL
from shardferry.local.postgres import LocalPostgres

_NO_SUCH_SESSION = 1094
_MYSQL_OPTIONS = (
    # Tests open thousands of short connections, whose TLS handshakes took over a quarter of all their CPU time.
    # safety/test_tls.py has a server with TLS.
    "--tls-version=",
    "--thread-cache-size=100",
    # These threads pay off only with many concurrent commits.
    "--innodb-log-writer-threads=OFF",
    # Several servers share few cores, so a thread that spins only delays the one that it waits for.
    "--innodb-sync-spin-loops=0",
    "--innodb-spin-wait-delay=0",
    "--innodb-log-wait-for-flush-spin-hwm=0",
    # The tables are too small to be worth starting threads for.
    "--innodb-ddl-threads=1",
    "--innodb-parallel-read-threads=1",
    # Of performance_schema, only locks, threads and the counts of statements and of table reads and writes are used.
    "--performance-schema-error-size=0",
    "--performance-schema-consumer-events-statements-history=OFF",
    "--performance-schema-consumer-events-transactions-current=OFF",
    *(f"--performance-schema-instrument={kind}/%=OFF" for kind in ("memory", "stage", "wait/io/file")),
    *(
        f"--performance-schema-events-{kind}-history-long-size=0"
        for kind in ("stages", "statements", "transactions", "waits")
    ),
)
# A reader that asks by GTID makes the server scan its current binlog file from the start.
_ROTATE_BINLOG_BYTES = 200_000


class MySQLServer(LocalMySQL):
    """A MySQL or MariaDB test server. It has a server UUID of its own, and no TLS unless `options` set a version."""

    def __init__(self, program, folder, options=()):
        super().__init__(program, folder)
        self.is_mariadb = program.name.startswith("mariadb")
        self.options = [*(() if self.is_mariadb else _MYSQL_OPTIONS), *options]
        if self.is_mariadb:
            self._mysql_only = ()

    def initialize(self):
        if self.is_mariadb:
            _copy_template(self, self._install_mariadb, MySQLServer)
        else:
            _copy_template(self, super().initialize, LocalMySQL)
        # MySQL keeps its UUID in this file, and makes a new one if the file is missing.
        (self.folder / "data" / "auto.cnf").unlink(missing_ok=True)

    def _install_mariadb(self):
        base = self.program.parent.parent
        options = f"--basedir={base}", "--skip-test-db", "--auth-root-authentication-method=normal"
        self._prepare_data([base / "bin" / "mariadb-install-db", *self._common_options(), *options])

    def databases(self):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute("SHOW DATABASES")
            return {name for (name,) in cursor}

    def drop_databases(self, names):
        """Ends the sessions that use them first, since those may hold locks. Replicas do not hear of the drop."""
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute("SET sql_log_bin = 0, foreign_key_checks = 0, lock_wait_timeout = 20")
            cursor.execute("SELECT id FROM information_schema.PROCESSLIST WHERE db IN %s", [[*names]])
            for (session,) in cursor.fetchall():
                try:
                    cursor.execute(f"KILL {session}")
                except pymysql.MySQLError as error:
                    if error.args[0] != _NO_SUCH_SESSION:
                        raise
            for name in names:
                cursor.execute(f"DROP DATABASE `{name.replace('`', '``')}`")

    def rotate_long_binlog(self):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute("SHOW BINARY LOGS")
            if cursor.fetchall()[-1][1] > _ROTATE_BINLOG_BYTES:
                cursor.execute("FLUSH LOCAL BINARY LOGS")


class SharedServers:
    """The MySQL servers that outlive a test, each with the databases that it had when the test began."""

    def __init__(self):
        self._databases = {}

    @contextmanager
    def serving(self, server):
        """Starts the server, and keeps it among the shared ones until the block ends."""
        with server:
            self._databases[server] = server.databases()
            try:
                yield server
            finally:
                del self._databases[server]

    def note_databases(self):
        self._databases = {server: server.databases() for server in self._databases}

    def drop_new_databases(self):
        for server, before in self._databases.items():
            if new := server.databases() - before:
                server.drop_databases(new)
                server.rotate_long_binlog()


class PostgresServer(LocalPostgres):
    """A PostgreSQL test server, with a system identifier of its own."""

    def initialize(self):
        _copy_template(self, super().initialize, LocalPostgres)
        # The identifier is the control file's first field. pg_resetwal gives it a matching checksum and WAL.
        with (self.folder / "data" / "global" / "pg_control").open("r+b") as control:
            control.write((1 << 62 | secrets.randbits(62)).to_bytes(8, sys.byteorder))
        self.run_tool("pg_resetwal", "--force")


def _copy_template(server, initialize, recipe):
    """Gives the server a new data folder. The first one is made by `initialize`, and kept in the user's cache.

    The template is made again when the program changes, or the source of the class `recipe`. A file lock keeps other
    test processes from copying half of one.
    """
    folder = user_cache_path("shardferry") / "templates" / hashlib.sha256(bytes(server.program)).hexdigest()[:16]
    template, stamp, data = folder / "data", folder / "stamp", server.folder / "data"
    version = f"{server.program.stat().st_mtime_ns}\n{inspect.getsource(recipe)}"
    folder.mkdir(parents=True, exist_ok=True)
    server.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if stamp.exists() and stamp.read_text() == version:
            _copy(template, data)
            return
        stamp.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.rmtree(template)
        initialize()
        _copy(data, template)
        stamp.write_text(version)


def _copy(source, target):
    """With the owners, since root runs PostgreSQL as another user."""
    subprocess.run(["cp", "-a", source, target], check=True)
