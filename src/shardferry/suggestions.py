"""Remedies for misspelled names."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

_LISTED = 20


def did_you_mean(name: str, candidates: Iterable[str]) -> str | None:
    """A sentence that offers the closest candidate, or None when none is close."""
    by_lower = {candidate.lower(): candidate for candidate in candidates}
    # A short name is not close, letter for letter, to itself with a schema in front.
    closest = [each for each in by_lower if each.endswith(f".{name.lower()}")]
    closest = closest or get_close_matches(name.lower()[:256], by_lower, n=1)
    return f"Did you mean {by_lower[closest[0]]!r}?" if closest else None


def choose_from(name: str, candidates: Collection[str]) -> str:
    """The closest candidate, or else the list of them."""
    if not candidates:
        return "The config defines none: add one."
    listed = ", ".join(list(candidates)[:_LISTED]) + (", ..." if len(candidates) > _LISTED else "")
    return did_you_mean(name, candidates) or f"Choose from: {listed}."
