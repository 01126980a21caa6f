"""The Fence protocol over one MySQL or MariaDB database.

Every change goes through the one connection that holds the cutover's named lock, so a command that has lost the
lock can change nothing.
"""

import hashlib
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from shardferry.connectors.fence import NO_ROWS, FenceState, FilledTable, RowsByTable
from shardferry.connectors.lock_waits import LONGEST_TRY_SECONDS, Backoff
from shardferry.connectors.marks import Mark
from shardferry.connectors.mysql import catalog, table_names
from shardferry.connectors.mysql.connection import NO_SUCH_DATABASE, Connection, ignoring
from shardferry.connectors.mysql.fence import flag
from shardferry.connectors.mysql.fence.blockers import Blockers
from shardferry.connectors.mysql.fence.gates import NEEDS_SUPER
from shardferry.connectors.mysql.fence.live_ddl import LiveDDL
from shardferry.connectors.mysql.fence.sealing import seal
from shardferry.connectors.mysql.fence.state import CUTOVER, read_state, write_record
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.objects.objects import MySQLObjects
from shardferry.connectors.mysql.objects.reading import all_triggers, user_triggers
from shardferry.connectors.mysql.objects.statements import create_statement, session_of
from shardferry.connectors.mysql.own_tables import ALTERS, CHECKPOINTS, FENCE, OBJECTS, OUR_DDL, PROBES, ensure_table
from shardferry.connectors.mysql.shared.entries import (
    ancestor_links,
    changing_entries,
    fenced_rows,
)
from shardferry.connectors.mysql.shared.guard import RowGuard
from shardferry.connectors.mysql.shared.removal import SharedTables
from shardferry.connectors.mysql.target import records, restores
from shardferry.connectors.mysql.target.all_streams import read_marks
from shardferry.connectors.mysql.target.lease import Lease
from shardferry.connectors.mysql.target.schema_changes import DDL_SECONDS, allow_keys_to_non_unique_indexes
from shardferry.connectors.mysql.target.shape import MARKER
from shardferry.connectors.mysql.write_refusals import require_writable
from shardferry.errors import LeaseError, ServerError
from shardferry.model.objects import SchemaObject
from shardferry.model.schema import OWN_PREFIX
from shardferry.model.workflow import Shard, Workflow
from shardferry.state.cutovers import Cutover

# A killed command's connection keeps the lock until its last statement has stopped waiting.
_LOCK_SECONDS = LONGEST_TRY_SECONDS + 1


