"""A parsed YAML or JSON file that remembers its lines, and places inside it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from shardferry.config.files import error_at
from shardferry.errors import ConfigError
from shardferry.model.limits import MAX_CHARACTERS, MAX_DEPTH, MAX_VALUES


@dataclass(frozen=True, repr=False)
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

    def error(self, cause: str, remedy: str | None) -> ConfigError:
        return error_at(self.path, self.node.line, cause, remedy)

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Add this file and line to any ConfigError that the block raises."""
        try:
            yield
        except ConfigError as error:
            raise self.error(error.cause, error.remedy) from None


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
    mapping[key] = replace(value, line=line)
