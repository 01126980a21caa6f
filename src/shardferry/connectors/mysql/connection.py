"""A connection with the session settings that keep values exact, and with driver errors turned into ours."""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import pyarrow as pa
import pymysql
from pymysql.constants import CLIENT
from tenacity import retry_if_exception

from shardferry.connectors.mysql import tls, wire
from shardferry.connectors.mysql.packets import Block, decode_rows, packet_blocks
from shardferry.connectors.mysql.versions import Use, Version
from shardferry.errors import ServerError, TransientError
from shardferry.model.schema import ServerLoad
from shardferry.model.workflow import Endpoint

DATABASE_DENIED = 1044
NO_SUCH_DATABASE = 1049
DUPLICATE_KEY = 1062
UNKNOWN_TABLE = 1109
TABLE_DENIED = 1142
NO_SUCH_TABLE = 1146
UNKNOWN_VARIABLE = 1193
LOCK_WAIT_TIMEOUT = 1205
DEADLOCK = 1213
MISSING_PRIVILEGE = 1227
# The account lacks a privilege on a database, a table, a column, or the server.
DENIED = (DATABASE_DENIED, TABLE_DENIED, 1143, MISSING_PRIVILEGE)
# `select_within` ran out of time, on MySQL and on MariaDB.
STATEMENT_TIMEOUTS = (3024, 1969)
LOCK_WAIT_SECONDS = 60
SHOW_GENERATED_KEYS = "show_gipk_in_create_table_and_information_schema"

_TRANSIENT = {
    *(3, 1021, 1026, 1030, 1114, 1878, 3019, 3675),  # a full disk or table
    *(1040, 1041, 1135, 1203, 1226, 1637),  # out of connections, memory or threads
    *(1053, 1152, 1158, 1159, 1160, 1161, 1317, 1927, 3169, 4031),  # shutdown, killed, timed out
    *(1180, 1181, 1598, 3100, 3101),  # a failed commit
    *(LOCK_WAIT_TIMEOUT, DEADLOCK, 1412, 3058),  # lost a race for a lock, or to a schema change
    *(1290, 1792, 1836, 3032),  # read-only or offline, as in a failover
    *(2002, 2003, 2006, 2013, 2014, 2055),  # no connection
}
_GRANT = "Grant the privilege that the error names. The preflight, `shardferry check`, lists all that it can foresee."
_HUNG_UP = (2006, 2013)
_REMEDIES = {
    **dict.fromkeys((1040, 1203, 1226), "Raise that limit on the server, or lower the workflow's parallelism."),
    DATABASE_DENIED: "Check the database name in the shard's URL, and grant the account privileges on that database.",
    1045: "Check the user and password in the shard's URL; and its ssl_cert, if the account needs a certificate.",
    NO_SUCH_DATABASE: "Check the database name in the shard's URL.",
    1114: "Make room on the server's disk.",
    TABLE_DENIED: _GRANT,
    1153: "Raise max_allowed_packet on the server.",
    MISSING_PRIVILEGE: _GRANT,
    2003: "Check that the server is up, and the host and port in the shard's URL.",
    2026: "Turn TLS on at the server, or change ssl_mode in the shard's URL.",
    3159: "Take ssl_mode=disabled out of the shard's URL.",
    4109: "Grant the account SESSION_VARIABLES_ADMIN, or turn sql_generate_invisible_primary_key off on the server.",
}
# Not strict, so that every value a source can hold is accepted. Loads count their warnings instead.
_SESSION = (
    "SET time_zone = '+00:00', sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION',"
    " character_set_results = binary, sql_quote_show_create = 1, sql_safe_updates = 0, sql_auto_is_null = 0,"
    " sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_notes = 1, completion_type = 0,"
    f" lock_wait_timeout = {LOCK_WAIT_SECONDS}, net_write_timeout = 600,"
    # By default a sort compares only the first 1,024 bytes of a key.
    " max_sort_length = 32768, sort_buffer_size = 16777216, "
)
# Past its memory limit the optimizer silently trades a list of keys for a full scan.
_MYSQL_SESSION = (
    "range_optimizer_max_mem_size = 268435456, information_schema_stats_expiry = 0, max_execution_time = 0,"
    f" explicit_defaults_for_timestamp = 1 /*!80030 , {SHOW_GENERATED_KEYS} = 1 */"
)
_MARIADB_SESSION = "in_predicate_conversion_threshold = 0, max_statement_time = 0"
# An Aurora reader shares its writer's storage, and has no replication channel.
_AURORA_READER_LAG = (
    "SELECT REPLICA_LAG_IN_MILLISECONDS / 1000 FROM information_schema.replica_host_status"
    " WHERE SERVER_ID = @@aurora_server_id AND SESSION_ID <> 'MASTER_SESSION_ID'"
)


