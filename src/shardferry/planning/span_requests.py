"""Span settings and raw requests as operators write them, for the command line and for Dagster alike."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic import ByteSize, TypeAdapter

from shardferry.errors import SpanError
from shardferry.spans import Span, SpanConfig, SpanEntry
from shardferry.spans.keys import parse_span, pieces
from shardferry.spans.settings import check_fields
from shardferry.spans.shard_keys import end_shards
from shardferry.spans.shards import SpanShards

_SHAPE = 'Write {"to_delete": ["/workflow/table/-80"], "to_upsert": [{"span": "/workflow/table/-80", "config": {}}]}.'
_WORDS = {"true": True, "false": False, "null": None, "none": None}


def parse_settings(assignments: Sequence[str]) -> dict[str, Any]:
    """From words such as `paused=true` and `chunk_bytes=1MiB`."""
    if not assignments or not all("=" in word for word in assignments):
        raise SpanError("each setting must be given as SETTING=VALUE", remedy="For example: paused=true.")
    settings = dict(word.split("=", 1) for word in assignments)
    check_fields(settings)
    return {name: _value(name, text.strip()) for name, text in settings.items()}


def _value(name: str, text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return int(TypeAdapter(ByteSize).validate_python(text)) if name == "chunk_bytes" else float(text)
    except ValueError:
        raise SpanError(f"{text!r} is not a value for {name}", remedy="Give a number, true, false or null.") from None


def parse_request(text: str | bytes, shards: SpanShards) -> tuple[list[Span], list[SpanEntry[SpanConfig]]]:
    """The spans to delete, and the entries to upsert. An entry as `entry_json` gives it serves in both lists."""
    try:
        request = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SpanError(f"the request is not JSON: {error}", remedy=_SHAPE) from None
    if not isinstance(request, dict) or not request.keys() <= {"to_delete", "to_upsert"}:
        raise SpanError("a request is an object with to_delete and to_upsert, and nothing else", remedy=_SHAPE)
    to_delete, to_upsert = request.get("to_delete", []), request.get("to_upsert", [])
    if not isinstance(to_delete, list) or not isinstance(to_upsert, list):
        raise SpanError("to_delete and to_upsert must be lists", remedy=_SHAPE)
    if not all(isinstance(entry, dict) and "config" in entry for entry in to_upsert):
        raise SpanError("each entry of to_upsert needs a span and a config", remedy=_SHAPE)
    deletes = [_span(given, shards) for given in to_delete]
    return deletes, [SpanEntry(_span(e, shards), SpanConfig.from_json(e["config"])) for e in to_upsert]


def _span(given: object, shards: SpanShards) -> Span:
    text = given.get("span") if isinstance(given, dict) else given
    if not isinstance(text, str):
        raise SpanError(f"{json.dumps(given)[:100]} names no span", remedy=_SHAPE)
    return parse_span(text, shards.range_of if shards.by_name else None)


def entry_json(entry: SpanEntry[SpanConfig], shards: SpanShards) -> dict[str, Any]:
    workflow, table, keyrange = pieces(entry.span) or (None, None, None)
    return {
        "span": str(entry.span),
        "workflow": workflow,
        "table": table,
        "keyrange": None if keyrange is None or end_shards(keyrange) else str(keyrange),
        "shards": [] if keyrange is None else shards.names_in(keyrange),
        "config": entry.config.to_json(),
    }
