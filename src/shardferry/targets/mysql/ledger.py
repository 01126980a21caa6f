"""The progress rows of one stream, in the target database, and the claims on them."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from functools import lru_cache

from shardferry.errors import LeaseError, ServerError, TransientError
from shardferry.mysql.connection import DEADLOCK, NO_SUCH_TABLE, Connection
from shardferry.schema import OWN_PREFIX, Table
from shardferry.targets.base import Progress
from shardferry.targets.mysql.lease import Lease

PROGRESS = f"{OWN_PREFIX}progress"
FORMAT = 1
# A row without a phase is a claim on a table whose copy has not begun.
_CREATE = f"""CREATE TABLE IF NOT EXISTS {PROGRESS} (
  workflow VARBINARY(255) NOT NULL,
  source_shard VARBINARY(255) NOT NULL,
  table_name VARBINARY(255) NOT NULL,
  target_shard VARBINARY(255),
  format INT NOT NULL,
  token VARBINARY(32),
  phase VARCHAR(16),
  position MEDIUMTEXT,
  horizon MEDIUMTEXT,
  state MEDIUMTEXT,
  layout LONGTEXT,
  PRIMARY KEY (workflow, source_shard, table_name),
  KEY (table_name)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4"""
_STATE = [field.name for field in fields(Progress) if field.name not in ("phase", "position", "horizon", "table")]
_OURS = "workflow = %s AND source_shard = %s"


def check_format(found: int) -> None:
    if found > FORMAT:
        raise ServerError(
            f"the target's progress is in format {found}, and this version of shardferry reads up to {FORMAT}",
            remedy="Upgrade shardferry.",
        )


def ensure_table(connection: Connection, name: str, statement: str) -> None:
    """Even a CREATE that does nothing is logged, and waits for locks, so look first."""
    try:
        connection.query(f"SELECT 1 FROM {name} LIMIT 0")
    except ServerError as error:
        if error.code != NO_SUCH_TABLE:
            raise
        try:
            connection.execute(statement)
        except TransientError as clash:
            if clash.code != DEADLOCK:
                raise
            # Two CREATEs of one table can deadlock. The server tries again itself only if we hold no named lock.
            connection.execute(statement)


class Ledger:
    def __init__(self, connection: Connection, lease: Lease, workflow: str, source: str, target: str) -> None:
        self._connection, self._lease = connection, lease
        self._stream, self._target = (workflow, source), target
        self._saved: dict[str, Progress] = {}
        ensure_table(connection, PROGRESS, _CREATE)
        self._require_same_shard(workflow)

    def read(self, tables: Collection[str] | None = None) -> dict[str, Progress]:
        """Progress whose table has been dropped from the target describes nothing, and is left out."""
        only, names = ("", ()) if tables is None else (" AND table_name IN %s", ([*tables],))
        rows = self._connection.query(
            f"SELECT table_name, format, phase, position, horizon, state, layout FROM {PROGRESS}"
            f" WHERE {_OURS} AND phase IS NOT NULL{only}",
            *self._stream,
            *names,
        )
        present = self._present(tables)
        found = {}
        for name, version, phase, position, horizon, state, layout in rows:
            check_format(int(version))
            if name in present or name.lower() in present:
                found[name] = Progress(phase, _layout(layout), position=position, horizon=horizon, **json.loads(state))
        return found

    def claim(self, tables: Collection[str]) -> dict[str, Progress | None]:
        if not tables:
            return {}
        tokens = self._tokens(tables)
        if new := [table for table in sorted(tables) if table not in tokens]:
            rows = [(*self._stream, table, FORMAT, self._lease.token) for table in new]
            columns = "workflow, source_shard, table_name, format, token"
            self._connection.execute(
                f"INSERT IGNORE INTO {PROGRESS} ({columns}) VALUES {','.join(['%s'] * len(rows))}", *rows
            )
        by_token = defaultdict(list)
        for table, token in tokens.items():
            by_token[token].append(table)
        for token, names in by_token.items():
            if token is not None:
                if self._lease.is_held(token):
                    continue
                self._lease.end_writer(token)
            self._connection.execute(
                f"UPDATE {PROGRESS} SET token = %s WHERE {_OURS} AND table_name IN %s AND token <=> %s",
                *(self._lease.token, *self._stream, names, token),
            )
        ours = [table for table, token in self._tokens(tables).items() if token == self._lease.token]
        found = self.read(ours) if ours else {}
        self._saved = {table: saved for table, saved in self._saved.items() if table not in ours} | found
        return {table: found.get(table) for table in ours}

    def release(self, tables: Collection[str]) -> None:
        if tables:
            sql = f"UPDATE {PROGRESS} SET token = NULL WHERE {_OURS} AND table_name IN %s AND token = %s"
            self._connection.execute(sql, *self._stream, [*tables], self._lease.token)

    def write(self, connection: Connection, progress: Mapping[str, Progress]) -> None:
        """In the rows' transaction: it proves the claims, and locks them until the rows have committed too."""
        self._lease.check()
        only_moved = defaultdict(list)
        for table, new in progress.items():
            saved = self._saved.get(table)
            if saved and replace(saved, position=new.position, horizon=new.horizon) == new:
                only_moved[new.position, new.horizon].append(table)
                continue
            state = json.dumps({name: getattr(new, name) for name in _STATE})
            changes = {
                "target_shard": self._target,
                "format": FORMAT,
                "phase": new.phase,
                "position": new.position,
                "horizon": new.horizon,
                "state": state,
            }
            if not saved or saved.table != new.table:
                changes["layout"] = json.dumps(new.table.to_json())
            self._update(connection, [table], changes)
        for (position, horizon), tables in only_moved.items():
            self._update(connection, tables, {"position": position, "horizon": horizon})

    def committed(self, progress: Mapping[str, Progress]) -> None:
        self._saved.update(progress)

    def _require_same_shard(self, workflow: str) -> None:
        """Two shards whose URLs were swapped would each find progress to go on from, and take the other's rows."""
        sql = f"SELECT table_name, target_shard FROM {PROGRESS}"
        sql += " WHERE workflow = %s AND target_shard <> %s AND phase IS NOT NULL"
        others = dict(self._connection.query(sql, workflow, self._target))
        present = self._present(others) if others else set()
        for table, shard in others.items():
            if table in present or table.lower() in present:
                raise ServerError(
                    f"{self._connection.endpoint} was filled as target shard {shard}, and is now named {self._target}",
                    remedy="Restore the shards' URLs in the config, or give this shard an empty database.",
                )

    def _present(self, tables: Collection[str] | None) -> set[str]:
        only, names = ("", ()) if tables is None else (" AND TABLE_NAME IN %s", ([*tables],))
        sql = f"SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE(){only}"
        return {row[0] for row in self._connection.query(sql, *names)}

    def _update(self, connection: Connection, tables: list[str], changes: Mapping[str, object]) -> None:
        assignments = ", ".join(f"{column} = %s" for column in changes)
        sql = f"UPDATE {PROGRESS} SET {assignments} WHERE {_OURS} AND table_name IN %s AND token = %s"
        if connection.execute(sql, *changes.values(), *self._stream, tables, self._lease.token) != len(tables):
            raise LeaseError(
                "another run has taken over, so this one wrote nothing", table=tables[0] if len(tables) == 1 else None
            )

    def _tokens(self, tables: Collection[str]) -> dict[str, str | None]:
        sql = f"SELECT table_name, token FROM {PROGRESS} WHERE {_OURS} AND table_name IN %s"
        return dict(self._connection.query(sql, *self._stream, [*tables]))


def phases(connection: Connection, workflow: str, tables: Collection[str]) -> dict[str, dict[str, str]]:
    """For each table, the phase of every source that has begun to copy it."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    sql = f"SELECT table_name, source_shard, phase FROM {PROGRESS}"
    sql += " WHERE workflow = %s AND table_name IN %s AND phase IS NOT NULL"
    for table, source, phase in connection.query(sql, workflow, [*tables]) if tables else ():
        found[table][source] = phase
    return found


def horizon_of(connection: Connection, table: str, source: str | None) -> str | None:
    sql = f"SELECT horizon FROM {PROGRESS} WHERE table_name = %s AND source_shard = %s AND phase IS NOT NULL"
    horizon: str | None = connection.value(sql, table, source)
    return horizon


def forget(connection: Connection, table: str, own_token: str) -> None:
    """The table's rows are gone: void every stream's progress, and shut out those that are writing."""
    sql = f"UPDATE {PROGRESS} SET phase = NULL, token = IF(token = %s, token, NULL)"
    sql += " WHERE table_name = %s AND phase IS NOT NULL"
    connection.execute(sql, own_token, table)


@lru_cache(maxsize=4096)
def _layout(text: str) -> Table:
    return Table.from_json(json.loads(text))
