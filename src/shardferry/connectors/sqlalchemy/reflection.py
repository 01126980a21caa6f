"""A database's tables as SQLAlchemy reflects them, with each column's type reduced to how it is read."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mssql

from shardferry.connectors.source import Listing
from shardferry.connectors.sqlalchemy.connection import Database
from shardferry.connectors.sqlalchemy.reading import Statements
from shardferry.model.schema import OWN_PREFIX, Column, Table

_MAX_DIGITS = 38


def list_tables(database: Database) -> list[Listing]:
    """The tables of the connection's default schema. SQLAlchemy does not give their sizes."""
    with database.transaction():
        inspector = sa.inspect(database.connection)
        names, views = inspector.get_table_names(), inspector.get_view_names()
        reflected = inspector.get_multi_columns()
    columns = {
        name: tuple(_column(each["name"], each["type"], each["nullable"]) for each in found)
        for (_, name), found in reflected.items()
    }
    own = {name: "it is one of shardferry's own tables" for name in names if name.startswith(OWN_PREFIX)}
    tables = [Listing(str(name), columns.get(name, ()), 0, 0, own.get(name)) for name in names]
    return tables + [Listing(str(name), (), 0, 0, "it is a view") for name in views]


def describe(database: Database, name: str) -> Statements | None:
    with database.transaction():
        try:
            return statements_for(sa.Table(name, sa.MetaData(), autoload_with=database.connection, resolve_fks=False))
        except sa.exc.NoSuchTableError:
            return None


def statements_for(reflected: sa.Table) -> Statements:
    columns = {each.name: _column(each.name, each.type, each.nullable) for each in reflected.columns}
    uniques = [[*each.columns] for each in reflected.constraints if isinstance(each, sa.UniqueConstraint)]
    uniques += [[*index.columns] for index in reflected.indexes if _is_whole_and_unique(index)]
    candidates = [[*reflected.primary_key], *sorted(uniques, key=lambda key: (len(key), [c.name for c in key]))]
    # A driver may round a float on its way out or in, and paging by it would then skip rows.
    usable = (key for key in candidates if key and not any(c.nullable or columns[c.name].kind == "double" for c in key))
    key = tuple(str(column.name) for column in next(usable, ()))
    definition = ", ".join(f"{column.name} {column.type}" for column in columns.values())
    return Statements(Table(str(reflected.name), tuple(columns.values()), key, definition), reflected)


def _is_whole_and_unique(index: sa.Index) -> bool:
    is_partial = any(name.endswith("_where") and value is not None for name, value in index.dialect_kwargs.items())
    return bool(index.unique) and not is_partial and all(isinstance(term, sa.Column) for term in index.expressions)


def _column(name: str, kind: sa.types.TypeEngine[Any], nullable: bool | None) -> Column:
    return Column(str(name), _type(kind), nullable=bool(nullable))


def _type(kind: sa.types.TypeEngine[Any]) -> str:
    """The server itself spells a value of the type `other`, so that no driver can round or alter it."""
    match kind:
        case sa.Boolean():
            return "boolean"
        case sa.Float():
            return "double"
        case mssql.MONEY() | mssql.SMALLMONEY():
            return "decimal(19,4)"
        case sa.Numeric(precision=int(digits), scale=scale) if 0 <= (scale or 0) <= digits <= _MAX_DIGITS:
            return f"decimal({digits},{scale or 0})"
        case sa.Numeric():
            return "decimal"
        case sa.Integer():  # After the others, since Oracle's NUMBER is both.
            return "decimal(20,0)" if getattr(kind, "unsigned", False) else "bigint"
        case mssql.DATETIME2() | mssql.DATETIMEOFFSET() if kind.precision is None or kind.precision > 6:
            return "other"  # Python's times end at the microsecond.
        case sa.DateTime():
            return "timestamp" if kind.timezone or isinstance(kind, mssql.DATETIMEOFFSET) else "datetime"
        case sa.Date():
            return "date"
        case sa.String() if not isinstance(kind, sa.Enum):
            return "text"
        case sa.types._Binary():
            return "binary"
    return "other"
