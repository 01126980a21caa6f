"""What the YAML and JSON readers share: a file's text, its values with their lines, and errors that name a line."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from shardferry.errors import ConfigError
from shardferry.model.limits import MAX_CHARACTERS, MAX_DEPTH, MAX_FILE_BYTES, MAX_VALUES

ODD_SPACE = "[\xa0\u2000-\u200b\u202f\u3000]"
_LONGEST_CAUSE = 400
_SQL_QUOTED = re.compile(r"""(['"`])(?:\\.|(?!\1).)*+\1?""", re.DOTALL)


# Not frozen, which would triple the time to make one: a list of tenants has a node for each.
@dataclass(slots=True, repr=False)
class Node:
    """A value in a file, with its line. A scalar stays as text, so that `-08` and `on` keep their spelling."""

    value: "str | list[Node] | dict[str, Node] | None"
    line: int
    anchor: str | None = None


@dataclass(frozen=True)
class Place:
    """A node and its file. `place / key` goes one step in, or stays where it is when nothing is written there."""

    path: Path
    node: Node = field(repr=False)

    def __truediv__(self, key: str | int) -> "Place":
        value = self.node.value
        if isinstance(value, dict) and isinstance(key, str) and key in value:
            return Place(self.path, value[key])
        if isinstance(value, list) and isinstance(key, int) and key < len(value):
            return Place(self.path, value[key])
        return self

    @property
    def origin(self) -> str:
        """For an error that shows only later. It may be stored, so it names no folder."""
        return f"{self.path.name}:{self.node.line}"

    def error(self, cause: str, remedy: str | None) -> ConfigError:
        return error_at(self.path, self.node.line, cause, remedy)

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Add this file and line to any ConfigError that the block raises."""
        try:
            yield
        except ConfigError as error:
            raise self.error(error.cause, error.remedy) from None


def require_plain_spaces(sql: str, what: str, place: Place) -> None:
    """MySQL would read a no-break space as part of a name, and report an unknown column whose name looks right."""
    if re.search(ODD_SPACE, _SQL_QUOTED.sub("", sql)):
        raise place.error(f"{what} holds a no-break or other special space outside quotes", "Use plain spaces.")


@dataclass
class SizeLimits:
    """The number of values and characters that a file may still yield while it is read or expanded."""

    path: Path
    values: int = MAX_VALUES
    characters: int = MAX_CHARACTERS

    def count(self, line: int, depth: int, *, values: int = 1, characters: int = 0) -> None:
        self.values -= values
        self.characters -= characters
        if depth > MAX_DEPTH:
            raise too_deep(self.path, line)
        if self.values < 0 or self.characters < 0:
            raise error_at(
                self.path,
                line,
                f"the file expands to more than {MAX_VALUES:,} values or {MAX_CHARACTERS >> 20} MiB of text",
                "Use table patterns in place of long lists, and no aliases of aliases.",
            )


def too_deep(path: Path, line: int) -> ConfigError:
    return error_at(path, line, f"values are nested more than {MAX_DEPTH} deep", "Flatten them.")


def add_entry(path: Path, mapping: dict[str, Node], key: str, line: int, value: Node) -> None:
    """Add an entry that points at its key's line, and refuse a repeated key."""
    if key in mapping:
        raise error_at(
            path,
            line,
            f"duplicate key {key!r}, first written on line {mapping[key].line}",
            "Remove one, or merge the two.",
        )
    mapping[key] = Node(value.value, line, value.anchor)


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
    return re.sub(r"\r{1,2}\n|\r", "\n", text) if "\r" in text else text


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
