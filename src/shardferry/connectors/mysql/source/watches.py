"""Which row events matter to a table: its own, and those of the tables whose changes cascade into it.

Watches are stored in the table's `notes`, since the binlog names no columns and old events need the old schema.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from shardferry.connectors.mysql.binlog.gtids import Gtid
from shardferry.connectors.mysql.definition import parse_definition
from shardferry.connectors.mysql.source.hidden_columns import is_versioned, trailing_types
from shardferry.connectors.mysql.values import WIDE_CHARSETS, labels
from shardferry.model.schema import INTEGER_KINDS, Column, ForeignKey, Table
from shardferry.model.stored import from_stored, stored, to_stored

Describe = Callable[[str, str], Table | None]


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


@stored("schema table names columns epochs actions child_columns sets_null until is_versioned")
@dataclass(frozen=True)
class Watch:
    """A table whose row events matter to a copied table, and the columns to read from them."""

    schema: str
    table: str
    # All of the watched table's columns, as of the last epoch. A generated key is among them even when hidden.
    names: tuple[str, ...]
    columns: tuple[Column, ...]
    epochs: tuple[Epoch, ...]
    actions: tuple[str, ...] = ("insert", "update", "delete")
    # For a cascade, the columns of our table that hold the watched values. With no watched columns, the
    # values cannot be known, and an event only says that our table must be searched for orphans.
    child_columns: tuple[str, ...] = ()
    sets_null: bool = False
    # The DDL transaction that removed the cascade.
    until: Gtid | None = None
    # A system-versioned table logs a DELETE as an update that ends the row's period.
    is_versioned: bool = False


def watches_for(schema: str, table: Table, describe: Describe, *, mariadb: bool) -> list[Watch]:
    """The table's watches, first that on the table itself. `table` and `describe` must show generated keys."""
    missing: dict[tuple[str, str], None] = {}
    described = {(schema, table.name): table}

    def noting_missing(parent_schema: str, name: str) -> Table | None:
        if (parent := describe(parent_schema, name)) is None:
            missing[parent_schema, name] = None
        else:
            described[parent_schema, name] = parent
        return parent

    watches = [_watch(schema, table, table.key), *_cascades(schema, table, noting_missing)]
    watches = [_with_hidden_columns(watch, described[watch.schema, watch.table], mariadb=mariadb) for watch in watches]
    # A parent that is yet to be created, as during a restore, has no schema. Its first row asks for a new copy.
    unknown = (Epoch(None, 0, (), ()),)
    return watches + [Watch(s, name, (), (), unknown, child_columns=(table.columns[0].name,)) for s, name in missing]


def _with_hidden_columns(watch: Watch, table: Table, *, mariadb: bool) -> Watch:
    watch = replace(watch, epochs=(watch.epochs[0]._replace(trailing=trailing_types(table, mariadb=mariadb)),))
    if not is_versioned(table):
        return watch
    return replace(watch, is_versioned=True, actions=tuple(dict.fromkeys([*watch.actions, "update"])))


def _cascades(schema: str, table: Table, describe: Describe) -> list[Watch]:
    watches = []
    for key, parent_schema, parent in _parents(schema, table, describe):
        sets_null = "SET NULL" in (key.on_delete, key.on_update)
        # InnoDB logs nothing for the rows that a cascade deletes, so a grandparent hides which parents went.
        hidden = list(_deleting_ancestors(parent_schema, parent, describe, set())) if key.on_delete else []
        actions = ("insert", "update", "delete") if hidden else _actions(bool(key.on_update), bool(key.on_delete))
        watches.append(_watch(parent_schema, parent, key.parent_columns, actions, key.columns, sets_null))
        watches += [_watch(s, ancestor, (), ("delete",), key.columns, sets_null) for s, ancestor in hidden]
        if key.on_update:
            passed_on = dict(zip(key.parent_columns, key.columns))
            watches += _updating_ancestors(parent_schema, parent, passed_on, describe, set())
    return watches


def _parents(schema: str, table: Table, describe: Describe) -> Iterator[tuple[ForeignKey, str, Table]]:
    for key in table.foreign_keys:
        if (key.on_delete or key.on_update) and (parent := describe(key.parent_schema or schema, key.parent)):
            yield key, key.parent_schema or schema, parent


def _deleting_ancestors(
    schema: str, table: Table, describe: Describe, seen: set[tuple[str, str]]
) -> Iterator[tuple[str, Table]]:
    for key, parent_schema, parent in _parents(schema, table, describe):
        if key.on_delete == "CASCADE" and (parent_schema, parent.name) not in seen:
            seen.add((parent_schema, parent.name))
            yield parent_schema, parent
            yield from _deleting_ancestors(parent_schema, parent, describe, seen)


def _updating_ancestors(
    schema: str, table: Table, passed_on: Mapping[str, str], describe: Describe, seen: set[tuple[str, str, str]]
) -> Iterator[Watch]:
    """`passed_on` maps the columns of `table` whose updates reach our table to our columns."""
    for key, parent_schema, parent in _parents(schema, table, describe):
        reaching = {up: passed_on[down] for down, up in zip(key.columns, key.parent_columns) if down in passed_on}
        actions = _actions(bool(key.on_update), key.on_delete == "SET NULL")
        if reaching and actions and (mark := (schema, key.name, str(reaching))) not in seen:
            seen.add(mark)
            yield _watch(parent_schema, parent, tuple(reaching), actions, tuple(reaching.values()), True)
            yield from _updating_ancestors(parent_schema, parent, reaching, describe, seen)


def _actions(updates: bool, deletes: bool) -> tuple[str, ...]:
    return tuple(action for action, cascades in (("update", updates), ("delete", deletes)) if cascades)


def _watch(
    schema: str,
    table: Table,
    watched: tuple[str, ...],
    actions: tuple[str, ...] = ("insert", "update", "delete"),
    child_columns: tuple[str, ...] = (),
    sets_null: bool = False,
) -> Watch:
    columns = table.select(watched)
    defaults = tuple(_default(table, column) for column in columns)
    epoch = Epoch(None, len(table.columns), tuple(map(table.columns.index, columns)), defaults)
    names = tuple(column.name for column in table.columns)
    return Watch(schema, table.name, names, columns, (epoch,), actions, child_columns, sets_null)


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
    return json.dumps([to_stored(watch) for watch in watches])


@lru_cache(maxsize=4096)
def from_notes(notes: str) -> tuple[Watch, ...]:
    return tuple(from_stored(Watch, data) for data in json.loads(notes))
