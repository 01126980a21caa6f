"""Take a move's rows out of a table that is in use, in small transactions that set off no cascade and no trigger."""

import time
from collections.abc import Callable, Collection, Iterator

import pyarrow as pa
from tenacity import Retrying, stop_after_attempt

from shardferry.connectors.fence import Pace, retired_name
from shardferry.connectors.mysql import catalog, table_names, values
from shardferry.connectors.mysql.connection import DEADLOCK, DUPLICATE_KEY, Connection, retry_if_code
from shardferry.connectors.mysql.fence import flag
from shardferry.connectors.mysql.fence.stream_guard import announce_stream, require_stream_may_write
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.shared.entries import Entry, add_entry, changing_entries, delete_entries, read_entries
from shardferry.connectors.mysql.shared.fitness import require_no_trigger
from shardferry.connectors.mysql.shared.guard import RowGuard
from shardferry.connectors.mysql.shared.ownership import OwnRows
from shardferry.connectors.mysql.shared.paging import moving_keys
from shardferry.errors import ServerError, TableError, blaming
from shardferry.model.moving_rows import MovingRows
from shardferry.model.schema import Table
from shardferry.model.workflow import Workflow
from shardferry.sharding.moving_buckets import overlap

_KEYS_PER_PAGE = 20_000
_ATTEMPTS = 5
_DROP_SECONDS = 30


