"""Triggers that note when anything but shardferry writes a target table. They refuse no write.

They are dropped with their table, so they also tell a copy from a table that was dropped and made again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from shardferry.connectors.sqlalchemy.connection import SqliteFile, quote
from shardferry.model.schema import OWN_PREFIX

WRITES = f"{OWN_PREFIX}writes"
_EVENTS = ("insert", "update", "delete")

# `untouched`: only shardferry has written it. `written`: something else has too. `remade`: its triggers are gone.
# `unsure`: it was copied before there were triggers, or it was repaired after something else had written it.
State = Literal["untouched", "unsure", "written", "remade"]


def start(file: SqliteFile, table: str, state: State) -> None:
    """Create the triggers. Like every write in this module, it must run inside a transaction."""
    file.query(f"CREATE TABLE IF NOT EXISTS {WRITES} (table_name TEXT NOT NULL PRIMARY KEY, state TEXT NOT NULL)")
    stop(file, table)
    file.query(f"INSERT INTO {WRITES} VALUES (?, ?)", table, state)
    name = "'" + table.replace("'", "''") + "'"
    for event, trigger in zip(_EVENTS, triggers(table)):
        file.query(
            f"CREATE TRIGGER {quote(trigger)} AFTER {event.upper()} ON {quote(table)} BEGIN UPDATE {WRITES}"
            f" SET state = 'written' WHERE table_name = {name} AND state <> 'written'; END"
        )


def stop(file: SqliteFile, table: str) -> None:
    for trigger in triggers(table):
        file.query(f"DROP TRIGGER IF EXISTS {quote(trigger)}")
    if file.has_table(WRITES):
        file.query(f"DELETE FROM {WRITES} WHERE table_name = ?", table)


def triggers(table: str) -> list[str]:
    return [f"{OWN_PREFIX}{event}_{table}" for event in _EVENTS]


def states(file: SqliteFile, table: str | None = None) -> dict[str, State]:
    """The state of each table that has been given triggers, or of just one."""
    if not file.has_table(WRITES):
        return {}
    noted = file.query(f"SELECT table_name, state FROM {WRITES} WHERE ?1 IS NULL OR table_name = ?1", table)
    sql = "SELECT tbl_name, name FROM sqlite_master WHERE type = 'trigger' AND (?1 IS NULL OR tbl_name = ?1)"
    present = {*file.query(sql, table)}
    return {name: state if all((name, t) in present for t in triggers(name)) else "remade" for name, state in noted}


def note_repair(file: SqliteFile, table: str) -> None:
    if file.has_table(WRITES):
        file.query(f"UPDATE {WRITES} SET state = 'unsure' WHERE table_name = ? AND state = 'written'", table)


@contextmanager
def own_writes(file: SqliteFile, table: str) -> Iterator[None]:
    """Undo what the triggers note during the block. If the block fails, the caller rolls back."""
    before = file.query(f"SELECT state FROM {WRITES} WHERE table_name = ?", table) if file.has_table(WRITES) else []
    yield
    if before:
        file.query(f"UPDATE {WRITES} SET state = ? WHERE table_name = ?", before[0][0], table)
