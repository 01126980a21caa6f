"""Which of a SQLite file's tables can be copied, and how large they are."""

import re

from shardferry.connectors.source import Listing
from shardferry.connectors.sqlalchemy.connection import SqliteFile
from shardferry.connectors.sqlalchemy.lexer import quote
from shardferry.connectors.sqlalchemy.sqlite_catalog import describe, has_table
from shardferry.errors import ServerError, TransientError
from shardferry.model.schema import OWN_PREFIX

# SQLite keeps no count, and tables are listed every few seconds.
_MAX_COUNTED = 100_000
# Where FTS and R*Tree keep a virtual table's data.
_SHADOW = re.compile("(.+)_(config|content|data|docsize|idx|node|parent|rowid|segdir|segments|stat)", re.DOTALL)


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
    return int(file.query(sql, name)[0][0] or 0) if has_table(file, "sqlite_stat1") else 0