class SharedTables:
    """The SharedRows protocol, on the connection of a workflow's fence. Its foreign key checks are off."""

    def __init__(
        self, connection: Connection, writer: Workflow, guard: RowGuard, drop: Callable[[str, float], None]
    ) -> None:
        self._connection, self._writer, self._guard, self._drop = connection, writer, guard, drop
        self.keep_returned, self.fence_for_good = guard.keep_returned, guard.fence_for_good
        self.has_lasting_fence, self.remove_lasting_fence = guard.has_lasting_fence, guard.remove_lasting_fence

    def fenced(self) -> dict[str, MovingRows]:
        return self._children_first(self._guard.own("fenced"), str)

    def kept(self) -> dict[str, MovingRows]:
        entries = [entry for entry in read_entries(self._connection, "kept") if entry.is_of(self._writer)]
        found = self._children_first(entries, retired_name)
        return {
            table: moving.with_parents_named({link.parent: retired_name(link.parent) for link in moving.links})
            for table, moving in found.items()
        }

    def obstacles(self, tables: Collection[str], *, keep: bool) -> Iterator[TableError]:
        fenced = {entry.table for entry in self._guard.own("fenced") if entry.moving}
        standing = dict(flag.triggers(self._connection, self._writer.name))
        for name in sorted(fenced - table_names.existing(self._connection, fenced)):
            if now := standing.get(flag.trigger_name(self._writer.name, name, "INSERT")):
                yield TableError(
                    f"it has been renamed to {now}",
                    remedy="Give it its name back until the move has ended.",
                    table=name,
                )
        for name in (name for name in self.fenced() if name in tables):
            try:
                with blaming(name):
                    require_no_trigger(self._connection, name)
                    if keep:
                        self._require_room(name)
            except TableError as error:
                yield error

    def remove_rows(self, table: str, pace: Pace, *, keep: bool) -> int:
        moving = self.fenced()[table]
        announce_stream(self._connection, self._writer.name)
        with blaming(table):
            described = self._describe(table)
            own, count = OwnRows(self._connection, described, moving), 0
            for keys in self._batches(described, moving, pace, own.orphans):
                with changing_entries(self._connection):
                    if keep:
                        self._make_room(table, moving)
                    retrying = Retrying(retry=retry_if_code(DEADLOCK), stop=stop_after_attempt(_ATTEMPTS), reraise=True)
                    count += retrying(self._remove, own, keys, keep=keep)
        return count

    def drop_kept_rows(self, table: str, pace: Pace) -> None:
        connection, name, moving = self._connection, retired_name(table), self.kept()[table]
        with blaming(name):
            described = self._describe(name)
            for keys in self._batches(described, moving, pace, lambda: None):
                for condition in values.matching(described.key_columns, keys):
                    connection.execute(f"DELETE FROM {quote(name)} WHERE {condition}")
            with changing_entries(connection):
                entries = [entry for entry in read_entries(connection, "kept") if entry.table == table]
                ours = [entry for entry in entries if entry.is_of(self._writer)]
                if ours == entries and not connection.query(f"SELECT 1 FROM {quote(name)} LIMIT 1"):
                    self._drop(name, time.monotonic() + _DROP_SECONDS)
                delete_entries(connection, ours)
                self._guard.drop_if_unused(time.monotonic() + _DROP_SECONDS)

    def _batches(
        self, table: Table, moving: MovingRows, pace: Pace, last: Callable[[], pa.Table | None]
    ) -> Iterator[pa.Table]:
        """Each batch is followed by a pause as long as it took, which leaves the application half of the time."""
        cursor = None
        while True:
            keys, cursor = moving_keys(self._connection, table.name, table.key_columns, moving, cursor, _KEYS_PER_PAGE)
            if cursor is None and (more := last()):
                keys = pa.concat_tables([keys, more])
            while keys.num_rows:
                size = pace(keys.num_rows)
                began = time.monotonic()
                yield keys[:size]
                time.sleep(time.monotonic() - began)
                keys = keys[size:]
            if cursor is None:
                return

    def _remove(self, own: OwnRows, keys: pa.Table, *, keep: bool) -> int:
        connection, table = self._connection, own.table
        name, columns = quote(table.name), ", ".join(quote(each.name) for each in table.columns if not each.generated)
        with connection.transaction():
            require_stream_may_write(connection, table.name)
            # Asked again, since a key that was listed a while ago may be a resident row's by now.
            ours = own.among(keys)
            for condition in values.matching(table.key_columns, ours) if keep else ():
                self._copy(table, f"({columns}) SELECT {columns} FROM {name} WHERE {condition}")
            count = own.delete(ours)
            require_no_trigger(connection, table.name)
        return count

    def _copy(self, table: Table, rows: str) -> None:
        old = retired_name(table.name)
        try:
            self._connection.execute(f"INSERT INTO {quote(old)} {rows}")
        except ServerError as error:
            if error.code != DUPLICATE_KEY:
                raise
            cause = f"{old} has a row from an earlier move with the same key or unique value: {error.cause}"
            raise TableError(cause, remedy="Delete that row from it, and run the command again.") from error

    def _make_room(self, table: str, moving: MovingRows) -> None:
        """The entry comes first: a table without one would pass for the user's."""
        connection, old = self._connection, retired_name(table)
        is_there = bool(table_names.existing(connection, [old]))
        if not is_there:
            delete_entries(connection, [entry for entry in read_entries(connection, "kept") if entry.table == table])
        add_entry(connection, "kept", self._writer, table, moving)
        if not is_there:
            connection.execute(f"CREATE TABLE {quote(old)} LIKE {quote(table)}")

    def _require_room(self, table: str) -> None:
        """Several moves share an `_old` table, if each can later drop its own rows from it."""
        connection, old, moving = self._connection, retired_name(table), self.fenced()[table]
        if (there := catalog.describe(connection, connection.database, old)) is None:
            return
        entries = [entry for entry in read_entries(connection, "kept") if entry.table == table]
        others = [e for e in entries if not e.is_of(self._writer) and e.moving and overlap(e.moving, moving)]
        if others:
            why = f"holds rows of workflow {others[0].workflow}, which could not be told from these"
        elif not entries:
            why = "was not made by a rebalance"
        elif there.columns != self._describe(table).columns:
            why = "has other columns, and holds the rows that an earlier rebalance took out"
        else:
            return
        raise TableError(
            f"the name {old} is taken by a table that {why}",
            remedy="Rename that table, or drop it if its rows are not needed.",
        )

    def _describe(self, name: str) -> Table:
        table = catalog.describe(self._connection, self._connection.database, name)
        if table is None or not table.key:
            raise TableError(
                "it has been dropped, or has lost its key", remedy="Restore it, and run the command again."
            )
        return table

    def _children_first(self, entries: list[Entry], name_of: Callable[[str], str]) -> dict[str, MovingRows]:
        """Of the tables that exist, and whose ancestors do: no other row can be told to have moved."""
        found = {entry.table: entry.moving for entry in entries if entry.moving}
        names = {name: [name, *(link.parent for link in moving.links)] for name, moving in found.items()}
        present = table_names.existing(
            self._connection, {name_of(each) for family in names.values() for each in family}
        )
        usable = (name for name in found if present >= {*map(name_of, names[name])})
        return {name: found[name] for name in sorted(usable, key=lambda name: (-len(names[name]), name))}
