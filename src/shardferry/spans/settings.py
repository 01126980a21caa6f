"""What a span carries, and how that is stored as text."""

import difflib
import functools
import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Self

from shardferry.errors import SpanError
from shardferry.model.stored import stored
from shardferry.spans.keys import Span

# For each setting: the test of a value, and what the test asks for in words.
_VALID: dict[str, tuple[Callable[[Any], bool], str]] = {
    "paused": (lambda value: isinstance(value, bool), "true or false"),
    "max_rows_per_second": (lambda n: n is None or (_is_number(n) and n > 0), "above 0, or null"),
    "chunk_bytes": (lambda n: _is_whole(n) and n > 0, "a whole number above 0"),
    "priority": (lambda n: _is_whole(n), "a whole number"),
    "max_replica_lag_seconds": (lambda n: n is None or (_is_number(n) and n >= 0), "0 or more, or null"),
    "max_threads_running": (lambda n: n is None or (_is_whole(n) and n > 0), "a whole number above 0, or null"),
}
FIELDS = tuple(_VALID)


@stored("paused max_rows_per_second chunk_bytes priority max_replica_lag_seconds max_threads_running")
@dataclass(frozen=True)
class SpanConfig:
    """The settings in force in a span: flat and complete. None means no limit."""

    paused: bool = False
    max_rows_per_second: float | None = None
    chunk_bytes: int = 4 * 1024 * 1024
    priority: int = 0
    max_replica_lag_seconds: float | None = None
    max_threads_running: int | None = None

    def __post_init__(self) -> None:
        for field, (is_valid, expected) in _VALID.items():
            value = getattr(self, field)
            # One spelling for each number, so that equal settings are stored as equal text.
            if isinstance(value, float) and value.is_integer():
                value = int(value)
                object.__setattr__(self, field, value)
            if not is_valid(value):
                raise SpanError(f"{field} must be {expected}, not {value!r}")

    def to_json(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in FIELDS}

    @classmethod
    def from_json(cls, settings: Mapping[str, Any]) -> Self:
        """Settings that are left out take their defaults."""
        if not isinstance(settings, Mapping):
            raise SpanError(f"span settings must map names to values, not be {settings!r}")
        check_fields(settings)
        return cls(**settings)


if TYPE_CHECKING:
    # Only the type checker needs the default, which `typing` lacks before Python 3.13.
    from typing_extensions import TypeVar

    Value = TypeVar("Value", default=SpanConfig)
else:
    from typing import TypeVar

    Value = TypeVar("Value")


@dataclass(frozen=True)
class SpanEntry(Generic[Value]):
    """A span and its value: a SpanConfig, unless the store has another codec."""

    span: Span
    config: Value


@dataclass(frozen=True)
class Codec(Generic[Value]):
    """A span store's conversion of values to text and back. Equal values must encode to equal text."""

    encode: Callable[[Value], str]
    decode: Callable[[str], Value]  # raises ValueError or SpanError for text that it cannot read


def _encode_settings(config: SpanConfig) -> str:
    if not isinstance(config, SpanConfig):
        raise SpanError(f"an entry's config must be a SpanConfig, not {config!r}")
    return json.dumps(config.to_json(), separators=(",", ":"))


# Workers poll thousands of spans that share a handful of settings.
@functools.lru_cache(maxsize=1024)
def _decode_settings(text: str) -> SpanConfig:
    return SpanConfig.from_json(json.loads(text))


SETTINGS = Codec(_encode_settings, _decode_settings)


def check_fields(names: Iterable[str]) -> None:
    """Refuse a name that is not a setting, and suggest the nearest."""
    for name in names:
        if name not in FIELDS:
            near = difflib.get_close_matches(str(name), FIELDS, n=1)
            remedy = f"Did you mean {near[0]}?" if near else f"The settings are {', '.join(FIELDS)}."
            raise SpanError(f"{name!r} is not a span setting", remedy=remedy)


def _is_whole(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _is_number(value: object) -> bool:
    return _is_whole(value) or (isinstance(value, float) and math.isfinite(value))
