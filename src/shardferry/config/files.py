"""Read text files, resolve the paths that they name, and make errors that point at their lines."""

import json
import os
import re
from pathlib import Path

from shardferry.errors import ConfigError
from shardferry.model.limits import MAX_FILE_BYTES

ODD_SPACE = "[\xa0\u2000-\u200b\u202f\u3000]"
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
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        cause = f"the text is not valid {error.encoding.upper()}"
        raise error_at(path, line, cause, "Save the file as UTF-8.") from None
    return re.sub(r"\r{1,2}\n|\r", "\n", text)


def beside(file: Path, path: str) -> Path:
    """The absolute form of a `path` that `file` names. Links are kept, since mounted secrets rotate through them."""
    if "\0" in path:
        raise ConfigError("a path holds a NUL character", remedy="Remove it.")
    return Path(os.path.normpath(file.parent / os.path.expanduser(path)))  # noqa: PTH111 - pathlib raises for ~nobody


def error_at(path: Path, line: int, cause: str, remedy: str | None) -> ConfigError:
    """An error at this line. A cause may quote a misplaced URL, so quoted text before an `@` is masked."""
    head, at, tail = cause.rpartition("@")
    if quoted := re.search(r"""['"](?=.)""", head):
        cause = f"{head[: quoted.end()]}***{at}{tail}"
    if len(cause) > _LONGEST_CAUSE:
        cause = f"{cause[: _LONGEST_CAUSE // 2]} ... {cause[-_LONGEST_CAUSE // 2 :]}"
    return ConfigError(f"{path}:{line}: {cause}", remedy=remedy)
