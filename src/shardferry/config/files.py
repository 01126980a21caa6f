"""Text files as editors save them, and errors that point into them."""

import codecs
import os
import re
from pathlib import Path

from shardferry.errors import ConfigError
from shardferry.model.limits import MAX_FILE_BYTES

ODD_SPACE = "[\xa0\u2000-\u200b\u202f\u3000]"

# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
_LONGEST_CAUSE = 400


def read_text(path: Path) -> str:
    """The file's text with plain line feeds, from UTF-8, UTF-16 or UTF-32."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(
            f"cannot read {path}: {error.strerror}", remedy="Check the path and the file's permissions."
        ) from None
    if len(data) > MAX_FILE_BYTES:
        raise error_at(
            path, 1, f"the file is larger than {MAX_FILE_BYTES >> 20} MiB", "Check that it is the right one."
        )
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise error_at(path, line, f"the text is not valid {encoding.upper()}", "Save the file as UTF-8.") from None
    # DOS tools end a file with Ctrl-Z.
    return re.sub(r"\r{1,2}\n|\r", "\n", text.lstrip("\ufeff").removesuffix("\x1a"))


def beside(file: Path, path: str) -> Path:
    """The absolute form of a `path` that `file` names. Links are kept, since mounted secrets rotate through them."""
    if "\0" in path:
        raise ConfigError("a path holds a NUL character", remedy="Remove it.")
    return Path(os.path.normpath(file.parent / os.path.expanduser(path)))  # noqa: PTH111 - pathlib raises for ~nobody


def error_at(path: Path, line: int, cause: str, remedy: str | None) -> ConfigError:
    """Causes quote what the user wrote, which may be a misplaced URL: whatever precedes an `@` is left out."""
    head, at, tail = cause.rpartition("@")
    if quoted := re.search(r"""['"](?=.)""", head):
        cause = f"{head[: quoted.end()]}***{at}{tail}"
    if len(cause) > _LONGEST_CAUSE:
        cause = f"{cause[: _LONGEST_CAUSE // 2]} ... {cause[-_LONGEST_CAUSE // 2 :]}"
    return ConfigError(f"{path}:{line}: {cause}", remedy=remedy)


def _encoding(data: bytes) -> str:
    for marks, encoding in _MARKS:
        if data.startswith(marks):
            return encoding
    # Without a mark, the zero byte of the first character, which is ASCII, gives UTF-16 away.
    if data[:1] == b"\0":
        return "utf-16-be"
    return "utf-16-le" if data[1:2] == b"\0" else "utf-8"
