"""The columns that a server logs with each row, and leaves out of its catalog.

MySQL's generated primary key comes first. MariaDB's come last: the period of a system-versioned table, then a hash
for each long unique key. The columns behind functional and FULLTEXT indexes are not logged.
"""

from shardferry.connectors.mysql.binlog.images import BIGINT, TIMESTAMP
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.definition import parse_definition
from shardferry.connectors.mysql.generated_keys import GENERATED_KEY
from shardferry.connectors.mysql.lexer import tokens_of
from shardferry.model.schema import Table


def is_versioned(table: Table) -> bool:
    return "VERSIONING" in _option_words(table)


def trailing_types(table: Table, *, mariadb: bool) -> tuple[int, ...]:
    """The binlog's type of each hidden column that follows the table's own."""
    if not mariadb:
        return ()
    definition, types = parse_definition(table.definition), []
    if is_versioned(table) and not any("ROW START" in " ".join(part.words) for part in definition.of_kind("column")):
        types += [TIMESTAMP, TIMESTAMP]
    # The MEMORY engine has hash indexes of its own.
    if "MEMORY" not in _option_words(table):
        types += [BIGINT for part in definition.of_kind("unique") if "HASH" in part.words]
    return tuple(types)


def _option_words(table: Table) -> list[str]:
    return [token.word for token in tokens_of(parse_definition(table.definition).options)]


def tables_with_hidden_columns(connection: Connection, schema: str) -> set[str]:
    """Those that may have a generated key, or are system-versioned."""
    if connection.is_mariadb:
        rest = "TABLES WHERE TABLE_SCHEMA = %s AND TABLE_TYPE = 'SYSTEM VERSIONED'"
    else:
        rest = f"COLUMNS WHERE TABLE_SCHEMA = %s AND ORDINAL_POSITION = 1 AND COLUMN_NAME = '{GENERATED_KEY}'"
    return set(connection.column(f"SELECT TABLE_NAME FROM information_schema.{rest}", schema))
