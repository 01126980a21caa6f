"""Which rows of a table in use are a stream's to change: the moving rows, and no resident row.

A child moves if its parent does. But tables are written apart, so on the target a child can come before its parent or
outlast it, and would then look like a resident orphan. Such children are noted in a table of ours, in the transaction
that makes them so. The notes lapse when the fence opens, since the drain has by then given each its parent.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.mysql import catalog, values
from shardferry.connectors.mysql.ancestors import descending_from
from shardferry.connectors.mysql.connection import NO_SUCH_TABLE, Connection, encode, ignoring
from shardferry.connectors.mysql.definition import key_index
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.own_tables import FENCE
from shardferry.connectors.mysql.shared.conditions import moving_state
from shardferry.connectors.mysql.shared.entries import fenced_rows
from shardferry.errors import TableError
from shardferry.model.moving_rows import MovingRows
from shardferry.model.schema import OWN_PREFIX, Column, Table, rows_of, show_row, values_of

ORPHANS = f"{OWN_PREFIX}orphans"
CREATE_ORPHANS = f"""CREATE TABLE IF NOT EXISTS {ORPHANS} (
  stream VARBINARY(255) NOT NULL,
  openings BIGINT NOT NULL,
  table_name VARBINARY(255) NOT NULL,
  row_id BINARY(32) NOT NULL,
  row_key MEDIUMTEXT NOT NULL,
  PRIMARY KEY (stream, openings, table_name, row_id)
) ENGINE=InnoDB DEFAULT CHARSET=ascii"""
# The field that has `moving_state`.
STATE = "\0state"
_IDS_AT_ONCE = 2000
_Values = tuple[bytes | None, ...]


class OwnRows:
    """The rows of one table that belong to the workflow which the connection has announced, during one write."""

    def __init__(self, connection: Connection, table: Table, moving: MovingRows) -> None:
        self._connection, self.table, self.moving = connection, table, moving
        # A note holds for a key together with its parent, so that it cannot pass to a resident row that takes the key.
        self._identity = (*table.key_columns, *table.select(moving.own_columns))
        # By the columns that children refer to: the values of the rows that were here and have been deleted, of
        # those that have been added, and of those among them that have all their ancestors.
        self._deleted: dict[tuple[str, ...], set[_Values]] = defaultdict(set)
        self._added: dict[tuple[str, ...], set[_Values]] = defaultdict(set)
        self._rooted: dict[tuple[str, ...], set[_Values]] = defaultdict(set)

    def select(self, columns: Iterable[Column], rest: str) -> pa.Table:
        """These columns, and what `mask` needs."""
        listed = [*dict.fromkeys([*columns, *self._identity])]
        fields, name = [*values.fields(listed), STATE], self.table.name
        sql = f"SELECT {values.select_list(listed)}, {moving_state(self.moving, name)} FROM {quote(name)} {rest}"
        return pa.concat_tables([rows_of(fields, []), *self._connection.select(sql, fields)])

    def mask(self, rows: pa.Table) -> pa.Array:
        """Which of some rows from `select` are ours."""
        is_moving = pc.equal(rows[STATE], b"1").fill_null(False).combine_chunks()
        if not self.moving.links or not is_moving.false_count:
            return is_moving
        noted = self._noted(rows.filter(pc.invert(is_moving)))
        return pc.or_(is_moving, pa.array([id in noted for id in self._ids(rows)], pa.bool_()))

    def among(self, keys: pa.Table) -> pa.Table:
        """Those of the keys that are ours. It locks nothing, so that no resident row is ever locked in passing."""
        found = self._matching(self.table.key_columns, keys, ())
        return found.filter(self.mask(found))

    def lock(self, keys: pa.Table, columns: Iterable[Column]) -> pa.Table:
        """As `select`, for rows of ours."""
        hint = f"FORCE INDEX ({self._key_index})" if self._key_index else ""
        return self._matching(self.table.key_columns, keys, [*columns], hint=hint, lock="FOR UPDATE")

    def delete(self, keys: pa.Table) -> int:
        """Rows of ours. Returns how many there were."""
        name, connection = quote(self.table.name), self._connection
        if connection.is_mariadb or not self._key_index:
            # MariaDB's DELETE takes no hint, and only a single key is sure to be looked up.
            hint, batches = "", [keys[at : at + 1] for at in range(keys.num_rows)]
        else:
            hint, batches = f"/*+ INDEX({name} {self._key_index}) */", [keys]
        conditions = (each for batch in batches for each in values.matching(self.table.key_columns, batch))
        return sum(connection.execute(f"DELETE {hint} FROM {name} WHERE {each}") for each in conditions)

    @cached_property
    def _key_index(self) -> str | None:
        """Quoted. Given many keys, the server may scan the table instead, and lock each resident row as it passes."""
        # `self.table` is the other side's, where a unique key may have another name.
        shown = catalog.show_create(self._connection, self._connection.database, self.table.name)
        index = shown and key_index(replace(self.table, definition=shown[0]))
        # A name could end the hint's comment.
        return quote(index.name) if index and "*/" not in index.name + self.table.name else None

    def orphans(self) -> pa.Table:
        """Our rows that have no moving parent, and so are on no page of the moving rows."""
        if not self.moving.links:
            return rows_of(self.table.key, [])
        noted = self._connection.column(f"SELECT row_key FROM {ORPHANS} WHERE {self._notes}")
        found = self.among(rows_of(self.table.key, [tuple(map(bytes.fromhex, json.loads(key))) for key in noted]))
        return found.filter(pc.not_equal(found[STATE], b"1").fill_null(True)).select(self.table.key)

    def before_deleting(self, keys: pa.Table) -> None:
        if not (self.moving.links or self._descendants):
            return
        rows = self._matching(self.table.key_columns, keys, self._referred_columns)
        for names in self._referred:
            gone = {*values_of(rows, names)}
            self._deleted[names] |= gone - self._added[names]
            self._rooted[names] -= gone
        for ids in _in_batches(self._noted(rows)) if self.moving.links else ():
            self._connection.execute(f"DELETE FROM {ORPHANS} WHERE {self._notes} AND row_id IN ({ids})")

    def after_adding(self, keys: pa.Table) -> None:
        """Raises TableError if one of the rows is not among the moving ones here."""
        rows = self._matching(self.table.key_columns, keys, self._referred_columns)
        self._require_moving(rows)
        self._note(rows.filter(rows[STATE].is_null()))
        for names in self._referred:
            self._added[names].update(values_of(rows, names))
            self._rooted[names].update(values_of(rows.filter(rows[STATE].is_valid()), names))

    def after_writing(self) -> None:
        """Note the rows below that have lost their moving ancestor. Raises TableError if a resident one has got one."""
        for names in self._referred:
            self._note_descendants(names, self._deleted[names] - self._rooted[names])
            self._require_no_resident_child(names, self._added[names] - self._deleted[names])
            self._note_descendants(names, self._added[names] - self._rooted[names])

    def _require_moving(self, rows: pa.Table) -> None:
        if not (wrong := rows.filter(pc.equal(rows[STATE], b"0"))).num_rows:
            return
        row = f"the row with {show_row(wrong, values.fields(self._identity))}"
        if self.moving.links:
            parent = self.moving.links[0].parent
            cause = f"{row} would get a resident row of {parent} as its parent, since the two parents' keys collide"
            raise TableError(cause, remedy=f"Give one of the two rows of {parent} another key.")
        cause = f"{row} would be a resident row in {self._connection.endpoint}, and none of the moving rows"
        raise TableError(cause, remedy="Correct its sharding value, or write it on the shard that owns that value.")

    def _require_no_resident_child(self, names: tuple[str, ...], new: set[_Values]) -> None:
        for child, rows in self._below(names, new, only_children=True):
            noted = child._noted(rows)
            if (resident := rows.filter(pa.array([id not in noted for id in child._ids(rows)], pa.bool_()))).num_rows:
                shown = show_row(resident, values.fields(child._identity))
                raise TableError(
                    f"the resident orphan in {child.table.name} with {shown} would get a moving row as its parent",
                    remedy=f"Delete that row in {self._connection.endpoint}, or give it a parent.",
                )

    def _note_descendants(self, names: tuple[str, ...], parents: set[_Values]) -> None:
        for descendant, rows in self._below(names, parents, only_children=False):
            descendant._note(rows)

    def _below(
        self, names: tuple[str, ...], parents: set[_Values], *, only_children: bool
    ) -> Iterator[tuple["OwnRows", pa.Table]]:
        """By table, the rows that descend from those of ours with these values."""
        connection, wanted = self._connection, [each for each in parents if None not in each]
        for name, moving, level in self._descendants if wanted else ():
            link = moving.links[level]
            if self._names(link.parent_columns) != names or (only_children and level):
                continue
            referring = [replace(column, name=its) for column, its in zip(self.table.select(names), link.columns)]
            for condition in values.matching(referring, rows_of(link.columns, wanted)):
                where = f"WHERE {descending_from(moving.links[:level], condition)}"
                with ignoring(NO_SUCH_TABLE):  # Its own stream reports that.
                    is_any = connection.query(f"SELECT 1 FROM {quote(name)} {where} LIMIT 1")
                    if is_any and (table := catalog.describe(connection, connection.database, name)):
                        descendant = OwnRows(connection, table, moving)
                        yield descendant, descendant.select((), where)

    def _matching(
        self, by: Sequence[Column], wanted: pa.Table, columns: Sequence[Column], hint: str = "", lock: str = ""
    ) -> pa.Table:
        found = [self.select(columns, f"{hint} WHERE {condition} {lock}") for condition in values.matching(by, wanted)]
        return pa.concat_tables(found) if found else self.select(columns, "LIMIT 0")

    def _note(self, rows: pa.Table) -> None:
        keys = (json.dumps([(value or b"").hex() for value in key]) for key in values_of(rows, self.table.key))
        notes = [(*self._place, bytes.fromhex(id), key) for id, key in zip(self._ids(rows), keys)]
        for start in range(0, len(notes), _IDS_AT_ONCE):
            batch = notes[start : start + _IDS_AT_ONCE]
            self._connection.execute(f"INSERT IGNORE INTO {ORPHANS} VALUES {','.join(['%s'] * len(batch))}", *batch)

    def _noted(self, rows: pa.Table) -> set[str]:
        with ignoring(NO_SUCH_TABLE):  # No fence has been installed yet.
            sql = f"SELECT LOWER(HEX(row_id)) FROM {ORPHANS} WHERE {self._notes} AND row_id IN"
            return {id for ids in _in_batches(self._ids(rows)) for id in self._connection.column(f"{sql} ({ids})")}
        return set()

    def _ids(self, rows: pa.Table) -> list[str]:
        return [
            hashlib.sha256(repr(row).encode()).hexdigest() for row in values_of(rows, values.fields(self._identity))
        ]

    @cached_property
    def _place(self) -> tuple[str, int, str]:
        """The stream, how often its fence has opened, and the table."""
        stream = self._connection.value("SELECT @shardferry_stream")
        openings = self._connection.value(f"SELECT ticks FROM {FENCE} WHERE stream = %s", stream)
        return stream, int(openings or 0), self.table.name

    @cached_property
    def _notes(self) -> str:
        stream, openings, table = self._place
        return f"stream = X'{encode(stream).hex()}' AND openings = {openings} AND table_name = X'{encode(table).hex()}'"

    @cached_property
    def _descendants(self) -> list[tuple[str, MovingRows, int]]:
        """The tables whose rows move with this one's, each with the level at which this one is its ancestor."""
        fenced = fenced_rows(self._connection, self._place[0])
        return [
            (name, moving, level)
            for name, moving in fenced.items()
            if moving
            for level, link in enumerate(moving.links)
            if link.parent == self.table.name
        ]

    @cached_property
    def _referred(self) -> set[tuple[str, ...]]:
        return {self._names(moving.links[level].parent_columns) for _, moving, level in self._descendants}

    @property
    def _referred_columns(self) -> tuple[Column, ...]:
        return self.table.select(name for names in self._referred for name in names)

    def _names(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(column.name for column in self.table.select(names))


def _in_batches(ids: Iterable[str]) -> Iterator[str]:
    listed = [f"X'{id}'" for id in ids]
    return (",".join(listed[start : start + _IDS_AT_ONCE]) for start in range(0, len(listed), _IDS_AT_ONCE))
