"""Connections and transactions for the control store, alike on SQLite and PostgreSQL."""

import hashlib
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, QueuePool, Table, create_engine, event, exc, make_url
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_fixed

from shardferry.errors import ConfigError, ServerError, TransientError

# PostgreSQL ends a frozen client's transaction well before those who wait for its locks give up.
IDLE_SECONDS = 30.0
BUSY_SECONDS = 60.0

# A vanished server is noticed in about a minute, instead of the kernel's two hours.
_LIBPQ_DEFAULTS = {
    "application_name": "shardferry",
    "connect_timeout": "10",
    "keepalives": "1",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}
_URL_REMEDY = "Use sqlite:///path/to/state.db or postgresql://user:password@host/database."

_SQLITE_BUSY_CODES = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL}
# Connection, rollback, resources, operator action; lock timeout; idle transaction ended.
_TRANSIENT_SQLSTATES = ("08", "40", "53", "57", "55P03", "25P03")
# libpq gives no SQLSTATE for a failed connection, so only the text tells which ones a retry cannot fix.
_REFUSED_LOGIN = re.compile("authentication failed|no password supplied|pg_hba.conf|does not exist|permission denied")


def open_engine(url: str) -> Engine:
    """An engine that threads may share. It connects at first use."""
    try:
        parsed = make_url(url)
    except (exc.ArgumentError, ValueError):
        # The parser's own message may quote the password.
        raise ConfigError("the control store's URL cannot be read", remedy=_URL_REMEDY) from None
    if "@" in (parsed.host or ""):
        raise ConfigError("the control store's URL holds more than one @", remedy="Write an @ in a password as %40.")
    if parsed.drivername in ("sqlite", "sqlite+pysqlite"):
        return _open_sqlite(parsed)
    if parsed.drivername in ("postgres", "postgresql", "postgresql+psycopg2"):
        parsed = parsed.set(drivername="postgresql+psycopg2", query={**_LIBPQ_DEFAULTS, **parsed.query})
        return create_engine(parsed, pool_pre_ping=True, max_overflow=20, pool_timeout=BUSY_SECONDS)
    raise ConfigError(f"the control store cannot be kept in {parsed.drivername}://", remedy=_URL_REMEDY)


@contextmanager
def reading(engine: Engine) -> Iterator[Connection]:
    """One transaction that sees one state of the database throughout, and holds up no writer."""
    with _transaction(engine) as connection:
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN")
        else:
            connection.exec_driver_sql(_postgres_preamble("REPEATABLE READ, READ ONLY"))
        yield connection


@contextmanager
def writing(engine: Engine, lock: str | None = None) -> Iterator[Connection]:
    """One transaction, committed unless the block raises.

    Blocks with the same `lock` run one at a time, and each sees what the one before it wrote. On SQLite that holds
    for all writers, so never open one `writing` inside another.
    """
    with _transaction(engine) as connection:
        if engine.dialect.name == "sqlite":
            # A deferred transaction that has read fails at once, without waiting, if another writer got in first.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            # At a stricter level the snapshot would date from before the wait for the lock.
            statements = _postgres_preamble("READ COMMITTED")
            if lock is not None:
                statements += f"; SELECT pg_advisory_xact_lock({_lock_number(lock)})"
            connection.exec_driver_sql(statements)
        yield connection


def upsert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert, or set just the given columns."""
    if not rows:
        return
    insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)
    key = table.primary_key.columns.keys()
    changes = {name: insert.excluded[name] for name in rows[0] if name not in key}
    if changes:
        connection.execute(insert.on_conflict_do_update(index_elements=key, set_=changes), rows)
    else:
        connection.execute(insert.on_conflict_do_nothing(), rows)


def _open_sqlite(url: URL) -> Engine:
    if url.host or url.username or url.password or url.port:
        raise ConfigError("a SQLite URL names a file, not a host", remedy=_URL_REMEDY)
    options = {"timeout": BUSY_SECONDS, "check_same_thread": False}
    if not url.database or url.database == ":memory:":
        # Each connection would get an empty database of its own, so all threads share one.
        return create_engine(url, connect_args=options, poolclass=QueuePool, pool_size=1, max_overflow=0)
    path = Path(url.database).absolute()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"cannot make the control store's folder {path.parent}: {error.strerror}") from error
    engine = create_engine(url.set(database=str(path)), connect_args=options, poolclass=QueuePool, max_overflow=-1)
    event.listen(engine, "connect", _prepare_sqlite)
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    # The switch to WAL ignores the busy timeout when several processes open a new file together.
    busy = retry_if_exception(lambda error: _sqlite_code(error) in _SQLITE_BUSY_CODES)
    retrying = Retrying(retry=busy, stop=stop_after_delay(BUSY_SECONDS), wait=wait_fixed(0.02), reraise=True)
    retrying(lambda: connection.execute("PRAGMA journal_mode = WAL").fetchall())


def _postgres_preamble(isolation: str) -> str:
    # Set for each transaction, not each session, so that it also holds behind a transaction pooler.
    return (
        f"SET TRANSACTION ISOLATION LEVEL {isolation}; "
        f"SET LOCAL idle_in_transaction_session_timeout = {round(IDLE_SECONDS * 1000)}; "
        f"SET LOCAL lock_timeout = {round(BUSY_SECONDS * 1000)}"
    )


def _lock_number(name: str) -> int:
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8, person=b"shardferry").digest()
    return int.from_bytes(digest) >> 1


@contextmanager
def _transaction(engine: Engine) -> Iterator[Connection]:
    try:
        with engine.begin() as connection:
            yield connection
    except exc.DBAPIError as error:
        kind = TransientError if _is_transient(error) else ServerError
        raise kind(f"the control store at {_place(engine.url)} failed: {_reason(error, engine.url)}") from error
    except exc.TimeoutError as error:
        raise TransientError(f"every connection to the control store at {_place(engine.url)} is busy") from error


def _is_transient(error: exc.DBAPIError) -> bool:
    if isinstance(error.orig, sqlite3.Error):
        return _sqlite_code(error.orig) in {*_SQLITE_BUSY_CODES, sqlite3.SQLITE_FULL}
    if sqlstate := getattr(error.orig, "pgcode", None):
        return str(sqlstate).startswith(_TRANSIENT_SQLSTATES)
    lost = error.connection_invalidated or isinstance(error, exc.OperationalError | exc.InterfaceError)
    return lost and not _REFUSED_LOGIN.search(str(error.orig))


def _sqlite_code(error: BaseException) -> int:
    """The primary result code. Errors raised by the Python module itself have none."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _place(url: URL) -> str:
    if url.get_backend_name() == "sqlite":
        return url.database or ":memory:"
    return f"{url.host or 'localhost'}:{url.port or 5432}/{url.database or ''}"


def _reason(error: exc.DBAPIError, url: URL) -> str:
    reason = str(error.orig).strip().partition("\n")[0]
    for password in (url.password, *url.normalized_query.get("password", ())):
        if password:
            reason = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", reason)
    return reason
