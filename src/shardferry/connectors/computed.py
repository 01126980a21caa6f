"""What the sources share for a computed column: its checks, and errors that give nothing away.

An expression may hold a salt, and it reads values that must not leave the source. A server's error can quote either,
so its text is shown only where it is known to hold nothing but names.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from shardferry.connectors.filters import Malformed, Token, Unstable
from shardferry.errors import ServerError, ShardferryError, TableError, TransientError
from shardferry.model.schema import Table
from shardferry.model.workflow import Expression

_ONE_EXPRESSION = "Write one SQL expression, as it would stand after SELECT, with no alias."
_NOT_SHOWN = "The server's message is not shown, since it may quote a secret"


class ErrorCodes(NamedTuple):
    """What is known of one kind of server's errors, by `ServerError.code`."""

    # The code as the server's manual has it, with its meaning if that is known.
    explain: Callable[[int], str]
    # These are about the table or the account, and quote nothing of an expression.
    unrelated: Collection[int]
    # These quote names and types from an expression, and none of its strings.
    naming: Collection[int]
    # These refuse an aggregate, a window function or a set of rows after WHERE.
    over_many_rows: Collection[int]


def require_one_value(tokens: Sequence[Token]) -> None:
    """Raise TableError for a list of values, or for an alias."""
    depth = 0
    for before, token in zip(["", *(each.word for each in tokens)], tokens):
        depth += {"(": 1, "[": 1, ")": -1, "]": -1}.get(token.word, 0)
        if depth == 0 and token.word == ",":
            raise TableError("is a list of several expressions", remedy="Give each a column of its own.")
        if depth == 0 and token.word == "as" and before != ".":
            raise TableError("has an alias", remedy="Take AS out: the name before the colon is the column's.")


def spelling_in(table: Table, name: str) -> str:
    """The name of the column that a computed one replaces, or else its own."""
    return table.column(name).name if name.lower() in (each.name.lower() for each in table.columns) else name


def columns_named(table: Table, tokens: Sequence[Token]) -> tuple[str, ...]:
    """In the table's order. A keyword that is also a column's name counts, and a function's name does not."""
    following = [*(token.word for token in tokens[1:]), ""]
    names = {token.name.lower() for token, after in zip(tokens, following) if after != "("}
    return tuple(column.name for column in table.columns if column.name.lower() in names)


@contextmanager
def blaming_form(expression: Expression) -> Iterator[None]:
    """Around the checks of a lasting filter: their errors are reworded, to read on from "computed column NAME"."""
    try:
        yield
    except Malformed as error:
        raise TableError(error.what, remedy=_ONE_EXPRESSION) from None
    except Unstable as error:
        _erase(error)
        # A string may be a salt, wherever it is written.
        part = f" ({error.text})" if "'" not in error.text and expression.is_in_config(error.text) else ""
        raise TableError(
            f"depends on {error.dependency}{part}, so its value could change while its row does not",
            remedy="Compute it from the row's own columns alone.",
        ) from None


@contextmanager
def blaming_expression(expression: Expression, tokens: Sequence[Token], codes: ErrorCodes) -> Iterator[None]:
    """Around a trial query that reads no rows: if the server refuses it, the fault is the expression's."""
    try:
        yield
    except TransientError:
        raise
    except ServerError as error:
        # The trial has it after WHERE, which the user did not write.
        said = error.cause.replace(" in 'where clause'", "").replace(" in 'WHERE'", "")
        cause, remedy = f"is refused by the source: {said}", error.remedy or "Correct the expression."
        if error.code in codes.over_many_rows:
            cause = "does not give one value for each row"
            remedy = "Compute it from the row's own columns, with no aggregate, window or set-returning function."
        elif error.code not in codes.unrelated:
            # A salt whose quotes were forgotten is taken for a name.
            is_unquoted = not all(expression.is_in_config(token.name) for token in tokens)
            if is_unquoted or error.code not in codes.naming:
                cause = f"is refused by the source: {codes.explain(error.code)}"
                remedy = f"{_NOT_SHOWN}. To see it, run the expression in a SELECT on the source."
            if is_unquoted:
                remedy += " A variable that holds text needs quotes around it, as in '${SALT}'."
        _erase(error)
        raise TableError(cause, remedy=remedy) from None


@contextmanager
def hiding_values(table: str, computed: Collection[str], codes: ErrorCodes) -> Iterator[None]:
    """Around a read of a table that has these computed columns. An expression that fails on a row blocks the table."""
    try:
        yield
    except ServerError as error:
        # With no code, the error is our own.
        if not computed or isinstance(error, TransientError) or not error.code or error.code in codes.unrelated:
            raise
        _erase(error)
        columns = f"column{'s' if len(computed) > 1 else ''} {', '.join(computed)}"
        raise TableError(
            f"the source fails to read a row with computed {columns}: {codes.explain(error.code)}",
            remedy=f"{_NOT_SHOWN} or a replaced value. To see it, run the table's expressions and filters in a SELECT"
            " on the source. Then correct the row or the expression.",
            table=table,
        ) from None


def _erase(error: ShardferryError) -> None:
    """Dagster shows the errors that led to another, even those that `raise ... from None` hides from a traceback."""
    error.cause, error.remedy, error.args = "not shown", None, ()
    error.__context__ = error.__cause__ = None
