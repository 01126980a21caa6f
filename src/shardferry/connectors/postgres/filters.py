"""Make sure that a user's filter is one expression, and that a lasting one depends on its row alone."""

import datetime
import re
from collections.abc import Iterator
from typing import NamedTuple

from shardferry.connectors.filters import refusal, require_one_expression
from shardferry.connectors.postgres.connection import BAD_DATETIME, Connection, literal, quote_table
from shardferry.errors import ServerError, TableError, TransientError
from shardferry.model.limits import MAX_FILTER_LENGTH

_NAME = r"[A-Za-z_\x80-\U0010ffff][A-Za-z0-9_\x80-\U0010ffff]*+"
# A string goes on after a line break, and keeps its kind of escapes.
_GOES_ON = r"'[ \t\f\v]*+(?:--[^\n\r]*+)?[\n\r](?:[ \t\f\v\n\r]|--[^\n\r]*+)*+'"
_TOKEN = re.compile(
    rf"""(?P<space>[ \t\f\v\n\r]+|--[^\n\r]*)|(?P<comment>/\*)
    |(?P<string>[eE]'(?:[^'\\]|\\.|''|{_GOES_ON})*+'|'(?:[^']|'')*+'|(?P<tag>\$(?:{_NAME})?\$).*?(?P=tag))
    |(?P<name>"(?:[^"]|"")*+")|(?P<unclosed>[eE]?'|"|\$(?:{_NAME})?\$)|(?P<word>{_NAME}(?:\$|[0-9]|{_NAME})*+)|.""",
    re.VERBOSE | re.DOTALL,
)
_CLOCK_FUNCTIONS = ("now", "transaction_timestamp", "statement_timestamp", "clock_timestamp")
_CLOCK_WORDS = {
    "current_timestamp": "timestamptz",
    "localtimestamp": "timestamp",
    "current_date": "date",
    "current_time": "timetz",
    "localtime": "time",
}
_CLOCK_STRINGS = re.compile(r"\b(now|today|tomorrow|yesterday)\b", re.IGNORECASE)
_STATE_WORDS = ("current_user", "session_user", "system_user", "user", "current_role", "current_schema")
# The other stable functions that are built in depend on settings, which the session fixes.
_STATE_FUNCTIONS = re.compile(r"current_.*|pg_.*|txid_.*|has_.*_privilege|inet_(client|server)_.*|version|.*_to_xml.*")
_FUNCTIONS = """
SELECT proname, is_stored FROM pg_proc, LATERAL (SELECT pronamespace <> 'pg_catalog'::regnamespace AS is_stored) AS kind
WHERE proname = ANY (%s::name[]) AND (provolatile = 'v' OR provolatile = 's' AND is_stored)
"""
_OTHER_KIND = "Use initial_snapshot_filters, which may, or write a condition on the row's own columns."


class _Token(NamedTuple):
    kind: str | None
    start: int
    text: str

    @property
    def word(self) -> str:
        """Empty for whatever is quoted."""
        return "" if self.kind in ("string", "name") else self.text.lower()

    @property
    def identifier(self) -> str:
        return self.text[1:-1].replace('""', '"') if self.kind == "name" else self.word if self.kind == "word" else ""

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def bracketed(condition: str) -> str:
    """The condition as one operand. The line break ends a trailing comment."""
    require_one_expression([token.word for token in _tokens(condition)])
    return f"({condition}\n)"


