"""A session whose settings fix how values are spelled, with driver errors turned into ours."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import psycopg2
import psycopg2.errorcodes
import psycopg2.extras
import pyarrow as pa
import pyarrow.csv

from shardferry.connectors.computed import ErrorCodes
from shardferry.errors import ServerError, TableError, TableLocked, TransientError
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.workflow import Endpoint
from shardferry.patterns import QUALIFIED, split_name

# SQLSTATEs, which `ServerError.code` holds as numbers in base 36.
NO_PRIVILEGE, NO_SUCH_OBJECT, BAD_DATETIME = int("42501", 36), int("42704", 36), int("22007", 36)
NOT_IN_STATE, NO_LOCK, LIMIT_REACHED = int("55000", 36), int("55P03", 36), int("53400", 36)
_NO_SUCH_TABLE = {int(state, 36) for state in ("42P01", "3F000", "42809")}
# A lost connection, a lost race, a lack of resources, an operator's act, an I/O error; an object or lock in use.
_TRANSIENT = ("08", "40", "53", "57", "58", "55006", "55P03")
# libpq gives no SQLSTATE for a failed connection, so its refusals are known by their words.
_REFUSALS = {
    "authentication failed|no password supplied|role .* (does not exist|not permitted)": (
        "Check the user and password in the shard's URL."
    ),
    "database .* does not exist": "Check the database name in the shard's URL.",
    "WAL sender|walsender": "Give the account the REPLICATION attribute.",
    "pg_hba|permission denied": "Let the account connect to the database, in pg_hba.conf and by GRANT CONNECT.",
    "certificate|private key|not support SSL|invalid .* value": "Check the options in the shard's URL.",
}
_OLDEST = 14
_LOCK_SECONDS = 60
# A short wait for a lock. It is well below the usual deadlock_timeout, so that in a deadlock with a user's migration we
# give way, and the migration is not cancelled.
_SHORT_WAIT = "300ms"
# The log spells keys under the same settings as a read does, so equal keys have equal bytes. With row security
# off, a policy that would hide rows is an error instead.
_SESSION = f"""
SET TimeZone = 'UTC'; SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'iso_8601'; SET extra_float_digits = 3;
SET bytea_output = 'hex'; SET standard_conforming_strings = on; SET row_security = off; SET jit = off;
SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0; SET idle_session_timeout = 0;
SET lock_timeout = '{_LOCK_SECONDS}s'; SET tcp_keepalives_idle = 60; SET synchronous_commit = local;
SET default_transaction_isolation = 'read committed'
"""
_BATCH_BYTES = 8 << 20
_NUMERIC, _NUMERIC_ARRAY = 1700, 1231


def _explain(code: int) -> str:
    states = {value: name for name, value in vars(psycopg2.errorcodes).items() if name.isupper()}
    state = np.base_repr(code, 36).zfill(5)
    return f"{states.get(state, 'an error').lower().replace('_', ' ')} (SQLSTATE {state})"


ERROR_CODES = ErrorCodes(
    explain=_explain,
    unrelated=(NO_PRIVILEGE,),
    # An unknown or ambiguous table, schema, column, function or type; types or collations that do not fit.
    naming=[
        int(state, 36)
        for state in ("42P01", "3F000", "42703", "42883", "42725", "42704", "42804", "42846", "42P18", "42P21")
    ],
    over_many_rows=[int(state, 36) for state in ("42803", "42P20", "0A000")],
)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def parts_of(table: str) -> tuple[str, str]:
    """Schema and name."""
    name, (schema,) = split_name(table, QUALIFIED)
    return schema, name


def quote_table(table: str) -> str:
    return ".".join(map(quote, parts_of(table)))


class Connection:
    """One session. It is in autocommit, except inside `snapshot`."""

    def __init__(self, endpoint: Endpoint, *, for_replication: bool = False) -> None:
        self.endpoint = endpoint
        defaults = {"connect_timeout": 10, "application_name": "shardferry", "keepalives_idle": 30}
        with self.translating(connecting=True):
            self.driver: Any = psycopg2.connect(
                host=endpoint.socket or endpoint.host,
                port=endpoint.port,
                user=endpoint.user or None,
                password=endpoint.password or None,
                dbname=endpoint.database,
                client_encoding="UTF8",
                keepalives_interval=10,
                tcp_user_timeout=120_000,
                connection_factory=psycopg2.extras.LogicalReplicationConnection if for_replication else None,
                **(defaults | dict(endpoint.options)),
            )
        self.version: int = self.driver.server_version
        try:
            if self.version < _OLDEST * 10_000:
                cause = f"{endpoint} is PostgreSQL {self.version // 10_000}"
                raise ServerError(cause, remedy=f"Upgrade it to {_OLDEST} or later.")
            if not for_replication:
                self.driver.autocommit = True
            self.query(f"{_SESSION}; SET transaction_timeout = 0" if self.version >= 170_000 else _SESSION)
        except BaseException:
            self.close()
            raise

    def query(self, sql: str, *arguments: object) -> list[Any]:
        """The last statement's rows, as tuples. `%s` is a placeholder only when there are arguments."""
        with self.translating(), self.driver.cursor() as cursor:
            cursor.execute(sql, arguments or None)
            return list(cursor) if cursor.description else []

    def value(self, sql: str, *arguments: object) -> Any:
        return self.query(sql, *arguments)[0][0]

    def result_types(self, sql: str) -> list[tuple[int, int]]:
        """The oid and the modifier of each column's type. Only a numeric's modifier is given, and otherwise -1."""
        with self.translating(), self.driver.cursor() as cursor:
            cursor.execute(sql)
            return [(column.type_code, _modifier(column)) for column in cursor.description]

    def select(self, sql: str, fields: Mapping[str, int]) -> RowBuffer:
        """Each value as the server prints it. `fields` gives the place of each in the select list."""
        sink = _Sink(fields)
        with self.translating(), self.driver.cursor() as cursor:
            cursor.copy_expert(f"COPY ({sql}) TO STDOUT (FORMAT csv)", sink)
        sink.flush()
        return sink.rows

    @contextmanager
    def snapshot(self, locking: Iterable[str] = (), *, may_wait: bool = True) -> Iterator[dict[str, TableError]]:
        """Lock the tables, then open a snapshot. It yields, by table, the errors of those that could not be locked.

        The locks come first, since after a TRUNCATE or a rewriting ALTER an older snapshot sees an empty table. Only
        the reader of a single table `may_wait`. Otherwise, a table that stays locked for a moment raises TableLocked.
        """
        try:
            yield self._begin(sorted(locking), may_wait=may_wait)
        finally:
            if not self.driver.closed:
                self.query("ROLLBACK")

    def _begin(self, tables: Sequence[str], *, may_wait: bool) -> dict[str, TableError]:
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            self.query(f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL lock_timeout = '{_SHORT_WAIT}'")
            try:
                refusals = self._run_on_each(tables, "LOCK TABLE {} IN ACCESS SHARE MODE")
                if may_wait:
                    self.query(f"SET LOCAL lock_timeout = '{_LOCK_SECONDS}s'")
                    return refusals
                # LOCK TABLE passes while REINDEX holds an index, but planning a query waits, so plan one now. Ignore
                # its other errors: they may come from inheriting tables, which the real read leaves out.
                self._run_on_each(tables, "EXPLAIN SELECT FROM {}")
                return refusals
            except TransientError as error:
                if error.code == NO_LOCK and not may_wait:
                    raise TableLocked("another session has locked it or an index of it", table=error.table) from None
                if error.code != NO_LOCK or time.monotonic() > deadline:
                    raise
                self.query("ROLLBACK")

    def _run_on_each(self, tables: Sequence[str], statement: str) -> dict[str, TableError]:
        refusals = {}
        for table in tables:
            try:
                self.query(f"SAVEPOINT s; {statement.format(quote_table(table))}; RELEASE s")
            except TransientError as error:
                raise error.at(table=table) from None
            except ServerError as error:
                self.query("ROLLBACK TO s")
                if error.code not in _NO_SUCH_TABLE:
                    refusals[table] = TableError(error.cause, remedy=error.remedy, table=table)
        return refusals

    @contextmanager
    def translating(self, *, connecting: bool = False) -> Iterator[None]:
        try:
            yield
        except psycopg2.Error as error:
            raise self._ours(error, connecting=connecting) from None

    def close(self) -> None:
        self.driver.close()

    def _ours(self, error: Any, *, connecting: bool) -> ServerError:
        state, text = error.pgcode or "", error.diag.message_primary or " ".join(str(error).split())
        refusal = next((r for words, r in _REFUSALS.items() if connecting and re.search(words, text)), None)
        may_pass = state.startswith(_TRANSIENT) if state else refusal is None
        remedy = refusal or error.diag.message_hint
        if connecting and may_pass:
            is_full = "max_wal_senders" in text
            remedy = "Raise max_wal_senders." if is_full else "Check that the server is up, and the shard's URL."
        ours = (TransientError if may_pass else ServerError)(f"{self.endpoint}: {text}", remedy=remedy)
        ours.code, ours.endpoint = int(state or "0", 36), self.endpoint
        if ours.code == NO_PRIVILEGE:
            ours.remedy = "`shardferry check` names the privileges that the account lacks."
        return ours


def _modifier(column: Any) -> int:
    """psycopg2 takes the 4 bytes of a header off a modifier, and splits a numeric's into precision and scale."""
    if column.type_code == _NUMERIC and column.precision not in (None, 0xFFFF):
        return int(column.precision << 16 | column.scale) + 4
    return int(column.internal_size) + 4 if column.type_code == _NUMERIC_ARRAY and column.internal_size > 0 else -1


class _Sink:
    """A file-like object that parses COPY's output, which comes one row at a time, into Arrow batches."""

    def __init__(self, fields: Mapping[str, int]) -> None:
        self.rows, self._fields = RowBuffer(), fields
        self._names = [f"c{index}" for index in range(max(fields.values()) + 1)]
        self._begin()

    def _begin(self) -> None:
        # Without a header, Arrow would take a first value's U+FEFF for a byte order mark.
        self._text = bytearray(",".join(self._names).encode() + b"\n")

    def write(self, row: bytes) -> None:
        self._text += row
        if len(self._text) > _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        rows = pyarrow.csv.read_csv(
            pa.py_buffer(self._text),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(self._text) + 1),
            pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(self._names, pa.large_binary()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        self.rows.append(pa.table({field: rows.column(place) for field, place in self._fields.items()}))
        self._begin()
