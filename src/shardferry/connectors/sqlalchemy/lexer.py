"""Split standard SQL into tokens: enough to find brackets, commas and names outside quotes and comments."""

import re

from shardferry.connectors.filters import Token

_TOKEN = re.compile(
    r"""(?P<space>\s+|--[^\n]*|/\*.*?\*/)
    |(?P<string>'(?:[^']|'')*+')
    |(?P<name>"(?:[^"]|"")*+"|`(?:[^`]|``)*+`|\[[^\]]*\])
    |(?P<unclosed>['"`\[]|/\*)
    |(?P<word>(?:[\w$]|[^\x00-\x7f])+)
    |(?P<sign>.)""",
    re.DOTALL | re.VERBOSE | re.ASCII,
)


def scan(sql: str) -> list[Token]:
    return [Token(m.lastgroup, m[0], *m.span()) for m in _TOKEN.finditer(sql) if m.lastgroup != "space"]
