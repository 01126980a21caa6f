"""What all sources share for a user's filter: its SQL tokens, its checks and its errors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from shardferry.errors import ServerError, TableError, TransientError


class Token(NamedTuple):
    """One token of SQL. `kind` is `word`, `string`, `name` for a quoted name, or another that its lexer knows."""

    kind: str | None
    text: str
    start: int
    end: int

    @property
    def word(self) -> str:
        """Lower-cased, for comparing with keywords and signs. Empty for anything in quotes."""
        return "" if self.kind in ("name", "string") else self.text.lower()

    @property
    def name(self) -> str:
        """The column or function that it could name: a quoted name without its quotes, or a word. Otherwise empty."""
        if self.kind == "name":
            return self.text[1:-1].replace(self.text[-1] * 2, self.text[-1])
        return self.word if self.kind == "word" else ""


class Malformed(TableError):
    """The SQL is not one expression. `what` reads on from its subject, as in `leaves a bracket open`."""

    what: str


class Unstable(TableError):
    """The SQL depends on more than its row. `text` is the part at fault."""

    dependency: str
    text: str


def require_one_expression(words: Sequence[str]) -> None:
    """Raise TableError unless the tokens form one SQL expression. `words` has their text, or "" for a quoted one."""
    depth = 0
    for word in words:
        depth += {"(": 1, ")": -1}.get(word, 0)
        if depth < 0:
            raise refusal("closes a bracket that it did not open")
        if word == ";":
            raise refusal("holds a semicolon, which would start a second statement")
    if depth or not words:
        raise refusal("leaves a bracket open" if depth else "is empty")


def as_operand(condition: str, tokens: Sequence[Token]) -> str:
    """The condition in brackets, safe to join to others by AND. The line break ends a trailing `--` comment."""
    require_one_expression([token.word for token in tokens])
    return f"({condition}\n)"


def refusal(what: str) -> TableError:
    error = Malformed(f"its filter {what}", remedy="Write one SQL expression, as it would stand after WHERE.")
    error.what = what
    return error


def unstable_filter(dependency: str, text: str, allowed: str = "the row's own columns") -> TableError:
    """For a row filter whose answer can change while the row does not. `text` is the part of the filter at fault."""
    error = Unstable(
        f"its row filter depends on {dependency} ({text}), which row_filters may not",
        remedy=f"Use initial_snapshot_filters, which may, or write a condition on {allowed}.",
    )
    error.dependency, error.text = dependency, text
    return error


@contextmanager
def blaming_filter() -> Iterator[None]:
    """Around a trial query: if the server refuses it, the fault is the filter's."""
    try:
        yield
    except TransientError:
        raise
    except ServerError as error:
        raise TableError(f"the source refuses its filter: {error.cause}", remedy="Correct the filter.") from error
