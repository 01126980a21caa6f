"""Make sure that a user's filter is one expression, and that one of `row_filters` depends on its row alone."""

from shardferry.connectors.filters import Token as SharedToken
from shardferry.connectors.filters import as_operand, refusal, unstable_filter
from shardferry.connectors.mysql.connection import Connection
from shardferry.connectors.mysql.lexer import Token, scan

_MAX_CHARACTERS = 100_000
# These functions are called without brackets.
_CLOCK_WORDS = (
    *("CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP"),
    *("UTC_DATE", "UTC_TIME", "UTC_TIMESTAMP"),
)
_UNSTABLE_FUNCTIONS = {
    "time": ("NOW", "SYSDATE", "CURDATE", "CURTIME"),
    "chance": ("RAND", "UUID", "UUID_SHORT", "UUID_V4", "UUID_V7", "RANDOM_BYTES", "SYS_GUID"),
    "the server's state": (
        *("CONNECTION_ID", "USER", "CURRENT_USER", "SESSION_USER", "SYSTEM_USER", "CURRENT_ROLE"),
        *("DATABASE", "SCHEMA", "VERSION", "SLEEP", "BENCHMARK", "LOAD_FILE"),
        *("FOUND_ROWS", "ROW_COUNT", "LAST_INSERT_ID", "NEXTVAL", "LASTVAL", "SETVAL", "ROWNUM"),
        *("GET_LOCK", "RELEASE_LOCK", "IS_FREE_LOCK", "IS_USED_LOCK"),
    ),
}


def bracketed(condition: str) -> str:
    """The condition in brackets, safe to join to others by AND."""
    tokens = shared_tokens(condition)
    for token in tokens:
        if token.kind in ("unclosed", "versioned"):
            raise refusal("leaves a quote or a comment open" if token.kind == "unclosed" else "holds a /*! comment")
    return as_operand(condition, tokens)


def shared_tokens(condition: str) -> list[SharedToken]:
    return [SharedToken(*token) for token in _tokens(condition)]


def stored_functions(connection: Connection) -> set[str]:
    """The upper-cased names of the routines in the connection's database."""
    sql = "SELECT UPPER(ROUTINE_NAME) FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = %s"
    return set(connection.column(sql, connection.database))


def check_lasting(condition: str, stored_functions: set[str]) -> None:
    """Refuse a filter that depends on anything but its row, since a row is tested again only when it changes."""
    tokens = _tokens(condition)
    words = [token.word for token in tokens]
    for at, token in enumerate(tokens):
        is_call, name = words[at + 1 : at + 2] == ["("], token.value.upper()
        is_qualified = at > 0 and words[at - 1] == "."
        if token.word in ("SELECT", "TABLE") and not is_qualified:
            raise unstable_filter("another table", token.text)
        if token.word in _CLOCK_WORDS or (name == "UNIX_TIMESTAMP" and words[at + 1 : at + 3] == ["(", ")"]):
            raise unstable_filter("time", token.text)
        if token.word in ("@", "CURRENT_USER"):
            raise unstable_filter("the server's state", token.text)
        if words[at : at + 2] == ["VALUE", "FOR"] and words[max(at - 1, 0)] in ("NEXT", "PREVIOUS"):
            raise unstable_filter("a sequence", f"{words[at - 1]} VALUE FOR")
        if is_call and token.kind in ("word", "name"):
            if is_qualified or name in stored_functions:
                raise unstable_filter("a stored function, which can read other tables", token.text)
            for what, functions in _UNSTABLE_FUNCTIONS.items():
                if name in functions:
                    raise unstable_filter(what, token.text)


def _tokens(condition: str) -> list[Token]:
    if len(condition) > _MAX_CHARACTERS:
        raise refusal(f"is longer than {_MAX_CHARACTERS:,} characters")
    return list(scan(condition))
