"""What a span carries."""

import dataclasses
import difflib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Self

from shardferry.errors import SpanError
from shardferry.model.stored import stored
from shardferry.spans.keys import Span

__all__ = ["FIELDS", "SpanConfig", "SpanEntry", "check_fields"]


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
        for field in FIELDS:
            value = getattr(self, field)
            # One spelling for each number, so that equal settings are stored as equal text.
            if isinstance(value, float) and value.is_integer():
                object.__setattr__(self, field, int(value))
        rate, lag, threads = self.max_rows_per_second, self.max_replica_lag_seconds, self.max_threads_running
        self._require("paused", isinstance(self.paused, bool), "true or false")
        self._require("max_rows_per_second", rate is None or (_is_number(rate) and rate > 0), "above 0, or null")
        self._require("chunk_bytes", _is_whole(self.chunk_bytes) and self.chunk_bytes > 0, "a whole number above 0")
        self._require("priority", _is_whole(self.priority), "a whole number")
        self._require("max_replica_lag_seconds", lag is None or (_is_number(lag) and lag >= 0), "0 or more, or null")
        self._require(
            "max_threads_running",
            threads is None or (_is_whole(threads) and threads > 0),
            "a whole number above 0, or null",
        )

    def _require(self, field: str, valid: bool, expected: str) -> None:
        if not valid:
            raise SpanError(f"{field} must be {expected}, not {getattr(self, field)!r}")

    def to_json(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in FIELDS}

    @classmethod
    def from_json(cls, settings: Mapping[str, Any]) -> Self:
        """Settings that are left out take their defaults."""
        if not isinstance(settings, Mapping):
            raise SpanError(f"span settings must map names to values, not be {settings!r}")
        check_fields(settings)
        return cls(**settings)


FIELDS = tuple(field.name for field in dataclasses.fields(SpanConfig))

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