def at_clock(condition: str, clock: float) -> str:
    """With `now()` and its kin spelled out, since a PostgreSQL session cannot be told the time."""
    moment = f"TIMESTAMPTZ {literal(datetime.datetime.fromtimestamp(clock, datetime.UTC).isoformat())}"
    tokens = _tokens(condition)
    words = [token.word for token in tokens]
    for at, word in reversed(list(enumerate(words))):
        first = at - 2 if words[max(0, at - 2) : at] == ["pg_catalog", "."] else at
        if words[max(0, first - 1) : first] == ["."]:
            continue
        if word in _CLOCK_FUNCTIONS and words[at + 1 : at + 3] == ["(", ")"]:
            last, kind = at + 2, "timestamptz"
        elif word in _CLOCK_WORDS:
            last = at + 3 if words[at + 1 : at + 4 : 2] == ["(", ")"] else at
            kind = _CLOCK_WORDS[word] + "".join(words[at + 1 : last + 1])
        else:
            continue
        condition = f"{condition[: tokens[first].start]}CAST({moment} AS {kind}){condition[tokens[last].end :]}"
    return bracketed(condition)


def try_filter(connection: Connection, table: str, condition: str, *, lasting: bool) -> None:
    if error := _error_of(connection, table, condition):
        raise TableError(f"the source refuses its filter: {error.cause}", remedy="Correct the filter.")
    if lasting:
        _check_lasting(connection, table, condition)


def _check_lasting(connection: Connection, table: str, condition: str) -> None:
    """A row is tested only when it changes, so nothing else may change the answer."""
    tokens = _tokens(condition)
    calls = {}
    for at, token in enumerate(tokens):
        word = "" if at and tokens[at - 1].word == "." else token.word
        call = token.identifier if [each.word for each in tokens[at + 1 : at + 2]] == ["("] else ""
        if word in ("select", "table"):
            raise _unstable("another table", token)
        if word in _CLOCK_WORDS or call in _CLOCK_FUNCTIONS or (call == "age" and _is_unary(tokens[at + 1 :])):
            raise _unstable("time", token)
        if word in _STATE_WORDS or _STATE_FUNCTIONS.fullmatch(call):
            raise _unstable("the server's state", token)
        if token.kind == "string" and _CLOCK_STRINGS.search(token.text):
            # Only the server knows whether it reads this as a time.
            error = _error_of(connection, table, f"{condition[: token.start]}'?'{condition[token.end :]}")
            if error and error.code == BAD_DATETIME:
                raise _unstable("time", token)
        if call:
            calls[call] = token
    for name, is_stored in connection.query(_FUNCTIONS, list(calls)):
        raise _unstable("a stored function that is not IMMUTABLE" if is_stored else "chance or state", calls[name])


def _error_of(connection: Connection, table: str, condition: str) -> ServerError | None:
    try:
        with connection.snapshot():
            connection.query(f"SELECT FROM {quote_table(table)} WHERE {bracketed(condition)} LIMIT 0")
    except TransientError:
        raise
    except ServerError as error:
        return error
    return None


def _is_unary(tokens: list[_Token]) -> bool:
    """For tokens that start with a call's opening bracket."""
    depth = 0
    for token in tokens:
        depth += {"(": 1, ")": -1}.get(token.word, 0)
        if depth == 0 or (depth == 1 and token.word == ","):
            break
    return depth == 0


def _tokens(condition: str) -> list[_Token]:
    if len(condition) > MAX_FILTER_LENGTH:
        raise refusal(f"is longer than {MAX_FILTER_LENGTH:,} characters")
    if "\0" in condition:
        raise refusal("holds a NUL")
    return list(_scan(condition))


def _scan(condition: str) -> Iterator[_Token]:
    at = 0
    while found := _TOKEN.match(condition, at):
        at = found.end()
        if found.lastgroup == "unclosed":
            raise refusal("leaves a quote open")
        if found.lastgroup == "comment":
            at = _after_comment(condition, at)
        elif found.lastgroup != "space":
            yield _Token(found.lastgroup, found.start(), found[0])


def _after_comment(condition: str, at: int) -> int:
    depth = 1
    for mark in re.compile(r"/\*|\*/").finditer(condition, at):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    raise refusal("leaves a comment open")


def _unstable(what: str, token: _Token) -> TableError:
    return TableError(f"its row filter depends on {what} ({token.text}), which row_filters may not", remedy=_OTHER_KIND)
