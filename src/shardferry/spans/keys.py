"""Spans, and the keys that order them by workflow, then table, then keyspace id.

A key is two names followed by a keyspace id. A name is its UTF-8 with each 00 written as 00 ff, closed by 00 01.
The closing pair sorts below any continuation of the name, so `orders` and all its ids come before `orders2`.
Closing with 00 02 instead gives the first key past everything under that name.
Shards that have `owns` have keys from `shard_keys.py` in place of keyspace ids.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote, unquote

from shardferry.errors import ConfigError, SpanError
from shardferry.sharding import KeyRange
from shardferry.spans.shard_keys import end_shards

_NUL, _CLOSE, _PAST = b"\x00\xff", b"\x00\x01", b"\x00\x02"
_EVERYTHING = KeyRange()


@dataclass(frozen=True, order=True)
class Span:
    """The keys from `start` up to, but not including, `end`. It is never empty."""

    start: bytes
    end: bytes

    def __post_init__(self) -> None:
        if not isinstance(self.start, bytes) or not isinstance(self.end, bytes):
            raise SpanError(f"a span's bounds must be bytes, not {self.start!r} and {self.end!r}")
        if self.start >= self.end:
            raise SpanError(f"span {self} must end after it starts")

    def overlaps(self, other: "Span") -> bool:
        return self.start < other.end and other.start < self.end

    def covers(self, other: "Span") -> bool:
        return self.start <= other.start and other.end <= self.end

    def __str__(self) -> str:
        """`/reshard/orders/80-c0` or `/reshard/orders/db1` in a table, `/reshard` for a workflow, or `[start, end)`."""
        if found := pieces(self):
            return f"{_path(found.workflow, found.table)}/{show_part(found.keyrange)}"
        names, _ = _read_names(self.start)
        if len(names) == 1 and self.start < self.end and self == workflow_span(names[0]):
            return _path(*names)
        return f"[{_show_key(self.start)}, {_show_key(self.end)})"


class Pieces(NamedTuple):
    """The arguments of `table_span`."""

    workflow: str
    table: str
    keyrange: KeyRange


def workflow_span(workflow: str) -> Span:
    """Every key of every table of the workflow."""
    prefix = _encode(workflow)
    return Span(prefix, _past(prefix))


def table_span(workflow: str, table: str, keyrange: KeyRange = _EVERYTHING) -> Span:
    """The keys of the table's rows in `keyrange`."""
    prefix = _encode(workflow) + _encode(table)
    return Span(prefix + keyrange.start, prefix + keyrange.end if keyrange.end else _past(prefix))


def keyrange_in(span: Span, workflow: str, table: str) -> KeyRange | None:
    """The part of `span` that lies in the table, or None if it holds none of its keyspace ids."""
    whole = table_span(workflow, table)
    if not span.overlaps(whole):
        return None
    # Trailing zeros do not tell keyspace ids apart, so bounds that differ only in them enclose nothing.
    start = max(span.start, whole.start)[len(whole.start) :].rstrip(b"\x00")
    if span.end >= whole.end:
        return KeyRange(start, b"")
    end = span.end[len(whole.start) :].rstrip(b"\x00")
    return KeyRange(start, end) if start < end else None


def pieces(span: Span) -> Pieces | None:
    """The inverse of `table_span`: None for a span that it cannot have made, such as one that crosses tables."""
    names, _ = _read_names(span.start)
    if len(names) < 2:
        return None
    workflow, table = names
    keyrange = keyrange_in(span, workflow, table)
    if keyrange is None or table_span(workflow, table, keyrange) != span:
        return None
    return Pieces(workflow, table, keyrange)


def show_part(keyrange: KeyRange) -> str:
    """The end of a span's text: `80-c0`, `db1` or `db1..db4`."""
    ends = end_shards(keyrange)
    return "..".join(map(_show_shard, dict.fromkeys(ends))) if ends else str(keyrange)


def parse_span(text: str, shard_range: Callable[[str], KeyRange] | None = None) -> Span:
    """Read `/workflow/table/keyrange`, as `str` prints it. `/workflow/table` and `/workflow` mean all of it.

    With `shard_range`, which gives the keys of a name, the last part names shards and not a keyrange.
    """
    example = "SHARD or /workflow/table/FIRST..LAST" if shard_range else "80-c0"
    remedy = f"Write it as /workflow/table/{example}, with %2F for a slash and %25 for a percent sign in a name."
    root, *parts = text.split("/")
    if root or not 1 <= len(parts) <= 3:
        raise SpanError(f"{text!r} is not a span", remedy=remedy)
    try:
        names = [unquote(part, errors="surrogatepass") for part in parts[:2]]
        keyrange = _parse_part(parts[2], shard_range) if len(parts) == 3 else _EVERYTHING
    except (ConfigError, ValueError) as error:
        cause = error.cause if isinstance(error, ConfigError) else error
        raise SpanError(f"{text!r} is not a span: {cause}", remedy=remedy) from error
    return workflow_span(names[0]) if len(names) == 1 else table_span(names[0], names[1], keyrange)


def _parse_part(text: str, shard_range: Callable[[str], KeyRange] | None) -> KeyRange:
    if shard_range is None or text == "-":
        return KeyRange.parse(text)
    ends = [shard_range(unquote(name)) for name in text.split("..", 1)]
    if ends[-1] < ends[0]:
        raise ValueError("its shards are out of order")
    return KeyRange(ends[0].start, ends[-1].end)


def _show_shard(name: str) -> str:
    shown = _path(name).removeprefix("/")
    return shown.replace(".", "%2E") if ".." in f".{name}." else shown


def _encode(name: str) -> bytes:
    return name.encode(errors="surrogatepass").replace(b"\x00", _NUL) + _CLOSE


def _past(prefix: bytes) -> bytes:
    return prefix.removesuffix(_CLOSE) + _PAST


def _read_names(key: bytes) -> tuple[list[str], bytes]:
    """Up to two names from the front of a key, and the bytes after them."""
    names: list[str] = []
    while len(names) < 2:
        head, close, rest = key.partition(_CLOSE)
        try:
            name = head.replace(_NUL, b"\x00").decode(errors="surrogatepass")
        except UnicodeDecodeError:
            break
        if _encode(name) != head + close:
            break
        names.append(name)
        key = rest
    return names, key


def _path(*names: str) -> str:
    return "".join("/" + "".join(map(_show_character, name)) for name in names)


def _show_character(character: str) -> str:
    plain = character.isprintable() and character not in "/% "
    return character if plain else quote(character, safe="", errors="surrogatepass")


def _show_key(key: bytes) -> str:
    names, rest = _read_names(key)
    if len(names) == 2:
        return f"{_path(*names)}/{rest.hex()}" if rest else _path(*names)
    if names and not rest:
        return _path(*names)
    if key.endswith(_PAST):
        names, rest = _read_names(key.removesuffix(_PAST) + _CLOSE)
        if names and not rest:
            return f"end of {_path(*names)}"
    return repr(key).removeprefix("b")
