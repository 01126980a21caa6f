"""How a workflow stands, from the control store alone."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from shardferry.engine.reverse import idle_reason, is_changing_hands
from shardferry.model.workflow import REVERSE_SUFFIX
from shardferry.planning.catalog import Entry, TableSpec
from shardferry.planning.move import Move
from shardferry.planning.span_settings import pause_reason, spans_by_table, spans_touching, strictest
from shardferry.planning.streams import Stream
from shardferry.spans import SpanConfig
from shardferry.state import StreamStatus

State = Literal["blocked", "paused", "copying", "waiting", "indexing", "live", "switched", "not replicated"]
# A table shows the first of these that any of its streams is in.
_URGENCY: Sequence[State] = ("blocked", "paused", "copying", "waiting", "indexing", "live", "switched")


@dataclass(frozen=True)
class StreamView:
    table: str
    stream: Stream
    state: State
    reason: str | None
    status: StreamStatus
    settings: SpanConfig
    # Whether a snapshot has anything to do here, under the filters now in force.
    is_pending: bool

    @property
    def paused(self) -> bool:
        return self.settings.paused

    @property
    def percent(self) -> float:
        """Of the copy. The source's row count is an estimate, so an unfinished copy stops at 99."""
        status = self.status
        if not self.is_pending or status.state == "indexing":
            return 100.0
        return min(99.0, 100 * status.scanned / max(status.expected_rows, 1)) if status.state == "copying" else 0.0

    @property
    def lag(self) -> float | None:
        """Seconds since the instant that the target is known to have reached."""
        return None if self.status.caught_up_at is None else max(0.0, time.time() - self.status.caught_up_at)


@dataclass(frozen=True)
class TableView:
    name: str
    entry: Entry
    state: State
    reason: str
    streams: tuple[StreamView, ...] = ()

    @property
    def percent(self) -> float | None:
        return sum(stream.percent for stream in self.streams) / len(self.streams) if self.streams else None


def table_views(move: Move) -> list[TableView]:
    """Every source table, by name."""
    catalog, spans = move.catalog(), spans_by_table(move)
    statuses = {(status.table, status.source, status.target): status for status in move.store.statuses(move.name)}

    returning: dict[tuple[str, str], list[StreamStatus]] = {}
    for back in move.store.statuses(move.name + REVERSE_SUFFIX) if catalog.cutover.returning_targets else ():
        if back.source in catalog.cutover.returning_targets:
            returning.setdefault((back.table, back.source), []).append(back)

    def idle_view(spec: TableSpec, stream: Stream, status: StreamStatus) -> StreamView:
        """It shows the lag and the error of the reverse stream that runs in its place."""
        is_held = is_changing_hands(catalog.cutover, stream)
        state: State = "paused" if is_held else "switched"
        reason = idle_reason(move.name, catalog.cutover, stream)
        status = replace(status, caught_up_at=None, behind=False)
        if backs := returning.get((spec.name, stream.target)):
            back = min(backs, key=lambda b: (b.error is None, b.target != stream.source))
            status = replace(status, position=back.position, caught_up_at=back.caught_up_at, behind=back.behind)
            if back.error:
                state, reason = "blocked", f"on the way back: {back.error}"
        return StreamView(spec.name, stream, state, reason, status, SpanConfig(paused=is_held), False)

    def stream_view(entry: Entry, spec: TableSpec, stream: Stream) -> StreamView:
        key = spec.name, stream.source, stream.target
        status = statuses.get(key) or StreamStatus(*key)
        if stream.source in spec.idle:
            return idle_view(spec, stream, status)
        touching = spans_touching(catalog, spans, spec, stream)
        is_outdated = status.state != "waiting" and (status.fingerprint, status.generation) != spec.version
        state: State = status.state
        reason = status.note or ("working off a backlog; it may show part of a transaction" if status.behind else None)
        if is_outdated:
            state, reason = "waiting", "it is to be copied again"
        if paused := pause_reason(touching):
            state, reason = "paused", paused
        if error := entry.blocked or (status.error if status.error_version == str(spec.version) else None):
            state, reason = "blocked", error
        return StreamView(
            spec.name, stream, state, reason, status, strictest(touching), is_outdated or status.state != "live"
        )

    views = []
    for name, entry in catalog.entries.items():
        if entry.spec is None:
            views.append(
                TableView(name, entry, "blocked" if entry.chosen else "not replicated", entry.blocked or entry.reason)
            )
            continue
        streams = tuple(stream_view(entry, entry.spec, stream) for stream in entry.spec.plan.streams)
        worst = min(streams, key=lambda view: (_URGENCY.index(view.state), view.reason is None))
        is_under_way = worst.state == "waiting" and any(not view.is_pending for view in streams)
        views.append(
            TableView(name, entry, "copying" if is_under_way else worst.state, worst.reason or entry.reason, streams)
        )
    return views


def pending_work(move: Move, *, include_live: bool = False) -> list[StreamView]:
    """The tables and streams on which a snapshot has work to do, failed ones included."""
    views = (view for table in table_views(move) if not table.entry.blocked for view in table.streams)
    return [view for view in views if view.is_pending or include_live]