class Connection:
    """One session, in autocommit. `query` returns text; `select` returns Arrow, with each value's own bytes."""

    def __init__(self, endpoint: Endpoint, *, use_database: bool = True) -> None:
        self.endpoint, self.database = endpoint, endpoint.database
        self.timeout = float(endpoint.options.get("read_timeout", 120))
        connect_timeout = float(endpoint.options.get("connect_timeout", 10))
        self._in_use = threading.RLock()
        self._in_mid_answer = False
        self._driver: Any = wire.Driver(
            host=endpoint.host,
            port=endpoint.port,
            unix_socket=endpoint.socket,
            user=endpoint.user,
            password=(endpoint.password or "").encode(),
            database=endpoint.database if use_database else None,
            charset="utf8mb4",
            autocommit=True,
            # The flag without PyMySQL's `local_infile`: only `load` answers a request for a file, and never from disk.
            client_flag=CLIENT.LOCAL_FILES | CLIENT.FOUND_ROWS,
            connect_timeout=connect_timeout,
            read_timeout=self.timeout,
            write_timeout=self.timeout,
            program_name="shardferry",
            defer_connect=True,
            **tls.arguments(endpoint),
        )
        # A frozen server's kernel still accepts connections, so the greeting counts as connecting.
        try:
            with self.waiting_up_to(connect_timeout), self._talking():
                self._driver.connect()
        except ServerError as error:
            # Under TLS 1.3 a server that refuses our certificate may just hang up, as one that is stopping does.
            if error.code in _HUNG_UP and "ssl_cert" in endpoint.options:
                error.remedy = error.remedy or "Check that the server is up, and that it trusts ssl_cert."
            raise
        self.version = Version.parse(self._driver.get_server_info())
        if self.version.refusal(endpoint, Use.TARGET):
            # A proxy greets with a version of its own, which is often an old one.
            self.version = Version.parse(self.value("SELECT @@global.version"))
        if refusal := self.version.refusal(endpoint, Use.READ):
            self.close()
            raise refusal
        self.is_mariadb = self.version.is_mariadb
        self.execute(_SESSION + (_MARIADB_SESSION if self.is_mariadb else _MYSQL_SESSION))

    @property
    def is_open(self) -> bool:
        return bool(self._driver.open) and not self._in_mid_answer

    def execute(self, sql: str | bytes, *arguments: object) -> int:
        """Returns the rows matched. `%s` is a placeholder only when there are arguments."""
        return int(self._run(sql, arguments).rowcount)

    def execute_counting_warnings(self, sql: bytes) -> tuple[int, int]:
        cursor = self._run(sql, ())
        return cursor.rowcount, cursor.warning_count

    def query(self, sql: str, *arguments: object) -> list[tuple[Any, ...]]:
        return [tuple(map(_text, row)) for row in self._run(sql, arguments).fetchall()]

    def query_named(self, sql: str) -> list[dict[str, Any]]:
        cursor = self._run(sql, ())
        return [dict(zip((column[0] for column in cursor.description), map(_text, row))) for row in cursor.fetchall()]

    def result_columns(self, sql: str) -> list[wire.ResultColumn]:
        return wire.result_columns(self._run(sql, ()))

    def value(self, sql: str, *arguments: object) -> Any:
        rows = self.query(sql, *arguments)
        return rows[0][0] if rows else None

    def column(self, sql: str, *arguments: object) -> list[Any]:
        return [row[0] for row in self.query(sql, *arguments)]

    def select_within(self, seconds: float) -> str:
        """The start of a SELECT that fails after this long. The server's lock timeouts count only whole seconds."""
        if self.is_mariadb:
            return f"SET STATEMENT max_statement_time = {seconds:.3f} FOR SELECT"
        return f"SELECT /*+ MAX_EXECUTION_TIME({seconds * 1000:.0f}) */"

    def select(self, sql: str, names: Sequence[str]) -> Iterator[pa.Table]:
        """The result in batches of a few megabytes. Leaving it unfinished closes the connection."""
        with self._talking():
            for block in packet_blocks(wire.select(self._driver, encode(sql))):
                yield decode_rows(block, names)

    def load(self, sql: str, data: memoryview) -> tuple[int, int]:
        with self._talking():
            return wire.load(self._driver, encode(sql), data)

    def command(self, code: int, payload: bytes) -> Generator[Block, None, None]:
        with self._talking():
            yield from packet_blocks(wire.command(self._driver, code, payload))

    @contextmanager
    def transaction(self, begin: str = "BEGIN") -> Iterator[None]:
        self.execute(begin)
        try:
            yield
        except BaseException:
            if self.is_open:
                self.execute("ROLLBACK")
            raise
        self.execute("COMMIT")

    @contextmanager
    def setting(self, name: str, value: object, *, afterwards: object) -> Iterator[None]:
        """Give a session variable this value until the block ends."""
        self.execute(f"SET {name} = {value}")
        try:
            yield
        finally:
            if self.is_open:
                self.execute(f"SET {name} = {afterwards}")

    def at_time(self, clock: float) -> AbstractContextManager[None]:
        """Have NOW() give this Unix time until the block ends."""
        return self.setting("timestamp", f"{clock:.6f}", afterwards="DEFAULT")

    @contextmanager
    def waiting_up_to(self, seconds: float) -> Iterator[None]:
        """Wait this long for each answer, in place of the usual timeout, until the block ends."""
        wire.set_timeout(self._driver, seconds)
        try:
            yield
        finally:
            wire.set_timeout(self._driver, self.timeout)

    def ping_if_idle(self) -> None:
        """Keep the connection from timing out, unless it is in use. Safe from another thread."""
        if self._in_use.acquire(blocking=False):
            try:
                with self._talking():
                    self._driver.ping()
            finally:
                self._in_use.release()

    def interrupt(self) -> None:
        """Make a wait on this connection fail now. Safe from another thread."""
        wire.shut_down(self._driver)

    def server_load(self, *, is_replica: bool) -> ServerLoad:
        threads = int(self.query("SHOW GLOBAL STATUS LIKE 'Threads_running'")[0][1])
        return ServerLoad(threads, self.replica_lag() if is_replica else None)

    def replica_lag(self) -> float | None:
        """How many seconds the server is behind. None if it does not say, as when it is no replica."""
        lags = [each.get("Seconds_Behind_Source", each.get("Seconds_Behind_Master")) for each in self.channels()]
        if not lags:
            with ignoring(UNKNOWN_TABLE, UNKNOWN_VARIABLE):
                lags = self.column(_AURORA_READER_LAG)
        # A replica that has stopped reports no lag, and falls behind without bound.
        return max((float("inf" if lag is None else lag) for lag in lags), default=None)

    def channels(self) -> list[dict[str, Any]]:
        """The status of each replication channel that is set up on the server."""
        if self.is_mariadb:
            return self.query_named("SHOW ALL SLAVES STATUS")
        return self.query_named("SHOW SLAVE STATUS" if self.version.number < (8, 0, 22) else "SHOW REPLICA STATUS")

    def close(self) -> None:
        if self.is_open:
            self._driver.close()
        else:
            wire.abandon(self._driver)

    def _run(self, sql: str | bytes, arguments: Sequence[object]) -> Any:
        with self._talking():
            cursor = self._driver.cursor()
            if isinstance(sql, str):
                sql = encode(cursor.mogrify(sql, tuple(arguments)) if arguments else sql)
            cursor.execute(sql)
            return cursor

    @contextmanager
    def _talking(self) -> Iterator[None]:
        with self._in_use:
            if self._in_mid_answer:
                wire.abandon(self._driver)
            self._in_mid_answer = True
            try:
                yield
            except (pymysql.MySQLError, OSError) as error:
                # The driver's frames hold the password, and some loggers print a traceback's variables. No variable
                # holds our error: that cycle would keep the callers' rows in memory until a garbage collection.
                raise self._translate(error) from None
            except BaseException:
                # The rest of an answer may be on its way, and would be taken for the next one.
                wire.abandon(self._driver)
                raise
            finally:
                self._in_mid_answer = False

    def _translate(self, error: Exception) -> ServerError:
        """After an error of the client's own, it also gives the connection up."""
        numbered = isinstance(error, pymysql.MySQLError) and len(error.args) == 2
        code, message = error.args if numbered else (0, str(error))
        refusal = tls.remedy_for(wire.cause_of(error))
        passing = not refusal and (code == 0 or code in _TRANSIENT)
        text = f"{self.endpoint}: {message or 'the connection is closed'}" + (f" (error {code})" if code else "")
        ours = (TransientError if passing else ServerError)(text, remedy=refusal or _REMEDIES.get(code))
        ours.code, ours.endpoint = code, self.endpoint
        if code == 0 or 2000 <= code < 3000:
            wire.abandon(self._driver)
        return ours


class ignoring:
    """A `contextlib.suppress` for the server errors that have one of these codes."""

    def __init__(self, *codes: int) -> None:
        self._codes = codes

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        return isinstance(error, ServerError) and error.code in self._codes


def warning_codes(connection: Connection) -> set[int]:
    """Those of the connection's last statement."""
    return {int(code) for _, code, _ in connection.query("SHOW WARNINGS")}


def retry_if_code(code: int) -> retry_if_exception:
    return retry_if_exception(lambda error: isinstance(error, TransientError) and error.code == code)


def encode(sql: str) -> bytes:
    """Definitions may hold bytes that are not UTF-8, which `query` keeps as surrogates."""
    return sql.encode(errors="surrogateescape")


def _text(value: bytes | None) -> str | None:
    return None if value is None else value.decode(errors="surrogateescape")
