"""List and describe a SQLite file's tables, by its pragmas. Reflection would lose declared types and key collations."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import sqlalchemy as sa

from shardferry.connectors.source import Listing
from shardferry.connectors.sqlalchemy.connection import SqliteFile, quote
from shardferry.connectors.sqlalchemy.definition import mentions
from shardferry.connectors.sqlalchemy.lexer import scan
from shardferry.connectors.sqlalchemy.reading import Statements
from shardferry.errors import ServerError, TransientError
from shardferry.model.schema import OWN_PREFIX, Column, Table

# SQLite keeps no count, and tables are listed every few seconds.
_MAX_COUNTED = 100_000
# Where FTS and R*Tree keep a virtual table's data.
_SHADOW = re.compile("(.+)_(config|content|data|docsize|idx|node|parent|rowid|segdir|segments|stat)", re.DOTALL)
# SQLite's rules for a column's affinity, in their order. From `boolean` on, all have the numeric one.
_KINDS = {
    "integer": ("int",),
    "text": ("char", "clob", "text"),
    "blob": ("blob",),
    "real": ("real", "floa", "doub"),
    "boolean": ("bool",),
    "binary": ("binary", "bytea"),
    "numeric": ("numeric", "decimal", "number", "money"),
}


@dataclass(frozen=True)
class _UniqueIndex:
    """One unique index, which may be that of the primary key."""

    # Each column's collation. An expression has the name None.
    terms: dict[str | None, str]
    is_primary: bool
    is_partial: bool
    sql: str | None


def list_tables(file: SqliteFile) -> list[Listing]:
    with file.transaction():
        found = file.query(
            "SELECT name, type = 'view', rootpage FROM sqlite_master"
            " WHERE type IN ('table', 'view') AND substr(name, 1, 7) <> 'sqlite_'"
        )
        virtual = {name for name, is_view, page in found if not (is_view or page)}
        return [_listing(file, name, is_view, virtual) for name, is_view, _ in found]


def _listing(file: SqliteFile, name: str, is_view: bool, virtual: set[str]) -> Listing:
    if is_view or name in virtual:
        return Listing(name, (), 0, 0, "it is a view" if is_view else "it is a virtual table")
    if name.startswith(OWN_PREFIX):
        return Listing(name, (), 0, 0, "it is one of shardferry's own tables")
    described, shadow = describe(file, name), _SHADOW.fullmatch(name)
    assert described is not None
    why = f"it holds the data of the virtual table {shadow[1]}" if shadow and shadow[1] in virtual else None
    return Listing(name, described.table.columns, _rows(file, name), 0, why, is_doubtful=why is not None)


def _rows(file: SqliteFile, name: str) -> int:
    """0 for a large table that was never analyzed."""
    try:
        [[count]] = file.query(f"SELECT count(*) FROM (SELECT 1 FROM {quote(name)} LIMIT {_MAX_COUNTED})")
    except TransientError:
        raise
    except ServerError:
        # It needs an application's own collation, say. Its copy meets that again, and blocks this table alone.
        return 0
    if count < _MAX_COUNTED:
        return int(count)
    sql = "SELECT max(CAST(stat AS INTEGER)) FROM sqlite_stat1 WHERE tbl = ?"
    return int(file.query(sql, name)[0][0] or 0) if file.has_table("sqlite_stat1") else 0


def describe(file: SqliteFile, name: str) -> Statements | None:
    """The table's `notes` list the statements that create its indexes."""
    with file.transaction():
        found = file.query("SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ?", name)
        if not found:
            return None
        listed = file.query('SELECT name, type, "notnull", pk, hidden FROM pragma_table_xinfo(?) ORDER BY cid', name)
        indexes, uniques = indexes_of(file, name), _unique_indexes(file, name)
    required = {column for column, _, not_null, _, hidden in listed if not_null and not hidden}
    usable = [index for index in uniques if index.is_primary or (not index.is_partial and required >= {*index.terms})]
    rowid = [] if any(index.is_primary for index in uniques) else [column for column, _, _, pk, _ in listed if pk]
    # Use the index's collation, not the column's: under a looser one, two rows could have the same place in the order.
    key: Mapping[str | None, str] = dict.fromkeys(rowid, "BINARY") if rowid or not usable else usable[0].terms
    is_strict = any(token.word == "strict" for token in takewhile(lambda t: t.word != ")", reversed(scan(found[0][0]))))
    columns = tuple(
        Column(
            column,
            _kind(declared, is_strict=is_strict),
            nullable=not (not_null or column in rowid),
            collation=None if column in rowid else key.get(column),
            generated=bool(hidden),
            is_coded=True,
        )
        for column, declared, not_null, _, hidden in listed
    )
    used = {term.lower() for index in uniques for term in index.terms if term}
    used |= {term for index in uniques for term in mentions(scan(index.sql or ""))}
    unique = tuple(column.name for column in columns if column.name.lower() in used or column.name in key)
    notes = json.dumps([*indexes.values()])
    table = Table(name, columns, tuple(map(str, key)), found[0][0], unique_columns=unique, notes=notes)
    return statements_for(table)


def statements_for(table: Table, more_columns: Sequence[str] = ()) -> Statements:
    names = [*(column.name for column in table.columns), *more_columns]
    columns: list[sa.ColumnClause[object]] = [sa.column(sa.quoted_name(name, quote=True)) for name in names]
    return Statements(table, sa.table(sa.quoted_name(table.name, quote=True), *columns))


def indexes_of(file: SqliteFile, table: str) -> dict[str, str]:
    """By name, the CREATE INDEX statements of a table. An index that CREATE TABLE made has none."""
    sql = "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND tbl_name = ? AND sql IS NOT NULL ORDER BY name"
    return dict(file.query(sql, table))


def _unique_indexes(file: SqliteFile, table: str) -> list[_UniqueIndex]:
    """The table's unique indexes, with the primary key's first."""
    sql = (
        "SELECT i.name, i.origin = 'pk', i.partial, m.sql FROM pragma_index_list(?) i"
        " LEFT JOIN sqlite_master m ON m.type = 'index' AND m.name = i.name WHERE i.\"unique\" ORDER BY 2 DESC, 1"
    )
    terms = "SELECT name, upper(coll) FROM pragma_index_xinfo(?) WHERE key ORDER BY seqno"
    return [_UniqueIndex(dict(file.query(terms, name)), *rest) for name, *rest in file.query(sql, table)]


def _kind(declared: str, *, is_strict: bool) -> str:
    lowered = declared.lower()
    if lowered == "any" and not is_strict:
        return "any (not strict)"  # To such a table it is an unknown name, with the numeric affinity.
    return next((kind for kind, parts in _KINDS.items() if any(part in lowered for part in parts)), lowered or "any")
