"""Make copies in a step, and tell Dagster as they go how far each table is, and which are finished."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace

import dagster as dg

from shardferry.assets.check_sync import CheckSync
from shardferry.assets.events import Metadata, copy_events
from shardferry.assets.execution import Event, Step
from shardferry.assets.filters import filter_metadata
from shardferry.assets.targets import TargetView, count_states, flows_of, read_tables
from shardferry.assets.text import summary
from shardferry.engine.lifecycle import UP_TO_DATE, Wait
from shardferry.engine.report import Outcome
from shardferry.engine.status import StreamView, seconds_left
from shardferry.formatting import rough_duration

_PROGRESS_SECONDS = 10.0
# The time left is reckoned from this many reports, which is long enough to hold several chunks of a slow copy.
_SAMPLES = 6
_MAX_OBSERVED_TABLES = 20


def copy_and_report(
    step: Step, work: Callable[[], list[Outcome]], context: dg.AssetExecutionContext | None = None
) -> Iterator[Event]:
    """Fails if a table is blocked, once the others are recorded. `context` is that of the tables' own op."""
    progress = _Progress(step, context)
    outcomes = yield from step.watch(work, progress.report, _PROGRESS_SECONDS)
    target_of = step.move.workflow.rename.target_of
    yield from progress.record([o for o in outcomes if target_of(o.table).name not in progress.recorded])
    yield from progress.observe_unfinished(outcomes)
    step.conclude(_with_pauses(step, outcomes))


def _with_pauses(step: Step, outcomes: Sequence[Outcome]) -> Iterator[Outcome]:
    """To the engine a finished copy is done even while it is paused. But it is not recorded, so it was skipped."""
    paused = {(view.table, view.stream): view for view in flows_of(read_tables(step.move)) if view.paused}
    for outcome in outcomes:
        view = paused.get((outcome.table, outcome.stream))
        yield replace(outcome, action=Wait(view.reason, "paused")) if view and outcome.is_done else outcome


class _Progress:
    """The reports of one step's copies."""

    def __init__(self, step: Step, context: dg.AssetExecutionContext | None) -> None:
        self._step, self._context = step, context
        # By target table: when each of the last reports was, and its percentage.
        self._samples: dict[str, deque[tuple[float, float]]] = {}
        self.recorded: set[str] = set()

    def report(self) -> Iterator[Event]:
        step, totals = self._step, self._step.engine.runtime.totals.read()
        copied = {flow for flow, figures in totals.items() if figures["seconds"]}
        copying, finished = [], []
        for name, table in read_tables(step.move).items():
            ours = [view for view in table.flows if self._is_ours(view)]
            if any(view.state in ("copying", "indexing") for view in ours):
                copying.append(table)
            # Only the engine knows that a copy which was finished before this run is still on the target.
            elif name not in self.recorded and all(v.state == "live" and (v.table, v.stream) in copied for v in ours):
                for view in ours:
                    figures = totals[view.table, view.stream]
                    rows, seconds = figures["rows"], figures["seconds"]
                    finished.append(Outcome(view.table, view.stream, UP_TO_DATE, view.status, rows, seconds=seconds))
        yield from self.record(finished)
        lines = []
        for table in copying[:_MAX_OBSERVED_TABLES]:
            metadata = self._measure(table)
            lines.append(f"Copying {table.name}: {metadata['progress']}.")
            yield dg.AssetObservation(step.names.table(table.name), metadata=metadata)
        if lines:
            step.log.info(summary(lines))

    def observe_unfinished(self, outcomes: Sequence[Outcome]) -> Iterator[Event]:
        """Otherwise the last report of a copy that is paused or blocked would go on giving a time left.

        A merged table with a held member gets no materialization, so only this shows how far the others have come.
        """
        rename = self._step.move.workflow.rename
        unfinished = {rename.target_of(outcome.table).name for outcome in outcomes if not outcome.is_done}
        if observed := unfinished & (self._samples.keys() | rename.merged):
            for table in (table for name, table in read_tables(self._step.move).items() if name in observed):
                yield dg.AssetObservation(self._step.names.table(table.name), metadata=self._measure(table))

    def record(self, outcomes: Sequence[Outcome]) -> Generator[Event, None, None]:
        step = self._step
        if tables := (yield from copy_events(step, outcomes, self._context)):
            self.recorded |= tables
            CheckSync(step.instance, step.names, step.move, read_tables(step.move)).sync_tables(tables)

    def _is_ours(self, view: StreamView) -> bool:
        return any(scope.has_table(view.table) and scope.has_stream(view.stream) for scope in self._step.scopes)

    def _measure(self, table: TargetView) -> Metadata:
        now, percent = time.monotonic(), table.percent or 0.0
        samples = self._samples.setdefault(table.name, deque(maxlen=_SAMPLES))
        if not samples:
            began = max(view.status.copy_began_at or 0 for view in table.flows)
            # A copy that has just begun was at 0 then. One that is resumed has no rate yet.
            if 0 < (age := time.time() - began) < 2 * _PROGRESS_SECONDS:
                samples.append((now - age, 0.0))
        left = seconds_left(samples[0][1], percent, now - samples[0][0]) if samples else None
        samples.append((now, percent))
        text = f"{percent:.0f}% of about {table.expected_rows:,} rows, {table.rows:,} copied"
        state = table.without_held().state
        if state == "indexing":
            text += "; adding indexes"
        elif state != "copying":
            text, left = f"{table.state} at {text}", None
        elif left is not None:
            text += f"; about {rough_duration(left)} left"
        if table.is_merged:
            text += f"; its source tables: {count_states(table.members)}"
        metadata: Metadata = {"progress": text, "percent": round(percent, 1), "rows_copied": table.rows}
        metadata["rows_expected"] = table.expected_rows
        if left is not None:
            metadata["seconds_left"] = round(left)
        return metadata | filter_metadata(table.specs)
