"""Hold a shift to its span settings, which any process may change at any time."""

import logging
import time
from collections.abc import Mapping, Sequence

from shardferry.schema import Strain
from shardferry.spans import SpanConfig
from shardferry.spool import Pile
from shardferry.workflow.catalog import TableSpec
from shardferry.workflow.routing import Route
from shardferry.workflow.shift import Lane, Shift
from shardferry.workflow.span_settings import TableSpans, pause_reason, spans_by_table, spans_touching, strictest

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.5
_WARN_SECONDS = 60.0
# Under a rate, a chunk is this many seconds' worth of rows, so that the flow is even.
_CHUNK_SECONDS = 0.5


class Governor:
    def __init__(self, shift: Shift) -> None:
        self._shift, self._move = shift, shift.move
        self._spans: Mapping[str, TableSpans] = {}
        self._touching: dict[tuple[str, str], TableSpans] = {}
        self._read_at = self._strain_read_at = self._warned_at = -float("inf")
        self._strains: dict[str, Strain] = {}
        # Held under this governor's name.
        self.turns = shift.move.capacity.large_batches

    def spans(self, spec: TableSpec, lane: Lane) -> TableSpans:
        if time.monotonic() - self._read_at > _POLL_SECONDS + len(self._spans) / 1000:
            if (spans := spans_by_table(self._move)) != self._spans:
                self._spans, self._touching = spans, {}
            self._read_at = time.monotonic()
        key = spec.name, lane.name
        if key not in self._touching:
            self._touching[key] = spans_touching(self._move.catalog(fresh=False), self._spans, spec, lane.stream)
        return self._touching[key]

    def settings(self, spec: TableSpec, lanes: Sequence[Lane]) -> SpanConfig:
        return strictest([span for lane in lanes for span in self.spans(spec, lane)])

    def row_limit(self, spec: TableSpec, lanes: Sequence[Lane], row_bytes: float) -> int:
        settings = self.settings(spec, lanes)
        by_rate = (settings.max_rows_per_second or float("inf")) * _CHUNK_SECONDS
        return max(1, int(min(by_rate, settings.chunk_bytes / max(row_bytes, 1))))

    def unpaused(self, spec: TableSpec, lanes: Sequence[Lane]) -> list[Lane]:
        """Lets go of the table on the lanes where it is paused, and returns the rest."""
        going = []
        for lane in lanes:
            if reason := pause_reason(self.spans(spec, lane)):
                self._shift.report.conclude(spec.name, lane.name, "paused", reason)
                lane.release([spec.name])
            else:
                going.append(lane)
        return going

    def may_go_on(self, spec: TableSpec, lanes: Sequence[Lane]) -> bool:
        """False once the work in hand has been stopped, paused, removed or outdated."""
        current = self._move.catalog(fresh=False).runnable.get(spec.name)
        is_current = current is not None and current.version == spec.version
        return is_current and not self._move.stop.is_set() and not self.settings(spec, lanes).paused

    def await_calm(self, spec: TableSpec, lanes: Sequence[Lane]) -> bool:
        """Back off while a server is under strain. Returns `may_go_on`."""
        report, notes = (
            self._shift.report,
            {lane: self._shift.report.status(spec.name, lane.name).note for lane in lanes},
        )
        while (going := self.may_go_on(spec, lanes)) and (strain := self.strain(spec, lanes)):
            if time.monotonic() - self._warned_at > _WARN_SECONDS:
                self._warned_at = time.monotonic()
                _log.warning("%s is backing off: %s", spec.name, strain)
            for lane in lanes:
                report.update(spec.name, lane.name, note=f"backing off: {strain}")
            report.save(now=True)
            self._move.stop.wait(_POLL_SECONDS)
        for lane, note in notes.items():
            report.update(spec.name, lane.name, note=note)
        return going

    def await_budget(self, route: Route, rows: Mapping[Lane, Pile], keys: int = 0) -> bool:
        """Wait until every span's rate allows these rows. Returns `may_go_on`.

        `keys` counts changed keys. Those whose rows are gone have no keyspace id, and are charged to every span.
        """
        spec, lanes = route.spec, list(rows)
        deleted = max(0, keys - sum(pile.rows for pile in rows.values()))
        paid = set()
        while self.may_go_on(spec, lanes):
            spans = {
                entry.span: (keyrange, entry.config) for lane in lanes for keyrange, entry in self.spans(spec, lane)
            }
            wait = 0.0
            for span, (keyrange, config) in spans.items():
                if config.max_rows_per_second and span not in paid:
                    count = deleted + sum(route.count_inside(pile, keyrange) for pile in rows.values())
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

    def strain(self, spec: TableSpec, lanes: Sequence[Lane]) -> str | None:
        settings = self.settings(spec, lanes)
        most_lag, most_threads = settings.max_replica_lag_seconds, settings.max_threads_running
        if most_lag is None and most_threads is None:
            return None
        if time.monotonic() - self._strain_read_at > _POLL_SECONDS:
            self._strains, self._strain_read_at = {}, time.monotonic()
        for name, lane in [(f"source {self._shift.name}", None), *((f"target {lane.name}", lane) for lane in lanes)]:
            if name not in self._strains:
                self._strains[name] = lane.target.strain() if lane else self._source_strain()
            strain = self._strains[name]
            if most_threads is not None and strain.threads_running > most_threads:
                return f"{name} has {strain.threads_running} threads running, over max_threads_running"
            if most_lag is not None and (strain.replica_lag or 0) > most_lag:
                behind = (
                    "has stopped" if strain.replica_lag == float("inf") else f"is {strain.replica_lag:.0f} s behind"
                )
                return f"the replica of {name} {behind}, over max_replica_lag_seconds"
        return None

    def _source_strain(self) -> Strain:
        # The shift's own connection may be reading ahead.
        with self._shift.peer(self._shift.name) as source:
            return source.strain()
