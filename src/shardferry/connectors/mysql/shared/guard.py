"""Install and remove the triggers that fence some rows: a move's own, and those that outlive completed moves."""

from collections.abc import Callable, Collection, Mapping

from shardferry.connectors.mysql import table_names
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.fence import flag
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.objects.reading import all_triggers
from shardferry.connectors.mysql.own_tables import ensure_table
from shardferry.connectors.mysql.shared.conditions import moving_state
from shardferry.connectors.mysql.shared.entries import (
    ENTRIES,
    Entry,
    Kind,
    add_entry,
    changing_entries,
    delete_entries,
    fenced_rows,
    read_entries,
    still_gone,
)
from shardferry.connectors.mysql.shared.fitness import changed_rows
from shardferry.connectors.mysql.shared.ownership import CREATE_ORPHANS, ORPHANS
from shardferry.connectors.mysql.shared.triggers import LEFT_PREFIX, fence_triggers, left_triggers
from shardferry.connectors.mysql.target import records
from shardferry.errors import ConfigError, TableError, blaming
from shardferry.model.moving_rows import MovingRows
from shardferry.model.workflow import Workflow

# Runs a DDL statement on a table that is in use, before a deadline.
RunDDL = Callable[[str, str, float], None]
_NOTES_AT_ONCE = 5000


