"""Find, in the events that a Reader passes on, the changes to some tables that shardferry did not make."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from shardferry.mysql.own_tables import OUR_DDL, PROGRESS
from shardferry.sources.mysql.binlog import events
from shardferry.sources.mysql.binlog.gtids import Gtid
from shardferry.sources.mysql.binlog.statements import Statement

_DISCARDING = (["DROP", "PARTITION"], ["TRUNCATE", "PARTITION"], ["DISCARD", "TABLESPACE"], ["DISCARD", "PARTITION"])


class OtherWriters:
    """A Listener. A transaction is ours if it also updates the progress table."""

    def __init__(self, database: str, seen: Mapping[str, Any], *, folds_names: bool, only_losses: bool) -> None:
        """`seen` has, for each table, the transactions that do not count."""
        self._fold: Callable[[str], str] = str.lower if folds_names else str
        self._database, self._seen, self._only_losses = self._fold(database), seen, only_losses
        self._names = {self._fold(name): name for name in (*seen, PROGRESS)}
        self._tables_by_id: dict[bytes, str | None] = {}
        self._found: dict[str, str] = {}
        # The transaction being read, the tables that it has written, and whether it is ours.
        self._gtid: Gtid = ("", 0, 0)
        self._written: set[str] = set()
        self._is_ours = False

    def found(self) -> dict[str, str]:
        """By table, the first change. Ask only between transactions."""
        self._begin(("", 0, 0))
        return self._found

    def table_map(self, body: bytes) -> None:
        schema, name, _ = events.mapped_table(body)
        is_here = self._fold(schema) == self._database
        self._tables_by_id[body[:6]] = self._names.get(self._fold(name)) if is_here else None

    def rows(self, gtid: Gtid, kind: int, data: bytes, body: int, end: int) -> None:
        if gtid != self._gtid:
            self._begin(gtid)
        table = self._tables_by_id.get(data[body : body + 6])
        if table == PROGRESS:
            self._is_ours |= events.ROW_EVENTS[kind][0] == "update"
        elif table is not None and not self._only_losses:
            self._written.add(table)

    def statement(self, gtid: Gtid, statement: Statement) -> None:
        is_ddl = statement.kind in ("alter", "replace")
        loses_rows = statement.kind == "replace" or any(
            [token.word for token in clause[:2]] in _DISCARDING for clause in statement.clauses
        )
        if statement.text.startswith(OUR_DDL) or (self._only_losses and not loses_rows):
            return
        names = {name and self._fold(name) for schema, name in statement.tables if self._fold(schema) == self._database}
        tables = [table for folded, table in self._names.items() if folded in names or None in names]
        # The text of a write may hold users' data.
        self._note(gtid, tables, f"ran {statement}" if is_ddl else "may have written it with a statement")

    def xa_commit(self, gtid: Gtid, prepare: Gtid | None) -> None:
        if prepare is None and not self._only_losses:
            self._note(gtid, self._seen, "committed an earlier XA transaction, which may have written it")

    def unreadable(self, gtid: Gtid, what: str) -> None:
        self._note(gtid, self._seen, f"left {what}")

    def is_full(self) -> bool:
        return False

    def _begin(self, gtid: Gtid) -> None:
        if not self._is_ours:
            self._note(self._gtid, self._written, "wrote its rows")
        self._gtid, self._written, self._is_ours = gtid, set(), False

    def _note(self, gtid: Gtid, tables: Collection[str], what: str) -> None:
        for table in tables:
            if table in self._seen and gtid not in self._seen[table]:
                self._found.setdefault(table, f"another session {what} (transaction {gtid[0]}:{gtid[1]})")
