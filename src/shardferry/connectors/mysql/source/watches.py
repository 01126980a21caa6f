"""Which row events matter to a table: its own, those that cascade into it, and those of the ancestors that place it.

Watches are stored in the table's `notes`, since the binlog names no columns and old events need the old schema.

A server also logs hidden columns, which its catalog leaves out. MySQL's generated primary key comes first. MariaDB's
come last: the period of a system-versioned table, then a hash for each long unique key. The columns behind functional
and FULLTEXT indexes are not logged.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from shardferry.connectors.mysql.binlog.gtids import Gtid
from shardferry.connectors.mysql.binlog.images import BIGINT, TIMESTAMP
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.definition import parse_definition
from shardferry.connectors.mysql.generated_keys import GENERATED_KEY
from shardferry.connectors.mysql.lexer import tokens_of
from shardferry.connectors.mysql.values import WIDE_CHARSETS, labels
from shardferry.errors import TableError
from shardferry.model.ancestry import Ancestry
from shardferry.model.schema import INTEGER_KINDS, Column, ForeignKey, Table
from shardferry.model.stored import from_stored, stored, to_stored

Describe = Callable[[str, str], Table | None]
_Names = tuple[str, ...]
_ALL_ACTIONS = ("insert", "update", "delete")


class Epoch(NamedTuple):
    """The watched table's columns from one DDL transaction on. Stored as a JSON list, in this order."""

    # None in the first epoch.
    since: Gtid | None
    # How many columns the table has, and which of them are watched.
    width: int
    ordinals: tuple[int, ...]
    # Each watched column's constant default, where one is known.
    defaults: tuple[str | None, ...]
    # The types of the hidden columns that are logged after the first `width`. None where the table's definition
    # was not seen: between two ALTERs, or by an earlier release.
    trailing: tuple[int, ...] | None = None


@stored("ancestry level is_cascade hides_orphans")
@dataclass(frozen=True)
class Descent:
    """How a watched event reaches a table that is placed by its parents: through the ancestor at `level`."""

    ancestry: Ancestry
    level: int
    # Whether the watched table is not that ancestor, but one whose changes cascade into it.
    is_cascade: bool = False
    # Whether the cascade can take the ancestor's rows from under their children, which no log then names.
    hides_orphans: bool = False


@stored("schema table names columns epochs actions child_columns sets_null until is_versioned descent")
@dataclass(frozen=True)
class Watch:
    """A table whose row events matter to a copied table, and the columns to read from them."""

    schema: str
    table: str
    # All of the watched table's columns, as of the last epoch. A generated key is among them even when hidden.
    names: tuple[str, ...]
    columns: tuple[Column, ...]
    epochs: tuple[Epoch, ...]
    actions: tuple[str, ...] = _ALL_ACTIONS
    # For a cascade, the columns of our table that hold the watched values. With no watched columns, the
    # values cannot be known, and an event only says that our table must be searched for orphans.
    child_columns: tuple[str, ...] = ()
    sets_null: bool = False
    # The DDL transaction that removed the cascade.
    until: Gtid | None = None
    # A system-versioned table logs a DELETE as an update that ends the row's period.
    is_versioned: bool = False
    # Set for a watch that finds the rows whose ancestor has changed. `child_columns` are then those of the ancestor,
    # or of the table just below it. Any further watched columns only tell whether an update matters.
    descent: Descent | None = None


def watches_for(
    schema: str, table: Table, describe: Describe, *, mariadb: bool, ancestry: Ancestry | None = None
) -> list[Watch]:
    """The table's watches, first that on the table itself. `table` and `describe` must show generated keys."""
    finder = _WatchFinder(describe, mariadb)
    watches = [finder.watch(schema, table, table.key, _ALL_ACTIONS, (), False), *finder.cascades(schema, table)]
    if ancestry:
        watches += finder.ancestors(schema, table, ancestry)
    # A parent that is yet to be created, as during a restore, has no schema. Its first row asks for a new copy.
    unknown, any_column = (Epoch(None, 0, (), ()),), (table.columns[0].name,)
    return watches + [Watch(*parent, (), (), unknown, child_columns=any_column) for parent in finder.missing]


