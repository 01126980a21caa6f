"""Hold a shift to its span settings, which any process may change at any time."""

import logging
import time
from collections.abc import Mapping, Sequence

from shardferry.engine.session import ShardSession, StreamWriter
from shardferry.model.row_buffer import RowBuffer
from shardferry.model.schema import ServerLoad
from shardferry.planning.catalog import TableSpec
from shardferry.planning.routing import Route
from shardferry.planning.span_settings import TableSpans, pause_reason, spans_by_table, spans_touching, strictest
from shardferry.spans import SpanConfig

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.5
_WARN_SECONDS = 60.0
# Under a rate, a chunk is this many seconds' worth of rows, so that the flow is even.
_CHUNK_SECONDS = 0.5


class Throttler:
    def __init__(self, shift: ShardSession) -> None:
        self._shift, self._move = shift, shift.move
        self._spans: Mapping[str, TableSpans] = {}
        self._touching: dict[tuple[str, str], TableSpans] = {}
        self._read_at = self._strain_read_at = self._warned_at = -float("inf")
        self._strains: dict[str, ServerLoad] = {}
        # Held under this governor's name.
        self.turns = shift.move.capacity.large_batches

    def spans(self, spec: TableSpec, lane: StreamWriter) -> TableSpans:
        if time.monotonic() - self._read_at > _POLL_SECONDS + len(self._spans) / 1000:
            if (spans := spans_by_table(self._move)) != self._spans:
                self._spans, self._touching = spans, {}
            self._read_at = time.monotonic()
        key = spec.name, lane.name
        if key not in self._touching:
            self._touching[key] = spans_touching(self._move.catalog(fresh=False), self._spans, spec, lane.stream)
        return self._touching[key]

    def settings(self, spec: TableSpec, lanes: Sequence[StreamWriter]) -> SpanConfig:
        return strictest([span for lane in lanes for span in self.spans(spec, lane)])

    def row_limit(self, spec: TableSpec, lanes: Sequence[StreamWriter], row_bytes: float) -> int:
        settings = self.settings(spec, lanes)
        by_rate = (settings.max_rows_per_second or float("inf")) * _CHUNK_SECONDS
        return max(1, int(min(by_rate, settings.chunk_bytes / max(row_bytes, 1))))

    def unpaused(self, spec: TableSpec, lanes: Sequence[StreamWriter]) -> list[StreamWriter]:
        """Lets go of the table on the lanes where it is paused, and returns the rest."""
        going = []
        for lane in lanes:
            if reason := pause_reason(self.spans(spec, lane)):
                self._shift.report.conclude(spec.name, lane.name, "paused", reason)
                lane.release([spec.name])
            else:
                going.append(lane)
        return going

    def may_go_on(self, spec: TableSpec, lanes: Sequence[StreamWriter]) -> bool:
        """False once the work in hand has been stopped, paused, removed or outdated."""
        current = self._move.catalog(fresh=False).runnable.get(spec.name)
        is_current = current is not None and current.version == spec.version
        return is_current and not self._move.stop.is_set() and not self.settings(spec, lanes).paused

    def await_calm(self, spec: TableSpec, lanes: Sequence[StreamWriter]) -> bool:
        """Back off while a server is under strain. Returns `may_go_on`."""
        report, notes = (
            self._shift.report,
            {lane: self._shift.report.status(spec.name, lane.name).note for lane in lanes},
        )
        while (going := self.may_go_on(spec, lanes)) and (server_load := self.server_load(spec, lanes)):
            if time.monotonic() - self._warned_at > _WARN_SECONDS:
                self._warned_at = time.monotonic()
                _log.warning("%s is backing off: %s", spec.name, server_load)
            for lane in lanes:
                report.update(spec.name, lane.name, note=f"backing off: {server_load}")
            report.save(now=True)
            self._move.stop.wait(_POLL_SECONDS)
        for lane, note in notes.items():
            report.update(spec.name, lane.name, note=note)
        return going

    def await_budget(self, route: Route, rows: Mapping[StreamWriter, RowBuffer], keys: int = 0) -> bool:
        """Wait until every span's rate allows these rows. Returns `may_go_on`.

        `keys` counts changed keys. Those whose rows are gone have no keyspace id, and are charged to every span.
        """
        spec, lanes = route.spec, list(rows)
        deleted = max(0, keys - sum(buffer.rows for buffer in rows.values()))
        paid = set()
        while self.may_go_on(spec, lanes):
            spans = {
                entry.span: (keyrange, entry.config) for lane in lanes for keyrange, entry in self.spans(spec, lane)
            }
            wait = 0.0
            for span, (keyrange, config) in spans.items():
                if config.max_rows_per_second and span not in paid:
                    count = deleted + sum(route.count_inside(buffer, keyrange) for buffer in rows.values())
                    if count and (owed := self._move.store.budget.take(span, count, config.max_rows_per_second)):
                        wait = max(wait, owed)
                    else:
                        paid.add(span)
            if not wait:
                return True
            # One span's rate must not slow the other shards.
            self.turns.give_back(self)
            self._shift.report.save()
            self._move.stop.wait(min(wait, _POLL_SECONDS))
        return False

    def server_load(self, spec: TableSpec, lanes: Sequence[StreamWriter]) -> str | None:
        settings = self.settings(spec, lanes)
        most_lag, most_threads = settings.max_replica_lag_seconds, settings.max_threads_running
        if most_lag is None and most_threads is None:
            return None
        if time.monotonic() - self._strain_read_at > _POLL_SECONDS:
            self._strains, self._strain_read_at = {}, time.monotonic()
        for name, lane in [(f"source {self._shift.name}", None), *((f"target {lane.name}", lane) for lane in lanes)]:
            if name not in self._strains:
                self._strains[name] = lane.target.server_load() if lane else self._source_strain()
            server_load = self._strains[name]
            if most_threads is not None and server_load.threads_running > most_threads:
                return f"{name} has {server_load.threads_running} threads running, over max_threads_running"
            if most_lag is not None and (server_load.replica_lag or 0) > most_lag:
                behind = (
                    "has stopped"
                    if server_load.replica_lag == float("inf")
                    else f"is {server_load.replica_lag:.0f} s behind"
                )
                return f"the replica of {name} {behind}, over max_replica_lag_seconds"
        return None

    def _source_strain(self) -> ServerLoad:
        # The shift's own connection may be reading ahead.
        with self._shift.peer(self._shift.name) as source:
            return source.server_load()
