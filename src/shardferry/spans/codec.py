"""How a span store's values become text."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

from shardferry.errors import SpanError
from shardferry.spans.settings import SpanConfig, Value

__all__ = ["SETTINGS", "Codec"]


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