class _WatchFinder:
    """A walk up a table's cascading foreign keys, which makes a Watch for each table that can change its rows."""

    def __init__(self, describe: Describe, mariadb: bool) -> None:
        self._describe, self._mariadb = describe, mariadb
        # The schema and name of each parent that does not exist.
        self.missing: list[tuple[str, str]] = []

    def watch(
        self, schema: str, table: Table, watched: _Names, actions: _Names, child_columns: _Names, sets_null: bool
    ) -> Watch:
        columns, versioned = table.select(watched), "VERSIONING" in _option_words(table)
        ordinals, defaults = tuple(map(table.columns.index, columns)), tuple(_default(table, c) for c in columns)
        epoch = Epoch(None, len(table.columns), ordinals, defaults, _trailing_types(table) if self._mariadb else ())
        names = tuple(column.name for column in table.columns)
        if versioned and "update" not in actions:
            actions += ("update",)
        return Watch(schema, table.name, names, columns, (epoch,), actions, child_columns, sets_null, None, versioned)

    def cascades(self, schema: str, table: Table) -> Iterator[Watch]:
        for key, parent_schema, parent in self._parents(schema, table):
            sets_null = "SET NULL" in (key.on_delete, key.on_update)
            # InnoDB logs nothing for the rows that a cascade deletes, so a grandparent hides which parents went.
            hidden = list(self._deleting_ancestors(parent_schema, parent, set())) if key.on_delete else []
            actions = _ALL_ACTIONS if hidden else _actions(bool(key.on_update), bool(key.on_delete))
            yield self.watch(parent_schema, parent, key.parent_columns, actions, key.columns, sets_null)
            yield from (self.watch(*ancestor, (), ("delete",), key.columns, sets_null) for ancestor in hidden)
            if key.on_update:
                passed_on = dict(zip(key.parent_columns, key.columns))
                yield from self._updating_ancestors(parent_schema, parent, passed_on, set())

    def ancestors(self, schema: str, table: Table, ancestry: Ancestry) -> Iterator[Watch]:
        """A watch on each of the tables that place this one's rows, and on whatever cascades into those."""
        for level, link in enumerate(ancestry.links):
            parent = self._describe(schema, link.parent)
            if parent is None:
                raise TableError(f"its parent {link.parent} is gone", remedy="Restore it, or change the table's rule.")
            joined = tuple(column.name for column in table.select(link.columns))
            names = _with_their_inputs(parent, [*link.parent_columns, *ancestry.placing_columns(level)])
            own = self.watch(schema, parent, names, _ALL_ACTIONS, joined, False)
            yield replace(own, descent=Descent(ancestry, level))
            # Under a foreign key, a row that loses its parent is deleted or changed, which other watches notice.
            descent = Descent(ancestry, level, True, hides_orphans=not any(map(link.is_by, table.foreign_keys)))
            for cascade in self.cascades(schema, parent):
                changes_place = bool({*cascade.child_columns} & {*names})
                if changes_place or (descent.hides_orphans and "delete" in cascade.actions):
                    actions = tuple(action for action in cascade.actions if action != "insert")
                    yield replace(
                        cascade, actions=actions, sets_null=cascade.sets_null and changes_place, descent=descent
                    )
            table = parent

    def _parents(self, schema: str, table: Table) -> Iterator[tuple[ForeignKey, str, Table]]:
        for key in (key for key in table.foreign_keys if key.actions):
            parent_schema = key.parent_schema or schema
            if parent := self._describe(parent_schema, key.parent):
                yield key, parent_schema, parent
            elif (parent_schema, key.parent) not in self.missing:
                self.missing.append((parent_schema, key.parent))

    def _deleting_ancestors(self, schema: str, table: Table, seen: set[_Names]) -> Iterator[tuple[str, Table]]:
        for key, parent_schema, parent in self._parents(schema, table):
            if key.on_delete == "CASCADE" and (parent_schema, parent.name) not in seen:
                seen.add((parent_schema, parent.name))
                yield parent_schema, parent
                yield from self._deleting_ancestors(parent_schema, parent, seen)

    def _updating_ancestors(
        self, schema: str, table: Table, passed_on: Mapping[str, str], seen: set[_Names]
    ) -> Iterator[Watch]:
        """`passed_on` maps the columns of `table` whose updates reach our table to our columns."""
        for key, parent_schema, parent in self._parents(schema, table):
            reaching = {up: passed_on[down] for down, up in zip(key.columns, key.parent_columns) if down in passed_on}
            actions = _actions(bool(key.on_update), key.on_delete == "SET NULL")
            if reaching and actions and (mark := (schema, key.name, str(reaching))) not in seen:
                seen.add(mark)
                yield self.watch(parent_schema, parent, tuple(reaching), actions, tuple(reaching.values()), True)
                yield from self._updating_ancestors(parent_schema, parent, reaching, seen)


