"""Recover the characters, such as emoji, that a server's catalog shows as `?` in ENUM labels and in defaults.

Copied as shown, two labels would become one, and every row that holds them would change.
"""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from shardferry.connectors.mysql.connection import DATABASE_DENIED, Connection
from shardferry.connectors.mysql.definition import Part, parse_definition
from shardferry.connectors.mysql.lexer import Token, quote
from shardferry.errors import ServerError, TableError
from shardferry.model.schema import OWN_PREFIX, Column

_SHOWN_AS_QUESTION_MARK = re.compile("[?\U00010000-\U0010ffff]")
_NARROW_CHARSETS = ("ascii", "latin1", "utf8mb3")


def as_in_catalog(definition: str) -> str:
    """The text with `?` for each character that the catalog cannot show. It undoes `restore_labels`."""
    return _SHOWN_AS_QUESTION_MARK.sub("?", definition)


def restore_labels(
    connection: Connection, database: str, table: str, definition: str, columns: Sequence[Column]
) -> tuple[str, tuple[Column, ...]]:
    restored = []
    for column in columns:
        if column.kind in ("enum", "set", "char", "varchar") and column.charset not in _NARROW_CHARSETS:
            part = parse_definition(definition).column(column.name)
            if doubtful := _doubtful(part, column, mariadb=connection.is_mariadb):
                text = _filled(part, doubtful, _probe(connection, database, table, column, list(doubtful)), table)
                definition = definition.replace(f"\n  {part.text}", f"\n  {text}", 1)
                column = replace(column, type=text[part.tokens[1].start : part.bracket(0)[-1].end + 1])
        restored.append(column)
    return definition, tuple(restored)


def _doubtful(part: Part, column: Column, *, mariadb: bool) -> dict[str, Token]:
    """The strings that hold a `?`, each under the SQL that gives the column that value."""
    members = [token for token in part.bracket(0) if token.kind == "string"]
    found = {str(1 << at if column.kind == "set" else at + 1): token for at, token in enumerate(members)}
    # MySQL shows such a default in hexadecimal.
    if mariadb and part.default and part.default[0].kind == "string":
        found["DEFAULT"] = part.default[0]
    return {value: token for value, token in found.items() if "?" in token.text}


def _probe(connection: Connection, database: str, table: str, column: Column, values: list[str]) -> list[str | None]:
    """Read the real text from rows of a temporary table, in a new session, since the caller's may be read-only."""
    scratch, name = f"{quote(database)}.{OWN_PREFIX}labels", quote(column.name)
    with closing(Connection(connection.endpoint)) as side:
        # This session would queue behind an ALTER that waits for the caller's lock, while the caller waits for us.
        side.execute("SET lock_wait_timeout = 1")
        try:
            side.execute(
                f"CREATE TEMPORARY TABLE {scratch} ({OWN_PREFIX}n INT PRIMARY KEY DEFAULT 0)"
                f" SELECT {name} FROM {quote(database)}.{quote(table)} LIMIT 0"
            )
        except ServerError as error:
            if error.code != DATABASE_DENIED:
                raise
            raise TableError(
                f"column {column.name} has a `?` in its definition, which may stand for an emoji",
                remedy=f"Grant the account CREATE TEMPORARY TABLES on {database}, so that the real text can be read.",
                table=table,
            ) from error
        rows = ", ".join(f"({number}, {value})" for number, value in enumerate(values))
        side.execute(f"INSERT INTO {scratch} ({OWN_PREFIX}n, {name}) VALUES {rows}")
        return side.column(f"SELECT CONVERT({name} USING utf8mb4) FROM {scratch} ORDER BY {OWN_PREFIX}n")


def _filled(part: Part, doubtful: dict[str, Token], truths: list[str | None], table: str) -> str:
    """The part's text with the real character in place of each `?`, so that every token stays where it was."""
    text = list(part.text)
    for token, truth in zip(doubtful.values(), truths, strict=True):
        places = [at for at in range(token.start, token.end) if text[at] == "?"]
        characters = _SHOWN_AS_QUESTION_MARK.findall(truth or "")
        if len(places) != len(characters):
            raise TableError(
                f"the server cannot show the definition of column {part.name} exactly",
                remedy="Give the column the character set utf8mb4.",
                table=table,
            )
        for at, character in zip(places, characters):
            text[at] = character
    return "".join(text)
