"""Read a logged statement. The binlog holds it as its client sent it, in that client's character set."""

import codecs
import re
from dataclasses import replace

from shardferry.connectors.mysql.binlog.statements import UNREADABLE, Statement, parse_statement
from shardferry.connectors.mysql.lexer import Syntax, scan
from shardferry.connectors.mysql.wire import CHARSETS

# MariaDB numbers a NO PAD collation this far above its twin. MySQL leaves those numbers to users' own collations.
_NO_PAD = 1024
# Python's codec for each character set that it knows by another name. Where it has none, only ASCII can be read.
_CODECS = {"utf8mb3": "utf8", "utf8mb4": "utf8", "koi8r": "koi8_r", "koi8u": "koi8_u"}
_CODECS |= dict.fromkeys(("armscii8", "dec8", "eucjpms", "geostd8", "hp8", "keybcs2", "macce", "swe7"), "ascii")
# MySQL's latin1 is cp1252, but for five bytes that cp1252 lacks. Clients often send UTF-8 as latin1, and so use them.
_LATIN1 = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))
# What those codecs give where the server reads another character, as a pattern.
_MISREAD = {
    "big5": "[＼╴￣ˍ十卅／]",
    "cp866": "[№¤]",
    "gb18030": "\ue7c7",
    "greek": "[‘’]",
    "hebrew": "¯",
    "koi8u": "∙",
    "sjis": "＼",
    "ujis": "＼",
    # It has letters in place of this punctuation. Backticks and backslashes stay where they may quote.
    "swe7": r"""[]@[^{|}~]|``|\\(?![\\'"])""",
}
_NO_BREAK_SPACE = re.compile("\xa0")
# What a server may skip: a byte that we cannot decode, and one after `--` that is a control character in its charset.
_MAY_BE_SPACE = re.compile(rf"{UNREADABLE}|(?<=--)[^\x00-\x7f]")


def charset_of(collation: int, *, is_mariadb: bool) -> str:
    """`binary`, and the collations that are newer than PyMySQL's list, are taken for UTF-8."""
    return CHARSETS.get(collation - _NO_PAD if is_mariadb and collation >= _NO_PAD else collation, "utf8mb4")


def decode(raw: bytes, charset: str) -> str:
    """The text, with UNREADABLE for each character that we cannot tell."""
    if charset == "latin1":
        return codecs.charmap_decode(raw, "strict", _LATIN1)[0]
    codec = _CODECS.get(charset, charset)
    text = raw.decode(codec, errors="replace")
    if text.count("`") != raw.count(b"`"):
        # A character's second byte is a backtick, as in sjis. The server may then drop the next byte of a name.
        text = "".join(UNREADABLE if b"`" in each.encode(codec, "replace")[1:] else each for each in text)
    return re.sub(_MISREAD[charset], UNREADABLE, text) if charset in _MISREAD else text


def read_statement(raw: bytes, charset: str, database: str, syntax: Syntax) -> Statement:
    """Where we cannot tell how the server has read it, the statement touches the tables of both readings."""
    text = decode(raw, charset)
    if len(text) == len(raw):
        # Where a no-break space is one byte, as in latin1, the server takes it for a space.
        text = _with_spaces(text, _NO_BREAK_SPACE, syntax)
    statement = parse_statement(text, database, syntax)
    if (spaced := _with_spaces(text, _MAY_BE_SPACE, syntax)) != text:
        other = parse_statement(spaced, database, syntax)
        if not {*other.tables} <= {*statement.tables}:
            kind = "replace" if other.kind == "alter" else other.kind
            statement = Statement(text, kind, (*statement.tables, *other.tables))
    if statement.kind == "replace" and text.startswith("CREATE OR REPLACE"):
        # For CREATE OR REPLACE ... SELECT, MariaDB logs a statement of its own in UTF-8, under the client's collation.
        names = parse_statement(decode(raw, "utf8mb4"), database, syntax).tables
        readable = [(schema, table) for schema, table in names if UNREADABLE not in f"{schema}.{table}"]
        return replace(statement, tables=(*statement.tables, *readable))
    return statement


def _with_spaces(text: str, characters: re.Pattern[str], syntax: Syntax) -> str:
    """The text with a space for each of these characters, unless it is quoted."""
    if not characters.search(text):
        return text
    spaced = characters.sub(" ", text)
    result = list(spaced)
    # The scan is of the spaced text, since a space after `--` begins a comment, in which a quote opens nothing.
    for token in scan(spaced, syntax):
        if token.kind in ("name", "string"):
            result[token.start : token.end] = text[token.start : token.end]
    return "".join(result)
