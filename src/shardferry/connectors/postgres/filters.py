"""Check that a user's filter is one expression, and that a row filter depends on nothing but its row."""

import datetime
import re

from shardferry.connectors.filters import Token, as_operand, blaming_filter, refusal, unstable_filter
from shardferry.connectors.postgres.connection import BAD_DATETIME, Connection, literal, quote_table
from shardferry.errors import ServerError, TransientError
from shardferry.model.limits import MAX_FILTER_LENGTH

_NAME = r"[A-Za-z_\x80-\U0010ffff][A-Za-z0-9_\x80-\U0010ffff]*+"
# Two quoted strings with a line break between them are one string, with the escapes of the first.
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


def bracketed(condition: str) -> str:
    return as_operand(condition, tokens_of(condition))


def at_clock(condition: str, clock: float) -> str:
    """The bracketed condition, with `now()` and the like replaced by this time. A session's clock cannot be set."""
    moment = f"TIMESTAMPTZ {literal(datetime.datetime.fromtimestamp(clock, datetime.UTC).isoformat())}"
    tokens = tokens_of(condition)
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
    with blaming_filter():
        _try_query(connection, table, condition)
    if lasting:
        check_lasting(connection, table, condition)


def check_lasting(connection: Connection, table: str, condition: str) -> None:
    """A row is tested only when it changes, so nothing else may change the answer."""
    tokens = tokens_of(condition)
    calls = {}
    for at, token in enumerate(tokens):
        word = "" if at and tokens[at - 1].word == "." else token.word
        call = token.name if [each.word for each in tokens[at + 1 : at + 2]] == ["("] else ""
        if word in ("select", "table"):
            raise unstable_filter("another table", token.text)
        if word in _CLOCK_WORDS or call in _CLOCK_FUNCTIONS or (call == "age" and _is_unary(tokens[at + 1 :])):
            raise unstable_filter("time", token.text)
        if word in _STATE_WORDS or _STATE_FUNCTIONS.fullmatch(call):
            raise unstable_filter("the server's state", token.text)
        if token.kind == "string" and _is_read_as_now(connection, table, condition, token):
            raise unstable_filter("time", token.text)
        if call:
            calls[call] = token.text
    for name, is_stored in connection.query(_FUNCTIONS, list(calls)):
        dependency = "a stored function that is not IMMUTABLE" if is_stored else "chance or state"
        raise unstable_filter(dependency, calls[name])


def _try_query(connection: Connection, table: str, condition: str) -> None:
    with connection.snapshot():
        connection.query(f"SELECT FROM {quote_table(table)} WHERE {bracketed(condition)} LIMIT 0")


def _is_read_as_now(connection: Connection, table: str, condition: str, string: Token) -> bool:
    """Only the server knows whether it reads a string such as 'today' as a time: if so, it refuses '?' in its place."""
    if not _CLOCK_STRINGS.search(string.text):
        return False
    try:
        _try_query(connection, table, f"{condition[: string.start]}'?'{condition[string.end :]}")
    except TransientError:
        raise
    except ServerError as error:
        return error.code == BAD_DATETIME
    return False


def _is_unary(tokens: list[Token]) -> bool:
    """Whether a call has at most one argument. `tokens` start at its opening bracket."""
    depth = 0
    for token in tokens:
        depth += {"(": 1, ")": -1}.get(token.word, 0)
        if depth == 0 or (depth == 1 and token.word == ","):
            break
    return depth == 0


def tokens_of(condition: str) -> list[Token]:
    if len(condition) > MAX_FILTER_LENGTH:
        raise refusal(f"is longer than {MAX_FILTER_LENGTH:,} characters")
    if "\0" in condition:
        raise refusal("holds a NUL")
    tokens, at = [], 0
    while found := _TOKEN.match(condition, at):
        at = found.end()
        if found.lastgroup == "unclosed":
            raise refusal("leaves a quote open")
        if found.lastgroup == "comment":
            at = _after_comment(condition, at)
        elif found.lastgroup != "space":
            tokens.append(Token(found.lastgroup, found[0], *found.span()))
    return tokens


def _after_comment(condition: str, at: int) -> int:
    depth = 1
    for mark in re.compile(r"/\*|\*/").finditer(condition, at):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    raise refusal("leaves a comment open")