class MySQLFence:
    """One shard's write fence, held under the cutover's named lock."""

    def __init__(self, writer: Workflow, shard: Shard) -> None:
        """`writer` is the workflow that writes this shard while it is fenced."""
        stream, lease_seconds, primary = writer.name, writer.lease_seconds, shard.writer
        self.shard, self.is_shared = shard.name, writer.is_shared(shard)
        # `_tick` names a second row of the fence's table, which `try_hold` updates only to commit something.
        self._writer, self._stream, self._tick = writer, stream, f"{stream} tick"
        with ExitStack() as stack:
            self._connection = connection = stack.enter_context(closing(Connection(primary)))
            # With a lease, the server ends the connection of a frozen command, and so its hold.
            self._lease = stack.enter_context(closing(Lease(connection, lease_seconds)))
            self._ticker = ticker = stack.enter_context(closing(Connection(primary)))
            self._blockers = Blockers(ticker)
            self._live_ddl = stack.enter_context(
                closing(LiveDDL(connection, ticker, self._blockers, lease_seconds, is_brief=self.is_shared))
            )
            # No handover begins on a server that logs statements, but a move must be able to end there. InnoDB can log
            # a write as a statement only from REPEATABLE READ up.
            level = "REPEATABLE READ" if connection.value("SELECT @@binlog_format") == "STATEMENT" else "READ COMMITTED"
            connection.execute(f"SET SESSION TRANSACTION ISOLATION LEVEL {level}")
            # Applications queue behind DDL that waits for a table, so it waits briefly and comes again.
            connection.execute("SET lock_wait_timeout = 1, foreign_key_checks = 0")
            allow_keys_to_non_unique_indexes(connection)
            name = "shardferry:cutover:" + hashlib.sha256(f"{primary.database}\0{stream}".encode()).hexdigest()[:32]
            if connection.value("SELECT GET_LOCK(%s, %s)", name, _LOCK_SECONDS) != "1":
                raise LeaseError("another cutover command is running", remedy="Wait for it to end, and look again.")
            self.objects = MySQLObjects(connection, writer)
            self._guard = RowGuard(connection, writer, self._ddl)
            self.shared_rows = SharedTables(connection, writer, self._guard, self.drop)
            self._guard.require_as_configured(is_shared=self.is_shared)
            self._closing = stack.pop_all()

    def require_fit(self) -> None:
        require_writable(self._connection)

    def install(
        self, tables: Collection[str], refusal: str | None, deadline: float, moving: RowsByTable = NO_ROWS
    ) -> None:
        with changing_entries(self._connection):
            ensure_table(self._connection, FENCE, flag.CREATE)
            if self.is_closed() is None:
                rows = (self._stream, _fitted(refusal)), (self._tick, None)
                self._connection.execute(f"INSERT INTO {FENCE} (stream, refusal) VALUES %s, %s", *rows)
            if self.is_shared:
                self._guard.install(tables, moving, deadline)
                arriving = {table: rows for table, rows in fenced_rows(self._connection, self._stream).items() if rows}
            else:
                self._guard_whole(tables, deadline)
            if not self._writer.is_reverse:
                self._guard.let_return(arriving if self.is_shared else dict.fromkeys(tables), deadline)

    def _guard_whole(self, tables: Collection[str], deadline: float) -> None:
        wanted, present = flag.wanted_triggers(self._stream, tables), flag.triggers(self._connection, self._stream)
        self.drop_triggers([name for name, _ in present - wanted.keys()], deadline)
        for name, table in sorted(wanted.keys() - present):
            self._ddl(wanted[name, table], table, deadline)

    def release(self, table: str, deadline: float) -> None:
        """Undo `install` for one table of a shared database."""
        with changing_entries(self._connection):
            self._guard.release([table], deadline)

    def hold(self, refusal: str | None, deadline: float) -> None:
        backoff = Backoff(deadline)
        while True:
            began = time.monotonic()
            if self.try_hold(refusal, backoff.seconds):
                return
            stalled_seconds = time.monotonic() - began
            cause = self.report_writers()
            backoff.lengthen()
            if not backoff.pause(stalled_seconds, self._has_no_writers):
                raise TimeoutError(cause)

    def try_hold(self, refusal: str | None, seconds: float) -> bool:
        if not flag.lock_row(self._connection, self._stream, seconds):
            return False
        sql = f"UPDATE {FENCE} SET ticks = ticks + (refusal IS NOT NULL AND %s), refusal = %s WHERE stream = %s"
        if not self._connection.execute(sql, refusal is None, _fitted(refusal), self._stream):
            raise ServerError(f"the fence's row is gone from {FENCE}", remedy="Run the command again.")
        if refusal:
            # A writer frees its locks just before its GTID is shown. GTIDs are shown in commit order, so once this
            # commit of ours returns, every earlier writer's GTID is shown too.
            self._ticker.execute(f"UPDATE {FENCE} SET ticks = ticks + 1 WHERE stream = %s", self._tick)
        return True

    def report_writers(self) -> str:
        return self._blockers.report("a transaction that wrote, or tried to write, a moved table is open", [FENCE])

    def _has_no_writers(self) -> bool:
        is_free = flag.lock_row(self._connection, self._stream, 0)
        self.let_go()
        return is_free

    def commit_hold(self) -> None:
        self._connection.execute("COMMIT")

    def let_go(self) -> None:
        self._connection.execute("ROLLBACK")

    def is_closed(self) -> bool | None:
        return flag.is_closed(self._connection, self._stream)

    def state(self) -> FenceState:
        return read_state(self._connection, self._writer)

    def write_record(self, mark: Mark, target: str, cutover: Cutover) -> None:
        write_record(self._connection, self._stream, mark, target, cutover)

    def unguarded(self, tables: Collection[str]) -> list[str]:
        return sorted(flag.unguarded(self._connection, self._stream, tables))

    def has_triggers(self) -> bool:
        return bool(flag.triggers(self._connection, self._stream))

    def drop_own_triggers(self, deadline: float) -> None:
        assert self.is_closed() is False, "a closed fence needs them"
        present, failures = flag.triggers(self._connection, self._stream), []
        if not (tables := sorted({table for _, table in present})):
            return
        self.evict_writers()
        seal(self._connection, self._stream, tables)
        for table in tables:
            try:
                for name in sorted(name for name, its in present if its == table):
                    self._ddl(f"DROP TRIGGER IF EXISTS {name}", table, deadline)
            except TimeoutError as error:
                failures.append(error)  # Each of the other tables still gets one try.
        if failures:
            raise failures[0]

    def evict_writers(self) -> None:
        if not self.existing([CHECKPOINTS]):
            return
        sql = f"SELECT DISTINCT token FROM {CHECKPOINTS} WHERE workflow = %s AND token IS NOT NULL"
        self._connection.execute("SET innodb_lock_wait_timeout = DEFAULT")
        if tokens := self._connection.column(sql, self._stream):
            for token in tokens:
                self._lease.end_writer(token)
            sql = f"UPDATE {CHECKPOINTS} SET token = NULL WHERE workflow = %s AND token IN %s"
            self._connection.execute(sql, self._stream, tokens)

    def triggers(self, tables: Collection[str]) -> list[SchemaObject]:
        spell = table_names.spelling_of(self._connection, tables)
        listed = (replace(trigger, table=spell(trigger.table)) for trigger in user_triggers(self._connection))
        return [*filter(None, (self.objects.reader.read(trigger) for trigger in listed if trigger.table in tables))]

    def trigger_stamps(self, tables: Collection[str]) -> set[tuple[str, ...]]:
        spell, found = table_names.spelling_of(self._connection, tables), all_triggers(self._connection)
        return {each for each in found if spell(each[1]) in tables and not each[0].startswith(OWN_PREFIX)}

    def create_triggers(self, triggers: Sequence[SchemaObject], deadline: float) -> None:
        for trigger in triggers:
            statement = create_statement(self._connection, trigger)
            with session_of(self._connection, trigger):
                self._ddl(statement, trigger.table, deadline, in_pause=True)

    def drop_triggers(self, names: Collection[str], deadline: float) -> None:
        if not names:
            return
        # The last to fire goes first, so that after a kill the missing ones can be added in their old order.
        for name, table, *_ in reversed(all_triggers(self._connection)):
            if name in names:
                self._ddl(f"DROP TRIGGER IF EXISTS {quote(name)}", table, deadline)

    def counters(self, tables: Collection[str]) -> dict[str, int]:
        sql = "SELECT TABLE_NAME FROM information_schema.COLUMNS"
        sql += " WHERE TABLE_SCHEMA = DATABASE() AND EXTRA LIKE '%auto_increment%'"
        names = map(table_names.spelling_of(self._connection, tables), self._connection.column(sql))
        return {name: self._counter(name) for name in names if name in tables}

    def raise_counter(self, table: str, next_id: int, deadline: float) -> None:
        if self._counter(table) < next_id:
            with restores.altering(self._connection, table):
                sql = f"{OUR_DDL}ALTER TABLE {quote(table)} AUTO_INCREMENT = {next_id:d}"
                self._ddl(sql, table, deadline, in_pause=True)

    def id_series(self) -> tuple[int, int]:
        [row] = self._connection.query("SELECT @@global.auto_increment_increment, @@global.auto_increment_offset")
        return int(row[0]), int(row[1])

    def existing(self, tables: Collection[str]) -> set[str]:
        return table_names.existing(self._connection, tables)

    def dependants(self, tables: Collection[str]) -> list[tuple[str, str]]:
        rows = self._connection.query(
            "SELECT CONSTRAINT_SCHEMA, TABLE_NAME, REFERENCED_TABLE_NAME"
            " FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE UNIQUE_CONSTRAINT_SCHEMA = DATABASE()"
        )
        here, spell = self._connection.database, table_names.spelling_of(self._connection, tables)
        rows = [(schema, spell(child), spell(parent)) for schema, child, parent in rows]
        return [
            (child if schema == here else f"{schema}.{child}", parent)
            for schema, child, parent in rows
            if parent in tables and not (schema == here and child in tables)
        ]

    def filled_tables(self) -> dict[str, FilledTable]:
        if self.is_shared:
            marks = read_marks(self._connection, self._stream)
            return {name: FilledTable(False, marks[name]) for name in self.shared_rows.fenced() if name in marks}
        if not self.existing([records.TABLES]):
            return {}
        found = records.read_records(self._connection, "workflow = %s", self._stream)
        marks = read_marks(self._connection, self._stream)
        names = sorted(self.existing(found))
        return {name: FilledTable(not found[name].user_made, marks.get(name, ())) for name in names}

    def has_rows(self, table: str) -> bool:
        return bool(self._connection.query(f"SELECT 1 FROM {quote(table)} LIMIT 1"))

    def count_rejected(self, table: str, alias: str, conditions: Sequence[str], clock: float) -> int:
        # A condition may end in a comment.
        wanted = " AND ".join(f"({condition}\n)" for condition in conditions)
        sql = f"SELECT COUNT(*) FROM {quote(table)} AS {quote(alias)} WHERE ({wanted}) IS NOT TRUE"
        with self._connection.at_time(clock), self._connection.waiting_up_to(DDL_SECONDS):
            return int(self._connection.value(sql))

    def rename(self, table: str, name: str, deadline: float) -> None:
        self._ddl(f"RENAME TABLE {quote(table)} TO {quote(name)}", table, deadline)

    def drop(self, table: str, deadline: float) -> None:
        self._ddl(f"DROP TABLE IF EXISTS {quote(table)}", table, deadline)

    def empty(self, table: str, deadline: float) -> None:
        self._ddl(f"TRUNCATE TABLE {quote(table)}", table, deadline)

    def drop_marker(self, table: str, deadline: float) -> None:
        record = records.read_record(self._connection, table) if self.existing([records.TABLES]) else None
        columns = catalog.columns_by_table(self._connection, self._connection.database, table).get(table, ())
        if record and f"column:{MARKER}" not in record.parts and any(column.name == MARKER for column in columns):
            self._ddl(f"ALTER TABLE {quote(table)} DROP COLUMN {quote(MARKER)}", table, deadline)

    def remove(self, deadline: float) -> None:
        with changing_entries(self._connection):
            self._guard.remove(deadline)
            self._remove(deadline)

    def _remove(self, deadline: float) -> None:
        self.drop_triggers([name for name, _ in flag.triggers(self._connection, self._stream)], deadline)
        owners = {FENCE: "stream", CUTOVER: "stream"} | dict.fromkeys(
            (OBJECTS, CHECKPOINTS, records.TABLES), "workflow"
        )
        present = self.existing([*owners, *PROBES])
        for table in present.intersection(PROBES):
            self.drop(table, deadline)
        # Remove the fence before the record of its owner, so that an interrupted removal can be resumed.
        for table in (table for table in owners if table in present):
            self._connection.execute(f"DELETE FROM {table} WHERE {owners[table]} IN %s", [self._stream, self._tick])
            # Other workflows may share it.
            if not self._connection.query(f"SELECT 1 FROM {table} LIMIT 1"):
                self.drop(table, deadline)
        if self.existing([ALTERS, CHECKPOINTS]) == {ALTERS}:
            self.drop(ALTERS, deadline)

    def forget_tables(self, tables: Collection[str]) -> None:
        if not tables:
            return
        for ours in sorted(self.existing([CHECKPOINTS, records.TABLES])):
            sql = f"DELETE FROM {ours} WHERE workflow = %s AND table_name IN %s"
            self._connection.execute(sql, self._stream, [*tables])

    def close(self) -> None:
        if not self._connection.is_open:
            self._connection.interrupt()
        self._closing.close()

    def _counter(self, table: str) -> int:
        shown = catalog.show_create(self._connection, self._connection.database, table)
        return (shown and shown[1]) or 1

    def _ddl(self, sql: str, table: str, deadline: float, *, in_pause: bool = False) -> None:
        """`in_pause` says that the application's writes are waiting for this statement."""
        try:
            if in_pause:
                self._live_ddl.run_in_pause(sql, table, deadline)
            else:
                takes_writes = self.is_shared or self.is_closed() is False
                self._live_ddl.run(
                    sql, table, deadline, takes_writes=takes_writes, links=ancestor_links(self._connection)
                )
        except ServerError as error:
            if error.code == NEEDS_SUPER:
                error.remedy = "Set log_bin_trust_function_creators=1 on the server, or grant the account SUPER."
            raise


def _fitted(refusal: str | None) -> str | None:
    return refusal and refusal[: flag.MAX_CHARACTERS]


def open_fence(workflow: Workflow, shard: Shard) -> MySQLFence | None:
    """None if the shard's database does not exist."""
    with ignoring(NO_SUCH_DATABASE):
        return MySQLFence(workflow, shard)
    return None
