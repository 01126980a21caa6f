"""The Source protocol over one MySQL or MariaDB database."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import pyarrow as pa

from shardferry.connectors.filters import blaming_filter
from shardferry.connectors.mysql import catalog, generated_keys
from shardferry.connectors.mysql.binlog.log import Binlog
from shardferry.connectors.mysql.binlog.position import Position, parse_position
from shardferry.connectors.mysql.binlog.stamps import Stamps, format_watermark, parse_watermark
from shardferry.connectors.mysql.connection import TABLE_DENIED, Connection, ignoring
from shardferry.connectors.mysql.enum_labels import as_in_catalog
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.locks import Lock, Locks, query_with_short_waits, short_lock_waits
from shardferry.connectors.mysql.replication import ReplicationProbe
from shardferry.connectors.mysql.source import bracket, computed, engines, filters, reads, watches
from shardferry.connectors.mysql.source.history import LoggedDdl, carry_over, trace_ancestors, trace_keys
from shardferry.connectors.mysql.table_names import Respell, spelling_as_copied
from shardferry.connectors.source import (
    Changes,
    Chunk,
    Followed,
    HistoryLost,
    Listing,
    Request,
    SchemaChanged,
    Selection,
    Start,
    TableChanges,
)
from shardferry.errors import TableError, TableLocked, TransientError, blaming
from shardferry.model.ancestry import Ancestry
from shardferry.model.schema import OWN_PREFIX, Alteration, Column, Computed, ServerLoad, Table
from shardferry.model.workflow import Expression, Shard, Workflow

# gh-ost, pt-online-schema-change, Spirit, Vitess, and the server's own ALTER.
_HELPER_TABLE = re.compile(r"_.+_(gho|ghc|ghk|del|new|old|chkpnt|vrepl)|_vt_.*|#sql.*|_spirit_.*", re.DOTALL)
# A replica that has just taken over may still be applying what its primary showed us.
_HISTORY_WAIT_SECONDS = 3.0


class MySQLSource:
    """One shard as a source, read over one read-only connection."""

    def __init__(self, shard: Shard, workflow: Workflow | None = None) -> None:
        self._shows_key = generated_keys.as_copied if workflow and workflow.is_reverse else generated_keys.as_shown
        self._is_replica = shard.replica is not None
        self._database = shard.reader.database
        self._connection = Connection(shard.reader)
        # At any other level, the server ignores WITH CONSISTENT SNAPSHOT.
        self._connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        self._executed: Any = None
        self._with_hidden_columns = cache(partial(watches.tables_with_hidden_columns, self._connection))
        self._merge_tables = engines.MergeTables(self._connection)
        self._locks = Locks(self._connection)
        self._streams = workflow is not None and workflow.mode == "stream"
        self._may_be_target = workflow is None or workflow.is_reverse or shard in workflow.target.shards

    @cached_property
    def _spell(self) -> Respell:
        """A move's target is read under the names that its tables have on the source, though it may lower them."""
        return spelling_as_copied(self._connection) if self._may_be_target else str

    @cached_property
    def _binlog(self) -> Binlog:
        binlog = Binlog(self._connection)
        binlog.check_settings()
        return binlog

    @cached_property
    def _stamps(self) -> Stamps:
        return Stamps(self._binlog)

    @cached_property
    def _replication(self) -> ReplicationProbe:
        return ReplicationProbe(self._connection, is_replica=self._is_replica)

    def list_tables(self) -> list[Listing]:
        columns = catalog.columns_by_table(self._connection, self._database, None, self._shows_key)
        tables = self._connection.query(
            "SELECT TABLE_NAME, TABLE_TYPE, TABLE_ROWS, DATA_LENGTH"
            " FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s",
            self._database,
        )
        return [
            Listing(self._spell(name), columns.get(name, ()), int(rows or 0), int(size or 0), *_left_out(name, kind))
            for name, kind, rows, size in tables
        ]

    def describe(self, name: str) -> Table | None:
        table = catalog.describe(self._connection, self._database, name, self._shows_key)
        if table is None:
            return None
        if self._streams and (refusal := engines.why_unlogged(table, self._merge_tables)):
            raise refusal
        keys = (
            key if key.parent_schema else replace(key, parent=self._spell(key.parent)) for key in table.foreign_keys
        )
        return replace(table, foreign_keys=tuple(keys))

    def next_id(self, name: str) -> int | None:
        shown = catalog.show_create(self._connection, self._database, name, self._shows_key)
        return shown and shown[1]

    def try_filter(self, name: str, condition: str, *, lasting: bool) -> None:
        where = filters.bracketed(condition)
        if lasting:
            filters.check_lasting(condition, filters.stored_functions(self._connection))
        with blaming_filter():
            query_with_short_waits(self._connection, f"SELECT 1 FROM {quote(name)} WHERE {where} LIMIT 0")

    def computed_column(self, table: Table, expression: Expression) -> Computed:
        return computed.computed_column(self._connection, table, expression)

    def start(self, name: str, *, streaming: bool) -> Start | None:
        return self.start_child(name, None, streaming=streaming)

    def start_child(self, name: str, ancestry: Ancestry | None, *, streaming: bool) -> Start | None:
        with self._locks.retrying(lambda: self._starting(name, ancestry, streaming=streaming)) as start:
            pass  # Release the locks before waiting for XA transactions.
        return start and self._after_prepared(start)

    @contextmanager
    def _starting(self, name: str, ancestry: Ancestry | None, *, streaming: bool) -> Iterator[Start | None]:
        with self._connection.transaction():
            yield self._start(name, ancestry, streaming=streaming)

    def _start(self, name: str, ancestry: Ancestry | None, *, streaming: bool) -> Start | None:
        """In a transaction, whose locks keep the schemas and the position in step. May raise Busy."""
        self._merge_tables.forget()
        table = self.describe(name) if self._lock(name) else None
        if table is None:
            return None
        clock = float(self._connection.value("SELECT UNIX_TIMESTAMP(NOW(6))"))
        if not streaming:
            return Start(table, None, clock)
        binlog, replication = self._binlog, self._replication.look()
        if replication.refusal:
            raise replication.refusal
        describe = cache(partial(self._describe_as_logged, name))
        logged = replace(describe(self._database, name) or table, key=table.key)
        found = watches.watches_for(self._database, logged, describe, mariadb=binlog.is_mariadb, ancestry=ancestry)
        position = Position(str(binlog.visible()), replicated=replication.mark)
        return Start(replace(table, notes=watches.to_notes(found)), str(position), clock)

    def _describe_as_logged(self, needed_by: str, schema: str, name: str) -> Table | None:
        self._lock_watched(needed_by, schema, name)
        return catalog.describe(self._connection, schema, name, generated_keys.always)

    def _after_prepared(self, start: Start) -> Start:
        if start.position is None or self._binlog.wait_for_prepared():
            return start
        return replace(start, position=str(replace(parse_position(start.position), blind_to_xa=True)))

    def read_chunk(
        self, selection: Selection, cursor: str | None, limit: int, initial_filter: Sequence[str], clock: float
    ) -> Chunk:
        with self.instant(selection.table):
            if not initial_filter:
                return reads.read_chunk(self._connection, selection, cursor, limit, ())
            with self._connection.at_time(clock), short_lock_waits(self._connection):
                return reads.read_chunk(self._connection, selection, cursor, limit, initial_filter)

    @contextmanager
    def changes(self, requests: Sequence[Request]) -> Iterator[Changes]:
        may_put_off = {request.table.name for request in requests if request.may_put_off}
        errors: dict[str, TableError | None] = {name: self._locks.still_locked(name) for name in may_put_off}
        with ExitStack() as stack:
            if not any(errors.values()):
                try:
                    changes = stack.enter_context(self._locks.retrying(lambda: self._changes(requests), may_put_off))
                except TableLocked as locked:
                    errors[locked.table or ""] = locked
            if any(errors.values()):
                tables = [TableChanges(r.position, error=errors.get(r.table.name)) for r in requests]
                changes = Changes(tables, reached_present=False)
            yield changes

    @contextmanager
    def _changes(self, requests: Sequence[Request]) -> Iterator[Changes]:
        """May raise Busy."""
        binlog, replication = self._binlog, self._replication.look()
        self._merge_tables.retry_broken()
        positions = {request.position: parse_position(request.position) for request in requests}
        errors = {text: self._replication.error_at(at, replication) for text, at in positions.items()}
        misread = partial(watches.why_misread, with_hidden=self._with_hidden_columns, mariadb=binlog.is_mariadb)
        found = [
            TableChanges(r.position, needs_copy=misread(r.table), error=errors[r.position] or self._unlogged(r.table))
            for r in requests
        ]
        with ExitStack() as stack:
            changes = Changes(found, reached_present=False)
            if all(each.is_usable for each in found):
                marked = {text: str(replace(at, replicated=replication.mark)) for text, at in positions.items()}
                asked = [replace(request, position=marked[request.position]) for request in requests]
                changes = stack.enter_context(
                    bracket.bracket(binlog, self._stamps, asked, self._lock_if_unchanged, self._has_indirect_writes)
                )
            for request, change in zip(requests, changes.tables):
                # The caller is about to describe this table. Lock it now, so that a wait for it holds up no other.
                if request.may_put_off and not change.error and not change.is_usable:
                    for watch in watches.from_notes(request.table.notes):
                        self._lock_watched(request.table.name, watch.schema, watch.table)
            yield changes

    def _unlogged(self, table: Table) -> HistoryLost | None:
        """What the table has missed lies behind its position, so removing the cause is not enough."""
        if (refusal := engines.why_unlogged(table, self._merge_tables)) is None:
            return None
        lost = HistoryLost(refusal.cause)
        lost.remedy = f"{refusal.remedy} To follow it again, run `shardferry tables resnapshot` for it."
        return lost

    def instant(self, table: Table) -> AbstractContextManager[None]:
        return self._locks.retrying(lambda: self._instant(table))

    @contextmanager
    def _instant(self, table: Table) -> Iterator[None]:
        # The snapshot opens at the first read of a row: after the lock, so no DDL can come between them.
        with self._connection.transaction():
            if not self._lock_if_unchanged(table):
                raise SchemaChanged
            yield

    def read_matching(self, selection: Selection, columns: Sequence[Column], values: pa.Table) -> Iterator[pa.Table]:
        return reads.read_matching(self._connection, selection, columns, values)

    def read_all(self, selection: Selection) -> Iterator[pa.Table]:
        return reads.read_where(self._connection, selection, [])

    def follow(self, table: Table, position: str) -> Followed:
        ancestry = watches.ancestry_in(table.notes)
        with self._locks.retrying(lambda: self._starting(table.name, ancestry, streaming=True)) as start:
            end = self._binlog.end()
        if start is None:
            return Followed(None, Alteration())
        saved = parse_position(position)
        applied = self._binlog.parse(saved.gtids)
        if not applied.covers(self._binlog.purged()):
            raise bracket.gap()
        ddl = LoggedDdl(applied, fold=self._binlog.fold)
        bracket.read_from(self._binlog, [saved], end, ddl)
        new, alteration = carry_over(table, start.table, ddl)
        if alteration.keeps_values:
            return Followed(Start(new, position, start.clock), alteration, new)
        traced = trace_keys(table, start.table, ddl)
        with_ancestors = traced and trace_ancestors(table, start.table, traced, ddl)
        return Followed(self._after_prepared(start), alteration, traced, with_ancestors)

    def high_watermark(self) -> str:
        executed = self._binlog.executed()
        if self._executed is not None and not executed.covers(self._executed):
            # Whoever connects again checks the history, and so learns which tables have lost changes.
            raise TransientError(f"{self._connection.endpoint} has forgotten transactions that it had executed")
        self._executed = executed
        return str(executed)

    def stamped_watermark(self) -> str:
        return format_watermark(self.high_watermark(), self._stamps.last())

    def has_reached(self, position: str, high_watermark: str) -> bool:
        applied, goal = parse_position(position).gtids, parse_watermark(high_watermark)[0]
        return bool(self._binlog.parse(applied).covers(self._binlog.parse(goal)))

    def check_history(self, high_watermark: str) -> None:
        self._stamps.check_history(high_watermark, _HISTORY_WAIT_SECONDS)

    def show_position(self, position: str) -> str:
        return parse_position(position).gtids

    def server_load(self) -> ServerLoad:
        return self._connection.server_load(is_replica=self._is_replica)

    def close(self) -> None:
        self._connection.close()

    def _lock(self, name: str) -> bool:
        """Hold off DDL on the table until the transaction ends. Returns False if there is no such table."""
        with blaming(name):
            return self._locks.take(Lock(self._database, name), name)

    def _lock_watched(self, needed_by: str, schema: str, name: str) -> None:
        # Any privilege on a cascade's parent lets us describe it, and only SELECT lets us lock it.
        with blaming(needed_by), ignoring(TABLE_DENIED):
            self._locks.take(Lock(schema, name), needed_by)

    def _lock_if_unchanged(self, table: Table) -> bool:
        if not self._lock(table.name):
            return False
        if ancestry := watches.ancestry_in(table.notes):
            for link in ancestry.links:
                self._lock_watched(table.name, self._database, link.parent)
        shown = catalog.show_create(self._connection, self._database, table.name, self._shows_key)
        return shown is not None and as_in_catalog(shown[0]) == as_in_catalog(table.definition)

    def _has_indirect_writes(self, schema: str) -> bool:
        sql = (
            "SELECT 1 FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = %s AND INSTR(TRIGGER_NAME, %s) <> 1"
            " UNION SELECT 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s AND TABLE_TYPE = 'VIEW'"
            " UNION SELECT 1 FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = %s AND ROUTINE_TYPE = 'FUNCTION'"
        )
        return bool(self._connection.query(sql, schema, OWN_PREFIX, schema, schema))


def _left_out(name: str, kind: str) -> tuple[str | None, bool, bool]:
    """Why the table is never replicated, whether that is only a guess, and whether it is a view."""
    if kind == "VIEW":
        return "it is a view", False, True
    if kind != "BASE TABLE":
        return f"it is of type {kind.lower()}", False, False
    if name.startswith(OWN_PREFIX):
        return "it is one of shardferry's own tables", False, False
    if _HELPER_TABLE.fullmatch(name) and name.endswith("_old"):
        return "it holds old rows, from `complete` or from an online schema change", True, False
    if _HELPER_TABLE.fullmatch(name):
        return "it is the helper table of an online schema change", True, False
    return None, False, False
