"""What every SQL dialect asks of a user's filter."""

from collections.abc import Sequence

from shardferry.errors import TableError


def require_one_expression(words: Sequence[str]) -> None:
    """`words` has the text of each token, and is empty for those in quotes."""
    depth = 0
    for word in words:
        depth += {"(": 1, ")": -1}.get(word, 0)
        if depth < 0:
            raise refusal("closes a bracket that it did not open")
        if word == ";":
            raise refusal("holds a semicolon, which would start a second statement")
    if depth or not words:
        raise refusal("leaves a bracket open" if depth else "is empty")


def refusal(what: str) -> TableError:
    return TableError(f"its filter {what}", remedy="Write one SQL expression, as it would stand after WHERE.")
