"""JSON into nodes. The standard parser knows no lines once it has parsed, and keeps the last of two equal keys.

Comments and trailing commas are accepted, since editors allow them and they cannot change the meaning.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from shardferry.config.files import error_at, read_text
from shardferry.config.tree import Budget, Node, Place, add_entry
from shardferry.errors import ConfigError

_SPACE = re.compile(r"(?:\s+|//[^\n]*|/\*.*?\*/)*+", re.DOTALL)
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"')
_WORD = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|true|false|null")


def read_json(path: Path) -> Place:
    return Place(path, _Parser(path, read_text(path)).document())


class _Parser:
    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        self._text = text
        self._position = 0
        self._line = 1
        self._budget = Budget(path)

    def document(self) -> Node:
        self._advance(0)
        node = self._node(1)
        if self._position < len(self._text):
            raise self._expected("the end of the file")
        return node

    def _node(self, depth: int) -> Node:
        line = self._line
        self._budget.spend(line, depth)
        if self._take("["):
            return Node([self._node(depth + 1) for _ in self._items("]")], line)
        if self._take("{"):
            mapping: dict[str, Node] = {}
            for key_line in self._items("}"):
                key = self._string("a key in double quotes")
                if not self._take(":"):
                    raise self._expected("a colon")
                add_entry(self._path, mapping, key, key_line, self._node(depth + 1))
            return Node(mapping, line)
        if word := _WORD.match(self._text, self._position):
            self._advance(word.end())
            return Node(None if word[0] == "null" else word[0], line)
        return Node(self._string("a value"), line)

    def _items(self, closer: str) -> Iterator[int]:
        """Yields the line of each item, which the caller then reads."""
        while not self._take(closer):
            yield self._line
            if not self._take(",") and not self._text.startswith(closer, self._position):
                raise self._expected(f"a comma or {closer}")

    def _string(self, wanted: str) -> str:
        if not (found := _STRING.match(self._text, self._position)):
            raise self._expected(wanted)
        try:
            text: str = json.loads(found[0], strict=False)
            text.encode()  # fails on half a surrogate pair
        except ValueError:
            raise error_at(self._path, self._line, "a string holds a bad escape", "Write a backslash as two.") from None
        self._advance(found.end())
        return text

    def _take(self, mark: str) -> bool:
        if found := self._text.startswith(mark, self._position):
            self._advance(self._position + 1)
        return found

    def _advance(self, position: int) -> None:
        space = _SPACE.match(self._text, position)
        end = space.end() if space else position
        self._line += self._text.count("\n", self._position, end)
        self._position = end

    def _expected(self, wanted: str) -> ConfigError:
        return error_at(
            self._path,
            self._line,
            f"this is not valid JSON: expected {wanted}",
            'Check the commas, the brackets and the quotes, which must be plain ".',
        )