def _with_their_inputs(table: Table, names: Iterable[str]) -> _Names:
    """These columns, and then those that the generated ones are computed from. A log need not show a virtual column."""
    found, known = [*dict.fromkeys(table.select(names))], {column.name.lower() for column in table.columns}
    for column in found:
        mentioned = parse_definition(table.definition).column(column.name).mentions if column.generated else ()
        found += [each for each in table.select(n for n in mentioned if n.lower() in known) if each not in found]
    return tuple(column.name for column in found)


def _actions(updates: bool, deletes: bool) -> _Names:
    return tuple(action for action, cascades in (("update", updates), ("delete", deletes)) if cascades)


def _trailing_types(table: Table) -> tuple[int, ...]:
    """The binlog's type of each hidden column that follows a MariaDB table's own."""
    definition, options, types = parse_definition(table.definition), _option_words(table), []
    if "VERSIONING" in options and not any("ROW START" in " ".join(p.words) for p in definition.of_kind("column")):
        types += [TIMESTAMP, TIMESTAMP]
    # The MEMORY engine has hash indexes of its own.
    if "MEMORY" not in options:
        types += [BIGINT for part in definition.of_kind("unique") if "HASH" in part.words]
    return tuple(types)


def _option_words(table: Table) -> list[str]:
    return [token.word for token in tokens_of(parse_definition(table.definition).options)]


def _default(table: Table, column: Column) -> str | None:
    """The default in the column's own form, where the definition spells that out."""
    tokens = parse_definition(table.definition).column(column.name).default
    if not tokens or not (tokens[0].kind == "string" or (tokens[0].text.isdigit() and column.kind in INTEGER_KINDS)):
        return None
    text = tokens[0].unescaped
    if column.kind == "enum":
        return str(labels(column).index(text) + 1) if text in labels(column) else None
    if column.kind in ("char", "varchar"):
        is_plain = text.isascii() and text.isalnum() and column.charset not in WIDE_CHARSETS
        return text if is_plain else None
    return text if column.kind in (*INTEGER_KINDS, "decimal", "year", "date", "time", "datetime", "timestamp") else None


def to_notes(watches: list[Watch]) -> str:
    # A table that has no ancestors keeps the notes that it has always had.
    kept = ({k: v for k, v in to_stored(watch).items() if k != "descent" or v} for watch in watches)
    return json.dumps([*kept])


def ancestry_in(notes: str) -> Ancestry | None:
    return next((watch.descent.ancestry for watch in from_notes(notes) if watch.descent), None) if notes else None


@lru_cache(maxsize=4096)
def from_notes(notes: str) -> tuple[Watch, ...]:
    return tuple(from_stored(Watch, data) for data in json.loads(notes))


def why_misread(table: Table, with_hidden: Callable[[str], set[str]], *, mariadb: bool) -> str | None:
    """Why an earlier release, whose watches knew of no hidden columns, may have missed changes to the table; or None.

    The lost changes lie behind the saved position, so no event will ever point to them. The reason is worded to
    follow "copying again, since". `with_hidden` gives a schema's `tables_with_hidden_columns`.
    """
    for watch in from_notes(table.notes):
        is_old = watch.epochs[-1].trailing is None and watch.names
        # A watch without columns decodes no rows.
        is_at_risk = watch.child_columns if mariadb else watch.columns and GENERATED_KEY not in watch.names
        if is_old and is_at_risk and watch.table in with_hidden(watch.schema):
            what = "system versioning" if mariadb else f"hidden key {GENERATED_KEY}"
            return f"an earlier release overlooked the {what} of {watch.table}, and may have missed changes"
    return None


def tables_with_hidden_columns(connection: Connection, schema: str) -> set[str]:
    """Those that may have a generated key, or are system-versioned."""
    if connection.is_mariadb:
        rest = "TABLES WHERE TABLE_SCHEMA = %s AND TABLE_TYPE = 'SYSTEM VERSIONED'"
    else:
        rest = f"COLUMNS WHERE TABLE_SCHEMA = %s AND ORDINAL_POSITION = 1 AND COLUMN_NAME = '{GENERATED_KEY}'"
    return set(connection.column(f"SELECT TABLE_NAME FROM information_schema.{rest}", schema))
