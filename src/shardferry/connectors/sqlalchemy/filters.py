"""Check that a user's filter is one expression, and that a row filter depends on nothing but its row."""

from itertools import pairwise

import sqlalchemy as sa

from shardferry.connectors.filters import as_operand, refusal, unstable_filter
from shardferry.connectors.sqlalchemy.connection import quote
from shardferry.connectors.sqlalchemy.lexer import scan
from shardferry.connectors.sqlalchemy.reading import Expression

_CLOCK_WORDS = (
    *("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"),
    *("sysdate", "systimestamp"),
)
_CLOCK_FUNCTIONS = ("now", "getdate", "getutcdate", "sysdatetime", "sysutcdatetime", "sysdatetimeoffset")
# SQLite's date functions. Each returns the present time when it is given 'now', or no argument.
_DATE_FUNCTIONS = ("date", "time", "datetime", "julianday", "unixepoch", "strftime", "timediff")
_CHANCE_FUNCTIONS = ("rand", "random", "randomblob", "newid")


def bracketed(condition: str) -> Expression:
    tokens = scan(condition)
    if any(token.kind == "unclosed" for token in tokens):
        raise refusal("leaves a quote or a comment open")
    return sa.literal_column(as_operand(condition, tokens))


def with_strict_names(condition: str) -> str:
    """SQLite takes a misspelled name in double quotes for a string, and the filter would then pass all or nothing."""
    for token in reversed(scan(condition)):
        if token.kind == "name":
            condition = condition[: token.start] + quote(token.name) + condition[token.end :]
    return condition


def check_lasting(condition: str) -> None:
    """The copy and a later verification must get one answer for a row."""
    tokens = scan(condition)
    words = [token.word for token in tokens]
    has_dates = any(word in _DATE_FUNCTIONS and following == "(" for word, following in pairwise(words))
    for at, token in enumerate(tokens):
        called = token.word if words[at + 1 : at + 2] == ["("] else None
        is_now = has_dates and token.text.lower() == "'now'"
        is_now |= called in _DATE_FUNCTIONS and words[at + 2 : at + 3] == [")"]
        if token.word == "select":
            raise unstable_filter("another table", token.text)
        if is_now or token.word in _CLOCK_WORDS or called in _CLOCK_FUNCTIONS:
            raise unstable_filter("time", token.text)
        if called in _CHANCE_FUNCTIONS:
            raise unstable_filter("chance", token.text)
