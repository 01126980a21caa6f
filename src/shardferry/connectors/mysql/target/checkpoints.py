"""The checkpoint rows of one stream, in the target database, and the claims on them."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from shardferry.connectors.damage import Damage
from shardferry.connectors.marks import Mark, taken_by_namesake
from shardferry.connectors.mysql import table_names
from shardferry.connectors.mysql.connection import NO_SUCH_TABLE, Connection, ignoring
from shardferry.connectors.mysql.fence.stream_guard import require_stream_may_write
from shardferry.connectors.mysql.own_tables import CHECKPOINTS, ensure_table
from shardferry.connectors.mysql.target import restores
from shardferry.connectors.mysql.target.lease import Lease
from shardferry.connectors.mysql.target.naming import SEPARATOR, Place, place_of
from shardferry.errors import LeaseError, ServerError, TableError
from shardferry.formatting import shard_text
from shardferry.model.checkpoint import Checkpoint
from shardferry.model.schema import Table
from shardferry.model.stored import from_stored, to_stored
from shardferry.model.workflow import Shard

FORMAT = 2
# A row without a phase is a claim on a table whose copy has not begun.
_CREATE = f"""CREATE TABLE IF NOT EXISTS {CHECKPOINTS} (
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
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC"""
# The stored names of the fields of a checkpoint that share the column `state`.
_STATE = ("fingerprint", "generation", "clock", "cursor", "is_recopy", "scanned", "rows", "bytes")
# The name of `clock` in a sealed checkpoint: see `fence/sealing.py`.
SEALED_CLOCK = "sealed_clock"
_REPLACED = "the table on the target was restored or rebuilt without its checkpoint"
# In place of a fingerprint. No table has it, so its stream copies the table again.
OUTDATED = "outdated"
_OURS = "workflow = %s AND source_shard = %s"


def check_format(found: int) -> None:
    if found > FORMAT:
        raise ServerError(
            f"the target's progress is in format {found}, and this version of shardferry reads up to {FORMAT}",
            remedy="Upgrade shardferry.",
        )


class _Row(NamedTuple):
    """A checkpoint as the target has it."""

    checkpoint: Checkpoint
    # The text of the column `state`.
    state: str
    mark: Mark | None
    created: restores.Created | None


class CheckpointTable:
    """One stream's checkpoints. A commit must find both its claim, and the checkpoint that it started from.

    It goes by the source's names of tables. The rows have the target's, and an origin as their `source_shard`.
    """

    def __init__(
        self, connection: Connection, lease: Lease, workflow: str, source: str, target: Shard, mark: Mark | None
    ) -> None:
        """A reverse stream has no `mark`: the tables that it writes are the user's, and are never copied anew."""
        self._connection, self._lease, self._mark = connection, lease, mark
        self._workflow, self._source, self._target, self._renames = workflow, source, target.name, target.renames
        self._saved: dict[str, _Row] = {}
        # Written in a transaction that has yet to commit.
        self._written: dict[str, _Row] = {}
        # The tables that were last seen to have been replaced without their checkpoints.
        self.damaged: dict[str, Damage] = {}
        ensure_table(connection, CHECKPOINTS, _CREATE)
        self._require_same_shard(workflow)

    def read(self) -> dict[str, Checkpoint]:
        self.damaged = {}
        return self._usable(self._rows(None))

    def _rows(self, tables: Collection[str] | None) -> dict[str, _Row]:
        """The stored checkpoints, except those of tables that have been dropped from the target."""
        where, arguments = self._all_rows() if tables is None else self._rows_of(tables)
        rows = self._connection.query(
            f"SELECT source_shard, table_name, format, phase, position, horizon, state, layout FROM {CHECKPOINTS}"
            f" WHERE {where} AND phase IS NOT NULL",
            *arguments,
        )
        present = table_names.existing(self._connection, {row[1] for row in rows})
        found = {}
        for origin, table, version, phase, position, high_watermark, state, schema in rows:
            check_format(int(version))
            # After an edit of `rename`, the table here can hold the rows of another source table than the config says.
            if table in present and self.place(name := parse_table(schema).name) == (origin, table):
                values = parse_state(state)
                mark, created = values.pop("mark", None), values.pop("created", None)
                values.update(phase=phase, table=parse_table(schema), position=position, horizon=high_watermark)
                checkpoint = from_stored(Checkpoint, values)
                found[name] = _Row(checkpoint, state, mark and Mark(*mark), created and restores.Created(*created))
        return found if tables is None else {name: found[name] for name in found.keys() & {*tables}}

    def place(self, table: str) -> Place:
        return place_of(self._renames, self._source, table)

    def feeding(self, tables: Collection[str]) -> set[str]:
        """The source tables whose rows this stream writes to these tables of the target."""
        if not (merged := self._renames.merged & {*tables}):
            return {*map(self._renames.on_source, tables)}
        members = {name for name in self._rows(None) if self.place(name).table in merged}
        return members | self.feeding({*tables} - merged)

    def _all_rows(self) -> tuple[str, tuple[object, ...]]:
        """A condition and its arguments, as `_rows_of`."""
        if not self._renames.merged:
            return _OURS, (self._workflow, self._source)
        return f"workflow = %s AND SUBSTRING_INDEX(source_shard, '{SEPARATOR}', 1) = %s", (self._workflow, self._source)

    def _rows_of(self, tables: Collection[str]) -> tuple[str, tuple[object, ...]]:
        """The condition for these tables' rows, and its arguments.

        A member's origin goes with one table, unless `rename` was edited, so each table has a term of its own.
        """
        plain, origins = [], defaultdict(list)
        for place in map(self.place, tables):
            if place.origin == self._source:
                plain.append(place.table)
            else:
                origins[place.table].append(place.origin)
        terms: list[tuple[str, object, object]] = [
            ("table_name = %s AND source_shard IN %s", *each) for each in origins.items()
        ]
        terms += [("source_shard = %s AND table_name IN %s", self._source, plain)] if plain else []
        where = " OR ".join(term[0] for term in terms)
        return f"workflow = %s AND ({where})", (self._workflow, *(value for term in terms for value in term[1:]))

    def _usable(self, rows: Mapping[str, _Row]) -> dict[str, Checkpoint]:
        """The checkpoints, except another move's and those of replaced tables, which are noted in `damaged`."""
        rows = {name: row for name, row in rows.items() if not self._is_another_moves(row)}
        watched = {name: row.created for name, row in rows.items() if row.created and self._mark}
        replaced = restores.compare(self._connection, self._renames, watched)[1] if watched else set()
        self.damaged = {name: damage for name, damage in self.damaged.items() if name not in rows}
        self.damaged |= {name: Damage(_REPLACED, rows[name].checkpoint) for name in replaced}
        return {name: row.checkpoint for name, row in rows.items() if name not in replaced}

    def require_own(self, table: str) -> None:
        if table in self._saved and self._is_another_moves(self._saved[table]):
            raise taken_by_namesake(self._workflow, table)

    def _is_another_moves(self, row: _Row) -> bool:
        return bool(self._mark and row.mark and not self._mark.is_same_move(row.mark))

    def claim(self, tables: Collection[str]) -> dict[str, Checkpoint | None]:
        if not tables:
            return {}
        tokens = self._tokens(tables)
        if new := [table for table in sorted(tables) if table not in tokens]:
            rows = [(self._workflow, *self.place(table), FORMAT, self._lease.token) for table in new]
            columns = "workflow, source_shard, table_name, format, token"
            self._connection.execute(
                f"INSERT IGNORE INTO {CHECKPOINTS} ({columns}) VALUES {','.join(['%s'] * len(rows))}", *rows
            )
        by_token = defaultdict(list)
        for table, token in tokens.items():
            by_token[token].append(table)
        for token, names in by_token.items():
            if token is not None:
                if self._lease.is_held(token):
                    continue
                self._lease.end_writer(token)
            where, arguments = self._rows_of(names)
            sql = f"UPDATE {CHECKPOINTS} SET token = %s WHERE {where} AND token <=> %s"
            self._connection.execute(sql, self._lease.token, *arguments, token)
        ours = [table for table, token in self._tokens(tables).items() if token == self._lease.token]
        stored = self._rows(ours) if ours else {}
        self._saved = {table: saved for table, saved in self._saved.items() if table not in ours} | stored
        found = self._usable(stored)
        return {table: found.get(table) for table in ours}

    def release(self, tables: Collection[str]) -> None:
        if tables:
            where, arguments = self._rows_of(tables)
            sql = f"UPDATE {CHECKPOINTS} SET token = NULL WHERE {where} AND token = %s"
            self._connection.execute(sql, *arguments, self._lease.token)

    def write(self, connection: Connection, checkpoints: Mapping[str, Checkpoint], written: Collection[str]) -> None:
        """Save checkpoints in the rows' transaction. That proves the claims, and locks them until the commit.

        `written` names the tables whose rows change in it. Without any, the fence is not asked: a cutover saves the
        checkpoints of the streams that it starts while it holds the fence's row itself.
        """
        self._lease.check()
        created = self._unreplaced(connection, checkpoints)
        # The tables of which only the position changes. Those that move alike share one UPDATE.
        only_moved = defaultdict(list)
        for table, new in checkpoints.items():
            self.require_own(table)
            saved = self._saved.get(table)
            state = {name: getattr(new, name) for name in _STATE} | {"mark": self._mark, "created": created.get(table)}
            row = self._written[table] = _Row(new, json.dumps(state), self._mark, created.get(table))
            old = saved and saved.checkpoint
            if saved and old and (saved.state, old.phase, old.table) == (row.state, new.phase, new.table):
                only_moved[old.phase, old.position, new.position, new.high_watermark].append(table)
                continue
            changes = {
                "target_shard": self._target,
                "format": FORMAT,
                "phase": new.phase,
                "position": new.position,
                "horizon": new.high_watermark,
                "state": row.state,
            }
            if not old or old.table != new.table:
                changes["layout"] = json.dumps(to_stored(new.table))
            found = {"phase": old.phase, "position": old.position, "state": saved.state} if saved and old else {}
            self._update(connection, [table], changes, found)
        for (phase, before, position, high_watermark), tables in only_moved.items():
            moved = {"position": position, "horizon": high_watermark}
            self._update(connection, tables, moved, {"phase": phase, "position": before})
            if before == position and (table := next((name for name in tables if name in written), "")):
                sign_transaction(connection, self._workflow, *self.place(table))
        if written:
            require_stream_may_write(connection, min(written))

    def committed(self, tables: Collection[str]) -> None:
        self._saved |= {table: self._written[table] for table in tables}
        for table in self.damaged.keys() & tables:
            del self.damaged[table]

    def forget_if_void(self, table: str) -> None:
        """Creating a table anew voids the checkpoint that was read with the claim, and a new placement outdates it."""
        if table not in self._saved:
            return
        if (row := self._rows([table]).get(table)) is None:
            del self._saved[table]
            self.damaged.pop(table, None)
        elif row.checkpoint == replace(self._saved[table].checkpoint, fingerprint=OUTDATED):
            self._saved[table] = row

    def _unreplaced(self, connection: Connection, checkpoints: Mapping[str, Checkpoint]) -> dict[str, restores.Created]:
        """The creation times to save with the checkpoints. Raises if a table was replaced since its last one."""
        saved = {name: self._saved.get(name) for name in checkpoints}
        begun = [name for name, row in saved.items() if row and row.checkpoint.clock != checkpoints[name].clock]
        remembered = {name: row and row.created for name, row in saved.items()}
        created, replaced = restores.compare(connection, self._renames, remembered, begun)
        if replaced and self._mark is None:
            raise TableError(
                "the source's table was restored or replaced, and may lack writes that were carried back",
                remedy="The move cannot be reversed any more. End it with `shardferry complete`.",
                table=min(replaced),
            )
        if replaced:
            raise LeaseError("it has been replaced on the target, so this run wrote nothing", table=min(replaced))
        return created

    def _require_same_shard(self, workflow: str) -> None:
        """Refuse shards whose URLs were swapped: each would resume from the other's checkpoints, and mix their rows."""
        sql = f"SELECT table_name, target_shard FROM {CHECKPOINTS}"
        sql += " WHERE workflow = %s AND target_shard <> %s AND phase IS NOT NULL"
        others = dict(self._connection.query(sql, workflow, self._target))
        present = table_names.existing(self._connection, others)
        for table, shard in others.items():
            if table in present:
                raise ServerError(
                    f"{self._connection.endpoint} was filled as {shard_text(shard)} of the target,"
                    f" and the config now has it as {shard_text(self._target)}",
                    remedy="Restore the shards' URLs in the config, or give this shard an empty database.",
                )

    def _update(
        self, connection: Connection, tables: list[str], changes: Mapping[str, object], found: Mapping[str, object]
    ) -> None:
        """`found` has the values that the rows must still hold."""
        assignments = ", ".join(f"{column} = %s" for column in changes)
        where, rows = self._rows_of(tables)
        sql = f"UPDATE {CHECKPOINTS} SET {assignments} WHERE {where} AND token = %s"
        sql += "".join(f" AND {column} <=> %s" for column in found)
        count, arguments = 0, (*changes.values(), *rows, self._lease.token, *found.values())
        # A dump that is being loaded may have dropped the checkpoint table, and not yet created it again.
        with ignoring(NO_SUCH_TABLE):
            count = connection.execute(sql, *arguments)
        if count != len(tables):
            raise LeaseError(
                "another run has taken over, or the target was restored, so this one wrote nothing",
                table=tables[0] if len(tables) == 1 else None,
            )

    def _tokens(self, tables: Collection[str]) -> dict[str, str | None]:
        where, arguments = self._rows_of(tables)
        rows = self._connection.query(
            f"SELECT source_shard, table_name, token FROM {CHECKPOINTS} WHERE {where}", *arguments
        )
        tokens = {Place(origin, table): token for origin, table, token in rows}
        return {table: tokens[place] for table in tables if (place := self.place(table)) in tokens}


def sign_transaction(connection: Connection, workflow: str, source: str, table: str) -> None:
    """Have the binlog show this transaction as ours. An UPDATE that changes nothing would not be logged."""
    sql = f"UPDATE {CHECKPOINTS} SET format = -format WHERE {_OURS} AND table_name = %s"
    for _ in range(2):  # The second one undoes the first.
        connection.execute(sql, workflow, source, table)


def parse_state(text: str) -> dict[str, Any]:
    """The fields in the column `state`."""
    return {"clock" if name == SEALED_CLOCK else name: value for name, value in json.loads(text).items()}


@lru_cache(maxsize=4096)
def parse_table(text: str) -> Table:
    """The table's schema, from the column `layout`."""
    return from_stored(Table, json.loads(text))
