"""Split standard SQL into tokens: enough to find brackets, commas and names outside quotes and comments."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""(?P<space>\s+|--[^\n]*|/\*.*?\*/)
    |(?P<string>'(?:[^']|'')*+')
    |(?P<name>"(?:[^"]|"")*+"|`(?:[^`]|``)*+`|\[[^\]]*\])
    |(?P<unclosed>['"`\[]|/\*)
    |(?P<word>(?:[\w$]|[^\x00-\x7f])+)
    |(?P<sign>.)""",
    re.DOTALL | re.VERBOSE | re.ASCII,
)


@dataclass(frozen=True)
class Token:
    """One token. `kind` is the name of its group in `_TOKEN`."""

    kind: str
    text: str
    start: int
    end: int

    @property
    def word(self) -> str:
        """Upper-cased, for comparing with keywords and signs. Empty for anything in quotes."""
        return self.text.upper() if self.kind in ("word", "sign") else ""

    @property
    def value(self) -> str:
        """Without its quotes."""
        if self.kind not in ("name", "string"):
            return self.text
        return self.text[1:-1].replace(self.text[-1] * 2, self.text[-1])


def scan(sql: str) -> list[Token]:
    found = _TOKEN.finditer(sql)
    return [Token(m.lastgroup or "", m[0], m.start(), m.end()) for m in found if m.lastgroup != "space"]


def names_in(tokens: Iterable[Token]) -> set[str]:
    """The lower-cased tokens that could name a column."""
    return {token.value.lower() for token in tokens if token.kind in ("word", "name")}


def quote(name: str) -> str:
    """For SQLite, which takes an unknown name in double quotes for a string, and never one in backticks."""
    return "`" + name.replace("`", "``") + "`"
