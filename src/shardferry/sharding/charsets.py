"""A text as the bytes that a MySQL column stores for it, which is what CRC32() hashes."""

# The character sets that Python encodes exactly as MySQL does.
CODECS = {
    "ascii": "ascii",
    "cp1250": "cp1250",
    "cp1251": "cp1251",
    "koi8r": "koi8-r",
    # MySQL's latin1 is Windows-1252.
    "latin1": "cp1252",
    "latin2": "iso8859-2",
    "latin5": "iso8859-9",
    "ucs2": "utf-16-be",
    "utf16": "utf-16-be",
    "utf16le": "utf-16-le",
    "utf32": "utf-32-be",
}
# Every other character set stores ASCII as it is. These give some of its punctuation other bytes.
_NOT_AS_IN_ASCII = {"sjis": "\\", "swe7": "@[\\]^`{|}~\x7f", "armscii8": "'(),-."}


def encoded(text: str, charset: str) -> bytes | None:
    """None if the character set lacks one of the characters, or its bytes for one are not known here."""
    if charset in ("utf8", "utf8mb3", "ucs2") and any(ord(character) > 0xFFFF for character in text):
        return None
    if {*text} & {*_NOT_AS_IN_ASCII.get(charset, "")}:
        return None
    try:
        return text.encode("utf-8" if charset.startswith("utf8") else CODECS.get(charset, "ascii"))
    except UnicodeEncodeError:
        return None
