"""Settings per workflow, table and keyrange, kept where every worker can read them."""

from shardferry.spans.keys import Span
from shardferry.spans.settings import SpanConfig, SpanEntry
from shardferry.spans.store import SpanStore

__all__ = ["Span", "SpanConfig", "SpanEntry", "SpanStore"]
