"""Hold work that is no stream, such as a scan or the removal of moved rows, to the limits of a table's spans."""

import logging
import math
import time
from collections.abc import Callable, Sequence

from shardferry.database import reading
from shardferry.model.schema import ServerLoad
from shardferry.planning.move import Move
from shardferry.planning.span_settings import span_shards, strictest
from shardferry.sharding import KeyRange
from shardferry.spans import SpanConfig, SpanEntry
from shardferry.spans.inherit import wanted_entries

_log = logging.getLogger(__name__)
# How often the limits are read again while waiting. Under a rate limit, a step is this many seconds' worth of rows.
_POLL_SECONDS = 0.5
_WARN_SECONDS = 60.0


def await_rows(
    move: Move,
    what: str,
    spans: Callable[[], Sequence[SpanEntry[SpanConfig]]],
    server_load: Callable[[], ServerLoad],
    most: int,
    wait: Callable[[float], bool],
) -> int:
    """Wait for the server's load and the spans' rates. Returns how many rows may go: 0 once `wait` returns True."""
    warn_at, seconds = time.monotonic() + _WARN_SECONDS, 0.0
    while not wait(min(seconds, _POLL_SECONDS)):
        entries, seconds = spans(), _POLL_SECONDS
        limits = strictest([(KeyRange(), entry) for entry in entries])
        rate = limits.max_rows_per_second
        rows = max(1, int(min(most, (rate or math.inf) * _POLL_SECONDS)))
        if not _is_overloaded(server_load, limits.max_threads_running, limits.max_replica_lag_seconds):
            # The rows' keyspace ids are not known, so all are charged to the span with the lowest rate.
            slowest = next((entry.span for entry in entries if entry.config.max_rows_per_second == rate), None)
            if not (rate and slowest and (seconds := move.store.budget.take(slowest, rows, rate))):
                return rows
        elif time.monotonic() > warn_at:
            warn_at += _WARN_SECONDS
            _log.warning("%s is backing off: its server is over a span's limit", what)
    return 0


def spans_of(move: Move, table: str) -> list[SpanEntry[SpanConfig]]:
    """From the config and the overrides. The span store drops a table once its move is being cancelled."""
    workflow = move.workflow
    with reading(move.store.engine) as connection:
        overrides = move.store.span_overrides(connection, move.name)
    return wanted_entries(move.name, [table], workflow.source.schemas, workflow.spans, overrides, span_shards(workflow))


def _is_overloaded(server_load: Callable[[], ServerLoad], max_threads: int | None, max_lag: float | None) -> bool:
    if max_threads is None and max_lag is None:
        return False
    load = server_load()
    is_lagging = max_lag is not None and (load.replica_lag or 0) > max_lag
    return is_lagging or (max_threads is not None and load.threads_running > max_threads)