class RowGuard:
    """The triggers of one workflow's fence in a shared database, and the entries that say which rows they guard."""

    def __init__(self, connection: Connection, writer: Workflow, run_ddl: RunDDL) -> None:
        self._connection, self._writer, self._ddl = connection, writer, run_ddl

    def require_as_configured(self, *, is_shared: bool) -> None:
        """Taken for a database of the move's own, a shared one would lose its resident rows with its tables."""
        connection, writer = self._connection, self._writer
        if is_shared:
            is_changed = not self.own("fenced") and self._guards_whole_tables()
        else:
            kept = (entry for entry in read_entries(connection, "kept") if entry.is_of(writer))
            is_changed = bool(self.own("fenced") or any(kept))
        if is_changed:
            some, all_ = "only some rows", "whole tables"
            raise ConfigError(
                f"in {connection.endpoint} the move began with {all_ if is_shared else some}, and the config now moves"
                f" {some if is_shared else all_}",
                remedy="Restore its `tenants` and its keyspaces.",
            )

    def _guards_whole_tables(self) -> bool:
        """For a fence that has no entries. An open one has no triggers, but a target has its tables' records."""
        connection, stream = self._connection, self._writer.name
        if flag.triggers(connection, stream):
            return True
        is_open = flag.is_closed(connection, stream) is False
        has_records = is_open and bool(table_names.existing(connection, [records.TABLES]))
        return has_records and bool(records.read_records(connection, "workflow = %s", stream))

    def install(self, tables: Collection[str], moving: Mapping[str, MovingRows | None], deadline: float) -> None:
        """A target keeps the guard of every table that has been copied into it, so that `cancel` finds those rows."""
        connection, writer = self._connection, self._writer
        fenced = fenced_rows(connection, writer.name)
        for table in {*tables} - fenced.keys() - moving.keys():
            raise TableError("the config does not say which of its rows move", remedy="Restore it.", table=table)
        changed = [table for table in tables if table in fenced and moving.get(table, fenced[table]) != fenced[table]]
        if changed and (flag.is_closed(connection, writer.name) or not writer.is_reverse):
            raise changed_rows(changed[0])
        self.release([*changed, *(fenced.keys() - {*tables} if writer.is_reverse else ())], deadline)
        for table in tables:
            add_entry(connection, "fenced", writer, table, moving.get(table, fenced.get(table)))
        fenced = fenced_rows(connection, writer.name)
        if any(rows and rows.links for rows in fenced.values()):
            ensure_table(connection, ORPHANS, CREATE_ORPHANS)
        wanted = fence_triggers(writer.name, {name: fenced[name] for name in table_names.existing(connection, fenced)})
        missing = sorted(wanted.keys() - flag.triggers(connection, writer.name))
        if flag.is_closed(connection, writer.name) is False:
            for table in dict.fromkeys(table for _, table in missing):
                self._require_names(table, fenced[table])
        for name, table in missing:
            self._ddl(wanted[name, table], table, deadline)

    def _require_names(self, table: str, moving: MovingRows | None) -> None:
        """The server takes a trigger that names a missing ancestor or column, and then fails every write."""
        assert moving is not None
        with blaming(table, "The fence's triggers need that name. Give it back, and run the command again."):
            self._connection.query(f"SELECT {moving_state(moving, table)} FROM {quote(table)} LIMIT 0")

    def release(self, tables: Collection[str], deadline: float) -> None:
        """Stop guarding these tables. Rows that had left before this move brought them back are refused again."""
        connection = self._connection
        delete_entries(connection, [entry for entry in self.own("returned") if entry.table in tables])
        self.update_left(deadline)
        for name, table in sorted(flag.triggers(connection, self._writer.name)):
            if table in tables:
                self._ddl(f"DROP TRIGGER IF EXISTS {name}", table, deadline)
        delete_entries(connection, [entry for entry in self.own("fenced") if entry.table in tables])

    def remove(self, deadline: float) -> None:
        connection = self._connection
        self.release({entry.table for entry in self.own("fenced", "returned")}, deadline)
        if table_names.existing(connection, [ORPHANS]):
            sql = (
                f"DELETE FROM {ORPHANS} WHERE stream = %s ORDER BY openings, table_name, row_id LIMIT {_NOTES_AT_ONCE}"
            )
            while connection.execute(sql, self._writer.name):
                pass
            if not read_entries(connection, "fenced"):
                self._ddl(f"DROP TABLE IF EXISTS {ORPHANS}", ORPHANS, deadline)
        self.drop_if_unused(deadline)

    def let_return(self, moving: Mapping[str, MovingRows | None], deadline: float) -> None:
        """Have the fences of completed moves pass these rows. Call it once this move's own fence refuses them."""
        left = {entry.table for entry in read_entries(self._connection, "left", "unfenced")}
        for table in left & moving.keys():
            add_entry(self._connection, "returned", self._writer, table, moving[table])
        self.update_left(deadline)

    def keep_returned(self, deadline: float) -> None:
        """Make `let_return` last, and drop the fences that it leaves with nothing to refuse."""
        with changing_entries(self._connection):
            connection = self._connection
            if returned := self.own("returned"):
                connection.execute(f"UPDATE {ENTRIES} SET stream = '' WHERE id IN %s", [each.id for each in returned])
            entries = [
                each
                for each in read_entries(connection, "left", "unfenced", "returned")
                if each.kind != "returned" or not each.stream
            ]
            delete_entries(
                connection, [each for each in entries if each.kind != "returned" and _is_spent(each, entries)]
            )
            self.update_left(deadline)

    def fence_for_good(self, refusal: str, deadline: float) -> None:
        with changing_entries(self._connection):
            for entry in self.own("fenced"):
                if entry.moving:
                    add_entry(self._connection, "left", self._writer, entry.table, entry.moving, refusal)
            self.update_left(deadline)

    def has_lasting_fence(self) -> bool:
        return bool(self._left())

    def remove_lasting_fence(self, deadline: float) -> None:
        """The triggers go first, so that a rerun still finds something to do."""
        with changing_entries(self._connection):
            self.update_left(deadline, without=self._left())
            for entry in self._left():
                self._connection.execute(f"UPDATE {ENTRIES} SET kind = 'unfenced' WHERE id = %s", entry.id)
            self.update_left(deadline)

    def update_left(self, deadline: float, without: Collection[Entry] = ()) -> None:
        """Give each table the triggers that its `left` and `returned` entries call for. The new ones come first."""
        connection = self._connection
        entries = [entry for entry in read_entries(connection, "left", "returned") if entry not in without]
        tables = table_names.existing(connection, {entry.table for entry in entries if entry.kind == "left"})
        wanted = left_triggers(entry for entry in entries if entry.table in tables)
        present = {name: table for name, table, *_ in all_triggers(connection) if name.startswith(LEFT_PREFIX)}
        for name, table in sorted(each for each in wanted if each[0] not in present):
            self._ddl(wanted[name, table], table, deadline)
        for name in sorted(present.keys() - {name for name, _ in wanted}):
            self._ddl(f"DROP TRIGGER IF EXISTS {name}", present[name], deadline)
        if not without:
            delete_entries(connection, [entry for entry in entries if not entry.stream and entry.table not in tables])

    def drop_if_unused(self, deadline: float) -> None:
        connection = self._connection
        if table_names.existing(connection, [ENTRIES]) and not connection.query(f"SELECT 1 FROM {ENTRIES} LIMIT 1"):
            self._ddl(f"DROP TABLE IF EXISTS {ENTRIES}", ENTRIES, deadline)

    def own(self, *kinds: Kind) -> list[Entry]:
        """Of a move that is under way. Only one of a name can be, in one database."""
        return [entry for entry in read_entries(self._connection, *kinds) if entry.stream == self._writer.name]

    def _left(self) -> list[Entry]:
        return [entry for entry in read_entries(self._connection, "left") if entry.is_of(self._writer)]


def _is_spent(left: Entry, entries: list[Entry]) -> bool:
    """Whether later moves have brought back all of its rows. An `unfenced` one is of no use once any are back."""
    later = [
        each.moving for each in entries if each.kind == "returned" and each.table == left.table and each.id > left.id
    ]
    rows = left.moving
    assert rows is not None
    if left.kind == "unfenced":
        return still_gone(left, entries) != rows
    if None in later or rows in later:
        return True
    return all(each and rows.is_comparable(each) for each in later) and still_gone(left, entries) is None
