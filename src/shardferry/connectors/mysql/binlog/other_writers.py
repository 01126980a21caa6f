"""Find, in the events that a Reader passes on, the changes to some tables that shardferry did not make."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, NamedTuple

from shardferry.connectors.mysql.binlog import events
from shardferry.connectors.mysql.binlog.gtids import Gtid
from shardferry.connectors.mysql.binlog.log import Binlog
from shardferry.connectors.mysql.binlog.reader import Listener
from shardferry.connectors.mysql.binlog.statements import Statement, includes
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.own_tables import CHECKPOINTS, OUR_DDL

_DISCARDING = (["DROP", "PARTITION"], ["TRUNCATE", "PARTITION"], ["DISCARD", "TABLESPACE"], ["DISCARD", "PARTITION"])


class Write(NamedTuple):
    """An UPDATE or a DELETE of one table's rows."""

    database: str
    table: str
    # "update" or "delete".
    action: str


class OtherWriters(Listener):
    """A Listener for changes that are not ours. Our transactions are those that update the checkpoint table."""

    def __init__(self, binlog: Binlog, seen: Mapping[str, Any], *, only_losses: bool) -> None:
        """`seen` has, for each table, the transactions that do not count."""
        self._fold, self._seen, self._only_losses = binlog.fold, seen, only_losses
        self._database = self._fold(binlog.connection.database)
        self._names = {self._fold(name): name for name in (*seen, CHECKPOINTS)}
        # The tables whose rows each write to another table can change. InnoDB does not log those changes.
        self._reached: dict[Write, set[str]] = defaultdict(set)
        for table, writes in _cascading_writes(binlog.connection, () if only_losses else seen).items():
            for write in writes:
                self._reached[Write(self._fold(write.database), self._fold(write.table), write.action)].add(table)
        self._names_by_id: dict[bytes, tuple[str, str]] = {}
        self._found: dict[str, str] = {}
        # The transaction being read, the tables that it has written, its writes that cascade, and whether it is ours.
        self._gtid: Gtid = ("", 0, 0)
        self._written: set[str] = set()
        self._cascading: set[Write] = set()
        self._is_ours = False

    def found(self) -> dict[str, str]:
        """By table, the first change. Ask only between transactions."""
        self._begin(("", 0, 0))
        return self._found

    def table_map(self, body: bytes) -> None:
        schema, name, _ = events.mapped_table(body)
        self._names_by_id[body[:6]] = self._fold(schema), self._fold(name)

    def rows(self, gtid: Gtid, kind: int, data: bytes, body: int, end: int) -> None:
        if gtid != self._gtid:
            self._begin(gtid)
        schema, name = self._names_by_id.get(data[body : body + 6], ("", ""))
        table, action = self._names.get(name) if schema == self._database else None, events.ROW_EVENTS[kind][0]
        if table == CHECKPOINTS:
            self._is_ours |= action == "update"
        elif table is not None and not self._only_losses:
            self._written.add(table)
        if (write := Write(schema, name, action)) in self._reached:
            self._cascading.add(write)

    def statement(self, gtid: Gtid, statement: Statement) -> None:
        is_ddl = statement.kind in ("alter", "replace")
        loses_rows = statement.kind == "replace" or any(
            [token.word for token in clause[:2]] in _DISCARDING for clause in statement.clauses
        )
        if statement.text.startswith(OUR_DDL) or (self._only_losses and not loses_rows):
            return
        is_named = includes(statement.tables, self._fold)
        tables = [table for folded, table in self._names.items() if is_named(self._database, folded)]
        # The text of a write may hold users' data.
        self._note(gtid, tables, f"ran {statement}" if is_ddl else "may have written it with a statement")
        # DDL counts too: it may have removed a foreign key through which an earlier write cascaded.
        parents = [write for write in self._reached if is_named(write.database, write.table)]
        self._note_cascades(gtid, parents, "ran DDL on" if is_ddl else "changed")

    def xa_commit(self, gtid: Gtid, prepare: Gtid | None) -> None:
        if prepare is None and not self._only_losses:
            self._note(gtid, self._seen, "committed an earlier XA transaction, which may have written it")

    def unreadable(self, gtid: Gtid, what: str) -> None:
        self._note(gtid, self._seen, f"left {what}")

    def _begin(self, gtid: Gtid) -> None:
        if not self._is_ours:
            self._note(self._gtid, self._written, "wrote its rows")
            self._note_cascades(self._gtid, self._cascading, "changed")
        self._gtid, self._written, self._cascading, self._is_ours = gtid, set(), set(), False

    def _note_cascades(self, gtid: Gtid, writes: Collection[Write], did: str) -> None:
        for write in sorted(writes):
            parent = write.table if write.database == self._database else f"{write.database}.{write.table}"
            self._note(gtid, self._reached[write], f"{did} {parent}, which cascades into it by a foreign key")

    def _note(self, gtid: Gtid, tables: Collection[str], what: str) -> None:
        for table in tables:
            if table in self._seen and gtid not in self._seen[table]:
                self._found.setdefault(table, f"another session {what} (transaction {gtid[0]}:{gtid[1]})")


def _cascading_writes(connection: Connection, tables: Collection[str]) -> dict[str, set[Write]]:
    """For each of these tables of the connection's database, the writes that cascade into it, at any depth."""
    causes_in = cache(lambda database: _direct_causes(connection, database))
    found: dict[str, set[Write]] = {}
    for table in tables:
        found[table] = set()
        effects = [Write(connection.database, table, action) for action in ("update", "delete")]
        while effects:
            effect = effects.pop()
            causes = causes_in(effect.database)[effect.table, effect.action] - found[table]
            found[table] |= causes
            effects += causes
    return found


def _direct_causes(connection: Connection, database: str) -> defaultdict[tuple[str, str], set[Write]]:
    """By child table and what happens to its rows, the writes to its parents that do so."""
    rows = connection.query(
        "SELECT TABLE_NAME, UNIQUE_CONSTRAINT_SCHEMA, REFERENCED_TABLE_NAME, UPDATE_RULE, DELETE_RULE"
        " FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = %s",
        database,
    )
    causes: defaultdict[tuple[str, str], set[Write]] = defaultdict(set)
    for child, parent_database, parent, on_update, on_delete in rows:
        if on_update in ("CASCADE", "SET NULL"):
            causes[child, "update"].add(Write(parent_database, parent, "update"))
        if on_delete in ("CASCADE", "SET NULL"):
            effect = "delete" if on_delete == "CASCADE" else "update"
            causes[child, effect].add(Write(parent_database, parent, "delete"))
    return causes
