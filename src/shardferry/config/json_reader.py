"""Read a JSON file into nodes that know their lines.

Comments and trailing commas are accepted, since editors allow them and they cannot change the meaning.
"""

import json
import re
from pathlib import Path

from shardferry.config.files import Node, Place, SizeLimits, add_entry, error_at, read_text, too_deep

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = r"//.*|/\*(?s:.*?)\*/"
# Comments, trailing commas and special spaces. `kept` is a string, which may hold those, or an unclosed comment.
_NOT_JSON = re.compile(rf"{_COMMENT}|,(?=(?:\s|{_COMMENT})*+[]}}])|[^\S \n]|(?P<kept>{_STRING}|/\*(?s:.*))")
# In valid JSON this matches once at the start of each key and each value.
_START = re.compile(rf"{_STRING}|[\[{{]|[\w.+-]+")
_SYNTAX_REMEDY = 'Check the commas, the brackets and the quotes, which must be plain ".'
_BAD_ESCAPE = ("a string holds a bad escape", "Write a backslash as two.")


def read_json(path: Path) -> Place:
    text = _NOT_JSON.sub(lambda found: found["kept"] or " " + "\n" * found[0].count("\n"), read_text(path))
    try:
        # Objects stay as pairs, so that a repeated key can be refused. Numbers stay as written.
        document = json.loads(text, object_pairs_hook=tuple, parse_int=str, parse_float=str, parse_constant=str)
    except json.JSONDecodeError as error:
        if "escape" in error.msg:
            raise error_at(path, error.lineno, *_BAD_ESCAPE) from None
        cause = f"this is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        raise error_at(path, error.lineno, cause, _SYNTAX_REMEDY) from None
    except RecursionError:
        raise too_deep(path, 1) from None
    # `json` reports no positions, but it keeps keys and values in the order written, and so does this.
    lines = (number for number, line in enumerate(text.split("\n"), 1) for _ in _START.finditer(line))
    limits = SizeLimits(path)

    def line_of(value: object) -> int:
        line = next(lines)
        if isinstance(value, str) and re.search("[\ud800-\udfff]", value):  # half a surrogate pair
            raise error_at(path, line, *_BAD_ESCAPE)
        return line

    def node(value: object, depth: int) -> Node:
        line = line_of(value)
        limits.count(line, depth)
        if isinstance(value, list):
            return Node([node(item, depth + 1) for item in value], line)
        if isinstance(value, tuple):
            mapping: dict[str, Node] = {}
            for key, item in value:
                add_entry(path, mapping, key, line_of(key), node(item, depth + 1))
            return Node(mapping, line)
        return Node(value if isinstance(value, str | None) else json.dumps(value), line)

    return Place(path, node(document, 1))
