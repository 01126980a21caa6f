"""SQLite's CREATE TABLE and CREATE INDEX, read just far enough to leave columns out."""

import json
from collections.abc import Collection, Sequence
from itertools import dropwhile, pairwise, takewhile

from shardferry.connectors.filters import Token
from shardferry.connectors.sqlalchemy.lexer import scan
from shardferry.model.schema import Column, Table


def kept_columns(table: Table, excluded: Collection[str]) -> tuple[Column, ...]:
    """The source's columns that a target should have."""
    absent = _absent_columns(table, excluded)
    return tuple(column for column in table.columns if column.name.lower() not in absent)


def _absent_columns(table: Table, excluded: Collection[str]) -> set[str]:
    """The lower-cased names of the excluded columns, and of the generated columns that are computed from them."""
    absent = {column.name.lower() for column in table.columns} & {*excluded}
    if not absent or not any(column.generated for column in table.columns):
        return absent
    parts = zip(table.columns, _parts(scan(table.definition)))
    inputs = {column.name.lower(): mentions(part) for column, part in parts if column.generated}
    while more := {name for name, used in inputs.items() if used & absent} - absent:
        absent |= more
    return absent


def statements(table: Table, excluded: Collection[str]) -> list[str]:
    """The statements that create the table and its indexes, without the absent columns and their constraints."""
    absent, text, indexes = _absent_columns(table, excluded), table.definition, json.loads(table.notes)
    if not absent:
        return [text, *indexes]
    parts, count = _parts(scan(text)), len(table.columns)
    kept = [part for column, part in zip(table.columns, parts) if column.name.lower() not in absent]
    kept += [part for part in parts[count:] if not mentions(part) & absent]
    body = ", ".join(text[part[0].start : part[-1].end] for part in kept)
    create = text[: parts[0][0].start] + body + text[parts[-1][-1].end :]
    return [create, *(index for index in indexes if not mentions(scan(index)) & absent)]


def expressions(table: Table) -> dict[str, list[str]]:
    """By lower-cased name, what each generated column is computed from, apart from spaces, quotes and case."""
    if not any(column.generated for column in table.columns):
        return {}
    found = {}
    for column, part in zip(table.columns, _parts(scan(table.definition))):
        if column.generated:
            start = next(at for at, pair in enumerate(pairwise(part)) if [t.word for t in pair] == ["as", "("])
            [tokens] = _parts(part[start:])
            found[column.name.lower()] = [t.text if t.kind == "string" else t.word or t.name.lower() for t in tokens]
    return found


def mentions(tokens: Sequence[Token]) -> set[str]:
    """The lower-cased names that a column's expression, a constraint or an index may use of its own table."""
    inside = dropwhile(lambda token: token.word != "(", tokens)
    own = takewhile(lambda token: token.word != "references", inside)
    return {token.name.lower() for token in own if token.kind in ("word", "name")}


def _parts(tokens: Sequence[Token]) -> list[list[Token]]:
    """What stands between the commas of the first brackets: each column, and then the constraints."""
    parts: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        if token.word == ")" and depth == 1:
            break
        if token.word == "," and depth == 1:
            parts.append([])
        elif depth:
            parts[-1].append(token)
        depth += {"(": 1, ")": -1}.get(token.word, 0)
    return parts
