"""The span keys of shards that have `owns`.

Such a shard has no keyrange of its own, and its slot shifts when another shard is added. So its spans are keyed by its
name, and what is stored for `db1` stays with `db1`. Names sort as people count, with `db2` before `db10`, so that one
span can hold a run of shards, such as `db2..db10`.

These keys are stored, so their encoding must never change.
"""

import re

from shardferry.sharding import KeyRange

# It tells these keys from keyspace ids.
_MARK = b"\xff\xffshard "
# Both sort below every character of a name.
_START, _END = b"\x01", b"\x02"


def shard_range(first: str, last: str | None = None) -> KeyRange:
    """The keys of one shard, or of all from `first` to `last`. Raises ConfigError if those two are out of order."""
    return KeyRange(_encode(first) + _START, _encode(last or first) + _END)


def is_shard_key(bound: bytes) -> bool:
    return bound.startswith(_MARK)


def end_shards(keyrange: KeyRange) -> tuple[str, str] | None:
    """The inverse of `shard_range`: None for a range that it cannot have made."""
    start, end = keyrange.start, keyrange.end
    if not (is_shard_key(start) and is_shard_key(end) and start.endswith(_START) and end.endswith(_END)):
        return None
    return _decode(start[:-1]), _decode(end[:-1])


def _encode(name: str) -> bytes:
    """Each number is preceded by a zero and its length. A name has at most 64 characters."""
    counted = re.sub("[0-9]+", lambda digits: f"0{chr(len(digits[0]))}{digits[0]}", name)
    return _MARK + counted.encode()


def _decode(key: bytes) -> str:
    return re.sub("(?s)0.([0-9]+)", r"\1", key.removeprefix(_MARK).decode(errors="replace"))
