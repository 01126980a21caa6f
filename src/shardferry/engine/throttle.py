"""Hold a shard session to its span settings, which any process may change at any time."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from shardferry.engine.lifecycle import next_action
from shardferry.engine.limiter import BatchLimiter
from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.formatting import shard_text
from shardferry.model.findings import Finding
from shardferry.model.replica_lag import NO_REPLICA, has_replica, unreported_lag
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import ServerLoad
from shardferry.planning.catalog import TableSpec
from shardferry.planning.routing import Route
from shardferry.planning.span_settings import (
    TableSpans,
    goes_by_row_ids,
    pause_reason,
    spans_by_table,
    spans_touching,
    strictest,
)
from shardferry.sharding import KeyRange
from shardferry.spans import SpanConfig

_log = logging.getLogger(__name__)
_WARN_SECONDS = 60.0
# Under a rate limit, a chunk is this many seconds' worth of rows, so that they flow evenly.
_CHUNK_SECONDS = 0.5


class Throttler:
    """The pauses, chunk sizes, rate limits and back-off of one session, and its place in the batch limiter."""

    def __init__(
        self,
        session: ShardSession,
        read_spans: Callable[[], Mapping[str, TableSpans]] | None = None,
        limiter: BatchLimiter | None = None,
    ) -> None:
        """By default, with the control store's spans and the limiter that the workflow's workers share."""
        self._session, self._runtime, self._report = session, session.runtime, session.report
        self._now, self._poll_seconds = self._runtime.clock.now, self._runtime.tuning.throttle_seconds
        self._read_spans = read_spans or partial(spans_by_table, self._runtime.move.store, self._runtime.move.name)
        self.limiter = limiter or self._runtime.limiter
        self._spans: Mapping[str, TableSpans] = {}
        self._spans_by_flow: dict[tuple[str, str], TableSpans] = {}
        self._loads: dict[str, ServerLoad] = {}
        self._spans_read_at = self._loads_read_at = self._warned_at = -math.inf

    def spans(self, spec: TableSpec, writer: StreamWriter) -> TableSpans:
        if self._now() - self._spans_read_at > self._poll_seconds + len(self._spans) / 1000:
            if (spans := self._read_spans()) != self._spans:
                self._spans, self._spans_by_flow = spans, {}
            self._spans_read_at = self._now()
        key = spec.name, writer.name
        if key not in self._spans_by_flow:
            self._spans_by_flow[key] = spans_touching(self._session.catalog(), self._spans, spec, writer.stream)
        return self._spans_by_flow[key]

    def settings(self, spec: TableSpec, writers: Sequence[StreamWriter]) -> SpanConfig:
        return strictest([span for writer in writers for span in self.spans(spec, writer)])

    def row_limit(self, spec: TableSpec, writers: Sequence[StreamWriter], row_bytes: float) -> int:
        settings = self.settings(spec, writers)
        by_rate = (settings.max_rows_per_second or math.inf) * _CHUNK_SECONDS
        return max(1, int(min(by_rate, settings.chunk_bytes / max(row_bytes, 1))))

    def unpaused(self, spec: TableSpec, writers: Sequence[StreamWriter]) -> list[StreamWriter]:
        """Releases the table on the streams where it is paused, and returns the other streams' writers."""
        active = []
        for writer in writers:
            if reason := pause_reason(self.spans(spec, writer)):
                action = next_action(spec.flow(writer.stream, paused=reason), writer.checkpoints.get(spec.name))
                self._report.conclude(spec.name, writer.name, action)
                writer.release([spec.name])
            else:
                active.append(writer)
        return active

    def may_go_on(self, spec: TableSpec, writers: Sequence[StreamWriter]) -> bool:
        """False once the run is stopped, or the table is paused, removed, or to be copied under another version."""
        current = self._session.catalog().runnable.get(spec.name)
        is_current = current is not None and current.version == spec.version
        return is_current and not self._runtime.stop.is_set() and not self.settings(spec, writers).paused

    def await_low_load(self, spec: TableSpec, writers: Sequence[StreamWriter]) -> bool:
        """Back off while a server is over its limit of running threads or replica lag. Returns `may_go_on`."""
        notes = {writer.name: self._report.status(spec.name, writer.name).note for writer in writers}
        while (may_go_on := self.may_go_on(spec, writers)) and (overload := self._overload(spec, writers)):
            if self._now() - self._warned_at > _WARN_SECONDS:
                self._warned_at = self._now()
                _log.warning("%s is backing off: %s", spec.name, overload)
            for target in notes:
                self._report.update(spec.name, target, note=f"backing off: {overload}")
            self._report.save(now=True)
            self._runtime.sleep(self._poll_seconds)
        for target, note in notes.items():
            self._report.update(spec.name, target, note=note)
        return may_go_on

    def await_rate(self, route: Route, rows: Mapping[StreamWriter, RowBuffer], keys: int = 0) -> bool:
        """Wait until every span's rate limit allows these rows. Returns `may_go_on`.

        `keys` counts changed keys. Those whose rows are gone have no keyspace id, and are charged to every span.
        """
        spec, writers, budget = route.spec, list(rows), self._runtime.move.store.budget
        deleted = max(0, keys - sum(buffer.rows for buffer in rows.values()))
        charged = set()
        while self.may_go_on(spec, writers):
            spans = {entry.span: (ids, entry.config) for writer in writers for ids, entry in self.spans(spec, writer)}
            wait = 0.0
            for span, (keyrange, config) in spans.items():
                if config.max_rows_per_second and span not in charged:
                    count = deleted + sum(self._count_inside(route, *each, keyrange) for each in rows.items())
                    if count and (needed := budget.take(span, count, config.max_rows_per_second)):
                        wait = max(wait, needed)
                    else:
                        charged.add(span)
            if not wait:
                return True
            # Free the limiter's slot while waiting, so that one span's rate does not slow the other shards.
            self.limiter.release(self)
            self._report.save()
            self._runtime.sleep(min(wait, self._poll_seconds))
        return False

    def _count_inside(self, route: Route, writer: StreamWriter, rows: RowBuffer, keyrange: KeyRange) -> int:
        if goes_by_row_ids(self._session.workflow, route.spec):
            return route.count_inside(rows, keyrange)
        return rows.rows if any(ids == keyrange for ids, _ in self.spans(route.spec, writer)) else 0

    def _overload(self, spec: TableSpec, writers: Sequence[StreamWriter]) -> str | None:
        settings = self.settings(spec, writers)
        max_lag, max_threads = settings.max_replica_lag_seconds, settings.max_threads_running
        if max_lag is None and max_threads is None:
            return None
        if self._now() - self._loads_read_at > self._poll_seconds:
            self._loads, self._loads_read_at = {}, self._now()
        workflow, source = self._session.workflow, self._session.name
        if max_lag is not None and not has_replica(workflow):
            self._warn_once(NO_REPLICA)
        servers = [("source", workflow.source.shard(source), self._source_load)]
        servers += [("target", workflow.target.shard(each.name), each.target.server_load) for each in writers]
        for side, shard, read_load in servers:
            name = shard_text(shard.name, side)
            load = self._loads[name] = self._loads.get(name) or read_load()
            if max_lag is not None and shard.replica and load.replica_lag is None:
                self._warn_once(unreported_lag(shard.replica))
            if max_threads is not None and load.threads_running > max_threads:
                return f"{name} has {load.threads_running} threads running, over max_threads_running"
            if max_lag is not None and (load.replica_lag or 0) > max_lag:
                behind = "has stopped" if load.replica_lag == math.inf else f"is {load.replica_lag:.0f} s behind"
                return f"the replica of {name} {behind}, over max_replica_lag_seconds"
        return None

    def _warn_once(self, finding: Finding) -> None:
        if finding.cause not in self._runtime.warned:
            self._runtime.warned.add(finding.cause)
            _log.warning("%s: %s. %s", self._runtime.move.name, finding.cause, finding.remedy)

    def _source_load(self) -> ServerLoad:
        # On a second connection, since the session's own may be reading the next chunk.
        with self._session.peer(self._session.name) as source:
            return source.server_load()
