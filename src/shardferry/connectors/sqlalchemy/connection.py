"""One connection through SQLAlchemy, whose failures are our errors and show no secret."""

import re
import sqlite3
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import sqlalchemy as sa

from shardferry.errors import ConfigError, ServerError, TableError, TransientError
from shardferry.model.workflow import Endpoint

BUSY_SECONDS = 30.0
_BATCH_ROWS = 2000
_SECRET_OPTION = re.compile("pass|pwd|secret|token|key|credential|odbc_connect", re.IGNORECASE)
_ODBC_PASSWORD = re.compile(r"(?:pwd|password)\s*=\s*(?:\{((?:[^}]|\}\})*)\}|([^;]*))", re.IGNORECASE)
_TRANSIENT = re.compile(r"deadlock|\b40001\b|serializ|time[d ]*out", re.IGNORECASE)
_SQLITE_TRANSIENT = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_FULL)

Row = Sequence[Any]


class Database:
    """One connection to any database, for use by one thread at a time."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self._is_open, self._in_transaction = endpoint, False, False
        with self.translating():
            self.connection = self._engine().connect()
        self._is_open = True

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """A transaction that commits unless the block raises. A nested one joins the outer."""
        if self._in_transaction:
            with self.translating():
                yield
            return
        self._in_transaction = True
        try:
            with self.translating(), self.connection.begin():
                self._begin()
                yield
        finally:
            self._in_transaction = False

    def batches(self, statement: sa.Select[Any]) -> Generator[Sequence[Row], None, None]:
        streamed = statement.execution_options(stream_results=True)
        try:
            with self.transaction(), self.connection.execute(streamed) as result:
                while batch := result.fetchmany(_BATCH_ROWS):
                    yield batch
        except (ValueError, OverflowError) as error:
            # Python's own errors, as for a date before the year 1, or text in the wrong encoding.
            raise TableError(
                f"the driver cannot read one of its values: {error}",
                remedy="Correct such values on the source, or leave them out with a row filter or exclude_columns.",
            ) from None

    def rows(self, statement: sa.Select[Any]) -> list[Row]:
        return [row for batch in self.batches(statement) for row in batch]

    def close(self) -> None:
        with self.translating():
            self.connection.close()

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.SQLAlchemyError, sqlite3.Error) as error:
            reason = getattr(error, "orig", None) or error
            kind = TransientError if self._is_transient(error, reason) else ServerError
            ours = kind(f"{self.endpoint}: {self._without_secrets(' '.join(str(reason).split()))[:500]}")
            ours.endpoint = self.endpoint
            # The original shows the statement with its values, and may show the login.
            raise ours from None

    def _engine(self) -> sa.Engine:
        try:
            return sa.create_engine(self.endpoint.url, poolclass=sa.NullPool, hide_parameters=True)
        except ImportError as error:
            raise ConfigError(
                f"{self.endpoint} needs a driver that cannot be loaded: {error}",
                remedy="Install it, or name another in the URL, as in mssql+pymssql://.",
            ) from None
        except (TypeError, ValueError) as error:
            cause = f"the options in the URL of {self.endpoint} are refused: {self._without_secrets(str(error))}"
            raise ConfigError(cause, remedy="Correct them.") from None

    def _begin(self) -> None:
        """For a driver that does not begin a transaction by itself."""

    def _is_transient(self, error: Exception, reason: BaseException) -> bool:
        if not isinstance(error, sa.exc.DBAPIError):
            return False
        is_unreachable = not self._is_open and isinstance(error, sa.exc.OperationalError)
        return is_unreachable or error.connection_invalidated or bool(_TRANSIENT.search(str(reason)))

    def _without_secrets(self, text: str) -> str:
        options = sa.make_url(self.endpoint.url).normalized_query
        secrets = [value for name, values in options.items() if _SECRET_OPTION.search(name) for value in values]
        secrets += [braced or bare for value in secrets for braced, bare in _ODBC_PASSWORD.findall(value)]
        for secret in filter(None, [*secrets, self.endpoint.password]):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return text


class SqliteFile(Database):
    """A connection to a SQLite file. In `batches`, text is a bytearray, since it need not be UTF-8; a blob is bytes."""

    def __init__(self, endpoint: Endpoint, mode: Literal["ro", "rw", "rwc"]) -> None:
        assert endpoint.path is not None
        self.path, self._mode, self._begin_with = endpoint.path, mode, "BEGIN"
        if mode != "rwc" and not self.path.is_file():
            error = ServerError(f"there is no file {self.path}", remedy="Correct the shard's URL.")
            error.endpoint = endpoint
            raise error
        super().__init__(endpoint)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction that takes the write lock at once. If it read first, a busy file would fail it with no wait."""
        self._begin_with = "BEGIN IMMEDIATE"
        try:
            with self.transaction():
                yield
        finally:
            self._begin_with = "BEGIN"

    def batches(self, statement: sa.Select[Any]) -> Generator[Sequence[Row], None, None]:
        with self.raw_text():
            yield from super().batches(statement)

    def query(self, sql: str, *arguments: object) -> list[Any]:
        with self.translating():
            return self.driver.execute(sql, arguments).fetchall()

    def has_table(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", name))

    def has_rows(self, table: str) -> bool:
        return bool(self.query(f"SELECT 1 FROM {quote(table)} LIMIT 1"))

    @contextmanager
    def raw_text(self) -> Iterator[None]:
        self.driver.text_factory = bytearray
        try:
            yield
        finally:
            self.driver.text_factory = str

    def _engine(self) -> sa.Engine:
        # With numbered parameters, SQLAlchemy would look for its own placeholders in the user's names and filters.
        return sa.create_engine("sqlite://", creator=self._connect, poolclass=sa.NullPool, paramstyle="named")

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self.path.absolute().as_uri()}?mode={self._mode}"
        self.driver = sqlite3.connect(uri, BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
        return self.driver

    def _begin(self) -> None:
        self.driver.execute(self._begin_with)

    def _is_transient(self, error: Exception, reason: BaseException) -> bool:
        return getattr(reason, "sqlite_errorcode", 0) & 0xFF in _SQLITE_TRANSIENT


def quote(name: str) -> str:
    """For SQLite, which takes an unknown name in double quotes for a string, and never one in backticks."""
    return "`" + name.replace("`", "``") + "`"


def identity_of(endpoint: Endpoint) -> frozenset[str]:
    """Equal for two names of one SQLite file. Empty for any other database, and for a file that is yet to be made."""
    if endpoint.path is None or not endpoint.path.is_file():
        return frozenset()
    status = endpoint.path.stat()
    return frozenset([f"file {status.st_dev}:{status.st_ino}"])
