"""Tell whether two texts are equal under a MySQL or MariaDB collation, without asking a server.

A server compares texts by their weights. A character has none (it is ignorable), one, or several (an expansion, such
as ß = ss). A few sequences of characters have weights of their own (contractions). A collation that minds accents or
case has a second or third level of weights. Our key spells out these weights, one character for each.

`collations.zip` holds the weights that real servers report. `tests/support/collation_weights.py` makes it.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from itertools import accumulate
from zipfile import ZipFile

__all__ = ["SUPPORTED", "equality_key"]

SUPPORTED = (
    "most _bin collations; UTF-8's general_ci, unicode_ci, unicode_520_ci, 0900_ai_ci, 0900_as_ci, 0900_as_cs and "
    "uca1400_ai_ci; latin1_swedish_ci, latin1_general_ci, latin1_general_cs and ascii_general_ci; and their nopad forms"
)

_Key = Callable[[str], str]

# For each collation, the tables in collations.zip that hold its levels.
_LEVELS = {
    "utf8mb4_0900_ai_ci": ("uca900",),
    "utf8mb4_0900_as_ci": ("uca900", "uca900_accents"),
    "utf8mb4_0900_as_cs": ("uca900", "uca900_accents", "uca900_case"),
    "latin1_general_ci": ("latin1_general_ci",),
    "latin1_general_cs": ("latin1_general_cs",),
    **{f"latin1_swedish{pad}_ci": ("latin1_swedish_ci",) for pad in ("", "_nopad")},
    **{f"ascii_general{pad}_ci": ("ascii_general_ci",) for pad in ("", "_nopad")},
    **{
        f"{charset}_{name}": (table,)
        for charset in ("utf8mb4", "utf8mb3", "utf8")
        for pad in ("", "_nopad")
        for name, table in (
            (f"general{pad}_ci", "general"),
            (f"unicode{pad}_ci", "uca400"),
            (f"unicode_520{pad}_ci", "uca520"),
            (f"uca1400{pad}_ai_ci", "uca1400"),
        )
    },
}
# These character sets have two codes for some characters. The server tells them apart, but the converted text cannot.
_AMBIGUOUS_CHARSETS = ("armscii8", "cp932", "eucjpms", "sjis", "ujis")
# No weight is spelled with this character.
_BETWEEN_LEVELS = "\U0010ffff"


@cache
def equality_key(collation: str | None) -> Callable[[str], str] | None:
    """A function that gives two texts the same key exactly if the server finds them equal, or None if we have none.

    It takes text as `CONVERT(column USING utf8mb4)` gives it. So a code that has no Unicode character counts as the
    `?` or U+FFFD that it became. Keys are only for comparing with each other: do not store, sort or show them.
    """
    if collation is None or collation == "binary":
        return str
    pads = "_nopad_" not in collation and "_0900_" not in collation
    if binary := re.fullmatch(r"([a-z0-9]+)(?:_nopad|_0900)?_bin", collation):
        if binary[1] in _AMBIGUOUS_CHARSETS:
            return None
        return (lambda text: text.rstrip(" ")) if pads else str
    if collation not in _LEVELS:
        return None
    levels = [_level_key(table, pads) for table in _LEVELS[collation]]
    if len(levels) == 1:
        return levels[0]
    return lambda text: _BETWEEN_LEVELS.join([level(text) for level in levels])


class _Weights(dict[int, str]):
    """A table for `str.translate`. It looks up a code point on first use, since there are over a million.

    Code points come in runs. Each run has the weights of its first code point, and a step, 0 or 1, by which the last
    weight rises from one code point to the next.
    """

    def __init__(self, lengths: list[int], steps: list[int], weights: list[str]) -> None:
        self._starts = [0, *accumulate(lengths)]
        self._steps = steps
        self._weights = weights

    def __missing__(self, code_point: int) -> str:
        run = bisect_right(self._starts, code_point) - 1
        weights = self._weights[run]
        if self._steps[run]:
            weights = weights[:-1] + chr(ord(weights[-1]) + code_point - self._starts[run])
        self[code_point] = weights
        return weights


@cache
def _level_key(table: str, pads: bool) -> _Key:
    with files(__package__).joinpath("collations.zip").open("rb") as file, ZipFile(file) as archive:
        stored = json.loads(archive.read(f"{table}.json"))
    weights = _Weights(stored["lengths"], stored["steps"], stored["weights"])
    contractions: dict[str, str] = stored["contractions"]
    split = _splitter(contractions) if contractions else None
    # PAD SPACE drops trailing weights, not characters. So it also drops a no-break space that weighs as a space, and
    # a space before an ignorable character. Every table spells a space's weight as a space.
    padding = " " if pads else ""
    # bytes.translate is several times as fast as str.translate. Every table gives an ASCII character at most one
    # weight, spelled in ASCII, and has no contraction of ASCII characters alone.
    ascii_weights = bytes(ord(weights[code] or "\0") for code in range(128)).ljust(256)
    ascii_ignorable = bytes(code for code in range(128) if not weights[code])

    def key(text: str) -> str:
        if text.isascii():
            return text.encode().translate(ascii_weights, ascii_ignorable).decode().rstrip(padding)
        if split and len(parts := split(text)) > 1:
            return "".join([contractions.get(part) or part.translate(weights) for part in parts]).rstrip(padding)
        return text.translate(weights).rstrip(padding)

    return key


def _splitter(contractions: dict[str, str]) -> Callable[[str], list[str]]:
    """Splits a text into contractions and what lies between them. As on the server, the longest contraction wins."""
    endings: dict[str, list[str]] = {}
    for contraction in sorted(contractions, key=len, reverse=True):
        endings.setdefault(contraction[0], []).append(re.escape(contraction[1:]))
    choices = "|".join(f"{re.escape(first)}(?:{'|'.join(rest)})" for first, rest in endings.items())
    split = re.compile(f"({choices})").split
    # Most texts have no character that can continue a contraction, and this is much faster to find out.
    seconds = {contraction[1] for contraction in contractions}
    return lambda text: [text] if seconds.isdisjoint(text) else split(text)
