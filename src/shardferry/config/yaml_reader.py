"""Read a YAML file into nodes. It uses the parser's events, so that scalars stay as text and limits apply early."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import yaml

from shardferry.config.files import ODD_SPACE, Node, Place, SizeLimits, add_entry, error_at, read_text, too_deep
from shardferry.errors import ConfigError

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = {"", "~", "null", "Null", "NULL"}
_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq"))}
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")
# Text pasted from a web page may hold no-break spaces. In indentation or after a colon they change the structure.
_MISPLACED_SPACE = re.compile(f"""^[ -]*+(?:[\\w"'*%.-]++:)?{ODD_SPACE}""", re.MULTILINE)
_FENCE = re.compile("^```", re.MULTILINE)


def read_yaml(path: Path, text: str | None = None) -> Place:
    text = read_text(path) if text is None else text
    for pattern, cause, remedy in (
        (_CONTROL, "the line holds a control character", "Remove it, and save the file as UTF-8."),
        (_MISPLACED_SPACE, "the line holds a no-break or other special space", "Use plain spaces."),
        (_FENCE, "the line is a Markdown code fence", "Remove it, and the one at the end."),
    ):
        if found := pattern.search(text):
            raise error_at(path, text.count("\n", 0, found.start()) + 1, cause, remedy)
    try:
        return Place(path, _Composer(path, iter(_LOADER(text).get_event, None)).document())
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None


class _Composer:
    """A builder of nodes from YAML events. It resolves aliases and `<<` merges."""

    def __init__(self, path: Path, events: Iterator[yaml.Event]) -> None:
        self._path = path
        self._events = events
        self._anchors: dict[str, Node] = {}
        self._limits = SizeLimits(path)

    def document(self) -> Node:
        """The one document that is not empty: a stray `---` at the end opens an empty one."""
        root = Node(None, 1)
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 1)
                if node.value is not None and root.value is not None:
                    raise error_at(self._path, _line(event), "a second document starts here", "Remove the `---`.")
                root = root if node.value is None else node
        return root

    def _node(self, event: yaml.Event, depth: int) -> Node:
        line = _line(event)
        self._limits.count(line, depth)
        anchor: str | None = getattr(event, "anchor", None)
        if isinstance(event, yaml.AliasEvent):
            if anchor not in self._anchors:
                raise error_at(
                    self._path,
                    line,
                    "a value starts with *, but no anchor of that name comes before it",
                    'Put quotes around a table pattern, as in "*_tmp", or define the anchor earlier.',
                )
            return replace(self._anchors[anchor], line=line, anchor=None)
        if getattr(event, "tag", None) not in _TAGS:
            raise error_at(
                self._path,
                line,
                "a value starts with !, which YAML reads as a tag",
                "Put quotes around it. For an environment variable, write ${NAME}.",
            )
        if isinstance(event, yaml.ScalarEvent):
            node = Node(_scalar(event), line, anchor)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(self._sequence(line, depth + 1), line, anchor)
        else:
            node = Node(self._mapping(depth + 1), line, anchor)
        if anchor:
            self._anchors[anchor] = node
        return node

    def _children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _sequence(self, line: int, depth: int) -> list[Node]:
        """A list may hold 100,000 tenants, so plain values take a short way, and are counted together."""
        items, plain = [], 0
        for event in self._children():
            if type(event) is yaml.ScalarEvent and event.anchor is None and event.tag is None:
                items.append(Node(_scalar(event), _line(event)))
                plain += 1
                if plain > self._limits.values:
                    break
            else:
                items.append(self._node(event, depth))
        if plain:
            self._limits.count(line, depth, values=plain)
        return items

    def _mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for event in self._children():
            written = self._node(event, depth)
            key = event.value if isinstance(event, yaml.ScalarEvent) else written.value
            if not isinstance(key, str):
                raise error_at(self._path, written.line, "a key must be a name", "Put quotes around it.")
            value = self._node(next(self._events), depth)
            if key != "<<":
                add_entry(self._path, own, key, written.line, value)
                continue
            for base in value.value if isinstance(value.value, list) else [value]:
                if not isinstance(base.value, dict):
                    raise error_at(self._path, written.line, "`<<` merges mappings only", "Write `<<: *anchor`.")
                self._limits.count(written.line, depth, values=len(base.value))
                for name, node in base.value.items():
                    merged.setdefault(name, node)
        return merged | own


def _scalar(event: yaml.ScalarEvent) -> str | None:
    return None if event.value in _NULLS and event.implicit[0] else event.value


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> ConfigError:
    """PyYAML's own message quotes the line, which may hold a password: keep only the problem."""
    lines = text.rstrip("\n").split("\n")
    number = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    line, context = lines[number - 1], error.context or ""
    opened = min(error.context_mark.line + 1, number) if error.context_mark else number
    if "\t" in line.rstrip() or line.startswith("\t"):
        return error_at(path, number, "YAML does not allow a tab here", "Replace tabs with spaces.")
    if "nesting depth" in (error.problem or ""):  # libyaml's look-ahead can reach its own limit before ours
        return too_deep(path, number)
    if "alias" in context or "cannot start any token" in (error.problem or "") or "directive" in context:
        remedy = "Put quotes around a name or value that starts with * % @ or a backtick."
    elif "flow" in context and "${" in line:
        remedy = "Inside { } or [ ], put quotes around a value that holds ${NAME}."
    elif "quoted scalar" in context and "escape" in (error.problem or ""):
        remedy = "Use single quotes around a value that holds a backslash."
    elif "flow" in context or "quoted scalar" in context:
        remedy = f"Close the bracket or quote that opens on line {opened}, and separate its items with commas."
    elif "simple key" in context:
        number, remedy = opened, "Write `key: value`, with a space after the colon."
    else:
        remedy = (
            "Check the indentation and the quotes here and on the line above. A value that holds `: ` needs quotes."
        )
    return error_at(path, number, f"this is not valid YAML: {error.problem}", remedy)
