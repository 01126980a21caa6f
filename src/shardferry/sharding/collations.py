"""Compare texts as a MySQL collation does."""

from collections.abc import Callable

SUPPORTED = "a binary one"


def equality_key(collation: str | None) -> Callable[[str], str] | None:
    return str if collation is None else None
