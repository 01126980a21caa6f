"""Check a computed column's expression, and ask the server for its type."""

from collections.abc import Sequence
from dataclasses import replace

from shardferry.connectors import computed
from shardferry.connectors.filters import Token
from shardferry.connectors.postgres import filters
from shardferry.connectors.postgres.connection import ERROR_CODES, Connection, parts_of, quote, quote_table
from shardferry.errors import TableError
from shardferry.model.schema import Column, Computed, Table
from shardferry.model.workflow import Expression

# As for a table's column, the type is followed through domains and arrays to that of the values.
_TYPE = """
WITH RECURSIVE typed (depth, type, modifier, arrays) AS (
    VALUES (0, %s::oid, %s::int, 0)
  UNION ALL
    SELECT depth + 1, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
        CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END, arrays + (typtype <> 'd')::int
    FROM typed JOIN pg_type t ON t.oid = type WHERE typtype = 'd' OR typoutput = 'array_out'::regproc
)
SELECT format_type(type, modifier)
    || CASE WHEN arrays = 0 THEN '' WHEN arrays = 1 AND typdelim = ',' THEN '[]' ELSE '[][]' END
FROM typed JOIN pg_type t ON t.oid = type ORDER BY depth DESC LIMIT 1
"""


def computed_column(connection: Connection, table: Table, expression: Expression) -> Computed:
    with computed.blaming_form(expression):
        sql, tokens = filters.bracketed(expression.sql), filters.tokens_of(expression.sql)
        computed.require_one_value(tokens)
    # The subquery hides ctid and xmin, which change by themselves, and the columns that are not published.
    listed, alias = ", ".join(quote(column.name) for column in table.columns), parts_of(table.name)[1]
    rows = f"(SELECT {listed} FROM {quote_table(table.name)}) AS {quote(alias)}"
    with computed.blaming_expression(expression, tokens, ERROR_CODES), computed.blaming_form(expression):
        with connection.snapshot():
            # After WHERE, the server itself refuses aggregates, window functions and sets of rows.
            types = connection.result_types(f"SELECT {sql} FROM {rows} WHERE {sql} IS NULL LIMIT 0")
        filters.check_lasting(connection, table.name, f"{sql} IS NULL")
    if len(types) > 1:
        raise TableError("is a list of several columns", remedy="Name one column in place of the *.")
    name, inputs = computed.spelling_in(table, expression.column), computed.columns_named(table, tokens)
    if len(tokens) == len(inputs) == 1 and tokens[0].name == inputs[0]:
        # Only a table's column declares an array's dimensions.
        column = replace(table.column(inputs[0]), name=name, nullable=True, generated=False)
    else:
        column = Column(name, connection.value(_TYPE, *types[0]))
    if _names_whole_row(tokens, alias, inputs):
        inputs = tuple(each.name for each in table.columns)
    return Computed(column, inputs, expression.digest)


def _names_whole_row(tokens: Sequence[Token], table: str, columns: Sequence[str]) -> bool:
    """As in `md5(users::text)` or `to_jsonb(users.*)`."""
    for at, token in enumerate(tokens):
        after = tokens[at + 1 : at + 3]
        is_qualifier = len(after) == 2 and after[0].word == "." and after[1].name in columns
        if token.name == table and table not in columns and not is_qualifier:
            return True
    return False
